//! The per-machine record of a changed limit, and the lock that says who controls a GPU.
//!
//! Root acts on what these files say, so they count only in a folder that no other user can write.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::card::Milliwatts;
use crate::device::host::boot_id;

pub const VARIABLE: &str = "LEANBURN_STATE_DIR";
const FORMAT: u32 = 1;
const MOST_BYTES: u64 = 4096;
const WRITABLE_BY_OTHERS: u32 = 0o022;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    /// A reboot resets the limit, and so voids the record.
    boot: String,
    pub found_mw: Milliwatts,
    /// The limit before the latest change and after it. A kill may fall on either side.
    pub set_mw: [Milliwatts; 2],
}

impl Record {
    pub fn new(found_mw: Milliwatts, set_mw: [Milliwatts; 2]) -> Record {
        Record { format: FORMAT, boot: boot_id(), found_mw, set_mw }
    }

    /// Whether `current` is leanburn's doing, and not a limit that someone has set since.
    pub fn explains(&self, current: Milliwatts) -> bool {
        self.boot == boot_id() && self.set_mw.contains(&current)
    }
}

#[derive(Clone)]
pub struct StateDir(PathBuf);

/// The sole right to change one GPU's limit. The kernel takes it back however the process ends.
pub struct Claim {
    record: PathBuf,
    _lock: File,
}

impl StateDir {
    pub fn path() -> PathBuf {
        let variable =
            |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        variable(VARIABLE).unwrap_or_else(|| match user_id() {
            // Cleared at boot, as the limits are.
            0 => PathBuf::from("/run/leanburn"),
            user => PathBuf::from(format!("/tmp/leanburn-{user}")),
        })
    }

    pub fn create() -> io::Result<StateDir> {
        DirBuilder::new().recursive(true).mode(0o700).create(StateDir::path())?;
        StateDir::existing()?.ok_or_else(|| ErrorKind::NotFound.into())
    }

    /// The folder of records, if there is one yet.
    pub fn existing() -> io::Result<Option<StateDir>> {
        let given = StateDir::path();
        let Some(entry) = unless_missing(fs::symlink_metadata(&given))? else { return Ok(None) };
        let path = given.canonicalize()?;
        for folder in path.ancestors() {
            let metadata = fs::metadata(folder)?;
            // In a sticky parent such as /tmp, others cannot move our folder aside.
            let is_guarded = folder != path && metadata.mode() & libc::S_ISVTX != 0;
            let is_open = metadata.mode() & WRITABLE_BY_OTHERS != 0 && !is_guarded;
            if is_open
                || ![metadata.uid(), entry.uid()].iter().all(|owner| [0, user_id()].contains(owner))
            {
                return Err(io::Error::other(format!(
                    "another user could write to {}",
                    folder.display()
                )));
            }
        }
        Ok(Some(StateDir(path)))
    }

    /// Takes control of a GPU, unless another job has it.
    pub fn claim(&self, uuid: &str) -> io::Result<Option<Claim>> {
        let lock = private().write(true).create(true).open(self.file(uuid, "lock"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Claim { record: self.file(uuid, "json"), _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn record(&self, uuid: &str) -> io::Result<Option<Record>> {
        read(&self.file(uuid, "json"))
    }

    pub fn has_records(&self) -> bool {
        let mut entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.any(|entry| entry.path().extension().is_some_and(|extension| extension == "json"))
    }

    fn file(&self, uuid: &str, extension: &str) -> PathBuf {
        let name: String =
            uuid.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').collect();
        self.0.join(name).with_extension(extension)
    }
}

impl Claim {
    pub fn record(&self) -> io::Result<Option<Record>> {
        read(&self.record)
    }

    /// Replaces the record in one step. It need not survive a power cut, since the limit does not.
    pub fn write(&self, record: &Record) -> io::Result<()> {
        let draft = self.record.with_extension("new");
        private()
            .write(true)
            .create(true)
            .truncate(true)
            .open(&draft)?
            .write_all(&serde_json::to_vec(record)?)?;
        fs::rename(draft, &self.record)
    }

    pub fn clear(&self) {
        // A record left behind names the limit now in force as the one found, which is harmless.
        let _ = fs::remove_file(&self.record);
    }
}

fn read(path: &Path) -> io::Result<Option<Record>> {
    let fault = |cause: &str| io::Error::other(format!("the record {} {cause}", path.display()));
    let Some(file) = unless_missing(private().read(true).open(path))? else { return Ok(None) };
    let metadata = file.metadata()?;
    if metadata.uid() != user_id() || metadata.mode() & WRITABLE_BY_OTHERS != 0 {
        return Err(fault("could have been written by another user"));
    }
    match serde_json::from_reader::<_, Record>(io::BufReader::new(file.take(MOST_BYTES))) {
        Ok(record) if record.format == FORMAT => Ok(Some(record)),
        Ok(_) => Err(fault("is from a newer leanburn")),
        Err(_) => Err(fault("is damaged")),
    }
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub fn user_id() -> u32 {
    // SAFETY: `geteuid` takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}
