//! The library, used through its public API on the simulated GPU.

mod bad_input;
mod batch_size;
mod breakdown;
mod claims;
#[path = "../common/mod.rs"]
mod common;
#[path = "../../benches/jobs/dice.rs"]
mod dice;
mod events;
mod harmless;
mod helpers;
mod history;
mod layers;
mod learning_curves;
mod micro_batches;
mod pipeline;
mod policy;
mod power;
mod probes;
mod schedule;
mod search;
mod setbacks;
mod settings;
mod steps;
mod windows;

use helpers::*;
