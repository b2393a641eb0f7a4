//! The steps of a training's open epoch, and the spans that are set aside among them.

use super::guard::Guard;
use super::{StepsMode, Training};
use crate::decisions::action::{Action, Actions};
use crate::decisions::activities::Activity;
use crate::decisions::cost::CostModel;
use crate::decisions::profiler::{Ahead, Span};
use crate::decisions::windows::SHORTEST_EPOCH;
use crate::types::reading::{DeviceState, Mark, Position, Reading};
use crate::types::record::Outcome;
use crate::types::refusal::Refusal;
use crate::types::units::Seconds;
use crate::types::warning::{Notice, WarningKind};

/// Memory that will run out in training does so within this many steps.
const FIRST_STEPS: usize = 3;
/// A loop by steps is warned if this many reports have left no room for a window.
const FREQUENT_REPORTS: usize = 20;

impl Training {
    /// The steps of the whole run, given that `in_epoch` have been taken since the steps last began.
    pub fn steps_with(&self, in_epoch: usize) -> usize {
        self.steps() + if self.is_among_steps() { in_epoch } else { 0 }
    }

    pub(super) fn is_among_steps(&self) -> bool {
        self.epoch.as_ref().is_some_and(|epoch| epoch.has_begun_steps && epoch.steps.is_none())
    }

    /// The run's steps, with those of the open epoch once they have ended.
    pub fn steps(&self) -> usize {
        let open = self.epoch.as_ref().and_then(|epoch| epoch.steps.as_ref());
        self.record.steps.unwrap_or(0) + open.map_or(0, |steps| steps.end.step)
    }

    pub fn has_begun_steps(&self) -> bool {
        self.steps() > 0 || self.is_among_steps()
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
    ) -> StepsMode {
        let Some(epoch) = self.epoch.as_mut().filter(|epoch| !epoch.has_begun_steps) else {
            actions.push_back(Action::Warn(Notice::SecondLoader));
            return StepsMode::PassThrough;
        };
        // Once there is an epoch of training to lose, a smaller dataset is no reason to stop.
        if let Some(samples) = samples.filter(|_| self.record.epochs == 0) {
            self.record.samples = Some(samples);
            self.refusal = self.job.check_against(samples).err().filter(|_| self.job.varies_size());
            if self.refusal.is_some() {
                return StepsMode::Refuse;
            }
        }
        (epoch.has_begun_steps, epoch.length, self.is_mid_steps) = (true, length, true);
        self.usage.begin_steps(&now);
        self.activities.begin_steps(&mut self.record, &now.mark);
        let number = self.record.epochs + 1;
        self.profiler.begin(number, length, self.ahead(), now, actions);
        if let Some(epoch) = self.epoch.as_mut().filter(|_| number == 1) {
            epoch.guard = self.stopping.rule.firm_ceiling().map(Guard::new);
            epoch.guard.iter_mut().for_each(|guard| guard.add_looks(0, actions));
        }
        StepsMode::Measure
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

    pub(in crate::decisions) fn edge(&mut self, at: Position, now: Reading, actions: &mut Actions) {
        let Some(epoch) = &mut self.epoch else { return actions.push_back(Action::NextEdge(None)) };
        let Some(guard) = &mut epoch.guard else { return self.profiler.edge(at, now, actions) };
        let usage = self.usage.since_first_step(&self.record, &now.mark);
        let spent = usage.and_then(|usage| CostModel::of_run(&self.record).of(usage));
        // A loop by steps that has a target may well end before its length.
        let planned = self.planned_end.filter(|&end| end > 0 && self.job.target.is_none());
        let spent = spent.filter(|_| now.device.is_reliable);
        if spent.is_some_and(|spent| guard.is_passed(at.step, spent, epoch.length.or(planned))) {
            self.is_given_up = true;
            return actions.push_back(Action::NextEdge(None));
        }
        if guard.is_wanted(at.step) {
            self.profiler.edge(at, now, actions);
        }
        guard.add_looks(at.step, actions);
    }

    /// The user sets aside what follows, such as an evaluation among the steps.
    pub fn begin_aside(&mut self, at: Position, now: &Reading, actions: &mut Actions) {
        self.profiler.begin_aside(at, now, actions);
        self.activities.close(Activity::Steps, &mut self.record, &now.mark);
    }

    /// What `is_overhead` was tuning's own doing, and so counts as spent.
    pub fn end_aside(&mut self, is_overhead: bool, now: &Reading, actions: &mut Actions) {
        let span = if is_overhead { Span::Overhead } else { Span::Other };
        self.profiler.end_aside(span, now, actions);
        let activity = if is_overhead { Activity::Other } else { Activity::Evaluation };
        self.activities.close(activity, &mut self.record, &now.mark);
    }

    /// Says what the latest span has held, between the steps or within one that is set aside.
    pub fn note_activity(&mut self, activity: Activity, now: &Mark) {
        self.activities.close(activity, &mut self.record, now);
    }

    /// Takes the tokens that the run has computed so far: the real ones, and the padding beside them.
    pub fn note_padding(&mut self, tokens: u64, padding: u64) {
        let computed = tokens as f64 + padding as f64;
        self.record.padding_share = (tokens > 0).then(|| padding as f64 / computed);
    }

    pub(in crate::decisions) fn applied(&mut self, device: DeviceState, actions: &mut Actions) {
        let before = actions.len();
        self.profiler.applied(device, actions);
        let guard = self.epoch.as_mut().and_then(|epoch| epoch.guard.as_mut());
        if let Some(guard) = guard.filter(|_| actions.len() > before) {
            guard.add_looks(0, actions);
        }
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
        let (batch_size, is_exhausted) =
            (self.record.batch_size, is_exhausted && !self.is_given_up);
        epoch.guard = None;
        if let Some(length) = epoch.length.filter(|_| self.is_given_up && at.step > 0) {
            self.usage.cut_epoch(at.step as f64 / length as f64);
        }
        // An error in the last step leaves the loop just as taking every batch and no more does.
        self.is_mid_steps = !is_exhausted;
        let is_exhausted = is_exhausted || (epoch.length == Some(at.step) && at.step > FIRST_STEPS);
        if let Some(expected) = epoch.length.filter(|&length| is_exhausted && length != at.step) {
            actions.push_back(Action::Warn(Notice::LoaderLength {
                given: at.step,
                expected,
                batch_size,
            }));
            // Each worker of a loader may end with a short batch.
            let gap = |size: usize| at.samples.div_ceil(size).abs_diff(at.step);
            let has_kept_start = 4 * gap(self.record.start_size) < gap(batch_size);
            if has_kept_start && self.record.epochs == 0 && self.job.micro_batch_size.is_none() {
                self.refusal = Some(Refusal::SizeIgnored(batch_size));
            }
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
}
