//! Tells a run in progress from one whose process died. The process locks a file for each of its
//! runs, and the kernel frees the lock however the process ends. Locks may hold only within a node, or
//! not at all, so the file also names the machine and the process.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;

use crate::device::host::boot_id;
use crate::file_lock::{self, Attempt, Kind};

pub struct Lease {
    path: PathBuf,
    _locked: File,
    /// For machines that cannot see the file.
    _heartbeat: Option<Sender<()>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LeaseState {
    Held,
    Lapsed,
    /// The run is over, or its process has another results folder or may be alive on another machine.
    NotHere,
}

impl Lease {
    pub fn take(
        job_folder: &Path,
        run_id: &str,
        heartbeat: Option<Sender<()>>,
    ) -> io::Result<Lease> {
        let path = path_of(job_folder, run_id);
        let mut file = File::create(&path)?;
        // Whoever looks at the state has the lock for a moment.
        file_lock::wait_for(&file, Kind::Exclusive);
        // On a full disk the lock alone has to do.
        let _ = write!(file, "{} {}", boot_id(), std::process::id());
        Ok(Lease { path, _locked: file, _heartbeat: heartbeat })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A file left behind is unlocked, and so has lapsed.
        let _ = fs::remove_file(&self.path);
    }
}

pub fn state(job_folder: &Path, run_id: &str) -> LeaseState {
    let file = match File::open(path_of(job_folder, run_id)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return LeaseState::NotHere,
        Err(_) => return LeaseState::Held,
        Ok(file) => file,
    };
    let owner = io::read_to_string(&file).unwrap_or_default();
    match (file_lock::attempt(&file, Kind::Shared), owner.split_once(' ')) {
        (Attempt::Busy, _) => LeaseState::Held,
        // The first release wrote nothing, and used `flock`.
        (_, None) if matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) => {
            LeaseState::Held
        }
        (_, Some((boot, _))) if boot != boot_id() => LeaseState::NotHere,
        (Attempt::Unsupported, Some((_, id))) if Path::new("/proc").join(id).exists() => {
            LeaseState::Held
        }
        _ => LeaseState::Lapsed,
    }
}

pub fn clear(job_folder: &Path, run_id: &str) {
    let _ = fs::remove_file(path_of(job_folder, run_id));
}

fn path_of(job_folder: &Path, run_id: &str) -> PathBuf {
    // The id may come from a server that others write to.
    job_folder.join(format!(".run-{}.lock", run_id.replace('/', "")))
}
