//! The state machine that runs a recurrence: the runs that it takes to get one model.
//!
//! Its driver tells it what happened, and then carries out what [`Recurrence::poll`] gives until
//! that is `None`. Calls that come out of turn are ignored.

use super::action::{Action, Actions};
use super::batch_size::StopRule;
use super::planner::Planner;
use super::probe::Probe;
use super::training::{Exit, Setup, Training};
use crate::types::job::Job;
use crate::types::options::Policy;
use crate::types::reading::{DeviceState, EnergyTotal, Position, Reading};
use crate::types::reason::Reason;
use crate::types::record::{Outcome, Profile, RunRecord, Series};
use crate::types::refusal::Refusal;
use crate::types::units::Seconds;
use crate::types::warning::WarningKind;

pub struct Recurrence {
    setup: Setup,
    has_prober: bool,
    /// There is no program left to train again.
    is_last_run: bool,
    /// Whether the starting size has run out of memory, so that there is none to fall back to.
    is_start_too_large: bool,
    /// The id of the run before the current one. Ids stay, where numbers may change.
    previous_run: Option<String>,
    current: Option<Current>,
    /// In a sweep, the cost of the cheapest model so far.
    cheapest: Option<f64>,
    /// Under a budget, the final metric of the closest model so far, with higher as better.
    closest: Option<f64>,
    actions: Actions,
}

enum Current {
    Probe(Box<Probe>),
    Training(Box<Training>),
}

/// What follows a run.
#[derive(Debug)]
pub enum Conclusion {
    /// Its model is the recurrence's.
    Done,
    /// Another run is needed. This one's model is kept if it is the cheapest so far in a sweep, or
    /// the closest so far under a budget.
    Continue {
        keeps_model: bool,
    },
    /// It failed at a size that the tuner chose, so the user's own size is next.
    FallBack,
    /// Its error is the recurrence's.
    Failed,
    Refused(Refusal),
}

impl Recurrence {
    pub fn new(setup: Setup, has_prober: bool) -> Recurrence {
        let actions = Actions::new();
        Recurrence {
            setup,
            has_prober,
            is_last_run: false,
            is_start_too_large: false,
            previous_run: None,
            current: None,
            cheapest: None,
            closest: None,
            actions,
        }
    }

    pub fn job(&self) -> &Job {
        &self.setup.job
    }

    pub fn set_job(&mut self, job: Job) {
        self.training(|run, _| run.set_job(job.clone()));
        self.setup.job = job;
    }

    /// Whether the current run has no model to keep, by the tuner's own doing, and another can follow.
    pub fn is_rejected(&self) -> bool {
        let is_ours = |run: &RunRecord| {
            run.outcome.is_some_and(|outcome| {
                outcome == Outcome::StoppedEarly
                    || (run.batch_size != run.start_size
                        && (run.gave_a_model() || run.has_missed()))
            })
        };
        !self.is_last_run && !self.keeps_model() && self.record().is_some_and(is_ours)
    }

    /// The training cannot be started again, so the current run ends the recurrence.
    pub fn allow_no_more_runs(&mut self) {
        self.is_last_run = true;
    }

    pub fn series(&self) -> Series {
        self.setup.job.series(&self.setup.hardware.name)
    }

    /// The current run, or the last one.
    pub fn record(&self) -> Option<&RunRecord> {
        Some(match self.current.as_ref()? {
            Current::Probe(probe) => &probe.record,
            Current::Training(training) => training.record(),
        })
    }

    pub fn planner(&self) -> Planner {
        let last_run = self.record().map(|last| last.id.clone());
        Planner { setup: self.setup.clone(), has_prober: self.has_prober, last_run }
    }

    /// Begins a run that was chosen, or one that is resumed.
    pub fn begin_run(&mut self, run: RunRecord, stop: StopRule, profile: Profile, now: Reading) {
        self.previous_run = self.record().map(|last| last.id.clone());
        self.current = Some(if run.is_probe {
            Current::Probe(Box::new(Probe::new(run, profile, now, &mut self.actions)))
        } else {
            let training = Training::new(&self.setup, run, stop, profile, now);
            Current::Training(Box::new(training))
        });
    }

    /// Has the current training go on as `record`, at another batch size.
    pub fn resize(&mut self, record: RunRecord, profile: Profile, device: DeviceState) {
        if let Some(Current::Training(training)) = &mut self.current {
            training.resize(&self.setup, record, profile, device);
        }
    }

    /// The current run goes on with the model of the run with this id.
    pub fn follow(&mut self, id: String) {
        self.previous_run = Some(id);
    }

    /// Tells the current training of its epochs and steps. `None` if there is none.
    pub fn training<T>(
        &mut self,
        tell: impl FnOnce(&mut Training, &mut Actions) -> T,
    ) -> Option<T> {
        match self.current.as_mut()? {
            Current::Training(training) => Some(tell(training, &mut self.actions)),
            Current::Probe(_) => None,
        }
    }

    /// The current probe, if that is what runs.
    pub fn probe(&mut self) -> Option<&mut Probe> {
        match self.current.as_mut()? {
            Current::Probe(probe) => Some(probe),
            Current::Training(_) => None,
        }
    }

    /// The loop is at the edge that was asked for.
    pub fn edge(&mut self, at: Position, now: Reading) {
        match &mut self.current {
            Some(Current::Probe(probe)) => probe.edge(at, now, &mut self.actions),
            Some(Current::Training(training)) => training.edge(at, now, &mut self.actions),
            None => {}
        }
    }

    /// The answer to [`Action::SetLimit`].
    pub fn applied(&mut self, device: DeviceState) {
        self.training(|training, actions| training.applied(device, actions));
    }

    /// Updates the marks that are still in use with what the meter has since learnt of them.
    pub fn revise(&mut self, energy_at: &dyn Fn(Seconds) -> Option<Vec<EnergyTotal>>) {
        match &mut self.current {
            Some(Current::Probe(probe)) => probe.revise(energy_at),
            Some(Current::Training(training)) => training.revise(energy_at),
            None => {}
        }
    }

    pub fn warned(&mut self, kind: WarningKind) {
        self.training(|training, _| training.warned(kind));
    }

    pub fn end_run(&mut self, exit: Exit, now: Reading) -> Conclusion {
        let training = match &mut self.current {
            Some(Current::Training(training)) => training,
            Some(Current::Probe(probe)) => {
                probe.end(exit, now);
                self.has_prober &= exit != Exit::Failed;
                return Conclusion::Continue { keeps_model: false };
            }
            None => return Conclusion::Failed,
        };
        let is_too_large = exit == Exit::OutOfMemory && training.is_mid_steps;
        let refusal = training.refusal().filter(|_| exit == Exit::Returned);
        let outcome = match exit {
            _ if is_too_large => Outcome::OutOfMemory,
            Exit::Returned if refusal.is_none() && training.is_unfinished => Outcome::Abandoned,
            Exit::Returned if refusal.is_none() && self.setup.job.target.is_some() => {
                if training.has_taken_all_steps() {
                    Outcome::OutOfEpochs
                } else {
                    Outcome::Abandoned
                }
            }
            Exit::Returned if refusal.is_none() => Outcome::Completed,
            _ => Outcome::Failed,
        };
        training.end(outcome, exit, self.is_last_run, now, &mut self.actions);

        let (run, job) = (training.record(), &self.setup.job);
        self.is_start_too_large |= is_too_large && run.batch_size <= job.starting_size();
        let may_fall_back = run.outcome == Some(Outcome::Failed)
            && run.batch_size != job.starting_size()
            && !self.is_start_too_large
            && !matches!(run.reason, Reason::AfterFailure | Reason::Repeat)
            && !training.is_cancelled;
        match (exit, refusal) {
            (_, Some(refusal)) => Conclusion::Refused(refusal),
            (Exit::Returned, _) if self.is_last_run || run.is_untrained() => Conclusion::Done,
            _ if self.is_last_run => Conclusion::Failed,
            _ if run.warnings.contains(WarningKind::NoSteps) => {
                Conclusion::Continue { keeps_model: false }
            }
            (Exit::Returned, _) if run.is_rejected() => Conclusion::Continue { keeps_model: false },
            (Exit::Returned, _) if run.gave_a_model() && self.setup.job.policy == Policy::Sweep => {
                let cost = run.cost.unwrap_or(f64::MAX);
                let keeps_model = self.cheapest.is_none_or(|cheapest| cost < cheapest);
                self.cheapest = Some(cost).filter(|_| keeps_model).or(self.cheapest);
                Conclusion::Continue { keeps_model }
            }
            (Exit::Returned, _)
                if run.gave_a_model() || run.outcome == Some(Outcome::Abandoned) =>
            {
                Conclusion::Done
            }
            (Exit::Returned, _) => {
                let quality = closer_model(job, run, self.closest);
                self.closest = quality.or(self.closest);
                Conclusion::Continue { keeps_model: quality.is_some() }
            }
            _ if is_too_large && self.setup.job.varies_size() => {
                Conclusion::Continue { keeps_model: false }
            }
            // A script may well fail when its batches end early.
            _ if training.is_given_up() && !training.is_cancelled => {
                Conclusion::Continue { keeps_model: false }
            }
            _ if may_fall_back => Conclusion::FallBack,
            _ => Conclusion::Failed,
        }
    }

    /// Whether the current run's model is one to save, if the run ended now.
    pub fn keeps_model(&self) -> bool {
        let is_given_up =
            matches!(&self.current, Some(Current::Training(run)) if run.is_given_up());
        self.record().is_some_and(|run| {
            !run.is_probe
                && !is_given_up
                && !run.is_short_of_tolerance()
                && (run.outcome.is_none()
                    || run.gave_a_model()
                    || closer_model(self.job(), run, self.closest).is_some())
        })
    }

    /// The next thing to do. Saving comes last, so that it holds what the other actions met.
    pub fn poll(&mut self) -> Option<Action> {
        self.actions.pop_front().or_else(|| {
            let mut update = match self.current.as_mut()? {
                Current::Probe(probe) => probe.take_update(),
                Current::Training(training) => training.take_update(),
            }?;
            update.follows.clone_from(&self.previous_run);
            Some(Action::Save(Box::new(update)))
        })
    }
}

/// Under a budget, the quality of a model that missed the target, if it is above `closest`.
fn closer_model(job: &Job, run: &RunRecord, closest: Option<f64>) -> Option<f64> {
    let is_usable = matches!(run.outcome, Some(Outcome::OutOfEpochs | Outcome::StoppedEarly));
    let quality =
        run.series.quality(run.final_metric.filter(|_| is_usable && job.budget.is_some())?);
    closest.is_none_or(|closest| quality > closest).then_some(quality)
}

#[cfg(test)]
mod tests;
