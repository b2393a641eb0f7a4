//! What a policy answers with.

use super::bayes::stopping::OptimalStopping;
use super::progress::Progress;
use crate::types::reason::Reason;

#[derive(Clone, Debug)]
pub struct Plan {
    pub batch_size: usize,
    /// Only measure the cost of a few steps.
    pub is_probe: bool,
    pub reason: Reason,
    pub stop: StopRule,
}

/// When to give up on a run that has not reached the target.
#[derive(Clone, Debug, Default)]
pub struct StopRule {
    /// The run stops before it would pass this cost.
    pub cost_ceiling: Option<f64>,
    pub optimal: Option<OptimalStopping>,
}

impl StopRule {
    pub fn stops(&self, progress: &Progress) -> bool {
        let Some((spent, next_epoch)) = progress.costs else { return false };
        self.cost_ceiling.is_some_and(|ceiling| spent + next_epoch > ceiling)
            || self
                .optimal
                .as_ref()
                .is_some_and(|optimal| optimal.is_hopeless(progress, next_epoch))
    }
}
