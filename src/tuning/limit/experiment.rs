//! The experiment on the limit, at one micro-batch size: what to do next, and what the windows so far show.

use rand::RngExt;

use super::account::{Account, Estimate};

use super::constants::{
    BOUND_SDS, CUSUM_CLIP, CUSUM_DRIFT, CUSUM_THRESHOLD, EXPLORING_WINDOWS, HARMLESS_SD,
    LOSS_BUDGET, SURVEY_WINDOWS, UNSEEN_SLOWDOWN,
};
use super::curve::{self, Curve};
use super::design::{self, Design, Objective, Outlook};
use crate::tuning::action::{Action, Actions};
use crate::tuning::blocks::comparison::{self, Comparison, Observation};
use crate::tuning::blocks::effect::{Effect, Saving};
use crate::tuning::blocks::{self, Place, Task, Visit, WINDOWS_KEPT, noise};
use crate::tuning::seeds::{self, Purpose, Random};

use crate::types::event::{Event, names};
use crate::types::job::Job;
use crate::types::options::{Policy, PowerControl};
use crate::types::reading::DeviceState;
use crate::types::record::{Disturbance, Profile, RunRecord, WindowRecord};
use crate::types::setting::Setting;
use crate::types::units::{Seconds, Usage, Watts};
use crate::types::warning::Notice;

/// A disturbed visit is made again this many times, and then the experiment waits at least this long.
const RETRIES: usize = 2;
const WAIT_WHEN_DISTURBED: Seconds = Seconds(60.0);
/// Under a bound, the account is looked at after this long, or after a tenth of the run if that is longer.
const CHECK_PERIOD: Seconds = Seconds(5.0);

pub struct LimitExperiment {
    pub random: Random,
    pub generation: u64,
    run: u64,
    mode: PowerControl,
    objective: Objective,
    found: Setting,
    limits: Vec<Watts>,
    devices: usize,
    has_control: bool,
    tries_every_limit: bool,
    /// The latest of this generation, with those of earlier runs.
    windows: Vec<WindowRecord>,
    earlier_runs: usize,
    curve: Option<Curve>,
    account: Account,
    /// The steps taken at each limit.
    steps: Vec<f64>,
    blocks: u64,
    second_visit: Option<Visit>,
    /// The step at which the last control block ended, and the random factor on the gap after it.
    last_control: Option<(f64, f64)>,
    explored_windows: f64,
    resting: usize,
    announced: Option<usize>,
    /// With the block in which it last left zero.
    cusum: (f64, u64),
    disturbed_in_a_row: usize,
    waits_until: f64,
    /// The time that trying micro-batch sizes has added, which the bound has to cover too.
    pub debt: Seconds,
}

impl LimitExperiment {
    pub fn new(
        job: &Job,
        mode: PowerControl,
        run: &RunRecord,
        device: &DeviceState,
        profile: &Profile,
    ) -> LimitExperiment {
        let (objective, tries_every_limit) = (Objective::of(run), job.policy == Policy::Sweep);
        let lowest = device.lowest_limit.filter(|_| objective.eta > 0.0 || tries_every_limit);
        let limits = run.found_limit.map_or(Vec::new(), |found| {
            curve::limits_between(lowest.unwrap_or(found), found).collect()
        });
        let own_blocks = profile
            .windows
            .iter()
            .filter(|window| window.run == run.number)
            .filter_map(|window| window.block);
        let blocks = own_blocks.max().unwrap_or(0);
        let mut experiment = LimitExperiment {
            // A resumed run draws afresh.
            random: seeds::stream(job.seed, Purpose::Windows, (run.number << 32) ^ blocks),
            generation: profile.generation,
            run: run.number,
            mode,
            objective,
            found: Setting::at(run.found_limit),
            devices: run.devices(),
            has_control: limits.len() > 1,
            tries_every_limit,
            earlier_runs: 0,
            curve: None,
            windows: Vec::new(),
            account: Account::default(),
            steps: vec![0.0; limits.len().max(1)],
            limits,
            blocks,
            second_visit: None,
            last_control: None,
            explored_windows: 0.0,
            resting: 0,
            announced: None,
            cusum: (0.0, 0),
            disturbed_in_a_row: 0,
            waits_until: 0.0,
            debt: Seconds(0.0),
        };
        experiment.start_at(None, &profile.windows);
        experiment
    }

    /// Starts afresh at a micro-batch size, from those of the `stored` windows that had it.
    pub fn start_at(&mut self, micro_batch_size: Option<usize>, stored: &[WindowRecord]) {
        self.found.micro_batch_size = micro_batch_size;
        let is_alike = |window: &&WindowRecord| {
            (window.setting.micro_batch_size, window.generation)
                == (micro_batch_size, self.generation)
        };
        self.windows = stored.iter().filter(is_alike).cloned().collect();
        let runs = self.windows.chunk_by(|a, b| a.run == b.run);
        self.earlier_runs = runs.filter(|same| same[0].run != self.run).count();
        self.curve = Curve::fit(&self.limits, self.devices, &self.windows);
        self.steps.fill(0.0);
        (self.account, self.second_visit, self.last_control, self.cusum) = Default::default();
        (self.explored_windows, self.resting, self.waits_until) = Default::default();
    }

    /// The number of a block that now begins, of either experiment.
    pub fn next_block(&mut self) -> u64 {
        self.blocks += 1;
        self.blocks
    }

    pub fn is_mid_block(&self) -> bool {
        self.second_visit.is_some()
    }

    /// The setting between windows, as last planned.
    pub fn resting(&self) -> Setting {
        self.setting(if self.has_control { self.resting } else { 0 })
    }

    /// The setting that the run is known by: the best one to hold, unless it only observes.
    pub fn chosen(&self) -> Setting {
        self.setting(if self.mode == PowerControl::Tune { self.best_limit() } else { 0 })
    }

    pub fn wants_windows(&self) -> bool {
        let at_found = self
            .windows
            .iter()
            .filter(|window| window.setting == self.found && window.weight > 0.0);
        self.has_control || at_found.count() == 0
    }

    pub fn lose_control(&mut self) {
        (self.has_control, self.second_visit) = (false, None);
    }

    pub fn abandon_block(&mut self) {
        self.second_visit = None;
    }

    /// Every span of the run from its first step on. `steps` is `None` for one between the steps.
    pub fn add_span(&mut self, setting: Setting, usage: Usage, steps: Option<usize>) {
        let limit = self.index_of(setting);
        self.account.add(limit, usage, steps.is_some());
        self.steps[limit] += steps.unwrap_or(0) as f64;
    }

    pub fn steps(&self) -> f64 {
        self.steps.iter().sum()
    }

    /// Nothing, if no lower limit has been in force.
    pub fn saving(&self) -> Saving {
        let curve =
            self.curve.as_ref().filter(|_| self.steps[1..].iter().any(|&steps| steps > 0.0));
        curve.map_or_else(Saving::default, |curve| self.account.estimate(curve).saving())
    }

    /// What a setting does to the steps, and the variances of its log time and log draw.
    pub fn effect(&self, setting: Setting) -> (Effect, (f64, f64)) {
        let limit = self.index_of(setting);
        self.curve
            .as_ref()
            .map_or_else(Default::default, |curve| (curve.effect(limit), curve.variances(limit, 0)))
    }

    pub fn next(&mut self, place: Place, actions: &mut Actions) -> Task {
        let steps = self.steps();
        if let Some(visit) = self.second_visit.take() {
            return Task::Visit(visit);
        } else if !self.wants_windows() {
            return Task::Rest(self.found, None);
        } else if steps < self.waits_until {
            return Task::Rest(self.resting(), Some((self.waits_until - steps).ceil() as usize));
        }
        let Some(curve) = self.curve.as_ref().filter(|_| self.has_control) else {
            return self.begin_block(&[0], 2 * place.sizing.fewest_windows - 1);
        };
        let account = self.account.estimate(curve);
        let outlook = self.outlook(place);
        let design = Design::new(curve, self.objective, outlook, &account);
        let (leader, visit) = (design.leader, place.sizing.visit(design.visit_windows));
        let is_tuning = self.mode == PowerControl::Tune;
        let resting = if is_tuning && design.duty >= 0.5 { leader } else { 0 };
        // Back to back, the windows also show the noise over longer spans.
        let gap = if design.gap < visit { 0.0 } else { design.gap };
        let until_control = self.last_control.map_or(0.0, |(at, factor)| at + gap * factor - steps);
        let unverified = self.affordable_unverified(curve, &account, resting, place.step_time);
        let is_due =
            is_tuning && (until_control <= 0.0 || self.cusum.0 > 1.0 || unverified < visit);

        let untried = (1..self.limits.len())
            .find(|&limit| self.tries_every_limit && !curve.is_tried()[limit]);
        let may_try = |&limit: &usize| self.may_explore(curve, limit, visit, outlook);
        let challenger = design.challenger.filter(may_try);
        let pair = match (untried, challenger) {
            (Some(limit), _) => Some([0, limit]),
            (_, Some(limit))
                if (is_due && gap == 0.0) || design.duty < 0.75 && (is_due || leader == 0) =>
            {
                Some([0, limit])
            }
            _ if is_due && leader > 0 => Some([0, leader]),
            (_, Some(limit)) if design.duty >= 0.75 || !is_tuning => Some([leader, limit]),
            _ if is_due => self.best_rival(curve).filter(may_try).map(|limit| [0, limit]),
            _ => None,
        };
        let affordable = |limit| self.affordable(curve, &account, limit, place.step_time);
        let rest_allowed = affordable(resting).min(unverified);
        let is_affordable = pair.is_none_or(|[a, b]| {
            affordable(a).min(affordable(b)) >= visit * (1.0 + f64::from(a > 0))
        });

        if challenger.is_none() && untried.is_none() {
            self.announce(actions);
        }
        self.resting =
            if is_affordable && rest_allowed >= place.sizing.visit(1) { resting } else { 0 };

        let rest = match pair {
            _ if !is_affordable => visit,
            Some(_) if place.must_wait(visit) => {
                return Task::Rest(self.resting(), None);
            }
            Some(pair) => {
                self.explored_windows +=
                    f64::from(challenger.is_some()) * 2.0 * design.visit_windows as f64;
                return self.begin_block(&pair, design.visit_windows);
            }
            None if until_control > 0.0 => until_control,
            None => gap.max(steps / 4.0),
        };
        let rest = match self.objective.max_slowdown {
            Some(_) if self.resting > 0 => {
                rest.min(rest_allowed).min((CHECK_PERIOD / place.step_time).max(steps / 10.0))
            }
            Some(_) if resting > 0 => rest.min(visit),
            _ => rest.min(steps.max(visit)),
        };
        let windows = (rest / place.sizing.visit(1)) as usize;
        if design.wanted_share > 0.25
            && self.windows.len() < SURVEY_WINDOWS
            && windows >= place.sizing.fewest_windows
        {
            return self.begin_block(&[self.resting], windows.min(design.visit_windows.max(8)));
        }
        Task::Rest(self.resting(), Some((rest as usize).max(1)))
    }

    /// Takes a visit's windows, and marks those that are set aside.
    pub fn end_visit(
        &mut self,
        visit: &mut [WindowRecord],
        step_time: Seconds,
        actions: &mut Actions,
    ) {
        let Some(&WindowRecord { setting, block, energy_source, .. }) = visit.first() else {
            return self.abandon_block();
        };

        self.set_aside_disturbed(visit, step_time, actions);
        let pauses = noise::set_aside_pauses(&self.windows, visit);
        if let Some(curve) = &self.curve {
            let time = visit.iter().map(|window| window.usage.time).sum();
            self.account.add_visit(curve, self.index_of(setting), time, pauses);
        }
        self.windows.retain(|window| window.energy_source == energy_source);
        self.windows.extend_from_slice(visit);
        self.windows.drain(..self.windows.len().saturating_sub(WINDOWS_KEPT));
        if self.second_visit.is_none() {
            self.end_block(block, actions);
        }
    }

    /// Tells of the best limit so far, unless it has been told.
    pub fn announce(&mut self, actions: &mut Actions) {
        let best = self.best_limit();
        let is_known = self.has_control && self.curve.is_some();
        if is_known && self.announced.replace(best) != Some(best) {
            let chosen = Event::new(names::LIMIT_CHOSEN)
                .with("run", self.run)
                .with("best_limit_w", self.limits[best].0)
                .with("found_limit_w", self.limits[0].0)
                .with("mode", self.mode.name())
                .with("from_history", self.windows.iter().all(|window| window.run != self.run));
            actions.push_back(Action::Announce(chosen));
        }
    }

    fn setting(&self, limit: usize) -> Setting {
        self.limits
            .get(limit)
            .map_or(self.found, |&limit| Setting { limit: Some(limit), ..self.found })
    }

    fn index_of(&self, setting: Setting) -> usize {
        setting.limit.and_then(|limit| comparison::index_of(&self.limits, limit)).unwrap_or(0)
    }

    fn best_limit(&self) -> usize {
        let best = |curve| {
            self.objective.best_limit(curve, design::other_share(&self.account.estimate(curve)))
        };
        self.curve.as_ref().filter(|_| self.has_control).map_or(0, best)
    }

    fn outlook(&self, place: Place) -> Outlook {
        let steps = self.steps().max(1.0);
        let steps_ahead = place.steps_ahead(steps);
        let runs = 1.0 + self.earlier_runs as f64;
        Outlook { steps, steps_ahead, runs, step_time: place.step_time, sizing: place.sizing }
    }

    fn begin_block(&mut self, limits: &[usize], windows: usize) -> Task {
        let block = self.next_block();
        // Long visits vary in their number of windows too, since the windows' lengths average out.
        let windows = if windows >= 6 {
            self.random.random_range(windows * 5 / 6..=windows * 7 / 6)
        } else {
            windows
        };
        let first = self.random.random_range(0..limits.len());
        let visit = |place: usize| Visit { setting: self.setting(limits[place]), block, windows };
        let (now, then) = (visit(first), (limits.len() > 1).then(|| visit(1 - first)));
        self.second_visit = then;
        Task::Visit(now)
    }

    fn end_block(&mut self, block: Option<u64>, actions: &mut Actions) {
        let ours =
            self.windows.iter().filter(|window| (window.run, window.block) == (self.run, block));
        let observations: Vec<_> =
            ours.filter_map(|window| Observation::of(window, &self.limits)).collect();
        let control =
            comparison::comparisons(&observations).pop().filter(|comparison| comparison.base == 0);
        if let Some((control, curve)) = control.zip(self.curve.take()) {
            self.account.close(control, &curve);
            self.last_control = Some((self.steps(), self.random.random_range(0.6..1.4)));
            if self.is_ignored(&control) && observations.iter().all(|one| one.window.weight >= 1.0)
            {
                actions.extend([Action::Warn(Notice::LimitIgnored), Action::GiveUpControl]);
                self.lose_control();
            }
            self.watch_for_change(&control, &curve);
            self.curve = Some(curve);
        }
        // The account still needs a curve if the energy source has changed and left no window.
        self.curve = Curve::fit(&self.limits, self.devices, &self.windows).or(self.curve.take());
    }

    /// Whether the card drew well over the limit, and no less than at the limit found. Some cards
    /// overshoot their lowest limits, but those still draw less.
    fn is_ignored(&self, control: &Comparison) -> bool {
        let allowed = self.limits[control.other] * self.devices as f64;
        control.log_draw > -0.05 && control.draw * control.log_draw.exp() > allowed * 1.2
    }

    /// After a change, the blocks from before it are forgotten.
    fn watch_for_change(&mut self, control: &Comparison, curve: &Curve) {
        let (noise, doubt) =
            (curve.posterior.noise.of_comparison(control), curve.variances(control.other, 0));
        let expected = curve.effect(control.other);
        let standardised =
            |residual: f64, variance: f64| residual.abs() / (variance + HARMLESS_SD.powi(2)).sqrt();
        let of_limit = standardised(control.log_time - expected.log_time, noise.0 + doubt.0)
            .max(standardised(control.log_draw - expected.log_draw, noise.1 + doubt.1));
        let of_level = standardised((control.draw / curve.found_draw).ln(), noise.1);
        let residual = of_level.max(if curve.is_tried()[control.other] { of_limit } else { 0.0 });
        let since = if self.cusum.0 > 0.0 { self.cusum.1 } else { self.blocks };
        self.cusum = ((self.cusum.0 + residual.min(CUSUM_CLIP) - CUSUM_DRIFT).max(0.0), since);
        if self.cusum.0 > CUSUM_THRESHOLD {
            self.account.settle_all(curve);
            self.windows.retain(|window| window.run == self.run && window.block >= Some(since));
            (self.generation, self.earlier_runs, self.cusum.0) = (self.generation + 1, 0, 0.0);
        }
    }

    fn set_aside_disturbed(
        &mut self,
        visit: &mut [WindowRecord],
        step_time: Seconds,
        actions: &mut Actions,
    ) {
        let notice = |window: &WindowRecord| match window.disturbance {
            _ if self.has_control && window.usage.power().is_none_or(|draw| draw.0 <= 0.0) => {
                Some(Notice::NoDraw)
            }
            Some(Disturbance::Throttled) => Some(Notice::Throttled),
            Some(Disturbance::Shared) => Some(Notice::Shared),
            Some(Disturbance::Paused) | None => None,
        };
        let Some(notice) = visit.iter().find_map(notice) else {
            return self.disturbed_in_a_row = 0;
        };
        self.disturbed_in_a_row += 1;
        let is_lasting = self.disturbed_in_a_row > RETRIES;
        actions.extend(is_lasting.then_some(Action::Warn(notice)));
        // A card that is always hot is the card that the job has, and a lower limit may well help.
        if !(is_lasting && notice == Notice::Throttled) {
            visit.iter_mut().for_each(|window| window.weight = 0.0);
            self.abandon_block();
            if is_lasting {
                // The other process would be slowed by our limit.
                self.resting = 0;
                self.waits_until = 1.25 * self.steps() + WAIT_WHEN_DISTURBED / step_time;
            }
        }
    }

    /// The limit that binds and costs least, to see now and then whether the job has changed.
    fn best_rival(&self, curve: &Curve) -> Option<usize> {
        let binding =
            design::within_stride(curve).filter(|&limit| curve.effect(limit).log_draw < -0.05);
        blocks::lowest(binding, |limit| self.objective.cost(curve, curve.effect(limit)))
    }

    /// Whether a visit to `limit` stays within the budgets for losses and for windows.
    fn may_explore(&self, curve: &Curve, limit: usize, visit: f64, outlook: Outlook) -> bool {
        let excess = |limit| self.objective.cost(curve, curve.effect(limit)) - 1.0;
        let so_far = self.steps.iter().enumerate().map(|(limit, steps)| steps * excess(limit));
        let (losses, gains) =
            so_far.fold((0.0, 0.0), |(losses, gains), x| (losses + x.max(0.0), gains - x.min(0.0)));
        let risk = visit * (excess(limit) + self.objective.deviation(curve, limit, 0)).max(0.0);
        let budget = LOSS_BUDGET.0 * (outlook.steps + outlook.steps_ahead) + LOSS_BUDGET.1 * gains;
        let windows_so_far = outlook.steps / outlook.sizing.visit(1);
        let windows = EXPLORING_WINDOWS * (1.0 + (windows_so_far / EXPLORING_WINDOWS).ln_1p());
        (risk == 0.0 || losses + risk <= budget) && self.explored_windows <= windows
    }

    /// The steps at `limit` that the bound on the slowdown leaves room for.
    fn affordable(
        &self,
        curve: &Curve,
        account: &Estimate,
        limit: usize,
        step_time: Seconds,
    ) -> f64 {
        let log_time = curve.effect(limit).log_time + curve.variances(limit, 0).0.sqrt();
        let reserve = BOUND_SDS * account.variance[0].sqrt();
        if limit == 0 { f64::INFINITY } else { self.room(account, reserve, log_time, step_time) }
    }

    /// The same before the next control block, should the job have become a full load.
    fn affordable_unverified(
        &self,
        curve: &Curve,
        account: &Estimate,
        limit: usize,
        step_time: Seconds,
    ) -> f64 {
        let reserve = account.unseen_slowdown.0 - UNSEEN_SLOWDOWN * account.untuned[0];
        let log_time = curve.effect_at_full_load(limit).log_time;
        if limit == 0 { f64::INFINITY } else { self.room(account, reserve, log_time, step_time) }
    }

    fn room(&self, account: &Estimate, reserve: f64, log_time: f64, step_time: Seconds) -> f64 {
        let Some(bound) = self.objective.max_slowdown else { return f64::INFINITY };
        let slack = bound * account.untuned[0] - account.actual[0] - reserve - self.debt.0;
        slack.max(0.0) / ((log_time.exp() - bound).max(1e-9) * step_time.0)
    }
}
