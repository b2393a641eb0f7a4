//! A number in shared memory at which a script counts its steps, so that they are known however it ends.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};

pub struct Tally {
    memory: File,
    name: String,
}

impl Tally {
    pub fn new() -> Option<Tally> {
        let name = format!("leanburn-{}", crate::history::new_id());
        let memory = File::from(memfd_create(&name, MemfdFlags::CLOEXEC).ok()?);
        memory.set_len(8).is_ok().then_some(Tally { memory, name })
    }

    /// Its path, and the name that the path leads to. In a container the same path is another process's file.
    pub fn address(&self) -> [String; 2] {
        [format!("/proc/{}/fd/{}", std::process::id(), self.memory.as_raw_fd()), self.name.clone()]
    }

    pub fn steps(&self) -> usize {
        let mut bytes = [0; 8];
        self.memory.read_exact_at(&mut bytes, 0).map_or(0, |()| u64::from_ne_bytes(bytes) as usize)
    }

    pub fn clear(&self) {
        let _ = self.memory.write_all_at(&[0; 8], 0);
    }
}
