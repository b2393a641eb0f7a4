//! Recorded behaviour of one training task, for a replay to draw from.

use std::sync::Arc;

use super::target::Target;
use super::units::{Usage, Watts};

/// One task's runs and epochs, by batch size.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Recording {
    pub target: Target,
    pub top_power: Watts,
    /// Smallest first. Each has at least one run and one limit.
    pub sizes: Arc<[RecordedSize]>,
}

#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
pub struct RecordedSize {
    pub batch_size: usize,
    /// One epoch at each limit, lowest limit first.
    pub epochs: Vec<(Watts, Usage)>,
    pub runs: Vec<RecordedRun>,
}

#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
pub struct RecordedRun {
    /// `None` if it never reached the target.
    pub epochs: Option<usize>,
    /// The lesser targets that it passed, as (epoch, metric).
    pub milestones: Vec<(usize, f64)>,
}
