//! The questions that the history answers.

use std::collections::BTreeSet;

use super::sql::Cell;
use super::stored_job::StoredJob;
use super::writing::{self, History};
use crate::decisions::experiment::WINDOWS_READ;
use crate::types::error::Result;
use crate::types::record::{CURVES_KEPT, Numbers, Profile, Records, RunRecord, Series};

/// Enough to tell whether a CSV file has a table's rows: their count, and the sum of their runs.
pub type Tally = (u64, u64);

impl History {
    pub fn next_numbers(&self, job: &str) -> Result<Numbers> {
        // Each maximum has a query of its own, so that it can use its index.
        let query = "SELECT coalesce((SELECT max(run) FROM runs WHERE job = ?1), 0) + 1 AS run, \
                     coalesce((SELECT max(recurrence) FROM runs WHERE job = ?1), 0) + 1 AS recurrence";
        let numbers = self.one(query, &[job.into()], |row| {
            Ok(Numbers { run: row.get("run")?, recurrence: row.get("recurrence")? })
        })?;
        Ok(numbers.unwrap_or_default())
    }

    /// Brings `runs`, the series as it was last read, up to date. The latest get their curves.
    ///
    /// Only the latest runs and those in progress are read again, since the others no longer change.
    pub fn refresh(&self, series: &Series, runs: &mut Vec<RunRecord>) -> Result<()> {
        let settled = runs.iter().take_while(|run| run.outcome.is_some() && run.series == *series);
        let kept = settled.count().min(runs.len().saturating_sub(CURVES_KEPT));
        let after = runs[..kept].last().map_or(0, |run| run.number);
        let query = "SELECT * FROM runs WHERE job = ?1 AND hardware = ?2 AND target = ?3 AND run > ?4 \
                     ORDER BY run";
        let key = [series.job.as_str().into(), series.hardware.as_str().into(), series.goal.into()];
        let latest = self.all(query, &[&key[..], &[after.into()]].concat(), |row| row.record())?;
        runs.splice(kept.., latest);
        runs.iter_mut().for_each(|run| (run.curve, run.step_times) = Default::default());
        let Some(first) = runs.get(runs.len().saturating_sub(CURVES_KEPT)) else { return Ok(()) };
        let query = "SELECT run, epoch, metric, steps_time_s FROM epochs WHERE job = ?1 AND run >= ?2 AND \
                     metric IS NOT NULL ORDER BY run, epoch";
        self.db.each(query, &[series.job.as_str().into(), first.number.into()], &mut |row| {
            if let Ok(place) = runs.binary_search_by_key(&row.get("run")?, |run| run.number) {
                runs[place].curve.push((row.get("epoch")?, row.get("metric")?));
                runs[place].step_times.push(row.get("steps_time_s")?);
            }
            Ok(())
        })
    }

    /// The job's latest run that a trainer has described.
    #[cfg(feature = "cli")]
    pub fn latest_described(&self, job: &str) -> Result<Option<RunRecord>> {
        let query =
            "SELECT * FROM runs WHERE job = ?1 AND trainer IS NOT NULL ORDER BY run DESC LIMIT 1";
        self.one(query, &[job.into()], |row| row.record())
    }

    /// One for each series, in order of job.
    pub fn stored_jobs(&self) -> Result<Vec<StoredJob>> {
        let mut all: Vec<StoredJob> =
            self.all("SELECT * FROM settings", &[], |row| row.record())?;
        // The two stores order text differently.
        all.sort_by(|a, b| a.series.cmp(&b.series));
        Ok(all)
    }

    pub fn jobs(&self) -> Result<BTreeSet<String>> {
        Ok(self
            .all("SELECT DISTINCT job FROM runs", &[], |row| row.get("job"))?
            .into_iter()
            .collect())
    }

    /// The tally of the rows that the CSV file of `table` should have.
    pub fn tally(&self, job: &str, table: &str) -> Result<Tally> {
        let ended = if table == "runs" { "AND outcome IS NOT NULL" } else { "" };
        let query = format!(
            "SELECT count(*) AS count, CAST(coalesce(sum(run), 0) AS BIGINT) AS sum FROM {table} \
             WHERE job = ?1 {ended}"
        );
        Ok(self
            .one(&query, &[job.into()], |row| Ok((row.get("count")?, row.get("sum")?)))?
            .unwrap_or_default())
    }

    pub fn records(&self, job: &str) -> Result<Records> {
        let key = [job.into()];
        // Runs first, so that one that ends meanwhile is seen as unfinished, not as short of epochs.
        Ok(Records {
            job: job.to_owned(),
            logs: Vec::new(),
            is_baseline_guessed: false,
            runs: self
                .all("SELECT * FROM runs WHERE job = ?1 ORDER BY run", &key, |row| row.record())?,
            epochs: self.all(
                "SELECT * FROM epochs WHERE job = ?1 ORDER BY run, epoch",
                &key,
                |row| row.record(),
            )?,
            windows: self.all(
                "SELECT * FROM windows WHERE job = ?1 ORDER BY run, epoch, first_step",
                &key,
                |row| row.record(),
            )?,
        })
    }

    /// All that is kept of a job, its logs included.
    pub fn records_with_logs(&self, job: &str) -> Result<Records> {
        let mut records = self.records(job)?;
        // An earlier format has no such table, and no run that has logged.
        if records.runs.iter().any(|run| run.logged.is_some()) {
            let query = "SELECT * FROM logs WHERE job = ?1 ORDER BY run, number";
            records.logs = self.all(query, &[job.into()], |row| row.record())?;
        }
        Ok(records)
    }

    /// What is known of the settings for this run's job, hardware, batch size and limit found.
    pub fn profile(&self, run: &RunRecord) -> Result<Profile> {
        let profile = self.bare_profile(run)?;
        let query = "SELECT windows.* FROM windows JOIN runs USING (job, run)
                     WHERE job = ?1 AND hardware = ?2 AND windows.batch_size = ?3
                         AND coalesce(found_limit_w, 0) = ?4 AND generation = ?5
                         AND coalesce(task, ?7) = ?7
                     ORDER BY run DESC, epoch DESC, first_step DESC LIMIT ?6";
        let task = run.task.as_deref().unwrap_or_default();
        let rest = vec![profile.generation.into(), WINDOWS_READ.into(), task.into()];
        let key = [profile_key(run), rest].concat();
        let mut windows = self.all(query, &key, |row| row.record())?;
        windows.reverse();
        Ok(Profile { windows, ..profile })
    }

    pub(super) fn bare_profile(&self, run: &RunRecord) -> Result<Profile> {
        let query = "SELECT * FROM profiles WHERE job = ?1 AND hardware = ?2 AND batch_size = ?3 \
                     AND found_limit_w = ?4";
        Ok(self.one(query, &profile_key(run), |row| row.record())?.unwrap_or_default())
    }
}

fn profile_key(run: &RunRecord) -> Vec<Cell> {
    writing::profile_key(run).into_iter().map(|(_, cell)| cell).collect()
}
