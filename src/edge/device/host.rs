//! Timing by the host's monotonic clock.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::training_device::TrainingDevice;
use super::{Timer, Work};
use crate::data::event::Warning;
use crate::data::units::Seconds;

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

pub struct HostTimer {
    pub devices: Vec<TrainingDevice>,
}

impl Timer for HostTimer {
    fn mark(&mut self, _done: Work) -> (Seconds, Option<Warning>) {
        let fault = self.devices.iter().fold(None, |fault, device| device.wait().err().or(fault));
        (now(), fault)
    }
}

/// What the history knows this machine's CPU by.
pub fn cpu_name() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    model.map_or("CPU", |(_, name)| name.trim()).to_owned()
}
