//! The prices of energy.

/// What a kilowatt-hour costs, in money and in grams of CO2.
#[derive(Clone, Copy, Default)]
#[doc(hidden)]
pub struct Rates {
    pub price: Option<f64>,
    pub carbon_intensity: Option<f64>,
}
