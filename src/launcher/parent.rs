//! The script that has started this process, whose life this process's follows.

use std::os::unix::process::parent_id;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

/// How often it is checked for life. Its forks may hold its pipes and sockets open after it has died.
pub const CHECK_PERIOD: Duration = Duration::from_millis(100);

/// The script that has started this process. It gives its own id, since it may have died before this process could ask.
#[derive(Clone, Copy)]
pub struct Parent(pub u32);

impl Parent {
    pub fn is_alive(self) -> bool {
        parent_id() == self.0
    }

    /// Until the result is dropped, this process exits as soon as the script dies. Any limit is put back then.
    pub fn exit_with_it(self) -> Sender<()> {
        let (sender, dropped) = mpsc::channel();
        let _ = std::thread::Builder::new().name("leanburn-parent".into()).spawn(move || {
            while dropped.recv_timeout(CHECK_PERIOD) == Err(RecvTimeoutError::Timeout) {
                if !self.is_alive() {
                    std::process::exit(1);
                }
            }
        });
        sender
    }
}
