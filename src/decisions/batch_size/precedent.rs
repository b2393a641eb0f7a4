//! What the last run leads one to expect, so that a run that is not like it can be told.

use super::constants::OTHER_TASK_SHARE;
use crate::types::record::{Outcome, RunRecord};

#[derive(Clone, Debug, Default)]
pub struct Precedent {
    /// The last run that knew the length of an epoch.
    measured: Option<Box<RunRecord>>,
    /// If the last run was interrupted: the metric of a new model, and that run's last.
    interrupted: Option<(f64, f64)>,
}

impl Precedent {
    pub fn of(runs: &[RunRecord]) -> Precedent {
        let trained =
            || runs.iter().filter(|run| !run.is_probe && run.outcome.is_some() && run.epochs > 0);
        let interrupted = || {
            let last = trained()
                .next_back()
                .filter(|run| matches!(run.outcome, Some(Outcome::Failed | Outcome::Abandoned)))?;
            let fresh = trained().rfind(|run| run.is_from_scratch())?.curve.first()?.1;
            let reached = last.curve.last()?.1;
            (last.series.quality(reached) > last.series.quality(fresh)).then_some((fresh, reached))
        };
        Precedent {
            measured: trained().rfind(|run| run.samples.is_some()).cloned().map(Box::new),
            interrupted: interrupted(),
        }
    }

    /// The ratio of `run`'s data to the last one's, if it is too far from 1 for the same task.
    pub fn other_task(&self, run: &RunRecord) -> Option<f64> {
        let share = run.share_of(self.measured.as_ref()?);
        (share.max(1.0 / share) > OTHER_TASK_SHARE).then_some(share)
    }

    /// Whether a run's first metric is nearer to where the interrupted run ended than to a new model's.
    pub fn is_resumed(&self, first_metric: f64) -> bool {
        self.interrupted.is_some_and(|(fresh, reached)| {
            (first_metric - reached).abs() < (first_metric - fresh).abs()
        })
    }
}
