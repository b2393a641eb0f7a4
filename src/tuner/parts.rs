//! Takes a step at the micro-batch size of the moment, and again if that size fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use super::driver::Driver;
use super::failure;
use super::run::Run;
use crate::tuning::training::Exit;
use crate::types::error::BoxError;
use crate::types::reading::Position;
use crate::types::setting::Obstacle;

#[derive(Clone, Copy, Default)]
pub struct SplitChecks {
    pub has_seen_layers: bool,
    pub has_compared_losses: bool,
    /// The largest size that has run, and the host's memory that each of its samples took, in bytes.
    pub largest: (usize, u64),
}

/// Whether a loop reads the size is judged over at least this many steps, since it may skip a batch.
const STEPS_JUDGED: usize = 4;

impl Driver {
    /// As [`Driver::edge`], for a loop in this process. If that has not been reading the micro-batch
    /// size, it would not apply another, so none is tried.
    pub(super) fn edge_of_loop(&mut self, at: Position) -> usize {
        let steps = self.machine.training(|run, _| run.steps_with(at.step)).unwrap_or(0);
        let unjudged = steps.saturating_sub(self.size_judged_at);
        if unjudged >= STEPS_JUDGED {
            self.size_judged_at = steps;
            if 2 * self.step_count.size_reads.swap(0, Relaxed) < unjudged {
                self.rule_out(Obstacle::Unread, at.step);
            }
        }
        self.edge(at)
    }
}

impl Run {
    /// The samples to compute at once in this step. Read it after fetching the batch, since it
    /// changes between steps. With no [`Job::micro_batch_size`](crate::Job::micro_batch_size), it is the
    /// batch size.
    pub fn micro_batch_size(&self) -> usize {
        let count = &self.handle.step_count;
        count.size_reads.fetch_add(1, Relaxed);
        count.micro_batch_size.load(Relaxed)
    }

    /// Calls `gradients` with the [micro-batch size](Run::micro_batch_size). If it fails or panics at a
    /// size that the tuner chose, as when memory runs out, that size is given up and it is called again.
    /// So it must start from no gradients, and leave the optimizer's step to its caller.
    ///
    /// ```
    /// # let results = tempfile::tempdir()?;
    /// let job = leanburn::Job::new("demo").start_at(64).micro_batch_size(2).max_steps(2000);
    /// # let job = job.store(leanburn::Store::Sqlite);
    /// let mut tuner = leanburn::Tuner::open(&results, job)?.gpu(leanburn::SimulatedGpu::v100());
    /// tuner.train(|run| {
    ///     for batch in run.batches(std::iter::repeat([1.0; 64])) {
    ///         let gradient = run.with_micro_batch_size(|size| {
    ///             Ok(batch.chunks(size).map(|part| part.iter().sum::<f64>() / 64.0).sum::<f64>())
    ///         })?;
    ///         assert_eq!(gradient, 1.0);
    ///     }
    ///     Ok(())
    /// })?;
    /// assert!(tuner.summary().and_then(|summary| summary.micro_batch_size()) > Some(2));
    /// # Ok::<(), leanburn::BoxError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `gradients` fails at your own size.
    pub fn with_micro_batch_size<T>(
        &self,
        mut gradients: impl FnMut(usize) -> Result<T, BoxError>,
    ) -> Result<T, BoxError> {
        let (own, mut size) = (self.own_micro_batch_size(), self.micro_batch_size());
        while size != own {
            let attempt = match catch_unwind(AssertUnwindSafe(|| gradients(size))) {
                Ok(Ok(result)) => return Ok(result),
                failed => failed,
            };
            let is_memory = failure::exit_of(&attempt) == Exit::OutOfMemory;
            self.rule_out(if is_memory { Obstacle::OutOfMemory } else { Obstacle::Error });
            size = Some(self.micro_batch_size()).filter(|&next| next != size).unwrap_or(own);
        }
        gradients(own)
    }

    pub(crate) fn own_micro_batch_size(&self) -> usize {
        self.job.micro_batch_size.unwrap_or(usize::MAX).min(self.batch_size())
    }

    /// In the middle of a step.
    pub(crate) fn rule_out(&self, obstacle: Obstacle) {
        let step = self.handle.step_count.done.load(Relaxed).saturating_sub(1);
        self.handle.with(|driver| driver.rule_out(obstacle, step));
    }
}
