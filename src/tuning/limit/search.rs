//! Which power limit to measure next, and which to keep, given the windows so far.

use super::curve::{Observation, PowerCurve};
use crate::tuning::gaussian::{mean_positive_part, normal_below};
use crate::types::record::WindowRecord;
use crate::types::units::{Usage, Watts};

const LIMIT_STEP: Watts = Watts(25.0);
const MOST_LIMITS: usize = 8;
const MOST_VISITS: usize = 12;
/// Brief windows at one limit are pooled until they make a full reading, or there are this many.
const MOST_POOLED: usize = 3;
/// The search ends when no limit is expected to gain this share of the score.
const WORTH_MEASURING: f64 = 0.002;
/// A gain below this is not worth moving the limit for, however sure.
const WORTH_KEEPING: f64 = 0.005;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Objective {
    Cost { eta: f64 },
    LeastEnergy { max_slowdown: f64 },
}

impl Objective {
    pub fn of(eta: f64, max_slowdown: Option<f64>) -> Objective {
        max_slowdown
            .map_or(Objective::Cost { eta }, |max_slowdown| Objective::LeastEnergy { max_slowdown })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Measure(Watts),
    Keep(Watts),
}

pub struct CostEstimate {
    pub limit: Watts,
    pub cost: f64,
    pub log_deviation: f64,
}

#[derive(Clone, Debug)]
pub struct PowerSearch {
    /// From the limit found down to the lowest allowed.
    limits: Vec<Watts>,
    devices: usize,
    objective: Objective,
    is_exhaustive: bool,
}

impl PowerSearch {
    pub fn new(lowest: Watts, found: Watts, devices: usize, objective: Objective) -> PowerSearch {
        let mut limits = vec![found];
        if objective != (Objective::Cost { eta: 0.0 }) && lowest < found {
            let lower = (1..).map(|steps| found - LIMIT_STEP * f64::from(steps));
            limits.extend(lower.take_while(|limit| *limit > lowest));
            limits.push(lowest);
        }
        PowerSearch { limits, devices, objective, is_exhaustive: false }
    }

    /// Measures every limit before it chooses.
    pub fn exhaustive(
        lowest: Watts,
        found: Watts,
        devices: usize,
        objective: Objective,
    ) -> PowerSearch {
        let all = PowerSearch::new(lowest, found, devices, Objective::Cost { eta: 1.0 });
        PowerSearch { objective, is_exhaustive: true, ..all }
    }

    /// Over `limits`, which run from the limit found downwards. `None` if there are none.
    pub fn among(limits: Vec<Watts>, devices: usize, objective: Objective) -> Option<PowerSearch> {
        (!limits.is_empty()).then_some(PowerSearch {
            limits,
            devices,
            objective,
            is_exhaustive: false,
        })
    }

    /// The cost of one sample at each limit, from the limit found downwards.
    pub fn costs(&self, windows: &[WindowRecord]) -> Vec<CostEstimate> {
        let Some(curve) = PowerCurve::fit(&self.limits, self.devices, &self.readings(windows))
        else {
            return Vec::new();
        };
        let estimate = |(index, &limit)| {
            let (score, sensitivity) = self.score(&curve, index);
            let variance =
                curve.time.variance(index) + sensitivity.powi(2) * curve.draw.variance(index);
            CostEstimate { limit, cost: score.exp(), log_deviation: variance.sqrt() }
        };
        self.limits.iter().enumerate().map(estimate).collect()
    }

    pub fn found(&self) -> Watts {
        self.limits[0]
    }

    pub fn next(&self, windows: &[WindowRecord]) -> Next {
        let readings = self.readings(windows);
        let (visits, is_pooling) = count_visits(&readings);
        if let Some(last) = readings.last().filter(|_| is_pooling) {
            return Next::Measure(self.limits[last.limit]);
        }
        let Some(curve) = PowerCurve::fit(&self.limits, self.devices, &readings) else {
            return Next::Measure(self.found());
        };
        let tried = limits_tried(&readings);
        if let Some(limit) =
            (0..self.limits.len()).find(|limit| self.is_exhaustive && !tried.contains(limit))
        {
            return Next::Measure(self.limits[limit]);
        }
        let choice = self.choice(&curve, &tried);
        if visits < MOST_VISITS
            && let Some(limit) = self.most_promising(&curve, &tried)
        {
            return Next::Measure(self.limits[limit]);
        }
        // A card that is warming up drifts, so a gain is checked against a second, later look.
        if choice != 0 && count_visits_at(&readings, 0) < 2 {
            return Next::Measure(self.found());
        }
        Next::Keep(self.limits[choice])
    }

    /// The limit that the search would keep if it ended now.
    pub fn best_so_far(&self, windows: &[WindowRecord]) -> Watts {
        let readings = self.readings(windows);
        let curve = PowerCurve::fit(&self.limits, self.devices, &readings);
        self.limits[curve.map_or(0, |curve| self.choice(&curve, &limits_tried(&readings)))]
    }

    /// The likely usage of one sample at `limit`.
    pub fn sample_usage(&self, windows: &[WindowRecord], limit: Watts) -> Option<Usage> {
        let curve = PowerCurve::fit(&self.limits, self.devices, &self.readings(windows))?;
        Some(curve.sample_usage(self.index_of(limit)?))
    }

    /// Whether the card drew well over the limit in `window`, and no less than at the limit found.
    /// Some cards overshoot their lowest limits, but those still draw less.
    pub fn is_ignored(&self, windows: &[WindowRecord], window: &WindowRecord) -> bool {
        let unhindered = self.readings(windows).into_iter().find(|reading| reading.limit == 0);
        let [reading] = self.readings(std::slice::from_ref(window))[..] else { return false };
        let allowed = self.limits[reading.limit] * self.devices as f64;
        let is_over = reading.limit > 0 && reading.weight >= 1.0 && reading.draw > allowed * 1.15;
        is_over && unhindered.is_some_and(|unhindered| reading.draw > unhindered.draw * 0.95)
    }

    fn index_of(&self, limit: Watts) -> Option<usize> {
        self.limits.iter().position(|known| (*known - limit).0.abs() < 0.5)
    }

    fn readings(&self, windows: &[WindowRecord]) -> Vec<Observation> {
        let reading = |window: &WindowRecord| {
            Some(Observation {
                limit: self.index_of(window.setting.limit?)?,
                sample_time: window.usage.time * (1.0 / window.samples.max(1) as f64),
                draw: window.usage.power().filter(|draw| draw.0 > 0.0)?,
                weight: window.weight,
            })
        };
        windows.iter().filter(|window| window.weight > 0.0).filter_map(reading).collect()
    }

    /// The best limit within the range tried, if its gain is beyond the noise.
    fn choice(&self, curve: &PowerCurve, tried: &[usize]) -> usize {
        let best = self.leader(curve, tried);
        let (gain, deviation) = self.gain(curve, best, 0);
        if gain > deviation.max(WORTH_KEEPING) { best } else { 0 }
    }

    fn leader(&self, curve: &PowerCurve, tried: &[usize]) -> usize {
        let lowest_tried = tried.last().copied().unwrap_or(0);
        // One standard deviation of margin on the slowdown.
        let allowed = |&limit: &usize| limit == 0 || self.chance_fast_enough(curve, limit) > 0.84;
        (0..=lowest_tried)
            .filter(allowed)
            .min_by(|&a, &b| self.score(curve, a).0.total_cmp(&self.score(curve, b).0))
            .unwrap_or(0)
    }

    fn most_promising(&self, curve: &PowerCurve, tried: &[usize]) -> Option<usize> {
        let leader = self.leader(curve, tried);
        let promise = |limit: usize| {
            let (gain, deviation) = self.gain(curve, limit, leader);
            mean_positive_part(gain, deviation) * self.chance_fast_enough(curve, limit)
        };
        let open = |&limit: &usize| {
            (limit == 0 || curve.binds(limit))
                && (tried.len() < MOST_LIMITS || tried.contains(&limit))
        };
        let (rival, promise) = (0..self.limits.len())
            .filter(open)
            .map(|limit| (limit, promise(limit)))
            .max_by(|a, b| a.1.total_cmp(&b.1))?;
        // The doubt about a gain may lie mostly with the limit that it is measured against.
        let against = match self.objective {
            Objective::LeastEnergy { .. } if tried.contains(&rival) => 0,
            _ => leader,
        };
        let is_vaguer = curve.time.variance(against) > curve.time.variance(rival) && open(&against);
        (promise > WORTH_MEASURING).then_some(if is_vaguer { against } else { rival })
    }

    /// The log of what is minimised, and how much it moves with the log of the draw.
    fn score(&self, curve: &PowerCurve, limit: usize) -> (f64, f64) {
        let eta = match self.objective {
            Objective::Cost { eta } => eta,
            Objective::LeastEnergy { .. } => 1.0,
        };
        let energy_part = eta * curve.draw.mean(limit).exp();
        let rate = energy_part + (1.0 - eta) * self.found().0 * self.devices as f64;
        (curve.time.mean(limit) + rate.ln(), energy_part / rate)
    }

    /// The share of the score that `limit` saves against `other`, and its standard deviation.
    fn gain(&self, curve: &PowerCurve, limit: usize, other: usize) -> (f64, f64) {
        let (score, sensitivity) = self.score(curve, limit);
        let variance = curve.time.variance_between(limit, other)
            + sensitivity.powi(2) * curve.draw.variance_between(limit, other);
        (self.score(curve, other).0 - score, variance.sqrt())
    }

    fn chance_fast_enough(&self, curve: &PowerCurve, limit: usize) -> f64 {
        let Objective::LeastEnergy { max_slowdown } = self.objective else { return 1.0 };
        let slack = max_slowdown.ln() - (curve.time.mean(limit) - curve.time.mean(0));
        normal_below(slack / curve.time.variance_between(limit, 0).sqrt().max(1e-9))
    }
}

/// Whether these windows, all at one limit, make a reading that can be trusted.
pub fn is_full_reading(weights: impl IntoIterator<Item = f64>) -> bool {
    let (count, total) =
        weights.into_iter().fold((0, 0.0), |(count, total), w| (count + 1, total + w));
    count >= MOST_POOLED || total >= 0.75
}

fn limits_tried(readings: &[Observation]) -> Vec<usize> {
    let mut tried: Vec<usize> = readings.iter().map(|reading| reading.limit).collect();
    tried.sort_unstable();
    tried.dedup();
    tried
}

/// The number of full readings, and whether one more is still being pooled.
fn count_visits(readings: &[Observation]) -> (usize, bool) {
    let (mut visits, mut start) = (0, 0);
    for end in 1..=readings.len() {
        if is_full_reading(readings[start..end].iter().map(|reading| reading.weight)) {
            (visits, start) = (visits + 1, end);
        }
    }
    (visits, start < readings.len())
}

fn count_visits_at(readings: &[Observation], limit: usize) -> usize {
    let at_limit: Vec<Observation> =
        readings.iter().copied().filter(|r| r.limit == limit).collect();
    count_visits(&at_limit).0
}

#[cfg(test)]
mod tests;
