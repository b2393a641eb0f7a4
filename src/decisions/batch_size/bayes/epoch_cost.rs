//! The posterior of an epoch's log cost at each batch size.

use super::axis::Axis;
use super::mixture::{Mixture, brownian_kernel};
use crate::decisions::batch_size::constants::{
    COST_LEVEL_SD, COST_SHAPE_SD, COST_SHAPES, COST_WALK_SD, CROWDED_CHANCE, DRIFT_SD_PER_MOVE,
    EPOCH_NOISE_SD, HALF_OVERHEAD, PROBE_NOISE_SD, USUAL_PROBE_BIAS, WINDOW_COST_SD,
};
use crate::decisions::batch_size::trial::{Trial, TrialState};
use crate::decisions::gaussian::Gaussian;

/// A log cost, the common drift at the time that it was read, and its sd.
type Observation = Option<(f64, f64, f64)>;

pub struct EpochCost {
    /// Of the log cost. Its level means nothing until a size has been measured.
    pub curve: Mixture,
    pub is_measured: Vec<bool>,
}

impl EpochCost {
    pub fn fit(axis: &Axis, trials: &[Trial]) -> EpochCost {
        let observations = observations(axis, trials);
        let level = observations.iter().flatten().next().map_or(0.0, |observation| observation.0);
        let prior = |(half, crowded, chance): (f64, f64, f64)| {
            let price = |ratio: f64| 1.0 + half / ratio + ratio / crowded;
            let shape: Vec<f64> =
                axis.offsets.iter().map(|offset| (price(offset.exp()) / price(1.0)).ln()).collect();
            let covariance = |a: usize, b: usize| {
                let own = if a == b { EPOCH_NOISE_SD.powi(2) } else { 0.0 };
                COST_LEVEL_SD.powi(2)
                    + COST_SHAPE_SD.powi(2) * shape[a] * shape[b]
                    + COST_WALK_SD.powi(2) * brownian_kernel(axis.offsets[a], axis.offsets[b])
                    + own
            };
            (chance, Gaussian::new(shape.len(), |index| level + shape[index], covariance))
        };
        let learn = |posterior: &mut Gaussian| {
            let known = observations
                .iter()
                .enumerate()
                .filter_map(|(index, observation)| Some((index, (*observation)?)));
            known.map(|(index, (cost, noise))| posterior.observe(index, cost, noise)).sum()
        };
        let share = CROWDED_CHANCE;
        let level_off =
            HALF_OVERHEAD.map(|(half, chance)| (half, f64::INFINITY, chance * (1.0 - share)));
        let rise =
            COST_SHAPES.map(|(half, crowded)| (half, crowded, share / COST_SHAPES.len() as f64));
        let curve = Mixture::fit(level_off.into_iter().chain(rise).map(prior), learn);
        let is_measured =
            |&size| trials.iter().any(|one| one.batch_size == size && one.epoch_cost.is_some());
        EpochCost { curve, is_measured: axis.sizes.iter().map(is_measured).collect() }
    }

    /// The low end of the 95% interval of one size's cost over another's.
    pub fn least_ratio(&self, index: usize, other: usize) -> f64 {
        let mean = self.curve.mean(index) - self.curve.mean(other);
        (mean - 2.0 * self.curve.deviation_between(index, other)).exp()
    }
}

/// Each size's latest log cost, brought up to today, with its variance.
fn observations(axis: &Axis, trials: &[Trial]) -> Vec<Option<(f64, f64)>> {
    let (mut epochs, mut probes): (Vec<Observation>, Vec<Observation>) =
        (vec![None; axis.len()], vec![None; axis.len()]);
    let (mut windows, mut drift, mut last_trained) = (epochs.clone(), 0.0, None);
    for trial in trials {
        let Some((index, cost)) =
            axis.index_of(trial.batch_size).zip(trial.epoch_cost.map(f64::ln))
        else {
            continue;
        };
        if trial.state == TrialState::Probed {
            probes[index] = Some((cost, drift, PROBE_NOISE_SD));
            continue;
        }
        for (window, &size) in windows.iter_mut().zip(&axis.sizes) {
            let ratio = trial.cost_ratio_at(size);
            *window = ratio.map(|ratio| (cost + ratio.ln(), drift, WINDOW_COST_SD)).or(*window);
        }
        // Two runs in a row at one size differ by what has happened to all sizes, such as more data.
        if let Some((earlier, ..)) = epochs[index].filter(|_| last_trained == Some(index)) {
            drift += cost - earlier;
        }
        (epochs[index], last_trained) = (Some((cost, drift, EPOCH_NOISE_SD)), Some(index));
    }

    let today = |(cost, then, noise): (f64, f64, f64)| {
        (cost + drift - then, noise.powi(2) + (DRIFT_SD_PER_MOVE * (drift - then)).powi(2))
    };
    let pairs = epochs.iter().zip(&probes).filter_map(|(epoch, probe)| epoch.zip(*probe));
    let biases: Vec<f64> = pairs.map(|(epoch, probe)| today(epoch).0 - today(probe).0).collect();
    let bias = if biases.is_empty() {
        USUAL_PROBE_BIAS
    } else {
        biases.iter().sum::<f64>() / biases.len() as f64
    };
    let best = |index: usize| {
        let probed = probes[index].map(|(cost, then, noise)| (cost + bias, then, noise));
        let readings = [epochs[index], probed, windows[index]].into_iter().flatten().map(today);
        readings.min_by(|a, b| a.1.total_cmp(&b.1))
    };
    (0..axis.len()).map(best).collect()
}
