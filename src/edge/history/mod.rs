//! The record of all runs, in one SQLite file that several processes may share.

mod format;
mod lease;
mod rows;
mod settings;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use format::Access;
pub use lease::Lease;
use rusqlite::{
    Connection, OptionalExtension, Params, Row, Transaction, TransactionBehavior, params,
};
pub use settings::Settings;

use crate::data::error::{Error, Result};
use crate::data::event::{Event, names};
use crate::data::record::{EpochRecord, Outcome, Profile, RunRecord, Series, WindowRecord};
use crate::data::units::Watts;

pub const FILE_NAME: &str = "history.db";
/// Policies look at the metric curves of this many of the latest runs.
pub const CURVES_KEPT: usize = 48;
/// A save in the middle of a run waits this long for a lock, and is tried again an epoch later.
const PATIENCE_WHILE_TRAINING: Duration = Duration::from_secs(2);

pub struct History {
    dir: PathBuf,
    db: Connection,
}

/// What a run has measured since it was last saved.
pub struct Update {
    pub run: RunRecord,
    pub epochs: Vec<EpochRecord>,
    pub windows: Vec<WindowRecord>,
    /// Without its windows.
    pub profile: Profile,
}

/// The numbers that a new run, and a new recurrence, would get.
#[derive(Clone, Copy, Default)]
pub struct Numbers {
    pub run: u64,
    pub recurrence: u64,
}

impl History {
    pub fn open(dir: &Path, access: Access) -> Result<History> {
        Ok(History { dir: dir.to_owned(), db: format::connect(&dir.join(FILE_NAME), access)? })
    }

    /// Runs `work` as the only writer, and keeps all of its changes or none.
    pub fn exclusively<T>(&self, is_training: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let patience = if is_training { PATIENCE_WHILE_TRAINING } else { format::PATIENCE };
        self.checked(self.db.busy_timeout(patience))?;
        let transaction =
            self.checked(Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate))?;
        let result = work()?;
        self.checked(transaction.commit())?;
        Ok(result)
    }

    pub fn next_numbers(&self, job: &str) -> Result<Numbers> {
        let query = "SELECT ifnull(max(run), 0) + 1, ifnull(max(recurrence), 0) + 1 FROM runs WHERE job = ?";
        let numbers = |row: &Row| {
            Ok(Numbers {
                run: rows::whole(row, 0)? as u64,
                recurrence: rows::whole(row, 1)? as u64,
            })
        };
        self.checked(self.db.query_row(query, [job], numbers))
    }

    /// Stores a new run under `number`, and marks it as alive for as long as the lease is held.
    pub fn start_run(&self, number: u64, run: &RunRecord) -> Result<Lease> {
        let folder = self.dir.join(&run.series.job);
        let lease = Lease::take(&folder, number).map_err(|error| {
            Error::storage(format!(
                "cannot lock a file in {}: {error}. Use a writable folder on a file system with locks.",
                folder.display()
            ))
        })?;
        self.checked(rows::put_run(&self.db, number, run))?;
        Ok(lease)
    }

    pub fn save(&self, number: u64, update: &Update) -> Result<()> {
        let job = &update.run.series.job;
        self.checked(rows::put_run(&self.db, number, &update.run))?;
        for epoch in &update.epochs {
            self.checked(rows::put_epoch(&self.db, job, number, epoch))?;
        }
        let profile = self.checked(self.put_profile(update))?;
        for window in &update.windows {
            self.checked(rows::put_window(&self.db, job, number, profile, window))?;
        }
        Ok(())
    }

    /// Ends the job's runs whose process has died, and returns them.
    pub fn abandon_dead_runs(&self, job: &str) -> Result<Vec<RunRecord>> {
        let mut runs =
            self.all("SELECT * FROM runs WHERE job = ? AND outcome IS NULL", [job], rows::run)?;
        runs.retain(|run| self.has_died(run));
        for run in &mut runs {
            run.outcome = Some(Outcome::Abandoned);
            self.checked(rows::put_run(&self.db, run.number, run))?;
            lease::clear(&self.dir.join(job), run.number);
        }
        Ok(runs)
    }

    pub fn has_died(&self, run: &RunRecord) -> bool {
        run.outcome.is_none() && lease::has_lapsed(&self.dir.join(&run.series.job), run.number)
    }

    /// The runs of a series, oldest first. The latest come with their curves.
    pub fn series(&self, series: &Series) -> Result<Vec<RunRecord>> {
        let query = "SELECT * FROM runs WHERE job = ? AND hardware = ? AND target = ? ORDER BY run";
        let mut runs =
            self.all(query, [&series.job, &series.hardware, &series.target], rows::run)?;
        for run in runs.iter_mut().rev().take(CURVES_KEPT) {
            let query = "SELECT epoch, metric FROM epochs WHERE job = ? AND run = ? AND metric NOT NULL ORDER BY 1";
            let point = |row: &Row| Ok((rows::whole(row, 0)?, row.get(1)?));
            run.curve = self.all(query, params![series.job, run.number as i64], point)?;
        }
        Ok(runs)
    }

    pub fn save_settings(&self, settings: &Settings) -> Result<()> {
        self.checked(settings::store(&self.db, settings))
    }

    /// One for each series, in order of job.
    pub fn settings(&self) -> Result<Vec<Settings>> {
        self.all("SELECT * FROM settings ORDER BY job, hardware, target", [], settings::read)
    }

    /// The rows that a job's CSV file for this event should have.
    pub fn count(&self, job: &str, event: &str) -> Result<usize> {
        let rows = match event {
            names::EPOCH_ENDED => "epochs WHERE",
            names::WINDOW_ENDED => "windows WHERE",
            _ => "runs WHERE outcome NOT NULL AND",
        };
        self.checked(self.db.query_row(
            &format!("SELECT count(*) FROM {rows} job = ?"),
            [job],
            |row| rows::whole(row, 0),
        ))
    }

    /// Those rows, as the events that first wrote them.
    pub fn events(&self, job: &str, event: &str) -> Result<Vec<Event>> {
        Ok(match event {
            names::EPOCH_ENDED => self.epochs(job)?.iter().map(EpochRecord::event).collect(),
            names::WINDOW_ENDED => self.windows(job)?.iter().map(WindowRecord::event).collect(),
            _ => self
                .runs(job)?
                .iter()
                .filter(|run| run.outcome.is_some())
                .map(RunRecord::event)
                .collect(),
        })
    }

    pub fn runs(&self, job: &str) -> Result<Vec<RunRecord>> {
        self.all("SELECT * FROM runs WHERE job = ? ORDER BY run", [job], rows::run)
    }

    pub fn epochs(&self, job: &str) -> Result<Vec<EpochRecord>> {
        self.all("SELECT * FROM epochs WHERE job = ? ORDER BY run, epoch", [job], rows::epoch)
    }

    pub fn windows(&self, job: &str) -> Result<Vec<WindowRecord>> {
        self.all(
            "SELECT * FROM windows WHERE job = ? ORDER BY run, epoch, first_step",
            [job],
            rows::window,
        )
    }

    pub fn profile(
        &self,
        series: &Series,
        batch_size: usize,
        found_limit: Option<Watts>,
    ) -> Result<Profile> {
        let query = "SELECT id, generation, pace_limit_w, pace_sample_time_s, pace_sample_energy_j FROM profiles
                     WHERE job = ? AND hardware = ? AND batch_size = ? AND found_limit_w = ?";
        let key = params![
            series.job,
            series.hardware,
            batch_size as i64,
            found_limit.unwrap_or_default().0
        ];
        let read = |row: &Row| {
            let pace = rows::power(row, 2)?.zip(rows::usage_if_known(row, 3)?);
            Ok((row.get::<_, i64>(0)?, rows::whole(row, 1)? as u64, pace))
        };
        let Some((id, generation, pace)) =
            self.checked(self.db.query_row(query, key, read).optional())?
        else {
            return Ok(Profile::default());
        };
        let query = "SELECT * FROM windows WHERE profile = ? AND generation = ? ORDER BY run, epoch, first_step";
        let windows = self.all(query, [id, generation as i64], rows::window)?;
        Ok(Profile { generation, windows, pace })
    }

    fn put_profile(&self, update: &Update) -> rusqlite::Result<i64> {
        let (series, profile) = (&update.run.series, &update.profile);
        let pace = profile.pace.map(|(_, usage)| usage);
        let values = params![
            series.job,
            series.hardware,
            update.run.batch_size as i64,
            update.run.found_limit.unwrap_or_default().0,
            profile.generation as i64,
            rows::watts(profile.pace.map(|(limit, _)| limit)),
            rows::seconds(pace),
            rows::joules(pace),
        ];
        // A run at the same time may have begun a later generation, which must stand.
        let upsert = "INSERT INTO profiles VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                      ON CONFLICT DO UPDATE SET generation = ?5, pace_limit_w = ?6,
                          pace_sample_time_s = ?7, pace_sample_energy_j = ?8
                      WHERE generation <= ?5";
        self.db.execute(upsert, values)?;
        let query = "SELECT id FROM profiles WHERE job = ? AND hardware = ? AND batch_size = ? AND found_limit_w = ?";
        self.db.query_row(query, &values[..4], |row| row.get(0))
    }

    fn all<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.checked(self.db.prepare_cached(query))?;
        self.checked(statement.query_map(values, read).and_then(Iterator::collect))
    }

    fn checked<T>(&self, result: rusqlite::Result<T>) -> Result<T> {
        result.map_err(|error| format::explain(&self.dir.join(FILE_NAME), &error))
    }
}
