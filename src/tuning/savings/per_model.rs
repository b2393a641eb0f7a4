//! What one model takes at a batch size, by a series' finished runs.

use crate::types::record::{Outcome, RunRecord};
use crate::types::units::Usage;

/// The epochs for each model, with those lost on runs that fail. `None` if the size has given none.
pub fn epochs(runs: &[RunRecord], batch_size: usize) -> Option<f64> {
    let at_size = || runs.iter().filter(|run| run.batch_size == batch_size && !run.is_probe);
    let models = || at_size().filter(|run| run.gave_a_model());
    // With no target, a model takes as many epochs as the user last asked for.
    if models().next_back()?.outcome == Some(Outcome::Completed) {
        return runs.iter().rfind(|run| run.gave_a_model()).map(|run| run.epochs as f64);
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

/// One epoch over as much data as `like` had. A training run's word goes before a probe's.
pub fn epoch(runs: &[RunRecord], batch_size: usize, like: &RunRecord) -> Option<Usage> {
    let knows = |run: &&RunRecord| {
        run.batch_size == batch_size
            && run.outcome.is_some()
            && run.is_reliable
            && run.epoch_usage.is_some()
    };
    let known = || runs.iter().filter(knows);
    let run = known().rfind(|run| !run.is_probe).or_else(|| known().next_back())?;
    Some(run.epoch_usage?.scaled(1.0 / run.share_of(like)))
}

/// What a run takes before its first step, tuned or not.
pub fn start_up(runs: &[RunRecord]) -> Usage {
    let sound = runs.iter().filter(|run| run.gave_a_model() && run.is_reliable);
    Usage::mean(&sound.filter_map(|run| run.start_up).collect::<Vec<_>>()).unwrap_or(Usage::ZERO)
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
