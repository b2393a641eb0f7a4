//! Tells a run in progress from one whose process died. The process locks a file for each of its
//! runs, and the kernel frees the lock however the process ends.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;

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
    /// The run is over, or its process has another results folder.
    NotHere,
}

impl Lease {
    pub fn take(
        job_folder: &Path,
        run_id: &str,
        heartbeat: Option<Sender<()>>,
    ) -> io::Result<Lease> {
        let path = path_of(job_folder, run_id);
        let file = File::create(&path)?;
        // Whoever looks at the state has the lock for a moment.
        file.lock()?;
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
    match File::open(path_of(job_folder, run_id)) {
        Ok(file) if file.try_lock_shared().is_ok() => LeaseState::Lapsed,
        Err(error) if error.kind() == ErrorKind::NotFound => LeaseState::NotHere,
        _ => LeaseState::Held,
    }
}

pub fn clear(job_folder: &Path, run_id: &str) {
    let _ = fs::remove_file(path_of(job_folder, run_id));
}

fn path_of(job_folder: &Path, run_id: &str) -> PathBuf {
    // The id may come from a server that others write to.
    job_folder.join(format!(".run-{}.lock", run_id.replace('/', "")))
}
