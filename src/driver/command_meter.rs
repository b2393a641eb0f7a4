//! Measures work that the tuner cannot see into, such as another program.

use crate::data::error::{Error, Result};
use crate::data::record::EnergySource;
use crate::data::settings::PowerControl;
use crate::data::units::{Joules, Usage};
use crate::edge::device::rig::Rig;
use crate::edge::device::selection::Gpu;
use crate::edge::device::{self, Request, Subject, Work};
use crate::edge::events::Events;
use crate::edge::handlers::console;

/// A meter that sets nothing, and prints its warnings.
pub struct CommandMeter {
    rig: Rig,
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
        let rig = device::open(&Request {
            gpu,
            subject: Subject::Command,
            mode: PowerControl::Off,
            seed: (0, 0),
            events: &events,
        })?;
        events.flush();
        Ok(CommandMeter { rig, events })
    }

    /// Returns a few steps of the energy counter after `work` does.
    pub fn measure<T>(&mut self, work: impl FnOnce() -> T) -> (T, Measurement) {
        let rig = &mut self.rig;
        let start = rig.mark(Work::default());
        let result = work();
        let end = rig.mark(Work::default());
        rig.wait_until_settled(&end);
        let (start, end) = (rig.refined(&start), rig.refined(&end));
        rig.warnings.drain(..).for_each(|warning| self.events.warn(warning));
        self.events.flush();
        let device_energy = end.device_energy_since(&start).unwrap_or_default();
        (
            result,
            Measurement {
                usage: end.since(&start),
                source: rig.source_of(end.since(&start)),
                hardware: rig.hardware.name.clone(),
                device_energy,
            },
        )
    }
}
