//! Which configuration is worth comparing with the leader next.

use super::constants::{
    LEAST_IMPROVEMENT, LOAD_SD, LONGEST_STRIDE, LOOKAHEAD_BLOCKS, RIVALS_COST, STAKE_POWER,
    SURPRISE, USUAL_ROOM, WAITING_COST,
};
use super::design::{Design, Outlook};
use super::lowest;
use super::objective::least_gain;
use super::space::Point;
use crate::decisions::gaussian::normal_below;
use crate::types::setting::Candidate;

/// The point with the largest knowledge gradient, net of what trying it costs. `stake` gives the share of
/// the budget for losses that a trial would risk. A large one counts against it, since it may end the search.
///
/// It looks one or two settings away from the leader, since a value may pay only together with
/// another.
pub fn challenger(design: &Design, stake: impl Fn(Point) -> f64) -> Option<Point> {
    let (Outlook { surface, space, .. }, leader) = (design.outlook, design.leader);
    let one_or_two_away = space.neighbours(leader, 0).flat_map(|(setting, point)| {
        [point].into_iter().chain(space.neighbours(point, setting + 1).map(|(_, further)| further))
    });
    let limits = (1..space.limits.len()).map(|limit| leader.at_limit(limit));
    let tried = surface
        .tried
        .iter()
        .filter(|point| point.levels != leader.levels && !point.has_own_values());
    let points =
        limits.chain(one_or_two_away).chain(tried.map(|point| point.at_limit(leader.limit)));
    let open =
        points.filter(|&point| point != leader && space.allows(point) && is_near(design, point));
    let valued = open.map(|point| (point, net_value(design, point))).filter(|one| one.1 > 0.0);
    let staked =
        valued.map(|(point, value)| (point, value, 1.0 - stake(point))).filter(|one| one.2 > 0.0);
    let score = |(point, value, left): (Point, f64, f64)| {
        -value * left.powf(STAKE_POWER.between(point, leader))
    };
    lowest(staked, score).map(|one| one.0)
}

/// The cheapest point that differs from the user's own in effect, to see now and then whether the job has changed.
pub fn best_rival(design: &Design) -> Option<Point> {
    let Outlook { surface, space, objective, .. } = design.outlook;
    let limits = (1..space.limits.len()).map(|limit| Point::OWN.at_limit(limit));
    let binding =
        limits.filter(|&point| is_near(design, point) && surface.effect(point).log_draw < -0.05);
    let cost = |point| objective.cost(surface, surface.effect(point));
    let close = surface
        .tried
        .iter()
        .copied()
        .filter(|&point| !point.has_own_values() && cost(point) < RIVALS_COST);
    lowest(binding.chain(close).filter(|&point| space.allows(point)), cost)
}

/// Whether each of its values is within a stride of one that has been tried. The next one always is.
fn is_near(design: &Design, point: Point) -> bool {
    let Outlook { surface, space, .. } = design.outlook;
    let is_value_near = |(setting, _, value): (usize, usize, &Candidate)| {
        let (Some(place), values) = (value.place, &space.settings[setting].values) else {
            return true;
        };
        let tried = surface
            .tried
            .iter()
            .chain([&Point::OWN])
            .map(|one| &values[usize::from(one.levels[setting])]);
        tried.map(|other| other.place.unwrap_or(0.0)).any(|other| {
            let is_between = |third: f64| (third - place) * (third - other) < 0.0;
            (place - other).abs() <= LONGEST_STRIDE.values
                || !values.iter().filter_map(|one| one.place).any(is_between)
        })
    };
    let is_limit_near = || {
        let frontier = surface.frontier(point);
        space.limits[point.limit - 1] >= frontier
            || (frontier / space.limits[point.limit]).ln() <= LONGEST_STRIDE.limit
    };
    (point.limit == 0 || is_limit_near()) && space.values_of(point).all(is_value_near)
}

/// The chance that `point` fits in memory, by where its load lies between those that did and did not.
fn chance_to_fit(Outlook { surface, space, .. }: Outlook, point: Point) -> f64 {
    let load =
        |point: Point| space.values_of(point).filter_map(|(_, _, value)| value.memory).sum::<f64>();
    let fitted = surface
        .tried
        .iter()
        .filter(|&&one| space.fits(one))
        .map(|&one| load(one))
        .fold(0.0, f64::max);
    let failed = space
        .too_large
        .iter()
        .map(|&levels| load(Point { levels, limit: 0 }))
        .fold(f64::MAX, f64::min);
    let below = |bound: f64| normal_below((bound - load(point)) / LOAD_SD);
    let by_room = (-(load(point) - fitted).max(0.0) / USUAL_ROOM).exp();
    let by_failures = ((failed - load(point)) / (failed - fitted).max(1e-9)).clamp(0.0, 1.0);
    let is_tried = surface.tried.iter().any(|one| one.levels == point.levels);
    if is_tried {
        1.0
    } else {
        by_room * by_failures.max(below(failed) / 4.0).max(f64::from(load(point) <= fitted))
    }
}

fn net_value(design: &Design, point: Point) -> f64 {
    let (
        Outlook { surface, objective, steps, steps_ahead, steps_to_repay, runs, sizing, .. },
        leader,
    ) = (design.outlook, design.leader);
    let changes_values = point.levels != leader.levels;
    let horizon = steps_ahead + (runs - 1.0) * (steps + steps_ahead);
    let noise = surface.noise.at(sizing.profiled(design.visit_windows)).0;
    let variance = objective.deviation(surface, point, leader).powi(2);
    // One block settles a difference that is far above the noise.
    let blocks = if changes_values {
        (2.0 * noise / variance).clamp(1.0, LOOKAHEAD_BLOCKS)
    } else {
        LOOKAHEAD_BLOCKS
    };
    let margin = (least_gain(point.at_found()) - least_gain(leader.at_found())).max(0.0);
    let (leader_cost, cost) = (design.cost(leader, 0.0), design.cost(point, 0.0) + margin);
    // The expected gain and loss of a step, once the blocks have moved the posterior mean.
    let outcome = |variance: f64| {
        let learnt = variance / (variance + noise / blocks).sqrt();
        let spread = (design.cost(point, learnt) / design.cost(point, -learnt)).ln().abs() / 2.0;
        let gain = mean_shortfall(cost, spread, leader_cost);
        let mean = cost * if changes_values { (spread * spread / 2.0).exp() } else { 1.0 };
        (
            gain,
            if changes_values { gain + mean - leader_cost } else { (mean - leader_cost).max(0.0) },
        )
    };
    let (mut gain, mut loss) = outcome(variance);
    let is_new = |setting: usize| {
        point.levels[setting] > 0
            && surface.tried.iter().all(|one| one.levels[setting] != point.levels[setting])
    };
    if (0..point.levels.len()).any(is_new) {
        let surprising = outcome(variance + SURPRISE.1.powi(2));
        (gain, loss) =
            (gain + SURPRISE.0 * (surprising.0 - gain), loss + SURPRISE.0 * (surprising.1 - loss));
    }
    // Every run pays a start's price again.
    let price = blocks * design.visit() * (loss + 2.0 * WAITING_COST)
        + design.price(point) * horizon / steps_to_repay;
    let chance = chance_to_fit(design.outlook, point);
    let is_worthwhile = chance * gain > LEAST_IMPROVEMENT.between(point, leader);
    if is_worthwhile { chance * (horizon * gain - price) - (1.0 - chance) * cost } else { -1.0 }
}

/// The mean of `max(0, level - X)`, for a log-normal `X` with this median and this sd of its log.
fn mean_shortfall(median: f64, deviation: f64, level: f64) -> f64 {
    let z = (level / median).ln() / deviation.max(1e-9);
    level * normal_below(z)
        - median * (deviation * deviation / 2.0).exp() * normal_below(z - deviation)
}
