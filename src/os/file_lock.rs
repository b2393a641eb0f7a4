//! Locks on whole files in a results folder. They are `fcntl`'s, since on cluster file systems `flock`
//! fails or holds only within a node. Like `flock`'s, they belong to the open file.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

#[derive(Clone, Copy)]
pub enum Kind {
    Shared,
    Exclusive,
}

#[derive(PartialEq)]
pub enum Attempt {
    Taken,
    Busy,
    /// The file system has no locks.
    Unsupported,
}

pub fn attempt(file: &File, kind: Kind) -> Attempt {
    // SAFETY: it is plain numbers, and zeros mean the whole file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = match kind {
        Kind::Shared => libc::F_RDLCK as _,
        Kind::Exclusive => libc::F_WRLCK as _,
    };
    // SAFETY: the file is open, and this command takes that struct.
    while unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &raw const lock) } != 0 {
        match io::Error::last_os_error().raw_os_error() {
            Some(libc::EINTR) => {}
            Some(libc::EAGAIN | libc::EACCES) => return Attempt::Busy,
            _ => return Attempt::Unsupported,
        }
    }
    Attempt::Taken
}
