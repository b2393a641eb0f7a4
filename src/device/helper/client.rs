//! A connection to the helper. Its leases end with it.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use super::protocol::{self, Answer, DEFAULT_SOCKET, Request, VARIABLE};
use crate::device::nvidia::fault::{Fault, Kind};
use crate::device::nvidia::limiter::has_permission;

/// The helper may itself wait 10 s for the driver.
const PATIENCE: Duration = Duration::from_secs(15);
const LONGEST_ANSWER: u64 = 4096;

pub struct Client {
    path: PathBuf,
    /// `None` after a fault, since a late answer would be taken for the next one.
    stream: Option<BufReader<UnixStream>>,
}

impl Client {
    /// Connects to the helper. `None` if no helper is named, and none is installed or needed.
    pub fn find() -> Option<Result<Client, Fault>> {
        let named = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        let default = || {
            Some(PathBuf::from(DEFAULT_SOCKET)).filter(|path| path.exists() && !has_permission())
        };
        let mut client = Client { path: named.or_else(default)?, stream: None };
        let connect = || {
            let stream = UnixStream::connect(&client.path)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            Ok(BufReader::new(stream))
        };
        Some(connect().map_err(|error| client.fault(&error)).map(|stream| {
            client.stream = Some(stream);
            client
        }))
    }

    /// A refusal is a fault.
    pub fn ask(&mut self, request: &Request) -> Result<Answer, Fault> {
        let remedy = "docs/clusters.md says what the helper allows";
        match self.exchange(request).map_err(|error| self.fault(&error))? {
            Answer::Away { cause } => {
                Err(Fault::new(Kind::Transient, cause, "The helper's log has more"))
            }
            Answer::Refused { cause } => {
                Err(Fault::new(Kind::Lasting, format!("the helper refuses: {cause}"), remedy))
            }
            answer => Ok(answer),
        }
    }

    pub fn is_lost(&self) -> bool {
        self.stream.is_none()
    }

    fn exchange(&mut self, request: &Request) -> io::Result<Answer> {
        let mut stream = self.stream.take().ok_or(io::ErrorKind::NotConnected)?;
        let (line, mut answer) = (protocol::line(request), Vec::new());
        // SAFETY: the socket is open and the buffer has that length. A program that has not ignored
        // SIGPIPE would die of a plain write.
        unsafe {
            libc::send(
                stream.get_ref().as_raw_fd(),
                line.as_ptr().cast(),
                line.len(),
                libc::MSG_NOSIGNAL,
            )
        };
        if stream.by_ref().take(LONGEST_ANSWER).read_until(b'\n', &mut answer)? == 0 {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let answer = serde_json::from_slice(&answer)?;
        self.stream = Some(stream);
        Ok(answer)
    }

    fn fault(&self, error: &io::Error) -> Fault {
        let remedy = match error.kind() {
            io::ErrorKind::PermissionDenied => "Ask your administrator to add you to its group",
            _ => {
                "Ask your administrator to start `leanburn helper`, which also puts back any limit that it left"
            }
        };
        Fault::new(
            Kind::Lasting,
            format!("the helper at {} does not answer: {error}", self.path.display()),
            remedy,
        )
    }
}
