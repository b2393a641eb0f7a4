//! Stops a run once starting afresh at the best size is expected to be cheaper than going on.

use super::mixture::Mixture;
use super::pacer::Pacer;
use crate::decide::gaussian::normal_below;
use crate::decide::stopping::Standing;

/// Now and then a run is nothing like its forecast: the chance of that, and its spread in logs.
const SURPRISE: (f64, f64) = (0.06, 0.8);
/// The same for what the metric suggests, as a floor under its likelihood.
const MISLEADING_METRIC: f64 = 0.03;
/// Finishing a run is worth a little more than a fresh one, for what it teaches.
const WORTH_OF_FINISHING: f64 = 1.15;
/// Epochs are counted singly at first, and then in spans that grow by this factor.
const GROWTH: f64 = 1.06;

#[derive(Clone, Debug)]
pub struct Outlook {
    /// The chance that the run needs more epochs than the entry before, and no more than these.
    /// The last entry is for never.
    chances: Vec<(usize, f64)>,
    stakes: Stakes,
    pacer: Option<Pacer>,
}

#[derive(Clone, Copy, Debug)]
pub struct Stakes {
    /// The expected cost of a run at the best size.
    pub fresh_run: f64,
    /// The runs that would gain, if this one showed its size to be cheaper.
    pub later_runs: f64,
}

impl Stakes {
    fn worth_of_finishing(self, whole_cost: f64) -> f64 {
        self.fresh_run * WORTH_OF_FINISHING
            + self.later_runs * (self.fresh_run - whole_cost).max(0.0)
    }
}

impl Outlook {
    pub fn new(
        epochs: &Mixture,
        index: usize,
        spread: f64,
        max_epochs: usize,
        stakes: Stakes,
        pacer: Option<Pacer>,
    ) -> Outlook {
        let centre = epochs.mean(index);
        let forecasts: Vec<(f64, f64, f64)> = (epochs.rivals.iter())
            .map(|(weight, belief)| {
                (
                    weight * (1.0 - SURPRISE.0),
                    belief.mean(index),
                    (belief.variance(index) + spread).sqrt(),
                )
            })
            .chain([(SURPRISE.0, centre, SURPRISE.1)])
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
                .then(|| ((epochs as f64 * GROWTH) as usize).max(epochs + 1).min(max_epochs))
        };
        let (mut chances, mut so_far) = (Vec::new(), 0.0);
        for epochs in std::iter::successors(Some(1), grow) {
            let total = within(epochs);
            chances.push((epochs, (total - so_far).max(0.0)));
            so_far = total;
        }
        chances.push((max_epochs.saturating_add(max_epochs / 2 + 1), (1.0 - so_far).max(0.0)));
        Outlook { chances, stakes, pacer }
    }

    /// A run goes on if there is any number of further epochs that is worth its expected cost.
    pub fn is_hopeless(&self, standing: &Standing, epoch_cost: f64) -> bool {
        let heading =
            self.pacer.as_ref().and_then(|pacer| pacer.heading(standing.curve, standing.epochs));
        let likelihood = |epochs: usize| {
            heading.map_or(1.0, |(mean, variance)| {
                MISLEADING_METRIC + (-0.5 * ((epochs as f64).ln() - mean).powi(2) / variance).exp()
            })
        };
        let ahead = self.chances.iter().filter(|entry| entry.0 > standing.epochs);
        let ahead: Vec<(usize, f64)> =
            ahead.map(|&(epochs, chance)| (epochs, chance * likelihood(epochs))).collect();
        let mut going: f64 = ahead.iter().map(|entry| entry.1).sum();
        let (mut balance, mut at) = (0.0, standing.epochs);
        for &(epochs, chance) in &ahead[..ahead.len().saturating_sub(1)] {
            balance += chance * self.stakes.worth_of_finishing(epochs as f64 * epoch_cost)
                - going * (epochs - at) as f64 * epoch_cost;
            if balance >= 0.0 {
                return false;
            }
            (going, at) = (going - chance, epochs);
        }
        true
    }
}
