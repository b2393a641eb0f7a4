//! The record of all runs, in an SQLite file or on a PostgreSQL server. Many processes may share it.

mod lease;
mod migration;
mod owner;
mod path_lock;
mod reading;
mod resuming;
#[cfg(feature = "postgres")]
pub mod server;
mod spool;
mod sql;
mod sqlite;
mod stored_job;
mod unusable;
mod writing;

pub use lease::{Lease, is_any_held as is_any_run_alive};
pub use path_lock::PathLock;
pub use reading::Tally;
pub use sql::{Access, PATIENCE, new_id};
pub use stored_job::StoredJob;
pub use writing::{FILE_NAME, History};
