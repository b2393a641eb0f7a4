//! The power limit, chosen by a randomised experiment that lasts as long as the run.
//!
//! A *visit* is consecutive windows at one limit. A *block* is two visits in random order, and gives
//! one comparison of their limits. In a *control* block, one of the two is the limit found. Limits
//! are known by their index, from 0 for the limit found downwards. `docs/method.md` explains it.

mod account;
mod comparison;
mod constants;
pub mod curve;
pub mod design;
pub mod experiment;
mod noise;

pub use constants::WINDOWS_KEPT;
