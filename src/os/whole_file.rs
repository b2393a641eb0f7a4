//! Writes a file so that a reader, or a crash, finds either the old one or the new.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::types::error::Error;

pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    // The umask narrows these, as for any other new file.
    let mut draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    draft.write_all(contents)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}

/// Whether the folder takes a new file, and has room for a byte in it.
pub fn can_write_in(folder: &Path) -> bool {
    tempfile::tempfile_in(folder).and_then(|mut file| file.write_all(b"\n")).is_ok()
}

pub fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::storage(format!(
        "cannot write {}: {error}. Make it writable, or choose another folder.",
        path.display()
    ))
}
