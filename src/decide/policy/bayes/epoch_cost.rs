//! What one epoch costs at each batch size. One epoch or a probe all but settles it for a size.

use super::Axis;
use super::mixture::{Mixture, wander};
use crate::decide::gaussian::Belief;
use crate::decide::policy::{Trial, Verdict};

/// The size at which per-step overhead is half of the cost, over the starting size, and its chance.
const HALF_OVERHEAD: [(f64, f64); 6] =
    [(0.02, 0.15), (0.08, 0.27), (0.3, 0.25), (1.0, 0.15), (4.0, 0.1), (16.0, 0.08)];
const WANDER: f64 = 0.05;
const EPOCH_NOISE: f64 = 0.015;
const PROBE_NOISE: f64 = 0.04;
/// An epoch at the best limit against a probe at the limit found, until both are known of a size.
const USUAL_PROBE_BIAS: f64 = -0.05;
/// When one size's cost moves, another's moves with it, give or take this share of the move.
const DOUBT_PER_MOVE: f64 = 0.3;

/// A log cost, and the common drift at the time that it was read.
type Reading = Option<(f64, f64)>;

pub struct EpochCost {
    /// Of the log cost. Its level means nothing until a size has been measured.
    pub curve: Mixture,
    pub is_measured: Vec<bool>,
}

impl EpochCost {
    pub fn fit(axis: &Axis, trials: &[Trial]) -> EpochCost {
        let readings = readings(axis, trials);
        let level = readings.iter().flatten().next().map_or(0.0, |reading| reading.0);
        let prior = |&(half, chance): &(f64, f64)| {
            let shape: Vec<f64> = axis
                .offsets
                .iter()
                .map(|offset| ((1.0 + half * (-offset).exp()) / (1.0 + half)).ln())
                .collect();
            let covariance = |a: usize, b: usize| {
                let own = if a == b { EPOCH_NOISE.powi(2) } else { 0.0 };
                9.0 + 0.04 * shape[a] * shape[b]
                    + WANDER.powi(2) * wander(axis.offsets[a], axis.offsets[b])
                    + own
            };
            (chance, Belief::new(shape.len(), |index| level + shape[index], covariance))
        };
        let learn = |belief: &mut Belief| {
            let known = readings
                .iter()
                .enumerate()
                .filter_map(|(index, reading)| Some((index, (*reading)?)));
            known.map(|(index, (cost, noise))| belief.observe(index, cost, noise)).sum()
        };
        let curve = Mixture::fit(HALF_OVERHEAD.iter().map(prior), learn);
        EpochCost { curve, is_measured: readings.iter().map(Option::is_some).collect() }
    }
}

/// Each size's latest log cost, brought up to today, with its variance.
fn readings(axis: &Axis, trials: &[Trial]) -> Vec<Option<(f64, f64)>> {
    let (mut epochs, mut probes): (Vec<Reading>, Vec<Reading>) =
        (vec![None; axis.len()], vec![None; axis.len()]);
    let (mut drift, mut last_trained) = (0.0, None);
    for trial in trials {
        let Some((index, cost)) =
            axis.index_of(trial.batch_size).zip(trial.epoch_cost.map(f64::ln))
        else {
            continue;
        };
        if trial.verdict == Verdict::Probed {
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
        (cost + drift - then, noise.powi(2) + (DOUBT_PER_MOVE * (drift - then)).powi(2))
    };
    let pairs = epochs.iter().zip(&probes).filter_map(|(epoch, probe)| epoch.zip(*probe));
    let biases: Vec<f64> =
        pairs.map(|(epoch, probe)| today(epoch, 0.0).0 - today(probe, 0.0).0).collect();
    let bias = if biases.is_empty() {
        USUAL_PROBE_BIAS
    } else {
        biases.iter().sum::<f64>() / biases.len() as f64
    };
    let best = |(epoch, probe): (&Reading, &Reading)| {
        let probed = || probe.map(|(cost, then)| today((cost + bias, then), PROBE_NOISE));
        epoch.map(|epoch| today(epoch, EPOCH_NOISE)).or_else(probed)
    };
    epochs.iter().zip(&probes).map(best).collect()
}
