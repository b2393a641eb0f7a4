//! `leanburn helper`, which runs as root. This file has the socket, and `lease.rs` what a caller may do.
//!
//! Each connection has a thread that owns its leases, so they end when it does, and it holds up no other.

mod energy;
mod lease;
mod metrics;
pub mod users;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use energy::Energy;
use lease::{Gpus, Leases};

use crate::device::helper::protocol::{self, Answer, LONGEST_LINE, Request};
use crate::os::mutex::lock;
use crate::types::error::{Error, Result};
use crate::types::units::Watts;

/// A lease is checked against the GPU's processes this often.
const CHECK_PERIOD: Duration = Duration::from_millis(200);
/// Each request costs its connection this long, which bounds their rate.
const PAUSE: Duration = Duration::from_millis(10);
const MOST_CONNECTIONS_OF_A_USER: usize = 32;

pub struct Settings {
    pub socket: PathBuf,
    pub group: Option<String>,
    pub lowest_limit: Option<Watts>,
    pub offers_rapl: bool,
    pub metrics: Option<PathBuf>,
}

/// Returns only with an error. A signal ends the process, after the limits are back.
pub fn serve(settings: &Settings) -> Result<()> {
    let group = settings.group.as_deref().map(users::group_id).transpose()?;
    let gpus = Arc::new(Gpus::open(settings.lowest_limit));
    let energy = settings.offers_rapl.then(Energy::start).transpose()?;
    if let Some(path) = &settings.metrics {
        metrics::keep_writing(path, Arc::clone(&gpus))?;
    }
    let listener = listen(&settings.socket, group).map_err(|error| {
        Error::storage(format!(
            "cannot listen at {}: {error}. Run one helper, as root, or give another --socket.",
            settings.socket.display()
        ))
    })?;
    log(format_args!("listening at {}", settings.socket.display()));

    // Each connection holds a clone of its user's token.
    let mut tokens = BTreeMap::<u32, Arc<()>>::new();
    loop {
        let accepted =
            listener.accept().and_then(|(stream, _)| Ok((users::caller(&stream)?, stream)));
        let Ok((user, stream)) = accepted else {
            thread::sleep(PAUSE);
            continue;
        };
        tokens.retain(|_, token| Arc::strong_count(token) > 1);
        let token = Arc::clone(tokens.entry(user).or_default());
        if Arc::strong_count(&token) <= MOST_CONNECTIONS_OF_A_USER + 1 {
            let (leases, energy) = (Leases::new(Arc::clone(&gpus), user), energy.clone());
            // With no thread the stream is closed, which the client sees.
            let _ = thread::Builder::new().spawn(move || {
                let _token = token;
                let _ = answer_requests(stream, leases, energy.as_deref());
            });
        }
    }
}

/// The kernel checks the group, by the socket's permissions.
fn listen(path: &Path, group: Option<u32>) -> io::Result<UnixListener> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path)
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    // SAFETY: it takes a plain number. Nobody else may connect before the permissions are set.
    unsafe { libc::umask(0o022) };
    let listener = UnixListener::bind(path)?;
    chown(path, None, group)?;
    fs::set_permissions(path, Permissions::from_mode(if group.is_some() { 0o660 } else { 0o666 }))?;
    Ok(listener)
}

fn answer_requests(
    mut stream: UnixStream,
    mut leases: Leases,
    energy: Option<&Mutex<Energy>>,
) -> io::Result<()> {
    stream.set_read_timeout(Some(CHECK_PERIOD))?;
    stream.set_write_timeout(Some(CHECK_PERIOD))?;
    let (mut pending, mut chunk) = (Vec::new(), [0; LONGEST_LINE]);
    let mut checked_at = Instant::now();
    loop {
        let end = pending.iter().position(|&byte| byte == b'\n');
        if end.is_some() || pending.len() >= LONGEST_LINE {
            let line: Vec<u8> = pending.drain(..end.map_or(0, |end| end + 1)).collect();
            let refusal = |cause: &str| Answer::Refused { cause: cause.to_owned() };
            let answer = match protocol::parse(&line) {
                Some(Request::Range { gpu }) => leases.range(&gpu),
                Some(Request::Set { gpu, limit_mw }) => leases.set(&gpu, limit_mw),
                Some(Request::Energy {}) => energy
                    .and_then(|energy| lock(energy).answer())
                    .unwrap_or_else(|| refusal("it does not pass on the CPU's energy")),
                None => return stream.write_all(&protocol::line(&refusal("that is no request"))),
            };
            stream.write_all(&protocol::line(&answer))?;
            thread::sleep(PAUSE);
        } else {
            match stream.read(&mut chunk) {
                Ok(0) => return Ok(()),
                Ok(count) => pending.extend(&chunk[..count]),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
        }
        if checked_at.elapsed() >= CHECK_PERIOD {
            leases.check();
            checked_at = Instant::now();
        }
    }
}

fn log(line: impl Display) {
    let _ = writeln!(io::stderr(), "leanburn helper: {line}");
}
