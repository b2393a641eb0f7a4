//! Bounds the wait for NVIDIA's driver, in which a call may never return once a card has failed.
//!
//! Each call is made on a thread of its own. While one is overdue, later calls in its lane fail at
//! once, so the training pays for a hang only once.

use std::cell::Cell;
use std::sync::{Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::signals::Deferred;
use crate::os::mutex::lock;
use crate::os::patience;

/// Starting the driver takes seconds on a large machine that does not keep it loaded.
const PATIENCE_WITH_START: Duration = Duration::from_secs(12);
const PATIENCE: Duration = Duration::from_secs(5);
/// Once one call hangs, the next is likely to.
const PATIENCE_AFTER_A_HANG: Duration = Duration::from_secs(1);

static OVERDUE: Mutex<Vec<(Lane, JoinHandle<()>)>> = Mutex::new(Vec::new());

thread_local! {
    static MAY_HANG: Cell<bool> = const { Cell::new(false) };
}

/// Calls that are given up together.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    NvmlStart,
    CudaStart,
    Queries,
    /// The limit of the card with this index, which must be put back whatever else hangs.
    Limit(u32),
}

/// Has this thread make its calls itself. It is for one that no training waits for.
pub fn exempt_this_thread() {
    MAY_HANG.set(true);
}

/// Makes `call`, and gives `None` if it has not returned in time.
pub fn call<T: Send + 'static>(lane: Lane, call: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    if MAY_HANG.get() {
        return Some(call());
    }
    // The thread inherits the mask, so that a signal never lands on it inside the driver.
    let _deferred = Deferred::new();
    let mut overdue = lock(&OVERDUE);
    overdue.retain(|(_, thread)| !thread.is_finished());
    let patience = match lane {
        _ if overdue.iter().any(|(hung, _)| *hung == lane) => return None,
        _ if !overdue.is_empty() => PATIENCE_AFTER_A_HANG,
        Lane::NvmlStart | Lane::CudaStart => PATIENCE_WITH_START,
        Lane::Queries | Lane::Limit(_) => PATIENCE,
    };
    drop(overdue);
    let (sender, answer) = mpsc::channel();
    let thread = std::thread::Builder::new().name("leanburn-driver".into());
    let thread = thread.spawn(move || drop(sender.send(call()))).ok()?;
    let answer = patience::receive(&answer, patience);
    if answer.is_none() {
        lock(&OVERDUE).push((lane, thread));
    }
    answer
}
