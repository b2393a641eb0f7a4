//! Ends what a launched command has left running, so that the next run starts on a clean card.

use std::ffi::c_int;
use std::fs;
use std::time::{Duration, Instant};

use super::protocol::TOKEN_VARIABLE;

/// They get this long to end by themselves, as an upload would, and as long again after SIGTERM.
const GRACE: Duration = Duration::from_secs(3);
const POLL_PERIOD: Duration = Duration::from_millis(20);

/// Returns how many had to be ended.
pub fn end(token: &str) -> usize {
    let stubborn = wait_for(token);
    if !stubborn.is_empty() {
        send(&stubborn, libc::SIGTERM);
        wait_for(token);
        kill(token);
    }
    stubborn.len()
}

/// Gives them no chance to save anything.
pub fn kill(token: &str) {
    send(&holders(token), libc::SIGKILL);
    wait_for(token);
}

fn wait_for(token: &str) -> Vec<i32> {
    let began = Instant::now();
    loop {
        let alive = holders(token);
        if alive.is_empty() || began.elapsed() > GRACE {
            return alive;
        }
        std::thread::sleep(POLL_PERIOD);
    }
}

/// The processes that inherited the run's token. It finds those that left the process group too.
fn holders(token: &str) -> Vec<i32> {
    let entry = format!("{TOKEN_VARIABLE}={token}");
    let holds = |process: &i32| {
        fs::read(format!("/proc/{process}/environ"))
            .is_ok_and(|all| all.split(|&byte| byte == 0).any(|one| one == entry.as_bytes()))
    };
    let names = fs::read_dir("/proc").into_iter().flatten().flatten();
    names.filter_map(|name| name.file_name().to_str()?.parse().ok()).filter(holds).collect()
}

fn send(processes: &[i32], signal: c_int) {
    for &process in processes {
        // SAFETY: `kill` touches no memory, and each id is a positive one from /proc.
        unsafe { libc::kill(process, signal) };
    }
}
