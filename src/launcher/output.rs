//! Passes a command's output on as it is, and reads a metric from it on the way.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes};

use super::printed::Printed;
use crate::os::mutex::lock;

/// At most this many reads are made at once, so that a command which never pauses cannot hold the launcher up.
const MOST_READS: usize = 64;

#[derive(Clone)]
pub struct Output(Arc<Mutex<Streams>>);

struct Streams {
    printed: Printed,
    /// Each is `None` once it has been closed.
    open: Vec<Option<Stream>>,
}

struct Stream {
    from: Arc<File>,
    to: File,
    line: Vec<u8>,
}

impl Output {
    /// Has the command's two streams go through here. `on_value` is called when a value has come.
    pub fn of(
        command: &mut Command,
        name: &str,
        on_value: impl Fn() + Clone + Send + 'static,
    ) -> io::Result<Output> {
        let printed = Printed::new(name).ok_or(ErrorKind::InvalidInput)?;
        let output = Output(Arc::new(Mutex::new(Streams { printed, open: Vec::new() })));
        let out = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let errors = File::from(io::stderr().as_fd().try_clone_to_owned()?);
        let identity = |file: &File| file.metadata().map(|file| (file.dev(), file.ino()));
        let is_one_file = identity(&out)? == identity(&errors)?;
        let first = output.add(out, on_value.clone())?;
        // Two streams would lose the order of what goes to one place.
        let second = if is_one_file { first.try_clone()? } else { output.add(errors, on_value)? };
        // Python would hold back what it prints into a pipe.
        command.stdout(first).stderr(second).env("PYTHONUNBUFFERED", "1");
        Ok(output)
    }

    /// The values since the last call, from all that has been written by now.
    pub fn take_values(&self) -> Vec<f64> {
        let streams = &mut *lock(&self.0);
        (0..streams.open.len()).for_each(|place| streams.pass_on(place));
        std::mem::take(&mut streams.printed.values)
    }

    /// The names that have come with numbers, if the wanted one has not.
    pub fn other_names(&self) -> Option<Vec<String>> {
        lock(&self.0).printed.other_names()
    }

    /// Returns the end that the command writes to.
    fn add(&self, to: File, on_value: impl Fn() + Send + 'static) -> io::Result<OwnedFd> {
        let (from, commands_end) = if to.is_terminal() {
            terminal_like(&to)?
        } else {
            io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?
        };
        rustix::io::ioctl_fionbio(&from, true)?;
        let (from, streams) = (Arc::new(File::from(from)), Arc::clone(&self.0));
        let place = lock(&streams).open.len();
        lock(&streams).open.push(Some(Stream { from: Arc::clone(&from), to, line: Vec::new() }));
        std::thread::Builder::new().spawn(move || {
            while lock(&streams).open[place].is_some() {
                let _ = poll(&mut [PollFd::new(&from, PollFlags::IN)], None);
                let mut streams = lock(&streams);
                let before = streams.printed.values.len();
                streams.pass_on(place);
                let has_news = streams.printed.values.len() > before;
                drop(streams);
                has_news.then(&on_value);
            }
        })?;
        Ok(commands_end)
    }
}

impl Streams {
    /// A stream whose reader has left is closed, which the command then sees as it would have.
    fn pass_on(&mut self, place: usize) {
        let Some(stream) = &mut self.open[place] else { return };
        let _ =
            termios::tcgetwinsize(&stream.to).map(|size| termios::tcsetwinsize(&stream.from, size));
        let mut buffer = [0; 1 << 14];
        for _ in 0..MOST_READS {
            match (&*stream.from).read(&mut buffer) {
                Err(error)
                    if [ErrorKind::WouldBlock, ErrorKind::Interrupted].contains(&error.kind()) =>
                {
                    return;
                }
                Ok(count @ 1..) if stream.to.write_all(&buffer[..count]).is_ok() => {
                    self.printed.read(&mut stream.line, &buffer[..count]);
                }
                _ => {
                    self.printed.read_line(&stream.line, true);
                    self.open[place] = None;
                    return;
                }
            }
        }
    }
}

/// The two ends of a new terminal of the same size, which changes no byte.
fn terminal_like(terminal: &File) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = pty::openpt(flags)?;
    pty::unlockpt(&ours)?;
    let name = pty::ptsname(&ours, Vec::new())?;
    let theirs = rustix::fs::open(name, flags.into(), rustix::fs::Mode::empty())?;
    let mut modes = termios::tcgetattr(terminal)?;
    modes.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    termios::tcsetwinsize(&theirs, termios::tcgetwinsize(terminal)?)?;
    Ok((ours, theirs))
}
