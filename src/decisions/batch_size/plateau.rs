//! Tells a target that is out of reach from one that needs more luck or more epochs.

use super::constants::PLATEAU_MARGIN;
use crate::types::record::{Outcome, RunRecord};
use crate::types::target::Target;

/// Whether the run's metric has levelled off short of the target. Only a run that went through its whole schedule can
/// tell, since the flat part of a step schedule looks the same as the end.
pub fn has_levelled_off(run: &RunRecord, target: Target) -> bool {
    let shortfalls: Vec<f64> =
        run.curve.iter().map(|&(_, metric)| target.shortfall(metric)).collect();
    let (early, late) = shortfalls.split_at(shortfalls.len() * 2 / 3);
    let best = |part: &[f64]| part.iter().copied().fold(f64::INFINITY, f64::min);
    let gain = (best(early) - best(late)).max(0.0);
    let noise = late.array_windows().map(|[a, b]| (a - b).abs()).sum::<f64>() / late.len() as f64;
    run.outcome == Some(Outcome::OutOfEpochs)
        && late.len() >= 2
        && best(&shortfalls) > PLATEAU_MARGIN * gain.max(noise)
}
