//! Tells leanburn's files from the user's, so that none of theirs is written over.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// A file's first row, or the head of a page, is within this many bytes.
const HEAD: u64 = 8192;

/// Where to write the file `name`. If one of that name lacks any of the `marks`, `leanburn-` goes before it.
pub fn path(folder: &Path, name: &str, marks: &[&str]) -> PathBuf {
    let own = folder.join(name);
    match head(&own) {
        Some(head) if !has_all(&head, marks) && !is_empty_table(&head) => {
            path(folder, &format!("leanburn-{name}"), marks)
        }
        _ => own,
    }
}

/// Whether there is such a file, with all of the `marks`.
pub fn is_ours(path: &Path, marks: &[&str]) -> bool {
    head(path).is_some_and(|head| has_all(&head, marks))
}

fn has_all(head: &str, marks: &[&str]) -> bool {
    marks.iter().all(|mark| head.contains(mark))
}

fn is_empty_table(head: &str) -> bool {
    ["", "[\n]\n"].contains(&head)
}

/// The marks are ASCII, so without its zeros a file that was saved as UTF-16 shows them too.
fn head(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    // Opening a pipe would wait for its writer.
    path.is_file().then_some(())?;
    File::open(path).ok()?.take(HEAD).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).replace('\0', ""))
}
