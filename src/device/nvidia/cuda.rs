//! The CUDA driver's functions, its devices and their contexts.
//!
//! Each function is looked up when it is called, so the driver's age decides what is there, and no
//! toolkit has a part in the build.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use libloading::Library;

use super::watchdog::{self, Lane};

const LIBRARY_NAMES: [&CStr; 2] = [c"libcuda.so", c"libcuda.so.1"];
const NO_DEVICE: c_int = 100;

/// A context, an event, a module, a kernel or a stream.
pub type Handle = *mut c_void;

/// Proof that the driver is loaded and started.
#[derive(Clone, Copy, Debug)]
pub struct Cuda {
    pub device_count: usize,
    library: &'static Library,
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

/// Declares functions of cuda.h, each by its names in order of preference.
macro_rules! functions {
    ($($name:ident = $first:literal $(| $other:literal)* ($($argument:ident: $type:ty),*);)*) => {
        impl Cuda {$(
            /// # Safety
            ///
            /// As cuda.h says for this function.
            #[allow(clippy::too_many_arguments)]
            pub(super) unsafe fn $name(self, $($argument: $type),*) -> Result<(), CudaError> {
                type Function = unsafe extern "C" fn($($type),*) -> c_int;
                // SAFETY: the type is that in cuda.h, and the caller vouches for the arguments.
                let code = unsafe {
                    let find = |name: &str| self.library.get::<Function>(name.as_bytes()).ok();
                    let function = find($first)$(.or_else(|| find($other)))*;
                    function.ok_or(CudaError::Lacks($first))?($($argument),*)
                };
                if code == 0 { Ok(()) } else { Err(CudaError::Code(code)) }
            }
        )*}
    };
}

functions! {
    init = "cuInit"(flags: c_uint);
    count_devices = "cuDeviceGetCount"(count: &mut c_int);
    get_device = "cuDeviceGet"(device: &mut c_int, index: c_int);
    // The first gives the card that a MIG slice is part of, which NVML knows.
    get_uuid = "cuDeviceGetUuid" | "cuDeviceGetUuid_v2"(uuid: &mut [u8; 16], device: c_int);
    get_attribute = "cuDeviceGetAttribute"(value: &mut c_int, attribute: c_int, device: c_int);
    get_state = "cuDevicePrimaryCtxGetState"(device: c_int, flags: &mut c_uint, active: &mut c_int);
    retain = "cuDevicePrimaryCtxRetain"(context: &mut Handle, device: c_int);
    release = "cuDevicePrimaryCtxRelease_v2" | "cuDevicePrimaryCtxRelease"(device: c_int);
    get_current = "cuCtxGetCurrent"(context: &mut Handle);
    set_current = "cuCtxSetCurrent"(context: Handle);
    synchronize = "cuCtxSynchronize"();
    create_event = "cuEventCreate"(event: &mut Handle, flags: c_uint);
    record_event = "cuEventRecord"(event: Handle, stream: Handle);
    wait_for_event = "cuEventSynchronize"(event: Handle);
    destroy_event = "cuEventDestroy_v2"(event: Handle);
    elapsed = "cuEventElapsedTime_v2" | "cuEventElapsedTime"(ms: &mut f32, start: Handle, end: Handle);
    load_module = "cuModuleLoadData"(module: &mut Handle, image: *const c_char);
    unload_module = "cuModuleUnload"(module: Handle);
    get_kernel = "cuModuleGetFunction"(kernel: &mut Handle, module: Handle, name: *const c_char);
    launch = "cuLaunchKernel"(
        kernel: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: Handle, parameters: *mut Handle, extra: *mut Handle
    );
}

impl Cuda {
    pub fn load() -> Result<Cuda, CudaError> {
        watchdog::call(Lane::CudaStart, Cuda::start).unwrap_or(Err(CudaError::Silent))
    }

    fn start() -> Result<Cuda, CudaError> {
        static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
            // SAFETY: loading NVIDIA's library runs only its own initialisers.
            LIBRARY_NAMES.iter().find_map(|name| unsafe { Library::new(name.to_str().ok()?) }.ok())
        });
        let cuda = Cuda { device_count: 0, library: LIBRARY.as_ref().ok_or(CudaError::NoLibrary)? };
        let mut count = 0;
        // SAFETY: neither call has a precondition but the order.
        match unsafe { cuda.init(0).and_then(|()| cuda.count_devices(&mut count)) } {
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
        // SAFETY: the symbol is not used.
        let is_missing =
            |name: &&&str| unsafe { self.library.get::<Handle>(name.as_bytes()) }.is_err();
        names.iter().find(is_missing).map_or(Ok(()), |name| Err(CudaError::Lacks(name)))
    }

    fn device(self, index: usize) -> Result<c_int, CudaError> {
        let mut device = 0;
        // SAFETY: the driver checks the index.
        unsafe { self.get_device(&mut device, index.try_into().unwrap_or(c_int::MAX)) }?;
        Ok(device)
    }

    /// The device's UUID, spelt as NVML spells it.
    pub fn uuid(self, index: usize) -> Option<String> {
        let mut uuid = [0; 16];
        // SAFETY: the device came from the driver.
        unsafe { self.get_uuid(&mut uuid, self.device(index).ok()?) }.ok()?;
        Some(format!("GPU-{}", uuid::Uuid::from_bytes(uuid)))
    }

    /// Whether this process has the device's primary context, as it does once it trains there.
    pub fn is_active(self, index: usize) -> bool {
        let (mut flags, mut active) = (0, 0);
        // SAFETY: the device came from the driver.
        let state = |device| unsafe { self.get_state(device, &mut flags, &mut active) };
        self.device(index).and_then(state).is_ok() && active != 0
    }

    pub fn active_devices(self) -> Vec<usize> {
        (0..self.device_count).filter(|&index| self.is_active(index)).collect()
    }
}

/// A reference to a device's primary context.
pub struct Context {
    pub(super) cuda: Cuda,
    pub(super) device: c_int,
    handle: Handle,
}

// SAFETY: the driver lets any thread use a context, once it is made current there.
unsafe impl Send for Context {}

impl Context {
    /// Creates the context if the process has none.
    pub fn retain(cuda: Cuda, index: usize) -> Result<Context, CudaError> {
        let (device, mut handle) = (cuda.device(index)?, std::ptr::null_mut());
        // SAFETY: the device came from the driver.
        unsafe { cuda.retain(&mut handle, device) }?;
        Ok(Context { cuda, device, handle })
    }

    /// Runs `work` in this context, and leaves the thread in the one that it had.
    pub(super) fn enter<T>(
        &self,
        work: impl FnOnce(Cuda) -> Result<T, CudaError>,
    ) -> Result<T, CudaError> {
        let (cuda, mut before) = (self.cuda, std::ptr::null_mut());
        // SAFETY: the context is retained.
        unsafe { cuda.get_current(&mut before).and_then(|()| cuda.set_current(self.handle)) }?;
        let outcome = work(cuda);
        // SAFETY: this was the thread's context a moment ago, or null for none.
        unsafe { cuda.set_current(before) }?;
        outcome
    }

    /// Waits for the work on all of its streams.
    pub fn wait(&self) -> Result<(), CudaError> {
        // SAFETY: a context is current.
        self.enter(|cuda| unsafe { cuda.synchronize() })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this gives back the one reference that `retain` took.
        let _ = unsafe { self.cuda.release(self.device) };
    }
}
