//! What a policy answers with.

use super::bayes::stopping::{OptimalStopping, Payoff};
use super::constants::{DEAR_START, WHOLE_SCHEDULE};
use super::lagging::Lagging;
use super::pace::Pace;
use super::precedent::Precedent;
use super::progress::{Progress, Standing};
use super::unit::Unit;
use crate::types::budget::Budget;
use crate::types::reason::Reason;
use crate::types::record::{ROUNDING_OF_STEPS, RunRecord};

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
    pub outlook: Option<(Outlook, Payoff)>,
    /// For a run at the best size. An epoch that costs more shows that the job has grown, and a new run would gain nothing.
    pub dearest_epoch: Option<f64>,
    pub unit: Unit,
    pub pace: Pace,
    pub precedent: Precedent,
    /// What is left of it.
    pub budget: Option<Budget>,
}

/// How a run is expected to end.
#[derive(Clone, Debug)]
pub enum Outlook {
    Target(OptimalStopping),
    /// With the epochs of the whole schedule.
    Schedule(Lagging, f64),
}

impl StopRule {
    /// What remains when earlier runs are no guide.
    pub fn without_experience(&self) -> StopRule {
        StopRule { precedent: self.precedent.clone(), budget: self.budget, ..StopRule::default() }
    }

    /// The ceiling that holds in the middle of an epoch too, as a trial's does.
    pub fn firm_ceiling(&self) -> Option<f64> {
        self.cost_ceiling.filter(|_| self.dearest_epoch.is_none())
    }

    /// Whether a trial has taken the whole of a fixed schedule, as the earlier models had it.
    pub fn is_at_end(&self, run: &RunRecord) -> bool {
        let done = run.epochs as f64 * self.unit.per_report(run);
        matches!(self.outlook, Some((Outlook::Schedule(_, all), _)) if done >= WHOLE_SCHEDULE * all)
    }

    pub fn stops(&self, progress: &Progress) -> bool {
        let (run, length) = (progress.run, self.unit.per_report(progress.run));
        let is_expected =
            |costs: &(f64, f64)| self.dearest_epoch.is_none_or(|most| costs.1 / length <= most);
        let Some((spent, next_epoch)) = progress.costs.filter(is_expected) else { return false };
        // The rest of a schedule may be shorter than an epoch. A script that has gone past its end has no known rest.
        let reports_left = match self.outlook {
            Some((Outlook::Schedule(_, all), _)) => Some(all / length - run.epochs as f64)
                .filter(|left| left * length > -ROUNDING_OF_STEPS * all),
            _ => None,
        };
        if reports_left.is_some() && self.is_at_end(run) {
            return false;
        }
        let next_cost = next_epoch * reports_left.map_or(1.0, |left| left.min(1.0));
        let is_hopeless = |(outlook, payoff): &(Outlook, Payoff)| {
            let (least, share) = (DEAR_START.0, DEAR_START.1);
            let doubt = least + (1.0 - least) * (spent / (share * payoff.fresh_run)).min(1.0);
            let epochs = run.epochs as f64 * length;
            let doubt = doubt * self.pace.of_rest(epochs);
            let now = Standing {
                epochs,
                curve: self.unit.curve(run),
                epoch_cost: doubt * next_epoch / length,
            };
            match outlook {
                Outlook::Target(optimal) => optimal.is_hopeless(&now, *payoff),
                Outlook::Schedule(lagging, epochs) => lagging.is_hopeless(&now, *epochs, *payoff),
            }
        };
        self.cost_ceiling.is_some_and(|ceiling| spent + next_cost > ceiling)
            || self.outlook.as_ref().is_some_and(is_hopeless)
    }
}
