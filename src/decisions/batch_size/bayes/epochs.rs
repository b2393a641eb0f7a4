//! The posterior of the log epochs that each batch size needs. Every run informs every size.

use super::axis::Axis;
use super::forecast::Forecaster;
use super::mixture::{Mixture, brownian_kernel};
use crate::decisions::batch_size::candidates::Candidates;
use crate::decisions::batch_size::constants::{
    AGEING_VARIANCE, CENSORED_BY_LUCK, CLIFF_CHANCE, CLIFF_MEMORY, CRITICAL_STEPS,
    CRITICAL_STEPS_FLOOR, CRITICAL_STEPS_SD, EPOCHS_ALLOWED_PER_NEEDED, EPOCHS_LEVEL_SD,
    LARGE_KNEES, LONE_STALL_LOG_EPOCHS, ROUGHNESS, RUNS_PER_SIZE, SMALL_KNEES, STALL_CHANCE,
    STALL_LOG_EPOCHS, STEEPNESS, STEEPNESS_SD, USUAL_RUN_SD, USUAL_RUN_SD_WEIGHT,
};
use crate::decisions::batch_size::trial::{Trial, TrialState};
use crate::decisions::gaussian::Gaussian;
use crate::decisions::gaussian::mean;

pub struct Epochs {
    /// Of the mean log epochs.
    pub curve: Mixture,
    /// The variance of log epochs from run to run, by size.
    pub run_variance: Vec<f64>,
    censored_sizes: Vec<CensoredSize>,
}

/// A size with censored runs alone: its index, their highest bound, their number and their age.
type CensoredSize = (usize, f64, usize, usize);

/// What the runs at one size say.
#[derive(Clone, Default)]
struct Evidence {
    /// The log epochs of the runs that reached the target, newest first.
    reached: Vec<f64>,
    /// For each censored run: a lower bound on its log epochs, and a forecast with its variance.
    censored: Vec<(f64, Option<(f64, f64)>)>,
    /// Runs since the newest of them.
    age: Option<usize>,
}

impl Evidence {
    /// The highest lower bound, if all of the size's runs are censored.
    fn censored_at(&self) -> Option<f64> {
        self.censored
            .iter()
            .map(|run| run.0)
            .max_by(f64::total_cmp)
            .filter(|_| self.reached.is_empty())
    }
}

impl Epochs {
    /// Those of a fixed schedule, which are known.
    pub fn known(epochs: &[f64]) -> Epochs {
        let curve = Gaussian::new(epochs.len(), |index| epochs[index].ln(), |_, _| 0.0);
        Epochs {
            curve: Mixture { components: vec![(1.0, curve)] },
            run_variance: vec![1e-9; epochs.len()],
            censored_sizes: Vec::new(),
        }
    }

    /// The probability that a size never converges. The evidence is each size on the same side of
    /// `best` whose runs were all censored well above the epochs of `best`.
    pub fn chance_past_a_cliff(&self, axis: &Axis, index: usize, best: usize) -> f64 {
        let from_best = |index: usize| axis.offsets[index] - axis.offsets[best];
        let chance = |&(failed, bound, runs, age): &CensoredSize| {
            let share = from_best(index) / from_best(failed);
            let is_suspect = failed != best
                && share > 0.0
                && bound > self.curve.mean(best) + STALL_LOG_EPOCHS / 2.0;
            let sure =
                (1.0 - CENSORED_BY_LUCK.powi(runs as i32)) * (-(age as f64) / CLIFF_MEMORY).exp();
            if is_suspect { sure * share.min(1.0).powi(2) } else { 0.0 }
        };
        self.censored_sizes.iter().map(chance).fold(0.0, f64::max)
    }

    /// `trials` are those that trained and have ended.
    pub fn fit(
        axis: &Axis,
        trials: &[&Trial],
        candidates: &Candidates,
        forecaster: Option<&Forecaster>,
    ) -> Epochs {
        let evidence = gather(axis, trials, candidates, forecaster);
        let run_variance = run_variances(&evidence);
        // Whether a lone run stalled can be told only against the rest.
        let mut best_known_first: Vec<_> =
            evidence.iter().enumerate().filter(|(_, one)| !one.reached.is_empty()).collect();
        best_known_first.sort_by(|(_, a), (_, b)| {
            b.reached.len().cmp(&a.reached.len()).then(a.reached[0].total_cmp(&b.reached[0]))
        });
        let learn = |posterior: &mut Gaussian| {
            let mut chance = 0.0;
            let stale = |one: &Evidence| AGEING_VARIANCE * one.age.unwrap_or(0) as f64;
            for &(index, one) in &best_known_first {
                let count = one.reached.len() as f64;
                let noise = run_variance[index] / count + stale(one);
                let stalled = STALL_CHANCE.powf(count);
                let ways = [
                    (1.0 - stalled, 0.0, noise),
                    (stalled, LONE_STALL_LOG_EPOCHS, noise + STALL_LOG_EPOCHS * STALL_LOG_EPOCHS),
                ];
                chance += posterior.observe_either(
                    index,
                    mean(one.reached.iter().copied()).unwrap_or(0.0),
                    &ways,
                );
            }
            for (index, one) in evidence.iter().enumerate() {
                let noise = run_variance[index] + USUAL_RUN_SD.powi(2) + stale(one);
                if let Some(bound) = one.censored_at() {
                    // A size that never works may lie past a cliff, which says little of its neighbours.
                    let forecast =
                        one.censored[0].1.map(|(epochs, variance)| (epochs, noise + variance));
                    chance += forecast.map_or(0.0, |(epochs, noise)| {
                        posterior.observe_either(
                            index,
                            epochs,
                            &[
                                (1.0 - CLIFF_CHANCE, 0.0, noise),
                                (CLIFF_CHANCE, 2.0 * STALL_LOG_EPOCHS, noise + 1.0),
                            ],
                        )
                    });
                    chance += posterior.observe_above(index, bound, noise, CLIFF_CHANCE);
                    continue;
                }
                for (count, &(bound, forecast)) in one.censored.iter().enumerate() {
                    // Bad luck explains a few long runs at a size, but not most of them.
                    let stalled =
                        if count <= one.reached.len() / 2 { STALL_CHANCE / 2.0 } else { 0.0 };
                    if let Some((epochs, variance)) = forecast {
                        let ways = [
                            (1.0 - stalled, 0.0, noise + variance),
                            (stalled, 2.0 * STALL_LOG_EPOCHS, noise + variance + 1.0),
                        ];
                        chance += posterior.observe_either(index, epochs, &ways);
                    }
                    chance += posterior.observe_above(index, bound, noise, stalled);
                }
            }
            chance
        };

        let level =
            (candidates.max_epochs as f64 / EPOCHS_ALLOWED_PER_NEEDED).clamp(1.0, 50.0).ln();
        let censored_sizes = |(index, one): (usize, &Evidence)| {
            Some((index, one.censored_at()?, one.censored.len(), one.age?))
        };
        let censored_sizes = evidence.iter().enumerate().filter_map(censored_sizes).collect();
        let start = candidates.job.starting_size();
        let at_start = trials.iter().rfind(|trial| trial.reached() && trial.batch_size == start);
        let priors = priors(axis, level, at_start.and_then(|trial| trial.run.steps));
        Epochs { curve: Mixture::fit(priors, learn), run_variance, censored_sizes }
    }
}

/// `steps` are those of a model at the starting size. The more it takes, the further off its critical size is likely to be.
pub fn priors(
    axis: &Axis,
    level: f64,
    steps: Option<usize>,
) -> impl Iterator<Item = (f64, Gaussian)> {
    let ratios: Vec<f64> = axis.offsets.iter().map(|offset| offset.exp()).collect();
    let knees = LARGE_KNEES.into_iter().flat_map(|large| SMALL_KNEES.map(|small| (large, small)));
    knees.flat_map(move |((large, large_chance), (small, small_chance))| {
        let rise =
            |ratio: f64| (1.0 + (ratio / large).powf(STEEPNESS) + (small / ratio).powi(2)).ln();
        let at_start = rise(1.0);
        let fit = steps.filter(|&steps| steps > 0).map_or(1.0, |steps| {
            let gap = (large.min(500.0) * CRITICAL_STEPS / steps as f64).ln();
            CRITICAL_STEPS_FLOOR + (-0.5 * (gap / CRITICAL_STEPS_SD).powi(2)).exp()
        });
        let shape: Vec<f64> = ratios.iter().map(|&ratio| rise(ratio) - at_start).collect();
        ROUGHNESS.map(|(walk, quirk, chance)| {
            let covariance = |a: usize, b: usize| {
                EPOCHS_LEVEL_SD.powi(2)
                    + STEEPNESS_SD.powi(2) * shape[a] * shape[b]
                    + walk * walk * brownian_kernel(axis.offsets[a], axis.offsets[b])
                    + if a == b { quirk * quirk } else { 0.0 }
            };
            (
                fit * large_chance * small_chance * chance,
                Gaussian::new(shape.len(), |index| level + shape[index], covariance),
            )
        })
    })
}

fn gather(
    axis: &Axis,
    trials: &[&Trial],
    candidates: &Candidates,
    forecaster: Option<&Forecaster>,
) -> Vec<Evidence> {
    let mut evidence = vec![Evidence::default(); axis.len()];
    for (age, trial) in trials.iter().rev().enumerate() {
        let Some(one) = axis.index_of(trial.batch_size).map(|index| &mut evidence[index]) else {
            continue;
        };
        if one.reached.len() + one.censored.len() == RUNS_PER_SIZE {
            continue;
        }
        one.age.get_or_insert(age);
        let length = candidates.unit.per_report(trial.run);
        let epochs = trial.epochs.max(length);
        match trial.state {
            TrialState::Reached => one.reached.push(epochs.ln()),
            TrialState::Diverged => {
                one.censored.push(((candidates.max_epochs as f64 * length).ln(), None))
            }
            _ => {
                let bound = (epochs + 0.5 * length).ln();
                let forecast = forecaster
                    .and_then(|forecaster| forecaster.forecast(&candidates.unit.curve(trial.run)));
                // Two forecasts at one size share their error, so only the latest is used.
                let is_telling =
                    |forecast: &(f64, f64)| forecast.0 > bound && one.censored.is_empty();
                one.censored.push((bound, forecast.filter(is_telling)));
            }
        }
    }
    evidence
}

/// Each size's variance from run to run, shrunk towards the pooled one.
fn run_variances(evidence: &[Evidence]) -> Vec<f64> {
    let scatter = |one: &Evidence| {
        // A run stopped well past the size's usual length shows that its runs differ.
        let usual = mean(one.reached.iter().copied()).unwrap_or(f64::INFINITY);
        let long = one.censored.iter().map(|censored| censored.0).filter(|&bound| bound > usual);
        let all: Vec<f64> = one
            .reached
            .iter()
            .copied()
            .chain(long.map(|bound| bound.min(usual + 2.0 * STALL_LOG_EPOCHS)))
            .collect();
        let centre = mean(all.iter().copied()).unwrap_or(0.0);
        (
            all.iter().map(|epochs| (epochs - centre).powi(2)).sum::<f64>(),
            all.len().saturating_sub(1) as f64,
        )
    };
    let blend = |usual: f64, (squares, freedom): (f64, f64)| {
        (USUAL_RUN_SD_WEIGHT * usual + squares) / (USUAL_RUN_SD_WEIGHT + freedom)
    };
    let scatters: Vec<(f64, f64)> = evidence.iter().map(scatter).collect();
    let pooled = blend(
        USUAL_RUN_SD.powi(2),
        scatters.iter().fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1)),
    );
    scatters.into_iter().map(|scatter| blend(pooled, scatter)).collect()
}
