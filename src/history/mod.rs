//! The record of all runs, in an SQLite file or on a PostgreSQL server. Many processes may share it.

mod lease;
mod migration;
mod reading;
pub mod server;
mod spool;
mod sql;
mod sqlite;
mod stored_job;
mod writing;

pub use lease::Lease;
pub use reading::Tally;
pub use sql::{Access, PATIENCE, new_id};
pub use stored_job::StoredJob;
pub use writing::{FILE_NAME, History};
