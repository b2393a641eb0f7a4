//! Notices when the job has changed so much that earlier runs mislead.

use std::collections::BTreeMap;

use crate::decide::policy::{Trial, Verdict};

/// This many runs in a row at one size must be off, all to the same side.
const IN_A_ROW: usize = 3;
/// They are held against this many before them, or at least `IN_A_ROW`.
const BASELINE: usize = 12;
const LEAST_CHANGE: f64 = 0.25;
const DEVIATIONS: f64 = 2.5;

/// The trials since the latest change in the epochs that a size needs.
///
/// The latest runs at a well-known size are left out if they are off. The size then keeps its
/// place until one more runs to its end, and shows whether that was bad luck or a change.
pub fn since_last<'a>(trials: &[&'a Trial<'a>]) -> Vec<&'a Trial<'a>> {
    let is_off = |positions: &[usize], count: usize| {
        let (before, latest) = positions.split_at(positions.len().saturating_sub(count));
        let before = before.iter().rev().map(|&position| trials[position]).take(BASELINE);
        let baseline: Vec<f64> = before.filter(|trial| trial.reached()).map(log_epochs).collect();
        baseline.len() >= IN_A_ROW
            && has_moved(&baseline, latest.iter().map(|&position| trials[position]))
    };
    let mut by_size: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    let mut start = 0;
    for (position, trial) in
        trials.iter().enumerate().filter(|(_, trial)| trial.verdict != Verdict::Diverged)
    {
        let positions = by_size.entry(trial.batch_size).or_default();
        positions.push(position);
        // Runs that never end may be bad luck thrice, unless the size had never failed before.
        let clean = positions
            .iter()
            .rev()
            .skip_while(|&&position| !trials[position].reached())
            .take_while(|&&position| trials[position].reached());
        let has_broken =
            trial.verdict == Verdict::OutOfEpochs && clean.take(BASELINE).count() == BASELINE;
        if (trial.reached() || has_broken) && is_off(positions, IN_A_ROW) {
            start = positions[positions.len() - IN_A_ROW];
            by_size
                .values_mut()
                .for_each(|positions| positions.retain(|&position| position >= start));
        }
    }
    let mut in_doubt = Vec::new();
    for positions in by_size.values() {
        let streak = (1..=BASELINE).take_while(|&count| is_off(positions, count)).count();
        let was_stopped =
            positions.last().is_some_and(|&last| trials[last].verdict == Verdict::Stopped);
        let count = if streak < IN_A_ROW || was_stopped { streak } else { 0 };
        in_doubt.extend_from_slice(&positions[positions.len() - count..]);
    }
    (start..trials.len())
        .filter(|position| !in_doubt.contains(position))
        .map(|position| trials[position])
        .collect()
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
    let margin = LEAST_CHANGE.max(DEVIATIONS * deviation).max((1.2 / mean.exp()).ln_1p());
    // A run's metric can get it stopped before its epochs show that it is slow.
    latest
        .clone()
        .all(|trial| trial.verdict == Verdict::Stopped || log_epochs(trial) > mean + margin)
        || latest.all(|trial| trial.reached() && log_epochs(trial) < mean - margin)
}

fn log_epochs(trial: &Trial) -> f64 {
    (trial.epochs.max(1) as f64).ln()
}
