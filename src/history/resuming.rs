//! Finds the run that a training is to go on with, and opens it again.

use super::lease::{self, LeaseState};
use super::writing::History;
use crate::types::error::Result;
use crate::types::record::{Outcome, RunRecord};
use crate::types::warning::WarningKind;

/// A run that an error ended is looked for among this many of the job's latest.
const RUNS_SEARCHED: usize = 256;

impl History {
    /// Finds out which of the job's runs on other machines have just died. It may take seconds.
    pub fn wait_for_signs_of_life(&self, job: &str) {
        lease::expire_untouched(&self.dir.join(job));
    }

    /// The latest of the job's runs that `is_alike`, whose process died or that an error ended.
    pub fn interrupted_run(
        &self,
        job: &str,
        is_alike: impl Fn(&RunRecord) -> bool,
    ) -> Result<Option<RunRecord>> {
        let is_candidate = |run: &RunRecord| !run.is_probe && is_alike(run);
        let query = "SELECT * FROM runs WHERE job = ?1 ORDER BY run DESC LIMIT ?2";
        let mut latest =
            self.all(query, &[job.into(), RUNS_SEARCHED.into()], |row| row.record())?;
        latest.retain(is_candidate);
        let recurrence = latest.iter().map(|run| run.recurrence).max();
        latest.retain(|run| Some(run.recurrence) == recurrence);
        let is_done = latest.iter().any(|run| run.gave_a_model() && !run.is_short_of_tolerance());
        let was_ended = |run: &RunRecord| {
            run.outcome == Some(Outcome::Failed)
                || (run.outcome == Some(Outcome::Abandoned)
                    && run.warnings.contains(WarningKind::Cancelled))
        };
        // A failure is tried again at the starting size, and that run may have got less far.
        let ended = latest.into_iter().filter(|run| !is_done && was_ended(run));
        let failed = ended.max_by_key(|run| run.epochs).and_then(at_last_whole_epoch);
        Ok(failed.or(self.dead_runs(job)?.into_iter().rfind(is_candidate)))
    }

    /// The latest run of a Slurm task that has been requeued, and so is known to have ended.
    pub fn run_of_task(&self, job: &str, task: &str) -> Result<Option<RunRecord>> {
        let query = "SELECT * FROM runs WHERE job = ?1 AND id LIKE ?2 ORDER BY run DESC LIMIT 1";
        let latest = self.one(query, &[job.into(), format!("{task}-%").into()], |row| {
            row.record::<RunRecord>()
        })?;
        let was_ended = |run: &RunRecord| {
            matches!(run.outcome, None | Some(Outcome::Failed | Outcome::Abandoned))
                && !run.is_probe
                && lease::state(&self.dir.join(job), &run.id) != LeaseState::Held
        };
        Ok(latest.filter(was_ended).and_then(at_last_whole_epoch))
    }

    /// Stores the run as going on, without what it has of any later epoch than its own last.
    pub fn reopen(&self, run: &RunRecord) -> Result<()> {
        let key = [run.series.job.as_str().into(), run.number.into(), run.epochs.into()];
        for table in ["epochs", "windows"] {
            self.db.run(
                &format!("DELETE FROM {table} WHERE job = ?1 AND run = ?2 AND epoch > ?3"),
                &key,
            )?;
        }
        let query =
            "SELECT CAST(sum(steps) AS BIGINT) AS steps FROM epochs WHERE job = ?1 AND run = ?2";
        let steps = self.one(query, &key[..2], |row| row.get("steps"))?.flatten();
        self.put_run(&RunRecord { steps, ..run.clone() })
    }
}

fn at_last_whole_epoch(mut run: RunRecord) -> Option<RunRecord> {
    run.epochs = run.epochs.saturating_sub(run.warnings.remove(WarningKind::BrokenEpoch).into());
    run.warnings.remove(WarningKind::Cancelled);
    (run.is_by_steps() || (1..run.max_epochs).contains(&run.epochs))
        .then_some(RunRecord { outcome: None, ..run })
}
