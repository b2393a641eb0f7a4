//! What a policy answers with.

use super::bayes::stopping::OptimalStopping;
use super::lagging::Lagging;
use super::precedent::Precedent;
use super::progress::Progress;
use crate::types::budget::Budget;
use crate::types::reason::Reason;

#[derive(Clone, Debug)]
pub struct Plan {
    pub batch_size: usize,
    /// Only measure the cost of a few steps.
    pub is_probe: bool,
    pub reason: Reason,
    pub stop: StopRule,
}

impl Plan {
    /// A run that goes to its end.
    pub fn unstopped(batch_size: usize, reason: Reason) -> Plan {
        Plan { batch_size, is_probe: false, reason, stop: StopRule::default() }
    }
}

/// When to give up on a run that has no model yet.
#[derive(Clone, Debug, Default)]
pub struct StopRule {
    /// The run stops before it would pass this cost.
    pub cost_ceiling: Option<f64>,
    pub optimal: Option<OptimalStopping>,
    pub lagging: Option<Lagging>,
    /// An epoch that costs more is of another job than the one that the rule was made for.
    pub dearest_epoch: Option<f64>,
    pub precedent: Precedent,
    /// What is left of it.
    pub budget: Option<Budget>,
}

impl StopRule {
    /// What remains when earlier runs are no guide.
    pub fn without_experience(&self) -> StopRule {
        StopRule { precedent: self.precedent.clone(), budget: self.budget, ..StopRule::default() }
    }
    pub fn stops(&self, progress: &Progress) -> bool {
        if self.lagging.as_ref().is_some_and(|lagging| lagging.stops(progress)) {
            return true;
        }
        let is_expected =
            |costs: &(f64, f64)| self.dearest_epoch.is_none_or(|dearest| costs.1 <= dearest);
        let Some((spent, next_epoch)) = progress.costs.filter(is_expected) else { return false };
        self.cost_ceiling.is_some_and(|ceiling| spent + next_epoch > ceiling)
            || self
                .optimal
                .as_ref()
                .is_some_and(|optimal| optimal.is_hopeless(progress, next_epoch))
    }
}
