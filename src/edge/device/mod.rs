//! Timers, energy meters and power limits, real and simulated.

pub mod counter;
pub mod energy_log;
pub mod host;
pub mod in_use;
pub mod nvidia;
mod open;
pub mod rapl;
pub mod rig;
pub mod selection;
pub mod simulated;
pub mod training_device;

pub use open::{CONTROL_VARIABLE, Request, Subject, allowed_control, open};

use self::energy_log::Reading;
use crate::data::event::Warning;
use crate::data::record::{Disturbance, EnergySource};
use crate::data::units::{Seconds, Watts};

/// The training done since the last mark. Only a simulated timer needs to be told.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub steps: usize,
    pub samples: usize,
}

pub trait Timer: Send {
    /// Waits for the work queued on the device, then tells the time since some fixed moment.
    /// A fault comes with the time, since a timer always has the host clock to fall back on.
    fn mark(&mut self, done: Work) -> (Seconds, Option<Warning>);
}

pub trait Meter: Send {
    fn source(&self) -> EnergySource;

    /// The time on the meter's own clock.
    fn now(&self) -> Seconds;

    /// The same, at the edge of a span whose energy is wanted as exactly as can be.
    fn mark(&self) -> Seconds {
        self.now()
    }

    /// Each device's energy up to `at`. A moment that is unknown now may be known later.
    fn energy_at(&self, at: Seconds) -> Option<Vec<Reading>>;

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

    /// What has disturbed the devices since `since`.
    fn disturbance(&self, _since: Seconds) -> Option<Disturbance> {
        None
    }
}

/// Control of the power limit. Dropping it puts back the limit found.
pub trait Limiter: Send {
    fn lowest(&self) -> Watts;

    /// Whether the limit found is in force. A signal puts it back at any moment.
    fn is_as_found(&self) -> bool;

    /// Whether someone else has set a limit, which then stands.
    fn is_overridden(&self) -> bool {
        false
    }

    fn set(&mut self, limit: Watts) -> Result<(), NotSet>;
}

/// Why a limit is not in force.
pub enum NotSet {
    /// The driver may answer again.
    ForNow(Warning),
    ForGood(Warning),
}
