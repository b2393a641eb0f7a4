//! The experiment on the micro-batch size: which size to train at, and which to compare next.

use rand::RngExt;

use super::account::Account;
use super::constants::{
    CAUTION_SDS, CONTROL_SHARE, EXPLORING_BLOCKS, FIRST_STEPS, LEAST_GAIN, LEAST_IMPROVEMENT,
    LONGEST_BLOCK_SHARE, LONGEST_GAP_SHARE, LONGEST_STRIDE, LOSS_BUDGET, MOST_SHAPES, SURVEY_SHARE,
    VISIT_WINDOWS, WANTED_SD,
};
use super::curve;
use super::sizes;
use crate::tuning::blocks::comparison::{self, Observation};
use crate::tuning::blocks::effect::{Effect, Saving};
use crate::tuning::blocks::posterior::Posterior;
use crate::tuning::blocks::{Place, Task, Visit, WINDOWS_KEPT, lowest, noise};
use crate::tuning::cost::CostModel;
use crate::tuning::gaussian::mean_positive_part;
use crate::tuning::seeds::Random;
use crate::types::reading::Position;
use crate::types::record::{Disturbance, RunRecord, WindowRecord};
use crate::types::setting::Setting;
use crate::types::units::{Usage, Watts};

pub struct SplitExperiment {
    /// By level, with the user's own first.
    sizes: Vec<usize>,
    is_allowed: Vec<bool>,
    found_limit: Option<Watts>,
    cost_model: CostModel,
    /// Under a bound on the slowdown, a slower size is no choice.
    may_be_slower: bool,
    /// Where there is no meter, they have a draw of 1 W.
    windows: Vec<WindowRecord>,
    curve: Posterior,
    account: Account,
    leader: usize,
    /// A size that has had its first steps, and is to be compared next.
    prepared: Option<usize>,
    /// The open block's number, whether it is a control, and its second visit until that begins.
    block: Option<(u64, bool, Option<Visit>)>,
    explored_blocks: f64,
    /// The steps at which the last control block and the last visit to the leader ended.
    last_control: f64,
    last_survey: f64,
    /// The random factor on the gap between control blocks.
    gap_factor: f64,
}

/// What the experiment would do next.
pub enum Wish {
    Task(Task),
    /// A block with these visits, in any order, for which [`SplitExperiment::begin`] is to be called.
    Block(Block),
    /// Nothing for this many steps. `None` is for good.
    Nothing(Option<usize>),
}

pub struct Block {
    levels: [usize; 2],
    windows: usize,
    is_control: bool,
}

impl SplitExperiment {
    /// `batch` is the samples of a step in one process.
    pub fn new(run: &RunRecord, own: usize, batch: usize) -> SplitExperiment {
        let sizes = sizes::around(own, batch);
        let eta = if run.max_slowdown.is_some() { 1.0 } else { run.eta };
        SplitExperiment {
            is_allowed: vec![true; sizes.len()],
            found_limit: run.found_limit,
            cost_model: CostModel { eta, top_power: run.top_power },
            may_be_slower: run.max_slowdown.is_none(),
            windows: Vec::new(),
            curve: curve::fit(&sizes, &[], run.top_power.is_some()),
            account: Account::new(sizes.len()),
            sizes,
            leader: 0,
            prepared: None,
            block: None,
            explored_blocks: 0.0,
            last_control: 0.0,
            last_survey: 0.0,
            gap_factor: 1.0,
        }
    }

    pub fn own_size(&self) -> usize {
        self.sizes[0]
    }

    pub fn best_size(&self) -> usize {
        self.sizes[self.leader]
    }

    pub fn has_choice(&self) -> bool {
        self.is_allowed[1..].contains(&true)
    }

    pub fn owns(&self, block: u64) -> bool {
        self.block.is_some_and(|open| open.0 == block)
    }

    pub fn steps(&self) -> f64 {
        self.account.steps()
    }

    pub fn saving(&self) -> Saving {
        self.account.saving(&self.curve)
    }

    /// What a size does to the steps with any pauses among them, and the variances of that.
    pub fn effect(&self, size: Option<usize>) -> (Effect, (f64, f64)) {
        self.account.overall(&self.curve, self.level_of(size))
    }

    /// The log of a step's time at `size` over that at the best size.
    pub fn log_slowdown(&self, size: Option<usize>) -> f64 {
        self.curve.effect(self.level_of(size)).less(self.curve.effect(self.leader)).log_time
    }

    /// Rules out the sizes above `largest`, or with `None` all but the user's own.
    pub fn rule_out(&mut self, largest: Option<usize>) {
        for (size, is_allowed) in self.sizes.iter().zip(&mut self.is_allowed).skip(1) {
            *is_allowed &= largest.is_some_and(|largest| *size <= largest);
        }
        self.prepared = self.prepared.filter(|&level| self.is_allowed[level]);
        self.abandon_block();
        self.choose_leader();
    }

    pub fn abandon_block(&mut self) {
        self.block = self.block.map(|(number, is_control, _)| (number, is_control, None));
    }

    /// `usage` is as it would be at the limit found.
    pub fn add_span(&mut self, size: Option<usize>, usage: Usage, done: Position) {
        let level = self.level_of(size);
        let is_first = self.account.steps_at(level) < FIRST_STEPS as f64;
        self.account.add_span(level, usage, done, is_first);
    }

    pub fn next(&mut self, place: Place) -> Wish {
        if let Some(visit) = self.block.as_mut().and_then(|open| open.2.take()) {
            return Wish::Task(Task::Visit(visit));
        } else if !self.has_choice() {
            return Wish::Nothing(None);
        }
        let (steps, windows) = (self.steps(), self.visit_windows(place));
        let visit = place.sizing.visit(windows);
        let variance = self.curve.noise.at(place.sizing.profiled(windows)).0;
        let gap_share = (WANTED_SD.powi(2) / variance).min(LONGEST_GAP_SHARE);
        let gap = self.gap_factor * (visit / CONTROL_SHARE).max(gap_share * steps);
        let until_control = self.last_control + gap - steps;
        let until_survey = self.last_survey * (1.0 + SURVEY_SHARE) + visit - steps;

        let challenger = self.prepared.or_else(|| self.challenger(place, visit, variance));
        let (levels, is_control) = match challenger {
            Some(level) if self.account.steps_at(level) < FIRST_STEPS as f64 && level > 0 => {
                self.prepared = Some(level);
                return Wish::Task(Task::Rest(self.setting(level), Some(FIRST_STEPS)));
            }
            Some(level) => ([self.leader, level], false),
            None if self.leader == 0 => {
                return Wish::Nothing(Some((steps / 2.0).max(visit) as usize));
            }
            None if until_control <= 0.0 || self.last_control == 0.0 => ([0, self.leader], true),
            None if until_survey <= 0.0 => ([self.leader; 2], false),
            None => return Wish::Nothing(Some(until_control.min(until_survey).ceil() as usize)),
        };
        if place.must_wait(visit) {
            return Wish::Task(Task::Rest(self.setting(self.leader), None));
        }
        Wish::Block(Block { levels, windows, is_control })
    }

    /// Returns the first visit.
    pub fn begin(&mut self, plan: Block, block: u64, random: &mut Random) -> Visit {
        let Block { levels, windows, is_control } = plan;
        let first = random.random_range(0..2);
        let visit = |level| Visit { setting: self.setting(level), block, windows };
        let (now, then) = (visit(levels[first]), visit(levels[1 - first]));
        let is_pair = levels[0] != levels[1];
        (self.block, self.prepared) = (Some((block, is_control, is_pair.then_some(then))), None);
        self.explored_blocks += f64::from(is_pair && !is_control);
        if is_control {
            self.gap_factor = random.random_range(0.6..1.4);
        }
        now
    }

    /// Takes the windows of one of its own visits, and marks those that are set aside.
    pub fn end_visit(&mut self, visit: &mut [WindowRecord]) {
        if visit.iter().any(|window| window.disturbance == Some(Disturbance::Shared)) {
            visit.iter_mut().for_each(|window| window.weight = 0.0);
            self.abandon_block();
        }
        noise::set_aside_pauses(&self.windows, visit);
        let has_meter = self.cost_model.top_power.is_some();
        let metered = |window: &WindowRecord| WindowRecord {
            usage: if has_meter { window.usage } else { Usage::at(Watts(1.0), window.usage.time) },
            ..window.clone()
        };
        self.windows.extend(visit.iter().map(metered));
        self.windows.drain(..self.windows.len().saturating_sub(WINDOWS_KEPT));
        let latest = &self.windows[self.windows.len().saturating_sub(visit.len())..];
        observe(latest, &self.sizes).iter().for_each(|one| self.account.add_window(one));

        let Some((block, is_control, None)) = self.block else { return };
        let (steps, observations) = (self.steps(), observe(&self.windows, &self.sizes));
        if is_control {
            let start = observations.partition_point(|one| one.window.block < Some(block));
            let control = comparison::comparisons(&observations[start..]).pop();
            control
                .into_iter()
                .for_each(|one| self.account.add_control(one, steps - self.last_control));
            self.last_control = steps;
        }
        self.curve = curve::fit(&self.sizes, &observations, has_meter);
        (self.block, self.last_survey) = (None, steps);
        self.choose_leader();
    }

    fn setting(&self, level: usize) -> Setting {
        Setting { limit: self.found_limit, micro_batch_size: Some(self.sizes[level]) }
    }

    fn level_of(&self, size: Option<usize>) -> usize {
        self.sizes.iter().position(|&known| Some(known) == size).unwrap_or(0)
    }

    /// The share of the cost that is energy.
    fn energy_share(&self) -> f64 {
        let usage = Usage::total(self.windows.iter().rev().take(8).map(|window| window.usage));
        let of_time = Usage { time: usage.time, ..Usage::ZERO };
        let costs = self.cost_model.of(of_time).zip(self.cost_model.of(usage));
        costs.filter(|costs| costs.1 > 0.0).map_or(0.0, |(of_time, all)| 1.0 - of_time / all)
    }

    /// As a ratio to the cost at the user's size.
    fn cost(&self, level: usize) -> f64 {
        let (effect, share) = (self.curve.effect(level), self.energy_share());
        share * effect.energy() + (1.0 - share) * effect.log_time.exp()
    }

    /// The sd of the log cost at a size against the leader.
    fn deviation(&self, level: usize) -> f64 {
        let (time, draw) = self.curve.variances(level, self.leader);
        (time + self.energy_share().powi(2) * draw).sqrt()
    }

    fn choose_leader(&mut self) {
        let may_lead = |&level: &usize| {
            level == 0
                || (self.is_allowed[level]
                    && self.curve.is_tried[level]
                    && (self.may_be_slower || self.curve.effect(level).log_time <= 0.0))
        };
        let score = |level| {
            // The user's own size needs no margin to take the lead back.
            let margin = CAUTION_SDS * self.deviation(level) + LEAST_GAIN;
            self.cost(level) * (1.0 + margin * f64::from(level != self.leader && level > 0))
        };
        self.leader = lowest((0..self.sizes.len()).filter(may_lead), score).unwrap_or(0);
    }

    /// The length that gives most information for each step.
    fn visit_windows(&self, Place { sizing, .. }: Place) -> usize {
        let fits = |&windows: &usize| {
            windows == sizing.fewest_windows
                || (windows > sizing.fewest_windows
                    && 2.0 * sizing.visit(windows) <= LONGEST_BLOCK_SHARE * self.steps())
        };
        let variance_steps =
            |windows| self.curve.noise.at(sizing.profiled(windows)).0 * sizing.visit(windows);
        lowest(VISIT_WINDOWS.into_iter().filter(fits), variance_steps)
            .unwrap_or(sizing.fewest_windows)
    }

    /// The size with the largest knowledge gradient, net of what trying it costs. `noise` is the
    /// variance of one block.
    fn challenger(&self, place: Place, visit: f64, noise: f64) -> Option<usize> {
        let (steps, ahead) = (self.steps(), place.steps_ahead(self.steps()));
        let doublings = (steps / (30.0 * visit)).ln_1p() / std::f64::consts::LN_2;
        let has_run = |level: &usize| *level == 0 || self.account.steps_at(*level) > 0.0;
        let run = || (0..self.sizes.len()).filter(has_run);
        let saved = self.saving().amount[0] / place.step_time.0;
        let budget = LOSS_BUDGET.0 * (steps + ahead)
            + LOSS_BUDGET.1 * ahead * (1.0 - self.cost(self.leader));
        if self.explored_blocks >= EXPLORING_BLOCKS.0 + EXPLORING_BLOCKS.1 * doublings
            || -saved > budget
        {
            return None;
        }
        let is_near = |level: usize| {
            let ratio = |other: usize| self.sizes[level] as f64 / self.sizes[other] as f64;
            let is_close = |other| ratio(other).max(1.0 / ratio(other)) <= LONGEST_STRIDE;
            run().count() <= MOST_SHAPES
                && run().filter(|&other| self.is_allowed[other]).any(is_close)
        };
        let may_try = |&level: &usize| {
            level != self.leader && self.is_allowed[level] && (has_run(&level) || is_near(level))
        };
        let shape_price = self.account.shape_price(&self.curve) / self.cost(self.leader);
        let net_value = |level: usize| {
            let (gain, deviation) =
                (1.0 - self.cost(level) / self.cost(self.leader), self.deviation(level));
            let learnt = deviation.powi(2) / (deviation.powi(2) + noise).sqrt();
            let improvement = mean_positive_part(gain - LEAST_GAIN, learnt);
            let price = visit * (-gain).max(0.0) + if has_run(&level) { 0.0 } else { shape_price };
            if improvement > LEAST_IMPROVEMENT { ahead * improvement - price } else { -1.0 }
        };
        lowest((0..self.sizes.len()).filter(may_try), |level| -net_value(level))
            .filter(|&level| net_value(level) > 0.0)
    }
}

fn observe<'a>(windows: &'a [WindowRecord], sizes: &[usize]) -> Vec<Observation<'a>> {
    let level = |window: &WindowRecord| {
        sizes.iter().position(|&size| Some(size) == window.setting.micro_batch_size)
    };
    windows.iter().filter_map(|window| Observation::at(window, level(window)?)).collect()
}
