//! The little SQL that SQLite and PostgreSQL have in common, so that each query is written once.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::data::error::{Error, Result};

/// The format of the history, in either store.
pub const VERSION: i64 = 1;
pub const SCHEMA: &str = include_str!("schema.sql");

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

    /// Opens a transaction as the job's only writer. `COMMIT` or `ROLLBACK` ends it.
    fn begin(&self, job: &str, patience: Duration) -> Result<()>;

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

/// A row to be written, by column.
pub type Fields = Vec<(&'static str, Cell)>;

macro_rules! cell_from {
    ($variant:ident: $($type:ty => $convert:expr),+) => {$(
        impl From<Option<$type>> for Cell {
            fn from(value: Option<$type>) -> Cell {
                Cell::$variant(value.and_then($convert))
            }
        }

        impl From<$type> for Cell {
            fn from(value: $type) -> Cell {
                Some(value).into()
            }
        }
    )+};
}

cell_from!(Whole:
    usize => |number| Some(i64::try_from(number).unwrap_or(i64::MAX)),
    u64 => |number: u64| Some(number.cast_signed()),
    bool => |truth| Some(i64::from(truth)));
// SQLite stores NaN as NULL, and the two stores must agree.
cell_from!(Real: f64 => |number: f64| (!number.is_nan()).then_some(number));
cell_from!(Text: String => Some, &str => |text: &str| Some(text.to_owned()));

#[derive(Clone, Copy)]
pub struct Row<'a> {
    /// Where it came from, for a message.
    pub origin: &'a str,
    pub columns: &'a [String],
    pub cells: &'a [Cell],
}

impl<'a> Row<'a> {
    pub fn text(self, column: &str) -> Result<&'a str> {
        self.text_or_none(column)?.ok_or_else(|| self.unreadable(column))
    }

    pub fn text_or_none(self, column: &str) -> Result<Option<&'a str>> {
        self.read(column, |cell| if let Cell::Text(text) = cell { text.as_deref() } else { None })
    }

    pub fn real(self, column: &str) -> Result<f64> {
        self.real_or_none(column)?.ok_or_else(|| self.unreadable(column))
    }

    pub fn real_or_none(self, column: &str) -> Result<Option<f64>> {
        self.read(column, |cell| if let Cell::Real(number) = cell { *number } else { None })
    }

    pub fn whole<T: TryFrom<i64>>(self, column: &str) -> Result<T> {
        self.whole_or_none(column)?.ok_or_else(|| self.unreadable(column))
    }

    pub fn whole_or_none<T: TryFrom<i64>>(self, column: &str) -> Result<Option<T>> {
        self.read(column, |cell| match cell {
            Cell::Whole(number) => T::try_from((*number)?).ok(),
            _ => None,
        })
    }

    pub fn truth(self, column: &str) -> Result<bool> {
        Ok(self.whole::<i64>(column)? != 0)
    }

    pub fn parsed<T: FromStr>(self, column: &str) -> Result<T> {
        self.text(column)?.parse().map_err(|_| self.unreadable(column))
    }

    pub fn parsed_or_none<T: FromStr>(self, column: &str) -> Result<Option<T>> {
        self.text_or_none(column)?.map(|_| self.parsed(column)).transpose()
    }

    pub fn json<T: Deserialize<'a>>(self, column: &str) -> Result<T> {
        serde_json::from_str(self.text(column)?).map_err(|_| self.unreadable(column))
    }

    fn read<T>(self, column: &str, convert: impl Fn(&'a Cell) -> Option<T>) -> Result<Option<T>> {
        let place = self.columns.iter().position(|name| name == column);
        match place.and_then(|place| self.cells.get(place)) {
            Some(Cell::Whole(None) | Cell::Real(None) | Cell::Text(None)) => Ok(None),
            cell => cell.and_then(convert).map(Some).ok_or_else(|| self.unreadable(column)),
        }
    }

    fn unreadable(self, column: &str) -> Error {
        damaged(self.origin, &format!("a value of {column} cannot be read"))
    }
}

/// Writes a row, or replaces the one whose first `key_length` fields are the same.
pub fn put(db: &dyn Database, table: &str, key_length: usize, fields: Fields) -> Result<()> {
    let (columns, values): (Vec<&str>, Vec<Cell>) = fields.into_iter().unzip();
    let slots: Vec<String> = (1..=columns.len()).map(|number| format!("?{number}")).collect();
    let (key, rest) = columns.split_at(key_length);
    let changes: Vec<String> =
        rest.iter().map(|column| format!("{column} = excluded.{column}")).collect();
    let sql = format!(
        "INSERT INTO {table} ({}) VALUES ({}) ON CONFLICT ({}) DO UPDATE SET {}",
        columns.join(", "),
        slots.join(", "),
        key.join(", "),
        changes.join(", ")
    );
    db.run(&sql, &values)
}

/// 128 random bits, as hexadecimal digits.
pub fn new_id() -> String {
    format!("{:032x}", rand::random::<u128>())
}

pub fn damaged(name: &str, cause: &str) -> Error {
    Error::storage(format!(
        "the history {name} is damaged: {cause}. It was left as it is. Restore it from a backup, \
         or move it away to start afresh."
    ))
}

pub fn too_new(name: &str, version: i64) -> Error {
    Error::storage(format!(
        "{name} has format {version}, and this leanburn reads up to {VERSION}. It was left as it \
         is. Upgrade leanburn, or keep these results elsewhere."
    ))
}
