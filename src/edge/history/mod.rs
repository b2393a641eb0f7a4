//! The record of all runs, in an SQLite file or on a PostgreSQL server. Many processes may share it.

mod lease;
mod reading;
mod rows;
pub mod server;
mod settings;
mod spool;
mod sql;
mod sqlite;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use lease::Lease;
use lease::Standing;
pub use reading::Tally;
use server::{Address, Server};
pub use settings::Settings;
pub use sql::new_id;
use sql::{Cell, Database, Row};
use sqlite::SqliteFile;

use crate::data::error::{Error, Result};
use crate::data::record::{BROKEN_EPOCH, EpochRecord, Outcome, Profile, RunRecord, WindowRecord};

pub const FILE_NAME: &str = "history.db";
/// How long to wait for a lock or a server.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// The same in the middle of a run, where a save can be tried again an epoch later.
pub const PATIENCE_WHILE_TRAINING: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Makes the file if there is none, and checks all of it.
    Write,
    Read,
}

pub struct History {
    dir: PathBuf,
    db: Box<dyn Database>,
    server: Option<Address>,
    id: String,
}

/// What a run has measured since it was last saved.
pub struct Update {
    pub run: RunRecord,
    /// The id of the run before it in its recurrence.
    pub follows: Option<String>,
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
    /// The server that the environment names, or else the file in `dir`.
    pub fn open(dir: &Path, access: Access) -> Result<History> {
        let server = Address::from_environment()?;
        let db: Box<dyn Database> = match &server {
            Some(address) => Box::new(Server::open(address.clone(), access)?),
            None => Box::new(SqliteFile::open(&dir.join(FILE_NAME), access)?),
        };
        let mut history = History { dir: dir.to_owned(), db, server, id: String::new() };
        history.id = history
            .one("SELECT id FROM identity", &[], |row| row.parsed("id"))?
            .unwrap_or_default();
        Ok(history)
    }

    pub fn exists(dir: &Path) -> bool {
        Address::named_url().is_some() || dir.join(FILE_NAME).is_file()
    }

    /// Runs `work` as the job's only writer, and keeps all of its changes or none.
    pub fn exclusively<T>(
        &self,
        job: &str,
        patience: Duration,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.db.begin(job, patience)?;
        let result = work().and_then(|result| self.db.run("COMMIT", &[]).map(|()| result));
        result.inspect_err(|_| drop(self.db.run("ROLLBACK", &[])))
    }

    /// Marks a run as alive for as long as the result is held.
    pub fn lease(&self, job: &str, run_id: &str) -> Result<Lease> {
        let folder = self.dir.join(job);
        let heartbeat =
            self.server.clone().map(|address| server::keep_alive(address, run_id.to_owned()));
        Lease::take(&folder, run_id, heartbeat).map_err(|error| {
            Error::storage(format!(
                "cannot lock a file in {}: {error}. Use a writable folder on a file system with \
                 locks.",
                folder.display()
            ))
        })
    }

    pub fn put_run(&self, run: &RunRecord) -> Result<()> {
        sql::put(&*self.db, "runs", 2, rows::of_run(run))?;
        let sign = if run.outcome.is_none() { server::HEARD_NOW } else { server::FORGET_HEARTBEAT };
        self.signal(sign, run)
    }

    /// Saving the same update again, or an earlier one, changes nothing.
    pub fn save(&self, update: &Update) -> Result<()> {
        let by_id =
            |id: &str| self.one("SELECT * FROM runs WHERE id = ?1", &[id.into()], rows::run);
        let stored = by_id(&update.run.id)?;
        let (number, recurrence) = match &stored {
            Some(stored) => (stored.number, stored.recurrence),
            // It began while the history was away, and other runs may have taken its numbers.
            None => {
                let next = self.next_numbers(&update.run.series.job)?;
                let before = update.follows.as_deref().map(by_id).transpose()?.flatten();
                (next.run, before.map_or(next.recurrence, |before| before.recurrence))
            }
        };
        let run = RunRecord { number, recurrence, ..update.run.clone() };
        let is_later = |stored: &RunRecord| {
            let is_final = stored.outcome.is_some_and(|outcome| outcome != Outcome::Abandoned);
            stored.epochs > run.epochs || (is_final && run.outcome.is_none())
        };
        if stored.as_ref().is_some_and(is_later) {
            return Ok(());
        }
        self.put_run(&run)?;
        for epoch in &update.epochs {
            sql::put(&*self.db, "epochs", 3, rows::of_epoch(&run, epoch))?;
        }
        for window in &update.windows {
            sql::put(&*self.db, "windows", 4, rows::of_window(&run, window))?;
        }
        // A run at the same time may have begun a later generation, which must stand.
        if self.bare_profile(&run)?.generation <= update.profile.generation {
            sql::put(&*self.db, "profiles", 4, rows::of_profile(&run, &update.profile))?;
        }
        Ok(())
    }

    pub fn save_settings(&self, settings: &Settings) -> Result<()> {
        sql::put(&*self.db, "settings", 3, settings::fields(settings))
    }

    pub fn keep_unsent(&self, update: &Update) -> io::Result<()> {
        spool::keep(&self.dir.join(&update.run.series.job), &self.id, update)
    }

    pub fn discard_unsent(&self, run: &RunRecord) {
        spool::discard(&self.dir.join(&run.series.job), &run.id);
    }

    /// Saves what processes that have ended could not.
    pub fn deliver_unsent(&self, job: &str) -> Result<()> {
        let folder = self.dir.join(job);
        let is_left = |id: &String| lease::standing(&folder, id) != Standing::Held;
        let read = |id: String| spool::read(&folder, &id, &self.id).transpose();
        let mut updates: Vec<Update> = spool::waiting(&folder)
            .into_iter()
            .filter(is_left)
            .filter_map(read)
            .collect::<Result<_>>()?;
        updates.sort_by_key(|update| update.run.number);
        for update in updates {
            self.exclusively(job, PATIENCE, || self.save(&update))?;
            self.discard_unsent(&update.run);
        }
        Ok(())
    }

    pub fn forget_heartbeat(&self, run: &RunRecord) -> Result<()> {
        self.signal(server::FORGET_HEARTBEAT, run)
    }

    /// The job's runs whose process died before their end, oldest first.
    pub fn dead_runs(&self, job: &str) -> Result<Vec<RunRecord>> {
        let query = "SELECT * FROM runs WHERE job = ?1 AND outcome IS NULL ORDER BY run";
        let if_dead = |run| self.has_died(&run).map(|has_died| has_died.then_some(run)).transpose();
        self.all(query, &[job.into()], rows::run)?.into_iter().filter_map(if_dead).collect()
    }

    /// The job's latest run, as it stood after its last whole epoch, if an error ended it early.
    pub fn failed_run(&self, job: &str) -> Result<Option<RunRecord>> {
        let query = "SELECT * FROM runs WHERE job = ?1 ORDER BY run DESC LIMIT 1";
        let latest = self.one(query, &[job.into()], rows::run)?;
        Ok(latest.filter(|run| run.outcome == Some(Outcome::Failed)).and_then(|mut run| {
            run.epochs = run.epochs.saturating_sub(run.warnings.remove(BROKEN_EPOCH).into());
            (1..run.max_epochs).contains(&run.epochs).then_some(RunRecord { outcome: None, ..run })
        }))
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
        self.put_run(run)
    }

    /// Ends them, and returns them.
    pub fn abandon_dead_runs(&self, job: &str) -> Result<Vec<RunRecord>> {
        let mut dead = self.dead_runs(job)?;
        for run in &mut dead {
            run.outcome = Some(Outcome::Abandoned);
            self.put_run(run)?;
            lease::clear(&self.dir.join(job), &run.id);
        }
        Ok(dead)
    }

    pub fn has_died(&self, run: &RunRecord) -> Result<bool> {
        if run.outcome.is_some() {
            return Ok(false);
        }
        let folder = self.dir.join(&run.series.job);
        Ok(match lease::standing(&folder, &run.id) {
            Standing::Held => false,
            Standing::NotHere if self.server.is_some() => {
                self.one(server::HEARD_LATELY, &[run.id.as_str().into()], |_| Ok(()))?.is_none()
            }
            Standing::NotHere | Standing::Lapsed => true,
        })
    }

    /// Only a server keeps heartbeats.
    fn signal(&self, statement: &str, run: &RunRecord) -> Result<()> {
        self.server.as_ref().map_or(Ok(()), |_| self.db.run(statement, &[run.id.as_str().into()]))
    }

    fn all<T>(
        &self,
        query: &str,
        values: &[Cell],
        read: impl Fn(Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut records = Vec::new();
        self.db.each(query, values, &mut |row| read(row).map(|record| records.push(record)))?;
        Ok(records)
    }

    fn one<T>(
        &self,
        query: &str,
        values: &[Cell],
        read: impl Fn(Row) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.all(query, values, read)?.pop())
    }
}
