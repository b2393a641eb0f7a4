//! Takes the steps of a probe, with the user's throwaway model.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::driver::{Driver, NO_EDGE};
use super::failure;
use crate::decisions::training::Exit;
use crate::types::error::BoxError;
use crate::types::reading::Position;
use crate::types::warning::{Warning, WarningKind};

type Step = Box<dyn FnMut() -> Result<(), BoxError>>;

/// The user's way to make a training step for a batch size.
pub struct Prober(pub Box<dyn Fn(usize) -> Result<Step, BoxError> + Send + Sync>);

impl fmt::Debug for Prober {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Prober")
    }
}

impl Prober {
    /// Runs the probe that has begun. A fault ends the probing, not the training.
    pub fn run(&self, driver: &mut Driver, batch_size: usize) {
        let attempt = catch_unwind(AssertUnwindSafe(|| {
            let (mut take_step, mut step) = ((self.0)(batch_size)?, 0);
            while driver.edge(Position { step, samples: step * batch_size, work: 0 }) != NO_EDGE {
                take_step()?;
                step += 1;
            }
            Ok(())
        }));
        let exit = failure::exit_of(&attempt);
        if let Some(cause) = failure::cause_of(&attempt).filter(|_| exit == Exit::Failed) {
            let message = format!(
                "the probe of batch size {batch_size} failed ({cause}), so tuning goes on without \
                 probes. Mend the step given to `Tuner::probe_with`."
            );
            driver.events.warn(Warning::new(WarningKind::Probe, message));
        }
        driver.end_run(exit);
    }
}
