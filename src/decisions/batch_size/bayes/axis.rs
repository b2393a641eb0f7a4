//! The batch sizes that the posteriors are over.

use crate::decisions::batch_size::candidates::Candidates;
use crate::decisions::batch_size::trial::Trial;

/// The sizes that the curves are modelled at: the candidates, and others that have been run.
pub struct Axis {
    pub sizes: Vec<usize>,
    /// The log of each size over the starting size.
    pub offsets: Vec<f64>,
}

impl Axis {
    pub fn of(candidates: &Candidates, trials: &[Trial]) -> Axis {
        let start = candidates.job.starting_size();
        let mut sizes: Vec<usize> =
            trials.iter().map(|trial| trial.batch_size).chain([start]).collect();
        sizes.extend(&candidates.sizes);
        sizes.sort_unstable();
        sizes.dedup();
        Axis {
            offsets: sizes.iter().map(|&size| (size as f64 / start as f64).ln()).collect(),
            sizes,
        }
    }

    pub fn len(&self) -> usize {
        self.sizes.len()
    }

    pub fn index_of(&self, size: usize) -> Option<usize> {
        self.sizes.binary_search(&size).ok()
    }
}
