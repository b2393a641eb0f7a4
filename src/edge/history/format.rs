//! Opens the history file, and refuses one that is damaged, foreign or newer without writing to it.

use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::data::error::{Error, Result};

/// "lean", which marks the file as ours.
const APPLICATION_ID: i32 = 0x6c65_616e;
const VERSION: i32 = 1;
pub const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Read every page first, so that damage is found before the training starts.
    CheckAndWrite,
    Write,
    Read,
}

pub fn connect(path: &Path, access: Access) -> Result<Connection> {
    let fail = |error| explain(path, &error);
    // Without the default flags, a path that starts with "file:" is not taken for a URI.
    let flags = match access {
        Access::Read => OpenFlags::SQLITE_OPEN_READ_WRITE,
        _ => OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE,
    };
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    // SQLite takes a file of one byte for an empty database, and would overwrite it.
    if std::fs::metadata(path).is_ok_and(|file| file.len() == 1) {
        return Err(damaged(path, "it is one byte long"));
    }
    let mut connection = Connection::open_with_flags(absolute, flags).map_err(fail)?;
    connection.busy_timeout(PATIENCE).map_err(fail)?;

    // Taking the write lock here shows that the file can be written.
    let behavior = match access {
        Access::Read => TransactionBehavior::Deferred,
        _ => TransactionBehavior::Immediate,
    };
    let transaction = connection.transaction_with_behavior(behavior).map_err(fail)?;
    let number =
        |query: &str| transaction.query_row(query, [], |row| row.get::<_, i32>(0)).map_err(fail);
    let tables = number("SELECT count(*) FROM sqlite_schema")?;
    match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
        (0, 0) if tables == 0 => {
            let marks = format!(
                "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};"
            );
            transaction.execute_batch(include_str!("schema.sql")).map_err(fail)?;
            transaction.execute_batch(&marks).map_err(fail)?;
        }
        (APPLICATION_ID, VERSION) => {}
        (APPLICATION_ID, version) if version > VERSION => {
            return Err(Error::storage(format!(
                "{} has format {version}, and this leanburn reads up to {VERSION}. It was left as \
                 it is. Upgrade leanburn, or choose another results folder.",
                path.display()
            )));
        }
        _ => return Err(damaged(path, "it is not a leanburn history")),
    }
    if access == Access::CheckAndWrite {
        let verdict: String =
            transaction.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)).map_err(fail)?;
        if verdict != "ok" {
            return Err(damaged(path, &verdict.replace('\n', " ")));
        }
        for table in ["runs", "epochs", "profiles", "windows", "settings"] {
            if transaction.prepare(&format!("SELECT job FROM {table}")).is_err() {
                return Err(damaged(path, &format!("the table {table} is missing")));
            }
        }
    }
    transaction.commit().map_err(fail)?;
    Ok(connection)
}

pub fn explain(path: &Path, error: &rusqlite::Error) -> Error {
    let remedy = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
            "Close the program that has it locked"
        }
        Some(ErrorCode::DiskFull) => "Free some disk space",
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => {
            return damaged(path, &error.to_string());
        }
        Some(_) => "Make the file and its folder writable, or choose another results folder",
    };
    Error::storage(format!("cannot use the history {}: {error}. {remedy}.", path.display()))
}

fn damaged(path: &Path, cause: &str) -> Error {
    Error::storage(format!(
        "the history {} is damaged: {cause}. It was left as it is. Restore it from a backup, or \
         move its folder away to start afresh.",
        path.display()
    ))
}
