//! A timer, a meter and a power limit as one instrument, which outlives a fault of any of them.

use super::energy_log::Reading;
use super::{Limiter, Meter, NotSet, Timer, Work};
use crate::data::event::Warning;
use crate::data::record::{Disturbance, EnergySource};
use crate::data::units::{Joules, Seconds, Usage, Watts};

/// What the history knows the devices by.
#[derive(Clone, Debug)]
pub struct Hardware {
    pub name: String,
    pub devices: usize,
    /// The limit found on each device: the lowest, if they differ. `None` if there is none, or if
    /// another job is moving it.
    pub found: Option<Watts>,
    /// The limits found, summed. `None` where cost is time alone.
    pub top_power: Option<Watts>,
}

impl Hardware {
    pub fn unmetered(name: impl Into<String>) -> Hardware {
        Hardware { name: name.into(), devices: 1, found: None, top_power: None }
    }
}

/// The readings at one moment, with the device idle.
#[derive(Clone, Debug)]
pub struct Mark {
    pub time: Seconds,
    meter_time: Seconds,
    energy: Option<Vec<Reading>>,
}

impl Mark {
    pub fn since(&self, start: &Mark) -> Usage {
        let energy = self.device_energy_since(start).map(|parts| parts.into_iter().sum());
        Usage { time: self.time - start.time, energy }
    }

    /// Raises the energy to that of an earlier mark whose extrapolation overshot, so that spans
    /// that follow each other add up to the whole.
    pub fn keep_above(&mut self, earlier: &Mark) {
        for (reading, floor) in
            self.energy.iter_mut().flatten().zip(earlier.energy.iter().flatten())
        {
            reading.energy = Joules(reading.energy.0.max(floor.energy.0));
        }
    }

    pub fn device_energy_since(&self, start: &Mark) -> Option<Vec<Joules>> {
        let pairs = self.energy.as_ref()?.iter().zip(start.energy.as_ref()?);
        pairs.map(|(end, &start)| end.since(start)).collect()
    }
}

pub struct Rig {
    pub hardware: Hardware,
    /// Faults since these were last taken.
    pub warnings: Vec<Warning>,
    /// False once a measurement has failed.
    pub is_sound: bool,
    /// Another program trains, and has not said yet that it does. Its limit is left alone till then.
    pub awaits_use: bool,
    /// The GPUs are all that are visible, and nobody has said that they are this job's.
    pub is_guess: bool,
    limiter: Option<Box<dyn Limiter>>,
    timer: Box<dyn Timer>,
    meter: Option<Box<dyn Meter>>,
    limit: Option<Watts>,
}

impl Rig {
    pub fn new(
        hardware: Hardware,
        timer: Box<dyn Timer>,
        meter: Option<Box<dyn Meter>>,
        limiter: Option<Box<dyn Limiter>>,
    ) -> Rig {
        let limit = hardware.found;
        Rig {
            hardware,
            warnings: Vec::new(),
            is_sound: true,
            awaits_use: false,
            is_guess: false,
            limiter,
            timer,
            meter,
            limit,
        }
    }

    pub fn source(&self) -> EnergySource {
        self.meter.as_ref().map_or(EnergySource::None, |meter| meter.source())
    }

    /// The limit in force, where it is known.
    pub fn limit(&self) -> Option<Watts> {
        let is_as_found = self.limiter.as_ref().is_some_and(|limiter| limiter.is_as_found());
        if is_as_found { self.hardware.found } else { self.limit }
    }

    /// The source of the energy in `usage`.
    pub fn source_of(&self, usage: Usage) -> EnergySource {
        usage.energy.map_or(EnergySource::None, |_| self.source())
    }

    /// Whether `usage` lacks an energy that the meter should have given.
    pub fn has_missed(&self, usage: Usage) -> bool {
        self.meter.is_some() && usage.energy.is_none()
    }

    /// Whether the meter gives nothing at present.
    pub fn is_meter_away(&self) -> bool {
        self.meter.as_ref().is_some_and(|meter| meter.energy_at(meter.now()).is_none())
    }

    /// The lowest limit that may be set, or `None` if none may be.
    pub fn lowest_limit(&self) -> Option<Watts> {
        self.limiter.as_ref().map(|limiter| limiter.lowest())
    }

    pub fn meter_lag(&self) -> Seconds {
        self.meter.as_ref().map_or(Seconds(0.0), |meter| meter.lag())
    }

    pub fn mark(&mut self, done: Work) -> Mark {
        let (time, fault) = self.timer.mark(done);
        if let Some(warning) = fault {
            self.is_sound = false;
            self.warnings.push(warning);
        }
        let meter_time = self.meter.as_ref().map_or(time, |meter| meter.mark());
        self.warnings.extend(self.meter.iter().flat_map(|meter| meter.warnings()));
        Mark { time, meter_time, energy: self.energy_at(meter_time) }
    }

    /// The usage from `start` until now by the meter's clock, with no wait for the device.
    pub fn peek_since(&self, start: &Mark) -> Usage {
        let meter_time = self.meter.as_ref().map_or(start.meter_time, |meter| meter.now());
        Mark {
            time: start.time + (meter_time - start.meter_time),
            meter_time,
            energy: self.energy_at(meter_time),
        }
        .since(start)
    }

    /// The same mark, with what the meter has learnt about that moment since.
    pub fn refined(&self, mark: &Mark) -> Mark {
        Mark { energy: self.energy_at(mark.meter_time), ..*mark }
    }

    /// Fills in a mark that was made while the meter was away, if the meter has caught up.
    pub fn fill_in(&self, mark: &mut Mark) {
        if mark.energy.is_none() {
            *mark = self.refined(mark);
        }
    }

    pub fn disturbance_since(&self, start: &Mark) -> Option<Disturbance> {
        self.meter.as_ref()?.disturbance(start.meter_time)
    }

    /// Sets the limit, within the range allowed. Returns whether it is now in force.
    pub fn set_limit(&mut self, limit: Watts) -> bool {
        if let (Some(limiter), Some(found)) = (&mut self.limiter, self.hardware.found) {
            let allowed = Watts(limit.0.max(limiter.lowest().0).min(found.0));
            match limiter.set(allowed) {
                Ok(()) => self.limit = Some(allowed),
                Err(NotSet::ForNow(warning)) => {
                    self.limit = None;
                    self.warnings.push(warning);
                }
                Err(NotSet::ForGood(warning)) => self.give_up_control(warning),
            }
        }
        self.limit() == Some(limit)
    }

    /// Takes a script's word for how many GPUs it trains on.
    pub fn confirm_use(&mut self, gpus_of_a_rank: usize, ranks: usize) {
        self.meter.iter().for_each(|meter| meter.expect_children(ranks));
        let is_unconfirmed = self.is_guess && gpus_of_a_rank * ranks < self.hardware.devices;
        if std::mem::take(&mut self.awaits_use) && is_unconfirmed && self.limiter.is_some() {
            let message = "the power limit is not tuned: the script is not known to use every \
                           visible GPU. Name its GPUs with `--gpu` or CUDA_VISIBLE_DEVICES. \
                           Measuring goes on.";
            self.give_up_control(Warning::new("unconfirmed_gpu", message));
        }
    }

    /// Waits for the meter to pass `mark`. Never for use while training.
    pub fn wait_until_settled(&self, mark: &Mark) {
        self.meter.iter().for_each(|meter| meter.wait_until_settled(mark.meter_time));
    }

    fn energy_at(&self, at: Seconds) -> Option<Vec<Reading>> {
        self.meter.as_ref()?.energy_at(at)
    }

    /// Puts back the limit found, for good.
    pub fn give_up_control(&mut self, warning: Warning) {
        self.warnings.push(warning);
        let Some(limiter) = self.limiter.take() else { return };
        let is_overridden = limiter.is_overridden();
        self.limit = self.hardware.found.filter(|_| !is_overridden);
        self.is_sound &= !is_overridden;
    }
}
