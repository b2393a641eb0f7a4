//! One physical GPU, as NVML shows it.

use std::sync::{Arc, LazyLock};

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::{Device, Nvml};

use crate::data::units::Watts;

const INSTANT_POWER_FIELD: FieldId = FieldId(186);

pub type NvmlResult<T> = Result<T, NvmlError>;

/// NVML's own unit for limits. They are compared and put back in it, with no rounding.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct Milliwatts(pub u32);

impl From<Milliwatts> for Watts {
    fn from(power: Milliwatts) -> Watts {
        Watts(f64::from(power.0) / 1e3)
    }
}

impl From<Watts> for Milliwatts {
    fn from(power: Watts) -> Milliwatts {
        Milliwatts((power.0 * 1e3).round() as u32)
    }
}

#[derive(Clone, Debug)]
pub struct Card {
    /// In NVML's order, which need not be CUDA's.
    pub index: u32,
    pub uuid: String,
    pub name: String,
    device: Arc<Device<'static>>,
}

/// NVML stays loaded for the life of the process, so that a limit can be put back at its very end.
fn nvml() -> Result<&'static Nvml, String> {
    static NVML: LazyLock<NvmlResult<Nvml>> = LazyLock::new(Nvml::init);
    NVML.as_ref().map_err(|error| match error {
        NvmlError::LibloadingError(_) => "NVIDIA's libnvidia-ml.so.1 was not found".to_owned(),
        error => format!("NVML did not start: {error}"),
    })
}

pub const NO_DRIVER_REMEDY: &str =
    "Install the NVIDIA driver, and in a container pass the GPUs in (`--gpus all`)";

pub fn driver_version() -> Option<String> {
    nvml().ok()?.sys_driver_version().ok()
}

/// Every GPU by NVML's index, each with the reason if it does not answer.
pub fn all() -> Result<Vec<Result<Card, String>>, String> {
    let nvml = nvml()?;
    let count =
        nvml.device_count().map_err(|error| format!("NVML cannot count the GPUs: {error}"))?;
    let open = |index| {
        let device = nvml.device_by_index(index)?;
        let name = device.name().unwrap_or_else(|_| "NVIDIA GPU".to_owned());
        Ok(Card { index, uuid: device.uuid()?, name, device: Arc::new(device) })
    };
    Ok((0..count).map(|index| open(index).map_err(|error: NvmlError| error.to_string())).collect())
}

impl Card {
    pub fn is_split_by_mig(&self) -> bool {
        self.device.mig_mode().is_ok_and(|mode| mode.current != 0)
    }

    /// Millijoules since the driver loaded.
    pub fn energy_counter(&self) -> NvmlResult<u64> {
        self.device.total_energy_consumption()
    }

    pub fn instant_power(&self) -> NvmlResult<Watts> {
        let sample = self.device.field_values_for(&[INSTANT_POWER_FIELD])?.pop();
        let milliwatts = match sample.ok_or(NvmlError::NotSupported)??.value? {
            SampleValue::F64(value) => value,
            SampleValue::U32(value) => f64::from(value),
            SampleValue::U64(value) => value as f64,
            SampleValue::I64(value) => value as f64,
        };
        Ok(Watts(milliwatts / 1e3))
    }

    /// On most recent cards this is a mean over the last second.
    pub fn mean_power(&self) -> NvmlResult<Watts> {
        Ok(Milliwatts(self.device.power_usage()?).into())
    }

    pub fn limit(&self) -> NvmlResult<Milliwatts> {
        self.device.power_management_limit().map(Milliwatts)
    }

    pub fn enforced_limit(&self) -> NvmlResult<Milliwatts> {
        self.device.enforced_power_limit().map(Milliwatts)
    }

    pub fn limit_range(&self) -> NvmlResult<(Milliwatts, Milliwatts)> {
        let range = self.device.power_management_limit_constraints()?;
        Ok((Milliwatts(range.min_limit), Milliwatts(range.max_limit)))
    }

    pub(super) fn set_limit(&self, limit: Milliwatts) -> NvmlResult<()> {
        // The call needs a handle of its own, and indices can shift when a GPU drops out.
        let mut device = self.device.nvml().device_by_index(self.index)?;
        if device.uuid()? != self.uuid {
            device = self.device.nvml().device_by_uuid(self.uuid.as_str())?;
        }
        device.set_power_management_limit(limit.0)
    }

    /// Slowed for heat or by the power supply. Being held at the power limit does not count.
    pub fn is_throttled(&self) -> bool {
        let unwanted = ThrottleReasons::HW_SLOWDOWN
            | ThrottleReasons::SW_THERMAL_SLOWDOWN
            | ThrottleReasons::HW_THERMAL_SLOWDOWN
            | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN;
        self.device.current_throttle_reasons().is_ok_and(|reasons| reasons.intersects(unwanted))
    }

    /// The ids of the processes that compute on it, as the host numbers them.
    pub fn processes(&self) -> Vec<u32> {
        let processes = self.device.running_compute_processes().unwrap_or_default();
        processes.into_iter().map(|process| process.pid).collect()
    }
}

impl std::fmt::Display for Card {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.name, self.uuid)
    }
}
