//! Splits a run's usage by what its loop was doing.

use crate::types::reading::Mark;
use crate::types::record::RunRecord;
use crate::types::units::Usage;

#[derive(Clone, Copy)]
pub enum Activity {
    Steps,
    /// The user's other work. It counts as evaluation, unless a checkpoint is being saved.
    Pause,
    /// A check that only tuning has caused.
    Overhead,
}

#[derive(Default)]
pub struct Activities {
    /// The end of the last span. The first begins with the first step, since the start-up is kept apart.
    last: Option<Mark>,
    is_saving: bool,
}

impl Activities {
    pub fn begin_steps(&mut self, run: &mut RunRecord, now: &Mark) {
        self.close(Activity::Pause, run, now);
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
            Activity::Pause if self.is_saving => &mut run.in_checkpoints,
            Activity::Pause => &mut run.in_evaluation,
            Activity::Overhead => return,
        };
        *sum = Some(sum.unwrap_or(Usage::ZERO).plus(usage));
    }

    /// A checkpoint begins or ends here, outside the steps.
    pub fn set_saving(&mut self, is_saving: bool, run: &mut RunRecord, now: &Mark) {
        self.close(Activity::Pause, run, now);
        self.is_saving = is_saving;
    }
}
