//! The little SQL that SQLite and PostgreSQL have in common, so that each query is written once.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::types::column::{Domain, Field, Form};
use crate::types::error::{Error, Result};
use crate::types::event::Value;
use crate::types::tables::Table;

/// How long to wait for a lock or a server.
pub const PATIENCE: Duration = Duration::from_secs(15);
/// Notes on a server that a run is alive.
pub const HEARD_NOW: &str =
    "INSERT INTO heartbeats VALUES (?1, now()) ON CONFLICT (id) DO UPDATE SET heard_at = now()";

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Makes the history or migrates it, and checks all of it.
    Write,
    /// Leaves an earlier format as it is.
    Read,
    /// The same, and checks all of it.
    Check,
}

pub trait Database: Send {
    /// What to call it in a message. It never holds a password.
    fn name(&self) -> &str;

    /// Runs one statement, whose values are `?1`, `?2` and so on, and hands over each row.
    fn each(
        &self,
        sql: &str,
        values: &[Cell],
        take: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()>;

    /// Sets how long each call waits for a lock or a server.
    fn set_patience(&self, patience: Duration);

    /// Opens a transaction as the job's only writer.
    fn begin(&self, job: &str) -> Result<()>;

    /// Commits the transaction, or rolls it back.
    fn end(&self, commits: bool) -> Result<()>;

    /// Checks the format, and migrates in one transaction if `access` calls for it.
    fn prepare(&self, access: Access) -> Result<()>;

    fn is_server(&self) -> bool {
        false
    }

    /// Tells a server each minute that a run is alive, until the result is dropped.
    fn keep_alive(&self, _run_id: &str) -> Option<Sender<()>> {
        None
    }

    fn run(&self, sql: &str, values: &[Cell]) -> Result<()> {
        self.each(sql, values, &mut |_| Ok(()))
    }
}

/// A NULL keeps its type, since PostgreSQL asks for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Cell {
    Whole(Option<i64>),
    Real(Option<f64>),
    Text(Option<String>),
}

impl Cell {
    fn new(domain: Domain, value: Option<Value>) -> Cell {
        match domain {
            Domain::Count => Cell::Whole(value.and_then(|value| value.as_i64())),
            Domain::Text => Cell::Text(value.map(|value| value.to_string())),
            // Neither SQLite nor JSON keeps NaN, and the stores must agree.
            _ => Cell::Real(
                value.and_then(|value| value.as_f64()).filter(|number| number.is_finite()),
            ),
        }
    }

    fn value(&self) -> Option<Value> {
        match self {
            Cell::Whole(number) => number.map(Value::Integer),
            Cell::Real(number) => number.map(Value::Float),
            Cell::Text(text) => text.clone().map(Value::Text),
        }
    }
}

impl<T: Field> From<T> for Cell {
    fn from(field: T) -> Cell {
        Cell::new(T::DOMAIN, field.encode(Form::Stored))
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Cell {
        Cell::Text(Some(text.to_owned()))
    }
}

const ROWS_AT_ONCE: usize = 64;

/// A row to be written, by column.
pub type Fields = Vec<(&'static str, Cell)>;

pub fn fields_of<R: Table>(record: &R) -> Fields {
    let cells = R::columns().iter().filter_map(|column| {
        Some((column.stored_name?, Cell::new(column.domain, (column.get)(record, Form::Stored))))
    });
    cells.collect()
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// Where it came from, for a message.
    pub origin: &'a str,
    pub columns: &'a [String],
    pub cells: &'a [Cell],
}

impl Row<'_> {
    pub fn get<T: Field>(self, column: &str) -> Result<T> {
        let field =
            self.value(column).map_or_else(T::missing, |value| T::decode(value, Form::Stored).ok());
        field.ok_or_else(|| self.unreadable(column))
    }

    /// A column that an earlier format lacks keeps its value in `R::blank`.
    pub fn record<R: Table>(self) -> Result<R> {
        let mut record = R::blank();
        for column in R::columns() {
            let Some(name) = column.stored_name else { continue };
            let value = self.value(name);
            if value.is_some() || column.since_format == 1 {
                (column.set)(&mut record, value, Form::Stored)
                    .map_err(|_| self.unreadable(name))?;
            }
        }
        Ok(record)
    }

    fn value(self, column: &str) -> Option<Value> {
        self.cells.get(self.columns.iter().position(|name| name == column)?)?.value()
    }

    fn unreadable(self, column: &str) -> Error {
        damaged(self.origin, &format!("a value of {column} cannot be read"))
    }
}

/// Writes a record, or replaces the one with the same key. `key` has the columns that it lacks.
pub fn put<R: Table + Clone>(db: &dyn Database, key: Fields, record: &R) -> Result<()> {
    put_all(db, key, [record.clone()])
}

/// Stores many records in few statements. Of two with the same key, the later one stays.
pub fn put_all<R: Table>(
    db: &dyn Database,
    key: Fields,
    records: impl IntoIterator<Item = R>,
) -> Result<()> {
    let rows = records.into_iter().map(|record| [key.clone(), fields_of(&record)].concat());
    // PostgreSQL refuses a statement that has one key twice.
    let key_of = |row: &Fields| {
        format!("{:?}", Vec::from_iter(row.iter().filter(|field| R::KEY.contains(&field.0))))
    };
    let rows =
        Vec::from_iter(BTreeMap::from_iter(rows.map(|row| (key_of(&row), row))).into_values());
    rows.chunks(ROWS_AT_ONCE).try_for_each(|rows| {
        let columns = Vec::from_iter(rows[0].iter().map(|field| field.0));
        let slots =
            Vec::from_iter((1..=rows.len() * columns.len()).map(|number| format!("?{number}")));
        let rest = columns.iter().filter(|column| !R::KEY.contains(column));
        let sql = format!(
            "INSERT INTO {} ({}) VALUES ({}) ON CONFLICT ({}) DO UPDATE SET {}",
            R::NAME,
            columns.join(", "),
            Vec::from_iter(slots.chunks(columns.len()).map(|row| row.join(", "))).join("), ("),
            R::KEY.join(", "),
            Vec::from_iter(rest.map(|column| format!("{column} = excluded.{column}"))).join(", ")
        );
        db.run(&sql, &Vec::from_iter(rows.iter().flatten().map(|field| field.1.clone())))
    })
}

/// A random UUID, as hexadecimal digits.
pub fn new_id() -> String {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid().simple().to_string()
}

pub fn damaged(name: &str, cause: &str) -> Error {
    Error::storage(format!(
        "the history {name} is damaged: {cause}. It was left as it is. Restore it from a backup, \
         or move it away to start afresh."
    ))
}
