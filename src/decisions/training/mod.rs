//! The state of one training run: its epochs and its outcome.

mod ending;
mod guard;
mod loop_facts;
mod settings;
mod steps;

use guard::Guard;

use super::action::{Action, Actions};
use super::activities::{Activities, Activity};
use super::batch_size::{Progress, StopRule};
use super::cost::CostModel;
use super::experiment::Experiment;
use super::profiler::{Profiler, StepsTaken};
use super::run_usage::RunUsage;
use super::stopping::Stopping;
use super::windows::Counts;
use crate::types::budget::Budget;
use crate::types::event::{Event, names};
use crate::types::job::Job;
use crate::types::options::PowerControl;
use crate::types::reading::{EnergyTotal, Hardware, Mark, Reading};
use crate::types::record::{EpochRecord, LogRecord, Outcome, Profile, RunRecord, Update};
use crate::types::refusal::Refusal;
use crate::types::units::{Seconds, Usage};
use crate::types::warning::{Notice, Warning, WarningKind};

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
pub enum StepsMode {
    Measure,
    PassThrough,
    Refuse,
}

pub struct Training {
    /// Whether the loop last left an epoch's steps before their end.
    pub(in crate::decisions) is_mid_steps: bool,
    pub(in crate::decisions) is_cancelled: bool,
    job: Job,
    record: RunRecord,
    stopping: Stopping,
    profiler: Profiler,
    usage: RunUsage,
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
    is_given_up: bool,
    /// The loop has been left before its end, although its closure may return well.
    pub is_unfinished: bool,
    is_over: bool,
}

#[derive(Default)]
struct OpenEpoch {
    has_begun_steps: bool,
    /// The number of steps expected, if the source tells it.
    length: Option<usize>,
    /// Those taken at the last tick, until they have ended.
    steps_so_far: usize,
    steps: Option<StepsTaken>,
    data_wait: Option<Seconds>,
    guard: Option<Guard>,
}

impl Training {
    pub(in crate::decisions) fn new(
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
        let usage = RunUsage::new(&record, now.mark);
        let experiment = Experiment::new(job, setup.mode, &record, &now.device, profile);
        let run_start = usage.run_start();
        Training {
            is_mid_steps: false,
            is_cancelled: false,
            job: job.clone(),
            stopping: Stopping {
                target: job.target,
                has_goal: job.has_goal(),
                can_end: true,
                max_epochs: job.max_epochs,
                rule,
            },
            profiler: Profiler::new(experiment, &record, run_start, setup.window, now.device),
            usage,
            activities: Activities::default(),
            record,
            epoch: None,
            planned_end: None,
            end: None,
            refusal: None,
            unsaved_epochs: Vec::new(),
            unsaved_logs: Vec::new(),
            has_news: false,
            is_given_up: false,
            is_unfinished: false,
            is_over: false,
        }
    }

    pub fn record(&self) -> &RunRecord {
        &self.record
    }

    pub fn refusal(&self) -> Option<Refusal> {
        self.refusal.clone()
    }

    /// Whether the loop is to leave its steps at once. The run then ends with the open epoch, as stopped early.
    pub fn is_given_up(&self) -> bool {
        self.is_given_up
    }

    pub fn has_open_epoch(&self) -> bool {
        self.epoch.is_some()
    }

    /// The usage of the run and of its open epoch, up to `now`.
    pub fn usage_until(&self, now: &Mark) -> (Usage, Usage) {
        self.usage.usage_until(now)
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

    /// The run is not like the earlier ones, so it is marked and is not held against them.
    fn set_apart(&mut self, notice: Notice, actions: &mut Actions) {
        self.record.warnings.insert(Warning::from(notice.clone()).kind);
        self.stopping.rule = self.stopping.rule.without_experience();
        if let Notice::OtherTask { .. } = notice {
            self.record.reference_metric = None;
        }
        actions.push_back(Action::Warn(notice));
    }

    /// Closes the open epoch, and gives the run its outcome if it is over.
    pub fn end_epoch(&mut self, metric: Option<f64>, now: Reading, actions: &mut Actions) {
        self.activities.close(Activity::Evaluation, &mut self.record, &now.mark);
        let Some(usage) = self.close_epoch(metric, true, now.clone()) else { return };
        self.is_mid_steps = false;
        let is_first = self.record.curve.len() == 1
            && self.usage.earlier_epochs() == 0
            && self.job.varies_size();
        if metric.is_some_and(|metric| is_first && self.stopping.rule.precedent.is_resumed(metric))
        {
            self.set_apart(Notice::ResumedByScript, actions);
        }
        let run = &mut self.record;
        let (cost_model, next_epoch) =
            (CostModel::of_run(run), self.usage.next_epoch(&self.profiler).unwrap_or(usage));
        let spent = cost_model.of(run.usage.less(run.fixed_usage()));
        let costs = spent.zip(cost_model.of(next_epoch)).filter(|_| run.is_reliable);
        if self.job.has_default_epochs && run.epochs == self.stopping.max_epochs {
            actions.push_back(Action::Warn(Notice::DefaultCap { epochs: run.epochs }));
        } else if run.has_taken_all_steps() {
            self.stopping.max_epochs = run.epochs;
        }
        let outcome = self.stopping.judge(&Progress { run, costs });
        run.outcome = self.is_given_up.then_some(Outcome::StoppedEarly).or(outcome);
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

    /// Time has passed, with `step` steps in the open epoch. Saving them and the usage keeps a kill from losing them.
    pub fn tick(&mut self, step: usize, now: &Mark) {
        self.epoch.iter_mut().for_each(|epoch| epoch.steps_so_far = step);
        if self.record.outcome.is_none() && !self.is_over {
            self.usage.take_usage(&mut self.record, &self.profiler, now);
            self.has_news = true;
        }
    }

    pub(in crate::decisions) fn warned(&mut self, kind: WarningKind) {
        self.record.warnings.insert(kind);
        if !self.record.is_from_scratch() {
            self.stopping.rule = self.stopping.rule.without_experience();
        }
    }

    pub(in crate::decisions) fn revise(
        &mut self,
        energy_at: &dyn Fn(Seconds) -> Option<Vec<EnergyTotal>>,
    ) {
        self.usage.revise(energy_at);
        self.profiler.revise(energy_at);
    }

    pub(in crate::decisions) fn take_update(&mut self) -> Option<Update> {
        let windows = self.profiler.take_windows();
        let so_far = self.epoch.as_ref().map(|epoch| self.steps_with(epoch.steps_so_far));
        let steps = so_far.filter(|&steps| steps > 0).or(self.record.steps);
        (std::mem::take(&mut self.has_news) || !windows.is_empty()).then(|| Update {
            run: RunRecord { steps, ..self.record.clone() },
            follows: None,
            epochs: std::mem::take(&mut self.unsaved_epochs),
            windows,
            logs: std::mem::take(&mut self.unsaved_logs),
            profile: Profile {
                generation: self.profiler.experiment.generation(),
                ..Profile::default()
            },
            is_final: self.is_over,
        })
    }

    /// Returns the epoch's usage, or `None` if none was open.
    fn close_epoch(&mut self, metric: Option<f64>, is_whole: bool, now: Reading) -> Option<Usage> {
        let OpenEpoch { steps, data_wait, .. } = self.epoch.take()?;
        let (run, profiler) = (&mut self.record, &mut self.profiler);
        let epoch = self.usage.close_epoch(run, profiler, steps.as_ref(), is_whole, now);
        let usage = epoch.usage;
        run.curve.extend(metric.map(|metric| (run.epochs, metric)));
        run.step_times.extend(metric.map(|_| epoch.steps_usage.time));
        if let Some(metric) = metric.filter(|metric| metric.is_finite()) {
            self.note_metric(metric);
        }
        self.unsaved_epochs.push(EpochRecord { metric, data_wait, ..epoch });
        self.has_news = true;
        Some(usage)
    }

    /// Keeps the final metric and the best. With no goal there is no telling which way is better.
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
