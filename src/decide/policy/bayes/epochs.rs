//! How many epochs each batch size needs to reach the target. This is the dear thing to learn, so
//! every run informs every size.

use super::Axis;
use super::mixture::{Mixture, wander};
use super::pacer::Pacer;
use crate::decide::gaussian::Belief;
use crate::decide::policy::{Trial, Verdict};

/// The size at which large batches have doubled the epochs, over the starting size, and its chance.
const LARGE_KNEES: [(f64, f64); 9] = [
    (0.25, 0.04),
    (0.7, 0.09),
    (2.0, 0.14),
    (5.0, 0.15),
    (12.0, 0.14),
    (30.0, 0.12),
    (80.0, 0.1),
    (240.0, 0.08),
    (1e6, 0.14),
];
/// The same for small batches, whose noisy gradients can stall a run.
const SMALL_KNEES: [(f64, f64); 4] = [(0.0, 0.55), (0.12, 0.22), (0.4, 0.16), (1.3, 0.07)];
/// What the knees leave out: a random walk over the log size, each size's own quirk, and the chance.
const TEXTURES: [(f64, f64, f64); 2] = [(0.07, 0.02, 0.75), (0.25, 0.15, 0.25)];
/// Past the large knee, epochs grow with this power of the size.
const STEEPNESS: f64 = 1.2;
/// The relative doubt about the steepness of a rise.
const STEEPNESS_DOUBT: f64 = 0.25;
/// People allow a few times the epochs that they expect to need.
const EPOCHS_ALLOWED_PER_NEEDED: f64 = 6.0;
const LEVEL_DEVIATION: f64 = 1.2;
/// The spread of log epochs from run to run, until runs show it, and how many runs that is worth.
const USUAL_SPREAD: f64 = 0.1;
const SPREAD_WEIGHT: f64 = 2.0;
/// A run may stall by bad luck: the chance of that, and the log epochs that it adds.
const STALL: (f64, f64) = (0.08, 0.45);
/// The chance that a size does not converge, whatever the curve says.
const CLIFF: f64 = 0.1;
/// The chance that a long run in vain was only bad luck, and the runs over which that doubt returns.
const LUCK_IN_VAIN: f64 = 0.15;
const CLIFF_MEMORY: f64 = 200.0;
/// The variance that a run's evidence gains with each later run, since the data may be changing.
const AGEING: f64 = 5e-5;
const FEWEST_TELLING_EPOCHS: f64 = 2.0;
/// A size is judged by this many of its latest runs.
const RUNS_KEPT: usize = 16;

pub struct Epochs {
    /// Of the mean log epochs.
    pub curve: Mixture,
    /// The variance of log epochs from run to run, by size.
    pub spread: Vec<f64>,
    in_vain: Vec<InVain>,
}

/// A size that has never reached the target: its index, its highest bound, its runs and their age.
type InVain = (usize, f64, usize, usize);

/// What the runs at one size say.
#[derive(Clone, Default)]
struct Evidence {
    /// The log epochs of the runs that reached the target, newest first.
    reached: Vec<f64>,
    /// For the others: the log epochs that each needed more than, and where its metric was heading.
    unfinished: Vec<(f64, Option<(f64, f64)>)>,
    /// Runs since the newest of them.
    age: Option<usize>,
}

impl Evidence {
    /// The highest bound, at a size that has been tried and has never reached the target.
    fn longest_in_vain(&self) -> Option<f64> {
        self.unfinished
            .iter()
            .map(|run| run.0)
            .max_by(f64::total_cmp)
            .filter(|_| self.reached.is_empty())
    }
}

impl Epochs {
    /// The chance that a size does not converge at all, going by the sizes on its side of `best` that
    /// ran well past the epochs that `best` needs, in vain.
    pub fn chance_past_a_cliff(&self, axis: &Axis, index: usize, best: usize) -> f64 {
        let from_best = |index: usize| axis.offsets[index] - axis.offsets[best];
        let chance = |&(failed, bound, runs, age): &InVain| {
            let share = from_best(index) / from_best(failed);
            let is_suspect =
                failed != best && share > 0.0 && bound > self.curve.mean(best) + STALL.1 / 2.0;
            let sure =
                (1.0 - LUCK_IN_VAIN.powi(runs as i32)) * (-(age as f64) / CLIFF_MEMORY).exp();
            if is_suspect { sure * share.min(1.0).powi(2) } else { 0.0 }
        };
        self.in_vain.iter().map(chance).fold(0.0, f64::max)
    }

    /// `trials` are those that trained and have ended.
    pub fn fit(axis: &Axis, trials: &[&Trial], max_epochs: usize, pacer: Option<&Pacer>) -> Epochs {
        let evidence = gather(axis, trials, max_epochs, pacer);
        let spread = spreads(&evidence);
        // Whether a lone run stalled can be told only against the rest.
        let mut best_known_first: Vec<_> =
            evidence.iter().enumerate().filter(|(_, one)| !one.reached.is_empty()).collect();
        best_known_first.sort_by(|(_, a), (_, b)| {
            b.reached.len().cmp(&a.reached.len()).then(a.reached[0].total_cmp(&b.reached[0]))
        });
        let learn = |belief: &mut Belief| {
            let mut chance = 0.0;
            let stale = |one: &Evidence| AGEING * one.age.unwrap_or(0) as f64;
            for &(index, one) in &best_known_first {
                let count = one.reached.len() as f64;
                let noise = spread[index] / count + stale(one);
                let stalled = STALL.0.powf(count);
                let ways =
                    [(1.0 - stalled, 0.0, noise), (stalled, STALL.1, noise + STALL.1 * STALL.1)];
                chance += belief.observe_either(index, mean(&one.reached), &ways);
            }
            for (index, one) in evidence.iter().enumerate() {
                let noise = spread[index] + USUAL_SPREAD.powi(2) + stale(one);
                if let Some(bound) = one.longest_in_vain() {
                    // A size that never works may lie past a cliff, which says little of its neighbours.
                    let heading =
                        one.unfinished[0].1.map(|(epochs, doubt)| (epochs, noise + doubt));
                    chance += heading.map_or(0.0, |(epochs, noise)| {
                        belief.observe_either(
                            index,
                            epochs,
                            &[(1.0 - CLIFF, 0.0, noise), (CLIFF, 2.0 * STALL.1, noise + 1.0)],
                        )
                    });
                    chance += belief.observe_above(index, bound, noise, CLIFF);
                    continue;
                }
                for (count, &(bound, heading)) in one.unfinished.iter().enumerate() {
                    // Bad luck explains a few long runs at a size, but not most of them.
                    let stalled = if count <= one.reached.len() / 2 { STALL.0 / 2.0 } else { 0.0 };
                    if let Some((epochs, doubt)) = heading {
                        let ways = [
                            (1.0 - stalled, 0.0, noise + doubt),
                            (stalled, 2.0 * STALL.1, noise + doubt + 1.0),
                        ];
                        chance += belief.observe_either(index, epochs, &ways);
                    }
                    chance += belief.observe_above(index, bound, noise, stalled);
                }
            }
            chance
        };

        let level = (max_epochs as f64 / EPOCHS_ALLOWED_PER_NEEDED).clamp(1.0, 50.0).ln();
        let in_vain = |(index, one): (usize, &Evidence)| {
            Some((index, one.longest_in_vain()?, one.unfinished.len(), one.age?))
        };
        let in_vain = evidence.iter().enumerate().filter_map(in_vain).collect();
        Epochs { curve: Mixture::fit(priors(axis, level), learn), spread, in_vain }
    }
}

fn priors(axis: &Axis, level: f64) -> impl Iterator<Item = (f64, Belief)> {
    let ratios: Vec<f64> = axis.offsets.iter().map(|offset| offset.exp()).collect();
    let knees = LARGE_KNEES.into_iter().flat_map(|large| SMALL_KNEES.map(|small| (large, small)));
    knees.flat_map(move |((large, large_chance), (small, small_chance))| {
        let rise =
            |ratio: f64| (1.0 + (ratio / large).powf(STEEPNESS) + (small / ratio).powi(2)).ln();
        let at_start = rise(1.0);
        let shape: Vec<f64> = ratios.iter().map(|&ratio| rise(ratio) - at_start).collect();
        TEXTURES.map(|(walk, quirk, chance)| {
            let covariance = |a: usize, b: usize| {
                LEVEL_DEVIATION.powi(2)
                    + STEEPNESS_DOUBT.powi(2) * shape[a] * shape[b]
                    + walk * walk * wander(axis.offsets[a], axis.offsets[b])
                    + if a == b { quirk * quirk } else { 0.0 }
            };
            (
                large_chance * small_chance * chance,
                Belief::new(shape.len(), |index| level + shape[index], covariance),
            )
        })
    })
}

fn gather(
    axis: &Axis,
    trials: &[&Trial],
    max_epochs: usize,
    pacer: Option<&Pacer>,
) -> Vec<Evidence> {
    let mut evidence = vec![Evidence::default(); axis.len()];
    for (age, trial) in trials.iter().rev().enumerate() {
        let Some(one) = axis.index_of(trial.batch_size).map(|index| &mut evidence[index]) else {
            continue;
        };
        if one.reached.len() + one.unfinished.len() == RUNS_KEPT {
            continue;
        }
        one.age.get_or_insert(age);
        let epochs = trial.epochs.max(1) as f64;
        match trial.verdict {
            Verdict::Reached => one.reached.push(epochs.ln()),
            Verdict::Diverged => one.unfinished.push(((max_epochs as f64).ln(), None)),
            _ => {
                let bound = (epochs + 0.5).ln();
                let heading = pacer.and_then(|pacer| pacer.heading(trial.curve, trial.epochs));
                // Early on, all runs look alike, and two guesses from one size share their error.
                let is_telling = |heading: &(f64, f64)| {
                    heading.0 > bound
                        && epochs >= FEWEST_TELLING_EPOCHS
                        && one.unfinished.is_empty()
                };
                one.unfinished.push((bound, heading.filter(is_telling)));
            }
        }
    }
    evidence
}

/// Each size's own variance, drawn towards that of all sizes.
fn spreads(evidence: &[Evidence]) -> Vec<f64> {
    let scatter = |one: &Evidence| {
        // A run stopped well past the size's usual length shows that its runs differ.
        let usual = mean(&one.reached);
        let long =
            one.unfinished.iter().map(|unfinished| unfinished.0).filter(|&bound| bound > usual);
        let all: Vec<f64> = one
            .reached
            .iter()
            .copied()
            .chain(long.map(|bound| bound.min(usual + 2.0 * STALL.1)))
            .collect();
        let centre = mean(&all);
        (
            all.iter().map(|epochs| (epochs - centre).powi(2)).sum::<f64>(),
            all.len().saturating_sub(1) as f64,
        )
    };
    let blend = |usual: f64, (squares, freedom): (f64, f64)| {
        (SPREAD_WEIGHT * usual + squares) / (SPREAD_WEIGHT + freedom)
    };
    let scatters: Vec<(f64, f64)> = evidence.iter().map(scatter).collect();
    let pooled = blend(
        USUAL_SPREAD.powi(2),
        scatters.iter().fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1)),
    );
    scatters.into_iter().map(|scatter| blend(pooled, scatter)).collect()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
