//! Builds the rig that a request calls for.

use super::host::HostTimer;
use super::rig::{Hardware, Rig};
use super::selection::Gpu;
use super::simulated;
use super::training_device::TrainingDevice;
use crate::data::error::{Error, Result};
use crate::data::settings::PowerControl;
use crate::decide::seeds::{self, Purpose};

const CONTROL_VARIABLE: &str = "LEANBURN_POWER_CONTROL";

pub struct Request<'a> {
    pub gpu: &'a Gpu,
    pub devices: &'a [TrainingDevice],
    pub mode: PowerControl,
    /// The job's seed, and a number that differs from one recurrence to the next.
    pub seed: (u64, u64),
}

/// The stricter of `wanted` and what the environment allows.
pub fn allowed_control(wanted: PowerControl) -> Result<PowerControl> {
    let Some(text) = std::env::var_os(CONTROL_VARIABLE).filter(|text| !text.is_empty()) else {
        return Ok(wanted);
    };
    // A mistyped "off" must not leave the limit open to change.
    let allowed = text
        .to_string_lossy()
        .parse()
        .map_err(|error| Error::input(format!("{CONTROL_VARIABLE}: {error}")))?;
    Ok(if wanted == PowerControl::Off || allowed == PowerControl::Tune { wanted } else { allowed })
}

pub fn open(request: &Request) -> Result<Rig> {
    let timer = Box::new(HostTimer { devices: request.devices.to_vec() });
    match request.gpu {
        Gpu::Simulated(gpu) => {
            gpu.check()?;
            let random = seeds::stream(request.seed.0, Purpose::Simulation, request.seed.1);
            Ok(simulated::rig(gpu, random, request.mode != PowerControl::Off))
        }
        _ => Ok(Rig::new(Hardware::unmetered("unmetered"), timer, None, None)),
    }
}
