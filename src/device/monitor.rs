//! Takes readings from a device and sets its limit, and outlives any fault of either.

use super::interface::{Device, NotSet, Work};
use super::node_reports::NodeUsage;
use super::nodes;
use super::request::Warn;
use super::training_device::TrainingDevice;
use crate::types::reading::{DeviceState, EnergyTotal, Hardware, Mark};
use crate::types::record::{Disturbance, EnergySource};
use crate::types::units::{Seconds, Watts};
use crate::types::warning::{Warning, WarningKind};

pub struct Monitor {
    pub hardware: Hardware,
    /// False once a measurement has failed.
    pub is_reliable: bool,
    device: Box<dyn Device>,
    /// The framework's own queues, which are flushed before the device is waited for.
    framework: Vec<TrainingDevice>,
    /// The GPUs are all that are visible, and nobody has said that the script trains on them.
    is_guess: bool,
    control: Control,
    /// As last set. `None` if it is unknown.
    limit: Option<Watts>,
    /// While the training is suspended: the limit that is to return afterwards, if it was lowered.
    suspended: Option<Option<Watts>>,
    /// The last mark's time, on the device's clock and on the meter's.
    last_mark: (Seconds, Seconds),
    warn: Warn,
}

#[derive(Clone, Copy, PartialEq)]
enum Control {
    Ours,
    GivenUp,
    /// Someone else has set a limit, so ours says nothing of it.
    Overridden,
}

impl Monitor {
    pub fn new(
        device: Box<dyn Device>,
        framework: Vec<TrainingDevice>,
        is_guess: bool,
        warn: Warn,
    ) -> Monitor {
        let hardware = device.hardware();
        let control =
            if device.lowest_limit().is_some() { Control::Ours } else { Control::GivenUp };
        let (limit, last_mark) = (hardware.found_limit, Default::default());
        Monitor {
            hardware,
            is_reliable: true,
            device,
            framework,
            is_guess,
            control,
            limit,
            suspended: None,
            last_mark,
            warn,
        }
    }

    pub fn state(&self) -> DeviceState {
        let meter = self.device.meter();
        let is_as_found = self.control != Control::Overridden && self.device.is_as_found();
        DeviceState {
            limit: if is_as_found { self.hardware.found_limit } else { self.limit },
            lowest_limit: self.device.lowest_limit().filter(|_| self.control == Control::Ours),
            source: meter.map_or(EnergySource::None, |meter| meter.source()),
            is_meter_away: meter.is_some_and(|meter| meter.energy_at(meter.now()).is_none()),
            meter_lag: meter.map_or(Seconds(0.0), |meter| meter.lag()),
            shared_time: meter.map_or(Seconds(0.0), |meter| meter.shared_time()),
            is_reliable: self.is_reliable,
        }
    }

    /// Waits for the queued work, and if `is_final`, a moment for the meter's latest value.
    pub fn mark(&mut self, done: Work, is_final: bool) -> Mark {
        let unflushed =
            self.framework.iter().fold(None, |fault, device| device.wait().err().or(fault));
        let (time, fault) = self.device.wait(done);
        if let Some(warning) = fault.or(unflushed) {
            self.is_reliable = false;
            (self.warn)(warning);
        }
        let meter = self.device.meter();
        let meter_time = meter.map_or(time, |meter| meter.mark(is_final));
        meter.iter().flat_map(|meter| meter.warnings()).for_each(&*self.warn);
        self.last_mark = (time, meter_time);
        Mark { time, meter_time, energy: self.energy_at(meter_time) }
    }

    /// A mark that does not wait, and so may leave out queued work.
    pub fn peek(&self) -> Mark {
        let meter_time = self.device.meter().map_or_else(super::host::now, |meter| meter.now());
        let time = self.last_mark.0 + (meter_time - self.last_mark.1).max(Seconds(0.0));
        Mark { time, meter_time, energy: self.energy_at(meter_time) }
    }

    pub fn energy_at(&self, at: Seconds) -> Option<Vec<EnergyTotal>> {
        self.device.meter()?.energy_at(at)
    }

    /// Waits for the meter to pass `mark`. Never for use while training.
    pub fn wait_until_settled(&self, mark: &Mark) {
        self.device.meter().iter().for_each(|meter| meter.wait_until_settled(mark.meter_time));
    }

    /// What has disturbed the devices since a moment on the meter's clock.
    pub fn disturbance_since(&self, since: Seconds) -> Option<Disturbance> {
        self.device.meter()?.disturbance(since)
    }

    /// The ids of the processes that hold memory on the devices.
    pub fn processes(&self) -> Vec<u32> {
        self.device.meter().map(|meter| meter.processes()).unwrap_or_default()
    }

    /// The limit is kept between the lowest allowed and the one found.
    pub fn set_limit(&mut self, limit: Watts) {
        let range = self.device.lowest_limit().zip(self.hardware.found_limit);
        let Some((lowest, found)) = range.filter(|_| self.control == Control::Ours) else { return };
        let allowed = Watts(limit.0.max(lowest.0).min(found.0));
        if let Some(later) = &mut self.suspended {
            return *later = Some(allowed);
        }
        let outcome = self.device.set_limit(allowed);
        self.note(allowed, outcome);
    }

    /// Gives the limit back while the training is suspended, since another job may get the GPUs meanwhile.
    pub fn set_suspended(&mut self, is_suspended: bool) {
        if is_suspended && self.suspended.is_none() {
            let lowered = self.lowered_limit();
            self.restore_limit();
            self.suspended = Some(lowered);
        } else if let Some(Some(limit)) = self.suspended.take_if(|_| !is_suspended) {
            self.set_limit(limit);
        }
    }

    pub fn restore_limit(&mut self) {
        self.suspended.iter_mut().for_each(|later| *later = None);
        if let Some(found) = self.hardware.found_limit.filter(|_| self.control == Control::Ours) {
            let outcome = self.device.restore_limit();
            self.note(found, outcome);
        }
    }

    /// Puts back the limit found, for good.
    pub fn give_up_control(&mut self) {
        if std::mem::replace(&mut self.control, Control::GivenUp) == Control::Ours {
            self.limit = None;
            if let Err(NotSet::ForNow(warning) | NotSet::ForGood(warning)) =
                self.device.restore_limit()
            {
                (self.warn)(warning);
            }
        }
    }

    /// Takes a script's word for how many GPUs it trains on.
    pub fn confirm_use(&mut self, gpus_of_a_rank: usize, ranks: usize) {
        self.device.meter().iter().for_each(|meter| meter.expect_children(ranks));
        let is_unconfirmed = gpus_of_a_rank * ranks < self.hardware.devices;
        if std::mem::take(&mut self.is_guess) && is_unconfirmed && self.control == Control::Ours {
            let message = "the power limit is not tuned: the script is not known to use every \
                           visible GPU. Name its GPUs with `--gpu` or CUDA_VISIBLE_DEVICES. \
                           Measuring goes on.";
            (self.warn)(Warning::new(WarningKind::UnconfirmedGpu, message));
            self.give_up_control();
        }
    }

    pub fn expect_process(&self, id: u32) {
        self.device.meter().iter().for_each(|meter| meter.expect_process(id));
    }

    /// The number of the devices that are not known to be unused at `mark`, and their share of the top power.
    pub fn in_use(&self, mark: &Mark) -> (usize, Option<Watts>) {
        let unused = mark.energy.iter().flatten().filter(|total| total.is_unused).count();
        let (all, used) =
            (self.hardware.devices.max(1), self.hardware.devices.saturating_sub(unused));
        (used, self.hardware.top_power.map(|power| power * (used as f64 / all as f64)))
    }

    /// The limit that the other nodes are to have. `None` is the one that each has found.
    pub fn lowered_limit(&self) -> Option<Watts> {
        self.state().limit.filter(|&limit| {
            self.control == Control::Ours && Some(limit) != self.hardware.found_limit
        })
    }

    pub fn hear(&mut self, news: &NodeUsage) {
        self.device.hear(news);
    }

    /// Stops setting the limit, since another node cannot.
    pub fn give_up_for_another_node(&mut self) {
        if self.control == Control::Ours {
            (self.warn)(nodes::not_set());
            self.give_up_control();
        }
    }

    fn note(&mut self, limit: Watts, outcome: Result<(), NotSet>) {
        self.limit = outcome.is_ok().then_some(limit);
        match outcome {
            Ok(()) => {}
            Err(NotSet::ForNow(warning)) => (self.warn)(warning),
            Err(NotSet::ForGood(warning)) => {
                (self.warn)(warning);
                self.give_up_control();
            }
            Err(NotSet::Overridden(warning)) => {
                (self.warn)(warning);
                self.give_up_control();
                (self.control, self.is_reliable) = (Control::Overridden, false);
            }
        }
    }
}
