//! One physical GPU, as NVML shows it. Every call goes through the watchdog.

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enums::device::{DeviceArchitecture, SampleValue};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::{Device, Nvml};

use super::fault::{self, Fault, Kind};
use super::watchdog::{self, Lane};
use crate::device::training_device::PciAddress;
use crate::os::mutex::lock;
use crate::types::units::{Seconds, Watts};

const INSTANT_POWER_FIELD: FieldId = FieldId(186);
/// A card may round a limit to whole watts.
pub const ROUNDING: u32 = 1000;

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
    opened: Arc<Opened>,
}

/// A handle, with the library that it belongs to.
#[derive(Debug)]
struct Opened {
    /// It stands first, so that it is dropped before the library.
    device: Device<'static>,
    _nvml: Arc<Nvml>,
}

/// Every GPU by NVML's index, each with the fault if it does not answer.
pub type Cards = Result<Vec<Result<Card, Fault>>, Fault>;

/// NVML while any card is in use. It shuts down with the last one.
static NVML: Mutex<Weak<Nvml>> = Mutex::new(Weak::new());
/// Keeps it loaded for the life of the process, so that a limit can be put back at its very end.
static KEPT: OnceLock<Arc<Nvml>> = OnceLock::new();

fn nvml() -> Result<Arc<Nvml>, Fault> {
    if let Some(nvml) = lock(&NVML).upgrade() {
        return Ok(nvml);
    }
    let started =
        Arc::new(Nvml::init().map_err(|error| Fault::from(error).of("NVML did not start"))?);
    *lock(&NVML) = Arc::downgrade(&started);
    Ok(started)
}

pub fn driver_version() -> Option<String> {
    watchdog::call(Lane::Queries, || KEPT.get()?.sys_driver_version().ok())?
}

/// Lists the GPUs, and keeps NVML loaded. It waits a few seconds for a driver that fails in a way that may pass.
pub fn all() -> Cards {
    listed(true)
}

/// Lists the GPUs for a service. NVML is let go with the last of them, since it blocks a reset while it is open.
pub fn all_for_now() -> Cards {
    listed(false)
}

fn listed(keeps_nvml: bool) -> Cards {
    let mut cards = Ok(Vec::new());
    let _ = fault::retry(fault::PATIENCE_AT_START, || {
        let silent = || Err(Fault::from(NvmlError::Timeout).of("NVML did not start"));
        cards = watchdog::call(Lane::NvmlStart, move || list(keeps_nvml)).unwrap_or_else(silent);
        match cards.as_deref() {
            Err(fault) => Err(fault.clone()),
            // One dead card among live ones is no reason to hold up every job on the machine.
            Ok(all @ [Err(fault), ..]) if all.iter().all(Result::is_err) => Err(fault.clone()),
            Ok(_) => Ok(()),
        }
    });
    cards
}

fn list(keeps_nvml: bool) -> Cards {
    let shared = nvml()?;
    if keeps_nvml {
        KEPT.get_or_init(|| Arc::clone(&shared));
    }
    // SAFETY: only the handles below borrow it. Each is kept in an `Opened`, which holds the `Arc` for longer and
    // lends the handle only for a call.
    let nvml: &'static Nvml = unsafe { &*Arc::as_ptr(&shared) };
    let count =
        nvml.device_count().map_err(|error| Fault::from(error).of("NVML cannot count the GPUs"))?;
    let open = |index| {
        let device = nvml.device_by_index(index)?;
        let name = match device.name().map_err(Fault::from) {
            Err(fault) if fault.kind == Kind::Unsupported => "NVIDIA GPU".to_owned(),
            name => name?,
        };
        Ok(Card {
            index,
            uuid: device.uuid()?,
            name,
            opened: Arc::new(Opened { device, _nvml: Arc::clone(&shared) }),
        })
    };
    Ok((0..count).map(open).collect())
}

impl Card {
    pub fn is_split_by_mig(&self) -> bool {
        self.query(|device| device.mig_mode()).is_ok_and(|mode| mode.current != 0)
    }

    pub fn pci_address(&self) -> Option<PciAddress> {
        let info = self.query(|device| device.pci_info()).ok()?;
        Some(PciAddress { domain: info.domain, bus: info.bus, device: info.device })
    }

    /// Millijoules since the driver loaded.
    pub fn energy_counter(&self) -> NvmlResult<u64> {
        self.query(|device| device.total_energy_consumption())
    }

    pub fn instant_power(&self) -> NvmlResult<Watts> {
        let sample = self.query(|device| device.field_values_for(&[INSTANT_POWER_FIELD]))?.pop();
        let milliwatts = match sample.ok_or(NvmlError::NotSupported)??.value? {
            SampleValue::F64(value) => value,
            SampleValue::U32(value) => f64::from(value),
            SampleValue::U64(value) => value as f64,
            SampleValue::I64(value) => value as f64,
        };
        Ok(Watts(milliwatts / 1e3))
    }

    /// The time over which [`Card::mean_power`] is a mean: a second since Ampere, but for the A100.
    pub fn averaging_time(&self) -> Seconds {
        use DeviceArchitecture::{Kepler, Maxwell, Pascal, Turing, Volta};
        let is_averaged = match self.query(|device| device.architecture()) {
            Ok(Kepler | Maxwell | Pascal | Volta | Turing) => false,
            Ok(_) | Err(NvmlError::UnexpectedVariant(_)) => !self.name.contains("A100"),
            Err(_) => false,
        };
        Seconds(if is_averaged { 1.0 } else { 0.0 })
    }

    pub fn mean_power(&self) -> NvmlResult<Watts> {
        Ok(Milliwatts(self.query(|device| device.power_usage())?).into())
    }

    pub fn limit(&self) -> NvmlResult<Milliwatts> {
        self.call(Lane::Limit(self.index), |device| device.power_management_limit()).map(Milliwatts)
    }

    pub fn enforced_limit(&self) -> NvmlResult<Milliwatts> {
        self.query(|device| device.enforced_power_limit()).map(Milliwatts)
    }

    /// A cap from outside NVML, such as the chassis's, if one holds the card below its limit.
    pub fn outside_cap(&self) -> Option<Milliwatts> {
        let (limit, enforced) = (self.limit().ok()?, self.enforced_limit().ok()?);
        (enforced.0 > 0 && enforced.0.saturating_add(ROUNDING) <= limit.0).then_some(enforced)
    }

    pub fn limit_range(&self) -> NvmlResult<(Milliwatts, Milliwatts)> {
        let range = self.query(|device| device.power_management_limit_constraints())?;
        Ok((Milliwatts(range.min_limit), Milliwatts(range.max_limit)))
    }

    pub(super) fn set_limit(&self, limit: Milliwatts) -> NvmlResult<()> {
        let (index, uuid) = (self.index, self.uuid.clone());
        self.call(Lane::Limit(index), move |shared| {
            // The call needs a handle of its own, and indices can shift when a GPU drops out.
            let mut device = shared.nvml().device_by_index(index)?;
            if device.uuid()? != uuid {
                device = shared.nvml().device_by_uuid(uuid.as_str())?;
            }
            device.set_power_management_limit(limit.0)
        })
    }

    /// Slowed for heat or by the power supply. Being held at the power limit does not count.
    pub fn is_throttled(&self) -> bool {
        let unwanted = ThrottleReasons::HW_SLOWDOWN
            | ThrottleReasons::SW_THERMAL_SLOWDOWN
            | ThrottleReasons::HW_THERMAL_SLOWDOWN
            | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN;
        self.query(|device| device.current_throttle_reasons())
            .is_ok_and(|reasons| reasons.intersects(unwanted))
    }

    /// The ids of the processes that compute on it, as the host numbers them.
    pub fn processes(&self) -> Vec<u32> {
        let processes = self.query(|device| {
            device.running_compute_processes().or_else(|_| device.running_compute_processes_v2())
        });
        processes.unwrap_or_default().into_iter().map(|process| process.pid).collect()
    }

    /// The ids of those that have run a kernel in the last two seconds. `None` if the driver cannot tell.
    pub fn busy_processes(&self) -> Option<Vec<u32>> {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).ok()?;
        let since = now.saturating_sub(Duration::from_secs(2)).as_micros() as u64;
        match self.query(move |device| device.process_utilization_stats(since)) {
            Ok(samples) => Some(
                samples
                    .iter()
                    .filter(|sample| sample.sm_util > 0)
                    .map(|sample| sample.pid)
                    .collect(),
            ),
            Err(NvmlError::NotFound) => Some(Vec::new()),
            Err(_) => None,
        }
    }

    pub fn is_mps_server(&self, process: u32) -> bool {
        self.query(move |device| device.nvml().sys_process_name(process, 256))
            .is_ok_and(|name| name.ends_with("nvidia-cuda-mps-server"))
    }

    /// The ids of those that draw on it, as one that uses Vulkan may.
    pub fn drawing_processes(&self) -> Vec<u32> {
        let processes = self.query(|device| {
            device.running_graphics_processes().or_else(|_| device.running_graphics_processes_v2())
        });
        processes.unwrap_or_default().into_iter().map(|process| process.pid).collect()
    }

    fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Device) -> NvmlResult<T> + Send + 'static,
    ) -> NvmlResult<T> {
        self.call(Lane::Queries, query)
    }

    fn call<T: Send + 'static>(
        &self,
        lane: Lane,
        call: impl FnOnce(&Device) -> NvmlResult<T> + Send + 'static,
    ) -> NvmlResult<T> {
        let opened = Arc::clone(&self.opened);
        watchdog::call(lane, move || call(&opened.device)).unwrap_or(Err(NvmlError::Timeout))
    }
}

impl std::fmt::Display for Card {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.name, self.uuid)
    }
}
