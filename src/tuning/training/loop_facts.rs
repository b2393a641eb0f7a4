//! What a training's loop tells of itself once the run has begun: its bounds, its sizes and its framework.

use super::{Setup, Training};
use crate::tuning::experiment::Experiment;
use crate::tuning::policy::StopRule;
use crate::tuning::profiler::Profiler;
use crate::types::framework::{Precision, Trainer};
use crate::types::reading::DeviceState;
use crate::types::reason::Reason;
use crate::types::record::{Profile, RunRecord};

impl Training {
    /// The loop has no epochs, so their default maximum does not hold. `length` is the number of its
    /// steps, if it knows. Only the first loop's counts, since one that is followed by others says nothing.
    pub fn count_by_steps(&mut self, length: Option<usize>) {
        if self.planned_end.is_none() {
            self.planned_end = Some(length.map_or(0, |length| self.steps().saturating_add(length)));
        }
        self.record.by_steps = Some(true);
        if self.job.has_default_epochs {
            self.stopping.max_epochs = usize::MAX;
        }
    }

    /// Takes the loop's own bounds, where the job has none.
    pub fn add_bounds(&mut self, max_epochs: Option<usize>, max_steps: Option<usize>) {
        let job = &mut self.job;
        if let Some(epochs) = max_epochs.filter(|_| job.has_default_epochs) {
            (job.max_epochs, job.has_default_epochs) = (epochs, false);
            self.stopping.max_epochs = epochs;
        }
        job.max_steps = job.max_steps.or(max_steps);
        self.record.max_steps = job.max_steps;
    }

    /// A trainer owns the loop and its length, so only a goal may end it.
    pub fn lift_bounds(&mut self) {
        if !self.job.has_goal() {
            (self.stopping.max_epochs, self.job.max_steps) = (usize::MAX, None);
            self.record.max_steps = None;
        }
    }

    pub fn set_ranks(&mut self, ranks: usize) {
        self.record.ranks = Some(ranks);
    }

    /// Takes what the script tells of itself. `None` leaves what is known.
    pub fn describe(&mut self, trainer: Option<Trainer>, precision: Option<Precision>) {
        let run = &mut self.record;
        (run.trainer, run.precision) = (trainer.or(run.trainer), precision.or(run.precision));
    }

    /// The record as it would be at a batch size that the script has fixed. `None` if it has that size, or has trained.
    pub fn record_at(&self, batch_size: usize) -> Option<RunRecord> {
        let run = &self.record;
        let is_fresh = run.epochs == 0 && self.epoch.is_none() && run.outcome.is_none();
        (is_fresh && [run.batch_size, run.start_size] != [batch_size; 2]).then(|| RunRecord {
            batch_size,
            start_size: batch_size,
            candidates: vec![batch_size],
            reason: Reason::Fixed,
            ..run.clone()
        })
    }

    /// Goes on as `record`, from [`Training::record_at`]. What was planned for the other size is dropped.
    pub(in crate::tuning) fn resize(
        &mut self,
        setup: &Setup,
        record: RunRecord,
        profile: Profile,
        device: DeviceState,
    ) {
        let experiment = Experiment::new(&setup.job, setup.mode, &record, &device, profile);
        let run_start = self.usage.run_start();
        self.profiler = Profiler::new(experiment, &record, run_start, setup.window, device);
        self.stopping.rule = StopRule { budget: self.stopping.rule.budget, ..StopRule::default() };
        (self.record, self.has_news) = (record, true);
    }
}
