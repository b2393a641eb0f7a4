//! Cuts the energy of GPU training. Within a run it finds the best **power limit** and
//! **micro-batch size**, by measuring short windows of your own loop. Across the runs of a job it
//! finds the best **batch size**.
//!
//! ```
//! use leanburn::{Job, SimulatedGpu, Target, Tuner};
//!
//! # let results = tempfile::tempdir()?;
//! let samples = vec![0.0_f32; 10_000];
//! let job = Job::new("demo")
//!     .target(Target::at_least(0.9))
//!     .batch_sizes([32, 64, 128])
//!     .start_at(64)
//!     .max_epochs(20);
//! # let job = job.store(leanburn::Store::Sqlite);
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
//! A job with no target or tolerance keeps its batch size. The features `burn` and `cli` are on by
//! default, and each adds the module of its name.

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// Some of the inner code serves only the command or the Learner.
#![cfg_attr(not(all(feature = "cli", feature = "train")), allow(dead_code, unused_imports))]

#[cfg(feature = "burn")]
pub mod burn;
#[cfg(feature = "cli")]
pub mod cli;
mod decisions;
mod device;
mod events;
#[cfg(feature = "cli")]
mod helper;
mod history;
#[cfg(feature = "cli")]
mod launcher;
mod os;
mod pipeline;
mod replay;
mod report;
mod results;
mod tuner;
mod types;

pub use decisions::savings::interval::Interval;
pub use decisions::savings::summary::Summary;
pub use device::selection::Gpu;
pub use device::simulated::SimulatedGpu;
pub use device::training_device::TrainingDevice;
pub use events::{Events, HandlerId};
pub use pipeline::{Pipeline, Prefetch, Runner, Stages};
pub use tuner::batches::{BatchSource, Batches};
pub use tuner::entry::Tuner;
pub use tuner::run::{Epoch, Run};
pub use tuner::settings::own::Setting;
pub use types::budget::Budget;
pub use types::error::{BoxError, Error, Result};
pub use types::event::{Event, Value};
pub use types::job::Job;
pub use types::options::{LrScaling, Policy, PowerControl};
pub use types::record::{EnergySource, Outcome};
pub use types::store::Store;
pub use types::target::Target;
pub use types::units::{Joules, Seconds, Usage, Watts};

/// What this crate's own command, benchmarks and fuzzing need. It is no part of the API, and may change in
/// any release.
#[doc(hidden)]
pub mod unstable {
    pub use crate::decisions::seeds::{Purpose, Random, stream as random_stream};
    pub use crate::device::helper::protocol as helper_protocol;
    pub use crate::device::nvidia::visible::{Entry, parse as parse_visible_devices};
    pub use crate::device::simulated::model::{Workload, exact_step, with_workload};
    pub use crate::device::training_device::{Location, PciAddress, located};
    pub use crate::replay::Replay;
    pub use crate::replay::curves::{Player, Stretch};
    pub use crate::replay::driver::{Machine, Past, drive};
    pub use crate::replay::exact;
    pub use crate::report::{Rates, Report};
    pub use crate::results::result_files::read as read_result_files;
    pub use crate::results::traces::{Selection, read as read_traces};
    pub use crate::tuner::command_meter::CommandMeter;
    pub use crate::tuner::settings::{micro_batch_size, own::declaration};
    pub use crate::types::recording::{RecordedSize, Recording};
    pub use crate::types::setting::{Candidate, Declaration};
    #[cfg(feature = "cli")]
    pub use crate::{
        cli::command::main, launcher::batch_size::SizeSource, launcher::conversation::Conversation,
        launcher::protocol,
    };
}
