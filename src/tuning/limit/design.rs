//! The next stage of the experiment: which limit to train at, which to try, how long a visit is, and
//! how often a control block comes. Lengths are in steps.

use super::account::Estimate;
use super::constants::{
    BOUND_SDS, CAUTION_SDS, LEAST_CONTROL_SHARE, LEAST_GAIN, LEAST_IMPROVEMENT,
    LONGEST_BLOCK_SHARE, LONGEST_GAP, LONGEST_GAP_SHARE, LONGEST_STRIDE, LOOKAHEAD_BLOCKS,
    UNSEEN_LOSS, VISIT_WINDOWS, WAITING_COST, WANTED_SD,
};
use super::curve::Curve;
use crate::tuning::blocks::effect::Effect;
use crate::tuning::blocks::lowest;
use crate::tuning::gaussian::mean_positive_part;
use crate::tuning::windows::Sizing;
use crate::types::record::RunRecord;
use crate::types::units::{Seconds, Watts};

/// The shares of the steps at a lower limit that a bound on the slowdown is planned among.
const DUTIES: usize = 40;

#[derive(Clone, Copy, Debug)]
pub struct Objective {
    /// 1 under a bound on the slowdown.
    pub eta: f64,
    pub top_power: Watts,
    pub max_slowdown: Option<f64>,
}

impl Objective {
    pub fn of(run: &RunRecord) -> Objective {
        let eta = if run.max_slowdown.is_some() { 1.0 } else { run.eta };
        Objective {
            eta,
            top_power: run.top_power.unwrap_or_default(),
            max_slowdown: run.max_slowdown,
        }
    }

    /// The share of the cost at the limit found that is energy.
    pub fn energy_share(&self, curve: &Curve) -> f64 {
        let energy = curve.found_draw * self.eta;
        energy / (energy + self.top_power * (1.0 - self.eta))
    }

    /// As a ratio to the cost at the limit found.
    pub fn cost(&self, curve: &Curve, effect: Effect) -> f64 {
        let share = self.energy_share(curve);
        share * effect.energy() + (1.0 - share) * effect.log_time.exp()
    }

    /// The sd of the log cost at one limit against another.
    pub fn deviation(&self, curve: &Curve, limit: usize, against: usize) -> f64 {
        let (time, draw) = curve.variances(limit, against);
        (time + self.energy_share(curve).powi(2) * draw).sqrt()
    }

    /// The best limit to hold for a whole run, among those down to the lowest that has been tried.
    /// `other_share` is the part of the GPU's work that is not steps.
    pub fn best_limit(&self, curve: &Curve, other_share: f64) -> usize {
        let is_allowed = |&limit: &usize| {
            let slowdown = overall(curve, limit, other_share).log_time.exp();
            self.max_slowdown.is_none_or(|bound| slowdown <= bound)
        };
        let score = |limit| {
            self.cautious(curve, limit, self.cost(curve, overall(curve, limit, other_share)))
        };
        lowest(within_tried(curve).filter(is_allowed), score).unwrap_or(0)
    }

    /// A gain has to be beyond the noise, and worth moving the limit for.
    fn cautious(&self, curve: &Curve, limit: usize, cost: f64) -> f64 {
        cost * (1.0 + CAUTION_SDS * self.deviation(curve, limit, 0))
            + LEAST_GAIN * f64::from(limit > 0)
    }
}

/// How far the run has come, and how far it is likely to go.
#[derive(Clone, Copy)]
pub struct Outlook {
    pub steps: f64,
    pub steps_ahead: f64,
    /// The runs that the stored windows come from, with this one.
    pub runs: f64,
    pub step_time: Seconds,
    pub sizing: Sizing,
}

pub struct Design {
    /// The limit to train at.
    pub leader: usize,
    /// The share of the steps to take at it. The others are at the limit found.
    pub duty: f64,
    pub visit_windows: usize,
    /// The steps between the end of one control block and the start of the next.
    pub gap: f64,
    /// The share of the steps at the limit found that the noise calls for.
    pub wanted_share: f64,
    /// A limit that is worth comparing with the leader.
    pub challenger: Option<usize>,
}

struct Planner<'a> {
    curve: &'a Curve,
    objective: Objective,
    outlook: Outlook,
    account: &'a Estimate,
    other_share: f64,
    /// The variance of a comparison times the steps of a visit. Over the steps at the limit found, it
    /// gives the variance of the log saving.
    variance_steps: f64,
    control_share: f64,
}

impl Design {
    pub fn new(
        curve: &Curve,
        objective: Objective,
        outlook: Outlook,
        account: &Estimate,
    ) -> Design {
        let Outlook { steps, steps_ahead, runs, sizing, step_time } = outlook;
        let other_share = other_share(account);
        let variance_steps = |windows: usize| {
            curve.posterior.noise.at(sizing.profiled(windows)).0 * sizing.visit(windows)
        };
        let wanted_share =
            |windows| variance_steps(windows) / (WANTED_SD.powi(2) * (steps + steps_ahead) * runs);
        let unbounded =
            Objective { max_slowdown: None, ..objective }.best_limit(curve, other_share);
        let unseen_loss = 1.0 - 1.0 / objective.cost(curve, curve.effect_at_full_load(unbounded));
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
        let lengths = || VISIT_WINDOWS.into_iter().filter(fits);
        let mut visit_windows = lowest(lengths(), share).unwrap_or(sizing.fewest_windows);
        let mut planner = Planner {
            curve,
            objective,
            outlook,
            account,
            other_share,
            variance_steps: variance_steps(visit_windows),
            control_share: share(visit_windows).min(0.5),
        };
        let mut leader = planner.leader();
        // Where the bound calls for more control steps than that, they may as well be the most exact.
        if planner.duty(leader, 0.0) < 1.0 - planner.control_share - 1.0 / DUTIES as f64 {
            visit_windows = lowest(lengths(), variance_steps).unwrap_or(visit_windows);
            planner.variance_steps = variance_steps(visit_windows);
            leader = planner.leader();
        }
        let (duty, visit) = (planner.duty(leader, 0.0), sizing.visit(visit_windows));
        let gap = match leader {
            // There is no saving to measure, but the job may change.
            0 => 2.0 * LONGEST_GAP_SHARE * steps * runs + 4.0 * visit,
            _ => visit / duty.min(1.0 - duty).max(1e-6) - 2.0 * visit,
        };
        let challenger = planner.challenger(leader, visit_windows);
        Design {
            leader,
            duty,
            visit_windows,
            gap,
            wanted_share: wanted_share(visit_windows),
            challenger,
        }
    }
}

impl Planner<'_> {
    fn effect(&self, limit: usize, shift: f64) -> Effect {
        let effect = overall(self.curve, limit, self.other_share);
        Effect { log_time: effect.log_time + shift, ..effect }
    }

    /// The largest share of the steps ahead at `limit` that keeps the account within the bound:
    /// extra time + BOUND_SDS * its sd <= (bound - 1) * untuned time. `shift` is added to the log time.
    fn duty(&self, limit: usize, shift: f64) -> f64 {
        let most = 1.0 - self.control_share;
        let Some(bound) = self.objective.max_slowdown.filter(|_| limit > 0) else { return most };
        let Outlook { steps, steps_ahead, step_time, .. } = self.outlook;
        let ahead =
            steps_ahead.min(steps / 2.0).max(steps / 20.0).max(10.0 * self.outlook.sizing.visit(2));
        let time_ahead = ahead * step_time.0;
        let allowed =
            bound * self.account.untuned[0] - self.account.actual[0] + (bound - 1.0) * time_ahead;
        let slowdown = self.effect(limit, shift).log_time.exp_m1();
        let keeps_bound = |&duty: &f64| {
            let variance =
                (duty * time_ahead).powi(2) * self.variance_steps / (duty.min(1.0 - duty) * ahead);
            duty * slowdown * time_ahead + BOUND_SDS * (self.account.variance[0] + variance).sqrt()
                <= allowed
        };
        (1..=DUTIES)
            .rev()
            .map(|part| most * part as f64 / DUTIES as f64)
            .find(keeps_bound)
            .unwrap_or(0.0)
    }

    /// The cost of the steps ahead if this limit leads, as a ratio to that at the limit found.
    fn cost(&self, limit: usize, shift: f64) -> f64 {
        let share = self.duty(limit, shift) / (1.0 - self.control_share);
        1.0 + share * (self.objective.cost(self.curve, self.effect(limit, shift)) - 1.0)
    }

    fn leader(&self) -> usize {
        let score = |limit| {
            let caution = CAUTION_SDS * self.objective.deviation(self.curve, limit, 0);
            self.cost(limit, caution) + LEAST_GAIN * f64::from(limit > 0)
        };
        lowest(within_tried(self.curve), score).unwrap_or(0)
    }

    /// The limit with the largest knowledge gradient, net of what trying it costs.
    fn challenger(&self, leader: usize, visit_windows: usize) -> Option<usize> {
        let Outlook { steps, steps_ahead, runs, sizing, .. } = self.outlook;
        let horizon = steps_ahead + (runs - 1.0) * (steps + steps_ahead);
        let noise =
            self.curve.posterior.noise.at(sizing.profiled(visit_windows)).0 / LOOKAHEAD_BLOCKS;
        let leader_cost = self.cost(leader, 0.0);
        let net_value = |limit: usize| {
            let deviation = self.objective.deviation(self.curve, limit, leader);
            // The sd of the change in the posterior mean that the blocks would bring.
            let learnt = deviation.powi(2) / (deviation.powi(2) + noise).sqrt();
            let gain = leader_cost - self.cost(limit, 0.0);
            let spread = (self.cost(limit, learnt) - self.cost(limit, -learnt)).abs() / 2.0;
            let improvement = mean_positive_part(gain, spread);
            let price = LOOKAHEAD_BLOCKS
                * sizing.visit(visit_windows)
                * ((-gain).max(0.0) + 2.0 * WAITING_COST);
            if improvement > LEAST_IMPROVEMENT { horizon * improvement - price } else { -1.0 }
        };
        let best = lowest(within_stride(self.curve).filter(|&limit| limit != leader), |limit| {
            -net_value(limit)
        });
        best.filter(|&limit| net_value(limit) > 0.0)
    }
}

pub fn other_share(account: &Estimate) -> f64 {
    (account.other_work.0 / account.actual[0].max(1e-9)).clamp(0.0, 1.0)
}

/// On the steps and the GPU's other work together.
fn overall(curve: &Curve, limit: usize, other_share: f64) -> Effect {
    let (steps, (other, _)) = (curve.effect(limit), curve.effect_on_other_work(limit));
    let mix = |steps: f64, other: f64| steps + other_share * (other - steps);
    Effect {
        log_time: mix(steps.log_time, other.log_time),
        log_draw: mix(steps.log_draw, other.log_draw),
    }
}

fn within_tried(curve: &Curve) -> impl Iterator<Item = usize> {
    0..=curve.is_tried().iter().rposition(|&is_tried| is_tried).unwrap_or(0)
}

/// The lower limits that may be tried. The next one down always may, however far it is.
pub fn within_stride(curve: &Curve) -> impl Iterator<Item = usize> {
    let frontier = curve.frontier();
    let is_near = move |&limit: &usize| {
        curve.limits[limit - 1] >= frontier
            || (frontier / curve.limits[limit]).ln() <= LONGEST_STRIDE
    };
    (1..curve.limits.len()).filter(is_near)
}
