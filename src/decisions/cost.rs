//! The one figure that weighs energy against time.

use crate::types::record::RunRecord;
use crate::types::units::{Usage, Watts};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CostModel {
    pub eta: f64,
    /// The limit found, summed over the devices. `None` where there is no energy source.
    pub top_power: Option<Watts>,
}

impl CostModel {
    pub fn of_run(run: &RunRecord) -> CostModel {
        CostModel { eta: run.eta, top_power: run.top_power }
    }

    /// The cost in joules, or in seconds where there is no energy source. `None` if it needs an
    /// energy figure that is unknown.
    pub fn of(&self, usage: Usage) -> Option<f64> {
        let Some(top_power) = self.top_power else { return Some(usage.time.0) };
        let energy = if self.eta > 0.0 { usage.energy?.0 } else { 0.0 };
        Some(self.eta * energy + (1.0 - self.eta) * (top_power * usage.time).0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::units::Seconds;

    #[test]
    fn weighs_energy_against_time_at_top_power() {
        let usage = Usage::at(Watts(100.0), Seconds(10.0));
        let cost = |eta, top_power| CostModel { eta, top_power }.of(usage);
        assert_eq!(cost(1.0, Some(Watts(250.0))), Some(1000.0));
        assert_eq!(cost(0.0, Some(Watts(250.0))), Some(2500.0));
        assert_eq!(cost(0.5, Some(Watts(250.0))), Some(1750.0));
        assert_eq!(cost(0.5, None), Some(10.0));
    }

    #[test]
    fn unknown_energy_is_not_zero() {
        let usage = Usage { time: Seconds(10.0), energy: None };
        assert_eq!(CostModel { eta: 0.5, top_power: Some(Watts(250.0)) }.of(usage), None);
    }
}
