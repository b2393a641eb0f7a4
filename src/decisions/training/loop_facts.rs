//! What a training's loop tells of itself once the run has begun: its bounds, its sizes and its framework.

use super::{Setup, Training};
use crate::decisions::action::Actions;
use crate::decisions::batch_size::StopRule;
use crate::decisions::cost::CostModel;
use crate::decisions::experiment::Experiment;
use crate::decisions::profiler::Profiler;
use crate::types::framework::{Precision, Trainer};
use crate::types::job::Job;
use crate::types::reading::{DeviceState, Mark, Position};
use crate::types::reason::Reason;
use crate::types::record::{Outcome, Profile, RunRecord, Series};
use crate::types::refusal::Refusal;
use crate::types::units::Watts;
use crate::types::warning::{Notice, WarningKind};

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

    /// Ends the recurrence with an error, whatever the loop does next.
    pub fn refuse(&mut self, refusal: Refusal) {
        self.refusal.get_or_insert(refusal);
    }

    /// The loop calls the open epoch by this number. A later one than ours shows that it has loaded a checkpoint.
    pub fn note_epoch_number(&mut self, number: usize, actions: &mut Actions) {
        if number > self.record.epochs + 1 && self.record.is_from_scratch() {
            self.set_apart(Notice::ResumedByScript, actions);
        }
    }

    pub fn set_ranks(&mut self, ranks: usize) {
        self.record.ranks = Some(ranks);
    }

    /// Takes what the script tells of itself. `None` leaves what is known.
    pub fn describe(
        &mut self,
        trainer: Option<Trainer>,
        precision: Option<Precision>,
        local: Option<usize>,
    ) {
        let run = &mut self.record;
        run.local_batch_size = local.or(run.local_batch_size);
        (run.trainer, run.precision) = (trainer.or(run.trainer), precision.or(run.precision));
    }

    /// Returns whether the run was planned for another task.
    pub fn set_task(&mut self, task: String) -> bool {
        let is_other =
            self.is_fresh() && self.record.task.as_ref().is_some_and(|known| *known != task);
        self.record.task = Some(task);
        is_other
    }

    pub fn leave_size_unknown(&mut self) {
        self.record.reason = Reason::UnknownSize;
    }

    /// The run holds at least this many steps, although it was not told of them as they were taken.
    pub fn count_unseen_steps(&mut self, steps: usize) {
        self.record.steps = self.record.steps.max(Some(steps));
    }

    /// Whether it has been opened again, with the usage of an earlier process.
    pub fn is_reopened(&self) -> bool {
        self.usage.has_earlier_usage()
    }

    /// The run is charged only for this many of its GPUs, which have `top_power` together.
    pub fn use_gpus(&mut self, count: usize, top_power: Option<Watts>) {
        if self.record.gpus.replace(count) != Some(count) {
            self.record.top_power = top_power;
            self.profiler.experiment.take_devices(&self.record);
        }
    }

    /// The record as it would be at a batch size that the script has fixed. `None` if it has that size, or has trained.
    pub fn record_at(&self, batch_size: usize) -> Option<RunRecord> {
        let run = &self.record;
        (self.is_fresh() && [run.batch_size, run.start_size] != [batch_size; 2]).then(|| {
            RunRecord {
                batch_size,
                start_size: batch_size,
                candidates: vec![batch_size],
                reason: Reason::Fixed,
                ..run.clone()
            }
        })
    }

    /// The record as it would be at the job's starting size, in another series. `None` if it has trained.
    pub fn record_in(&self, series: Series) -> Option<RunRecord> {
        let size = self.job.starting_size();
        self.is_fresh().then(|| RunRecord {
            series,
            batch_size: size,
            start_size: size,
            candidates: self.job.candidates(None),
            reason: Reason::Start,
            reference_metric: None,
            ..self.record.clone()
        })
    }

    /// The record as it would be for the rest of a training that the script has resumed. `None` if it has trained.
    pub fn record_resumed(&self, batch_size: Option<usize>) -> Option<RunRecord> {
        let mut run = self.is_fresh().then(|| self.record.clone())?;
        if let Some(size) = batch_size.filter(|&size| size != run.batch_size) {
            (run.batch_size, run.reason) = (size, Reason::Fixed);
        }
        run.warnings.insert(WarningKind::ResumedByScript);
        Some(run)
    }

    fn is_fresh(&self) -> bool {
        self.steps() == 0 && self.epoch.is_none() && self.record.outcome.is_none()
    }

    pub(in crate::decisions) fn set_job(&mut self, job: Job) {
        (self.record.metric, self.stopping.target) = (job.metric.clone(), job.target);
        self.job = job;
    }

    /// The script cannot be told to end its training, so only an early stop ends the run before it does.
    pub fn leave_end_to_script(&mut self) {
        (self.stopping.can_end, self.stopping.max_epochs) = (false, usize::MAX);
    }

    /// The outcome of a run whose script has trained all that it will. `None` if that is the user's own affair.
    pub fn verdict(&self) -> Option<Outcome> {
        let run = &self.record;
        match self.job.target {
            None => Some(Outcome::Completed),
            Some(target) if run.final_metric.is_some_and(|it| target.is_met_by(it)) => {
                Some(Outcome::Reached)
            }
            Some(_) => (run.batch_size != run.start_size).then_some(Outcome::OutOfEpochs),
        }
    }

    pub fn would_end_below(&self, at: Position, metric: f64) -> bool {
        // The first update of a plain loop ends its start-up, and is no step.
        let steps = self.steps_with(at.step) + 1;
        let samples = Some(steps.saturating_mul(self.record.batch_size));
        let run =
            RunRecord { epochs: 1, samples, final_metric: Some(metric), ..self.record.clone() };
        let has_diverged = metric.is_nan() && run.batch_size != run.start_size;
        has_diverged || (self.stopping.rule.is_at_end(&run) && run.is_short_of_tolerance())
    }

    pub fn has_passed_ceiling(&self, now: &Mark) -> bool {
        let spent = CostModel::of_run(&self.record).of(self.usage_until(now).0);
        let rule = &self.stopping.rule;
        let overhead = rule.outlook.as_ref().map_or(0.0, |(_, payoff)| payoff.overhead);
        let both = spent.zip(rule.firm_ceiling().map(|ceiling| ceiling + overhead));
        self.stopping.is_short(&self.record) && both.is_some_and(|(spent, ceiling)| spent > ceiling)
    }

    /// Goes on as `record`, from [`Training::record_at`]. What was planned for the other size is dropped.
    pub(in crate::decisions) fn resize(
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
