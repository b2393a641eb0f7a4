//! The state machine that runs a recurrence: the runs that it takes to get one model.
//!
//! Its driver tells it what happened, and then carries out what [`Recurrence::poll`] gives until
//! that is `None`. Calls that come out of turn are ignored.

use rand::RngExt;

use super::action::{Action, Actions};
use super::cost::CostModel;
use super::policy::{self, Context, StopRule};
use super::probe::Probe;
use super::seeds::{self, Purpose};
use super::training::{Exit, Setup, Training};
use crate::types::job::Job;
use crate::types::options::Policy;
use crate::types::reading::{DeviceState, EnergyTotal, Position, Reading};
use crate::types::reason::Reason;
use crate::types::record::{Numbers, Outcome, Profile, RunRecord, Series, samples_seen};
use crate::types::refusal::{Difference, Refusal};
use crate::types::units::{Seconds, Usage};
use crate::types::warning::WarningKind;

pub struct Recurrence {
    setup: Setup,
    has_prober: bool,
    /// There is no program left to train again.
    pub is_last_run: bool,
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

    pub fn has_prober(&self) -> bool {
        self.has_prober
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

    /// The next run, given the series so far. The driver adds its id and its starting time.
    pub fn choose(
        &self,
        runs: &[RunRecord],
        next: Numbers,
        device: &DeviceState,
    ) -> Result<(RunRecord, StopRule), Refusal> {
        let Setup { job, hardware, .. } = &self.setup;
        let last = self.record().and_then(|last| runs.iter().rfind(|run| run.id == last.id));
        let recurrence = last.map_or(next.recurrence, |run| run.recurrence);
        let cost_model = CostModel { eta: job.eta, top_power: hardware.top_power };
        let samples = job.samples.or(samples_seen(runs));
        // A probe is too short to find a micro-batch size, so its cost would mislead.
        let may_probe = self.has_prober
            && job.micro_batch_size.is_none()
            && device.is_reliable
            && (samples.is_some() || self.setup.probes_count_steps);
        let plan = policy::plan(&Context { job, cost_model, runs, recurrence, may_probe })?;
        let drawn_seed: u32 = seeds::stream(job.seed, Purpose::Model, next.run).random();
        let run = RunRecord {
            number: next.run,
            recurrence,
            is_probe: plan.is_probe,
            samples,
            tolerance: job.tolerance,
            reference_metric: policy::reference_metric(job, runs),
            start_size: job.starting_size(),
            start_micro_batch_size: job.micro_batch_size.map(|size| size.min(plan.batch_size)),
            max_epochs: job.max_epochs,
            max_steps: job.max_steps,
            candidates: job.candidates(samples_seen(runs)),
            seed: job.repeat.map_or(drawn_seed.into(), |(_, seed)| seed),
            reason: plan.reason,
            eta: job.eta,
            max_slowdown: job.max_slowdown,
            top_power: hardware.top_power,
            found_limit: hardware.found_limit,
            energy_source: device.source,
            // Unknown, not zero, if the process dies before anything is saved.
            usage: Usage { energy: None, ..Usage::ZERO },
            ..RunRecord::new(self.series(), plan.batch_size)
        };
        Ok((run, plan.stop))
    }

    /// Refuses a run that would go on as a different training under the same number.
    pub fn check_resumable(&self, run: &RunRecord) -> Result<(), Refusal> {
        let (job, series) = (self.job(), self.series());
        let began_with = if run.series.hardware != series.hardware {
            Difference::Hardware(run.series.hardware.clone())
        } else if run.series.target != series.target {
            Difference::Goal(run.series.clone())
        } else if run.start_size != job.starting_size() {
            Difference::StartingSize(run.start_size)
        } else if run.max_epochs != job.max_epochs {
            Difference::MaxEpochs(run.max_epochs)
        } else {
            return Ok(());
        };
        Err(Refusal::CannotResume { run: run.number, began_with })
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

    /// The answer to [`Action::Apply`].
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
        training.end(outcome, exit != Exit::Returned, now, &mut self.actions);

        let (run, job) = (training.record(), &self.setup.job);
        self.is_start_too_large |= is_too_large && run.batch_size <= job.starting_size();
        let may_fall_back = run.outcome == Some(Outcome::Failed)
            && run.batch_size != job.starting_size()
            && !self.is_start_too_large
            && !matches!(run.reason, Reason::AfterFailure | Reason::Repeat)
            && !training.is_cancelled;
        match (exit, refusal) {
            (_, Some(refusal)) => Conclusion::Refused(refusal),
            (Exit::Returned, _) if self.is_last_run => Conclusion::Done,
            _ if self.is_last_run => Conclusion::Failed,
            _ if run.warnings.contains(WarningKind::NoSteps) => {
                Conclusion::Continue { keeps_model: false }
            }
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
            _ if may_fall_back => Conclusion::FallBack,
            _ => Conclusion::Failed,
        }
    }

    /// Whether the current run's model is one to save, if the run ended now.
    pub fn keeps_model(&self) -> bool {
        self.record().is_some_and(|run| {
            !run.is_probe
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
