//! Running another program: finding it, passing signals on to it, and reading how it ended.

use std::ffi::{OsStr, c_int};
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use libc::{
    SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGIO, SIGPROF, SIGPWR, SIGQUIT, SIGTERM, SIGURG, SIGUSR1,
    SIGUSR2, SIGVTALRM, SIGWINCH, SIGXCPU,
};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use procfs_core::FromRead;
use procfs_core::process::Status;

use super::witness::Witness;
use crate::device::nvidia::signals::{change_mask, is_ignored};
use crate::os::suspension::Watch;

/// The ways to ask a program to end.
pub const ENDING_SIGNALS: [c_int; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

/// With those that a scheduler warns of a pre-emption by.
pub const CANCELLING: [c_int; 7] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU];

/// All that a process can catch, but for those of its own faults and of job control.
pub static PASSED_ON: LazyLock<Vec<c_int>> = LazyLock::new(|| {
    let others = [SIGALRM, SIGVTALRM, SIGPROF, SIGIO, SIGPWR, SIGURG, SIGWINCH];
    CANCELLING.into_iter().chain(others).chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).collect()
});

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
    let passed_on = PASSED_ON.iter().copied().filter(|&signal| !is_ignored(signal));
    let mut arrivals = SignalsInfo::<WithRawSiginfo>::new(passed_on.chain([SIGCHLD]))?;
    let mut witness = None;
    Ok(std::iter::from_fn(move || {
        if will_be_children && witness.is_none() {
            witness = Witness::of(&PASSED_ON);
        }
        let info = arrivals.forever().next()?;
        let number = info.si_signo;
        let is_seen = witness.take_if(|one| number != SIGCHLD && one.has_seen(number)).is_some();
        // A terminal signals the whole group, and the command has a limit on its CPU time of its own.
        let is_from_kernel = info.si_code == libc::SI_KERNEL
            && [SIGINT, SIGQUIT, SIGWINCH, SIGXCPU].contains(&number);
        Some(Signal { number, is_shared: is_seen || is_from_kernel })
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

/// Runs the command, passing on the signals that another process sends to this one.
pub fn run_to_its_end(command: &mut Command) -> io::Result<ExitStatus> {
    let mut arrivals = signals(true)?;
    let mut process = command.spawn()?;
    let _along = suspend_along(&process);
    let status = arrivals.find_map(|signal| signal.pass_to(&mut process).transpose());
    status.unwrap_or_else(|| process.wait())
}

/// Whether the process is suspended.
pub fn is_stopped(process: u32) -> bool {
    status_of(process).is_some_and(|status| status.state.starts_with('T'))
}

/// Stops and continues `child` with this process, until the result is dropped. One that catches SIGTSTP may have got
/// it already, and is left alone.
pub fn suspend_along(child: &Child) -> Option<Watch> {
    let (id, is_by_us) = (child.id(), AtomicBool::new(false));
    Watch::new(move |is_suspended| {
        let Some(status) = status_of(id).filter(|it| it.ppid == std::process::id().cast_signed())
        else {
            return;
        };
        let would_run_on =
            !status.state.starts_with('T') && status.sigcgt & (1 << (libc::SIGTSTP - 1)) == 0;
        if is_by_us.swap(is_suspended && would_run_on, SeqCst) || (is_suspended && would_run_on) {
            // SAFETY: `kill` takes plain numbers, and the process is still our child.
            unsafe {
                libc::kill(status.pid, if is_suspended { libc::SIGTSTP } else { libc::SIGCONT })
            };
        }
    })
}

fn status_of(process: u32) -> Option<Status> {
    Status::from_file(format!("/proc/{process}/status")).ok()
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

/// Ends this process by `signal`, if there is one, since a shell leaves its loop only for that. Otherwise, or in
/// the first process of a container, it returns `code`.
pub fn end_alike(code: u8, signal: Option<c_int>) -> ExitCode {
    if let Some(signal) = signal {
        change_mask(libc::SIG_UNBLOCK, &[signal]);
        // SAFETY: the calls take plain numbers. The first keeps a core of ours from replacing the command's.
        unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    code.into()
}

/// A command that ended badly or never began, with the code to exit with.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Ended {
    pub code: u8,
    /// The one that it died of.
    pub signal: Option<c_int>,
    pub message: String,
}

impl Ended {
    pub fn with_code(code: u8, message: String) -> Ended {
        Ended { code, signal: None, message }
    }

    /// Takes the signal of the command's `status`, if the code is the command's own.
    pub fn with_signal_of(self, status: Option<ExitStatus>) -> Ended {
        match status.filter(|&status| exit_code(status) == self.code) {
            Some(status) => Ended { signal: status.signal(), ..self },
            None => self,
        }
    }

    pub fn unstarted(program: &OsStr, error: &io::Error) -> Ended {
        let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
        Ended::with_code(
            code,
            format!("cannot run {program:?}: {error}. Check its name and permissions."),
        )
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
