//! The validation metric at which a model is done.

use std::fmt;

/// The value of the validation metric at which a model is done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    pub(crate) value: f64,
    pub(crate) lower_is_better: bool,
}

impl Target {
    /// Done when the metric is `value` or more, as for an accuracy.
    pub fn at_least(value: f64) -> Target {
        Target { value, lower_is_better: false }
    }

    /// Done when the metric is `value` or less, as for a loss.
    pub fn at_most(value: f64) -> Target {
        Target { value, lower_is_better: true }
    }

    /// Reads what `Display` writes.
    pub(crate) fn parse(text: &str) -> Option<Target> {
        let value = |side| {
            text.strip_prefix(side)?.trim().parse().ok().filter(|value: &f64| value.is_finite())
        };
        value("at least").map(Target::at_least).or_else(|| value("at most").map(Target::at_most))
    }

    pub(crate) fn is_met_by(&self, metric: f64) -> bool {
        // Metrics are often worked out in f32, where 90 right of 100 falls just short of 0.9.
        let rounding = self.value.abs() * f64::from(f32::EPSILON);
        self.shortfall(metric) <= rounding
    }

    /// How far the metric still has to go. Negative once it is past the target.
    pub(crate) fn shortfall(&self, metric: f64) -> f64 {
        if self.lower_is_better { metric - self.value } else { self.value - metric }
    }
}

/// The history is keyed by this text.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = if self.lower_is_better { "at most" } else { "at least" };
        write!(f, "{side} {}", self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metric_rounded_to_f32_meets_its_own_value() {
        assert!(Target::at_least(0.9).is_met_by(f64::from(0.9_f32)));
        assert!(Target::at_most(0.1).is_met_by(f64::from(0.1_f32)));
        assert!(!Target::at_least(0.9).is_met_by(0.8999));
        assert!(!Target::at_most(0.1).is_met_by(0.1001));
    }
}
