//! The state of one training run: its epochs and its outcome.

use super::accounts::Accounts;
use super::action::{Action, Actions};
use super::activities::{Activities, Activity};
use super::cost::CostModel;
use super::experiment::Experiment;
use super::policy::{Progress, StopRule};
use super::profiler::{Ahead, Profiler, Span, StepsTaken};
use super::stopping::Stopping;
use super::windows::{Counts, SHORTEST_EPOCH};
use crate::types::budget::Budget;
use crate::types::event::{Event, names};
use crate::types::framework::{Precision, Trainer};
use crate::types::job::Job;
use crate::types::options::{Policy, PowerControl};
use crate::types::reading::{DeviceState, EnergyTotal, Hardware, Mark, Position, Reading};
use crate::types::reason::Reason;
use crate::types::record::{EpochRecord, LogRecord, Outcome, Profile, RunRecord, Update};
use crate::types::refusal::Refusal;
use crate::types::setting::{Declaration, Levels, MOST_SETTINGS, Obstacle};
use crate::types::units::{Seconds, Usage};
use crate::types::warning::{Notice, Warning, WarningKind};

/// Memory that will run out in training does so within this many steps.
const FIRST_STEPS: usize = 3;
/// A loop by steps is warned if this many reports have left no room for a window.
const FREQUENT_REPORTS: usize = 20;

/// What all runs of a recurrence share.
#[derive(Clone)]
pub struct Setup {
    pub job: Job,
    pub hardware: Hardware,
    pub mode: PowerControl,
    /// The user's own counts for the windows.
    pub window: Option<Counts>,
    /// Whether a probe learns the length of an epoch by itself, as one of a script does.
    pub probes_count_steps: bool,
}

/// How the user's code for a run ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Returned,
    Failed,
    OutOfMemory,
}

/// What becomes of the batches that the user asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    Measure,
    PassThrough,
    Refuse,
}

pub struct Training {
    /// Whether the loop last left an epoch's steps before their end.
    pub(super) is_mid_steps: bool,
    pub(super) is_cancelled: bool,
    job: Job,
    record: RunRecord,
    stopping: Stopping,
    profiler: Profiler,
    accounts: Accounts,
    activities: Activities,
    epoch: Option<OpenEpoch>,
    /// In a loop by steps that knows its length, the run's steps at its end.
    planned_end: Option<usize>,
    /// Where the run got its outcome.
    end: Option<Mark>,
    refusal: Option<Refusal>,
    unsaved_epochs: Vec<EpochRecord>,
    unsaved_logs: Vec<LogRecord>,
    has_news: bool,
    is_over: bool,
}

#[derive(Default)]
struct OpenEpoch {
    has_begun_steps: bool,
    /// The number of steps expected, if the source tells it.
    length: Option<usize>,
    steps: Option<StepsTaken>,
    data_wait: Option<Seconds>,
}

impl Training {
    pub(super) fn new(
        setup: &Setup,
        mut record: RunRecord,
        rule: StopRule,
        profile: Profile,
        now: Reading,
    ) -> Training {
        let Setup { job, hardware, .. } = setup;
        // A resumed run may have another limit or objective than it began with.
        (record.found_limit, record.top_power) = (hardware.found_limit, hardware.top_power);
        (record.eta, record.max_slowdown, record.max_steps) =
            (job.eta, job.max_slowdown, job.max_steps);
        let accounts = Accounts::new(&record, now.mark);
        let experiment = Experiment::new(job, setup.mode, &record, &now.device, profile);
        let run_start = accounts.run_start();
        Training {
            is_mid_steps: false,
            is_cancelled: false,
            job: job.clone(),
            stopping: Stopping {
                target: job.target,
                has_goal: job.has_goal(),
                max_epochs: job.max_epochs,
                rule,
            },
            profiler: Profiler::new(experiment, &record, run_start, setup.window, now.device),
            accounts,
            activities: Activities::default(),
            record,
            epoch: None,
            planned_end: None,
            end: None,
            refusal: None,
            unsaved_epochs: Vec::new(),
            unsaved_logs: Vec::new(),
            has_news: false,
            is_over: false,
        }
    }

    pub fn record(&self) -> &RunRecord {
        &self.record
    }

    pub fn refusal(&self) -> Option<Refusal> {
        self.refusal.clone()
    }

    pub fn has_open_epoch(&self) -> bool {
        self.epoch.is_some()
    }

    /// The usage of the run and of its open epoch, up to `now`.
    pub fn usage_until(&self, now: &Mark) -> (Usage, Usage) {
        self.accounts.usage_until(now)
    }

    /// The number of the epoch that now begins, or `None` if the run is over.
    pub fn begin_epoch(&mut self, actions: &mut Actions) -> Option<usize> {
        if self.record.outcome.is_some() || self.is_over || self.epoch.is_some() {
            return None;
        }
        let number = self.record.epochs + 1;
        self.epoch = Some(OpenEpoch::default());
        let started = Event::new(names::EPOCH_STARTED).with("run", self.record.number);
        actions.push_back(Action::Announce(started.with("epoch", number)));
        Some(number)
    }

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

    /// The steps of the whole run, given that `in_epoch` have been taken since the steps last began.
    pub fn steps_with(&self, in_epoch: usize) -> usize {
        self.steps() + if self.is_among_steps() { in_epoch } else { 0 }
    }

    fn is_among_steps(&self) -> bool {
        self.epoch.as_ref().is_some_and(|epoch| epoch.has_begun_steps && epoch.steps.is_none())
    }

    /// With those of the open epoch, once they have ended.
    pub fn steps(&self) -> usize {
        let open = self.epoch.as_ref().and_then(|epoch| epoch.steps.as_ref());
        self.record.steps.unwrap_or(0) + open.map_or(0, |steps| steps.end.step)
    }

    pub fn has_taken_all_steps(&self) -> bool {
        self.job.max_steps.is_some_and(|most| self.steps() >= most)
    }

    /// `length` is in steps, and `None` for a stream. `samples` is the length of the dataset.
    pub fn begin_steps(
        &mut self,
        length: Option<usize>,
        samples: Option<usize>,
        now: Reading,
        actions: &mut Actions,
    ) -> Admission {
        let Some(epoch) = self.epoch.as_mut().filter(|epoch| !epoch.has_begun_steps) else {
            actions.push_back(Action::Warn(Notice::SecondLoader));
            return Admission::PassThrough;
        };
        // Once there is an epoch of training to lose, a smaller dataset is no reason to stop.
        if let Some(samples) = samples.filter(|_| self.record.epochs == 0) {
            self.record.samples = Some(samples);
            self.refusal = self.job.check_against(samples).err().filter(|_| self.job.varies_size());
            if self.refusal.is_some() {
                return Admission::Refuse;
            }
        }
        (epoch.has_begun_steps, epoch.length, self.is_mid_steps) = (true, length, true);
        self.accounts.begin_steps(&now);
        self.activities.begin_steps(&mut self.record, &now.mark);
        let number = self.record.epochs + 1;
        self.profiler.begin(number, length, self.ahead(), now, actions);
        Admission::Measure
    }

    fn ahead(&self) -> Ahead {
        let left = |end: usize| end.checked_sub(self.steps()).filter(|&steps| steps > 0);
        let (of_loop, at_most) =
            (self.planned_end.and_then(left), self.job.max_steps.and_then(left));
        match (of_loop.into_iter().chain(at_most).min(), self.record.is_by_steps()) {
            _ if self.job.target.is_some() => Ahead::Unknown,
            (_, false) => Ahead::Epochs(self.job.max_epochs.saturating_sub(self.record.epochs + 1)),
            (Some(steps), true) => Ahead::Steps(steps, of_loop.is_some()),
            (None, true) => Ahead::Unknown,
        }
    }

    pub(super) fn edge(&mut self, at: Position, now: Reading, actions: &mut Actions) {
        if self.epoch.is_some() {
            self.profiler.edge(at, now, actions);
        } else {
            actions.push_back(Action::ComeBack(None));
        }
    }

    /// The user sets aside what follows, such as an evaluation among the steps.
    pub fn begin_aside(&mut self, at: Position, now: &Reading) {
        self.profiler.pass(Span::Steps(at), now);
        self.activities.close(Activity::Steps, &mut self.record, &now.mark);
    }

    /// What `is_overhead` was tuning's own doing, and so counts as spent.
    pub fn end_aside(&mut self, is_overhead: bool, now: &Reading) {
        self.profiler.pass(if is_overhead { Span::Overhead } else { Span::Other }, now);
        let activity = if is_overhead { Activity::Overhead } else { Activity::Pause };
        self.activities.close(activity, &mut self.record, &now.mark);
    }

    /// A checkpoint begins or ends, between the steps or in a span that is set aside.
    pub fn set_saving(&mut self, is_saving: bool, now: &Mark) {
        self.activities.set_saving(is_saving, &mut self.record, now);
    }

    /// Takes the tokens that the run has computed so far: the real ones, and the padding beside them.
    pub fn note_padding(&mut self, tokens: u64, padding: u64) {
        let computed = tokens as f64 + padding as f64;
        self.record.padding_share = (tokens > 0).then(|| padding as f64 / computed);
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
    pub(super) fn resize(
        &mut self,
        setup: &Setup,
        record: RunRecord,
        profile: Profile,
        device: DeviceState,
    ) {
        let experiment = Experiment::new(&setup.job, setup.mode, &record, &device, profile);
        let run_start = self.accounts.run_start();
        self.profiler = Profiler::new(experiment, &record, run_start, setup.window, device);
        self.stopping.rule = StopRule { budget: self.stopping.rule.budget, ..StopRule::default() };
        (self.record, self.has_news) = (record, true);
    }

    pub(super) fn applied(&mut self, device: DeviceState, actions: &mut Actions) {
        self.profiler.applied(device, actions);
    }

    /// The steps have ended, at the end of their source or at a `break`.
    pub fn end_steps(
        &mut self,
        at: Position,
        is_exhausted: bool,
        data_wait: Option<Seconds>,
        now: Reading,
        actions: &mut Actions,
    ) {
        let Some(epoch) =
            self.epoch.as_mut().filter(|epoch| epoch.has_begun_steps && epoch.steps.is_none())
        else {
            return;
        };
        self.activities.close(Activity::Steps, &mut self.record, &now.mark);
        self.record.data_wait =
            self.record.data_wait.into_iter().chain(data_wait).reduce(|a, b| a + b);
        let batch_size = self.record.batch_size;
        // An error in the last step leaves the loop just as taking every batch and no more does.
        self.is_mid_steps = !is_exhausted;
        let is_exhausted = is_exhausted || (epoch.length == Some(at.step) && at.step > FIRST_STEPS);
        if let Some(expected) = epoch.length.filter(|&length| is_exhausted && length != at.step) {
            actions.push_back(Action::Warn(Notice::LoaderLength {
                given: at.step,
                expected,
                batch_size,
            }));
        }
        // Where the source does not count its samples, this is right to within a batch.
        let is_new = |known: usize| known.abs_diff(at.samples) >= batch_size;
        if is_exhausted && at.samples > 0 && self.record.samples.is_none_or(is_new) {
            self.record.samples = Some(at.samples);
        }
        (epoch.steps, epoch.data_wait) = (self.profiler.end(at, now.clone(), actions), data_wait);
        if self.record.is_by_steps() {
            let is_frequent = self.record.epochs == FREQUENT_REPORTS
                && self.steps() < SHORTEST_EPOCH * FREQUENT_REPORTS;
            return actions.extend(is_frequent.then_some(Action::Warn(Notice::FrequentReports)));
        }
        if !is_exhausted || self.record.epochs > 0 {
            return;
        }
        if at.step == 0 && self.job.varies_size() {
            actions.push_back(Action::Warn(Notice::NoSteps { batch_size }));
            self.record.warnings.insert(WarningKind::NoSteps);
            self.epoch = None;
            self.cut_short(Outcome::Failed, now, actions);
        } else if let Some(share) =
            self.stopping.rule.precedent.other_task(&self.record).filter(|_| self.job.varies_size())
        {
            self.set_apart(Notice::OtherTask { share }, actions);
        }
    }

    /// The run is not like the earlier ones, so it is marked and is not held against them.
    fn set_apart(&mut self, notice: Notice, actions: &mut Actions) {
        self.record.warnings.insert(Warning::from(notice).kind);
        self.stopping.rule = self.stopping.rule.without_experience();
        if let Notice::OtherTask { .. } = notice {
            self.record.reference_metric = None;
        }
        actions.push_back(Action::Warn(notice));
    }

    pub fn set_ranks(&mut self, ranks: usize) {
        self.record.ranks = Some(ranks);
    }

    /// Adds a setting or replaces the one of its name, and returns its index. It is `None` for a new one
    /// once steps have been counted, or if there are too many. One that the job keeps has only the user's value.
    pub fn declare(&mut self, mut declaration: Declaration) -> Option<usize> {
        let others = self.settings().iter().filter(|other| other.name != declaration.name).count();
        if self.job.keep.contains(&declaration.name) {
            declaration.values.truncate(1);
        }
        let known = self.settings().iter().position(|known| *known == declaration);
        if known.is_some() || !self.profiler.experiment.takes_declarations() {
            return known;
        }
        let is_possible = others < MOST_SETTINGS && !declaration.values.is_empty();
        let index = is_possible.then(|| self.profiler.experiment.declare(declaration))?;
        if self.profiler.has_begun() {
            self.profiler.experiment.begin();
        }
        Some(index)
    }

    pub fn settings(&self) -> &[Declaration] {
        &self.profiler.experiment.space().settings
    }

    /// The values for the steps that come next. Outside the steps, they are the user's own.
    pub fn levels(&self) -> Levels {
        if self.is_among_steps() { self.profiler.in_force().levels } else { Levels::default() }
    }

    /// Whether the setting with this index may yet take another value than the user's.
    pub fn tunes(&self, setting: usize) -> bool {
        self.end.is_none() && self.profiler.experiment.space().is_open(setting)
    }

    /// The loop cannot use the configuration in force, or one of the settings. `at` is given among the steps.
    pub fn rule_out(
        &mut self,
        obstacle: Obstacle,
        at: Option<Position>,
        now: &Reading,
        actions: &mut Actions,
    ) {
        let span = at.map_or(Span::Other, Span::Steps);
        self.profiler.rule_out(obstacle, span, self.record.ranks > Some(1), now, actions);
    }

    /// Closes the open epoch, and gives the run its outcome if it is over.
    pub fn end_epoch(&mut self, metric: Option<f64>, now: Reading, actions: &mut Actions) {
        self.activities.close(Activity::Pause, &mut self.record, &now.mark);
        let Some(usage) = self.close_epoch(metric, true, now.clone()) else { return };
        self.is_mid_steps = false;
        let is_first = self.record.curve.len() == 1
            && self.accounts.earlier_epochs() == 0
            && self.job.varies_size();
        if metric.is_some_and(|metric| is_first && self.stopping.rule.precedent.is_resumed(metric))
        {
            self.set_apart(Notice::ResumedByScript, actions);
        }
        let run = &mut self.record;
        let (cost_model, next_epoch) = (CostModel::of_run(run), run.epoch_usage.unwrap_or(usage));
        let spent = cost_model.of(run.usage.less(run.fixed_usage()));
        let costs = spent.zip(cost_model.of(next_epoch)).filter(|_| run.is_reliable);
        if self.job.has_default_epochs && run.epochs == self.stopping.max_epochs {
            actions.push_back(Action::Warn(Notice::DefaultCap { epochs: run.epochs }));
        } else if run.has_taken_all_steps() {
            self.stopping.max_epochs = run.epochs;
        }
        run.outcome =
            self.stopping.judge(&Progress { epochs: run.epochs, curve: &run.curve, costs });
        let is_passed = |budget: Budget| !budget.less(0, run.usage.plus(next_epoch)).is_left();
        if run.outcome.is_none() && self.stopping.rule.budget.is_some_and(is_passed) {
            run.outcome = Some(Outcome::StoppedEarly);
            run.warnings.insert(WarningKind::BudgetSpent);
        }
        if run.outcome == Some(Outcome::OutOfEpochs) && run.curve.is_empty() {
            (self.refusal, run.outcome) = (Some(Refusal::NoMetric), Some(Outcome::Failed));
        }
        if self.record.outcome.is_some() {
            self.wind_down(&now, actions);
        }
    }

    /// Takes a value that the loop logs after `step` steps of the open epoch. It is saved with the next news.
    pub fn log(&mut self, name: &str, value: f64, step: usize, now: &Mark) -> Event {
        let log = LogRecord {
            run: self.record.number,
            number: *self.record.logged.insert(self.record.logged.unwrap_or(0) + 1),
            epoch: self.record.epochs + usize::from(self.has_open_epoch()),
            step: self.steps_with(step),
            usage: self.usage_until(now).0,
            name: name.replace('\0', ""),
            value: Some(value),
        };
        let event = log.event();
        self.unsaved_logs.push(log);
        event
    }

    /// Time has passed. Saving the usage so far keeps a kill from losing it.
    pub fn tick(&mut self, now: &Mark) {
        if self.record.outcome.is_none() && !self.is_over {
            self.accounts.take_usage(&mut self.record, &self.profiler, now);
            self.has_news = true;
        }
    }

    /// The run is being ended from outside, so its end is not to be held against its size.
    pub fn cancel(&mut self) {
        self.is_cancelled = true;
        let run = &mut self.record;
        self.has_news |= run.outcome.is_none() && run.warnings.insert(WarningKind::Cancelled);
    }

    /// Gives the run `outcome`, unless it has one. An epoch whose steps have ended is kept.
    pub fn cut_short(&mut self, outcome: Outcome, now: Reading, actions: &mut Actions) {
        if self.record.outcome.is_some() {
            return;
        }
        self.epoch = self.epoch.take().filter(|epoch| epoch.steps.is_some());
        let is_broken = matches!(outcome, Outcome::Failed | Outcome::OutOfMemory)
            || self.record.warnings.contains(WarningKind::Cancelled);
        if self.close_epoch(None, !is_broken, now.clone()).is_none() {
            self.profiler.pass(Span::Other, &now);
            self.accounts.take_totals(&mut self.record, &self.profiler, &now);
        } else if is_broken {
            self.record.warnings.insert(WarningKind::BrokenEpoch);
        }
        (self.record.outcome, self.has_news) = (Some(outcome), true);
        self.wind_down(&now, actions);
    }

    /// What follows the last epoch runs at the limit found, so it is the same as without tuning.
    fn wind_down(&mut self, now: &Reading, actions: &mut Actions) {
        self.profiler.finish(actions);
        self.accounts.take_totals(&mut self.record, &self.profiler, now);
        self.accounts.estimate_epoch(&mut self.record, &self.profiler);
        self.end = Some(now.mark.clone());
        if self.accounts.was_shared(now) && self.record.warnings.insert(WarningKind::Shared) {
            actions.push_back(Action::Warn(Notice::Shared));
        }
        // A sweep stops no run, but it must not choose a size whose model is lost.
        let run = &mut self.record;
        if self.job.policy == Policy::Sweep
            && run.gave_a_model()
            && run.curve.last().is_some_and(|point| point.1.is_nan())
        {
            run.outcome = Some(Outcome::Diverged);
        }
        actions.push_back(Action::SetLimit(self.record.found_limit));
    }

    pub(super) fn end(
        &mut self,
        outcome: Outcome,
        exit: Exit,
        is_last_run: bool,
        now: Reading,
        actions: &mut Actions,
    ) {
        if std::mem::replace(&mut self.is_over, true) {
            return;
        }
        let has_failed = exit != Exit::Returned;
        let point = if self.is_among_steps() {
            self.profiler.in_force()
        } else {
            self.profiler.last_stepped
        };
        if has_failed && self.is_mid_steps && !self.is_cancelled && !point.has_own_values() {
            let experiment = &mut self.profiler.experiment;
            if experiment.note_failure(point, exit == Exit::OutOfMemory) {
                self.record.warnings.insert(WarningKind::SettingFailed);
            }
        }
        actions.push_back(Action::Restore);
        // A resumed run that has not trained since, as when its checkpoint would not load.
        let is_untouched =
            self.record.epochs > 0 && self.record.epochs == self.accounts.earlier_epochs();
        if has_failed && is_untouched && self.epoch.is_none() && self.record.outcome.is_none() {
            actions.push_back(Action::GiveBack);
        } else {
            self.cut_short(outcome, now.clone(), actions);
            // What fails after the last epoch is often the saving of the model.
            let run = &mut self.record;
            if has_failed
                && run.gave_a_model()
                && run.batch_size != run.start_size
                && !self.is_cancelled
            {
                run.outcome = Some(Outcome::Failed);
            }
            self.record.wrap_up = self.end.as_ref().map(|end| now.mark.since(end));
            self.has_news = true;
            actions.extend(self.quality_notice(is_last_run).map(Action::Warn));
        }
    }

    fn quality_notice(&self, is_last_run: bool) -> Option<Notice> {
        let run = &self.record;
        // A loss that is taken for an accuracy meets its target at once.
        if let (Some(target), &[(1, metric)]) = (run.series.goal.target(), &run.curve[..])
            && !target.lower_is_better
            && target.value > 0.0
            && metric > 2.0 * target.value
        {
            return Some(Notice::FarPastTarget { metric });
        }
        let tolerance = run.tolerance.filter(|_| run.gave_a_model())?;
        let Some(metric) = run.final_metric else { return Some(Notice::NoMetric) };
        let quality = |point: &(usize, f64)| run.series.quality(point.1);
        let first = run.curve.first().map(quality).filter(|_| run.curve.len() >= 3);
        if first.is_some_and(|first| {
            run.curve[1..].iter().all(|point| quality(point) < first)
                && first - run.series.quality(metric) > tolerance
        }) {
            return Some(Notice::WrongDirection);
        }
        let (batch_size, reference) = (run.batch_size, run.reference_metric?);
        run.is_below(tolerance).then_some(Notice::BelowTolerance {
            batch_size,
            metric,
            reference,
            is_last_run,
        })
    }

    pub(super) fn warned(&mut self, kind: WarningKind) {
        self.record.warnings.insert(kind);
        if !self.record.is_from_scratch() {
            self.stopping.rule = self.stopping.rule.without_experience();
        }
    }

    /// The loop knows better than the count of its steps whether memory ran out in one of them.
    pub fn locate_failure(&mut self, is_in_steps: bool) {
        self.is_mid_steps = is_in_steps;
    }

    pub(super) fn revise(&mut self, energy_at: &dyn Fn(Seconds) -> Option<Vec<EnergyTotal>>) {
        self.accounts.revise(energy_at);
        self.profiler.revise(energy_at);
    }

    pub(super) fn take_update(&mut self) -> Option<Update> {
        let windows = self.profiler.take_windows();
        (std::mem::take(&mut self.has_news) || !windows.is_empty()).then(|| Update {
            run: self.record.clone(),
            follows: None,
            epochs: std::mem::take(&mut self.unsaved_epochs),
            windows,
            logs: std::mem::take(&mut self.unsaved_logs),
            profile: Profile {
                generation: self.profiler.experiment.generation,
                ..Profile::default()
            },
            is_final: self.is_over,
        })
    }

    /// Returns the epoch's usage, or `None` if none was open.
    fn close_epoch(&mut self, metric: Option<f64>, is_whole: bool, now: Reading) -> Option<Usage> {
        let OpenEpoch { steps, data_wait, .. } = self.epoch.take()?;
        let (run, profiler) = (&mut self.record, &mut self.profiler);
        let epoch = self.accounts.close_epoch(run, profiler, steps.as_ref(), is_whole, now);
        let usage = epoch.usage;
        run.curve.extend(metric.map(|metric| (run.epochs, metric)));
        if let Some(metric) = metric.filter(|metric| metric.is_finite()) {
            self.note_metric(metric);
        }
        self.unsaved_epochs.push(EpochRecord { metric, data_wait, ..epoch });
        self.has_news = true;
        Some(usage)
    }

    /// With no goal there is no telling which way is better.
    fn note_metric(&mut self, metric: f64) {
        let run = &mut self.record;
        let is_best = run
            .best_metric
            .is_none_or(|best| run.series.quality(metric) > run.series.quality(best));
        if is_best && !run.series.goal.is_none() {
            run.best_metric = Some(metric);
        }
        run.final_metric = Some(metric);
    }
}
