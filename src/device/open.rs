//! Opens the devices that a request calls for.

use super::helper::rapl::HelperRapl;
use super::interface::Device;
use super::monitor::Monitor;
use super::nodes::Nodes;
use super::nvidia::{self, visible};
use super::rapl::RaplMeter;
use super::request::{Request, Subject};
use super::selection::Gpu;
use super::{host, simulated};
use crate::decisions::seeds::{self, Purpose};
use crate::types::error::{Error, Result};
use crate::types::options::PowerControl;
use crate::types::reading::Hardware;
use crate::types::warning::{Warning, WarningKind};

pub const CONTROL_VARIABLE: &str = "LEANBURN_POWER_CONTROL";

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

pub fn open(request: &Request) -> Result<Monitor> {
    let device = match request.gpu {
        Gpu::Simulated(gpu) => {
            gpu.check()?;
            let random = seeds::stream(request.seed.0, Purpose::Simulation, request.seed.1);
            simulated::open(gpu, random, request.mode != PowerControl::Off)
        }
        _ => match (nvidia::open(request)?.unwrap_or_else(|| cpu(request)), request.subject) {
            (local, Subject::Script(others @ [_, ..])) => {
                Box::new(Nodes::new(local, others, &request.warn))
            }
            (local, _) => local,
        },
    };
    let (framework, is_script) = match request.subject {
        Subject::Training(devices) => (devices.to_vec(), false),
        subject => (Vec::new(), matches!(subject, Subject::Script(_))),
    };
    let is_unnamed = *request.gpu == Gpu::Auto && std::env::var_os(visible::VARIABLE).is_none();
    Ok(Monitor::new(device, framework, is_script && is_unnamed, request.warn.clone()))
}

/// The error gives the cause and the remedy.
pub fn cpu_meter() -> Result<Box<dyn Device>, String> {
    match RaplMeter::start() {
        Ok(meter) => Ok(Box::new(meter)),
        Err(cause) => Ok(Box::new(HelperRapl::start().ok_or(cause)?)),
    }
}

fn cpu(request: &Request) -> Box<dyn Device> {
    match cpu_meter() {
        Ok(meter) => meter,
        Err(cause) => {
            let message = format!(
                "only time is measured: no GPU is in use, and {cause}. `--gpu none` asks for time \
                 alone."
            );
            (request.warn)(Warning::new(WarningKind::NoEnergy, message));
            Box::new(Hardware::unmetered(host::cpu_name()))
        }
    }
}
