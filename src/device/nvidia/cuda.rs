//! The CUDA driver's devices and their contexts, through cudarc.
//!
//! cudarc panics at a missing library or function, so each is looked for before it is called. Its safe layer
//! makes a context current for good, which would disturb the training's thread, so it is not used.

use std::ffi::{CStr, c_int};
use std::ptr::null_mut;
use std::sync::LazyLock;

use cudarc::driver::sys::{self, CUcontext, CUdevice, CUresult, CUuuid};

use super::watchdog::{self, Lane};

const LIBRARY_NAMES: [&CStr; 2] = [c"libcuda.so", c"libcuda.so.1"];
const NO_DEVICE: c_int = CUresult::CUDA_ERROR_NO_DEVICE as c_int;

/// Proof that the driver is loaded and started.
#[derive(Clone, Copy, Debug)]
pub struct Cuda {
    pub device_count: usize,
    _private: (),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum CudaError {
    #[error("NVIDIA's libcuda.so was not found")]
    NoLibrary,
    #[error("the CUDA driver does not answer")]
    Silent,
    #[error("the CUDA driver lacks {0}")]
    Lacks(&'static str),
    #[error("CUDA error {0}{meaning}", meaning = meaning(*.0))]
    Code(c_int),
}

fn meaning(code: c_int) -> &'static str {
    match code {
        2 => " (the GPU is out of memory)",
        34 => " (libcuda.so is the toolkit's stub)",
        46 => " (the GPU is busy, or another process has it to itself)",
        803 | 804 => " (the driver that is loaded does not match its library)",
        _ => "",
    }
}

/// Calls one of cudarc's functions if the driver has it. It is as unsafe as that function.
macro_rules! call {
    ($cuda:expr, $function:ident($($argument:expr),*)) => {
        $cuda.require(&[stringify!($function)]).and_then(|()| {
            match cudarc::driver::sys::$function($($argument),*) as std::ffi::c_int {
                0 => Ok(()),
                code => Err(CudaError::Code(code)),
            }
        })
    };
}
pub(super) use call;

impl Cuda {
    pub fn load() -> Result<Cuda, CudaError> {
        watchdog::call(Lane::CudaStart, Cuda::start).unwrap_or(Err(CudaError::Silent))
    }

    fn start() -> Result<Cuda, CudaError> {
        // SAFETY: loading NVIDIA's library runs only its own initialisers.
        static IS_PRESENT: LazyLock<bool> = LazyLock::new(|| unsafe { sys::is_culib_present() });
        if !*IS_PRESENT {
            return Err(CudaError::NoLibrary);
        }
        let (cuda, mut count) = (Cuda { device_count: 0, _private: () }, 0);
        // SAFETY: neither call has a precondition but the order.
        match unsafe {
            call!(cuda, cuInit(0)).and_then(|()| call!(cuda, cuDeviceGetCount(&mut count)))
        } {
            Ok(()) | Err(CudaError::Code(NO_DEVICE)) => {
                Ok(Cuda { device_count: count.try_into().unwrap_or(0), ..cuda })
            }
            Err(error) => Err(error),
        }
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
        LIBRARY_NAMES.into_iter().any(is_loaded).then(Cuda::load)?.ok()
    }

    /// Says which of these functions the driver lacks, if any.
    pub(super) fn require(self, names: &[&'static str]) -> Result<(), CudaError> {
        // SAFETY: the library is present, and the symbol is not used.
        let is_missing =
            |name: &&&str| unsafe { sys::culib().get::<*const ()>(name.as_bytes()) }.is_err();
        names.iter().find(is_missing).map_or(Ok(()), |name| Err(CudaError::Lacks(name)))
    }

    fn device(self, index: usize) -> Result<CUdevice, CudaError> {
        let mut device = 0;
        // SAFETY: the driver checks the index.
        unsafe { call!(self, cuDeviceGet(&mut device, index.try_into().unwrap_or(c_int::MAX))) }?;
        Ok(device)
    }

    /// The device's UUID, spelt as NVML spells it.
    pub fn uuid(self, index: usize) -> Option<String> {
        let (device, mut uuid) = (self.device(index).ok()?, CUuuid { bytes: [0; 16] });
        // The first gives the card that a MIG slice is part of, which NVML knows.
        // SAFETY: the device came from the driver.
        unsafe {
            call!(self, cuDeviceGetUuid(&mut uuid, device))
                .or_else(|_| call!(self, cuDeviceGetUuid_v2(&mut uuid, device)))
        }
        .ok()?;
        Some(format!(
            "GPU-{}",
            uuid::Uuid::from_bytes(uuid.bytes.map(|byte| byte.to_ne_bytes()[0]))
        ))
    }

    /// Whether this process has the device's primary context, as it does once it trains there.
    pub fn is_active(self, index: usize) -> bool {
        let (mut flags, mut active) = (0, 0);
        // SAFETY: the device came from the driver.
        let state = |device| unsafe {
            call!(self, cuDevicePrimaryCtxGetState(device, &mut flags, &mut active))
        };
        self.device(index).and_then(state).is_ok() && active != 0
    }

    pub fn active_devices(self) -> Vec<usize> {
        (0..self.device_count).filter(|&index| self.is_active(index)).collect()
    }
}

/// A reference to a device's primary context.
pub struct Context {
    pub(super) cuda: Cuda,
    pub(super) device: CUdevice,
    handle: CUcontext,
}

// SAFETY: the driver lets any thread use a context, once it is made current there.
unsafe impl Send for Context {}

impl Context {
    /// Creates the context if the process has none.
    pub fn retain(cuda: Cuda, index: usize) -> Result<Context, CudaError> {
        let (device, mut handle) = (cuda.device(index)?, null_mut());
        // SAFETY: the device came from the driver.
        unsafe { call!(cuda, cuDevicePrimaryCtxRetain(&mut handle, device)) }?;
        Ok(Context { cuda, device, handle })
    }

    /// Runs `work` in this context, and leaves the thread in the one that it had.
    pub(super) fn enter<T>(
        &self,
        work: impl FnOnce(Cuda) -> Result<T, CudaError>,
    ) -> Result<T, CudaError> {
        let (cuda, mut before) = (self.cuda, null_mut());
        // SAFETY: the context is retained.
        unsafe {
            call!(cuda, cuCtxGetCurrent(&mut before))
                .and_then(|()| call!(cuda, cuCtxSetCurrent(self.handle)))
        }?;
        let outcome = work(cuda);
        // SAFETY: this was the thread's context a moment ago, or null for none.
        unsafe { call!(cuda, cuCtxSetCurrent(before)) }?;
        outcome
    }

    /// Waits for the work on all of its streams.
    pub fn wait(&self) -> Result<(), CudaError> {
        // SAFETY: a context is current.
        self.enter(|cuda| unsafe { call!(cuda, cuCtxSynchronize()) })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this gives back the one reference that `retain` took.
        let _ = unsafe { call!(self.cuda, cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}
