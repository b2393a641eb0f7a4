//! The next stage of the experiment: which configuration to train in, how long a visit is, and how
//! often a control block comes. Lengths are in steps, and costs in those of an untuned step.

use super::account::Estimate;
use super::constants::{
    CAUTION_SDS, CONTROL_COST, LEAST_CONTROL_SHARE, LONGEST_BLOCK_SHARE, LONGEST_GAP,
    LONGEST_GAP_SHARE, MOST_CONTROL_SHARE, PLAIN_SDS, UNSEEN_LOSS, VISIT_WINDOWS, WANTED_SD,
};
use super::effect::Effect;
use super::lowest;
use super::objective::{self, Objective};
use super::slowdown::Allowance;
use super::space::{Point, Space};
use super::starts::Starts;
use super::surface::Surface;
use crate::decisions::windows::Sizing;
use crate::types::units::Seconds;

/// All that a stage is planned from.
#[derive(Clone, Copy)]
pub struct Outlook<'a> {
    pub surface: &'a Surface,
    pub space: &'a Space,
    pub starts: &'a Starts,
    pub account: &'a Estimate,
    /// The time of other work that has had the steps' limit. Then its share, as expected of this run and in the last one.
    pub other_work: Seconds,
    pub other_share: f64,
    pub earlier_other_share: f64,
    pub objective: Objective,
    pub steps: f64,
    pub steps_ahead: f64,
    /// The same, but never more than the run's plan has.
    pub steps_to_repay: f64,
    /// The runs that the stored windows come from, with this one.
    pub runs: f64,
    /// In the user's own configuration.
    pub step_time: Seconds,
    /// Of the windows in the leading configuration, and in the user's own.
    pub sizing: Sizing,
    pub own_sizing: Sizing,
}

pub struct Design<'a> {
    pub outlook: Outlook<'a>,
    /// The configuration to train in.
    pub leader: Point,
    /// The share of the steps to take in it. The others are in the user's own.
    pub duty: f64,
    pub visit_windows: usize,
    /// The steps between the end of one control block and the start of the next.
    pub gap: f64,
    /// The part of that which only spares a plain gain.
    pub least_gap: f64,
    /// The variance of a comparison times the steps of a visit. Over the steps in the user's own
    /// configuration, it gives the variance of the log saving.
    variance_steps: f64,
    control_share: f64,
}

impl<'a> Design<'a> {
    pub fn new(outlook: Outlook<'a>) -> Design<'a> {
        let Outlook {
            surface, space, objective, steps, steps_ahead, runs, sizing, step_time, ..
        } = outlook;
        let unbounded =
            Objective { max_slowdown: None, ..objective }.best(surface, space, outlook.other_share);
        let variance_steps =
            |windows: usize| surface.noise.at(sizing.profiled(windows)).0 * sizing.visit(windows);
        let wanted_share =
            |windows| variance_steps(windows) / (WANTED_SD.powi(2) * (steps + steps_ahead) * runs);
        let unseen_loss =
            1.0 - 1.0 / objective.cost(surface, surface.effect_at_full_load(unbounded));
        let gap_share = LONGEST_GAP_SHARE.min(UNSEEN_LOSS / unseen_loss.max(1e-9));
        let faded_gap = sizing.visit(sizing.fewest_windows) / LEAST_CONTROL_SHARE;
        let longest_gap = (gap_share * steps * runs).min(faded_gap.max(LONGEST_GAP / step_time));

        let fits = |&windows: &usize| {
            windows == sizing.fewest_windows
                || (windows > sizing.fewest_windows
                    && 2.0 * sizing.visit(windows) <= LONGEST_BLOCK_SHARE * steps)
        };
        let share = |windows| {
            wanted_share(windows)
                .max(sizing.visit(windows) / (longest_gap + 2.0 * sizing.visit(windows)))
        };
        let visit_windows =
            lowest(VISIT_WINDOWS.into_iter().filter(fits), share).unwrap_or(sizing.fewest_windows);
        let most_share = CONTROL_COST / gain_of_values(outlook, unbounded, PLAIN_SDS).max(1e-9);
        let mut design = Design {
            outlook,
            leader: Point::OWN,
            duty: 0.0,
            visit_windows,
            gap: 0.0,
            least_gap: 0.0,
            variance_steps: variance_steps(visit_windows),
            control_share: share(visit_windows).min(MOST_CONTROL_SHARE).min(most_share),
        };
        design.choose_leader();
        let (duty, visit) = (design.duty, design.visit());
        let own_visit = outlook.own_sizing.visit(design.visit_windows).min(visit);
        design.least_gap = (own_visit / most_share - 2.0 * visit).max(0.0);
        let gap = match design.leader {
            // There is no saving to measure, but the job may change.
            Point::OWN => 2.0 * LONGEST_GAP_SHARE * steps * runs + 4.0 * visit,
            _ => (own_visit / duty.min(1.0 - duty).max(1e-6) - 2.0 * visit).max(0.0),
        };
        // Back to back, the windows also show the noise over longer spans.
        design.gap = if gap < visit { 0.0 } else { gap };
        design
    }

    pub fn visit(&self) -> f64 {
        self.outlook.sizing.visit(self.visit_windows)
    }

    /// The cost of a step ahead if this point leads. `shift` is added to its log time.
    pub fn cost(&self, point: Point, shift: f64) -> f64 {
        let share = self.duty_at(point, shift) / (1.0 - self.control_share);
        1.0 + share
            * (self.outlook.objective.cost(self.outlook.surface, self.effect(point, shift)) - 1.0)
    }

    /// What starting `point` is expected to cost.
    pub fn price(&self, point: Point) -> f64 {
        self.outlook.starts.price(self.outlook.space, point) / self.outlook.step_time
    }

    fn choose_leader(&mut self) {
        let Outlook { surface, space, objective, steps_to_repay, .. } = self.outlook;
        self.leader = objective::best_tried(surface, space, |point| {
            let caution = CAUTION_SDS * objective.deviation(surface, point, Point::OWN);
            self.cost(point, caution)
                + objective::least_gain(point)
                + self.price(point) / steps_to_repay
        });
        self.duty = self.duty_at(self.leader, 0.0);
    }

    fn effect(&self, point: Point, shift: f64) -> Effect {
        let effect = objective::overall(self.outlook.surface, point, self.outlook.other_share);
        Effect { log_time: effect.log_time + shift, ..effect }
    }

    /// The steps at `point` that the bound on the slowdown leaves room for.
    pub fn room(&self, point: Point) -> f64 {
        let surface = self.outlook.surface;
        let log_time =
            surface.effect(point).log_time + surface.variances(point, Point::OWN).0.sqrt();
        let allowance = self.allowance(point, log_time, self.price(point));
        allowance.map_or(f64::INFINITY, |left| left.steps(log_time, self.price(point)))
    }

    /// The same before the next control block, should the job have become a full load.
    pub fn unverified_room(&self, point: Point) -> f64 {
        let log_time = self.outlook.surface.effect_at_full_load(point).log_time;
        let allowance = self.allowance(point, log_time, self.price(point));
        allowance.map_or(f64::INFINITY, |left| left.unverified_steps(log_time))
    }

    /// The steps that the run may rest at `point`, by both.
    pub fn room_to_rest(&self, point: Point) -> f64 {
        self.room(point).min(self.unverified_room(point))
    }

    /// Whether the bound leaves room for a visit to each.
    pub fn has_room_for(&self, [base, other]: [Point; 2]) -> bool {
        self.room(base).min(self.room(other))
            >= self.visit() * (1.0 + f64::from(base != Point::OWN))
    }

    /// The largest share of the steps ahead at `point` that keeps the account within the bound.
    fn duty_at(&self, point: Point, shift: f64) -> f64 {
        let Outlook { surface, objective, steps, steps_ahead, sizing, .. } = self.outlook;
        let most = 1.0 - self.control_share;
        let Some(log_time) = objective.max_slowdown.map(|_| self.effect(point, shift).log_time)
        else {
            return most;
        };
        let ahead = steps_ahead.min(2.0 * steps).max(steps / 20.0).max(10.0 * sizing.visit(2));
        let allowance = self.allowance(point, log_time, 0.0);
        let (on_other, sd) = surface.effect_on_other_work(point);
        let due = self.other_work_due() * f64::from(surface.slows_other_work_more(point));
        match allowance {
            Some(left) if left.steps(on_other.log_time + sd, 0.0) < due => 0.0,
            Some(left) => left.duty(log_time, ahead, self.variance_steps, most),
            None => most,
        }
    }

    /// The other work that the last run had and this one has not had yet. It may all come at once, as at the end.
    fn other_work_due(&self) -> f64 {
        let Outlook { other_work, steps, steps_to_repay, step_time, .. } = self.outlook;
        let share = self.outlook.earlier_other_share;
        (steps + steps_to_repay) * share / (1.0 - share).max(0.01) - other_work / step_time
    }

    /// `None` if steps at `point` are free of any bound: the user's own, and quicker values with no `price` to pay.
    fn allowance(&self, point: Point, log_time: f64, price: f64) -> Option<Allowance> {
        let Outlook { objective, account, step_time, .. } = self.outlook;
        let is_quicker = log_time < 0.0 && !point.has_own_values() && price == 0.0;
        let bound = objective.max_slowdown.filter(|_| point != Point::OWN && !is_quicker)?;
        Some(Allowance::new(bound, account, step_time))
    }
}

/// The share of the cost that the values at `point` save, less this many sd.
pub fn gain_of_values(Outlook { surface, objective, .. }: Outlook, point: Point, sds: f64) -> f64 {
    let deviation = objective.deviation(surface, point.at_found(), Point::OWN);
    (1.0 - objective.cost(surface, surface.effect(point.at_found())) * (sds * deviation).exp())
        .max(0.0)
}
