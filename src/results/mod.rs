//! CSV, JSON and trace files, in both directions.

pub mod csv_files;
pub mod estimates;
pub mod own_files;
pub mod result_files;
mod sheet;
pub mod tables;
pub mod trace_export;
pub mod traces;
