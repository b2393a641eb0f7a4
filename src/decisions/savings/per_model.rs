//! What one model takes at a batch size, by a series' finished runs.

use std::collections::BTreeMap;

use super::interval::t_95;
use crate::types::record::{Outcome, ROUNDING_OF_STEPS, RunRecord};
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
        let of = |size| mean_epochs(runs, size, batch_size, like);
        return of(batch_size).map(|own| own.max(of(like.start_size).unwrap_or(own)));
    }
    // With no goal, a model takes as many epochs as the user last asked for.
    if models().next_back()?.outcome == Some(Outcome::Completed) {
        return runs
            .iter()
            .rfind(|run| run.gave_a_model() && run.is_from_scratch())
            .map(|run| run.epochs as f64);
    }
    let (mut count, mut sum) =
        models().fold((0.0, 0.0), |(count, sum), run| (count + 1.0, sum + epochs_as(run, like)));
    let (mean, allowed) = (sum / count, runs.last()?.max_epochs);
    for run in at_size() {
        if run.was_cut_short(allowed) {
            // It shows only that its model would have taken longer.
            (count, sum) = (count + 1.0, sum + mean.max(epochs_as(run, like) + 1.0));
        } else if run.has_missed() {
            sum += epochs_as(run, like);
        }
    }
    Some(sum / count)
}

/// The mean length of the models at `batch_size` that had the same maximum of epochs as `like`, in epochs at `unit_size`.
pub fn mean_epochs(
    runs: &[RunRecord],
    batch_size: usize,
    unit_size: usize,
    like: &RunRecord,
) -> Option<f64> {
    let at = |size: usize| {
        runs.iter().filter(move |run| {
            (run.batch_size, run.max_epochs) == (size, like.max_epochs)
                && run.gave_a_model()
                && run.is_from_scratch()
        })
    };
    let samples = |size| {
        let run = at(size).next_back().filter(|run| is_measured_in_samples(run))?;
        Some(run.samples? as f64 / run.share_of(like))
    };
    let ratio = samples(batch_size).zip(samples(unit_size)).map_or(1.0, |(own, unit)| own / unit);
    let epochs = Vec::from_iter(at(batch_size).map(|run| epochs_as(run, like)));
    (!epochs.is_empty()).then(|| ratio * epochs.iter().sum::<f64>() / epochs.len() as f64)
}

/// The ratio of the samples between two of a run's reports to those of `like`. It is 1 for whole passes over the data.
pub fn report_share(run: &RunRecord, like: &RunRecord) -> f64 {
    if run.is_by_steps() { run.share_of(like) } else { 1.0 }
}

fn epochs_as(run: &RunRecord, like: &RunRecord) -> f64 {
    run.epochs as f64 * report_share(run, like)
}

/// Whether the script ends after so many samples, however many reports it makes on the way.
fn is_measured_in_samples(run: &RunRecord) -> bool {
    run.is_by_steps() && run.max_steps.is_none() && run.samples.is_some()
}

/// The log of a run's length, in epochs or in samples.
fn log_length(run: &RunRecord) -> f64 {
    let samples = run.samples.filter(|_| is_measured_in_samples(run)).unwrap_or(1);
    (run.epochs as f64 * samples as f64).ln()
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
        let mut firsts = BTreeMap::new();
        let stops_by_itself = scheduled().any(|run| {
            let first = *firsts.entry(run.max_epochs).or_insert(log_length(run));
            let rounding = if is_measured_in_samples(run) { ROUNDING_OF_STEPS } else { 0.0 };
            (log_length(run) - first).abs() > rounding
        });
        for run in runs.iter().filter(|run| {
            (run.outcome == Some(Outcome::Reached) || (stops_by_itself && run.gave_a_model()))
                && run.epochs > 0
                && run.is_from_scratch()
        }) {
            by_size.entry(run.batch_size).or_default().push(log_length(run));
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
