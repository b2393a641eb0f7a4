//! The number of a pipeline's workers as a setting. Its batches do not depend on that.

use std::sync::{Arc, OnceLock};

use crate::pipeline::{Pipeline, Stages};
use crate::tuner::run::Run;
use crate::types::setting::{Candidate, Declaration};

pub const WORKERS: &str = "workers";
/// Workers may wait for a disk, so up to this many are tried for each core.
const MOST_FOR_EACH_CORE: usize = 2;

impl<S: Stages> Pipeline<S> {
    /// A copy of the pipeline whose number of workers is a setting of `run`. Call it before the first step.
    ///
    /// Only more workers than its own are tried, and only if each key holds its seed do the batches stay the same.
    pub fn tuned(&self, run: &Run) -> Pipeline<S> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let counts = counts(self.runner.workers(), MOST_FOR_EACH_CORE * cores);
        let value = |(level, count): (usize, &usize)| Candidate {
            label: count.to_string(),
            place: Some(level as f64),
            ..Candidate::default()
        };
        // The batches that are on their way were ordered before the change.
        let settling_steps = self.depth.saturating_add(1).min(u8::MAX.into());
        let declaration = Declaration {
            name: WORKERS.into(),
            values: counts.iter().enumerate().map(value).collect(),
            settling_steps,
        };
        let mut tuned = self.clone();
        if let Some(setting) = run.declare(declaration) {
            let (own, switches) = (self.runner.clone(), Arc::clone(&run.handle.switches));
            let others = Vec::from_iter(counts[1..].iter().map(|&count| (count, OnceLock::new())));
            tuned.chosen_runner = Some(Arc::new(move || {
                let other =
                    switches.read(setting).checked_sub(1).and_then(|level| others.get(level));
                let start = |count| own.with_workers(count).unwrap_or_else(|_| own.clone());
                other.map_or(&own, |(count, runner)| runner.get_or_init(|| start(*count))).clone()
            }));
        }
        tuned
    }
}

/// `own`, and then doublings up to `most`. Too few workers would live off the batches made ahead, and so look
/// better in a window than they are.
fn counts(own: usize, most: usize) -> Vec<usize> {
    std::iter::successors(Some(own), |&count| (count < most).then(|| (2 * count).clamp(1, most)))
        .collect()
}
