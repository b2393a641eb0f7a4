//! What is believed of each size's cost, and what a trial of one would bring.

use super::epoch_cost::EpochCost;
use super::epochs::Epochs;
use super::pacer::Pacer;
use super::{MEMORY, change};
use crate::decide::gaussian::{Belief, normal_below};
use crate::decide::policy::{Choices, Trial, Verdict};

/// A losing trial is stopped, so it wastes at most about this share of a run, and its last epoch.
const WASTE_OF_A_STOP: f64 = 0.8;
const NEGLIGIBLE_PAIR: f64 = 2e-4;

/// The sizes that the curves are modelled at: the candidates, and others that have been run.
pub struct Axis {
    pub sizes: Vec<usize>,
    /// The log of each size over the starting size.
    pub offsets: Vec<f64>,
}

impl Axis {
    fn of(choices: &Choices, trials: &[Trial]) -> Axis {
        let start = choices.job.starting_size();
        let mut sizes: Vec<usize> =
            trials.iter().map(|trial| trial.batch_size).chain([start]).collect();
        sizes.extend(&choices.sizes);
        sizes.sort_unstable();
        sizes.dedup();
        Axis {
            offsets: sizes.iter().map(|&size| (size as f64 / start as f64).ln()).collect(),
            sizes,
        }
    }

    pub fn len(&self) -> usize {
        self.sizes.len()
    }

    pub fn index_of(&self, size: usize) -> Option<usize> {
        self.sizes.binary_search(&size).ok()
    }
}

/// All that is believed of the sizes.
pub struct Model {
    pub axis: Axis,
    pub epoch_cost: EpochCost,
    pub epochs: Epochs,
    pub pacer: Option<Pacer>,
    max_epochs: f64,
    /// Runs that have ended since the job last changed, by size, and those of them that reached.
    pub tries: Vec<usize>,
    pub successes: Vec<usize>,
}

/// What trying a size in place of the best one would bring, in runs at the best one.
pub struct Prospect {
    pub loss_now: f64,
    pub gain_per_run: f64,
    pub chance_better: f64,
}

impl Model {
    pub(in crate::decide::policy) fn fit(choices: &Choices) -> Model {
        let trials = &choices.trials[choices.trials.len().saturating_sub(MEMORY)..];
        let axis = Axis::of(choices, trials);
        let ended: Vec<&Trial> = trials
            .iter()
            .filter(|trial| !matches!(trial.verdict, Verdict::Running | Verdict::Probed))
            .collect();
        let ended = &change::since_last(&ended);
        let pacer = choices.job.target.and_then(|target| Pacer::of(target, ended));
        let count = |counts: fn(&Trial) -> bool| {
            axis.sizes
                .iter()
                .map(|&size| {
                    ended.iter().filter(|trial| trial.batch_size == size && counts(trial)).count()
                })
                .collect()
        };
        Model {
            epoch_cost: EpochCost::fit(&axis, trials),
            epochs: Epochs::fit(&axis, ended, choices.job.max_epochs, pacer.as_ref()),
            pacer,
            max_epochs: choices.job.max_epochs as f64,
            tries: count(|_| true),
            successes: count(|trial| trial.reached()),
            axis,
        }
    }

    /// The likely epochs for one model at `size`, once any run has given one.
    pub fn epochs_at(&self, size: usize) -> Option<f64> {
        self.axis
            .index_of(size)
            .filter(|_| self.has_a_model())
            .map(|index| self.epochs.curve.mean(index).exp())
    }

    /// Of the sizes that have given a model, the one with the lowest expected cost.
    pub fn best_proven(&self, sizes: &[usize]) -> Option<usize> {
        let proven = self.indices(sizes).into_iter().filter(|&index| self.successes[index] > 0);
        self.cheapest(proven).map(|index| self.axis.sizes[index])
    }

    fn has_a_model(&self) -> bool {
        self.successes.iter().any(|&count| count > 0)
    }

    pub fn indices(&self, sizes: &[usize]) -> Vec<usize> {
        sizes.iter().filter_map(|&size| self.axis.index_of(size)).collect()
    }

    /// The log of the epochs spent for each model, with the runs that fall short of the target.
    fn log_epochs(&self, belief: &Belief, index: usize) -> f64 {
        let (mean, spread) = (belief.mean(index), self.epochs.spread[index]);
        let reaches = normal_below(
            ((self.max_epochs + 0.5).ln() - mean) / (belief.variance(index) + spread).sqrt(),
        );
        mean + spread / 2.0 - reaches.max(0.1).ln()
    }

    pub fn expected_cost(&self, index: usize) -> f64 {
        let epoch = self
            .epoch_cost
            .curve
            .expect(|belief| (belief.mean(index) + belief.variance(index) / 2.0).exp());
        epoch
            * self.epochs.curve.expect(|belief| {
                (self.log_epochs(belief, index) + belief.variance(index) / 2.0).exp()
            })
    }

    pub fn cheapest(&self, indices: impl Iterator<Item = usize>) -> Option<usize> {
        indices
            .map(|index| (index, self.expected_cost(index)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(index, _)| index)
    }

    pub fn prospect(&self, index: usize, best: usize) -> Prospect {
        let last_epoch = (self.epoch_cost.curve.mean(index)
            - self.epoch_cost.curve.mean(best)
            - self.epochs.curve.mean(best))
        .exp();
        let dearest = 1.0 + WASTE_OF_A_STOP + last_epoch;
        let mut prospect = Prospect { loss_now: 0.0, gain_per_run: 0.0, chance_better: 0.0 };
        for (weight, epochs) in &self.epochs.curve.rivals {
            let more_epochs = self.log_epochs(epochs, index) - self.log_epochs(epochs, best);
            // One run is noisy, so it settles only part of the doubt.
            let settled = (epochs.variance(index) - epochs.covariance(index, best)).powi(2)
                / (epochs.variance(index) + self.epochs.spread[index]);
            for (cost_weight, cost) in &self.epoch_cost.curve.rivals {
                let weight = weight * cost_weight;
                if weight < NEGLIGIBLE_PAIR {
                    continue;
                }
                let mean = more_epochs + cost.mean(index) - cost.mean(best);
                let doubt =
                    epochs.variance_between(index, best) + cost.variance_between(index, best);
                let learnt = (settled + cost.variance_between(index, best)).min(doubt);
                prospect.loss_now += weight * (capped_mean(mean, doubt, dearest) - 1.0);
                prospect.gain_per_run +=
                    weight * (1.0 - capped_mean(mean + (doubt - learnt) / 2.0, learnt, 1.0));
                prospect.chance_better += weight * normal_below(-mean / doubt.sqrt().max(1e-9));
            }
        }
        let fails = self.epochs.chance_past_a_cliff(&self.axis, index, best);
        Prospect {
            loss_now: (1.0 - fails) * prospect.loss_now + fails * (dearest - 1.0 + WASTE_OF_A_STOP),
            gain_per_run: (1.0 - fails) * prospect.gain_per_run,
            chance_better: (1.0 - fails) * prospect.chance_better,
        }
    }
}

/// The mean of a log-normal variable that is cut off at `cap`.
fn capped_mean(log_mean: f64, log_variance: f64, cap: f64) -> f64 {
    let deviation = log_variance.sqrt().max(1e-9);
    let z = (cap.ln() - log_mean) / deviation;
    if z < -5.0 {
        cap
    } else {
        (log_mean + log_variance / 2.0).exp() * normal_below(z - deviation) + cap * normal_below(-z)
    }
}
