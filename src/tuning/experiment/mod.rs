//! One run's randomised experiment on all of its settings. `docs/method.md` explains it.
//!
//! A *visit* is consecutive windows in one configuration. A *block* is two visits in random order, and
//! gives one comparison. In a *control* block, one of the two is the user's own. Where differences are
//! far above the noise, further visits join a block, and each is compared with the one before it.

mod account;
mod choices;
mod comparison;
mod constants;
mod design;
pub mod effect;
mod learning;
mod noise;
pub mod objective;
mod pace;
mod prior;
mod schedule;
mod search;
pub mod space;
mod starts;
pub mod surface;
mod work;

use std::collections::{BTreeMap, VecDeque};

use account::SavingAccount;
use effect::{Effect, Saving};
pub use learning::{WINDOWS_READ, thin_out};
use objective::Objective;
pub use schedule::{Place, Task, Visit};
use space::{Point, Space};
use starts::Starts;
use surface::Surface;
use work::WorkModel;

use super::seeds::{self, Purpose, Random};
use crate::types::job::Job;
use crate::types::options::{Policy, PowerControl};
use crate::types::reading::{DeviceState, Position};
use crate::types::record::{Profile, RunRecord, WindowRecord};
use crate::types::setting::{Candidate, Choices, Declaration, Obstacle};
use crate::types::units::{Seconds, Usage};

/// A span of more steps than this is not taken as first steps alone.
const MOST_FIRST_STEPS: usize = 8;

pub struct Experiment {
    pub random: Random,
    /// Counts up each time that the job has changed.
    pub generation: u64,
    run: u64,
    mode: PowerControl,
    objective: Objective,
    devices: usize,
    tries_every_limit: bool,
    space: Space,
    /// The latest of this generation, with those of earlier runs.
    windows: Vec<WindowRecord>,
    earlier_runs: usize,
    /// What the latest runs have measured and found, until this one's first step is over.
    earlier: Option<(Vec<WindowRecord>, Vec<Choices>)>,
    /// How many of the configurations that are too large were found so by those runs.
    recalled_too_large: usize,
    surface: Option<Surface>,
    account: SavingAccount,
    starts: Starts,
    /// They wait for a visit to show what such steps usually take.
    first_spans: Vec<FirstSpan>,
    /// The steps taken in each configuration, and the time that starts have added.
    steps: BTreeMap<Point, f64>,
    prices_paid: Seconds,
    blocks: u64,
    /// The visits of the open block that have yet to begin.
    queue: VecDeque<Visit>,
    /// The last visit that counted, and the step at which it ended.
    last_visit: Option<(Point, f64)>,
    /// The step at which the last control block ended, and the random factor on the gap after it.
    last_control: Option<(f64, f64)>,
    /// Whether the surface rests on other runs, and no control block of this one has borne it out.
    is_guess: bool,
    explored_windows: f64,
    resting: Point,
    announced: Option<usize>,
    /// With the block in which it last left zero.
    cusum: (f64, u64),
    disturbed_in_a_row: usize,
    waits_until: f64,
}

/// The first steps after a change of values.
struct FirstSpan {
    point: Point,
    usage: Usage,
    done: Position,
    new_values: Vec<((usize, usize), Seconds)>,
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
        Experiment {
            // A resumed run draws afresh.
            random: seeds::stream(job.seed, Purpose::Windows, (run.number << 32) ^ blocks),
            generation: profile.generation,
            run: run.number,
            mode,
            objective,
            devices: run.devices(),
            tries_every_limit,
            space: Space { has_control: limits.len() > 1, limits, ..Space::default() },
            windows: Vec::new(),
            earlier_runs: 0,
            earlier: Some((profile.windows, profile.choices)),
            recalled_too_large: 0,
            surface: None,
            account: SavingAccount::default(),
            starts: Starts::default(),
            first_spans: Vec::new(),
            steps: BTreeMap::new(),
            prices_paid: Seconds(0.0),
            blocks,
            queue: VecDeque::new(),
            last_visit: None,
            last_control: None,
            is_guess: false,
            explored_windows: 0.0,
            resting: Point::OWN,
            announced: None,
            cusum: (0.0, 0),
            disturbed_in_a_row: 0,
            waits_until: 0.0,
        }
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
        let Some((windows, choices)) = self.earlier.clone() else { return };
        self.recall(&choices);
        self.windows = windows;
        self.windows.retain(|window| self.space.point(&window.configuration).is_some());
        thin_out(&mut self.windows);
        self.earlier_runs = self
            .windows
            .chunk_by(|a, b| a.run == b.run)
            .filter(|same| same[0].run != self.run)
            .count();
        self.surface = Surface::fit(&self.space, self.devices, &self.windows);
        self.is_guess = self.earlier_runs > 0 && self.surface.is_some();
    }

    /// Takes the run's number of devices and its top power anew.
    pub fn take_devices(&mut self, run: &RunRecord) {
        (self.devices, self.objective) = (run.devices(), Objective::of(run));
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

    /// The configuration that the run is known by: the best one to hold, once that is more than a guess.
    pub fn chosen(&self) -> Point {
        if self.is_guess { Point::OWN } else { self.held(self.best(self.objective)) }
    }

    /// Whether it has the windows of an earlier run or of this one to go by.
    pub fn has_windows(&self) -> bool {
        self.surface.is_some()
    }

    pub fn wants_windows(&self) -> bool {
        self.space.has_control
            || self.space.has_choice()
            || !self.windows.iter().any(|window| window.weight > 0.0)
    }

    pub fn lose_control(&mut self) {
        if std::mem::take(&mut self.space.has_control) {
            self.abandon_block();
        }
    }

    pub fn abandon_block(&mut self) {
        self.queue.clear();
        self.last_visit = None;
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
        self.queue.retain(|visit| self.space.allows(visit.point));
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
        let just_started = self
            .first_spans
            .iter()
            .filter(|span| span.point == point)
            .flat_map(|span| &span.new_values);
        let unstarted = self.starts.new_values(&self.space, point);
        let values = Vec::from_iter(just_started.chain(&unstarted).map(|one| (one.0, true)));
        self.space.failed.extend(values.iter().copied());
        !values.is_empty()
    }

    /// Takes every span of the run from its first step on. `done` is `None` for one between the steps.
    pub fn add_span(&mut self, point: Point, usage: Usage, done: Option<Position>) {
        let Some(done) = done else { return self.account.add(point, usage, None) };
        self.earlier.take_if(|_| done.step > 0);
        if self.starts.steps_due(&self.space, point) > 0 && done.step <= MOST_FIRST_STEPS {
            let new_values = self.starts.new_values(&self.space, point);
            self.first_spans.push(FirstSpan { point, usage, done, new_values });
        } else {
            self.account.add(point, usage, Some(self.work().amount(point, done)));
        }
        self.starts.pass(&self.space, point, done.step);
        *self.steps.entry(point).or_default() += done.step as f64;
    }

    /// Takes a span that only tuning has caused, such as a check of a setting.
    pub fn add_overhead(&mut self, usage: Usage) {
        self.account.add_price(usage, usage.time);
        self.prices_paid += usage.time;
    }

    pub fn steps(&self) -> f64 {
        self.steps.values().sum()
    }

    /// Against the user's own configuration. It is nothing if no other has been in force.
    pub fn saving(&self) -> Saving {
        let is_tuned = self.prices_paid.0 > 0.0
            || self.steps.iter().any(|(&point, &steps)| point != Point::OWN && steps > 0.0);
        let surface = self.surface.as_ref().filter(|_| is_tuned);
        let saving =
            surface.map_or_else(Saving::default, |surface| self.account.estimate(surface).saving());
        if self.is_guess { saving.in_doubt() } else { saving }
    }

    /// The factor on a step's time to size windows by. A guess is not relied on to be quick, or its first window could
    /// take much of the run.
    pub fn time_factor(&self, point: Point) -> f64 {
        let factor = self.effect_on_steps(point).log_time.exp();
        if self.is_guess { factor.max(1.0) } else { factor }
    }

    /// What a configuration does to the steps alone.
    pub fn effect_on_steps(&self, point: Point) -> Effect {
        self.surface.as_ref().map_or_else(Effect::default, |surface| surface.effect(point))
    }

    /// What it does to the steps with the unmarked pauses among them, and the variances of its two logs.
    pub fn effect(&self, point: Point) -> (Effect, (f64, f64)) {
        let Some(surface) = &self.surface else { return Default::default() };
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

    fn best(&self, objective: Objective) -> Point {
        let best = |surface| {
            objective.best(surface, &self.space, self.account.estimate(surface).other_share())
        };
        self.surface.as_ref().map_or(Point::OWN, best)
    }

    fn work(&self) -> &WorkModel {
        static UNCOUNTED: WorkModel = WorkModel::UNCOUNTED;
        self.surface.as_ref().map_or(&UNCOUNTED, |surface| &surface.work)
    }
}

/// The first of those with the lowest score.
fn lowest<T: Copy>(candidates: impl Iterator<Item = T>, score: impl Fn(T) -> f64) -> Option<T> {
    let scored = candidates.map(|candidate| (candidate, score(candidate)));
    scored.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(candidate, _)| candidate)
}
