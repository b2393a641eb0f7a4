//! Tells a run in progress from one whose process died. The process locks a file for each of its
//! runs, and the kernel frees the lock however the process ends.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub struct Lease {
    path: PathBuf,
    _locked: File,
}

impl Lease {
    pub fn take(job_folder: &Path, run: u64) -> io::Result<Lease> {
        let path = path_of(job_folder, run);
        let file = File::create(&path)?;
        file.try_lock()?;
        Ok(Lease { path, _locked: file })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A file left behind is unlocked, which reads the same as none.
        let _ = fs::remove_file(&self.path);
    }
}

/// Whether the run's process is known to be gone.
pub fn has_lapsed(job_folder: &Path, run: u64) -> bool {
    match File::open(path_of(job_folder, run)) {
        Ok(file) => file.try_lock_shared().is_ok(),
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

pub fn clear(job_folder: &Path, run: u64) {
    let _ = fs::remove_file(path_of(job_folder, run));
}

fn path_of(job_folder: &Path, run: u64) -> PathBuf {
    job_folder.join(format!(".run-{run}.lock"))
}
