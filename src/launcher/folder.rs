//! The temporary folder that gives a launched script its socket and the Python package.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::device::nvidia::limit_record::user_id;

/// A socket's whole path has to fit in 107 bytes.
const LONGEST_PARENT: usize = 80;

/// Within the folder, the one that has `sitecustomize.py`. Python runs that as it starts.
pub const START_UP: &str = "leanburn/_start_up";

macro_rules! sources {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("../../python/leanburn/", $name)))),+] };
}
/// The Python package, so that a launched script needs nothing installed.
const PACKAGE: &[(&str, &str)] = sources!(
    "__init__.py",
    "_attach.py",
    "_command.py",
    "_errors.py",
    "_flags.py",
    "_follower.py",
    "_frameworks.py",
    "_launcher.py",
    "_lightning_internals.py",
    "_link.py",
    "_loop.py",
    "_node_agent.py",
    "_nodes.py",
    "_optimizer_steps.py",
    "_pause.py",
    "_pause_signs.py",
    "_plan.py",
    "_ranks.py",
    "_regrouping/__init__.py",
    "_regrouping/accumulate.py",
    "_regrouping/arrangement.py",
    "_regrouping/checks.py",
    "_regrouping/dropout.py",
    "_regrouping/fingerprint.py",
    "_regrouping/graphs.py",
    "_regrouping/memory.py",
    "_regrouping/obstacles.py",
    "_regrouping/parallel.py",
    "_regrouping/passes.py",
    "_regrouping/patching.py",
    "_regrouping/planner.py",
    "_regrouping/regrouper.py",
    "_regrouping/rehearsal.py",
    "_regrouping/replay.py",
    "_regrouping/samples.py",
    "_regrouping/snapshots.py",
    "_regrouping/trees.py",
    "_regrouping/weighing.py",
    "_run.py",
    "_session.py",
    "_settings.py",
    "_side_command.py",
    "_start.py",
    "_start_up/sitecustomize.py",
    "_steps.py",
    "_torch_internals.py",
    "_transformers_internals.py",
    "_watchers.py",
    "_work.py",
    "lightning.py",
    "settings/__init__.py",
    "settings/checkpointing.py",
    "settings/micro_batch_size.py",
    "settings/own.py",
    "settings/padding.py",
    "transformers.py"
);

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
        let missing: Vec<_> =
            PACKAGE.iter().filter(|(name, _)| !package.join(name).exists()).collect();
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_launched_script_gets_every_module_of_the_package() {
        for folder in ["", "_regrouping/", "_start_up/", "settings/"] {
            let path = format!("{}/python/leanburn/{folder}", env!("CARGO_MANIFEST_DIR"));
            for file in std::fs::read_dir(path).unwrap() {
                let name = format!("{folder}{}", file.unwrap().file_name().display());
                let is_there = super::PACKAGE.iter().any(|module| module.0 == name);
                assert!(is_there || !name.ends_with(".py"), "{name}");
            }
        }
    }
}
