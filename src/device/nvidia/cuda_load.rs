//! A steady load for the self-test. The driver compiles it, so it needs no toolkit.

use std::ffi::{CStr, c_uint};
use std::ptr::null_mut;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT as MULTIPROCESSOR_COUNT;
use cudarc::driver::sys::{CUfunction, CUmodule};

use super::cuda::{Context, Cuda, CudaError, call};
use crate::device::host;
use crate::types::units::Seconds;

const PTX: &CStr =
    match CStr::from_bytes_with_nul(concat!(include_str!("load.ptx"), "\0").as_bytes()) {
        Ok(text) => text,
        Err(_) => c"",
    };
const BLOCKS_FOR_EACH: c_uint = 8;
const THREADS: c_uint = 256;
/// Short enough for a desktop's watchdog, and long enough that launching takes no time beside it.
pub const KERNEL_TIME: Seconds = Seconds(0.02);

pub struct Load {
    context: Context,
    module: CUmodule,
    kernel: CUfunction,
    blocks: c_uint,
    iterations: u32,
}

// SAFETY: the driver lets any thread use a module, once its context is current there.
unsafe impl Send for Load {}

impl Load {
    pub fn new(cuda: Cuda, index: usize) -> Result<Load, CudaError> {
        let context = Context::retain(cuda, index)?;
        let (mut module, mut kernel, mut multiprocessors) = (null_mut(), null_mut(), 0);
        // SAFETY: a context is current, and both texts end in a zero.
        context.enter(|cuda| unsafe {
            call!(
                cuda,
                cuDeviceGetAttribute(&mut multiprocessors, MULTIPROCESSOR_COUNT, context.device)
            )?;
            call!(cuda, cuModuleLoadData(&mut module, PTX.as_ptr().cast()))?;
            call!(cuda, cuModuleGetFunction(&mut kernel, module, c"load".as_ptr()))
        })?;
        let blocks = multiprocessors.unsigned_abs().max(1) * BLOCKS_FOR_EACH;
        let mut load = Load { context, module, kernel, blocks, iterations: 1024 };
        // The first launch is slow, and the clocks rise during the next ones.
        for _ in 0..12 {
            let began = host::now();
            load.run(1)?;
            let factor = (KERNEL_TIME / (host::now() - began)).clamp(0.25, 4.0);
            load.iterations = ((f64::from(load.iterations) * factor) as u32).max(1);
        }
        Ok(load)
    }

    /// Runs this many kernels of about [`KERNEL_TIME`] each, and waits for them.
    pub fn run(&self, kernels: usize) -> Result<(), CudaError> {
        let (mut iterations, mut nowhere) = (self.iterations, 0_u64);
        let mut parameters = [(&raw mut iterations).cast(), (&raw mut nowhere).cast()];
        let (kernel, blocks, parameters) = (self.kernel, self.blocks, parameters.as_mut_ptr());
        // SAFETY: the parameters are the kernel's two. With a null pointer it writes nothing.
        let launch = |cuda: Cuda| unsafe {
            call!(
                cuda,
                cuLaunchKernel(
                    kernel,
                    blocks,
                    1,
                    1,
                    THREADS,
                    1,
                    1,
                    0,
                    null_mut(),
                    parameters,
                    null_mut()
                )
            )
        };
        self.context.enter(|cuda| (0..kernels).try_for_each(|_| launch(cuda)))?;
        self.context.wait()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        // SAFETY: the module is loaded in this context, and is not used again.
        let _ = self.context.enter(|cuda| unsafe { call!(cuda, cuModuleUnload(self.module)) });
    }
}
