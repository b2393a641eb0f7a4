//! Locks, whole files, bounded waits and signals.

pub mod file_lock;
pub mod mutex;
pub mod patience;
pub mod suspension;
pub mod whole_file;
