//! Tells whether a signal was sent to this process alone, or to its whole group or job.
//!
//! A signal does not say who else has got it. So an idle child holds the signals back, and any that
//! is pending there was not meant for this process alone.

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use procfs_core::FromRead;
use procfs_core::process::Status;

use crate::device::nvidia::signals::change_mask;

/// A scheduler signals a job's processes one after another, so the witness is asked this often.
const LOOKS: usize = 20;
const LOOK_PERIOD: Duration = Duration::from_millis(5);

pub struct Witness(Child);

impl Witness {
    /// Starts a child that holds `signals` back. It ends with this process, whose pipe it reads. Its name is another,
    /// so `pkill leanburn` misses it.
    pub fn of(signals: &'static [c_int]) -> Option<Witness> {
        let mut command = Command::new("cat");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/");
        let hold_back = || {
            change_mask(libc::SIG_BLOCK, signals);
            Ok(())
        };
        // SAFETY: changing the signal mask allocates nothing and takes no lock.
        unsafe { command.pre_exec(hold_back) };
        command.spawn().ok().map(Witness)
    }

    /// Waits a moment for the signal to reach it too.
    pub fn has_seen(&self, signal: c_int) -> bool {
        let path = format!("/proc/{}/status", self.0.id());
        (0..LOOKS).any(|_| {
            std::thread::sleep(LOOK_PERIOD);
            Status::from_file(&path).is_ok_and(|status| status.shdpnd & (1 << (signal - 1)) != 0)
        })
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
