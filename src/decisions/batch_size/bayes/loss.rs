//! The posterior of what each batch size loses on a fixed schedule.
//!
//! A size that needs more epochs to reach a metric ends lower on a schedule of the same length. So the loss is
//! modelled by the curve of the log epochs to a target, with the tolerance standing for a fixed rise of it.

use super::axis::Axis;
use super::epochs::priors;
use super::mixture::Mixture;
use crate::decisions::batch_size::constants::{
    AGEING_VARIANCE, CENSORED_BY_LUCK, CLIFF_CHANCE, EDGE, LOG_EPOCHS_OF_TOLERANCE,
};
use crate::decisions::gaussian::{Gaussian, normal_below};

/// A size's mean loss and the sd of that, both over the tolerance.
pub struct Reading {
    pub size: usize,
    pub loss: f64,
    pub sd: f64,
    /// The runs since the latest that it rests on.
    pub age: usize,
}

pub struct Loss {
    curve: Mixture,
    start: usize,
    /// The sd of a run's loss, over the tolerance.
    spread: f64,
    /// The log epochs that the tolerance stands for.
    slack: f64,
    /// By size, whether it lies beyond one that has clearly lost more than the tolerance.
    is_past_a_cliff: Vec<bool>,
}

impl Loss {
    /// `readings` begin with the starting size's own. `steps` are those of a run at that size, and `settled` is
    /// the share of the schedule after which its metric has hardly moved.
    pub fn fit(
        axis: &Axis,
        readings: &[Reading],
        spread: f64,
        steps: Option<usize>,
        settled: f64,
    ) -> Loss {
        let slack = LOG_EPOCHS_OF_TOLERANCE.max(-settled.ln());
        let rise = |loss| rise(loss, slack);
        let learn = |posterior: &mut Gaussian| {
            let observe = |one: &Reading| {
                let noise = (rise(one.loss + one.sd) - rise(one.loss - one.sd)).powi(2) / 4.0
                    + AGEING_VARIANCE * one.age as f64;
                // A size that has broken down says little of its neighbours.
                let broken = if one.loss > 1.0 { CLIFF_CHANCE } else { 0.0 };
                let ways = [(1.0 - broken, 0.0, noise), (broken, 1.0, noise + 1.0)];
                Some(posterior.observe_either(axis.index_of(one.size)?, rise(one.loss), &ways))
            };
            readings.iter().filter_map(observe).sum()
        };
        let start = axis.offsets.iter().position(|&offset| offset == 0.0).unwrap_or(0);
        let broken = readings.iter().filter(|one| one.loss - 2.0 * one.sd > 1.0);
        let cliffs = Vec::from_iter(broken.filter_map(|one| axis.index_of(one.size)));
        let is_past = |(&size, offset): (&usize, &f64)| {
            readings.iter().all(|one| one.size != size)
                && cliffs.iter().any(|&cliff| offset / axis.offsets[cliff] > 1.0)
        };
        let is_past_a_cliff = axis.sizes.iter().zip(&axis.offsets).map(is_past).collect();
        Loss {
            curve: Mixture::fit(priors(axis, 0.0, steps), learn),
            start,
            spread,
            slack,
            is_past_a_cliff,
        }
    }

    /// The probability that a run ends within the tolerance.
    pub fn chance_within(&self, index: usize) -> f64 {
        self.chance_below(index, 1.0, self.spread)
    }

    /// The probability that it does so clearly.
    pub fn chance_well_within(&self, index: usize) -> f64 {
        self.chance_below(index, EDGE, self.spread)
    }

    /// The probability that the size's mean loss is below this share of the tolerance, give or take `spread`.
    pub fn chance_below(&self, index: usize, share: f64, spread: f64) -> f64 {
        if index == self.start {
            return 1.0;
        }
        let rise = |loss| rise(loss, self.slack);
        let noise = (rise(share) - rise(share - spread)).powi(2);
        let doubt = if self.is_past_a_cliff[index] { CENSORED_BY_LUCK } else { 1.0 };
        doubt
            * self.curve.expect(|posterior| {
                let mean = posterior.mean(index) - posterior.mean(self.start);
                let variance = posterior.variance_between(index, self.start) + noise;
                normal_below((rise(share) - mean) / variance.sqrt().max(1e-9))
            })
    }
}

/// The log epochs that a loss stands for. A learning curve is steeper further from its end.
fn rise(loss: f64, slack: f64) -> f64 {
    slack * loss.asinh() / 1_f64.asinh()
}
