//! Waiting for another thread, for a bounded time.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

const SLICE: Duration = Duration::from_millis(100);

/// Receives a value, or gives `None` after `patience`. The time is counted in slices, so that a
/// suspension of the whole process does not use it up.
pub fn receive<T>(receiver: &Receiver<T>, patience: Duration) -> Option<T> {
    let slices = patience.as_millis().div_ceil(SLICE.as_millis());
    let mut attempts = (0..slices).map(|_| receiver.recv_timeout(SLICE));
    attempts.find(|attempt| !matches!(attempt, Err(RecvTimeoutError::Timeout)))?.ok()
}
