//! Real GPUs, through NVML and the CUDA driver. Both libraries are loaded at run time.

pub mod card;
mod counter_watch;
pub mod cuda;
pub mod cuda_timer;
pub mod limit_record;
pub mod limiter;
pub mod meter;
pub mod sampler;
pub mod signals;
pub mod visible;
