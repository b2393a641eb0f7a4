//! The CUDA driver's list of devices. Nothing here creates a context.
//!
//! cudarc panics on a missing library or symbol, so each is looked for before it is used.

use std::ffi::{CStr, c_int, c_uint};

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice, CUresult, CUuuid};

/// Proof that the driver is loaded and started.
#[derive(Clone, Copy, Debug)]
pub struct Cuda {
    pub device_count: usize,
    get_uuid: GetUuid,
}

type GetUuid = unsafe extern "C" fn(*mut CUuuid, CUdevice) -> CUresult;

impl Cuda {
    pub fn load() -> Result<Cuda, String> {
        // SAFETY: loading NVIDIA's library runs only its own initialisers.
        if !unsafe { sys::is_culib_present() } {
            return Err("NVIDIA's libcuda.so was not found".to_owned());
        }
        require(&["cuInit", "cuDeviceGetCount", "cuDeviceGet"])?;
        // The first gives the card that a MIG slice is part of, which NVML knows.
        // SAFETY: both functions have this signature in cuda.h, and the library is present.
        let get_uuid = unsafe { first_of::<GetUuid>(&["cuDeviceGetUuid", "cuDeviceGetUuid_v2"]) }?;
        let device_count = match result::init().and_then(|()| result::device::get_count()) {
            Ok(count) => count.max(0) as usize,
            Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => 0,
            Err(error) => return Err(format!("CUDA did not start: {}", describe(error))),
        };
        Ok(Cuda { device_count, get_uuid })
    }

    /// The driver, if the program has loaded it already. A program that has not is on the CPU.
    pub fn if_in_use() -> Option<Cuda> {
        let is_loaded = |name: &CStr| {
            // SAFETY: RTLD_NOLOAD only looks, and the reference that it takes is given back.
            unsafe {
                let handle = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
                !handle.is_null() && libc::dlclose(handle) == 0
            }
        };
        [c"libcuda.so.1", c"libcuda.so"].into_iter().any(is_loaded).then(Cuda::load)?.ok()
    }

    pub fn device(self, index: usize) -> Result<CUdevice, DriverError> {
        result::device::get(c_int::try_from(index).unwrap_or(c_int::MAX))
    }

    /// The device's UUID, spelt as NVML spells it.
    pub fn uuid(self, index: usize) -> Option<String> {
        let (device, mut uuid) = (self.device(index).ok()?, CUuuid { bytes: [0; 16] });
        // SAFETY: `uuid` is valid for the write, and `device` came from the driver.
        unsafe { (self.get_uuid)(&raw mut uuid, device) }.result().ok()?;
        let hex =
            format!("{:032x}", u128::from_be_bytes(uuid.bytes.map(|byte| byte.to_ne_bytes()[0])));
        Some(format!(
            "GPU-{}-{}-{}-{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..]
        ))
    }

    /// Whether this process has the device's primary context, as it does once it trains there.
    pub fn is_active(self, index: usize) -> bool {
        let Some(device) =
            require(&["cuDevicePrimaryCtxGetState"]).ok().and(self.device(index).ok())
        else {
            return false;
        };
        let (mut flags, mut active): (c_uint, c_int) = (0, 0);
        // SAFETY: the symbol exists, both pointers are valid, and `device` came from the driver.
        let status =
            unsafe { sys::cuDevicePrimaryCtxGetState(device, &raw mut flags, &raw mut active) };
        status == CUresult::CUDA_SUCCESS && active != 0
    }

    pub fn active_devices(self) -> Vec<usize> {
        (0..self.device_count).filter(|&index| self.is_active(index)).collect()
    }
}

/// cudarc's own text for an error calls into the driver, and could panic.
pub fn describe(error: DriverError) -> String {
    format!("CUDA error {}", error.0 as u32)
}

/// Call only once the library is known to be present.
pub(super) fn require(symbols: &[&str]) -> Result<(), String> {
    // SAFETY: the pointer is not called.
    symbols.iter().try_for_each(|symbol| unsafe { first_of::<*const ()>(&[symbol]) }.map(drop))
}

/// The first of these symbols that the driver has. Its age decides that, not that of the build.
///
/// # Safety
///
/// `Function` must be the type of each symbol.
pub(super) unsafe fn first_of<Function: Copy>(symbols: &[&str]) -> Result<Function, String> {
    // SAFETY: the caller vouches for the type, and cudarc never unloads the library.
    let find = |symbol: &&str| unsafe {
        sys::culib().get::<Function>(symbol.as_bytes()).ok().map(|found| *found)
    };
    symbols
        .iter()
        .find_map(find)
        .ok_or_else(|| format!("the CUDA driver lacks {}", symbols.join(" and ")))
}
