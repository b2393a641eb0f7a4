//! The history as one SQLite file. One that is damaged, foreign or newer is refused unwritten.
//!
//! SQLite's own locks may hold only within a node, and a node may cache the file for as long as it has
//! it open. So the file is opened afresh for each transaction, under a [`PathLock`].

use std::cell::{self, RefCell};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};

use super::migration::{self, LATEST};
use super::path_lock::PathLock;
use super::sql::{Access, Cell, Database, PATIENCE, Row, damaged};
use crate::types::error::{Error, Result};

/// "lean", which marks the file as ours.
const APPLICATION_ID: i64 = 0x6c65_616e;
const MAKE_WRITABLE: &str =
    "Make the file and its folder writable, or choose another results folder";

pub struct SqliteFile {
    name: String,
    path: PathBuf,
    patience: cell::Cell<Duration>,
    transaction: RefCell<Option<Session>>,
}

/// The file while it is open.
struct Session {
    name: String,
    /// First, so that it is closed before the lock is given up.
    connection: Connection,
    /// `None` for a reader that cannot write to the folder.
    lock: Option<PathLock>,
}

impl SqliteFile {
    pub fn new(path: &Path) -> SqliteFile {
        SqliteFile {
            name: path.display().to_string(),
            // A relative path that starts with "file:" could be taken for a URI.
            path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
            patience: PATIENCE.into(),
            transaction: RefCell::new(None),
        }
    }

    fn open(&self, is_writer: bool, may_create: bool) -> Result<Session> {
        let (name, lock_path) = (self.name.clone(), self.path.with_added_extension("lock"));
        let began = Instant::now();
        let lock = match PathLock::take(&lock_path, self.patience.get(), &|| {
            replace_by_copy(&self.path)
        }) {
            Ok(lock) => Some(lock),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(Error::storage(format!(
                    "cannot use the history {name}: another job has it locked. Let that job go on \
                     or end it, and delete {name}.lock if it stays."
                )));
            }
            Err(_) if !is_writer => None,
            Err(error) => {
                let is_full =
                    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
                let remedy = if is_full { "Free some disk space" } else { MAKE_WRITABLE };
                return Err(Error::storage(format!(
                    "cannot use the history {name}: {error}. {remedy}."
                )));
            }
        };
        // SQLite takes a file of one byte for an empty database, and would overwrite it.
        if fs::metadata(&self.path).is_ok_and(|file| file.len() == 1) {
            return Err(damaged(&name, "it is one byte long"));
        }
        let flags = match (&lock, may_create) {
            (None, _) => OpenFlags::SQLITE_OPEN_READ_ONLY,
            (_, false) => OpenFlags::SQLITE_OPEN_READ_WRITE,
            (_, true) => OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE,
        };
        let connection = Connection::open_with_flags(&self.path, flags)
            .map_err(|error| explain(&name, &error))?;
        let session = Session { name, connection, lock };
        let patience = self.patience.get().saturating_sub(began.elapsed());
        session.checked(session.connection.busy_timeout(patience))?;
        Ok(session)
    }
}

/// Leaves the owner of a lock that is being broken with files that nobody else reads, in case it was
/// only suspended. The journal is copied too, so that its unfinished transaction is rolled back.
fn replace_by_copy(path: &Path) -> io::Result<()> {
    let mut journal = path.as_os_str().to_owned();
    journal.push("-journal");
    let files = [Path::new(&journal), path];
    let changed_at = || files.map(|file| fs::metadata(file).and_then(|file| file.modified()).ok());
    let before = changed_at();
    let copy = |file: &Path| {
        let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        fs::copy(file, &draft)?;
        draft.as_file().sync_all()?;
        Ok((draft, file.to_owned()))
    };
    let drafts: Vec<_> =
        files.into_iter().filter(|file| file.exists()).map(copy).collect::<io::Result<_>>()?;
    if changed_at() != before {
        return Err(ErrorKind::WouldBlock.into());
    }
    drafts.into_iter().try_for_each(|(draft, file)| Ok(draft.persist(file).map(drop)?))
}

impl Session {
    fn set_up(&self, access: Access) -> Result<()> {
        let number =
            |query| self.checked(self.connection.query_row(query, [], |row| row.get::<_, i64>(0)));
        let tables = number("SELECT count(*) FROM sqlite_schema")?;
        let format = match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
            (0, 0) if tables == 0 => 0,
            (APPLICATION_ID, format @ 1..=LATEST) => format,
            (APPLICATION_ID, format @ 1..) => return Err(migration::too_new(&self.name, format)),
            _ => return Err(damaged(&self.name, "it is not a leanburn history")),
        };
        if format > 0 && access != Access::Read {
            self.check_every_page()?;
        }
        if format == LATEST || (format > 0 && access != Access::Write) {
            return Ok(());
        }
        self.checked(self.connection.execute_batch(&format!(
            "{} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {LATEST};",
            migration::script(format)
        )))
    }

    /// Checks the whole file, so that damage is found before the training starts.
    fn check_every_page(&self) -> Result<()> {
        let verdict: String =
            self.checked(self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)))?;
        if verdict != "ok" {
            return Err(damaged(&self.name, &verdict.replace('\n', " ")));
        }
        let is_missing =
            |table: &&str| self.connection.prepare(&format!("SELECT * FROM {table}")).is_err();
        match ["identity", "runs", "epochs", "profiles", "windows", "settings"]
            .into_iter()
            .find(is_missing)
        {
            Some(table) => Err(damaged(&self.name, &format!("the table {table} is missing"))),
            None => Ok(()),
        }
    }

    fn checked<T>(&self, result: rusqlite::Result<T>) -> Result<T> {
        result.map_err(|error| explain(&self.name, &error))
    }

    fn execute(&self, sql: &str) -> Result<()> {
        self.checked(self.connection.execute_batch(sql))
    }

    /// A process that was suspended may have lost its lock, and with it what it has written.
    fn commit(self) -> Result<()> {
        let check_lock = || match self.lock.as_ref().is_none_or(PathLock::is_held) {
            true => Ok(()),
            false => Err(Error::storage(format!(
                "cannot use the history {}: another job has taken over its lock.",
                self.name
            ))),
        };
        check_lock().and_then(|()| self.execute("COMMIT")).and_then(|()| check_lock())
    }

    fn each(
        &self,
        sql: &str,
        values: &[Cell],
        take: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.checked(self.connection.prepare_cached(sql))?;
        let columns: Vec<String> = statement.column_names().map(String::from).collect();
        let values = values.iter().cloned().map(|cell| match cell {
            Cell::Whole(number) => Value::from(number),
            Cell::Real(number) => Value::from(number),
            Cell::Text(text) => Value::from(text),
        });
        let (mut rows, mut cells) =
            (self.checked(statement.query(params_from_iter(values)))?, Vec::new());
        while let Some(row) = self.checked(rows.next())? {
            cells.clear();
            cells.extend((0..columns.len()).map(|place| match row.get_ref(place) {
                Ok(ValueRef::Integer(number)) => Cell::Whole(Some(number)),
                Ok(ValueRef::Real(number)) => Cell::Real(Some(number)),
                Ok(ValueRef::Text(text)) => String::from_utf8_lossy(text).into_owned().into(),
                _ => Cell::Text(None),
            }));
            take(Row { origin: &self.name, columns: &columns, cells: &cells })?;
        }
        Ok(())
    }
}

impl Database for SqliteFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn each(
        &self,
        sql: &str,
        values: &[Cell],
        take: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        match &*self.transaction.borrow() {
            Some(session) => session.each(sql, values, take),
            None => self.open(false, false)?.each(sql, values, take),
        }
    }

    fn prepare(&self, access: Access) -> Result<()> {
        let is_writer = access == Access::Write;
        let session = self.open(is_writer, is_writer)?;
        // Taking the write lock shows that the file can be written.
        session.execute(if is_writer { "BEGIN IMMEDIATE" } else { "BEGIN" })?;
        session.set_up(access)?;
        session.commit()
    }

    fn set_patience(&self, patience: Duration) {
        self.patience.set(patience);
    }

    fn begin(&self, _job: &str) -> Result<()> {
        let session = self.open(true, false)?;
        session.execute("BEGIN IMMEDIATE")?;
        self.transaction.replace(Some(session));
        Ok(())
    }

    /// Closing the file rolls back what is not committed.
    fn end(&self, commits: bool) -> Result<()> {
        self.transaction.take().filter(|_| commits).map_or(Ok(()), Session::commit)
    }
}

fn explain(name: &str, error: &rusqlite::Error) -> Error {
    let remedy = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            "Close the program that has it locked"
        }
        Some(ErrorCode::DiskFull) => "Free some disk space",
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => {
            return damaged(name, &error.to_string());
        }
        Some(_) => MAKE_WRITABLE,
    };
    Error::storage(format!("cannot use the history {name}: {error}. {remedy}."))
}
