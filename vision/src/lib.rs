//! Image datasets, networks and a trainer for burn, under the tuner of `leanburn`.
//!
//! [`trainer::train`] is a whole training, as the examples `cifar` and `imagenet` show. Each part of it can also be
//! used in a loop of your own.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod data;
pub mod networks;
pub mod program;
pub mod trainer;
pub mod training;
pub mod weights;
