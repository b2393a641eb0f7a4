//! Users and groups, as the system knows them.

use std::ffi::CString;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use crate::types::error::{Error, Result};

/// The user at the other end, by the kernel's word.
pub fn caller(stream: &UnixStream) -> io::Result<u32> {
    peer(stream).map(|peer| peer.uid)
}

pub fn peer(stream: &UnixStream) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the socket is open, and `size` is that of `peer`.
    let status = unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &raw mut size,
        )
    };
    if status == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
}

/// To be called before there are other threads.
pub fn group_id(name: &str) -> Result<u32> {
    let by_name = |name: CString| {
        // SAFETY: the entry is read at once, and no other thread can have replaced it.
        unsafe { libc::getgrnam(name.as_ptr()).as_ref().map(|group| group.gr_gid) }
    };
    CString::new(name).ok().and_then(by_name).or(name.parse().ok()).ok_or_else(|| {
        Error::input(format!(
            "there is no group {name:?}. Give --group one that `getent group` lists."
        ))
    })
}
