//! Tells apart the tasks that have run under one job's name.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::record::{Outcome, RunRecord};
use super::warning::WarningKind;

/// What the latest run that has trained is known to train.
pub fn latest(runs: &[RunRecord]) -> Option<&str> {
    runs.iter().rev().filter(|run| !run.is_untrained()).find_map(|run| run.task.as_deref())
}

/// A series' runs in groups that share nothing, each in order.
pub fn by_task(runs: &[RunRecord]) -> Vec<Vec<RunRecord>> {
    let trained = runs.iter().filter(|run| !run.is_untrained());
    let mut names = Vec::from_iter(trained.filter_map(|run| run.task.as_deref()).map(Some));
    names.sort_unstable();
    names.dedup();
    names.extend(names.is_empty().then_some(None));
    let groups = |name| Vec::from_iter(stretches(&named(runs, name)).map(<[RunRecord]>::to_vec));
    names.into_iter().flat_map(groups).collect()
}

pub fn of_latest_task(runs: &[RunRecord]) -> Cow<'_, [RunRecord]> {
    of_task(runs, latest(runs))
}

/// The runs that a new run of `task` may learn from.
pub fn of_task<'a>(runs: &'a [RunRecord], task: Option<&str>) -> Cow<'a, [RunRecord]> {
    match named(runs, task) {
        Cow::Borrowed(runs) => stretches(runs).next_back().unwrap_or_default().into(),
        Cow::Owned(runs) => stretches(&runs).next_back().unwrap_or_default().to_vec().into(),
    }
}

/// The run that a checkpoint of `steps` most likely comes from.
///
/// One that was interrupted may have gone past its checkpoint. One that has ended well, as a script does that handles
/// its pre-emption, must have ended there.
pub fn continued(runs: &[RunRecord], steps: Option<usize>) -> Option<&RunRecord> {
    let ended = || runs.iter().filter(|run| !run.is_probe && run.outcome.is_some());
    let is_interrupted = |run: &&RunRecord| {
        matches!(run.outcome, Some(Outcome::Abandoned | Outcome::Failed | Outcome::OutOfMemory))
    };
    let mut models: BTreeMap<u64, (&RunRecord, usize)> = BTreeMap::new();
    for run in ended() {
        let before = models
            .get(&run.recurrence)
            .filter(|_| !run.is_from_scratch())
            .map_or(0, |model| model.1);
        models.insert(run.recurrence, (run, before + run.steps.unwrap_or(0)));
    }
    let lost_steps = |&(run, taken): &(&RunRecord, usize)| {
        taken.checked_sub(steps?).filter(|&lost| lost == 0 || is_interrupted(&run))
    };
    let fitting = models.into_values().rev().filter(|model| lost_steps(model).is_some());
    fitting
        .min_by_key(lost_steps)
        .map(|model| model.0)
        .or(ended().next_back().filter(is_interrupted))
}

/// Runs from before any task was known belong to the first. Those with no training count only if there is no other.
fn named<'a>(runs: &'a [RunRecord], task: Option<&str>) -> Cow<'a, [RunRecord]> {
    let first = runs.iter().filter(|run| !run.is_untrained()).find_map(|run| run.task.as_deref());
    let is_in =
        |run: &&RunRecord| !run.is_untrained() && run.task.as_deref().or(first) == task.or(first);
    if runs.iter().all(|run| is_in(&run)) || runs.iter().all(RunRecord::is_untrained) {
        runs.into()
    } else {
        runs.iter().filter(is_in).cloned().collect()
    }
}

/// A run whose data is far from that of the one before it begins another.
fn stretches(runs: &[RunRecord]) -> impl DoubleEndedIterator<Item = &[RunRecord]> {
    runs.chunk_by(|_, next| !next.warnings.contains(WarningKind::OtherTask))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::record::Series;

    #[test]
    fn a_checkpoint_goes_on_with_the_model_that_had_reached_it() {
        let ends = [(Outcome::Completed, 50), (Outcome::Abandoned, 83), (Outcome::Abandoned, 10)];
        let runs =
            Vec::from_iter((1..).zip(ends).map(|(recurrence, (outcome, steps))| RunRecord {
                recurrence,
                outcome: Some(outcome),
                steps: Some(steps),
                ..RunRecord::new(Series::default(), 8)
            }));
        let of = |runs, steps| continued(runs, steps).map(|run| run.recurrence);
        let found = [Some(50), Some(80), Some(10), None].map(|steps| of(&runs, steps));
        assert_eq!((found, of(&runs[..1], Some(30))), ([1, 2, 3, 3].map(Some), None));
    }

    #[test]
    fn a_task_finds_its_own_runs_again_after_another() {
        let names = [None, Some("a"), Some("b"), Some("a"), Some("b")];
        let run = |(number, task): (u64, Option<&str>)| RunRecord {
            number,
            task: task.map(String::from),
            ..RunRecord::new(Series::default(), 8)
        };
        let mut runs = Vec::from_iter((1..).zip(names).map(run));
        runs[4].warnings.insert(WarningKind::Untrained);
        let numbers = |runs: &[RunRecord]| Vec::from_iter(runs.iter().map(|run| run.number));
        assert_eq!(numbers(&of_latest_task(&runs)), [1, 2, 4]);
        assert_eq!(
            Vec::from_iter(by_task(&runs).iter().map(|runs| numbers(runs))),
            [vec![1, 2, 4], vec![3]]
        );
    }
}
