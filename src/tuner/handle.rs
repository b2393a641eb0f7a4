//! Shared access to a run's driver.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::driver::Driver;
use super::switches::Switches;
use crate::events::console::StepCount;
use crate::os::mutex::lock;
use crate::os::suspension::Watch;

/// How often the usage so far is saved, which is the most that a kill can lose.
const SAVE_PERIOD: Duration = Duration::from_secs(5);

/// A framework may keep one beyond the closure's borrow.
#[derive(Clone)]
pub struct Handle {
    /// `None` once the closure has returned.
    driver: Arc<Mutex<Option<Driver>>>,
    pub step_count: Arc<StepCount>,
    pub switches: Arc<Switches>,
    pub batch_size: usize,
}

impl Handle {
    pub fn new(driver: Driver, batch_size: usize) -> Handle {
        let (step_count, switches) = (Arc::clone(&driver.step_count), Arc::clone(&driver.switches));
        Handle { driver: Arc::new(Mutex::new(Some(driver))), step_count, switches, batch_size }
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Driver) -> T) -> Option<T> {
        lock(&self.driver).as_mut().map(work)
    }

    pub fn take(&self) -> Option<Driver> {
        lock(&self.driver).take()
    }

    /// Has the limit given back during Ctrl-Z, until the result is dropped.
    pub fn watch_for_suspension(&self) -> Option<Watch> {
        self.with(|driver| driver.device().lowest_limit)??;
        let handle = self.clone();
        Watch::new(move |is_suspended| {
            _ = handle.with(|driver| driver.monitor.set_suspended(is_suspended))
        })
    }

    /// Has the usage saved from another thread, until the result is dropped.
    pub fn keep_saving(&self) -> Sender<()> {
        let ((sender, dropped), handle) = (mpsc::channel(), self.clone());
        // With no thread, the usage is still saved with each window and epoch.
        let _ = std::thread::Builder::new().name("leanburn-usage".into()).spawn(move || {
            while dropped.recv_timeout(SAVE_PERIOD) == Err(RecvTimeoutError::Timeout) {
                handle.with(Driver::tick);
            }
        });
        sender
    }
}
