//! The posterior of an epoch's log cost at each batch size.

use super::axis::Axis;
use super::mixture::{Mixture, brownian_kernel};
use crate::tuning::gaussian::Gaussian;
use crate::tuning::policy::constants::{
    COST_LEVEL_SD, COST_SHAPE_SD, COST_WALK_SD, DRIFT_SD_PER_MOVE, EPOCH_NOISE_SD, HALF_OVERHEAD,
    PROBE_NOISE_SD, USUAL_PROBE_BIAS,
};
use crate::tuning::policy::trial::{Trial, TrialState};

/// A log cost, and the common drift at the time that it was read.
type Observation = Option<(f64, f64)>;

pub struct EpochCost {
    /// Of the log cost. Its level means nothing until a size has been measured.
    pub curve: Mixture,
    pub is_measured: Vec<bool>,
}

impl EpochCost {
    pub fn fit(axis: &Axis, trials: &[Trial]) -> EpochCost {
        let observations = observations(axis, trials);
        let level = observations.iter().flatten().next().map_or(0.0, |observation| observation.0);
        let prior = |&(half, chance): &(f64, f64)| {
            let shape: Vec<f64> = axis
                .offsets
                .iter()
                .map(|offset| ((1.0 + half * (-offset).exp()) / (1.0 + half)).ln())
                .collect();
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
        let curve = Mixture::fit(HALF_OVERHEAD.iter().map(prior), learn);
        EpochCost { curve, is_measured: observations.iter().map(Option::is_some).collect() }
    }
}

/// Each size's latest log cost, brought up to today, with its variance.
fn observations(axis: &Axis, trials: &[Trial]) -> Vec<Option<(f64, f64)>> {
    let (mut epochs, mut probes): (Vec<Observation>, Vec<Observation>) =
        (vec![None; axis.len()], vec![None; axis.len()]);
    let (mut drift, mut last_trained) = (0.0, None);
    for trial in trials {
        let Some((index, cost)) =
            axis.index_of(trial.batch_size).zip(trial.epoch_cost.map(f64::ln))
        else {
            continue;
        };
        if trial.state == TrialState::Probed {
            probes[index] = Some((cost, drift));
            continue;
        }
        // Two runs in a row at one size differ by what has happened to all sizes, such as more data.
        if let Some((earlier, _)) = epochs[index].filter(|_| last_trained == Some(index)) {
            drift += cost - earlier;
        }
        (epochs[index], last_trained) = (Some((cost, drift)), Some(index));
    }

    let today = |(cost, then): (f64, f64), noise: f64| {
        (cost + drift - then, noise.powi(2) + (DRIFT_SD_PER_MOVE * (drift - then)).powi(2))
    };
    let pairs = epochs.iter().zip(&probes).filter_map(|(epoch, probe)| epoch.zip(*probe));
    let biases: Vec<f64> =
        pairs.map(|(epoch, probe)| today(epoch, 0.0).0 - today(probe, 0.0).0).collect();
    let bias = if biases.is_empty() {
        USUAL_PROBE_BIAS
    } else {
        biases.iter().sum::<f64>() / biases.len() as f64
    };
    let best = |(epoch, probe): (&Observation, &Observation)| {
        let probed = || probe.map(|(cost, then)| today((cost + bias, then), PROBE_NOISE_SD));
        epoch.map(|epoch| today(epoch, EPOCH_NOISE_SD)).or_else(probed)
    };
    epochs.iter().zip(&probes).map(best).collect()
}
