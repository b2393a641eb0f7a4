//! Puts off Ctrl-Z while this process holds a lock that other processes wait for.

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::lock::lock;

/// How many guards there are, and whether our handler stands in for the default action.
static GUARDS: Mutex<(usize, bool)> = Mutex::new((0, false));
static IS_PENDING: AtomicBool = AtomicBool::new(false);

/// A SIGTSTP that arrives while one of these lives stops the process when the last is dropped.
/// A signal mask would not do, since the signal stops all threads if any one takes it.
pub struct Deferred(());

impl Deferred {
    pub fn new() -> Deferred {
        let mut guards = lock(&GUARDS);
        if guards.0 == 0 {
            guards.1 = replace(libc::SIG_DFL, handler());
        }
        guards.0 += 1;
        Deferred(())
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        let mut guards = lock(&GUARDS);
        guards.0 -= 1;
        if *guards == (0, true)
            && replace(handler(), libc::SIG_DFL)
            && IS_PENDING.swap(false, SeqCst)
        {
            // SAFETY: `raise` takes a plain number.
            unsafe { libc::raise(libc::SIGTSTP) };
        }
    }
}

fn handler() -> libc::sighandler_t {
    extern "C" fn note(_: c_int) {
        IS_PENDING.store(true, SeqCst);
    }
    note as extern "C" fn(c_int) as libc::sighandler_t
}

/// Returns whether the action was `old`. A handler of the program's own is left alone.
fn replace(old: libc::sighandler_t, new: libc::sighandler_t) -> bool {
    // SAFETY: all zeros is a valid action, and our handler only stores to an atomic.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGTSTP, std::ptr::null(), &raw mut action);
        let is_old = action.sa_sigaction == old;
        (action.sa_sigaction, action.sa_flags) = (new, libc::SA_RESTART);
        is_old && libc::sigaction(libc::SIGTSTP, &raw const action, std::ptr::null_mut()) == 0
    }
}
