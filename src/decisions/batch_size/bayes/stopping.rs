//! Optimal stopping: ends a run once a fresh one at the best size is expected to be cheaper.

use super::forecast::Forecaster;
use super::mixture::Mixture;
use crate::decisions::batch_size::constants::{
    BIN_GROWTH, LIKELIHOOD_FLOOR, MISLEADING_SD, NEVER_CHANCE, TAIL_SD, TAIL_WEIGHT,
    WORTH_OF_FINISHING,
};
use crate::decisions::batch_size::progress::Standing;
use crate::decisions::gaussian::normal_below;

#[derive(Clone, Debug)]
pub struct OptimalStopping {
    /// The predictive distribution of the run's epochs, as each bin's upper end and probability.
    /// The last bin is for never.
    chances: Vec<(f64, f64)>,
    forecaster: Option<Forecaster>,
}

#[derive(Clone, Copy, Debug)]
pub struct Payoff {
    /// The expected cost of the epochs of a run at the best size.
    pub fresh_run: f64,
    /// What that run would cost besides.
    pub overhead: f64,
    /// The runs that would gain, if this one showed its size to be cheaper.
    pub later_runs: f64,
}

impl Payoff {
    pub fn worth_of_finishing(self, whole_cost: f64) -> f64 {
        self.overhead
            + self.fresh_run * WORTH_OF_FINISHING
            + self.later_runs * (self.fresh_run - whole_cost).max(0.0)
    }
}

impl OptimalStopping {
    pub fn new(
        epochs: &Mixture,
        index: usize,
        run_variance: f64,
        max_epochs: usize,
        forecaster: Option<Forecaster>,
    ) -> OptimalStopping {
        let centre = epochs.mean(index);
        let forecasts: Vec<(f64, f64, f64)> = (epochs.components.iter())
            .map(|(weight, posterior)| {
                (
                    weight * (1.0 - TAIL_WEIGHT),
                    posterior.mean(index),
                    (posterior.variance(index) + run_variance).sqrt(),
                )
            })
            .chain([(TAIL_WEIGHT, centre, TAIL_SD)])
            .collect();
        let within = |epochs: usize| {
            let bound = (epochs as f64 + 0.5).ln();
            forecasts
                .iter()
                .map(|(weight, mean, deviation)| weight * normal_below((bound - mean) / deviation))
                .sum::<f64>()
        };
        let grow = |&epochs: &usize| {
            (epochs < max_epochs)
                .then(|| ((epochs as f64 * BIN_GROWTH) as usize).max(epochs + 1).min(max_epochs))
        };
        let (mut chances, mut so_far) = (Vec::new(), 0.0);
        for epochs in std::iter::successors(Some(1), grow) {
            let total = within(epochs);
            chances.push((epochs as f64, (total - so_far).max(0.0)));
            so_far = total;
        }
        chances.push((1.5 * max_epochs as f64 + 1.0, (1.0 - so_far).max(0.0) + NEVER_CHANCE));
        OptimalStopping { chances, forecaster }
    }

    /// A run goes on if there is any number of further epochs that is worth its expected cost.
    pub fn is_hopeless(&self, now: &Standing, payoff: Payoff) -> bool {
        let forecast = self.forecaster.as_ref().and_then(|one| one.forecast(&now.curve));
        let likelihood = |epochs: f64| {
            forecast.map_or(1.0, |(mean, variance)| {
                let gap = (epochs.ln() - mean).powi(2);
                LIKELIHOOD_FLOOR * (-0.5 * gap / MISLEADING_SD.powi(2)).exp()
                    + (-0.5 * gap / variance).exp()
            })
        };
        let ahead = self.chances.iter().filter(|entry| entry.0 > now.epochs);
        let ahead =
            Vec::from_iter(ahead.map(|&(epochs, chance)| (epochs, chance * likelihood(epochs))));
        let mut going: f64 = ahead.iter().map(|entry| entry.1).sum();
        let (mut balance, mut at) = (0.0, now.epochs);
        for &(epochs, chance) in &ahead[..ahead.len().saturating_sub(1)] {
            balance += chance * payoff.worth_of_finishing(epochs * now.epoch_cost)
                - going * (epochs - at) * now.epoch_cost;
            if balance >= 0.0 {
                return false;
            }
            (going, at) = (going - chance, epochs);
        }
        true
    }
}
