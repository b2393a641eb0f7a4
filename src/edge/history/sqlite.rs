//! The history as one SQLite file. One that is damaged, foreign or newer is refused unwritten.

use std::path::Path;
use std::time::Duration;

use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};

use super::sql::{self, Cell, Database, Row, SCHEMA, VERSION, damaged};
use super::{Access, PATIENCE};
use crate::data::error::{Error, Result};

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
        // Taking the write lock here shows that the file can be written.
        file.run(if access == Access::Read { "BEGIN" } else { "BEGIN IMMEDIATE" }, &[])?;
        file.set_up()?;
        if access == Access::Write {
            file.check_every_page()?;
        }
        file.run("COMMIT", &[])?;
        Ok(file)
    }

    fn set_up(&self) -> Result<()> {
        let number =
            |query| self.checked(self.connection.query_row(query, [], |row| row.get::<_, i64>(0)));
        let tables = number("SELECT count(*) FROM sqlite_schema")?;
        match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
            (0, 0) if tables == 0 => {
                let script = format!(
                    "{SCHEMA} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = \
                     {VERSION};"
                );
                self.checked(self.connection.execute_batch(&script))?;
                self.run("INSERT INTO identity VALUES (?1)", &[sql::new_id().into()])
            }
            (APPLICATION_ID, VERSION) => Ok(()),
            (APPLICATION_ID, version) if version > VERSION => {
                Err(sql::too_new(&self.name, version))
            }
            _ => Err(damaged(&self.name, "it is not a leanburn history")),
        }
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
