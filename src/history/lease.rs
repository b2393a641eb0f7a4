//! Tells a run in progress from one whose process died.
//!
//! The process locks a file for each of its runs, and the kernel frees the lock however the process
//! ends. Locks may hold only within a node, or not at all, so the file also names the process, and is
//! touched every few seconds for other nodes to see.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, SystemTime};

use super::owner::{Life, Owner};
use super::path_lock::age;
use crate::os::file_lock::{self, Attempt, Kind};

const TOUCH_PERIOD: Duration = Duration::from_secs(2);
/// A file that is untouched for this long has no living owner. It allows for clocks that differ.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

pub struct Lease {
    path: PathBuf,
    _locked: File,
    /// Dropping them ends the threads that touch the file, and that tell a server.
    _heartbeats: [Option<Sender<()>>; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub enum LeaseState {
    Held,
    /// Its process is on another machine, and was alive a moment ago.
    HeldElsewhere,
    Lapsed,
    /// The run is over, or its process has another results folder or has fallen silent on another machine.
    NotHere,
}

impl LeaseState {
    pub fn is_held(self) -> bool {
        matches!(self, LeaseState::Held | LeaseState::HeldElsewhere)
    }
}

impl Lease {
    pub fn take(
        job_folder: &Path,
        run_id: &str,
        heartbeat: Option<Sender<()>>,
    ) -> io::Result<Lease> {
        let path = path_of(job_folder, run_id);
        let mut file = File::create(&path)?;
        // On a full disk the lock alone has to do.
        let _ = write!(file, "{}", Owner::this_process());
        // This fails only while another looks at the state, and the name in the file then has to do.
        file_lock::attempt(&file, Kind::Exclusive);
        let ((touching, dropped), touched) =
            (mpsc::channel(), File::options().write(true).open(&path)?);
        std::thread::Builder::new().name("leanburn-lease".into()).spawn(move || {
            while dropped.recv_timeout(TOUCH_PERIOD) == Err(RecvTimeoutError::Timeout) {
                let _ = touched.set_modified(SystemTime::now());
            }
        })?;
        Ok(Lease { path, _locked: file, _heartbeats: [Some(touching), heartbeat] })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A file left behind lapses with this process.
        let _ = fs::remove_file(&self.path);
    }
}

pub fn state(job_folder: &Path, run_id: &str) -> LeaseState {
    state_of(&path_of(job_folder, run_id))
}

/// Whether any run in this folder goes on.
pub fn is_any_held(job_folder: &Path) -> bool {
    all(job_folder).any(|path| state_of(&path).is_held())
}

/// Watches the leases of other machines for a few seconds, and clears those that are not touched.
/// So a run can be resumed here right after it has died there.
pub fn expire_untouched(job_folder: &Path) {
    let touched_at =
        |path: &Path| File::open(path).and_then(|file| file.metadata()?.modified()).ok();
    let elsewhere = all(job_folder).filter(|path| state_of(path) == LeaseState::HeldElsewhere);
    let watched: Vec<_> = elsewhere.map(|path| (touched_at(&path), path)).collect();
    if !watched.is_empty() {
        std::thread::sleep(2 * TOUCH_PERIOD);
    }
    for (_, path) in watched.iter().filter(|(before, path)| touched_at(path) == *before) {
        let _ = fs::remove_file(path);
    }
}

pub fn clear(job_folder: &Path, run_id: &str) {
    let _ = fs::remove_file(path_of(job_folder, run_id));
}

fn state_of(path: &Path) -> LeaseState {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return LeaseState::NotHere,
        Err(_) => return LeaseState::Held,
        Ok(file) => file,
    };
    let owner = Owner::parse(&io::read_to_string(&file).unwrap_or_default());
    match (file_lock::attempt(&file, Kind::Shared), owner.map(|owner| owner.life())) {
        (Attempt::Busy, _) | (_, Some(Life::Alive)) => LeaseState::Held,
        (_, Some(Life::Dead)) | (Attempt::Taken, Some(Life::Hidden) | None) => LeaseState::Lapsed,
        _ if age(path) < LONGEST_SILENCE => LeaseState::HeldElsewhere,
        _ => LeaseState::NotHere,
    }
}

fn all(job_folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(job_folder).into_iter().flatten().flatten();
    let is_lease =
        |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b".run-");
    entries.filter(is_lease).map(|entry| entry.path())
}

fn path_of(job_folder: &Path, run_id: &str) -> PathBuf {
    // The id may come from a server that others write to.
    job_folder.join(format!(".run-{}.lock", run_id.replace('/', "")))
}
