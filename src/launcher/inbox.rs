//! Gathers all that the launcher waits for, lines from scripts and signals, into one queue.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use super::child::{self, Signal};
use super::protocol::{self, LONGEST_LINE, Request};

/// A sender that gets this far ahead waits.
const MOST_QUEUED: usize = 256;
/// A script that never reads its answers must not block the launcher.
const PATIENCE_WITH_READERS: Duration = Duration::from_secs(5);
/// A socket's whole path has to fit in 107 bytes.
const LONGEST_FOLDER: usize = 80;

macro_rules! sources {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("../../python/leanburn/", $name)))),+] };
}
/// The Python package, so that a launched script needs nothing installed.
const PACKAGE: &[(&str, &str)] = sources!(
    "__init__.py",
    "_batches.py",
    "_flags.py",
    "_follower.py",
    "_frameworks.py",
    "_gradients.py",
    "_link.py",
    "_memory.py",
    "_nodes.py",
    "_parts.py",
    "_ranks.py",
    "_regrouping.py",
    "_run.py",
    "_split_checks.py",
    "_start.py",
    "_steps.py",
    "lightning.py",
    "transformers.py"
);

pub enum News {
    Joined(u64, UnixStream),
    Line(u64, Result<Request, String>),
    Left(u64),
    Signal(Signal),
}

pub struct Inbox {
    /// Only this user can enter it. It holds the socket and the Python module.
    folder: TempDir,
    pub news: Receiver<News>,
}

impl Inbox {
    pub fn open() -> io::Result<Inbox> {
        let parent = Some(std::env::temp_dir()).filter(|path| {
            let name = path.as_os_str().as_encoded_bytes();
            // A colon would split it in PYTHONPATH.
            path.is_absolute()
                && path.is_dir()
                && name.len() <= LONGEST_FOLDER
                && !name.contains(&b':')
        });
        let mut builder = tempfile::Builder::new();
        builder.prefix("leanburn-").permissions(Permissions::from_mode(0o700));
        let folder = builder.tempdir_in(parent.unwrap_or("/tmp".into()))?;
        let package = folder.path().join("leanburn");
        fs::create_dir(&package)?;
        PACKAGE.iter().try_for_each(|(name, source)| fs::write(package.join(name), source))?;

        let (sender, news) = mpsc::sync_channel(MOST_QUEUED);
        let inbox = Inbox { folder, news };
        let (listener, of_lines, mut signals) =
            (UnixListener::bind(inbox.socket())?, sender.clone(), child::signals()?);
        thread::Builder::new().spawn(move || {
            signals.forever().try_for_each(|info| sender.send(News::Signal(Signal::of(&info))))
        })?;
        thread::Builder::new().spawn(move || {
            for (stream, peer) in listener.incoming().map_while(Result::ok).zip(0..) {
                let sender = of_lines.clone();
                // With no thread the stream is closed, which the script sees.
                let _ = thread::Builder::new().spawn(move || read_lines(peer, stream, &sender));
            }
        })?;
        Ok(inbox)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn socket(&self) -> PathBuf {
        self.folder().join("socket")
    }
}

fn read_lines(peer: u64, stream: UnixStream, sender: &SyncSender<News>) -> Option<()> {
    stream.set_write_timeout(Some(PATIENCE_WITH_READERS)).ok()?;
    sender.send(News::Joined(peer, stream.try_clone().ok()?)).ok()?;
    let (mut reader, mut line) = (BufReader::new(stream), Vec::new());
    let most = LONGEST_LINE as u64 + 1;
    // Half a line is what a killed script leaves, and is no fault of its own.
    while reader.by_ref().take(most).read_until(b'\n', &mut line).is_ok()
        && (line.ends_with(b"\n") || line.len() > LONGEST_LINE)
    {
        let request = protocol::parse(&std::mem::take(&mut line));
        let is_refused = request.is_err();
        sender.send(News::Line(peer, request)).ok()?;
        if is_refused {
            // So that a script in the middle of a long line gets as far as reading the error.
            let _ = io::copy(&mut reader.take(1 << 26), &mut io::sink());
            break;
        }
    }
    sender.send(News::Left(peer)).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_launched_script_gets_every_module_of_the_package() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/python/leanburn"));
        for name in files.unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()) {
            let is_there = super::PACKAGE.iter().any(|module| module.0 == name);
            assert!(is_there || !name.ends_with(".py"), "{name}");
        }
    }
}
