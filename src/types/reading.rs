//! What the devices show at one moment.

use super::record::{Disturbance, EnergySource, WindowRecord};
use super::units::{Joules, Seconds, Usage, Watts};

/// The devices that a run trains on.
#[derive(Clone, Debug)]
pub struct Hardware {
    /// What the history knows them by.
    pub name: String,
    pub devices: usize,
    /// The lowest of their limits at the start. `None` if they have none, or another job moves it.
    pub found_limit: Option<Watts>,
    /// Their limits at the start, summed. `None` where cost is time alone.
    pub top_power: Option<Watts>,
}

impl Hardware {
    /// The name where only time is measured.
    pub const UNMETERED: &str = "unmetered";

    pub fn unmetered(name: impl Into<String>) -> Hardware {
        Hardware { name: name.into(), devices: 1, found_limit: None, top_power: None }
    }
}

/// How far into its steps a loop is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    pub step: usize,
    pub samples: usize,
    /// What the user has counted in the run, such as tokens.
    pub work: u64,
}

impl Position {
    /// What was done between the two.
    pub fn since(self, start: Position) -> Position {
        Position {
            step: self.step.saturating_sub(start.step),
            samples: self.samples.saturating_sub(start.samples),
            work: self.work.saturating_sub(start.work),
        }
    }
}

impl WindowRecord {
    /// What its profiled steps did.
    pub fn done(&self) -> Position {
        Position {
            step: self.profile_steps,
            samples: self.samples.max(1),
            work: self.work.unwrap_or(0),
        }
    }
}

/// One device's energy since some fixed moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EnergyTotal {
    pub energy: Joules,
    /// The number of earlier spans whose energy is unknown.
    pub gaps: usize,
    /// Whether the training is known to have left this device unused so far.
    pub is_unused: bool,
}

impl EnergyTotal {
    pub fn new(energy: Joules, gaps: usize) -> EnergyTotal {
        EnergyTotal { energy, gaps, is_unused: false }
    }

    /// The training's energy since `start`, or `None` if a gap lies between.
    pub fn since(self, start: EnergyTotal) -> Option<Joules> {
        if self.is_unused {
            return Some(Joules(0.0));
        }
        (self.gaps == start.gaps).then(|| Joules((self.energy - start.energy).0.max(0.0)))
    }
}

/// The time and energy at a moment when the devices have no work queued.
#[derive(Clone, Debug)]
pub struct Mark {
    pub time: Seconds,
    /// The same moment on the meter's clock.
    pub meter_time: Seconds,
    /// By device. It is extrapolated until the meter has moved past `meter_time`.
    pub energy: Option<Vec<EnergyTotal>>,
}

impl Mark {
    pub fn since(&self, start: &Mark) -> Usage {
        let energy = self.device_energy_since(start).map(|parts| parts.into_iter().sum());
        Usage { time: self.time - start.time, energy }
    }

    pub fn device_energy_since(&self, start: &Mark) -> Option<Vec<Joules>> {
        let pairs = self.energy.as_ref()?.iter().zip(start.energy.as_ref()?);
        pairs.map(|(end, &start)| end.since(start)).collect()
    }

    /// Raises the energy to that of an earlier mark whose extrapolation overshot, so that
    /// consecutive spans add up to the whole.
    pub fn keep_above(&mut self, earlier: &Mark) {
        let floors = earlier.energy.iter().flatten();
        for (total, floor) in self.energy.iter_mut().flatten().zip(floors) {
            total.energy = Joules(total.energy.0.max(floor.energy.0));
        }
    }
}

/// What works on the devices at present.
#[derive(Clone, Copy, Debug)]
pub struct DeviceState {
    /// The limit in force, where it is known.
    pub limit: Option<Watts>,
    /// The lowest limit that may be set. `None` if none may be.
    pub lowest_limit: Option<Watts>,
    pub source: EnergySource,
    /// There is a meter, and it gives nothing at the moment.
    pub is_meter_away: bool,
    /// How long after a mark its energy stops being an extrapolation.
    pub meter_lag: Seconds,
    /// How long other processes have used the devices, since some fixed moment.
    pub shared_time: Seconds,
    /// False once a measurement has failed.
    pub is_reliable: bool,
}

impl DeviceState {
    pub fn source_of(&self, usage: Usage) -> EnergySource {
        usage.energy.map_or(EnergySource::None, |_| self.source)
    }

    /// Whether `usage` lacks an energy that the meter should have given.
    pub fn has_missed(&self, usage: Usage) -> bool {
        self.source != EnergySource::None && usage.energy.is_none()
    }
}

#[derive(Clone, Debug)]
pub struct Reading {
    pub mark: Mark,
    pub device: DeviceState,
    /// What disturbed the profiled steps that end here, if any do.
    pub disturbance: Option<Disturbance>,
}
