//! When a run is over.

use super::policy::StopRule;
use crate::data::record::Outcome;
use crate::data::target::Target;

/// A run as it stands at the end of an epoch.
pub struct Standing<'a> {
    pub epochs: usize,
    /// The metric after each epoch that reported one, as (epoch, metric).
    pub curve: &'a [(usize, f64)],
    /// The cost so far and that of one more epoch, where they are known.
    pub costs: Option<(f64, f64)>,
}

pub struct Referee {
    pub target: Option<Target>,
    pub max_epochs: usize,
    pub rule: StopRule,
}

impl Referee {
    /// The run's outcome, or `None` if it goes on.
    pub fn judge(&self, standing: &Standing) -> Option<Outcome> {
        let metric = standing.curve.last().map(|&(_, metric)| metric);
        if metric.is_some_and(|metric| !metric.is_finite()) {
            return Some(Outcome::Diverged);
        }
        let is_last = standing.epochs >= self.max_epochs;
        let Some(target) = self.target else { return is_last.then_some(Outcome::Completed) };
        if metric.is_some_and(|metric| target.is_met_by(metric)) {
            Some(Outcome::Reached)
        } else if is_last {
            Some(Outcome::OutOfEpochs)
        } else {
            self.rule.stops(standing).then_some(Outcome::StoppedEarly)
        }
    }
}

/// Whether an error or a panic says that the device's memory ran out. burn has no type for that.
pub fn is_out_of_memory(message: &str) -> bool {
    const SIGNS: [&str; 4] =
        ["out of device memory", "can't allocate buffer", "cuda out of memory", "out_of_memory"];
    let message = message.to_lowercase();
    SIGNS.iter().any(|sign| message.contains(sign))
}
