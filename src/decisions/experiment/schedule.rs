//! What the steps that come next are for, within the budget for losses and the bound on the slowdown.

use super::blocks::Visit;
use super::constants::{
    BELIEVED, CHAIN_SDS, GAINS_AT_RISK, LEAST_SHIFT, LOSS_BUDGET, MOST_UNCONFIRMED, PRICE_AT_RISK,
    REFUTING_SDS, RISK_SDS, SURVEY_SHARE,
};
use super::design::{self, Design, Outlook};
use super::space::Point;
use super::{Experiment, noise, search};
use crate::decisions::action::Actions;
use crate::decisions::windows::Sizing;
use crate::types::options::PowerControl;
use crate::types::units::Seconds;

/// Under a bound, the account is looked at after this long, or after a tenth of the run if that is longer.
const CHECK_PERIOD: Seconds = Seconds(5.0);
/// A run is planned as if it had at least this many visits.
const SHORTEST_RUN: f64 = 30.0;
/// A brief window has this share of the usual length.
const BRIEF_SHARE: f64 = 0.3;

#[derive(Clone, Copy, Debug)]
pub enum Task {
    Visit(Visit),
    /// Steps with no window. `None` is for as long as they go on.
    Rest(Point, Option<usize>),
}

/// Where the loop is.
#[derive(Clone, Copy)]
pub struct Place {
    /// In the user's own configuration.
    pub step_time: Seconds,
    /// Of the windows in the configuration that the run rests in, and in the user's own.
    pub sizing: Sizing,
    pub own_sizing: Sizing,
    /// The steps of this epoch that windows may use, and those of them that are still to come.
    pub epoch_steps: usize,
    pub steps_left: usize,
    /// Until the run's end, if that is known, and whether that is the loop's own length.
    pub planned_steps: Option<(f64, bool)>,
}

impl Place {
    /// The steps to plan for, after `done`. The user may leave before a mere maximum, so that is
    /// believed only up to a few times the past.
    fn steps_ahead(&self, done: f64, times_the_past: f64) -> f64 {
        let past = done + self.shortest_run();
        match self.planned_steps {
            Some((planned, true)) => planned,
            Some((planned, false)) => planned.min(times_the_past * past),
            None => 1.5 * past,
        }
    }

    fn shortest_run(&self) -> f64 {
        SHORTEST_RUN * self.sizing.visit(self.sizing.fewest_windows)
    }

    /// A block that can fit in an epoch waits for one, since steps differ across an epoch's end.
    fn must_wait(&self, block_steps: f64) -> bool {
        let block_steps = (noise::BLOCK_MARGIN * block_steps) as usize;
        self.steps_left < block_steps && block_steps <= self.epoch_steps
    }
}

/// What is to be done, before it is put in order and given a block.
enum Move {
    Block(Vec<Point>, usize),
    /// The same, where a single window serves for the second point.
    Lopsided([Point; 2], usize),
    /// A part of one window at each point, which is enough to confirm a large gain.
    Brief([Point; 2]),
    /// One more window in the block that has just ended.
    Chain(Point),
    Rest(Option<f64>),
}

/// A plan, and what follows from it for the experiment.
struct Stage {
    plan: Move,
    resting: Point,
    is_exploring: bool,
}

impl Experiment {
    pub fn next(&mut self, place: Place, actions: &mut Actions) -> Task {
        let mut rest = None;
        if self.blocks.queue.is_empty() {
            let Stage { plan, resting, is_exploring } = self.stage(place);
            self.resting = resting;
            match plan {
                Move::Block(points, windows) => self.blocks.begin(points, windows),
                Move::Lopsided(pair, windows) => {
                    self.blocks.begin(pair.into(), windows);
                    self.blocks
                        .queue
                        .iter_mut()
                        .filter(|visit| visit.point == pair[1])
                        .for_each(|visit| visit.windows = 1);
                }
                Move::Brief(pair) => {
                    self.blocks.begin(pair.into(), 1);
                    self.blocks.queue.iter_mut().for_each(|visit| visit.length = BRIEF_SHARE);
                }
                Move::Chain(point) => self.blocks.add(point, 1),
                Move::Rest(steps) => rest = steps.map(|steps| (steps as usize).max(1)),
            }
            if is_exploring {
                self.budget.explored_windows +=
                    self.blocks.queue.iter().map(|visit| visit.windows as f64).sum::<f64>();
            } else {
                self.announce(actions);
            }
        }
        let point = self.blocks.queue.front().map_or(self.resting(), |visit| visit.point);
        match self.starts.steps_due(&self.space, point) {
            0 => self.blocks.queue.pop_front().map_or(Task::Rest(point, rest), Task::Visit),
            first_steps => Task::Rest(point, Some(first_steps)),
        }
    }

    fn stage(&self, place: Place) -> Stage {
        let (steps, fewest) = (self.steps(), place.sizing.fewest_windows);
        let stay = |plan, resting| Stage { plan, resting, is_exploring: false };
        if !self.wants_windows() {
            return stay(Move::Rest(None), Point::OWN);
        } else if let wait @ Some(_) = self.disturbances.steps_to_wait(steps) {
            return stay(Move::Rest(wait), self.resting);
        }
        let Some(surface) = self
            .evidence
            .surface
            .as_ref()
            .filter(|_| self.space.has_control || self.space.has_choice())
        else {
            return Stage {
                is_exploring: true,
                ..stay(Move::Block(vec![Point::OWN], 2 * fewest - 1), Point::OWN)
            };
        };
        let ahead = place.steps_ahead(
            steps,
            if self.space.has_choice() { BELIEVED.values } else { BELIEVED.limit },
        );
        self.stage_of(
            &Design::new(Outlook {
                surface,
                space: &self.space,
                starts: &self.starts,
                account: &self.account.estimate(surface),
                objective: self.objective,
                steps: steps.max(1.0),
                steps_ahead: ahead.max(place.shortest_run() - steps),
                steps_to_repay: ahead.max(1.0),
                runs: 1.0 + self.evidence.earlier_runs as f64,
                step_time: place.step_time,
                sizing: place.sizing,
                own_sizing: place.own_sizing,
            }),
            place,
        )
    }

    fn stage_of(&self, design: &Design, place: Place) -> Stage {
        let (&Design { leader, duty, visit_windows, .. }, visit) = (design, design.visit());
        let (steps, surface, held) = (self.steps(), design.outlook.surface, self.held(leader));
        let wanted = if duty >= 0.5 { held } else { Point::OWN };
        // Back to back, the windows also show the noise over longer spans.
        let gap = if design.gap < visit { 0.0 } else { design.gap };
        let (since_control, until_control) =
            (self.blocks.since_control(steps), self.blocks.until_control(steps, gap));
        let unverified = design.unverified_room(wanted);
        let has_shifted =
            self.account.shift > LEAST_SHIFT && since_control.is_none_or(|since| since > gap / 3.0);

        let mut limits = (1..self.space.limits.len()).map(|limit| leader.at_limit(limit));
        let untried = limits.find(|point| {
            self.tries_every_limit && self.space.allows(*point) && !surface.tried.contains(point)
        });
        let stake = self.stakes(design);
        let challenger = search::challenger(design, &stake);
        let is_unconfirmed = surface.unconfirmed(held)
            > MOST_UNCONFIRMED + 2.0 * surface.noise.at(visit).0.sqrt()
            && (challenger.is_none() || since_control.unwrap_or(steps) > gap / 3.0);
        let is_due = (self.mode == PowerControl::Tune || held != Point::OWN)
            && (until_control <= 0.0
                || self.change.is_suspicious()
                || unverified < visit
                || has_shifted
                || is_unconfirmed);
        let is_control_cheap = is_due && design.least_gap == 0.0 && (gap == 0.0 || duty < 0.75);
        let pair = match (untried, challenger) {
            (Some(point), _) => Some([point.at_found(), point]),
            _ if self.evidence.is_guess && held != Point::OWN => Some([Point::OWN, held]),
            (_, Some(point)) if is_control_cheap || leader == Point::OWN => {
                Some([Point::OWN, point])
            }
            _ if is_due && held != Point::OWN => Some([Point::OWN, held]),
            (_, Some(point)) if duty >= 0.75 || held != leader || !leader.has_own_values() => {
                Some([leader, point])
            }
            _ if is_due => search::best_rival(design)
                .filter(|&point| stake(point) < 1.0)
                .map(|point| [Point::OWN, point]),
            _ => None,
        };
        let rest_allowed = design.room(wanted).min(unverified);
        let is_affordable = pair.is_none_or(|[a, b]| {
            design.room(a).min(design.room(b)) >= visit * (1.0 + f64::from(a != Point::OWN))
        });
        let may_rest = rest_allowed >= place.sizing.visit(1)
            && (is_affordable || rest_allowed == f64::INFINITY);
        let fallback = Some(wanted.at_found()).filter(|&point| design.room(point) == f64::INFINITY);
        let resting = if may_rest { wanted } else { fallback.unwrap_or(Point::OWN) };
        let resting = if self.evidence.is_guess { Point::OWN } else { resting };
        let stage = |plan| Stage { plan, resting, is_exploring: challenger.or(untried).is_some() };

        let rest = match pair {
            _ if !is_affordable => visit,
            Some([_, point])
                if Some(point) == challenger
                    && self.may_chain(design, point)
                    && !place.must_wait(visit) =>
            {
                return stage(Move::Chain(point));
            }
            Some(_) if place.must_wait(2.0 * visit) => return stage(Move::Rest(None)),
            Some(pair) if Some(pair[1]) == challenger && is_plain(design, pair[1], pair[0]) => {
                return stage(Move::Lopsided(pair, visit_windows));
            }
            Some(pair) if self.evidence.is_guess && !pair[1].has_own_values() => {
                let noise = surface.noise.at(BRIEF_SHARE * place.own_sizing.profiled(1)).0.sqrt();
                let is_clear = pair[1].limit == 0
                    && -surface.effect(pair[1]).log_time > 2.0 * REFUTING_SDS * noise;
                return stage(if is_clear {
                    Move::Brief(pair)
                } else {
                    Move::Lopsided(pair, visit_windows)
                });
            }
            Some(pair) => return stage(Move::Block(pair.into(), visit_windows)),
            None if until_control > 0.0 => until_control,
            None => gap.max(steps / 4.0),
        };
        let rest = match self.objective.max_slowdown {
            Some(_) if resting != wanted => rest.min(visit),
            Some(_) if resting != Point::OWN => {
                rest.min(rest_allowed).min((CHECK_PERIOD / place.step_time).max(steps / 10.0))
            }
            _ => rest.min(steps.max(visit)),
        };
        stage(self.rest_or_survey(design, resting, rest))
    }

    /// Windows in the resting configuration show the pauses among the steps, and a change of pace.
    fn rest_or_survey(&self, design: &Design, resting: Point, rest: f64) -> Move {
        let sizing = design.outlook.sizing;
        let windows = (rest / sizing.visit(1)) as usize;
        let last_timed = self.blocks.last_timed(resting);
        match last_timed.map_or(0.0, |last| last * (1.0 + SURVEY_SHARE) - self.steps()) {
            _ if resting.has_own_values() => Move::Rest(Some(rest)),
            until if until >= design.visit() => Move::Rest(Some(rest.min(until))),
            _ => Move::Block(
                vec![resting],
                windows.clamp(sizing.fewest_windows, 2 * sizing.fewest_windows),
            ),
        }
    }

    /// Whether the visit that has just ended serves to compare other values with the leader's.
    fn may_chain(&self, design: &Design, point: Point) -> bool {
        self.blocks
            .just_visited(self.steps())
            .is_some_and(|last| last != point && is_plain(design, point, last))
    }

    /// Gives the share of what is left of the budget for losses that a visit to a point would risk.
    fn stakes(&self, design: &Design) -> impl Fn(Point) -> f64 {
        let (outlook @ Outlook { surface, steps, steps_ahead, .. }, leader) =
            (design.outlook, design.leader);
        let cost = move |point| self.objective.cost(surface, surface.effect(point));
        let (losses, gains) = self.budget.losses_and_gains(outlook.step_time, cost);
        let gains = gains + outlook.steps_to_repay * design::gain_of_values(outlook, leader, 1.0);
        let has_windows_left = self.budget.has_windows_left(outlook.sizing.visit(1));
        move |point| {
            let deviation = self.objective.deviation(surface, point, Point::OWN);
            let excess = cost(point) * (RISK_SDS.between(point, leader) * deviation).exp() - 1.0;
            let risk = (design.visit() + self.starts.steps_due(&self.space, point) as f64)
                * excess.max(0.0)
                + PRICE_AT_RISK / outlook.runs.sqrt() * design.price(point);
            let budget = LOSS_BUDGET.between(point, leader) * (steps + steps_ahead)
                + GAINS_AT_RISK.between(point, leader) * gains;
            if has_windows_left { risk / (budget - losses).max(1e-9) } else { f64::INFINITY }
        }
    }
}

/// Whether one window at `point`, beside a visit to `other`, settles much of how it differs from the leader.
fn is_plain(design: &Design, point: Point, other: Point) -> bool {
    let Outlook { surface, sizing, .. } = design.outlook;
    let noise = surface.noise.at(sizing.profiled(1)).0 + surface.variances(other, design.leader).0;
    point.levels != design.leader.levels
        && surface.variances(point, design.leader).0 > CHAIN_SDS.powi(2) * noise
}
