//! Splits a run's usage by what its loop was doing.

use serde::Deserialize;

use crate::types::reading::Mark;
use crate::types::record::RunRecord;
use crate::types::units::Usage;

/// What a span of a run has held.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Steps,
    /// Any pause counts as one, unless the loop says otherwise.
    Evaluation,
    Checkpoint,
    Generation,
    /// The wrap-up, a check that only tuning has caused, or work of no known kind.
    Other,
}

#[derive(Default)]
pub struct Activities {
    /// The end of the last span. The first begins with the first step, since the start-up is kept apart.
    last: Option<Mark>,
}

impl Activities {
    pub fn begin_steps(&mut self, run: &mut RunRecord, now: &Mark) {
        self.close(Activity::Evaluation, run, now);
        self.last.get_or_insert_with(|| now.clone());
    }

    /// Adds the span up to `now` to the run's usage for `activity`. What follows its outcome is the wrap-up.
    pub fn close(&mut self, activity: Activity, run: &mut RunRecord, now: &Mark) {
        let Some(last) = self.last.as_mut().filter(|_| run.outcome.is_none()) else { return };
        let mut now = now.clone();
        now.keep_above(last);
        let usage = now.since(last);
        *last = now;
        let sum = match activity {
            Activity::Steps => &mut run.in_steps,
            Activity::Evaluation => &mut run.in_evaluation,
            Activity::Checkpoint => &mut run.in_checkpoints,
            Activity::Generation => &mut run.in_generation,
            Activity::Other => return,
        };
        *sum = Some(sum.unwrap_or(Usage::ZERO).plus(usage));
    }
}
