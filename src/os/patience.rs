//! Waiting for another thread, for a bounded time.

use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

const SLICE: Duration = Duration::from_millis(100);
/// A thread that computes for this much of a slice does not hang.
const LEAST_WORK: Duration = Duration::from_millis(10);
/// Even such a thread is given up after this long.
const LONGEST_WORK: Duration = Duration::from_secs(120);

/// Receives a value, or gives `None` after `patience`. The time is counted in slices, so that a
/// suspension of the whole process does not use it up.
pub fn receive<T>(receiver: &Receiver<T>, patience: Duration) -> Option<T> {
    let slices = patience.as_millis().div_ceil(SLICE.as_millis());
    let mut attempts = (0..slices).map(|_| receiver.recv_timeout(SLICE));
    attempts.find(|attempt| !matches!(attempt, Err(RecvTimeoutError::Timeout)))?.ok()
}

/// The same, but time in which the `sender` computes uses up no patience, since its work may be large.
pub fn receive_from<T>(
    sender: &JoinHandle<()>,
    receiver: &Receiver<T>,
    patience: Duration,
) -> Option<T> {
    let (mut idle, mut computed) = (Duration::ZERO, cpu_time(sender));
    for _ in 0..(patience + LONGEST_WORK).as_millis() / SLICE.as_millis() {
        match receiver.recv_timeout(SLICE) {
            Err(RecvTimeoutError::Timeout) => {}
            attempt => return attempt.ok(),
        }
        let before = std::mem::replace(&mut computed, cpu_time(sender));
        idle += if computed < before + LEAST_WORK { SLICE } else { Duration::ZERO };
        if idle >= patience {
            break;
        }
    }
    None
}

/// It is zero for a thread that has ended.
fn cpu_time(thread: &JoinHandle<()>) -> Duration {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the handle keeps the thread from being joined or detached, and both pointers are to locals.
    unsafe {
        if libc::pthread_getcpuclockid(thread.as_pthread_t(), &mut clock) == 0 {
            libc::clock_gettime(clock, &mut time);
        }
    }
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[test]
    fn a_thread_that_computes_is_waited_for_and_one_that_hangs_is_not() {
        let answer = |work: fn()| {
            let (sender, receiver) = std::sync::mpsc::channel();
            let thread = std::thread::spawn(move || {
                let began = Instant::now();
                while began.elapsed() < 20 * SLICE {
                    work();
                }
                let _ = sender.send(());
            });
            receive_from(&thread, &receiver, 10 * SLICE)
        };
        assert_eq!(answer(std::hint::spin_loop), Some(()));
        assert_eq!(answer(|| std::thread::sleep(SLICE)), None);
    }
}
