//! Puts off Ctrl-Z until this process holds no lock that others wait for, and has given its power limits back.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::os::mutex::lock;

/// A SIGTSTP is looked for this often. Slurm's SIGSTOP follows it by two seconds.
const PERIOD: Duration = Duration::from_millis(100);

/// It is called with true before the process stops, and with false when it goes on.
type Hook = Arc<dyn Fn(bool) + Send + Sync>;

struct State {
    guards: usize,
    hooks: Vec<Hook>,
    /// Whether our handlers stand in for the default actions.
    is_caught: bool,
}

static STATE: Mutex<State> = Mutex::new(State { guards: 0, hooks: Vec::new(), is_caught: false });
static IS_PENDING: AtomicBool = AtomicBool::new(false);

/// A SIGTSTP that arrives while one of these lives stops the process only after the last is dropped.
/// A signal mask would not do, since the signal stops all threads if any one takes it.
pub struct Deferred(());

impl Deferred {
    pub fn new() -> Deferred {
        change(|state| state.guards += 1);
        Deferred(())
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        change(|state| state.guards -= 1);
    }
}

/// While it lives, its hook hears of each suspension by SIGTSTP.
pub struct Watch(Hook);

impl Watch {
    /// With no thread to be had, the process stops as it would with no watch.
    pub fn new(hook: impl Fn(bool) + Send + Sync + 'static) -> Option<Watch> {
        let hook: Hook = Arc::new(hook);
        let alive = Arc::downgrade(&hook);
        let look = move || {
            while alive.strong_count() > 0 {
                std::thread::sleep(PERIOD);
                stop_if_asked();
            }
        };
        std::thread::Builder::new().name("leanburn-suspend".into()).spawn(look).ok()?;
        change(|state| state.hooks.push(Arc::clone(&hook)));
        Some(Watch(hook))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        change(|state| state.hooks.retain(|hook| !Arc::ptr_eq(hook, &self.0)));
    }
}

/// Catches the signals while there is a guard or a hook, and carries out a pending stop once there is none.
fn change(edit: impl FnOnce(&mut State)) {
    let mut state = lock(&STATE);
    edit(&mut state);
    let is_needed = state.guards > 0 || !state.hooks.is_empty();
    if is_needed != state.is_caught {
        state.is_caught = catch(is_needed) && is_needed;
        if !is_needed && IS_PENDING.swap(false, SeqCst) {
            stop();
        }
    }
}

fn stop_if_asked() {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = lock(&TURN);
    if !IS_PENDING.load(SeqCst) {
        return;
    }
    // A hook may wait for a thread that takes a guard, so it runs without the lock.
    let hooks = lock(&STATE).hooks.clone();
    hooks.iter().for_each(|hook| hook(true));
    while IS_PENDING.load(SeqCst) {
        let state = lock(&STATE);
        if state.guards == 0
            && IS_PENDING.swap(false, SeqCst)
            && replace(libc::SIGTSTP, handler(), libc::SIG_DFL)
        {
            stop();
            replace(libc::SIGTSTP, libc::SIG_DFL, handler());
        }
        drop(state);
        std::thread::sleep(PERIOD / 100);
    }
    hooks.iter().for_each(|hook| hook(false));
}

fn stop() {
    // SAFETY: `raise` takes a plain number.
    unsafe { libc::raise(libc::SIGTSTP) };
}

/// Installs our handlers or takes them away. Returns whether that was done for SIGTSTP.
fn catch(is_wanted: bool) -> bool {
    let (old, new) =
        if is_wanted { (libc::SIG_DFL, handler()) } else { (handler(), libc::SIG_DFL) };
    let is_done = replace(libc::SIGTSTP, old, new);
    if is_done || !is_wanted {
        replace(libc::SIGCONT, old, new);
    }
    is_done
}

/// A SIGCONT withdraws a stop that has not been carried out yet.
fn handler() -> libc::sighandler_t {
    extern "C" fn note(signal: c_int) {
        IS_PENDING.store(signal == libc::SIGTSTP, SeqCst);
    }
    note as extern "C" fn(c_int) as libc::sighandler_t
}

/// Returns whether the action was `old`. A handler of the program's own is left alone.
fn replace(signal: c_int, old: libc::sighandler_t, new: libc::sighandler_t) -> bool {
    // SAFETY: all zeros is a valid action, and our handler only stores to an atomic.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        let is_old = action.sa_sigaction == old;
        (action.sa_sigaction, action.sa_flags) = (new, libc::SA_RESTART);
        is_old && libc::sigaction(signal, &raw const action, std::ptr::null_mut()) == 0
    }
}
