//! The state behind a [`Run`](super::run::Run): its epochs, its totals and its outcome.

use std::sync::atomic::Ordering;

use super::data_wait::DataWait;
use super::limit_tuner::LimitTuner;
use super::profiler::{NO_EDGE, Position, Profiler, StepsTaken};
use super::session::Session;
use crate::data::error::{Error, Result};
use crate::data::event::{Event, Warning, names};
use crate::data::record::{
    BROKEN_EPOCH, CANCELLED, EpochRecord, Outcome, Profile, RunRecord, WindowRecord,
};
use crate::data::units::{Seconds, Usage, Watts};
use crate::decide::policy::StopRule;
use crate::decide::stopping::{Referee, Standing};
use crate::edge::device::Work;
use crate::edge::device::rig::Mark;
use crate::edge::history::Update;

/// The usage of an epoch is estimated from this many of the latest.
const EPOCHS_AVERAGED: usize = 8;

/// Memory that will run out in training does so within this many steps.
const FIRST_STEPS: usize = 3;

pub struct ActiveRun {
    pub session: Session,
    pub record: RunRecord,
    /// Whether the loop last left an epoch's steps before their end.
    pub is_mid_steps: bool,
    referee: Referee,
    profiler: Profiler,
    start: Mark,
    /// The epochs and usage of the process that this run was resumed from.
    earlier: (usize, Usage),
    last_epoch_end: Mark,
    epoch: Option<OpenEpoch>,
    /// Estimates of an epoch at the resting limit and at the limit found.
    estimates: Vec<(Option<Watts>, Usage, Option<Usage>)>,
    refusal: Option<String>,
}

#[derive(Default)]
struct OpenEpoch {
    /// The number of steps expected, once they have begun.
    length: Option<usize>,
    steps: Option<StepsTaken>,
    data_wait: Option<Seconds>,
}

/// What becomes of the batches that the user asked for.
pub enum Admission {
    Measure { first_edge: usize },
    PassThrough,
    Refuse,
}

impl ActiveRun {
    pub fn new(mut session: Session, mut record: RunRecord, rule: StopRule) -> ActiveRun {
        // A resumed run may have another limit or objective than it began with.
        (record.found_limit, record.top_power) =
            (session.rig.hardware.found, session.rig.hardware.top_power);
        (record.eta, record.max_slowdown) = (session.job.eta, session.job.max_slowdown);
        let Session { job, rig, journal, events, mode, window, .. } = &mut session;
        let profile = journal.profile(&record);
        let mut limits = LimitTuner::new(job, *mode, rig, profile, events.clone(), record.number);
        if let Some(limit) = limits.resting().filter(|_| !rig.awaits_use) {
            rig.set_limit(limit);
        }
        if rig.lowest_limit().is_none() {
            limits.lose_control();
        }
        let blank = WindowRecord::blank(record.number, record.batch_size);
        let referee = Referee { target: job.target, max_epochs: job.max_epochs, rule };
        let start = rig.mark(Work::default());
        let earlier = (record.epochs, if record.epochs > 0 { record.usage } else { Usage::ZERO });
        let profiler =
            Profiler::new(limits, blank, start.time - earlier.1.time, *window, events.clone());
        session.pass_on_warnings();
        ActiveRun {
            earlier,
            session,
            record,
            is_mid_steps: false,
            referee,
            profiler,
            last_epoch_end: start.clone(),
            start,
            epoch: None,
            estimates: Vec::new(),
            refusal: None,
        }
    }

    /// The number of the epoch that now begins, or `None` if the run is over.
    pub fn next_epoch(&mut self) -> Result<Option<usize>> {
        self.end_epoch(None)?;
        if self.record.outcome.is_some() {
            return Ok(None);
        }
        let number = self.record.epochs + 1;
        self.epoch = Some(OpenEpoch::default());
        let started =
            Event::new(names::EPOCH_STARTED).with("run", self.record.number).with("epoch", number);
        self.session.events.emit(started);
        Ok(Some(number))
    }

    pub fn begin_steps(&mut self, length: usize, samples: Option<usize>) -> Admission {
        let Some(epoch) = self.epoch.as_mut().filter(|epoch| epoch.length.is_none()) else {
            let message = "`batches` was called twice in one epoch, and only the first call is \
                           profiled. Wrap the training loader alone.";
            self.session.events.warn(Warning::new("second_loader", message));
            return Admission::PassThrough;
        };
        // Once there is an epoch of training to lose, a smaller dataset is no reason to stop.
        if let Some(samples) = samples.filter(|_| self.record.epochs == 0) {
            self.record.samples = Some(samples);
            if let Err(error) = self.session.job.check_against(samples) {
                self.refusal = Some(error.to_string());
                return Admission::Refuse;
            }
        }
        epoch.length = Some(length);
        self.is_mid_steps = true;
        self.session.step_count.total.store(length, Ordering::Relaxed);
        let first_edge = self.profiler.begin(&mut self.session.rig, self.record.epochs + 1, length);
        Admission::Measure { first_edge }
    }

    pub fn edge(&mut self, at: Position) -> usize {
        if self.epoch.is_none() {
            return NO_EDGE;
        }
        let next = self.profiler.edge(&mut self.session.rig, at);
        self.session.pass_on_warnings();
        next
    }

    pub fn end_steps(&mut self, at: Position, is_exhausted: bool, wait: &DataWait) {
        let Some(epoch) = &mut self.epoch else { return };
        let length = epoch.length.unwrap_or(0);
        // A loop may take every batch and never ask for more.
        let is_exhausted = is_exhausted || (at.step == length && length > FIRST_STEPS);
        if is_exhausted && at.step != length {
            let message = format!(
                "the loader gave {} batches where {length} were expected at batch size {}. Build \
                 it with `run.batch_size`, and check that none of its workers failed.",
                at.step, self.record.batch_size
            );
            self.session.events.warn(Warning::new("loader_length", message));
        }
        // Where the source does not count its samples, this is right to within a batch.
        let is_new = |known: usize| known.abs_diff(at.samples) >= self.record.batch_size;
        if is_exhausted && at.samples > 0 && self.record.samples.is_none_or(is_new) {
            self.record.samples = Some(at.samples);
        }
        self.is_mid_steps = !is_exhausted;
        epoch.steps = self.profiler.end(&mut self.session.rig, at);
        // After the device has caught up, so that a loop that only ran ahead of it is not blamed.
        epoch.data_wait = Some(wait.total(at.step));
        self.session.rig.warnings.extend(wait.warning(at.step));
    }

    /// Closes the open epoch, if there is one, and ends the run if its time has come.
    pub fn end_epoch(&mut self, metric: Option<f64>) -> Result<()> {
        self.check_refusal()?;
        let Some((epoch, windows)) = self.close_epoch(metric) else { return Ok(()) };
        self.is_mid_steps = false;
        let next_epoch =
            self.session.cost_model().of(self.record.epoch_usage.unwrap_or(epoch.usage));
        let costs = self.record.cost.zip(next_epoch).filter(|_| self.record.is_sound);
        let standing = Standing { epochs: self.record.epochs, curve: &self.record.curve, costs };
        self.record.outcome = self.referee.judge(&standing);
        if self.record.outcome == Some(Outcome::OutOfEpochs) && self.record.curve.is_empty() {
            self.refusal = Some(
                "the job has a target, but a whole run reported no metric. Call \
                 `epoch.report(metric)` after validating, or leave the target out."
                    .to_owned(),
            );
            self.record.outcome = Some(Outcome::Failed);
        }
        self.save(vec![epoch], windows);
        Ok(())
    }

    /// The usage of the run and of its open epoch, without waiting for the device.
    pub fn usage_so_far(&mut self) -> (Usage, Usage) {
        let rig = &self.session.rig;
        (self.earlier.1.plus(rig.peek_since(&self.start)), rig.peek_since(&self.last_epoch_end))
    }

    /// Lets the limit change from now on, if the script is known to use the GPUs that are measured.
    pub fn confirm_gpus(&mut self, gpus_of_a_rank: usize, ranks: usize) {
        let rig = &mut self.session.rig;
        rig.confirm_use(gpus_of_a_rank, ranks);
        if let Some(limit) = self.profiler.limits.resting().filter(|_| self.record.epochs == 0) {
            rig.set_limit(limit);
        }
        if rig.lowest_limit().is_none() {
            self.profiler.limits.lose_control();
        }
    }

    pub fn restore_limit(&mut self) {
        let rig = &mut self.session.rig;
        if let Some(found) = rig.hardware.found {
            rig.set_limit(found);
        }
    }

    /// Stores that the run is being ended from outside, so that its end is not held against its size.
    pub fn mark_cancelled(&mut self) {
        if self.record.outcome.is_none() && self.record.warnings.insert(CANCELLED.to_owned()) {
            self.save(Vec::new(), Vec::new());
        }
    }

    pub fn check_refusal(&self) -> Result<()> {
        self.refusal.as_ref().map_or(Ok(()), |refusal| Err(Error::input(refusal.clone())))
    }

    /// Ends a run whose closure failed. One that was resumed and has not trained since, as when its
    /// checkpoint would not load, can be resumed again.
    pub fn fail(&mut self, outcome: Outcome) {
        if self.earlier.0 > 0 && self.record.epochs == self.earlier.0 && self.epoch.is_none() {
            self.session.journal.give_back(&self.record);
        } else {
            self.cut_short(outcome);
        }
    }

    /// Ends the run with `outcome`, unless it has one already.
    pub fn cut_short(&mut self, outcome: Outcome) {
        if self.record.outcome.is_some() {
            return;
        }
        self.epoch = self.epoch.take().filter(|epoch| epoch.steps.is_some());
        let (epoch, windows) = self.close_epoch(None).unzip();
        if epoch.is_none() {
            let end = self.session.rig.mark(Work::default());
            self.take_totals(&end);
        } else if outcome == Outcome::Failed {
            self.record.warnings.insert(BROKEN_EPOCH.to_owned());
        }
        self.record.outcome = Some(outcome);
        self.save(epoch.into_iter().collect(), windows.unwrap_or_default());
    }

    fn close_epoch(&mut self, metric: Option<f64>) -> Option<(EpochRecord, Vec<WindowRecord>)> {
        let OpenEpoch { steps, data_wait, .. } = self.epoch.take()?;
        let mut end = self.session.rig.mark(Work::default());
        self.session.rig.fill_in(&mut self.last_epoch_end);
        end.keep_above(&self.last_epoch_end);
        let usage = end.since(&self.last_epoch_end);
        self.record.epochs += 1;
        self.record.curve.extend(metric.map(|metric| (self.record.epochs, metric)));
        self.take_totals(&end);
        if let Some(steps) = &steps {
            // The first epoch also holds the building of the model, which is not paid again.
            let rest = if self.record.epochs == self.earlier.0 + 1 {
                end.since(&steps.end_mark)
            } else {
                usage.less(steps.usage)
            };
            if self.record.epochs == 1 {
                self.record.start_up = Some(usage.less(steps.usage).less(rest));
            }
            self.estimate_epoch(steps, rest);
        }
        let epoch = EpochRecord {
            run: self.record.number,
            epoch: self.record.epochs,
            steps: steps.as_ref().map_or(0, |steps| steps.end.step),
            usage,
            steps_usage: steps.as_ref().map_or(usage.scaled(0.0), |steps| steps.usage),
            metric,
            data_wait,
            power_limit: steps.as_ref().and_then(|steps| steps.pace?.limit),
            energy_source: self.session.rig.source_of(usage),
            device_energy: end.device_energy_since(&self.last_epoch_end).unwrap_or_default(),
        };
        self.last_epoch_end = end;
        Some((epoch, steps.map(|steps| steps.windows).unwrap_or_default()))
    }

    fn take_totals(&mut self, end: &Mark) {
        let rig = &self.session.rig;
        rig.fill_in(&mut self.start);
        let usage = self.earlier.1.plus(end.since(&self.start));
        (self.record.usage, self.record.cost) = (usage, self.session.cost_model().of(usage));
        self.record.energy_source = rig.source_of(usage);
        self.record.is_sound = rig.is_sound && !rig.has_missed(usage);
        self.record.power_limit = if rig.awaits_use {
            rig.limit()
        } else {
            rig.limit().and(self.profiler.limits.resting())
        };
    }

    fn estimate_epoch(&mut self, steps: &StepsTaken, rest: Usage) {
        let limits = &self.profiler.limits;
        let epoch_at = |limit| {
            let sample = limits.estimate(steps.pace, limit)?;
            Some(sample.scaled(steps.end.samples as f64).plus(rest))
        };
        let resting = limits.resting();
        let Some(tuned) = epoch_at(resting).filter(|&usage| !self.session.rig.has_missed(usage))
        else {
            return;
        };
        self.estimates.retain(|&(limit, ..)| limit == resting);
        self.estimates.push((resting, tuned, epoch_at(self.session.rig.hardware.found)));
        if self.estimates.len() > EPOCHS_AVERAGED {
            self.estimates.remove(0);
        }
        let tuned: Vec<Usage> = self.estimates.iter().map(|estimate| estimate.1).collect();
        let untuned: Vec<Usage> = self.estimates.iter().filter_map(|estimate| estimate.2).collect();
        self.record.epoch_usage = Usage::mean(&tuned);
        self.record.untuned_epoch_usage = Usage::mean(&untuned);
    }

    /// The history comes first, so that a CSV file never shows what the history lacks by a crash.
    fn save(&mut self, epochs: Vec<EpochRecord>, windows: Vec<WindowRecord>) {
        self.session.pass_on_warnings();
        self.record.warnings.extend(self.session.events.take_raised());
        let mut events: Vec<Event> = windows.iter().map(WindowRecord::event).collect();
        events.extend(epochs.iter().map(EpochRecord::event));
        events.extend(self.record.outcome.map(|_| self.record.event()));
        let profile = Profile { windows: Vec::new(), ..self.profiler.limits.profile };
        let (run, follows) = (self.record.clone(), self.session.journal.run_before(&self.record));
        self.session.journal.save(Update { run, follows, epochs, windows, profile });
        events.into_iter().for_each(|event| self.session.events.emit(event));
    }
}
