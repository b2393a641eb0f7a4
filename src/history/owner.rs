//! Names a process so that any machine can read the name, and its own machine can tell whether it lives.

use std::fmt;

use procfs_core::FromRead;
use procfs_core::process::Stat;

use crate::device::host::boot_id;

#[derive(Clone, PartialEq)]
pub struct Owner {
    boot: String,
    /// Process ids mean something only within it.
    namespace: String,
    id: i32,
    /// In clock ticks since the boot. It tells a process from a later one with the same id.
    started: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Life {
    Alive,
    Dead,
    /// It is under this kernel, in another container.
    Hidden,
    OnAnotherMachine,
}

impl Owner {
    pub fn this_process() -> Owner {
        let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        Owner {
            boot: boot_id(),
            namespace: namespace.to_string_lossy().into_owned(),
            id: std::process::id().cast_signed(),
            started: Stat::from_file("/proc/self/stat").map_or(0, |stat| stat.starttime),
        }
    }

    /// Reads the start of `text`, as this type displays.
    pub fn parse(text: &str) -> Option<Owner> {
        let mut words = text.split(' ');
        Some(Owner {
            boot: words.next()?.to_owned(),
            namespace: words.next()?.to_owned(),
            id: words.next()?.parse().ok().filter(|&id| id > 0)?,
            started: words.next()?.parse().ok()?,
        })
    }

    pub fn life(&self) -> Life {
        let here = Owner::this_process();
        if self.boot != here.boot {
            return Life::OnAnotherMachine;
        } else if self.namespace != here.namespace {
            return Life::Hidden;
        }
        let is_alive = match Stat::from_file(format!("/proc/{}/stat", self.id)) {
            Ok(stat) => stat.starttime == self.started && stat.state != 'Z',
            // /proc may hide the processes of other users.
            Err(_) => {
                // SAFETY: the signal 0 is not sent, and only asks whether the process exists.
                let found = unsafe { libc::kill(self.id, 0) };
                found == 0 || std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM)
            }
        };
        if is_alive { Life::Alive } else { Life::Dead }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.boot, self.namespace, self.id, self.started)
    }
}
