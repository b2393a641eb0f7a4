//! Ends what a launched command has left running, so that the next run starts on a clean card.

use std::ffi::c_int;
use std::fs;
use std::time::{Duration, Instant};

use super::protocol::TOKEN_VARIABLE;

/// They get this long to end by themselves, and as long again after SIGTERM.
const GRACE: Duration = Duration::from_secs(3);
const POLL_PERIOD: Duration = Duration::from_millis(20);

/// Ends those of the run's processes that are `unwanted`. Returns how many had to be ended.
pub fn end(token: &str, unwanted: impl Fn(i32) -> bool) -> usize {
    let find = || Vec::from_iter(holders(token).into_iter().filter(|&process| unwanted(process)));
    let stubborn = wait_for(&find);
    if !stubborn.is_empty() {
        send(&stubborn, libc::SIGTERM);
        send(&wait_for(&find), libc::SIGKILL);
        wait_for(&find);
    }
    stubborn.len()
}

/// Gives all of them no chance to save anything.
pub fn kill(token: &str) {
    send(&holders(token), libc::SIGKILL);
    wait_for(&|| holders(token));
}

/// Whether the process has a CUDA context, or has inherited one. It serves in a container too, where
/// NVML lists processes under other ids.
pub fn has_gpu_open(process: i32) -> bool {
    let files = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    files.filter_map(|file| fs::read_link(file.path()).ok()).any(|path| *path == *"/dev/nvidia-uvm")
}

fn wait_for(find: &dyn Fn() -> Vec<i32>) -> Vec<i32> {
    let began = Instant::now();
    loop {
        let alive = find();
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
