//! Where the training runs, and how to wait for it.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::data::error::{BoxError, panic_text};
use crate::data::event::Warning;

type Wait = dyn Fn() -> Result<(), BoxError> + Send + Sync;

/// A device that the training runs on, for [`Tuner::on`](crate::Tuner::on).
///
/// A reference to a burn `Device` converts into one. Build one yourself for another framework.
///
/// ```
/// # fn synchronize() -> std::io::Result<()> { Ok(()) }
/// let device = leanburn::TrainingDevice::cuda(0).wait_with(|| Ok(synchronize()?));
/// ```
#[derive(Clone)]
#[must_use]
pub struct TrainingDevice {
    pub(crate) cuda_index: Option<usize>,
    pub(crate) is_cpu: bool,
    wait: Option<Arc<Wait>>,
}

impl TrainingDevice {
    /// The CPU.
    pub fn cpu() -> TrainingDevice {
        TrainingDevice { is_cpu: true, ..TrainingDevice::other() }
    }

    /// A device whose energy cannot be read, such as another maker's GPU. It gets time only.
    pub fn other() -> TrainingDevice {
        TrainingDevice { cuda_index: None, is_cpu: false, wait: None }
    }

    /// The GPU that CUDA knows by this index in this process.
    pub fn cuda(index: usize) -> TrainingDevice {
        TrainingDevice { cuda_index: Some(index), ..TrainingDevice::other() }
    }

    /// For a framework that queues work of its own: `wait` returns when all of it is done. It is
    /// called on the training thread, at the edges of windows and epochs.
    pub fn wait_with(
        self,
        wait: impl Fn() -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        TrainingDevice { wait: Some(Arc::new(wait)), ..self }
    }

    pub(crate) fn wait(&self) -> Result<(), Warning> {
        let Some(wait) = &self.wait else { return Ok(()) };
        let cause = match catch_unwind(AssertUnwindSafe(|| wait())) {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(panic) => panic_text(&*panic).to_owned(),
        };
        Err(Warning::new(
            "device_wait",
            format!(
                "waiting for the training device failed ({cause}), so this run's times may be \
                 short and it will not teach the tuner. Check the device and its driver."
            ),
        ))
    }
}

impl fmt::Debug for TrainingDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrainingDevice")
            .field("cuda_index", &self.cuda_index)
            .finish_non_exhaustive()
    }
}
