//! A stored run, as a policy sees it under today's cost model.

use super::unit::Unit;
use crate::decisions::cost::CostModel;
use crate::types::record::{Outcome, RunRecord};
use crate::types::setting::MICRO_BATCH_SIZE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrialState {
    Running,
    /// It gave a model.
    Reached,
    /// Stopped early, so its epochs are right-censored.
    Stopped,
    OutOfEpochs,
    Diverged,
    /// It measured the cost of an epoch, and trained nothing.
    Probed,
}

#[derive(Clone, Debug)]
pub struct Trial<'a> {
    pub run: &'a RunRecord,
    pub batch_size: usize,
    pub recurrence: u64,
    pub state: TrialState,
    /// These and their cost are counted in the [`Unit`].
    pub epochs: f64,
    pub cost: f64,
    pub epoch_cost: Option<f64>,
    /// The cost of its start-up and its wrap-up.
    pub overhead: Option<f64>,
}

impl Trial<'_> {
    /// The run as a trial, or `None` if it says nothing of its batch size: a crash, a kill or a failed meter.
    pub fn of(run: &RunRecord, cost_model: CostModel, unit: Unit) -> Option<Trial<'_>> {
        let state = match run.outcome {
            _ if !run.is_reliable || !run.is_from_scratch() => return None,
            Some(Outcome::Completed) if run.is_probe => TrialState::Probed,
            _ if run.is_probe => return None,
            None => TrialState::Running,
            Some(Outcome::Reached | Outcome::Completed) => TrialState::Reached,
            Some(Outcome::StoppedEarly) => TrialState::Stopped,
            Some(Outcome::OutOfEpochs) => TrialState::OutOfEpochs,
            Some(Outcome::Diverged) => TrialState::Diverged,
            Some(_) => return None,
        };
        let cost = if state == TrialState::Running { 0.0 } else { cost_model.of(run.usage)? };
        let mean_epoch = cost / run.epochs as f64;
        let epoch_cost =
            run.epoch_usage.and_then(|usage| cost_model.of(usage)).unwrap_or(mean_epoch);
        let length = unit.per_report(run);
        Some(Trial {
            run,
            batch_size: run.batch_size,
            recurrence: run.recurrence,
            state,
            epochs: run.epochs as f64 * length,
            cost,
            epoch_cost: Some(epoch_cost / length).filter(|cost| cost.is_finite() && *cost > 0.0),
            overhead: run.start_up.and_then(|usage| cost_model.of(usage.plus(run.wrap_up()))),
        })
    }

    /// What an epoch would cost at a smaller size, over its own, by its windows at micro-batches that fit in that size.
    pub fn cost_ratio_at(&self, size: usize) -> Option<f64> {
        let choice = self.run.choices.settings.iter().find(|one| one.name == MICRO_BATCH_SIZE)?;
        let tried =
            || choice.values.iter().filter_map(|one| Some((one.value.parse().ok()?, one.cost?)));
        let least = |most: usize| {
            tried().filter(|one: &(usize, f64)| one.0 <= most).map(|one| one.1).reduce(f64::min)
        };
        let local = size / self.run.ranks.unwrap_or(1).max(1);
        let is_known = size < self.batch_size && tried().any(|one| one.0 == local);
        Some(least(local).filter(|_| is_known)? / least(usize::MAX)?)
            .filter(|ratio| ratio.is_normal())
    }

    pub fn reached(&self) -> bool {
        self.state == TrialState::Reached
    }
}
