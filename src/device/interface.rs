//! What the tuner needs of the hardware. Another vendor's GPUs are one more implementation.

use super::host;
use super::node_reports::NodeUsage;
use crate::types::reading::{EnergyTotal, Hardware};
use crate::types::record::{Disturbance, EnergySource};
use crate::types::units::{Seconds, Watts};
use crate::types::warning::Warning;

/// The training done since the last wait. Only a simulated device needs to be told.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub steps: usize,
    pub samples: usize,
    pub micro_batch_size: Option<usize>,
}

/// Why a limit is not in force.
pub enum NotSet {
    /// The driver may answer again.
    ForNow(Warning),
    ForGood(Warning),
    /// Someone else has set a limit, which stands.
    Overridden(Warning),
}

/// All devices of one run. The defaults are those of a device with no meter and no limit, timed by
/// the host's clock. Dropping it puts back the limit found.
pub trait Device: Send {
    fn hardware(&self) -> Hardware;

    /// Waits for the queued work, and tells the time since some fixed moment. A fault comes with
    /// the time, since there is always the host's clock to fall back on.
    fn wait(&mut self, _done: Work) -> (Seconds, Option<Warning>) {
        (host::now(), None)
    }

    fn meter(&self) -> Option<&dyn Meter> {
        None
    }

    /// The lowest limit that may be set. `None` if none may be.
    fn lowest_limit(&self) -> Option<Watts> {
        None
    }

    fn set_limit(&mut self, _limit: Watts) -> Result<(), NotSet> {
        Ok(())
    }

    /// Whether the limit found is in force. A signal puts it back at any moment.
    fn is_as_found(&self) -> bool {
        true
    }

    /// Puts back the limit found, and waits a while for a driver that is away.
    fn restore_limit(&mut self) -> Result<(), NotSet> {
        self.hardware().found_limit.map_or(Ok(()), |found| self.set_limit(found))
    }

    /// Takes what the run's other nodes have measured.
    fn hear(&mut self, _news: &NodeUsage) {}
}

/// The part of a device that measures energy.
pub trait Meter {
    fn source(&self) -> EnergySource;

    /// The time on the meter's own clock.
    fn now(&self) -> Seconds;

    /// The time on the meter's clock, at the edge of a span whose energy is wanted as exactly as can be. `is_final`
    /// says that its energy will not be asked for again.
    fn mark(&self, _is_final: bool) -> Seconds {
        self.now()
    }

    /// Each device's energy up to `at`. A moment that is unknown now may be known later.
    fn energy_at(&self, at: Seconds) -> Option<Vec<EnergyTotal>>;

    /// What is wrong with it at present.
    fn warnings(&self) -> Vec<Warning> {
        Vec::new()
    }

    /// How long after a moment the figure for it stops being an extrapolation.
    fn lag(&self) -> Seconds {
        Seconds(0.0)
    }

    /// Waits until the figure for `at` is as good as it will get.
    fn wait_until_settled(&self, _at: Seconds) {}

    /// The training is in this many processes that this one has started.
    fn expect_children(&self, _count: usize) {}

    /// One of the training's processes has this id.
    fn expect_process(&self, _id: u32) {}

    /// How long other processes have used the devices, since some fixed moment.
    fn shared_time(&self) -> Seconds {
        Seconds(0.0)
    }

    /// The ids of the processes that hold memory on the devices, as the host numbers them.
    fn processes(&self) -> Vec<u32> {
        Vec::new()
    }

    /// What has disturbed the devices since `since`.
    fn disturbance(&self, _since: Seconds) -> Option<Disturbance> {
        None
    }
}

/// Hardware with nothing but time to measure.
impl Device for Hardware {
    fn hardware(&self) -> Hardware {
        self.clone()
    }
}
