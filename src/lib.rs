//! Cuts the energy of GPU training. Within a run it finds the best **power limit** by measuring
//! short windows of your own loop. Across the runs of a job it finds the best **batch size**.
//!
//! ```
//! use leanburn::{Job, SimulatedGpu, Target, Tuner};
//!
//! # // SAFETY: no other thread has started.
//! # unsafe { std::env::remove_var("LEANBURN_STORE") };
//! # let results = tempfile::tempdir()?;
//! let samples = vec![0.0_f32; 10_000];
//! let job = Job::new("demo")
//!     .target(Target::at_least(0.9))
//!     .batch_sizes([32, 64, 128])
//!     .start_at(64)
//!     .max_epochs(20);
//!
//! // On a real GPU, `.on(&device)` takes the place of `.gpu(..)`.
//! let mut tuner = Tuner::open(&results, job)?.gpu(SimulatedGpu::v100());
//! let accuracy = tuner.train(|run| {
//!     let (batch_size, mut accuracy) = (run.batch_size(), 0.0);
//!     while let Some(epoch) = run.next_epoch()? {
//!         for _batch in epoch.batches(samples.chunks(batch_size)) {
//!             accuracy += 0.001; // Your training step.
//!         }
//!         epoch.report(accuracy)?;
//!     }
//!     Ok(accuracy)
//! })?;
//! assert!(accuracy >= 0.9);
//! # Ok::<(), leanburn::BoxError>(())
//! ```
//!
//! A job with no target tunes the power limit alone. The features `burn` and `cli` are on by
//! default, and each adds the module of its name.

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// Some of the inner code serves only the command or the Learner.
#![cfg_attr(not(all(feature = "cli", feature = "train")), allow(dead_code, unused_imports))]

#[cfg(feature = "burn")]
pub mod burn;
#[cfg(feature = "cli")]
pub mod cli;
mod data;
mod decide;
mod driver;
mod edge;
#[cfg(feature = "cli")]
mod launcher;
mod replay;

pub use data::error::{BoxError, Error, Result};
pub use data::event::{Event, Value};
pub use data::job::Job;
pub use data::record::{EnergySource, Outcome};
pub use data::settings::{LrScaling, Policy, PowerControl};
pub use data::target::Target;
pub use data::units::{Joules, Seconds, Usage, Watts};
pub use decide::summary::Summary;
pub use driver::batches::{BatchSource, Batches};
pub use driver::run::{Epoch, Run};
pub use driver::tuner::Tuner;
pub use edge::device::selection::Gpu;
pub use edge::device::simulated::SimulatedGpu;
pub use edge::device::training_device::TrainingDevice;
pub use edge::events::{Events, HandlerId};
pub use edge::pipeline::{Pipeline, Prefetch, Runner, Stages};

/// What this crate's own command, benchmarks and fuzzing need. It is no part of the API, and may change in
/// any release.
#[doc(hidden)]
pub mod unstable {
    pub use crate::driver::command_meter::CommandMeter;
    pub use crate::edge::device::nvidia::visible::{Entry, parse as parse_visible_devices};
    pub use crate::edge::device::simulated::model::{Workload, exact_step, with_workload};
    pub use crate::edge::device::training_device::{Location, PciAddress, located};
    pub use crate::edge::report::{Rates, Report};
    pub use crate::edge::result_files::read as read_result_files;
    pub use crate::edge::traces::{Selection, read as read_traces};
    pub use crate::replay::Replay;
    pub use crate::replay::generated::{exact as exact_task, random as random_task};
    #[cfg(feature = "cli")]
    pub use crate::{cli::command::main, launcher::conversation::Conversation, launcher::protocol};
}
