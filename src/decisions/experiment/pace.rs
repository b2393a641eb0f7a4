//! How much of a configuration's time has been steps, and whether their pace has changed.
//!
//! An evaluation among the steps takes as long with any values, so no saving may be claimed on it.
//! It may also load the card more than steps that wait for their input, and so lose more time to a limit.

use std::collections::BTreeMap;

use super::comparison::{self, Observation, mean_pace};
use super::constants::{SHIFT_JUMPS, UNSEEN_PAUSES};
use super::space::Point;
use super::surface::Surface;
use crate::types::units::Seconds;

/// The spans of steps in one configuration, beside what its visits say that those steps take.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub time: Seconds,
    pub work: f64,
    /// The time of the steps up to the last visit, and its variance.
    expected: (Seconds, f64),
    /// The work since then.
    unvisited: f64,
    pub first_pace: Option<Seconds>,
    last_pace: Option<Seconds>,
    /// The sum of the squared logs of the jumps in pace from one visit to the next, and their number.
    jumps: (f64, f64),
}

impl Tally {
    /// One with no spans, which goes on from this one's visits.
    pub fn afresh(&self) -> Tally {
        Tally {
            first_pace: self.last_pace,
            last_pace: self.last_pace,
            jumps: self.jumps,
            ..Tally::default()
        }
    }

    pub fn add_span(&mut self, time: Seconds, work: f64) {
        (self.time, self.work, self.unvisited) =
            (self.time + time, self.work + work, self.unvisited + work);
    }

    /// The steps between two visits are taken to have had the mean of their paces.
    pub fn add_visit(&mut self, visit: &[Observation]) {
        let (pace, work) = (mean_pace(visit), visit.iter().map(|one| one.amount).sum::<f64>());
        let (before, between) = (self.last_pace.unwrap_or(pace), (self.unvisited - work).max(0.0));
        self.expected.0 += pace * work + (pace + before) * (between / 2.0);
        self.expected.1 += ((pace - before).0 * between).powi(2) / 2.0;
        if self.last_pace.replace(pace).is_some() {
            self.jumps = (self.jumps.0 + (pace / before).ln().powi(2), self.jumps.1 + 1.0);
        }
        (self.unvisited, self.first_pace) = (0.0, self.first_pace.or(Some(pace)));
    }

    /// The share of the time that was steps, and its sd. `None` where it hardly matters: at the user's own values,
    /// under a limit that slows other work about as much as the steps.
    pub fn steps_share(&self, surface: &Surface, point: Point) -> Option<(f64, f64)> {
        if point.has_own_values() && !surface.slows_other_work_more(point) {
            return None;
        }
        let Some(pace) = self.last_pace.filter(|_| self.time.0 > 0.0) else {
            return Some((1.0, 0.3));
        };
        let noise = surface.noise.of_window();
        let (tail, jump) = (pace * self.unvisited, (self.jumps.0 + noise) / (self.jumps.1 + 1.0));
        let expected = (self.expected.0 + tail) / self.time;
        let deviation = (self.expected.1 + tail.0.powi(2) * jump).sqrt() / self.time.0;
        // Steps that took longer than their visits by no more than chance may have held no pause.
        let excess = (1.0 - expected).max(0.0);
        let share = (expected + excess.min(deviation / 2.0)).min(1.0);
        Some((
            share,
            deviation.min(excess + deviation / 2.0).max(excess.min(UNSEEN_PAUSES * expected)),
        ))
    }
}

/// The log time of steps with this mean pace over the untuned, and its variance, if the job has changed among
/// them. `own` and `tuned` have the paces before and after. The mean shows how much of the work came after.
pub fn across_a_change(
    mean: Seconds,
    own: [Seconds; 2],
    tuned: [Seconds; 2],
    noise: f64,
) -> (f64, f64) {
    let clarity = 1.0 / (1.0 + (noise + UNSEEN_PAUSES) / (tuned[1] / tuned[0]).ln().powi(2));
    let shown = ((mean - tuned[0]) / (tuned[1] - tuned[0])).clamp(0.0, 1.0);
    let after = if clarity > 0.0 { 0.5 + clarity * (shown - 0.5) } else { 0.5 };
    let between = |paces: [Seconds; 2]| paces[0] * (1.0 - after) + paces[1] * after;
    // What the mean has beyond both paces is pauses, which are no part of the steps.
    let steps = between(tuned) + (mean.min(tuned[0].max(tuned[1])) - between(tuned)) * clarity;
    ((steps / between(own)).ln(), ((own[1] - own[0]) / between(own)).powi(2) / 12.0 + noise)
}

/// How far the log pace at the latest block's values has moved since the last control block, beyond what
/// it usually does from one visit to the next.
pub fn shift(observations: &[Observation], surface: &Surface) -> f64 {
    let (mut first, mut last, mut jumps, mut moved) =
        (BTreeMap::new(), BTreeMap::new(), Vec::new(), 0.0);
    for block in comparison::blocks(observations) {
        moved = 0.0;
        for visit in comparison::visits(block).filter(|visit| !visit[0].point.has_own_values()) {
            let (point, pace) = (visit[0].point, mean_pace(visit).0.ln());
            let pace = pace - surface.effect_of_limit(point).log_time;
            jumps.extend(last.insert(point.levels, pace).map(|before: f64| (pace - before).abs()));
            moved = f64::max(moved, (pace - *first.entry(point.levels).or_insert(pace)).abs());
        }
        if block.iter().any(|one| one.point == Point::OWN) {
            first.clone_from(&last);
        }
    }
    jumps.pop();
    jumps.sort_by(f64::total_cmp);
    (moved - SHIFT_JUMPS * jumps.get(jumps.len() / 2).copied().unwrap_or(0.0)).max(0.0)
}
