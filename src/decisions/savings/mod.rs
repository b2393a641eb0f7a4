//! What the stored runs say was chosen and saved.

pub mod baseline;
pub mod findings;
pub mod interval;
pub mod limit_curve;
pub mod per_model;
pub mod summary;
