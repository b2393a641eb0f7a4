//! Runs a clean-up before the process ends by a signal or by `exit`, and then lets the program's
//! own handling, or the default, take its course.
//!
//! signal-hook cannot serve here: it does not tell whether the program has a handler too, and so
//! whether the signal should still be fatal. NVML cannot be called from a handler either, so the
//! handler wakes a thread and waits for it.

use std::ffi::{c_int, c_void};
use std::io::{self, Read};
use std::mem::zeroed;
use std::os::fd::IntoRawFd;
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use crate::os::mutex::lock;

/// SIGABRT is how a panic ends a program that is built not to unwind.
const SIGNALS: [c_int; 5] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGABRT];
/// A driver that hangs must not keep the process alive.
const PATIENCE_MILLISECONDS: usize = 5000;

static EARLIER: [OnceLock<libc::sigaction>; SIGNALS.len()] =
    [const { OnceLock::new() }; SIGNALS.len()];
/// For an earlier handler that asked to be called only once.
static SPENT: [AtomicBool; SIGNALS.len()] = [const { AtomicBool::new(false) }; SIGNALS.len()];
static WAKE: AtomicI32 = AtomicI32::new(-1);
/// A forked child has the handlers but not the thread, and the limits are not its to put back.
static OWNER: AtomicI32 = AtomicI32::new(0);
static ASKED: AtomicUsize = AtomicUsize::new(0);
static DONE: AtomicUsize = AtomicUsize::new(0);

/// Has `clean_up` run at every such end from now on. Only the first call counts.
pub fn at_any_end(clean_up: fn()) -> io::Result<()> {
    static IS_INSTALLED: Mutex<bool> = Mutex::new(false);
    let mut is_installed = lock(&IS_INSTALLED);
    if *is_installed {
        return Ok(());
    }
    let (mut reader, writer) = io::pipe()?;
    let _deferred = Deferred::new();
    std::thread::Builder::new().name("leanburn-restore".into()).spawn(move || {
        while reader.read_exact(&mut [0]).is_ok() {
            let asked = ASKED.load(SeqCst);
            clean_up();
            DONE.store(asked, SeqCst);
        }
    })?;
    WAKE.store(writer.into_raw_fd(), SeqCst);
    OWNER.store(std::process::id().cast_signed(), SeqCst);
    for (signal, slot) in SIGNALS.into_iter().zip(&EARLIER) {
        let earlier = action_of(signal);
        // An ignored signal, as under nohup, stays ignored.
        if earlier.sa_sigaction != libc::SIG_IGN && slot.set(earlier).is_ok() {
            let flags = (earlier.sa_flags | libc::SA_SIGINFO) & !libc::SA_RESETHAND;
            set_action(
                signal,
                &libc::sigaction { sa_sigaction: our_handler(), sa_flags: flags, ..earlier },
            );
        }
    }
    // SAFETY: `at_exit` is a plain function that lives as long as the process.
    unsafe { libc::atexit(at_exit) };
    *is_installed = true;
    Ok(())
}

pub fn is_ignored(signal: c_int) -> bool {
    action_of(signal).sa_sigaction == libc::SIG_IGN
}

/// Holds these signals back from this thread, so that a handler never waits for a lock that the
/// thread it interrupted has.
pub struct Deferred(libc::sigset_t);

impl Deferred {
    pub fn new() -> Deferred {
        Deferred(change_mask(libc::SIG_BLOCK, &SIGNALS))
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        // SAFETY: the set is one that the system filled in.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, null_mut()) };
    }
}

extern "C" fn at_exit() {
    clean_up_and_wait();
}

/// Uses only atomics and calls that are safe in a signal handler.
extern "C" fn handler(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(index) = SIGNALS.iter().position(|&known| known == signal) else { return };
    let Some(earlier) = EARLIER[index].get() else { return };
    // SAFETY: this is the calling thread's errno.
    let errno = unsafe { *libc::__errno_location() };
    clean_up_and_wait();

    let is_spent = earlier.sa_flags & libc::SA_RESETHAND != 0 && SPENT[index].swap(true, SeqCst);
    if earlier.sa_sigaction != libc::SIG_DFL && !is_spent {
        // SAFETY: the program gave this function to `sigaction`, and the flag tells its type.
        unsafe {
            if earlier.sa_flags & libc::SA_SIGINFO == 0 {
                std::mem::transmute::<usize, extern "C" fn(c_int)>(earlier.sa_sigaction)(signal);
            } else {
                std::mem::transmute::<usize, Handler>(earlier.sa_sigaction)(signal, info, context);
            }
        }
    } else {
        let installed = action_of(signal);
        // If another is installed, a later handler passed the signal on, and the program copes.
        if installed.sa_sigaction == our_handler() {
            set_action(signal, &libc::sigaction { sa_sigaction: libc::SIG_DFL, ..installed });
            change_mask(libc::SIG_UNBLOCK, &[signal]);
            // SAFETY: `raise` takes a plain number.
            unsafe { libc::raise(signal) };
            // The first process of a container outlives the default action.
            set_action(signal, &installed);
        }
    }
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

fn our_handler() -> libc::sighandler_t {
    handler as Handler as libc::sighandler_t
}

fn clean_up_and_wait() {
    if OWNER.load(SeqCst) != std::process::id().cast_signed() {
        return;
    }
    let ticket = ASKED.fetch_add(1, SeqCst) + 1;
    // SAFETY: the pipe is never closed, and the buffer holds the one byte.
    unsafe { libc::write(WAKE.load(SeqCst), [0_u8].as_ptr().cast(), 1) };
    for _ in (0..PATIENCE_MILLISECONDS).take_while(|_| DONE.load(SeqCst) < ticket) {
        // SAFETY: with no descriptors, `poll` only sleeps.
        unsafe { libc::poll(null_mut(), 0, 1) };
    }
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and the call only fills it in.
    unsafe {
        let mut action = zeroed();
        libc::sigaction(signal, null(), &raw mut action);
        action
    }
}

fn set_action(signal: c_int, action: &libc::sigaction) {
    // SAFETY: the action is the default, our handler, or one that was installed before.
    unsafe { libc::sigaction(signal, action, null_mut()) };
}

/// Returns the mask as it was.
pub fn change_mask(how: c_int, signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: both sets are local, and are filled in before they are read.
    unsafe {
        let (mut set, mut before) = (zeroed(), zeroed());
        libc::sigemptyset(&raw mut set);
        for &signal in signals {
            libc::sigaddset(&raw mut set, signal);
        }
        libc::pthread_sigmask(how, &raw const set, &raw mut before);
        before
    }
}
