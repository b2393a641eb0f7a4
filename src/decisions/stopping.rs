//! When a run is over.

use super::batch_size::{Progress, StopRule};
use crate::types::record::{Outcome, RunRecord};
use crate::types::target::Target;

pub struct Stopping {
    pub target: Option<Target>,
    pub has_goal: bool,
    /// Whether the training stops when it is told that it has reached the target.
    pub can_end: bool,
    pub max_epochs: usize,
    pub rule: StopRule,
}

impl Stopping {
    /// The run's outcome, or `None` if it goes on.
    pub fn judge(&self, progress: &Progress) -> Option<Outcome> {
        let metric = progress.run.curve.last().map(|&(_, metric)| metric);
        // With no target, an infinite metric may be a perplexity that is still too large to tell.
        if metric.is_some_and(|metric| {
            (metric.is_nan() && self.has_goal) || (metric.is_infinite() && self.target.is_some())
        }) {
            return Some(Outcome::Diverged);
        }
        let is_last = progress.run.epochs >= self.max_epochs;
        match self.target {
            Some(target) if metric.is_some_and(|metric| target.is_met_by(metric)) => {
                self.can_end.then_some(Outcome::Reached)
            }
            Some(_) if is_last => Some(Outcome::OutOfEpochs),
            None if is_last => Some(Outcome::Completed),
            None if self.rule.is_at_end(progress.run) && progress.run.is_short_of_tolerance() => {
                Some(Outcome::Completed)
            }
            _ => (self.is_short(progress.run) && self.rule.stops(progress))
                .then_some(Outcome::StoppedEarly),
        }
    }

    /// Whether the run has never met its target.
    pub fn is_short(&self, run: &RunRecord) -> bool {
        !self.target.zip(run.best_metric).is_some_and(|(target, best)| target.is_met_by(best))
    }
}
