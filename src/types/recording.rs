//! Recorded behaviour of one training task, for a replay to draw from.

use std::sync::Arc;

use super::target::Target;
use super::units::{Usage, Watts};

/// One task's runs and epochs, by batch size.
#[derive(Clone, Debug)]
pub struct Recording {
    pub(crate) target: Target,
    pub(crate) top_power: Watts,
    /// Smallest first. Each has at least one run and one limit.
    pub(crate) sizes: Arc<[RecordedSize]>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecordedSize {
    pub batch_size: usize,
    /// One epoch at each limit, lowest limit first.
    pub epochs: Vec<(Watts, Usage)>,
    pub runs: Vec<RecordedRun>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecordedRun {
    /// `None` if it never reached the target.
    pub epochs: Option<usize>,
    /// The lesser targets that it passed, as (epoch, metric).
    pub milestones: Vec<(usize, f64)>,
}
