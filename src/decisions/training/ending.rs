//! The end of a training: its outcome, its wrap-up, and what is to be said of its model.

use super::{Exit, Training};
use crate::decisions::action::{Action, Actions};
use crate::decisions::profiler::Span;
use crate::types::options::Policy;
use crate::types::reading::Reading;
use crate::types::record::Outcome;
use crate::types::warning::{Notice, WarningKind};

impl Training {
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
        let is_ours = self.is_given_up && !self.is_cancelled;
        let outcome = if is_ours { Outcome::StoppedEarly } else { outcome };
        self.epoch = self.epoch.take().filter(|epoch| epoch.steps.is_some());
        let is_broken = matches!(outcome, Outcome::Failed | Outcome::OutOfMemory)
            || self.record.warnings.contains(WarningKind::Cancelled);
        if self.close_epoch(None, !is_broken, now.clone()).is_none() {
            self.profiler.pass(Span::Other, &now);
            self.usage.take_totals(&mut self.record, &self.profiler, &now);
        } else if is_broken {
            self.record.warnings.insert(WarningKind::BrokenEpoch);
        }
        (self.record.outcome, self.has_news) = (Some(outcome), true);
        self.wind_down(&now, actions);
    }

    /// What follows the last epoch runs at the limit found, so it is the same as without tuning.
    pub(super) fn wind_down(&mut self, now: &Reading, actions: &mut Actions) {
        self.profiler.finish(actions);
        self.usage.take_totals(&mut self.record, &self.profiler, now);
        self.usage.estimate_epoch(&mut self.record, &self.profiler);
        self.end = Some(now.mark.clone());
        if self.usage.was_shared(now) && self.record.warnings.insert(WarningKind::Shared) {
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

    pub(in crate::decisions) fn end(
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
            self.record.epochs > 0 && self.record.epochs == self.usage.earlier_epochs();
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
            && run.metric.is_none()
            && target.value > 0.0
            && metric > 2.0 * target.value
        {
            return Some(Notice::FarPastTarget { metric });
        }
        let (tolerance, name) = (run.tolerance.filter(|_| run.gave_a_model())?, run.metric.clone());
        let Some(metric) = run.final_metric else { return Some(Notice::NoMetric { name }) };
        let quality = |point: &(usize, f64)| run.series.quality(point.1);
        let first =
            run.curve.first().map(quality).filter(|_| run.curve.len() >= 2 && run.metric.is_none());
        if first.is_some_and(|first| {
            run.curve[1..].iter().all(|point| quality(point) < first)
                && first - run.series.quality(metric) > tolerance
        }) {
            return Some(Notice::WrongDirection);
        }
        let (batch_size, reference) = (run.batch_size, run.reference_metric?);
        run.is_below(tolerance).then_some(Notice::BelowTolerance {
            name,
            batch_size,
            metric,
            reference,
            is_last_run,
        })
    }

    /// The loop knows better than the count of its steps whether memory ran out in one of them.
    pub fn locate_failure(&mut self, is_in_steps: bool) {
        self.is_mid_steps = is_in_steps;
    }
}
