//! Takes a step in the configuration of the moment, and again if that fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use super::FAILED;
use crate::decisions::training::Exit;
use crate::tuner::failure;
use crate::tuner::run::Run;
use crate::types::error::BoxError;
use crate::types::setting::Levels;

impl Run {
    /// Calls `gradients` with the [micro-batch size](Run::micro_batch_size). If it fails or panics at
    /// values that the tuner chose, as when memory runs out, they are given up and it is called again.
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
    /// If `gradients` fails at your own values.
    pub fn with_micro_batch_size<T>(
        &self,
        mut gradients: impl FnMut(usize) -> Result<T, BoxError>,
    ) -> Result<T, BoxError> {
        self.retrying(|is_last_try| {
            gradients(if is_last_try {
                self.own_micro_batch_size()
            } else {
                self.micro_batch_size()
            })
        })
    }

    /// Calls `step` until it succeeds or fails at the user's values, and rules out the values at which it fails.
    /// `step` is told when the values in force could not be ruled out, and must then use the user's.
    pub(crate) fn retrying<T>(
        &self,
        mut step: impl FnMut(bool) -> Result<T, BoxError>,
    ) -> Result<T, BoxError> {
        loop {
            let levels = self.handle.switches.levels();
            if levels == Levels::default() {
                return step(false);
            }
            let attempt = match catch_unwind(AssertUnwindSafe(|| step(false))) {
                Ok(Ok(result)) => return Ok(result),
                failed => failed,
            };
            // A retry inside the step may have ruled them out already.
            if self.handle.switches.levels() == levels {
                self.rule_out_values(failure::exit_of(&attempt));
            }
            if self.handle.switches.levels() == levels {
                return step(true);
            }
        }
    }

    fn rule_out_values(&self, exit: Exit) {
        let step = self.steps_before_this();
        self.handle.with(|driver| match exit {
            Exit::OutOfMemory => driver.rule_out_for_memory(step),
            _ => driver
                .values()
                .iter()
                .filter(|one| one.level > 0)
                .for_each(|one| driver.keep(&one.name, FAILED, step)),
        });
    }

    /// Leaves a setting at the user's value, from the middle of a step on.
    #[cfg(feature = "burn")]
    pub(crate) fn keep(&self, name: &str, cause: &str) {
        self.handle.with(|driver| driver.keep(name, cause, self.steps_before_this()));
    }

    /// Whether the setting may still change.
    #[cfg(feature = "burn")]
    pub(crate) fn tunes(&self, name: &str) -> bool {
        let values = self.handle.with(|driver| driver.values()).unwrap_or_default();
        values.iter().any(|one| one.name == name && one.is_tuned)
    }

    /// Runs a check in the middle of a step. It counts as spent on tuning.
    #[cfg(feature = "burn")]
    pub(crate) fn check<T>(&self, check: impl FnOnce() -> T) -> T {
        self.aside(self.steps_before_this(), true, check)
    }

    fn steps_before_this(&self) -> usize {
        self.handle.step_count.done.load(Relaxed).saturating_sub(1)
    }
}
