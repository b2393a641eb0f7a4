//! Measures what an epoch would cost at a batch size, from a few steps that train nothing.

use super::action::{Action, Actions, Edge};
use super::cost::CostModel;
use super::training::Exit;
use crate::types::reading::{EnergyTotal, Mark, Position, Reading};
use crate::types::record::{Outcome, Profile, RunRecord, Update};
use crate::types::units::{Seconds, Usage};

/// Steps are taken in ever longer rounds, until they have lasted this long.
const LEAST_TIME: Seconds = Seconds(0.7);
/// The first step compiles kernels, and the second those of the optimizer's state.
const WARM_UP_STEPS: usize = 3;
const MOST_STEPS: usize = 1 << 16;

pub struct Probe {
    pub record: RunRecord,
    /// Until the probe is saved.
    profile: Option<Profile>,
    start: Mark,
    warmed_up: Option<Mark>,
    sample_usage: Option<Usage>,
}

impl Probe {
    pub fn new(record: RunRecord, profile: Profile, now: Reading, actions: &mut Actions) -> Probe {
        actions.push_back(Action::NextEdge(Edge::at(WARM_UP_STEPS)));
        let profile = Some(Profile { generation: profile.generation, ..Profile::default() });
        Probe { record, profile, start: now.mark, warmed_up: None, sample_usage: None }
    }

    pub fn edge(&mut self, at: Position, now: Reading, actions: &mut Actions) {
        let steps = at.step.saturating_sub(WARM_UP_STEPS);
        let usage = now.mark.since(self.warmed_up.get_or_insert_with(|| now.mark.clone()));
        // The steps so far serve, if an epoch has no more.
        self.sample_usage =
            (steps > 0).then(|| usage.scaled(1.0 / (steps * self.record.batch_size) as f64));
        actions.push_back(Action::NextEdge(if usage.time >= LEAST_TIME || steps >= MOST_STEPS {
            None
        } else {
            Edge::at(at.step + (steps / 2).max(2))
        }));
    }

    pub fn revise(&mut self, energy_at: &dyn Fn(Seconds) -> Option<Vec<EnergyTotal>>) {
        self.warmed_up.iter_mut().for_each(|mark| mark.energy = energy_at(mark.meter_time));
    }

    pub fn end(&mut self, exit: Exit, now: Reading) {
        let (run, device) = (&mut self.record, now.device);
        run.usage = now.mark.since(&self.start);
        let has_missed =
            self.sample_usage.iter().chain([&run.usage]).any(|&usage| device.has_missed(usage));
        (run.power_limit, run.is_reliable) = (device.limit, device.is_reliable && !has_missed);
        run.cost = CostModel::of_run(run).of(run.usage);
        run.epoch_usage = self
            .sample_usage
            .zip(run.samples)
            .map(|(sample, samples)| sample.scaled(samples as f64));
        run.untuned_epoch_usage = run.epoch_usage;
        run.outcome = Some(match exit {
            Exit::Returned => Outcome::Completed,
            Exit::OutOfMemory => Outcome::OutOfMemory,
            Exit::Failed => Outcome::Failed,
        });
    }

    pub fn take_update(&mut self) -> Option<Update> {
        let profile = self.profile.take_if(|_| self.record.outcome.is_some())?;
        let (run, epochs, windows) = (self.record.clone(), Vec::new(), Vec::new());
        Some(Update {
            run,
            follows: None,
            epochs,
            windows,
            logs: Vec::new(),
            profile,
            is_final: true,
        })
    }
}
