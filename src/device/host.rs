//! The host's monotonic clock, and the name of its CPU.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use procfs_core::{CpuInfo, FromRead};

use crate::types::units::Seconds;

/// Monotonic time since this was first called.
pub fn now() -> Seconds {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    Seconds(ORIGIN.elapsed().as_secs_f64())
}

/// Zero for a time that is negative.
pub fn duration(time: Seconds) -> Duration {
    Duration::try_from_secs_f64(time.0).unwrap_or_default()
}

pub fn sleep_until(moment: Seconds) {
    std::thread::sleep(duration(moment - now()));
}

/// What the history knows this machine's CPU by.
pub fn cpu_name() -> String {
    let info = CpuInfo::from_file("/proc/cpuinfo").ok();
    info.as_ref().and_then(|info| info.model_name(0)).unwrap_or("CPU").to_owned()
}

/// An id that is the same for all processes under one running kernel.
pub fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}
