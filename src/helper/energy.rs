//! The CPU's energy, at ticks that no caller can move and in whole joules.

use std::sync::{Arc, Mutex};

use crate::device::helper::protocol::Answer;
use crate::device::helper::rapl::TICK;
use crate::device::rapl::RaplMeter;
use crate::device::{Device, Meter, host};
use crate::os::mutex::lock;
use crate::types::error::{Error, Result};
use crate::types::units::{Joules, Seconds, Watts};

#[derive(Default)]
pub struct Energy {
    ticks: u64,
    /// `None` while the counters fail.
    latest: Option<(Seconds, Joules)>,
    top_power: Option<Watts>,
}

impl Energy {
    pub fn start() -> Result<Arc<Mutex<Energy>>> {
        let meter = RaplMeter::start()
            .map_err(|cause| Error::device(format!("{cause}. Leave --rapl out.")))?;
        let shared = Arc::new(Mutex::new(Energy {
            top_power: meter.hardware().top_power,
            ..Energy::default()
        }));
        let (energy, mut gaps) = (Arc::clone(&shared), 0);
        let mut tick = move || {
            let (now, mut energy) = (meter.now(), lock(&energy));
            let totals = meter.energy_at(now);
            let all_gaps = totals.iter().flatten().map(|total| total.gaps).sum();
            let is_whole = std::mem::replace(&mut gaps, all_gaps) == all_gaps;
            let sum = totals
                .filter(|_| is_whole)
                .map(|totals| totals.iter().map(|total| total.energy).sum());
            (energy.latest, energy.ticks) = (sum.map(|sum| (now, sum)), energy.ticks + 1);
            now
        };
        tick();
        let keep_up = move || loop {
            host::sleep_until(tick() + TICK);
        };
        std::thread::Builder::new()
            .spawn::<_, ()>(keep_up)
            .map_err(|error| Error::device(format!("there is no thread for RAPL: {error}.")))?;
        Ok(shared)
    }

    pub fn answer(&self) -> Option<Answer> {
        self.latest.map(|(at, energy)| Answer::Energy {
            tick: self.ticks,
            age_s: (host::now() - at).0,
            energy_j: energy.0.round(),
            top_power_w: self.top_power.map(|power| power.0),
        })
    }
}
