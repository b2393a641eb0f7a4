//! The micro-batch size, chosen by blocks of windows at the limit found. `docs/method.md` explains it.

mod account;
mod constants;
mod curve;
pub mod experiment;
mod sizes;
