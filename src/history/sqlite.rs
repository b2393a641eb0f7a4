//! The history as one SQLite file. One that is damaged, foreign or newer is refused unwritten.

use std::path::Path;
use std::time::Duration;

use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};

use super::migration::{self, LATEST};
use super::sql::{Access, Cell, Database, PATIENCE, Row, damaged};
use crate::suspension::Deferred;
use crate::types::error::{Error, Result};

/// "lean", which marks the file as ours.
const APPLICATION_ID: i64 = 0x6c65_616e;

pub struct SqliteFile {
    name: String,
    connection: Connection,
}

impl SqliteFile {
    pub fn open(path: &Path, access: Access) -> Result<SqliteFile> {
        let name = path.display().to_string();
        // Without the default flags, a path that starts with "file:" is not taken for a URI.
        let flags = match access {
            Access::Read => OpenFlags::SQLITE_OPEN_READ_WRITE,
            Access::Write => OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE,
        };
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        // SQLite takes a file of one byte for an empty database, and would overwrite it.
        if std::fs::metadata(path).is_ok_and(|file| file.len() == 1) {
            return Err(damaged(&name, "it is one byte long"));
        }
        let connection =
            Connection::open_with_flags(absolute, flags).map_err(|error| explain(&name, &error))?;
        let file = SqliteFile { name, connection };
        file.checked(file.connection.busy_timeout(PATIENCE))?;
        file.prepare(access)?;
        Ok(file)
    }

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
        if format > 0 && access == Access::Write {
            self.check_every_page()?;
        }
        if format == LATEST || (format > 0 && access == Access::Read) {
            return Ok(());
        }
        self.checked(self.connection.execute_batch(&format!(
            "{} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {LATEST};",
            migration::script(format)
        )))
    }

    /// So that damage is found before the training starts.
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
        // A reader holds up writers too.
        let _no_suspension = Deferred::new();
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

    fn prepare(&self, access: Access) -> Result<()> {
        let _no_suspension = Deferred::new();
        // Taking the write lock shows that the file can be written.
        self.run(if access == Access::Read { "BEGIN" } else { "BEGIN IMMEDIATE" }, &[])?;
        let outcome = self.set_up(access);
        let ended = self.end(outcome.is_ok());
        outcome.and(ended)
    }

    fn begin(&self, _job: &str, patience: Duration) -> Result<()> {
        self.checked(self.connection.busy_timeout(patience))?;
        self.run("BEGIN IMMEDIATE", &[])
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
        Some(_) => "Make the file and its folder writable, or choose another results folder",
    };
    Error::storage(format!("cannot use the history {name}: {error}. {remedy}."))
}
