//! One run's randomised experiment on all of its settings. `README.md` beside this file explains it.
//!
//! A *visit* is consecutive windows in one configuration. A *block* is two visits in random order, and
//! gives one comparison. In a *control* block, one of the two is the user's own. Where differences are
//! far above the noise, further visits join a block, and each is compared with the one before it.
//!
//! [`Experiment`] joins small machines, each with its own state. [`search`] says what to try, [`blocks`] when to
//! compare, [`slowdown`] how much of the bound is left, and [`budget`] how much may be lost. [`evidence`] holds what
//! is known, and [`change`] and [`disturbance`] say when it does not count.
//!
//! Each visit goes round one loop. [`design`] finds the leader, [`pairing`] two points, and [`schedule`] a block or a
//! rest. [`learning`] then takes the windows, fits the [`surface`] anew, and enters the saving in the [`account`].

mod account;
mod blocks;
mod budget;
mod change;
mod choices;
mod comparison;
mod constants;
mod design;
mod disturbance;
pub mod effect;
mod evidence;
mod learning;
mod noise;
pub mod objective;
mod pace;
mod pairing;
mod prior;
mod rhythm;
mod schedule;
mod search;
mod slowdown;
pub mod space;
mod starts;
pub mod surface;
mod work;

use account::{Estimate, SavingAccount};
use blocks::Blocks;
pub use blocks::Visit;
use budget::Budget;
use change::ChangeDetector;
use disturbance::Disturbances;
use effect::{Effect, Saving};
use evidence::Evidence;
pub use evidence::{WINDOWS_READ, thin_out};
use objective::Objective;
pub use schedule::{Place, Task};
use slowdown::Breaks;
use space::{Point, Space};
use starts::Starts;

use super::seeds::{self, Purpose, Random};
use crate::types::job::Job;
use crate::types::options::{Policy, PowerControl};
use crate::types::reading::{DeviceState, Position};
use crate::types::record::{Profile, RunRecord};
use crate::types::setting::{Candidate, Declaration, Obstacle};
use crate::types::units::{Seconds, Usage};

/// A run near the limit found cannot see other work among its steps. So it keeps this much of the last run's share.
const FADING: f64 = 0.95;

pub struct Experiment {
    mode: PowerControl,
    objective: Objective,
    tries_every_limit: bool,
    space: Space,
    /// What the latest runs have measured and found, until this one's first step is over.
    earlier: Option<Profile>,
    evidence: Evidence,
    account: SavingAccount,
    starts: Starts,
    blocks: Blocks,
    budget: Budget,
    breaks: Breaks,
    change: ChangeDetector,
    disturbances: Disturbances,
    resting: Point,
    announced: Option<usize>,
}

impl Experiment {
    pub fn new(
        job: &Job,
        mode: PowerControl,
        run: &RunRecord,
        device: &DeviceState,
        mut profile: Profile,
    ) -> Experiment {
        let (objective, tries_every_limit) = (Objective::of(run), job.policy == Policy::Sweep);
        let lowest = device.lowest_limit.filter(|_| objective.eta > 0.0 || tries_every_limit);
        let limits = run
            .found_limit
            .iter()
            .flat_map(|&found| space::limits_between(lowest.unwrap_or(found), found));
        let limits = Vec::from_iter(limits);
        let own_windows = profile.windows.iter().filter(|window| window.run == run.number);
        let blocks = own_windows.filter_map(|window| window.block).max().unwrap_or(0);
        // Energy from one source is never compared with energy from another.
        profile.windows.retain(|window| {
            (window.energy_source, window.generation) == (device.source, profile.generation)
        });
        // A resumed run draws afresh.
        let random = seeds::stream(job.seed, Purpose::Windows, (run.number << 32) ^ blocks);
        let (devices, generation) = (run.devices(), profile.generation);
        Experiment {
            mode,
            objective,
            tries_every_limit,
            space: Space { has_control: limits.len() > 1, limits, ..Space::default() },
            earlier: Some(profile),
            evidence: Evidence { run: run.number, devices, generation, ..Evidence::default() },
            account: SavingAccount::default(),
            starts: Starts::default(),
            blocks: Blocks::new(random, blocks),
            budget: Budget::default(),
            breaks: Breaks::default(),
            change: ChangeDetector::default(),
            disturbances: Disturbances::default(),
            resting: Point::OWN,
            announced: None,
        }
    }

    pub fn random(&mut self) -> &mut Random {
        &mut self.blocks.random
    }

    /// It counts up each time that the job has changed.
    pub fn generation(&self) -> u64 {
        self.evidence.generation
    }

    /// Adds a setting, or replaces the one of its name, and returns its index. [`Experiment::begin`] follows.
    pub fn declare(&mut self, declaration: Declaration) -> usize {
        let settings = &mut self.space.settings;
        let index =
            settings.iter().position(|one| one.name == declaration.name).unwrap_or(settings.len());
        settings.splice(index..settings.len().min(index + 1), [declaration]);
        index
    }

    /// Takes up what earlier runs have learnt of the settings that are now declared.
    pub fn begin(&mut self) {
        let Some(Profile { windows, choices, .. }) = &self.earlier else { return };
        self.space.recall(choices);
        self.starts.recall(&self.space, choices);
        self.evidence.recall(&self.space, windows);
        let other_work = choices.iter().rev().find_map(|one| one.other_work);
        self.evidence.earlier_other_share = FADING * other_work.unwrap_or(0.0).clamp(0.0, 1.0);
    }

    /// Takes the run's number of devices and its top power anew.
    pub fn take_devices(&mut self, run: &RunRecord) {
        (self.evidence.devices, self.objective) = (run.devices(), Objective::of(run));
    }

    /// Whether no step has been entered yet, so that a setting may still be declared.
    pub fn takes_declarations(&self) -> bool {
        self.earlier.is_some()
    }

    pub fn space(&self) -> &Space {
        &self.space
    }

    /// The configuration between windows, as last planned.
    pub fn resting(&self) -> Point {
        if self.space.has_control { self.resting } else { self.resting.at_found() }
    }

    /// The loop leaves its steps at `point`, so long into the run. Returns the configuration for what it does meanwhile.
    /// The length of that is not known, so it gets a limit at which even a full load keeps the bound.
    pub fn begin_other_work(&mut self, point: Point, elapsed: Seconds) -> Point {
        self.breaks.add(elapsed);
        let Some((surface, bound)) = self.evidence.surface.as_ref().zip(self.bound_on_breaks())
        else {
            return point;
        };
        let keeps_bound = |&point: &Point| {
            let (effect, sd) = surface.effect_on_other_work(point);
            effect.log_time + sd <= bound.ln()
        };
        // Steps that wait for their input say nothing of what the limits in between do to a full load.
        let first = if surface.slows_other_work_more(point) { point.limit } else { 0 };
        let mut points = (first..=point.limit).rev().map(|limit| point.at_limit(limit));
        points.find(keeps_bound).unwrap_or(point.at_found())
    }

    /// The configuration that the run is known by: the best one to hold, once that is more than a guess.
    pub fn chosen(&self) -> Point {
        if self.evidence.is_guess { Point::OWN } else { self.held(self.best(self.objective)) }
    }

    /// Whether it has the windows of an earlier run or of this one to go by.
    pub fn has_windows(&self) -> bool {
        self.evidence.surface.is_some()
    }

    pub fn wants_windows(&self) -> bool {
        self.space.has_control
            || self.space.has_choice()
            || !self.evidence.windows.iter().any(|window| window.weight > 0.0)
    }

    pub fn lose_control(&mut self) {
        if std::mem::take(&mut self.space.has_control) {
            self.abandon_block();
        }
    }

    pub fn abandon_block(&mut self) {
        self.blocks.abandon();
    }

    /// The steps cannot go on at `point`, for this obstacle.
    pub fn rule_out(&mut self, point: Point, obstacle: Obstacle) {
        match obstacle {
            Obstacle::Memory => {
                self.space.too_large.extend((!point.has_own_values()).then_some(point.levels))
            }
            Obstacle::Setting(setting, cause) => {
                _ = self.space.kept.entry(setting).or_insert(cause)
            }
            Obstacle::Value(setting, level) => _ = self.space.failed.insert((setting, level), true),
        }
        self.blocks.queue.retain(|visit| self.space.allows(visit.point));
        if !self.space.allows(self.resting()) {
            self.resting = self.best(self.objective).at_found();
        }
    }

    /// The training has failed at `point`. Returns whether that is put down to its values: if they take more
    /// memory and that ran out, or if they had just been started. Later runs then leave them out.
    pub fn note_failure(&mut self, point: Point, is_out_of_memory: bool) -> bool {
        let takes_more = |(setting, level, value): (usize, usize, &Candidate)| {
            level > 0
                && value
                    .memory
                    .zip(self.space.settings[setting].values[0].memory)
                    .is_none_or(|(a, b)| a > b)
        };
        if is_out_of_memory && self.space.values_of(point).any(takes_more) {
            self.space.too_large.push(point.levels);
            return true;
        }
        let values =
            Vec::from_iter(self.starts.suspects(&self.space, point).map(|value| (value, true)));
        self.space.failed.extend(values.iter().copied());
        !values.is_empty()
    }

    /// Takes every span of the run from its first step on. `done` is `None` for one between the steps.
    pub fn add_span(&mut self, point: Point, usage: Usage, done: Option<Position>) {
        let Some(done) = done else { return self.account.add(point, usage, None) };
        self.earlier.take_if(|_| done.step > 0);
        if !self.starts.hold_back(&self.space, point, usage, done) {
            self.account.add(point, usage, Some(self.evidence.work().amount(point, done)));
        }
        self.starts.pass(&self.space, point, done.step);
        self.budget.add_steps(point, done.step);
    }

    /// Takes a span that only tuning has caused, such as a check of a setting.
    pub fn add_overhead(&mut self, usage: Usage) {
        self.account.add_price(usage, usage.time);
        self.budget.prices_paid += usage.time;
    }

    pub fn steps(&self) -> f64 {
        self.budget.steps()
    }

    /// Against the user's own configuration. It is nothing if no other has been in force.
    pub fn saving(&self) -> Saving {
        let surface = self.evidence.surface.as_ref().filter(|_| self.budget.has_tuned());
        let saving =
            surface.map_or_else(Saving::default, |surface| self.account.estimate(surface).saving());
        if self.evidence.is_guess { saving.in_doubt() } else { saving }
    }

    /// The factor on a step's time to size windows by. A guess is not relied on to be quick, or its first window could
    /// take much of the run.
    pub fn time_factor(&self, point: Point) -> f64 {
        let factor = self.effect_on_steps(point).log_time.exp();
        if self.evidence.is_guess { factor.max(1.0) } else { factor }
    }

    /// What a configuration does to the steps alone.
    pub fn effect_on_steps(&self, point: Point) -> Effect {
        self.evidence.surface.as_ref().map_or_else(Effect::default, |surface| surface.effect(point))
    }

    /// What it does to the steps with the unmarked pauses among them, and the variances of its two logs.
    pub fn effect(&self, point: Point) -> (Effect, (f64, f64)) {
        let Some(surface) = &self.evidence.surface else { return Default::default() };
        let (of_values, (time, draw)) =
            (surface.effect(point.at_found()), surface.variances(point, Point::OWN));
        let (share, share_sd) = self.account.steps_share(surface, point).unwrap_or((1.0, 0.0));
        let diluted = |factor: f64| -(share * (1.0 / factor - 1.0)).ln_1p();
        let log_time = diluted(of_values.log_time.exp());
        let of_values_sd = (share_sd * log_time.exp_m1()).hypot(account::drift_sd(surface, point));
        let effect = Effect { log_time, log_draw: diluted(of_values.energy()) - log_time };
        (effect.plus(surface.effect_of_limit(point)), (time + of_values_sd.powi(2), draw))
    }

    /// The point to train at in place of `point`. A run that only observes keeps the limit found.
    fn held(&self, point: Point) -> Point {
        if self.mode == PowerControl::Tune { point } else { point.at_found() }
    }

    /// The time in which the steps' limit has borne on other work.
    fn other_work(&self, account: &Estimate) -> Seconds {
        account.hidden_work
            + self.bound_on_breaks().map_or(account.announced_work, |_| Seconds(0.0))
    }

    /// The part of the run that is expected to be such work.
    fn other_share(&self, account: &Estimate) -> f64 {
        let share = self.other_work(account).0 / account.actual[0].max(1e-9);
        share.clamp(0.0, 1.0).max(self.evidence.earlier_other_share)
    }

    /// The bound that announced work keeps by a limit of its own, if it gets one.
    fn bound_on_breaks(&self) -> Option<f64> {
        self.objective.max_slowdown.filter(|_| !self.breaks.are_frequent)
    }

    fn best(&self, objective: Objective) -> Point {
        let best = |surface| {
            objective.best(surface, &self.space, self.other_share(&self.account.estimate(surface)))
        };
        self.evidence.surface.as_ref().map_or(Point::OWN, best)
    }
}

/// The first of those with the lowest score.
fn lowest<T: Copy>(candidates: impl Iterator<Item = T>, score: impl Fn(T) -> f64) -> Option<T> {
    let scored = candidates.map(|candidate| (candidate, score(candidate)));
    scored.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(candidate, _)| candidate)
}
