//! Running another program: finding it, passing signals on to it, and reading how it ended.

use std::ffi::{OsStr, c_int};
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ExitStatus};

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::witness::Witness;
use crate::device::nvidia::signals::is_ignored;

/// The ways to ask a program to end.
pub const ENDING_SIGNALS: [c_int; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

/// With those that a scheduler warns of a pre-emption by.
pub const PASSED_ON: [c_int; 6] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2];

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: c_int,
    /// Whether the whole process group has got it.
    is_shared: bool,
}

/// The signals to pass on as they arrive, and the one that tells of a child's end. Only if there
/// `will_be_children` is it found out who else has got them.
pub fn signals(will_be_children: bool) -> io::Result<impl Iterator<Item = Signal>> {
    // What is ignored here, as under nohup, has to stay so for the command to inherit it.
    let passed_on = PASSED_ON.into_iter().filter(|&signal| !is_ignored(signal));
    let mut arrivals = SignalsInfo::<WithRawSiginfo>::new(passed_on.chain([SIGCHLD]))?;
    let mut witness = None;
    Ok(std::iter::from_fn(move || {
        if will_be_children && witness.is_none() {
            witness = Witness::of(&PASSED_ON);
        }
        let info = arrivals.forever().next()?;
        let number = info.si_signo;
        let is_seen = witness.take_if(|one| number != SIGCHLD && one.has_seen(number)).is_some();
        let is_from_keyboard =
            info.si_code == libc::SI_KERNEL && [SIGINT, SIGQUIT].contains(&number);
        Some(Signal { number, is_shared: is_seen || is_from_keyboard })
    }))
}

impl Signal {
    /// Returns the child's status instead, if it has ended.
    pub fn pass_to(self, child: &mut Child) -> io::Result<Option<ExitStatus>> {
        let status = child.try_wait()?;
        // SAFETY: both calls take plain numbers.
        let is_in_group = unsafe { libc::getpgid(child.id().cast_signed()) == libc::getpgrp() };
        // A second signal would interrupt the handler that is saving a checkpoint.
        if status.is_none() && self.number != SIGCHLD && !(self.is_shared && is_in_group) {
            // SAFETY: the child has not been reaped, so the id is still its own.
            unsafe { libc::kill(child.id().cast_signed(), self.number) };
        }
        Ok(status)
    }
}

/// The exit code as a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}

pub fn cause_of(code: u8) -> String {
    match signal_hook::low_level::signal_name(i32::from(code) - 128) {
        Some(name) => format!(
            "the script ended by {name} (code {code}). If nobody sent it, look in `dmesg` for a \
             crash or a lack of memory."
        ),
        None => format!("the script exited with {code}. Its own output says why."),
    }
}

/// A command that ended badly or never began, with the code to exit with.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Ended {
    pub code: u8,
    pub message: String,
}

impl Ended {
    pub fn unstarted(program: &OsStr, error: &io::Error) -> Ended {
        let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
        Ended {
            code,
            message: format!("cannot run {program:?}: {error}. Check its name and permissions."),
        }
    }
}

pub fn check_exists(program: &OsStr) -> Result<(), Ended> {
    // A file that cannot be executed is there, and gets its own error when it is started.
    let exists = which::which(program).is_ok()
        || (Path::new(program).is_file() && program.as_encoded_bytes().contains(&b'/'));
    if exists {
        Ok(())
    } else {
        Err(Ended::unstarted(
            program,
            &io::Error::new(ErrorKind::NotFound, "there is no such program"),
        ))
    }
}
