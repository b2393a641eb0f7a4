//! Gathers all that the launcher waits for, lines from scripts and signals, into one queue.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use super::child::{self, Signal};
use super::folder::Folder;
use super::protocol::{self, LONGEST_LINE, Line};
use crate::device::nvidia::limit_record::user_id;
use crate::helper::users::caller;
use crate::history::new_id;

/// A sender that gets this far ahead waits.
const MOST_QUEUED: usize = 256;
/// A script that never reads its answers must not block the launcher.
const PATIENCE_WITH_READERS: Duration = Duration::from_secs(5);

pub enum Message {
    Joined(u64, UnixStream),
    Line(u64, Result<Line, String>),
    Left(u64),
    Signal(Signal),
    /// The command has printed its metric.
    Printed,
    /// Nothing has come for a while.
    Quiet,
}

pub struct Inbox {
    /// `None` if the script has the package already, or there is no room for it.
    folder: Option<Folder>,
    /// The socket's path. With no folder it is `@` and a name in the abstract namespace, which leaves no file.
    address: OsString,
    sender: SyncSender<Message>,
    news: Receiver<Message>,
}

impl Inbox {
    /// Listens for connections and signals. Only a launcher that `launches` its script needs a folder for it.
    pub fn open(launches: bool) -> io::Result<Inbox> {
        let (sender, news) = mpsc::sync_channel(MOST_QUEUED);
        let (folder, address, listener) = match launches.then(Folder::make).flatten() {
            Some((folder, listener)) => {
                let address = folder.socket().into();
                (Some(folder), address, listener)
            }
            None => {
                let name = format!("leanburn-{}", new_id());
                let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
                (None, format!("@{name}").into(), listener)
            }
        };
        let (of_signals, mut signals) = (sender.clone(), child::signals(launches)?);
        thread::Builder::new().spawn(move || {
            signals.all(|signal| of_signals.send(Message::Signal(signal)).is_ok())
        })?;
        let inbox = Inbox { folder, address, sender, news };
        inbox.listen(listener).map(|()| inbox)
    }

    /// Where the Python package is, if it has been written.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_ref().map(Folder::path)
    }

    /// Gives a function that tells of a printed metric. A full queue needs no further word.
    pub fn bell(&self) -> impl Fn() + Clone + Send + 'static {
        let sender = self.sender.clone();
        move || drop(sender.try_send(Message::Printed))
    }

    pub fn address(&self) -> &OsString {
        &self.address
    }

    /// Waits up to `patience` for news. It then puts back what has been cleaned out of the folder.
    pub fn next(&mut self, patience: Duration) -> Option<Message> {
        let news = self.news.recv_timeout(patience).ok();
        // What fails is tried again at the next call.
        if let Some(Ok(Some(listener))) = self.folder.as_mut().map(Folder::fill) {
            let _ = self.listen(listener);
        }
        news
    }

    fn listen(&self, listener: UnixListener) -> io::Result<()> {
        static PEERS: AtomicU64 = AtomicU64::new(0);
        let (sender, has_no_folder) = (self.sender.clone(), self.folder.is_none());
        let accept = move || {
            // Any user can reach a socket that no folder guards.
            let may_connect = |stream: &UnixStream| {
                !has_no_folder || caller(stream).is_ok_and(|user| user == user_id())
            };
            for stream in listener.incoming().map_while(Result::ok).filter(may_connect) {
                let (peer, sender) = (PEERS.fetch_add(1, Ordering::Relaxed), sender.clone());
                // With no thread the stream is closed, which the script sees.
                let _ = thread::Builder::new().spawn(move || read_lines(peer, stream, &sender));
            }
        };
        thread::Builder::new().spawn(accept).map(drop)
    }
}

fn read_lines(peer: u64, stream: UnixStream, sender: &SyncSender<Message>) -> Option<()> {
    stream.set_write_timeout(Some(PATIENCE_WITH_READERS)).ok()?;
    sender.send(Message::Joined(peer, stream.try_clone().ok()?)).ok()?;
    let (mut reader, mut line) = (BufReader::new(stream), Vec::new());
    let most = LONGEST_LINE as u64 + 1;
    // Half a line is what a killed script leaves, and is no fault of its own.
    while reader.by_ref().take(most).read_until(b'\n', &mut line).is_ok()
        && (line.ends_with(b"\n") || line.len() > LONGEST_LINE)
    {
        let request = protocol::parse(&std::mem::take(&mut line));
        let is_refused = request.is_err();
        sender.send(Message::Line(peer, request)).ok()?;
        if is_refused {
            // So that a script in the middle of a long line gets as far as reading the error.
            let _ = io::copy(&mut reader.take(1 << 26), &mut io::sink());
            break;
        }
    }
    sender.send(Message::Left(peer)).ok()
}
