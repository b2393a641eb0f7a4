//! What the experiments on the limit and on the micro-batch size share.
//!
//! A *visit* is consecutive windows at one setting. A *block* is two visits in random order, and gives
//! one comparison. In a *control* block, one of the two is as the user had it. The values that a
//! setting may take are known by their *level*, which is 0 for the user's own.

pub mod comparison;
pub mod effect;
pub mod noise;
pub mod posterior;

use super::windows::Sizing;
use crate::types::setting::Setting;
use crate::types::units::Seconds;

/// Older windows are forgotten, which bounds memory and the time of a decision.
pub const WINDOWS_KEPT: usize = 512;
/// A run is planned as if it had at least this many visits.
const SHORTEST_RUN: f64 = 30.0;

/// What the steps that come next are for.
#[derive(Clone, Copy, Debug)]
pub enum Task {
    Visit(Visit),
    /// Steps with no window. `None` is for as long as they go on.
    Rest(Setting, Option<usize>),
}

#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub setting: Setting,
    pub block: u64,
    pub windows: usize,
}

/// Where the loop is.
#[derive(Clone, Copy)]
pub struct Place {
    pub step_time: Seconds,
    pub sizing: Sizing,
    /// The steps of this epoch that windows may use, and those of them that are still to come.
    pub epoch_steps: usize,
    pub steps_left: usize,
    /// Until the run's end, if that is known.
    pub planned_steps: Option<f64>,
}

impl Place {
    /// The steps to plan for, after `done`. The user may leave before the planned end, so that is
    /// believed only up to a few times the past.
    pub fn steps_ahead(&self, done: f64) -> f64 {
        let shortest = SHORTEST_RUN * self.sizing.visit(self.sizing.fewest_windows);
        let past = done + shortest;
        self.planned_steps
            .map_or(1.5 * past, |planned| planned.min(4.0 * past))
            .max(shortest - done)
    }

    /// A block that can fit in an epoch waits for one, since steps differ across an epoch's end.
    pub fn must_wait(&self, visit_steps: f64) -> bool {
        let block_steps = (noise::BLOCK_MARGIN * 2.0 * visit_steps) as usize;
        self.steps_left < block_steps && block_steps <= self.epoch_steps
    }
}

/// The first of those with the lowest score.
pub fn lowest(
    candidates: impl Iterator<Item = usize>,
    score: impl Fn(usize) -> f64,
) -> Option<usize> {
    let scored = candidates.map(|candidate| (candidate, score(candidate)));
    scored.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(candidate, _)| candidate)
}
