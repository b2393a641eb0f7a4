//! One run's experiment on its setting. The micro-batch size is the larger lever, so it goes first,
//! at the limit found. The limit is then tuned at the best size, and afresh if that changes.

use super::action::Actions;
use super::blocks::effect::{Effect, Saving};
use super::blocks::{Place, Task};
use super::limit::experiment::LimitExperiment;
use super::seeds::Random;
use super::split::experiment::{SplitExperiment, Wish};
use crate::types::job::Job;
use crate::types::options::PowerControl;
use crate::types::reading::{DeviceState, Position};
use crate::types::record::{Profile, RunRecord, WindowRecord};
use crate::types::setting::Setting;
use crate::types::units::{Seconds, Usage};

pub struct Experiment {
    limit: LimitExperiment,
    /// `None` if the job has no micro-batch size.
    split: Option<SplitExperiment>,
    /// Those of earlier runs.
    stored: Vec<WindowRecord>,
    /// What the limit saved at sizes that have lost the lead.
    earlier_saving: Saving,
}

impl Experiment {
    pub fn new(
        job: &Job,
        mode: PowerControl,
        run: &RunRecord,
        device: &DeviceState,
        mut profile: Profile,
    ) -> Experiment {
        // Energy from one source is never compared with energy from another.
        profile.windows.retain(|window| window.energy_source == device.source);
        let limit = LimitExperiment::new(job, mode, run, device, &profile);
        let mut experiment = Experiment {
            limit,
            split: None,
            stored: profile.windows,
            earlier_saving: Saving::default(),
        };
        experiment.share_batch(job, run);
        experiment
    }

    /// Called again if the run's ranks become known before its first step.
    pub fn share_batch(&mut self, job: &Job, run: &RunRecord) {
        if let Some(own) = job.micro_batch_size.filter(|_| self.steps() == 0.0) {
            let batch = run.batch_size.div_ceil(run.ranks.unwrap_or(1).max(1));
            self.split = Some(SplitExperiment::new(run, own, batch));
            self.follow_split();
        }
    }

    pub fn random(&mut self) -> &mut Random {
        &mut self.limit.random
    }

    pub fn generation(&self) -> u64 {
        self.limit.generation
    }

    pub fn own_micro_batch_size(&self) -> Option<usize> {
        self.split.as_ref().map(SplitExperiment::own_size)
    }

    /// The setting between windows, as last planned.
    pub fn resting(&self) -> Setting {
        self.limit.resting()
    }

    /// The setting that the run is known by.
    pub fn chosen(&self) -> Setting {
        self.limit.chosen()
    }

    pub fn tunes_split(&self) -> bool {
        self.split.as_ref().is_some_and(SplitExperiment::has_choice)
    }

    pub fn wants_windows(&self) -> bool {
        self.tunes_split() || self.limit.wants_windows()
    }

    pub fn lose_control(&mut self) {
        self.limit.lose_control();
    }

    pub fn abandon_block(&mut self) {
        self.limit.abandon_block();
        self.split.iter_mut().for_each(SplitExperiment::abandon_block);
    }

    /// As [`SplitExperiment::rule_out`].
    pub fn rule_out(&mut self, largest: Option<usize>) {
        self.split.iter_mut().for_each(|split| split.rule_out(largest));
        self.follow_split();
    }

    pub fn announce(&mut self, actions: &mut Actions) {
        self.limit.announce(actions);
    }

    /// Every span of the run from its first step on. `done` is `None` for one between the steps.
    pub fn add_span(&mut self, setting: Setting, usage: Usage, done: Option<Position>) {
        if let Some((split, done)) = self.split.as_mut().zip(done) {
            let at_found = Effect::default().less(self.limit.effect(setting).0).on(usage);
            split.add_span(setting.micro_batch_size, at_found, done);
        }
        if done.is_none() || setting.micro_batch_size == self.resting().micro_batch_size {
            self.limit.add_span(setting, usage, done.map(|done| done.step));
        }
    }

    pub fn steps(&self) -> f64 {
        self.split.as_ref().map_or_else(|| self.limit.steps(), SplitExperiment::steps)
    }

    /// Against the user's own micro-batch size at the limit found.
    pub fn saving(&self) -> Saving {
        let of_split = self.split.as_ref().map(SplitExperiment::saving).unwrap_or_default();
        of_split.plus(self.earlier_saving).plus(self.limit.saving())
    }

    /// What a setting does to the steps, and the variances of its log time and log draw.
    pub fn effect(&self, setting: Setting) -> (Effect, (f64, f64)) {
        let (of_limit, a) = self.limit.effect(setting);
        let of_split = self.split.as_ref().map(|split| split.effect(setting.micro_batch_size));
        let (of_split, b) = of_split.unwrap_or_default();
        (of_limit.plus(of_split), (a.0 + b.0, a.1 + b.1))
    }

    /// The log of a step's time at `setting` over that at the best size and the limit found.
    pub fn log_slowdown(&self, setting: Setting) -> f64 {
        let of_split =
            self.split.as_ref().map(|split| split.log_slowdown(setting.micro_batch_size));
        self.limit.effect(setting).0.log_time + of_split.unwrap_or(0.0)
    }

    pub fn next(&mut self, place: Place, actions: &mut Actions) -> Task {
        let mut free_steps = None;
        if let Some(split) = self.split.as_mut().filter(|_| !self.limit.is_mid_block()) {
            match split.next(place) {
                Wish::Task(task) => return task,
                Wish::Block(plan) => {
                    let block = self.limit.next_block();
                    return Task::Visit(split.begin(plan, block, &mut self.limit.random));
                }
                Wish::Nothing(steps) => free_steps = steps.map(|steps| steps.max(1)),
            }
            self.limit.debt = Seconds(-split.saving().amount[0].min(0.0));
        }
        match self.limit.next(place, actions) {
            Task::Rest(setting, steps) => {
                Task::Rest(setting, steps.into_iter().chain(free_steps).min())
            }
            visit => visit,
        }
    }

    /// Takes the windows of a visit in `block`, and marks those that are set aside.
    pub fn end_visit(
        &mut self,
        (block, setting): (u64, Setting),
        visit: &mut [WindowRecord],
        step_time: Seconds,
        actions: &mut Actions,
    ) {
        visit.iter_mut().for_each(|window| window.generation = self.limit.generation);
        let is_current = setting.micro_batch_size == self.resting().micro_batch_size;
        match &mut self.split {
            Some(split) if split.owns(block) => split.end_visit(visit),
            _ if is_current => self.limit.end_visit(visit, step_time, actions),
            _ => {}
        }
        self.follow_split();
    }

    fn follow_split(&mut self) {
        let best = self.split.as_ref().map(SplitExperiment::best_size);
        if best != self.resting().micro_batch_size {
            self.earlier_saving = self.earlier_saving.plus(self.limit.saving());
            self.limit.start_at(best, &self.stored);
        }
    }
}
