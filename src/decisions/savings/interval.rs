//! Changes against not tuning, with their uncertainty.

use crate::types::units::Usage;

/// The standard normal's 97.5% quantile.
pub const Z_95: f64 = 1.96;
/// Two sums of the same usage may differ by this share. In an interval of no width, that would read as a saving.
const ROUNDING: f64 = 1e-9;

/// A relative change against not tuning, with its 95% interval. -0.2 is 20% less.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    estimate: f64,
    low: f64,
    high: f64,
}

impl Interval {
    /// The best estimate.
    pub fn estimate(&self) -> f64 {
        self.estimate
    }

    /// The low end of the interval.
    pub fn low(&self) -> f64 {
        self.low
    }

    /// The high end. A saving has been shown if this is below 0.
    pub fn high(&self) -> f64 {
        self.high
    }

    pub(crate) fn holds_zero(&self) -> bool {
        self.low <= 0.0 && self.high >= 0.0
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub time: Interval,
    pub energy: Option<Interval>,
}

impl Change {
    /// `half_widths` are of the logs of time and energy, around the change against `unshrunk`.
    pub fn new(
        tuned: Usage,
        untuned: Usage,
        unshrunk: Usage,
        half_widths: [f64; 2],
    ) -> Option<Change> {
        let interval = |ratio: f64, centre: f64, half_width: f64| {
            let [low, high] = [-half_width, half_width].map(|shift| centre * shift.exp());
            let [estimate, low, high] = [ratio, low.min(ratio), high.max(ratio)]
                .map(|ratio| if (ratio - 1.0).abs() < ROUNDING { 0.0 } else { ratio - 1.0 });
            (estimate + low + high).is_finite().then_some(Interval { estimate, low, high })
        };
        let energy = || {
            interval(
                tuned.energy? / untuned.energy?,
                tuned.energy? / unshrunk.energy?,
                half_widths[1],
            )
        };
        let time = interval(tuned.time / untuned.time, tuned.time / unshrunk.time, half_widths[0])?;
        Some(Change { time, energy: energy() })
    }

    /// The change that a saving is judged by: in energy, or in time where there is no energy.
    pub fn saving(&self) -> Interval {
        self.energy.unwrap_or(self.time)
    }
}

/// The 97.5% quantile of Student's t, by the Cornish-Fisher expansion. It is within 1% from 3 degrees
/// of freedom on, and 3% too low at 2.
pub fn t_95(freedom: f64) -> f64 {
    Z_95 + 2.372 / freedom + 2.823 / freedom.powi(2) + 2.556 / freedom.powi(3)
}

#[cfg(test)]
mod tests {
    #[test]
    fn quantiles_match_the_tables() {
        for (freedom, quantile) in [(3.0, 3.182), (10.0, 2.228), (120.0, 1.980)] {
            assert!((super::t_95(freedom) / quantile - 1.0).abs() < 0.01);
        }
    }
}
