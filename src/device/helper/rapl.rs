//! The CPU packages' energy, from the coarse counter that the helper passes on.

use std::sync::{Arc, Mutex};

use super::client::Client;
use super::protocol::{Answer, Request};
use crate::device::counter::CounterSteps;
use crate::device::{Device, Meter, host};
use crate::os::mutex::lock;
use crate::types::reading::{EnergyTotal, Hardware};
use crate::types::record::EnergySource;
use crate::types::units::{Joules, Seconds, Watts};
use crate::types::warning::{Warning, WarningKind};

/// The helper reads the counters this often. Finer readings can leak other users' secrets.
pub const TICK: Seconds = Seconds(0.25);
const LONGEST_SILENCE: Seconds = Seconds(5.0);

pub struct HelperRapl {
    steps: Arc<Mutex<CounterSteps>>,
    top_power: Option<Watts>,
}

impl HelperRapl {
    /// Starts to read the helper's counter, if there is a helper that offers it.
    pub fn start() -> Option<HelperRapl> {
        let (mut client, mut last_tick) = (Client::find()?.ok()?, None);
        let mut poll = move |steps: &Mutex<CounterSteps>| {
            let Ok(Answer::Energy { tick, age_s, energy_j, top_power_w }) =
                client.ask(&Request::Energy {})
            else {
                return None;
            };
            if last_tick.replace(tick) != Some(tick) {
                lock(steps).push(host::now() - Seconds(age_s), Joules(energy_j));
            }
            host::sleep_until(host::now() + TICK * 0.5);
            Some(top_power_w.map(Watts))
        };
        let (steps, began) = (Arc::new(Mutex::new(CounterSteps::default())), host::now());
        let top_power = poll(&steps)?;
        while lock(&steps).recent_power().is_none() {
            poll(&steps).filter(|_| host::now() - began < LONGEST_SILENCE)?;
        }
        let watched = Arc::downgrade(&steps);
        let keep_up = move || while watched.upgrade().and_then(|steps| poll(&steps)).is_some() {};
        std::thread::Builder::new().name("leanburn-rapl".into()).spawn(keep_up).ok()?;
        Some(HelperRapl { steps, top_power })
    }
}

impl Device for HelperRapl {
    fn hardware(&self) -> Hardware {
        Hardware { top_power: self.top_power, ..Hardware::unmetered(host::cpu_name()) }
    }

    fn meter(&self) -> Option<&dyn Meter> {
        Some(self)
    }
}

impl Meter for HelperRapl {
    fn source(&self) -> EnergySource {
        EnergySource::Rapl
    }

    fn now(&self) -> Seconds {
        host::now()
    }

    fn energy_at(&self, at: Seconds) -> Option<Vec<EnergyTotal>> {
        let steps = lock(&self.steps);
        steps.last().filter(|last| at - last.0 < LONGEST_SILENCE)?;
        Some(vec![EnergyTotal::new(steps.energy_at(at)?, 0)])
    }

    fn warnings(&self) -> Vec<Warning> {
        let message = "the helper no longer passes on the CPU's energy, so it is unknown from here on. Ask your administrator to check `leanburn helper`.";
        let is_lost = self.energy_at(self.now()).is_none();
        Vec::from_iter(is_lost.then(|| Warning::new(WarningKind::RaplLost, message)))
    }

    fn lag(&self) -> Seconds {
        TICK * 2.0
    }

    fn wait_until_settled(&self, at: Seconds) {
        host::sleep_until(at + self.lag());
    }
}
