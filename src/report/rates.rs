//! The prices of energy.

use serde_json::{Value, json};

use crate::types::error::{Error, Result};
use crate::types::units::Joules;

/// What a kilowatt-hour costs, in money and in grams of CO2.
#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "cli", derive(clap::Args), command(about = None, long_about = None))]
#[doc(hidden)]
pub struct Rates {
    /// The price of a kilowatt-hour, in any currency
    #[cfg_attr(feature = "cli", arg(long, value_name = "X", value_parser = parse_rate, allow_negative_numbers = true))]
    pub price: Option<f64>,

    /// The grams of CO2 emitted for a kilowatt-hour
    #[cfg_attr(feature = "cli", arg(long, value_name = "GRAMS", value_parser = parse_rate, allow_negative_numbers = true))]
    pub carbon_intensity: Option<f64>,

    /// The building's power usage effectiveness, such as 1.4. Money and CO2 are multiplied by it
    #[cfg_attr(feature = "cli", arg(long, value_name = "X", value_parser = parse_pue, allow_negative_numbers = true))]
    pub pue: Option<f64>,
}

impl Rates {
    /// Takes each one that is missing from its environment variable.
    pub(crate) fn or_of_site(self) -> Result<Rates> {
        let or_variable = |given: Option<f64>, name: &str, parse: fn(&str) -> Result<f64>| {
            let text = std::env::var_os(name).filter(|text| given.is_none() && !text.is_empty());
            let read = text.map(|text| {
                parse(&text.to_string_lossy())
                    .map_err(|error| Error::input(format!("{name} is {text:?}: {error}")))
            });
            read.transpose().map(|read| given.or(read))
        };
        Ok(Rates {
            price: or_variable(self.price, "LEANBURN_PRICE", parse_rate)?,
            carbon_intensity: or_variable(
                self.carbon_intensity,
                "LEANBURN_CARBON_INTENSITY",
                parse_rate,
            )?,
            pue: or_variable(self.pue, "LEANBURN_PUE", parse_pue)?,
        })
    }

    pub(crate) fn money(self, energy: Option<Joules>) -> Option<f64> {
        Some(self.kilowatt_hours_bought(energy?) * self.price?)
    }

    pub(crate) fn grams(self, energy: Option<Joules>) -> Option<f64> {
        Some(self.kilowatt_hours_bought(energy?) * self.carbon_intensity?)
    }

    pub(super) fn json(self) -> Value {
        json!({"price": self.price, "carbon_intensity": self.carbon_intensity, "pue": self.pue})
    }

    fn kilowatt_hours_bought(self, energy: Joules) -> f64 {
        energy / Joules::KWH * self.pue.unwrap_or(1.0)
    }
}

fn parse_rate(text: &str) -> Result<f64> {
    let rate = text.trim().parse().ok().filter(|rate| (0.0..1e9).contains(rate));
    rate.ok_or_else(|| {
        Error::input("give a number from 0 to 10^9, with a decimal point and no unit, as in 0.30.")
    })
}

fn parse_pue(text: &str) -> Result<f64> {
    let factor = text.trim().parse().ok().filter(|factor| (1.0..=10.0).contains(factor));
    factor.ok_or_else(|| {
        Error::input(
            "give a factor from 1 to 10, with a decimal point: 1.4 adds 40% for the building.",
        )
    })
}
