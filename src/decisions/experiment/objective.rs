//! What a configuration costs, and which one is best to hold.

use super::constants::{CAUTION_SDS, LEAST_GAIN};
use super::effect::Effect;
use super::lowest;
use super::space::{Point, Space};
use super::surface::Surface;
use crate::types::record::RunRecord;
use crate::types::units::Watts;

#[derive(Clone, Copy, Debug)]
pub struct Objective {
    /// 1 under a bound on the slowdown.
    pub eta: f64,
    /// `None` where the cost is time alone.
    pub top_power: Option<Watts>,
    pub max_slowdown: Option<f64>,
}

impl Objective {
    pub fn of(run: &RunRecord) -> Objective {
        let eta = if run.max_slowdown.is_some() { 1.0 } else { run.eta };
        Objective { eta, top_power: run.top_power, max_slowdown: run.max_slowdown }
    }

    /// The cost of an effect, as a ratio to the cost in the user's own configuration.
    pub fn cost(&self, surface: &Surface, effect: Effect) -> f64 {
        let share = self.energy_share(surface);
        share * effect.energy() + (1.0 - share) * effect.log_time.exp()
    }

    /// The sd of the log cost at one point against another.
    pub fn deviation(&self, surface: &Surface, point: Point, against: Point) -> f64 {
        let (time, draw) = surface.variances(point, against);
        (time + self.energy_share(surface).powi(2) * draw).sqrt()
    }

    /// The best configuration to hold for a whole run. `other_share` is the part of the GPU's work that is not steps.
    pub fn best(&self, surface: &Surface, space: &Space, other_share: f64) -> Point {
        best_tried(surface, space, |point| self.score(surface, point, other_share))
    }

    /// The index of the best limit to hold at the values of `point`, down to the lowest that has been tried.
    pub fn best_limit(&self, surface: &Surface, point: Point) -> usize {
        lowest(0..=surface.deepest_limit(), |limit| self.score(surface, point.at_limit(limit), 0.0))
            .unwrap_or(0)
    }

    /// The cost with a margin, since a gain has to be beyond the noise and worth the change.
    fn score(&self, surface: &Surface, point: Point, other_share: f64) -> f64 {
        let effect = overall(surface, point, other_share);
        if self.max_slowdown.is_some_and(|bound| effect.log_time.exp() > bound) {
            return f64::INFINITY;
        }
        let caution = CAUTION_SDS * self.deviation(surface, point, Point::OWN);
        self.cost(surface, effect) * (1.0 + caution) + least_gain(point)
    }

    /// The share of the untuned cost that is energy.
    fn energy_share(&self, surface: &Surface) -> f64 {
        let energy = surface.own_draw * self.eta;
        self.top_power.map_or(0.0, |top_power| energy / (energy + top_power * (1.0 - self.eta)))
    }
}

/// What a configuration has to gain to be worth its changes.
pub fn least_gain(point: Point) -> f64 {
    let changed = point.levels.iter().filter(|&&level| level > 0).count();
    LEAST_GAIN.limit * f64::from(point.limit > 0) + LEAST_GAIN.values * changed as f64
}

/// The point with the lowest score, among the values that have been tried and the limits down to the lowest tried.
pub fn best_tried(surface: &Surface, space: &Space, score: impl Fn(Point) -> f64) -> Point {
    let best_of = |points: &mut dyn Iterator<Item = Point>| {
        lowest([Point::OWN].into_iter().chain(points).filter(|&point| space.allows(point)), &score)
            .unwrap_or(Point::OWN)
    };
    let values = best_of(&mut surface.tried.iter().flat_map(|&point| [point.at_found(), point]));
    best_of(
        &mut (0..=surface.deepest_limit())
            .flat_map(|limit| [Point::OWN, values].map(|one| one.at_limit(limit))),
    )
}

/// On the steps and the GPU's other work together.
pub fn overall(surface: &Surface, point: Point, other_share: f64) -> Effect {
    let (steps, (other, _)) = (surface.effect_of_limit(point), surface.effect_on_other_work(point));
    let mix = |steps: f64, other: f64| steps + other_share * (other - steps);
    let of_limit = Effect {
        log_time: mix(steps.log_time, other.log_time),
        log_draw: mix(steps.log_draw, other.log_draw),
    };
    surface.effect(point.at_found()).plus(of_limit)
}
