//! What one model takes at a batch size, by a series' finished runs.

use std::collections::{BTreeMap, BTreeSet};

use super::interval::t_95;
use crate::types::record::{Outcome, RunRecord};
use crate::types::units::Usage;

/// The sd of log epochs from run to run until runs show it, and its weight in degrees of freedom.
const PRIOR_RUN_SD: (f64, f64) = (0.15, 3.0);

/// The epochs for each model, with those lost on runs that fail. `None` if the size has given none.
pub fn epochs(runs: &[RunRecord], batch_size: usize) -> Option<f64> {
    epochs_like(runs, batch_size, runs.iter().rfind(|run| run.gave_a_model())?)
}

/// A model's epochs at a size, on the schedule that `like` had.
pub fn epochs_like(runs: &[RunRecord], batch_size: usize, like: &RunRecord) -> Option<f64> {
    let at_size = || {
        runs.iter()
            .filter(|run| run.batch_size == batch_size && !run.is_probe && run.is_from_scratch())
    };
    let models = || at_size().filter(|run| run.gave_a_model());
    if like.series.goal.is_schedule() {
        // A script that stops by itself may take more epochs at one size than at another. Fewer may
        // as well come from a time limit or a smoke test, so they earn a size nothing.
        let (own, at_start) =
            (mean_epochs(runs, batch_size, like)?, mean_epochs(runs, like.start_size, like));
        return Some(own.max(at_start.unwrap_or(own)));
    }
    // With no goal, a model takes as many epochs as the user last asked for.
    if models().next_back()?.outcome == Some(Outcome::Completed) {
        return runs
            .iter()
            .rfind(|run| run.gave_a_model() && run.is_from_scratch())
            .map(|run| run.epochs as f64);
    }
    let (mut count, mut sum) =
        models().fold((0.0, 0.0), |(count, sum), run| (count + 1.0, sum + run.epochs as f64));
    let (mean, allowed) = (sum / count, runs.last()?.max_epochs);
    for run in at_size() {
        if run.was_cut_short(allowed) {
            // It shows only that its model would have taken longer.
            (count, sum) = (count + 1.0, sum + mean.max(run.epochs as f64 + 1.0));
        } else if run.has_missed() {
            sum += run.epochs as f64;
        }
    }
    Some(sum / count)
}

/// The mean epochs of the models at `batch_size` that had the same maximum of epochs as `like`.
pub fn mean_epochs(runs: &[RunRecord], batch_size: usize, like: &RunRecord) -> Option<f64> {
    let is_alike = |run: &&RunRecord| {
        (run.batch_size, run.max_epochs) == (batch_size, like.max_epochs)
            && run.gave_a_model()
            && run.is_from_scratch()
    };
    let epochs = Vec::from_iter(runs.iter().filter(is_alike).map(|run| run.epochs as f64));
    (!epochs.is_empty()).then(|| epochs.iter().sum::<f64>() / epochs.len() as f64)
}

/// One epoch over as much data as `like` had. A training run's word goes before a probe's.
pub fn epoch(runs: &[RunRecord], batch_size: usize, like: &RunRecord) -> Option<Usage> {
    let knows = |run: &&RunRecord| {
        run.batch_size == batch_size
            && run.outcome.is_some()
            && run.is_representative()
            && run.epoch_usage.is_some()
    };
    let known = || runs.iter().filter(knows);
    let run = known().rfind(|run| !run.is_probe).or_else(|| known().next_back())?;
    Some(run.epoch_usage?.scaled(1.0 / run.share_of(like)))
}

/// What a run takes before its first step and after its last epoch, tuned or not.
pub fn overhead(runs: &[RunRecord]) -> Usage {
    let reliable = runs.iter().filter(|run| run.gave_a_model() && run.is_representative());
    Usage::mean(
        &reliable.filter_map(|run| Some(run.start_up?.plus(run.wrap_up()))).collect::<Vec<_>>(),
    )
    .unwrap_or(Usage::ZERO)
}

/// How much the epochs to the target vary from run to run, pooled over the sizes.
pub struct RunVariance {
    /// By size, the runs that reached the target.
    counts: BTreeMap<usize, f64>,
    /// Of the log epochs around each size's mean.
    squares: f64,
    freedom: f64,
}

impl RunVariance {
    pub fn of(runs: &[RunRecord]) -> RunVariance {
        let mut by_size: BTreeMap<usize, Vec<f64>> = BTreeMap::new();
        let scheduled =
            || runs.iter().filter(|run| run.series.goal.is_schedule() && run.gave_a_model());
        let lengths = BTreeSet::from_iter(scheduled().map(|run| (run.max_epochs, run.epochs)))
            .into_iter()
            .map(|pair| pair.0)
            .collect::<Vec<_>>();
        let stops_by_itself = lengths.array_windows().any(|[a, b]| a == b);
        for run in runs.iter().filter(|run| {
            (run.outcome == Some(Outcome::Reached) || (stops_by_itself && run.gave_a_model()))
                && run.epochs > 0
                && run.is_from_scratch()
        }) {
            by_size.entry(run.batch_size).or_default().push((run.epochs as f64).ln());
        }
        let squares = |logs: &Vec<f64>| {
            let mean = logs.iter().sum::<f64>() / logs.len() as f64;
            logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>()
        };
        RunVariance {
            squares: by_size.values().map(squares).sum(),
            freedom: by_size.values().map(|logs| logs.len() as f64 - 1.0).sum(),
            counts: by_size.into_iter().map(|(size, logs)| (size, logs.len() as f64)).collect(),
        }
    }

    /// The variance of a size's mean, over that of one run. With no target a model's epochs are fixed.
    pub fn of_mean(&self, size: usize) -> f64 {
        self.counts.get(&size).map_or(0.0, |count| 1.0 / count)
    }

    /// The half width of the 95% interval of a log cost whose variance is `multiple` times that of one run.
    pub fn half_width(&self, multiple: f64) -> f64 {
        let (prior_sd, prior_freedom) = PRIOR_RUN_SD;
        let freedom = self.freedom + prior_freedom;
        t_95(freedom)
            * (multiple * (self.squares + prior_freedom * prior_sd.powi(2)) / freedom).sqrt()
    }

    /// The part of a log ratio of costs that luck explains, by the positive-part James-Stein rule.
    /// A policy leaves a size whose runs were unlucky, so the plain ratio flatters the size that it chose.
    pub fn luck_in(&self, log_ratio: f64, multiple: f64) -> f64 {
        let variance = multiple * self.squares / self.freedom.max(1.0);
        let luck = log_ratio * (variance / log_ratio.powi(2)).min(1.0);
        if luck.is_finite() { luck } else { 0.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::record::Series;

    #[test]
    fn only_runs_that_would_fail_again_count_as_lost() {
        let run = |outcome, epochs, max_epochs| RunRecord {
            outcome: Some(outcome),
            epochs,
            max_epochs,
            ..RunRecord::new(Series::default(), 32)
        };
        let after = |outcome, taken, allowed| {
            epochs(&[run(outcome, taken, allowed), run(Outcome::Reached, 4, 10)], 32)
        };
        assert_eq!(after(Outcome::OutOfEpochs, 10, 10), Some(14.0));
        assert_eq!(after(Outcome::OutOfEpochs, 2, 2), Some(4.0));
        assert_eq!(after(Outcome::StoppedEarly, 7, 10), Some(6.0));
        assert_eq!(after(Outcome::Failed, 7, 10), Some(4.0));
        assert_eq!(
            epochs(&[run(Outcome::Completed, 20, 20), run(Outcome::Completed, 2, 2)], 32),
            Some(2.0)
        );
    }
}
