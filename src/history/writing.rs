//! Opens a history, and changes it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::lease::{self, Lease, LeaseState};
use super::spool;
use super::sql::{self, Access, Cell, Database, Fields, Row};
use super::sqlite::SqliteFile;
use super::stored_job::StoredJob;
use super::unusable::Unusable;
use crate::os::suspension::Deferred;
use crate::types::error::{Error, Result};
use crate::types::record::{EpochRecord, LogRecord, Outcome, RunRecord, Update, WindowRecord};
use crate::types::store::{self, Store};

pub const FILE_NAME: &str = "history.db";
/// Stands for an id in records whose history had no usable address. The next one to be opened takes them.
const ANY_HISTORY: &str = "any";

const FORGET_HEARTBEAT: &str = "DELETE FROM heartbeats WHERE id = ?1";
/// Gives a row if the run may be alive. A server that has just come back cannot have heard from it.
const HEARD_LATELY: &str = "SELECT id FROM heartbeats WHERE id = ?1 AND heard_at > now() - \
                                interval '1 day'
    AND greatest(heard_at, pg_postmaster_start_time()) > now() - interval '10 minutes'";

pub struct History {
    pub(super) dir: PathBuf,
    pub(super) db: Box<dyn Database>,
    /// `None` until it has been prepared.
    id: Option<String>,
}

impl History {
    /// Touches nothing yet. The SQLite file, if that is the store, is in `dir`.
    pub fn at(dir: &Path, store: &Store) -> Result<History> {
        let db: Box<dyn Database> = match store.url() {
            #[cfg(feature = "postgres")]
            Some(url) => Box::new(super::server::Server::at(&url, store.origin())?),
            #[cfg(not(feature = "postgres"))]
            Some(_) => {
                return Err(Error::input(format!(
                    "{} names a server, and this program was built without PostgreSQL. Give leanburn the feature `postgres`.",
                    store.origin()
                )));
            }
            None => Box::new(SqliteFile::new(&dir.join(FILE_NAME))),
        };
        Ok(History { dir: dir.to_owned(), db, id: None })
    }

    /// As [`History::at`], for a training that can do without. A fault in the environment shows at each use instead.
    pub fn or_unusable(dir: &Path, store: &Store) -> Result<History> {
        History::at(dir, store).or_else(|error| match store {
            Store::Postgres(url) if !store::has_scheme(url) => Err(error),
            _ => {
                let db = Box::new(Unusable(error.to_string()));
                Ok(History { dir: dir.to_owned(), db, id: Some(ANY_HISTORY.into()) })
            }
        })
    }

    /// Checks the format, and makes or migrates the history if `access` calls for that.
    pub fn prepare(&mut self, access: Access) -> Result<()> {
        self.db.prepare(access)?;
        self.id = self.one("SELECT id FROM identity", &[], |row| row.get("id"))?;
        Ok(())
    }

    /// What to call it in a message.
    pub fn name(&self) -> &str {
        self.db.name()
    }

    /// Sets how long each later call waits for a lock or a server.
    pub fn set_patience(&self, patience: Duration) {
        self.db.set_patience(patience);
    }

    /// Whether it is known that nothing has been stored yet.
    pub fn is_absent(&self) -> bool {
        !self.db.is_server()
            && std::fs::metadata(self.dir.join(FILE_NAME)).map_or_else(
                |error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
                |file| file.len() == 0,
            )
    }

    /// Runs `work` as the job's only writer, and keeps all of its changes or none.
    pub fn exclusively<T>(&self, job: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _no_suspension = Deferred::new();
        self.db.begin(job)?;
        let result = work().and_then(|result| self.db.end(true).map(|()| result));
        result.inspect_err(|_| drop(self.db.end(false)))
    }

    /// Marks a run as alive for as long as the result is held.
    pub fn lease(&self, job: &str, run_id: &str) -> io::Result<Lease> {
        Lease::take(&self.dir.join(job), run_id, self.db.keep_alive(run_id))
    }

    pub fn put_run(&self, run: &RunRecord) -> Result<()> {
        sql::put(&*self.db, Vec::new(), run)?;
        let sign = if run.outcome.is_none() { sql::HEARD_NOW } else { FORGET_HEARTBEAT };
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
        let before = update.follows.as_deref().map(by_id).transpose()?.flatten();
        let (number, recurrence) = match &stored {
            Some(stored) => (stored.number, stored.recurrence),
            // It began while the history was away, and other runs may have taken its numbers.
            None => {
                let next = self.next_numbers(&update.run.series.job)?;
                (next.run, next.recurrence)
            }
        };
        let recurrence = before.map_or(recurrence, |before| before.recurrence);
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
        let db = &*self.db;
        sql::put_all(
            db,
            job(),
            update.epochs.iter().map(|one| EpochRecord { run: number, ..one.clone() }),
        )?;
        sql::put_all(
            db,
            job(),
            update.windows.iter().map(|one| WindowRecord { run: number, ..one.clone() }),
        )?;
        sql::put_all(
            db,
            job(),
            update.logs.iter().map(|one| LogRecord { run: number, ..one.clone() }),
        )?;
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
        let addressee = self.id.clone().unwrap_or_else(|| self.place());
        spool::keep(&self.dir.join(&update.run.series.job), &addressee, update)
    }

    pub fn discard_unsent(&self, run: &RunRecord) {
        spool::discard(&self.dir.join(&run.series.job), &run.id);
    }

    /// Saves what processes that have ended could not. Returns the faults of files that cannot be
    /// read, which stay as they are.
    pub fn deliver_unsent(&self, job: &str) -> Result<Vec<Error>> {
        let (folder, place) = (self.dir.join(job), self.place());
        let is_ours = |addressee: &str| {
            [place.as_str(), ANY_HISTORY].contains(&addressee)
                || Some(addressee) == self.id.as_deref()
        };
        let (mut updates, mut faults) = (Vec::new(), Vec::new());
        for id in spool::waiting(&folder).iter().filter(|id| !lease::state(&folder, id).is_held()) {
            spool::read(&folder, id, is_ours)
                .map_or_else(|fault| faults.push(fault), |update| updates.extend(update));
        }
        updates.sort_by_key(|update| update.run.number);
        if !updates.is_empty() {
            self.db.prepare(Access::Write)?;
        }
        for update in updates {
            self.exclusively(job, || self.save(&update))?;
            self.discard_unsent(&update.run);
        }
        Ok(faults)
    }

    /// Stands for its id in records that wait for a history which could not be opened.
    fn place(&self) -> String {
        format!("at {}", if self.db.is_server() { self.name() } else { FILE_NAME })
    }

    pub fn forget_heartbeat(&self, run: &RunRecord) -> Result<()> {
        self.signal(FORGET_HEARTBEAT, run)
    }

    /// The job's runs whose process died before their end, oldest first.
    pub(super) fn dead_runs(&self, job: &str) -> Result<Vec<RunRecord>> {
        let query = "SELECT * FROM runs WHERE job = ?1 AND outcome IS NULL ORDER BY run";
        let if_dead = |run| self.has_died(&run).map(|has_died| has_died.then_some(run)).transpose();
        self.all(query, &[job.into()], |row| row.record::<RunRecord>())?
            .into_iter()
            .filter_map(if_dead)
            .collect()
    }

    /// Ends the runs whose process died, and returns them.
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
            LeaseState::Held | LeaseState::HeldElsewhere => false,
            LeaseState::NotHere if self.db.is_server() => {
                self.one(HEARD_LATELY, &[run.id.as_str().into()], |_| Ok(()))?.is_none()
            }
            LeaseState::NotHere | LeaseState::Lapsed => true,
        })
    }

    /// Runs a statement about the run's heartbeat. Only a server keeps heartbeats.
    fn signal(&self, statement: &str, run: &RunRecord) -> Result<()> {
        if self.db.is_server() { self.db.run(statement, &[run.id.as_str().into()]) } else { Ok(()) }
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

pub(super) fn profile_key(run: &RunRecord) -> Fields {
    vec![
        ("job", run.series.job.as_str().into()),
        ("hardware", run.series.hardware.as_str().into()),
        ("batch_size", run.batch_size.into()),
        ("found_limit_w", run.found_limit.unwrap_or_default().into()),
    ]
}
