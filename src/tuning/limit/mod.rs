//! One run's view of the power profile: what to measure, where to rest, and when to start afresh.

mod curve;
pub mod search;
mod staleness;

use search::{Next, Objective, PowerSearch};
use staleness::Staleness;

use super::action::{Action, Actions};
use crate::types::event::{Event, names};
use crate::types::job::Job;
use crate::types::options::{Policy, PowerControl};
use crate::types::reading::DeviceState;
use crate::types::record::{Disturbance, Profile, RunRecord, WindowRecord};
use crate::types::setting::Setting;
use crate::types::units::{Seconds, Usage, Watts};
use crate::types::warning::Notice;

/// A disturbed window is measured again this many times.
const RETRIES: usize = 2;
/// Briefer epochs are too noisy to contradict a profile.
const SHORTEST_PACE: Seconds = Seconds(0.5);

/// Steps taken at one limit, after the run's first ones.
#[derive(Clone, Copy)]
pub struct Pace {
    pub setting: Setting,
    pub usage: Usage,
    pub samples: usize,
}

impl Pace {
    pub fn per_sample(&self) -> Usage {
        self.usage.scaled(1.0 / self.samples as f64)
    }
}

pub struct LimitTuner {
    pub profile: Profile,
    /// `None` where the limit cannot be set. One reading is then taken as things are.
    search: Option<PowerSearch>,
    found: Option<Watts>,
    mode: PowerControl,
    run: u64,
    /// The limit to measure next, or `None` when there is no more to measure.
    wanted: Option<Option<Watts>>,
    best: Option<Watts>,
    /// Whether this run measured some of the profile.
    is_fresh: bool,
    staleness: Staleness,
    disturbed_in_a_row: usize,
}

impl LimitTuner {
    pub fn new(
        job: &Job,
        mode: PowerControl,
        run: &RunRecord,
        device: &DeviceState,
        mut profile: Profile,
        actions: &mut Actions,
    ) -> Self {
        let objective = Objective::of(job.eta, job.max_slowdown);
        let found = run.found_limit;
        let new =
            if job.policy == Policy::Sweep { PowerSearch::exhaustive } else { PowerSearch::new };
        let range = device.lowest_limit.zip(found);
        let search = range.map(|(lowest, found)| new(lowest, found, run.devices(), objective));
        // Energy from one source is never compared with energy from another.
        profile.windows.retain(|window| window.energy_source == device.source);
        let mut tuner = LimitTuner {
            profile,
            search,
            found,
            mode,
            run: run.number,
            wanted: None,
            best: found,
            is_fresh: false,
            staleness: Staleness::default(),
            disturbed_in_a_row: 0,
        };
        tuner.decide(actions);
        tuner
    }

    pub fn wanted(&self) -> Option<Setting> {
        self.wanted.map(Setting::at)
    }

    /// The limit to train at outside the windows.
    pub fn resting(&self) -> Setting {
        Setting::at(if self.mode == PowerControl::Tune { self.best } else { self.found })
    }

    pub fn lose_control(&mut self, actions: &mut Actions) {
        if self.search.take().is_some() {
            self.decide(actions);
        }
    }

    /// Takes in a window, and returns it as it is to be stored.
    pub fn record(&mut self, mut window: WindowRecord, actions: &mut Actions) -> WindowRecord {
        window.generation = self.profile.generation;
        let drew_nothing =
            self.search.is_some() && window.usage.power().is_none_or(|draw| draw.0 <= 0.0);
        let is_disturbed = window.disturbance.is_some() || drew_nothing;
        self.disturbed_in_a_row = if is_disturbed { self.disturbed_in_a_row + 1 } else { 0 };
        let is_lasting = self.disturbed_in_a_row > RETRIES;
        // A card that is always hot is the card that the job has, and a lower limit may well help.
        let is_the_norm =
            is_lasting && window.disturbance == Some(Disturbance::Throttled) && !drew_nothing;
        if is_disturbed && !is_the_norm {
            window.weight = 0.0;
        }
        self.profile.windows.retain(|earlier| earlier.energy_source == window.energy_source);
        self.profile.windows.push(window.clone());
        self.is_fresh = true;
        self.decide(actions);
        if is_lasting {
            actions.push_back(Action::Warn(match window.disturbance {
                Some(Disturbance::Throttled) => Notice::Throttled,
                Some(Disturbance::Shared) => Notice::Shared,
                None => Notice::NoDraw,
            }));
            if !is_the_norm {
                self.wanted = None;
            }
        }
        window
    }

    pub fn is_ignored(&self, window: &WindowRecord) -> bool {
        self.search.as_ref().is_some_and(|search| search.is_ignored(&self.profile.windows, window))
    }

    /// Holds an epoch against the profile, and starts a new profile if they have parted.
    pub fn check(&mut self, pace: Pace, actions: &mut Actions) {
        if self.wanted.is_some()
            || pace.usage.time < SHORTEST_PACE
            || self.disturbed_in_a_row > RETRIES
        {
            return;
        }
        let (limit, seen) = (pace.setting.limit.unwrap_or_default(), pace.per_sample());
        let known = self.profile.pace.filter(|_| self.profile.pace_limit == Some(limit));
        // Whole epochs hold costs that windows leave out, so a new profile takes its pace from one.
        let expected =
            known.or_else(|| self.sample_usage(pace.setting.limit).filter(|_| !self.is_fresh));
        if expected.is_some_and(|expected| self.staleness.observe(expected, seen)) {
            self.profile =
                Profile { generation: self.profile.generation + 1, ..Profile::default() };
            self.staleness = Staleness::default();
            self.decide(actions);
        } else if known.is_none() && self.staleness.is_calm() {
            (self.profile.pace, self.profile.pace_limit) = (Some(seen), Some(limit));
        }
    }

    /// One sample's usage at `limit`: that of `pace` moved along the curve, or the curve's own.
    pub fn estimate(&self, pace: Option<Pace>, Setting { limit }: Setting) -> Option<Usage> {
        let Some(pace) = pace else { return self.sample_usage(limit) };
        let seen = pace.per_sample();
        if pace.setting.limit == limit {
            return Some(seen);
        }
        let (from, to) = (self.sample_usage(pace.setting.limit)?, self.sample_usage(limit)?);
        Some(Usage::at(
            seen.power()? * (to.power()? / from.power()?),
            seen.time * (to.time / from.time),
        ))
    }

    fn sample_usage(&self, limit: Option<Watts>) -> Option<Usage> {
        self.search.as_ref()?.sample_usage(&self.profile.windows, limit?)
    }

    fn decide(&mut self, actions: &mut Actions) {
        let windows = &self.profile.windows;
        let Some(search) = &self.search else {
            let as_found = windows
                .iter()
                .filter(|window| window.setting.limit == self.found && window.weight > 0.0);
            let is_measured = search::is_full_reading(as_found.map(|window| window.weight));
            (self.wanted, self.best) = ((!is_measured).then_some(self.found), self.found);
            return;
        };
        (self.wanted, self.best) = match search.next(windows) {
            Next::Measure(limit) => (Some(Some(limit)), Some(search.best_so_far(windows))),
            Next::Keep(limit) => {
                let chosen = Event::new(names::LIMIT_CHOSEN)
                    .with("run", self.run)
                    .with("best_limit_w", limit.0)
                    .with("found_limit_w", search.found().0)
                    .with("mode", self.mode.name())
                    .with("from_history", !self.is_fresh);
                actions.push_back(Action::Announce(chosen));
                (None, Some(limit))
            }
        };
    }
}
