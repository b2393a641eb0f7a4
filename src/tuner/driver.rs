//! Tells the state machine what the loop and the devices do, and carries out its actions.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::data_wait::DataWait;
use super::journal::Journal;
use super::switches::Switches;
use crate::decisions::action::{Action, Actions};
use crate::decisions::activities::Activity;
use crate::decisions::batch_size::StopRule;
use crate::decisions::recurrence::{Conclusion, Recurrence};
use crate::decisions::training::{Exit, StepsMode, Training};
use crate::device::Work;
use crate::device::monitor::Monitor;
use crate::events::console::StepCount;
use crate::events::{Events, Hold};
use crate::types::error::Result;
use crate::types::job::Job;
use crate::types::reading::{DeviceState, Position, Reading};
use crate::types::record::{Outcome, RunRecord};
use crate::types::units::{Seconds, Usage};
use crate::types::warning::{Warning, WarningKind};

/// The step of the next edge, when there is none among these steps.
pub const NO_EDGE: usize = usize::MAX;

pub struct Driver {
    /// First, so that the limit is put back before anything slower is dropped.
    pub(super) monitor: Monitor,
    pub(super) journal: Journal,
    pub(super) machine: Recurrence,
    pub(super) events: Events,
    pub(super) step_count: Arc<StepCount>,
    next_edge: usize,
    /// Where the loop was at the last reading, and when that was on the meter's clock.
    last_reading: (Position, Seconds),
    /// While steps are profiled: what keeps the handlers quiet, and when that began.
    profiling: Option<(Hold, Seconds)>,
    pub(super) is_among_steps: bool,
    pub(super) wait: DataWait,
    /// The current run's.
    pub(super) switches: Arc<Switches>,
    /// The steps of the run at which it was last checked that the loop reads its settings.
    pub(super) reads_judged_at: usize,
}

impl Driver {
    pub fn new(
        monitor: Monitor,
        journal: Journal,
        machine: Recurrence,
        events: Events,
        step_count: Arc<StepCount>,
    ) -> Driver {
        let (next_edge, last_reading) = (NO_EDGE, Default::default());
        Driver {
            monitor,
            journal,
            machine,
            events,
            step_count,
            next_edge,
            last_reading,
            profiling: None,
            is_among_steps: false,
            wait: DataWait::new(),
            switches: Arc::default(),
            reads_judged_at: 0,
        }
    }

    /// Chooses the next run, enters it in the history and begins it.
    pub fn begin_run(&mut self) -> Result<RunRecord> {
        let (run, stop) = self.journal.begin(self.machine.planner(), self.monitor.state())?;
        self.journal.announce(run.event());
        Ok(self.begin(run, stop))
    }

    /// Begins the interrupted run again, if there is one like this. It goes on to its end with no early stop.
    pub fn resume_run(&mut self) -> Option<RunRecord> {
        let warning = match self.journal.resume(self.machine.planner()) {
            Ok(Some(run)) => {
                self.monitor.is_reliable &= run.is_reliable;
                self.journal.announce(run.event().with("epochs", run.epochs));
                return Some(self.begin(run, StopRule::default()));
            }
            // The history's own warning says why nothing is known.
            Ok(None) if !self.journal.settle() => return None,
            Ok(None) => Warning::new(
                WarningKind::NothingToResume,
                "no run of this job was interrupted, so a new one starts. With PostgreSQL, one in \
                 another results folder counts only after 10 minutes of silence. `leanburn \
                 history` lists the runs.",
            ),
            // The training may well go on from a checkpoint, so its epochs say nothing of its size.
            Err((run, began_with)) => Warning::new(
                WarningKind::ResumedByScript,
                format!(
                    "run {run} cannot be resumed like this, since it began with {began_with}. A new \
                     run starts. To go on with the old one, give the settings that it began with."
                ),
            ),
        };
        self.events.warn(warning);
        None
    }

    pub fn end_run(&mut self, exit: Exit) -> Conclusion {
        let now = self.read(None);
        let conclusion = self.machine.end_run(exit, now);
        self.carry_out();
        conclusion
    }

    /// The number of the epoch that now begins, or `None` if the run is over.
    pub fn next_epoch(&mut self) -> Result<Option<usize>> {
        self.end_epoch(None)?;
        Ok(self.tell(Training::begin_epoch).flatten())
    }

    /// `length` is in steps, and `samples` is the length of the dataset.
    pub fn begin_steps(&mut self, length: Option<usize>, samples: Option<usize>) -> StepsMode {
        let now = self.read(None);
        let mode = self.tell(|run, actions| run.begin_steps(length, samples, now, actions));
        if mode == Some(StepsMode::Measure) {
            self.check_kept_names();
            self.last_reading.0 = Position::default();
            (self.is_among_steps, self.wait) = (true, DataWait::new());
            self.step_count.done.store(0, Ordering::Relaxed);
            self.step_count.total.store(length.unwrap_or(0), Ordering::Relaxed);
        }
        mode.unwrap_or(StepsMode::PassThrough)
    }

    /// The step at which [`Driver::edge`] is to be called.
    pub fn next_edge(&self) -> usize {
        self.next_edge
    }

    /// Called before the batch at `at` is fetched. Returns the step of the next edge.
    pub fn edge(&mut self, at: Position) -> usize {
        while self.next_edge <= at.step {
            let now = self.read(Some(at));
            self.machine.edge(at, now);
            self.carry_out();
        }
        self.next_edge
    }

    /// Whether a window's measured steps are going on.
    pub fn is_profiling(&self) -> bool {
        self.profiling.is_some()
    }

    /// Whether the loop is to leave its steps at once.
    pub fn is_given_up(&mut self) -> bool {
        self.machine.training(|run, _| run.is_given_up()) == Some(true)
    }

    /// Returns whether the steps were going on, and so whether [`Driver::end_aside`] is to follow.
    pub fn begin_aside(&mut self, step: usize) -> bool {
        let was_among_steps = std::mem::take(&mut self.is_among_steps);
        if was_among_steps {
            let at = self.position_at(step);
            let now = self.read(Some(at));
            self.tell(|run, actions| run.begin_aside(at, &now, actions));
        }
        was_among_steps
    }

    /// What `is_overhead` was tuning's own doing, and so counts as spent.
    pub fn end_aside(&mut self, is_overhead: bool) {
        let now = self.read(None);
        self.is_among_steps = true;
        self.tell(|run, actions| run.end_aside(is_overhead, &now, actions));
    }

    /// Says what the span up to now has held. Among the steps, only one that is set aside can hold anything else.
    pub fn note_activity(&mut self, activity: Activity) {
        if !self.is_among_steps {
            let now = self.read(None);
            self.tell(|run, _| run.note_activity(activity, &now.mark));
        }
    }

    /// `padding` is the run's total so far, if the loop counts it.
    pub fn end_steps(&mut self, at: Position, is_exhausted: bool, padding: Option<u64>) {
        let now = self.read(Some(at));
        (self.next_edge, self.profiling, self.is_among_steps) = (NO_EDGE, None, false);
        // After the device has caught up, so that a loop that only ran ahead of it is not blamed.
        self.wait.warning(at.step).into_iter().for_each(|warning| self.events.warn(warning));
        let wait = self.wait.total(at.step);
        self.tell(|run, actions| {
            padding.into_iter().for_each(|padding| run.note_padding(at.work, padding));
            run.end_steps(at, is_exhausted, Some(wait), now, actions)
        });
    }

    /// Closes the open epoch, if there is one.
    pub fn end_epoch(&mut self, metric: Option<f64>) -> Result<()> {
        self.check_refusal()?;
        if self.machine.training(|run, _| run.has_open_epoch()) == Some(true) {
            let now = self.read(None);
            self.tell(|run, actions| run.end_epoch(metric, now, actions));
        }
        Ok(())
    }

    pub fn check_refusal(&mut self) -> Result<()> {
        self.machine
            .training(|run, _| run.refusal())
            .flatten()
            .map_or(Ok(()), |refusal| Err(refusal.into()))
    }

    /// The usage of the run and of its open epoch, without waiting for the device.
    pub fn usage_so_far(&mut self) -> Option<(Usage, Usage)> {
        let now = self.monitor.peek();
        self.machine.training(|run, _| run.usage_until(&now))
    }

    /// `step` is the number done in the open epoch.
    pub fn log(&mut self, name: &str, value: f64, step: usize) {
        let now = self.monitor.peek();
        let logged = self.machine.training(|run, _| run.log(name, value, step, &now));
        logged.into_iter().for_each(|event| self.journal.announce(event));
    }

    pub fn tick(&mut self) {
        let now = self.monitor.peek();
        let step = self.step_count.done.load(Ordering::Relaxed);
        self.tell(|run, _| run.tick(step, &now));
    }

    /// Gives the run `outcome`, unless it has one.
    pub fn cut_short(&mut self, outcome: Outcome) {
        let now = self.read(None);
        self.tell(|run, actions| run.cut_short(outcome, now, actions));
    }

    pub fn job(&self) -> &Job {
        self.machine.job()
    }

    /// The current run, or the last one.
    pub fn record(&self) -> Option<&RunRecord> {
        self.machine.record()
    }

    /// The series' runs so far, with the current one.
    #[cfg(feature = "train")]
    pub fn runs(&self) -> &[RunRecord] {
        self.journal.runs()
    }

    pub fn device(&self) -> DeviceState {
        self.monitor.state()
    }

    /// Tells the current training something, and carries out what follows from it.
    pub fn tell<T>(&mut self, tell: impl FnOnce(&mut Training, &mut Actions) -> T) -> Option<T> {
        let answer = self.machine.training(tell);
        self.carry_out();
        answer
    }

    fn begin(&mut self, run: RunRecord, stop: StopRule) -> RunRecord {
        let profile = self.journal.profile(&run);
        (self.last_reading.0, self.reads_judged_at) = (Position::default(), run.steps.unwrap_or(0));
        let now = self.read(None);
        self.machine.begin_run(run.clone(), stop, profile, now);
        self.switches = Arc::default();
        self.step_count.work.store(0, Ordering::Relaxed);
        self.step_count.padding.store(0, Ordering::Relaxed);
        self.declare_micro_batch_size(run.ranks.unwrap_or(1));
        self.carry_out();
        run
    }

    /// The position of a step between two edges.
    pub(super) fn position_at(&self, step: usize) -> Position {
        let (before, batch_size) =
            (self.last_reading.0, self.machine.record().map_or(1, |run| run.batch_size));
        let steps = step.saturating_sub(before.step);
        let samples = before.samples.saturating_add(steps.saturating_mul(batch_size));
        Position { step: before.step + steps, samples, ..before }
    }

    /// Waits for the device. `at` is given among the steps.
    pub(super) fn read(&mut self, at: Option<Position>) -> Reading {
        let (before, at) = (self.last_reading.0, at.unwrap_or(self.last_reading.0));
        let Position { step: steps, samples, .. } = at.since(before);
        let done = Work { steps, samples, micro_batch_size: self.micro_batch_size() };
        // The marks of windows are revised later, so they need not wait for the meter.
        let mark = self.monitor.mark(done, !self.is_among_steps);
        self.last_reading = (at, mark.meter_time);
        if mark.energy.is_some() {
            let (gpus, top_power) = self.monitor.in_use(&mark);
            self.machine.training(|run, _| run.use_gpus(gpus, top_power));
        }
        self.machine.revise(&|moment| self.monitor.energy_at(moment));
        let disturbance =
            self.profiling.as_ref().and_then(|&(_, since)| self.monitor.disturbance_since(since));
        Reading { mark, device: self.monitor.state(), disturbance }
    }

    fn carry_out(&mut self) {
        loop {
            if self.machine.training(|_, _| ()).is_some() {
                self.events.take_raised().into_iter().for_each(|kind| self.machine.warned(kind));
            }
            let Some(action) = self.machine.poll() else {
                return self
                    .switches
                    .set(self.machine.training(|run, _| run.levels()).unwrap_or_default());
            };
            match action {
                Action::SetLimit(limit) => {
                    limit.into_iter().for_each(|limit| self.monitor.set_limit(limit));
                    self.machine.applied(self.monitor.state());
                }
                Action::Restore => {
                    (self.next_edge, self.profiling) = (NO_EDGE, None);
                    self.monitor.restore_limit();
                }
                Action::GiveUpControl => self.monitor.give_up_control(),
                Action::NextEdge(edge) => {
                    self.next_edge = edge.map_or(NO_EDGE, |edge| edge.step);
                    let is_profiling = edge.is_some_and(|edge| edge.ends_profile);
                    self.profiling =
                        is_profiling.then(|| (self.events.hold(), self.last_reading.1));
                }
                Action::Warn(notice) => self.events.warn(notice.into()),
                Action::Announce(event) => self.journal.announce(event),
                Action::Save(update) => self.journal.save(*update),
                Action::GiveBack => self.journal.give_back(),
            }
        }
    }
}
