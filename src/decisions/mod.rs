//! Every decision. Nothing here touches a clock, file, thread or GPU, or writes a sentence, and
//! randomness comes from a seed. [`recurrence`] is the state machine that the rest serves.

pub mod action;
pub mod activities;
pub mod batch_size;
pub mod cost;
mod epoch_usage;
pub mod experiment;
pub mod gaussian;
pub mod planner;
mod probe;
mod profiler;
pub mod recurrence;
mod run_usage;
pub mod savings;
pub mod seeds;
pub mod stopping;
pub mod training;
pub mod windows;
