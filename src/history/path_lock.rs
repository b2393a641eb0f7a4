//! A lock that holds across the nodes of a cluster, where the kernel's may hold only within one.
//!
//! It is a symbolic link that names its owner, since every network file system makes one atomically.
//! No kernel frees it, so whoever waits takes it from an owner that has died.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::owner::{Life, Owner};
use crate::os::suspension::Deferred;

/// An owner that cannot be seen from here is taken for dead once its lock is this old.
const LONGEST_HOLD: Duration = Duration::from_secs(10);
/// That age is by another machine's clock, so the lock must also be seen to stay for this long.
const LEAST_WATCH: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

pub struct PathLock {
    path: PathBuf,
    /// What the link points to. `None` on a file system with no links, where nothing is locked.
    token: Option<PathBuf>,
    _no_suspension: Deferred,
}

/// Makes harmless whatever an owner that was only taken for dead may yet do.
pub type Fence<'a> = &'a dyn Fn() -> io::Result<()>;

impl PathLock {
    /// The error is `WouldBlock` if another still has the lock after `patience`.
    pub fn take(path: &Path, patience: Duration, fence: Fence) -> io::Result<PathLock> {
        let token = PathBuf::from(format!("{} {:x}", Owner::this_process(), rand::random::<u32>()));
        let (began, mut watched) = (Instant::now(), (PathBuf::new(), Instant::now()));
        loop {
            let _no_suspension = Deferred::new();
            let made = std::os::unix::fs::symlink(&token, path);
            let holder = match made.map_err(|error| (error.raw_os_error(), error)) {
                Err((Some(libc::EEXIST), _)) => fs::read_link(path),
                Err((Some(libc::EPERM | libc::ENOTSUP | libc::ENOSYS), _)) => {
                    return Ok(PathLock { path: path.to_owned(), token: None, _no_suspension });
                }
                Err((_, error)) => return Err(error),
                Ok(()) => Ok(token.clone()),
            };
            let holder = match holder {
                // NFS may repeat the request that made the link, and then fail it.
                Ok(holder) if holder == token => {
                    return Ok(PathLock {
                        path: path.to_owned(),
                        token: Some(token),
                        _no_suspension,
                    });
                }
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                // A copy of the folder may have made a plain file of the link.
                holder => holder.unwrap_or_default(),
            };
            drop(_no_suspension);
            if holder != watched.0 {
                watched = (holder.clone(), Instant::now());
            }
            let is_old = || age(path).max(watched.1.elapsed()) > LONGEST_HOLD;
            let left = patience.saturating_sub(began.elapsed());
            match holder.to_str().and_then(Owner::parse).map(|owner| owner.life()) {
                Some(Life::Dead) => remove(path, &holder, left, &|| Ok(()))?,
                life if life != Some(Life::Alive)
                    && watched.1.elapsed() > LEAST_WATCH
                    && is_old() =>
                {
                    remove(path, &holder, left, fence)?
                }
                _ if left.is_zero() => return Err(ErrorKind::WouldBlock.into()),
                _ => {
                    let longest = (began.elapsed() + LONGEST_PAUSE / 20).min(LONGEST_PAUSE);
                    std::thread::sleep(longest.mul_f64(rand::random()));
                }
            }
        }
    }

    /// False if another machine has taken this process for dead.
    pub fn is_held(&self) -> bool {
        self.token.is_none() || fs::read_link(&self.path).ok() == self.token
    }
}

impl Drop for PathLock {
    fn drop(&mut self) {
        if self.token.is_some() && self.is_held() {
            // One that stays is taken over once this process has ended.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Removes the lock if `holder` still has it. That takes a second lock, or else the slower of two who
/// wait could remove the new lock of the quicker.
fn remove(path: &Path, holder: &Path, patience: Duration, fence: Fence) -> io::Result<()> {
    let _turn = PathLock::take(&path.with_added_extension("break"), patience, &|| Ok(()))?;
    match fs::read_link(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Ok(now) if now != holder => Ok(()),
        _ => fence().and_then(|()| fs::remove_file(path)),
    }
}

/// The time since a file or a link was last changed.
pub fn age(path: &Path) -> Duration {
    let changed = fs::symlink_metadata(path).and_then(|file| file.modified());
    changed.ok().and_then(|changed| changed.elapsed().ok()).unwrap_or_default()
}
