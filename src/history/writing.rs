//! Opens a history, and changes it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::lease::{self, Lease, LeaseState};
use super::server::{self, Address, Server};
use super::spool;
use super::sql::{self, Access, Cell, Database, Fields, PATIENCE, Row};
use super::sqlite::SqliteFile;
use super::stored_job::StoredJob;
use crate::suspension::Deferred;
use crate::types::error::{Error, Result};
use crate::types::record::{EpochRecord, Outcome, RunRecord, Update, WindowRecord};
use crate::types::store::Store;
use crate::types::warning::WarningKind;

pub const FILE_NAME: &str = "history.db";

pub struct History {
    dir: PathBuf,
    pub(super) db: Box<dyn Database>,
    server: Option<Address>,
    id: String,
}

impl History {
    /// The SQLite file, if that is the store, is in `dir`.
    pub fn open(dir: &Path, store: &Store, access: Access) -> Result<History> {
        let server = Address::of(store)?;
        let db: Box<dyn Database> = match &server {
            Some(address) => Box::new(Server::open(address.clone(), access)?),
            None => Box::new(SqliteFile::open(&dir.join(FILE_NAME), access)?),
        };
        let mut history = History { dir: dir.to_owned(), db, server, id: String::new() };
        history.id =
            history.one("SELECT id FROM identity", &[], |row| row.get("id"))?.unwrap_or_default();
        Ok(history)
    }

    pub fn exists(dir: &Path, store: &Store) -> bool {
        Address::url_of(store).is_some() || dir.join(FILE_NAME).is_file()
    }

    /// Runs `work` as the job's only writer, and keeps all of its changes or none.
    pub fn exclusively<T>(
        &self,
        job: &str,
        patience: Duration,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let _no_suspension = Deferred::new();
        self.db.begin(job, patience)?;
        let result = work().and_then(|result| self.db.end(true).map(|()| result));
        result.inspect_err(|_| drop(self.db.end(false)))
    }

    /// Marks a run as alive for as long as the result is held.
    pub fn lease(&self, job: &str, run_id: &str) -> Result<Lease> {
        let folder = self.dir.join(job);
        let heartbeat =
            self.server.clone().map(|address| server::keep_alive(address, run_id.to_owned()));
        Lease::take(&folder, run_id, heartbeat).map_err(|error| {
            Error::storage(format!(
                "cannot make a file in {}: {error}. Use a writable folder.",
                folder.display()
            ))
        })
    }

    pub fn put_run(&self, run: &RunRecord) -> Result<()> {
        sql::put(&*self.db, Vec::new(), run)?;
        let sign = if run.outcome.is_none() { server::HEARD_NOW } else { server::FORGET_HEARTBEAT };
        self.signal(sign, run)
    }

    /// Saving the same update again, or an earlier one, changes nothing.
    pub fn save(&self, update: &Update) -> Result<()> {
        let by_id = |id: &str| {
            self.one("SELECT * FROM runs WHERE id = ?1", &[id.into()], |row| {
                row.record::<RunRecord>()
            })
        };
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
        let job = || vec![("job", run.series.job.as_str().into())];
        for epoch in &update.epochs {
            sql::put(&*self.db, job(), &EpochRecord { run: number, ..epoch.clone() })?;
        }
        for window in &update.windows {
            sql::put(&*self.db, job(), &WindowRecord { run: number, ..window.clone() })?;
        }
        // A run at the same time may have begun a later generation, which must stand.
        if self.bare_profile(&run)?.generation <= update.profile.generation {
            sql::put(&*self.db, profile_key(&run), &update.profile)?;
        }
        Ok(())
    }

    pub fn save_job(&self, job: &StoredJob) -> Result<()> {
        sql::put(&*self.db, Vec::new(), job)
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
        let is_left = |id: &String| lease::state(&folder, id) != LeaseState::Held;
        let read = |id: String| spool::read(&folder, &id, &self.id).transpose();
        let mut updates: Vec<Update> = spool::waiting(&folder)
            .into_iter()
            .filter(is_left)
            .filter_map(read)
            .collect::<Result<_>>()?;
        updates.sort_by_key(|update| update.run.number);
        if !updates.is_empty() {
            self.db.prepare(Access::Write)?;
        }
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
        self.all(query, &[job.into()], |row| row.record::<RunRecord>())?
            .into_iter()
            .filter_map(if_dead)
            .collect()
    }

    /// The job's latest run, as it stood after its last whole epoch, if an error ended it early.
    pub fn failed_run(&self, job: &str) -> Result<Option<RunRecord>> {
        // A failure is tried again at the starting size, and that run may have got less far.
        let query = "SELECT * FROM runs WHERE job = ?1 AND recurrence = (SELECT MAX(recurrence) FROM runs WHERE job = ?1) \
 ORDER BY CASE WHEN outcome IN ('reached', 'completed') AND is_probe = 0 THEN 0 WHEN outcome IN ('failed', 'abandoned') THEN 1 ELSE 2 END, \
 epochs DESC LIMIT 1";
        let latest = self.one(query, &[job.into()], |row| row.record::<RunRecord>())?;
        let was_ended = |run: &RunRecord| {
            run.outcome == Some(Outcome::Failed)
                || (run.outcome == Some(Outcome::Abandoned)
                    && run.warnings.contains(WarningKind::Cancelled))
        };
        Ok(latest.filter(was_ended).and_then(at_last_whole_epoch))
    }

    /// The same for the latest run of a Slurm task that has been requeued, and so is known to have ended.
    pub fn run_of_task(&self, job: &str, task: &str) -> Result<Option<RunRecord>> {
        let query = "SELECT * FROM runs WHERE job = ?1 AND id LIKE ?2 ORDER BY run DESC LIMIT 1";
        let latest = self.one(query, &[job.into(), format!("{task}-%").into()], |row| {
            row.record::<RunRecord>()
        })?;
        let was_ended = |run: &RunRecord| {
            matches!(run.outcome, None | Some(Outcome::Failed | Outcome::Abandoned))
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
        Ok(match lease::state(&folder, &run.id) {
            LeaseState::Held => false,
            LeaseState::NotHere if self.server.is_some() => {
                self.one(server::HEARD_LATELY, &[run.id.as_str().into()], |_| Ok(()))?.is_none()
            }
            LeaseState::NotHere | LeaseState::Lapsed => true,
        })
    }

    /// Only a server keeps heartbeats.
    fn signal(&self, statement: &str, run: &RunRecord) -> Result<()> {
        self.server.as_ref().map_or(Ok(()), |_| self.db.run(statement, &[run.id.as_str().into()]))
    }

    pub(super) fn all<T>(
        &self,
        query: &str,
        values: &[Cell],
        read: impl Fn(Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut records = Vec::new();
        self.db.each(query, values, &mut |row| read(row).map(|record| records.push(record)))?;
        Ok(records)
    }

    pub(super) fn one<T>(
        &self,
        query: &str,
        values: &[Cell],
        read: impl Fn(Row) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.all(query, values, read)?.pop())
    }
}

fn at_last_whole_epoch(mut run: RunRecord) -> Option<RunRecord> {
    run.epochs = run.epochs.saturating_sub(run.warnings.remove(WarningKind::BrokenEpoch).into());
    run.warnings.remove(WarningKind::Cancelled);
    (run.is_by_steps() || (1..run.max_epochs).contains(&run.epochs))
        .then_some(RunRecord { outcome: None, ..run })
}

pub(super) fn profile_key(run: &RunRecord) -> Fields {
    vec![
        ("job", run.series.job.as_str().into()),
        ("hardware", run.series.hardware.as_str().into()),
        ("batch_size", run.batch_size.into()),
        ("found_limit_w", run.found_limit.unwrap_or_default().into()),
    ]
}
