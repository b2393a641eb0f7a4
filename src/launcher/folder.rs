//! The temporary folder that gives a launched script its socket and the Python package.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};
use tempfile::TempDir;

use crate::device::nvidia::limit_record::user_id;

/// A socket's whole path has to fit in 107 bytes.
const LONGEST_PARENT: usize = 80;

/// Within the folder, the one that has `sitecustomize.py`. Python runs that as it starts.
pub const START_UP: &str = "leanburn/_attach/start_up";

/// The Python package, so that a launched script needs nothing installed.
static PACKAGE: Dir = include_dir!("$CARGO_MANIFEST_DIR/python/leanburn");

/// A temporary folder that only this user can enter. It is removed when dropped.
pub struct Folder {
    dir: TempDir,
    /// systemd's cleaner leaves a folder alone while it is locked.
    lock: Option<File>,
}

impl Folder {
    /// Makes it in the first of the usual places that has room, and listens on its socket.
    pub fn make() -> Option<(Folder, UnixListener)> {
        let is_usable = |path: &PathBuf| {
            let name = path.as_os_str().as_encoded_bytes();
            // A colon would split it in PYTHONPATH.
            path.is_absolute() && name.len() <= LONGEST_PARENT && !name.contains(&b':')
        };
        let make_in = |parent| {
            let mut builder = tempfile::Builder::new();
            builder.prefix("leanburn-").permissions(Permissions::from_mode(0o700));
            let mut folder = Folder { dir: builder.tempdir_in(parent).ok()?, lock: None };
            folder.fill().ok()?.map(|listener| (folder, listener))
        };
        [std::env::temp_dir(), "/tmp".into(), "/dev/shm".into()]
            .into_iter()
            .filter(is_usable)
            .find_map(make_in)
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn socket(&self) -> PathBuf {
        self.path().join("socket")
    }

    /// Writes whatever is missing, as after a cleaner has been by. Returns the listener of a new socket.
    pub fn fill(&mut self) -> io::Result<Option<UnixListener>> {
        let package = self.path().join("leanburn");
        let mut missing = modules(&PACKAGE);
        missing.retain(|(name, _)| !package.join(name).exists());
        if missing.is_empty() && self.socket().exists() {
            return Ok(None);
        }
        // Another user may have taken the name meanwhile.
        DirBuilder::new().recursive(true).mode(0o700).create(self.path())?;
        let made = fs::symlink_metadata(self.path())?;
        if !made.is_dir() || made.uid() != user_id() {
            return Err(ErrorKind::PermissionDenied.into());
        }
        self.lock = File::open(self.path()).ok().filter(|folder| folder.try_lock_shared().is_ok());
        for (name, source) in missing {
            package.join(name).parent().map(fs::create_dir_all).transpose()?;
            // A script may import it at any moment.
            let draft = self.path().join("draft");
            fs::write(&draft, source).and_then(|()| fs::rename(&draft, package.join(name)))?;
        }
        (!self.socket().exists()).then(|| UnixListener::bind(self.socket())).transpose()
    }
}

/// The Python files in `folder` and below it.
fn modules(folder: &Dir<'static>) -> Vec<(&'static Path, &'static [u8])> {
    let files = folder.files().filter(|file| file.path().extension() == Some("py".as_ref()));
    let here = files.map(|file| (file.path(), file.contents()));
    here.chain(folder.dirs().flat_map(modules)).collect()
}
