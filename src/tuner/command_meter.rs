//! Measures work that the tuner cannot see into, such as another program.

use std::sync::Arc;

use crate::device::monitor::Monitor;
use crate::device::selection::Gpu;
use crate::device::{self, Request, Subject, Work};
use crate::events::Events;
use crate::events::console;
use crate::types::error::{Error, Result};
use crate::types::options::PowerControl;
use crate::types::record::EnergySource;
use crate::types::units::{Joules, Usage};

/// A meter that sets nothing, and prints its warnings.
pub struct CommandMeter {
    monitor: Monitor,
    events: Events,
}

/// What some work took.
pub struct Measurement {
    /// Its time and energy.
    pub usage: Usage,
    pub(crate) source: EnergySource,
    pub(crate) hardware: String,
    pub(crate) device_energy: Vec<Joules>,
}

impl CommandMeter {
    /// `Gpu::Auto` is every visible GPU, or else the CPU.
    pub fn open(gpu: &Gpu) -> Result<CommandMeter> {
        if matches!(gpu, Gpu::Simulated(_)) {
            return Err(Error::input(
                "the simulated GPU cannot see another program's work. Use --gpu auto, none or an \
                 ID.",
            ));
        }
        let events = console::warnings();
        let bus = events.clone();
        let monitor = device::open(&Request {
            gpu,
            subject: Subject::Command,
            mode: PowerControl::Off,
            seed: (0, 0),
            warn: Arc::new(move |warning| bus.warn(warning)),
        })?;
        events.flush();
        Ok(CommandMeter { monitor, events })
    }

    /// Returns a few steps of the energy counter after `work` does.
    pub fn measure<T>(&mut self, work: impl FnOnce() -> T) -> (T, Measurement) {
        let monitor = &mut self.monitor;
        let mut start = monitor.mark(Work::default(), true);
        let result = work();
        let mut end = monitor.mark(Work::default(), true);
        monitor.wait_until_settled(&end);
        (start.energy, end.energy) =
            (monitor.energy_at(start.meter_time), monitor.energy_at(end.meter_time));
        self.events.flush();
        let device_energy = end.device_energy_since(&start).unwrap_or_default();
        (
            result,
            Measurement {
                usage: end.since(&start),
                source: monitor.state().source_of(end.since(&start)),
                hardware: monitor.hardware.name.clone(),
                device_energy,
            },
        )
    }
}
