//! Every decision, as a function of its inputs. Nothing here touches a clock, file, thread or GPU,
//! and randomness comes from a seed.

pub mod baseline;
pub mod cost;
pub mod findings;
pub mod gaussian;
pub mod per_model;
pub mod policy;
pub mod power_curve;
pub mod power_search;
pub mod seeds;
pub mod staleness;
pub mod stopping;
pub mod summary;
pub mod windows;
