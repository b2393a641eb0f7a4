//! The power limit, chosen by a randomised experiment that lasts as long as the run.
//!
//! A limit's level is its index, from 0 for the limit found downwards. `docs/method.md` explains it.

pub mod account;
mod constants;
pub mod curve;
pub mod design;
pub mod experiment;
