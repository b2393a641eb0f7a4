//! The handlers that every tuner has.

pub mod console;
pub mod csv_files;
pub mod trace;
