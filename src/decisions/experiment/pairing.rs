//! Which two configurations the next block compares: a trial within the budget for losses, or a control.

use super::constants::{
    GAINS_AT_RISK, LEAST_SHIFT, LOSS_BUDGET, MOST_UNCONFIRMED, PRICE_AT_RISK, RISK_SDS,
};
use super::design::{self, Design, Outlook};
use super::space::Point;
use super::{Experiment, search};
use crate::types::options::PowerControl;

/// Below this share of the steps in the leader, the run alternates between it and the user's own configuration.
const MOSTLY_TUNED: f64 = 0.75;

pub struct Pairing {
    /// `None` if no block is due.
    pub pair: Option<[Point; 2]>,
    /// The point that is most worth a trial. It waits if a control block comes first.
    pub challenger: Option<Point>,
    pub is_exploring: bool,
}

impl Experiment {
    pub(super) fn pairing(&self, design: &Design) -> Pairing {
        let stake = self.stakes(design);
        let (untried, challenger) =
            (self.untried_limit(design), search::challenger(design, &stake));
        let pair = match untried {
            Some(point) => Some([point.at_found(), point]),
            None => self.pair_to_compare(design, challenger, stake),
        };
        Pairing { pair, challenger, is_exploring: challenger.or(untried).is_some() }
    }

    /// The point that most of the steps ahead are to be taken in.
    pub(super) fn wanted(&self, design: &Design) -> Point {
        if design.duty >= 0.5 { self.held(design.leader) } else { Point::OWN }
    }

    /// The next limit of a sweep.
    fn untried_limit(&self, design: &Design) -> Option<Point> {
        let mut limits = (1..self.space.limits.len()).map(|limit| design.leader.at_limit(limit));
        let is_untried = |point: &Point| !design.outlook.surface.tried.contains(point);
        limits
            .find(|point| self.tries_every_limit && self.space.allows(*point) && is_untried(point))
    }

    /// The two points of the next block, if there is to be one now. A `challenger` is the second.
    fn pair_to_compare(
        &self,
        design: &Design,
        challenger: Option<Point>,
        stake: impl Fn(Point) -> f64,
    ) -> Option<[Point; 2]> {
        let (leader, held) = (design.leader, self.held(design.leader));
        let is_due = self.is_control_due(design, challenger.is_some());
        let is_mostly_tuned = design.duty >= MOSTLY_TUNED;
        // Where the run often trains as the user would anyway, one block serves both to try and to control.
        let is_control_cheap = design.least_gap == 0.0 && (design.gap == 0.0 || !is_mostly_tuned);
        let control = Some([Point::OWN, held]).filter(|_| held != Point::OWN);
        match challenger {
            _ if self.evidence.is_guess && control.is_some() => control,
            Some(point) if (is_due && is_control_cheap) || leader == Point::OWN => {
                Some([Point::OWN, point])
            }
            _ if is_due && control.is_some() => control,
            Some(point) if is_mostly_tuned || held != leader || !leader.has_own_values() => {
                Some([leader, point])
            }
            _ if is_due => {
                let rival = search::best_rival(design).filter(|&point| stake(point) < 1.0);
                rival.map(|point| [Point::OWN, point])
            }
            _ => None,
        }
    }

    /// Whether it is time for a control block: by the plan, or because the last one may no longer hold.
    fn is_control_due(&self, design: &Design, has_challenger: bool) -> bool {
        let (steps, surface, held) =
            (self.steps(), design.outlook.surface, self.held(design.leader));
        let (since, shortest_gap) = (self.blocks.since_control(steps), design.gap / 3.0);
        let has_shifted =
            self.account.shift > LEAST_SHIFT && since.is_none_or(|since| since > shortest_gap);
        let noise = surface.noise.at(design.visit()).0.sqrt();
        let is_unconfirmed = surface.unconfirmed(held) > MOST_UNCONFIRMED + 2.0 * noise
            && (!has_challenger || since.unwrap_or(steps) > shortest_gap);
        (self.mode == PowerControl::Tune || held != Point::OWN)
            && (self.blocks.until_control(steps, design.gap) <= 0.0
                || self.change.is_suspicious()
                || design.unverified_room(self.wanted(design)) < design.visit()
                || has_shifted
                || is_unconfirmed)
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
