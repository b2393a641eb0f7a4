//! The statements that bring a history up to the latest format.
//!
//! A format only adds tables, nullable columns and indexes. So an earlier one can be read as it is, and an
//! older program that has the history open can finish its runs.

use super::stored_job::StoredJob;
use crate::types::column::Domain;
use crate::types::error::Error;
use crate::types::record::{EpochRecord, RunRecord, WindowRecord};
use crate::types::tables::Table;

/// What each format adds to the one before it, apart from new columns of records.
const SCRIPTS: [&str; 4] = [
    include_str!("formats/1.sql"),
    include_str!("formats/2.sql"),
    include_str!("formats/3.sql"),
    include_str!("formats/4.sql"),
];
pub const LATEST: i64 = SCRIPTS.len() as i64;

/// The statements that migrate a history, in SQLite's dialect, for one transaction. An empty database has format 0.
pub fn script(from: i64) -> String {
    let step = |(script, format): (&str, i64)| match format {
        1 => format!("{script} INSERT INTO identity VALUES ('{}');", super::sql::new_id()),
        _ => {
            let tables = [
                new_columns::<RunRecord>,
                new_columns::<EpochRecord>,
                new_columns::<WindowRecord>,
                new_columns::<StoredJob>,
            ];
            tables.map(|added| added(format)).concat() + script
        }
    };
    SCRIPTS.into_iter().zip(1..).filter(|&(_, format)| format > from).map(step).collect()
}

fn new_columns<R: Table>(format: i64) -> String {
    let added = R::columns().iter().filter(|column| column.since_format == format);
    let statements = added.filter_map(|column| {
        let kind = match column.domain {
            Domain::Count => "INTEGER",
            Domain::Amount | Domain::Power | Domain::Real => "REAL",
            Domain::Text => "TEXT",
        };
        Some(format!("ALTER TABLE {} ADD COLUMN {} {kind};\n", R::NAME, column.stored_name?))
    });
    statements.collect()
}

pub fn too_new(name: &str, format: i64) -> Error {
    Error::storage(format!(
        "{name} has format {format}, and this leanburn reads up to {LATEST}. It was left as it \
         is. Upgrade leanburn, or keep these results elsewhere."
    ))
}
