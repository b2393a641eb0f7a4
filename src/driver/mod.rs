//! Joins the decisions to the devices, the history and the user's loop.

pub mod active_run;
pub mod batches;
pub mod command_meter;
pub mod data_wait;
mod journal;
mod limit_tuner;
mod probe;
pub mod profiler;
pub mod run;
mod session;
pub mod tuner;
