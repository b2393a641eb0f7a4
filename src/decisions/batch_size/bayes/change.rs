//! Change-point detection: notices when the job has changed so much that earlier runs mislead.

use std::collections::BTreeMap;

use crate::decisions::batch_size::constants::{
    LEAST_CHANGE, OUTLIER_SDS, OUTLIERS_IN_A_ROW, REFERENCE_RUNS,
};
use crate::decisions::batch_size::trial::{Trial, TrialState};

/// The trials since the latest change in the epochs that a size needs.
pub fn since_last<'a, 'b>(trials: &'b [&'a Trial<'a>]) -> &'b [&'a Trial<'a>] {
    let is_off = |positions: &[usize]| {
        let (before, latest) =
            positions.split_at(positions.len().saturating_sub(OUTLIERS_IN_A_ROW));
        let before = before.iter().rev().map(|&position| trials[position]).take(REFERENCE_RUNS);
        let baseline: Vec<f64> = before.filter(|trial| trial.reached()).map(log_epochs).collect();
        baseline.len() >= OUTLIERS_IN_A_ROW
            && has_moved(&baseline, latest.iter().map(|&position| trials[position]))
    };
    let mut by_size: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    let mut start = 0;
    for (position, trial) in
        trials.iter().enumerate().filter(|(_, trial)| trial.state != TrialState::Diverged)
    {
        let positions = by_size.entry(trial.batch_size).or_default();
        positions.push(position);
        // Censored runs show a change only at a size that had always reached the target.
        let clean = positions
            .iter()
            .rev()
            .skip_while(|&&position| !trials[position].reached())
            .take_while(|&&position| trials[position].reached());
        let has_broken = trial.state == TrialState::OutOfEpochs
            && clean.take(REFERENCE_RUNS).count() == REFERENCE_RUNS;
        if (trial.reached() || has_broken) && is_off(positions) {
            start = positions[positions.len() - OUTLIERS_IN_A_ROW];
            by_size
                .values_mut()
                .for_each(|positions| positions.retain(|&position| position >= start));
        }
    }
    &trials[start..]
}

fn has_moved<'a>(
    baseline: &[f64],
    mut latest: impl Iterator<Item = &'a Trial<'a>> + Clone,
) -> bool {
    let count = baseline.len() as f64;
    let mean = baseline.iter().sum::<f64>() / count;
    let deviation =
        (baseline.iter().map(|epochs| (epochs - mean).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
    // One epoch more or less can be rounding alone.
    let margin = LEAST_CHANGE.max(OUTLIER_SDS * deviation).max((1.2 / mean.exp()).ln_1p());
    // A run's metric can get it stopped before its epochs show that it is slow.
    latest
        .clone()
        .all(|trial| trial.state == TrialState::Stopped || log_epochs(trial) > mean + margin)
        || latest.all(|trial| trial.reached() && log_epochs(trial) < mean - margin)
}

fn log_epochs(trial: &Trial) -> f64 {
    trial.epochs.max(0.01).ln()
}
