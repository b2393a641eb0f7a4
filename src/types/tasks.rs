//! Tells apart the tasks that have run under one job's name.

use std::borrow::Cow;

use super::record::RunRecord;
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
