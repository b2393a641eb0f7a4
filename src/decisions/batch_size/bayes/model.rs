//! The posterior of each size's cost, and the expected improvement from a trial of one.

use super::axis::Axis;
use super::change;
use super::epoch_cost::EpochCost;
use super::epochs::Epochs;
use super::forecast::Forecaster;
use super::loss::Loss;
use crate::decisions::batch_size::candidates::Candidates;
use crate::decisions::batch_size::constants::{
    LEAST_SAVING, NEGLIGIBLE_PAIR_WEIGHT, PRICE_OF_THE_EDGE, RISK, RUNS_REMEMBERED, SAFE_LOSS,
    STOPPED_SHARE, WASTE_OF_A_DEAR_SIZE, WASTE_OF_A_STOP,
};
use crate::decisions::batch_size::schedule::Schedule;
use crate::decisions::batch_size::trial::{Trial, TrialState};
use crate::decisions::gaussian::{Gaussian, normal_below};

pub struct Model {
    pub axis: Axis,
    pub epoch_cost: EpochCost,
    pub epochs: Epochs,
    pub forecaster: Option<Forecaster>,
    /// On a fixed schedule.
    loss: Option<Loss>,
    /// The epochs between two reports, by size.
    pub report_epochs: Vec<f64>,
    /// What any run costs apart from its epochs.
    pub overhead: f64,
    /// Runs that have ended since the job last changed, by size.
    pub tries: Vec<usize>,
    /// Whether a size has met the goal, and is likely to do so again.
    pub is_proven: Vec<bool>,
}

/// What trying a size in place of the best one would bring, in runs at the best one.
pub struct Prospect {
    pub loss_now: f64,
    pub gain_per_run: f64,
    pub chance_better: f64,
}

impl Model {
    pub fn fit(candidates: &Candidates, schedule: Option<&Schedule>) -> Model {
        let trials = &candidates.trials[candidates.trials.len().saturating_sub(RUNS_REMEMBERED)..];
        let axis = Axis::of(candidates, trials);
        let ended: Vec<&Trial> = trials
            .iter()
            .filter(|trial| !matches!(trial.state, TrialState::Running | TrialState::Probed))
            .collect();
        let ended = change::since_last(&ended);
        let forecaster =
            candidates.job.target.and_then(|target| Forecaster::of(target, ended, candidates.unit));
        let at_size = |size: usize| ended.iter().filter(move |trial| trial.batch_size == size);
        let loss = schedule.map(|schedule| schedule.loss(&axis));
        let is_proven = |(index, &size): (usize, &usize)| match schedule.zip(loss.as_ref()) {
            Some((schedule, loss)) => {
                schedule.has_kept(size) && loss.chance_well_within(index) >= 1.0 - RISK
            }
            None => at_size(size).any(|trial| trial.reached()),
        };
        let sizes = || axis.sizes.iter().copied();
        Model {
            epoch_cost: EpochCost::fit(&axis, trials),
            epochs: match schedule {
                Some(one) => {
                    Epochs::known(&Vec::from_iter(sizes().map(|size| one.epochs_at(size))))
                }
                None => Epochs::fit(&axis, ended, candidates, forecaster.as_ref()),
            },
            forecaster,
            report_epochs: sizes().map(|size| candidates.unit.expected_at(size)).collect(),
            overhead: candidates.overhead(),
            tries: sizes().map(|size| at_size(size).count()).collect(),
            is_proven: axis.sizes.iter().enumerate().map(is_proven).collect(),
            loss,
            axis,
        }
    }

    /// Of the proven sizes, the one with the lowest expected cost.
    pub fn best_proven(&self, sizes: &[usize]) -> Option<usize> {
        let proven = self.indices(sizes).into_iter().filter(|&index| self.is_proven[index]);
        self.cheapest(proven).map(|index| self.axis.sizes[index])
    }

    pub fn indices(&self, sizes: &[usize]) -> Vec<usize> {
        sizes.iter().filter_map(|&size| self.axis.index_of(size)).collect()
    }

    /// The log of a run's mean epochs.
    fn log_epochs(&self, posterior: &Gaussian, index: usize) -> f64 {
        posterior.mean(index) + self.epochs.run_variance[index] / 2.0
    }

    /// The expected cost of the epochs alone.
    pub fn expected_cost(&self, index: usize) -> f64 {
        let epoch = self
            .epoch_cost
            .curve
            .expect(|posterior| (posterior.mean(index) + posterior.variance(index) / 2.0).exp());
        epoch
            * self.epochs.curve.expect(|posterior| {
                (self.log_epochs(posterior, index) + posterior.variance(index) / 2.0).exp()
            })
    }

    /// On a fixed schedule the starting size keeps its place, unless another saves enough to be worth any loss.
    pub fn cheapest(&self, indices: impl Iterator<Item = usize>) -> Option<usize> {
        let handicap = |index: usize| match &self.loss {
            Some(loss) if self.axis.offsets[index] != 0.0 => {
                1.0 / (1.0 - LEAST_SAVING) / loss.chance_within(index).max(0.1)
            }
            _ => 1.0,
        };
        indices
            .map(|index| (index, self.expected_cost(index) * handicap(index)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(index, _)| index)
    }

    pub fn prospect(&self, index: usize, best: usize) -> Prospect {
        let last_epoch = (self.epoch_cost.curve.mean(index)
            - self.epoch_cost.curve.mean(best)
            - self.epochs.curve.mean(best))
        .exp();
        let waste = if self.loss.is_some() { WASTE_OF_A_DEAR_SIZE } else { WASTE_OF_A_STOP };
        let dearest = 1.0 + waste + last_epoch;
        let mut prospect = Prospect { loss_now: 0.0, gain_per_run: 0.0, chance_better: 0.0 };
        for (weight, epochs) in &self.epochs.curve.components {
            let more_epochs = self.log_epochs(epochs, index) - self.log_epochs(epochs, best);
            // The variance that one more run removes: cov(run, difference)^2 / var(run).
            let settled = (epochs.variance(index) - epochs.covariance(index, best)).powi(2)
                / (epochs.variance(index) + self.epochs.run_variance[index]);
            for (cost_weight, cost) in &self.epoch_cost.curve.components {
                let weight = weight * cost_weight;
                if weight < NEGLIGIBLE_PAIR_WEIGHT {
                    continue;
                }
                let mean = more_epochs + cost.mean(index) - cost.mean(best);
                let variance =
                    epochs.variance_between(index, best) + cost.variance_between(index, best);
                let learnt = (settled + cost.variance_between(index, best)).min(variance);
                // No run ends before its first report.
                let first_report = cost.mean(index) - cost.mean(best) - epochs.mean(best)
                    + self.report_epochs[index].ln();
                let least =
                    (first_report - cost.variance_between(index, best).sqrt()).exp().min(1.0);
                let bounded = |mean, variance, most| {
                    capped_mean(mean, variance, most) + least - capped_mean(mean, variance, least)
                };
                prospect.loss_now += weight * (bounded(mean, variance, dearest) - 1.0);
                prospect.gain_per_run +=
                    weight * (1.0 - bounded(mean + (variance - learnt) / 2.0, learnt, 1.0));
                prospect.chance_better += weight * normal_below(-mean / variance.sqrt().max(1e-9));
            }
        }
        // The chances that this run fails and that the size is of no use, and what a run that fails has wasted.
        let (fails, is_useless, waste) = match &self.loss {
            Some(loss) => (
                1.0 - loss.chance_within(index),
                1.0 - loss.chance_below(index, SAFE_LOSS, 0.0),
                1.0 + prospect.loss_now,
            ),
            None => {
                let chance = self.epochs.chance_past_a_cliff(&self.axis, index, best);
                (chance, chance, dearest - 1.0 + WASTE_OF_A_STOP)
            }
        };
        let chance_better = (1.0 - is_useless) * prospect.chance_better;
        let at_edge = |loss: &Loss| loss.chance_within(index) - loss.chance_well_within(index);
        let has_tried = self.tries.iter().filter(|&&tries| tries > 0).count() > 1;
        let doubt =
            PRICE_OF_THE_EDGE * self.loss.as_ref().filter(|_| has_tried).map_or(0.0, at_edge);
        let loss = (1.0 - fails) * prospect.loss_now + fails * waste + doubt;
        // No size changes the overhead, and a trial that is stopped pays it twice.
        let fixed = self.overhead / (self.overhead + self.expected_cost(best));
        Prospect {
            loss_now: (1.0 - fixed) * loss + fixed * (1.0 - chance_better) * STOPPED_SHARE,
            gain_per_run: (1.0 - fixed) * (1.0 - is_useless) * prospect.gain_per_run,
            chance_better,
        }
    }
}

/// E[min(X, cap)] for a log-normal X.
fn capped_mean(log_mean: f64, log_variance: f64, cap: f64) -> f64 {
    let deviation = log_variance.sqrt().max(1e-9);
    let z = (cap.ln() - log_mean) / deviation;
    if z < -5.0 {
        cap
    } else {
        (log_mean + log_variance / 2.0).exp() * normal_below(z - deviation) + cap * normal_below(-z)
    }
}
