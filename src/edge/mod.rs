//! The outside world: devices, files and threads.

pub mod device;
pub mod events;
pub mod handlers;
pub mod history;
pub mod pipeline;
pub mod report;
pub mod result_files;
pub mod sheet;
pub mod tables;
pub mod trace_export;
pub mod traces;
pub mod whole_file;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even if a thread panicked with it, so that one fault does not cause a second.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
