//! Real GPUs, through NVML and the CUDA driver. Both libraries are loaded at run time.

pub mod card;
mod counter_clock;
pub mod cuda;
pub mod cuda_load;
pub mod cuda_timer;
pub mod fault;
mod gpus;
pub mod in_use;
pub mod limit_record;
pub mod limiter;
pub mod meter;
pub mod occupancy;
pub mod read_loss;
pub mod sampler;
pub mod sensors;
pub mod signals;
#[cfg(any(feature = "cuda", test))]
pub mod toolkit;
pub mod visible;
pub mod watchdog;

pub use gpus::open;
