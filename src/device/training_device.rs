//! Where the training runs, and how to wait for it.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::types::error::{BoxError, panic_text};
use crate::types::warning::{Warning, WarningKind};

type Wait = dyn Fn() -> Result<(), BoxError> + Send + Sync;

/// A card's place on the PCI bus, which Vulkan and NVML both tell.
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(hidden)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(hidden)]
pub enum Location {
    Cpu,
    Cuda(usize),
    /// An NVIDIA card under Vulkan.
    Vulkan(Option<PciAddress>),
    Other,
}

/// A device that the framework finds with `locate`.
pub fn located(locate: impl Fn() -> Location + Send + Sync + 'static) -> TrainingDevice {
    TrainingDevice { locate: Arc::new(locate), wait: None, free_memory: None }
}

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
    /// Asked only when the training starts, since a framework may have to open the device to tell.
    locate: Arc<dyn Fn() -> Location + Send + Sync>,
    wait: Option<Arc<Wait>>,
    /// Gives back what the framework has cached, so that one run's buffers do not crowd the next.
    pub(crate) free_memory: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl TrainingDevice {
    /// The CPU.
    pub fn cpu() -> TrainingDevice {
        located(|| Location::Cpu)
    }

    /// A device whose energy cannot be read, such as another maker's GPU. It gets time only.
    pub fn other() -> TrainingDevice {
        located(|| Location::Other)
    }

    /// The GPU that CUDA knows by this index in this process.
    pub fn cuda(index: usize) -> TrainingDevice {
        located(move || Location::Cuda(index))
    }

    /// Says how to wait for a framework that queues work of its own. `wait` returns when all of it is done. It is
    /// called on the training thread, at the edges of windows and epochs.
    pub fn wait_with(
        self,
        wait: impl Fn() -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        TrainingDevice { wait: Some(Arc::new(wait)), ..self }
    }

    pub(crate) fn free_memory(&self) {
        // A device that is broken shows it at the next wait.
        let _ = catch_unwind(AssertUnwindSafe(|| self.free_memory.iter().for_each(|free| free())));
    }

    pub(crate) fn location(&self) -> Location {
        catch_unwind(AssertUnwindSafe(|| (self.locate)())).unwrap_or(Location::Other)
    }

    pub(crate) fn wait(&self) -> Result<(), Warning> {
        let Some(wait) = &self.wait else { return Ok(()) };
        let cause = match catch_unwind(AssertUnwindSafe(|| wait())) {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(panic) => panic_text(&*panic).to_owned(),
        };
        Err(Warning::new(
            WarningKind::DeviceWait,
            format!(
                "waiting for the training device failed ({cause}), so this run's times may be \
                 short and it will not teach the tuner. Check the device and its driver."
            ),
        ))
    }
}

impl fmt::Debug for TrainingDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrainingDevice").finish_non_exhaustive()
    }
}
