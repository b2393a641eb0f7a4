//! What may change within a run without changing the model.

use serde::Deserialize;

use super::units::Watts;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Setting {
    /// The power limit of each device. `None` where there is none, or it is unknown.
    pub limit: Option<Watts>,
    /// The samples that each process computes at once. `None` where the job has no such size.
    pub micro_batch_size: Option<usize>,
}

impl Setting {
    pub fn at(limit: impl Into<Option<Watts>>) -> Setting {
        Setting { limit: limit.into(), micro_batch_size: None }
    }
}

/// Why a loop cannot use a micro-batch size. All but the first leave only the user's own.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    /// Or too little memory would be left. It rules out the larger sizes too.
    OutOfMemory,
    BatchNorm,
    /// The loss of the same samples changes with the split.
    Loss,
    /// The step failed for another cause than memory.
    Error,
    /// The trainer's own way of taking a step leaves no room for it.
    Unsupported,
    /// The loop does not ask for the size in each step, so it would not apply another.
    Unread,
}
