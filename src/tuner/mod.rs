//! The public `Tuner`, `Run`, `Epoch` and `Batches`, and the driver behind them, which carries out
//! what the state machine asks for.

pub mod batches;
pub mod command_meter;
pub mod data_wait;
pub mod driver;
pub mod entry;
pub mod failure;
mod fetch_timer;
pub mod handle;
mod journal;
mod ledger;
mod probe;
pub mod run;
#[cfg(feature = "cli")]
mod scripts;
pub mod settings;
pub mod steps;
mod switches;
