//! How long an epoch's loop waited for its batches.

use std::time::{Duration, Instant};

use crate::types::record::INPUT_BOUND_SHARE;
use crate::types::units::Seconds;
use crate::types::warning::{Warning, WarningKind};

/// Beside a step that is briefer than this, timing each fetch would show. One in `STRIDE` is timed there.
pub const BRIEF_STEP: Duration = Duration::from_micros(100);
/// It is prime, so that it does not fall into step with a loader's workers.
pub const STRIDE: usize = 47;
/// Less than this says too little.
const LEAST_TIME: Duration = Duration::from_millis(500);
const LEAST_STEPS: usize = 10;

pub struct DataWait {
    began: Instant,
    /// The first fetch fills the loader's queue, so it stands for no other.
    first: Duration,
    later: Duration,
    timed: u32,
}

impl DataWait {
    pub fn new() -> DataWait {
        DataWait { began: Instant::now(), first: Duration::ZERO, later: Duration::ZERO, timed: 0 }
    }

    /// Takes the time of the fetch after `step` steps. Returns how many steps later the next is to be timed.
    pub fn note(&mut self, step: usize, waited: Duration) -> usize {
        if step == 0 {
            self.first = waited;
            return 1;
        }
        (self.later, self.timed) = (self.later + waited, self.timed.saturating_add(1));
        if self.began.elapsed().div_f64(step as f64) < BRIEF_STEP { STRIDE } else { 1 }
    }

    /// Takes the seconds of fetches that another process has timed.
    pub fn set_fetches(&mut self, first: f64, later_mean: f64) {
        let within_epoch = |seconds| {
            Duration::try_from_secs_f64(seconds).unwrap_or_default().min(self.began.elapsed())
        };
        (self.first, self.later, self.timed) = (within_epoch(first), within_epoch(later_mean), 1);
    }

    /// An estimate for all of `steps`, by the host's clock.
    pub fn total(&self, steps: usize) -> Seconds {
        Seconds(
            (self.first.as_secs_f64() + self.after_first(steps))
                .min(self.began.elapsed().as_secs_f64()),
        )
    }

    pub fn warning(&self, steps: usize) -> Option<Warning> {
        let time = self.began.elapsed().saturating_sub(self.first);
        let share = (self.after_first(steps) / time.as_secs_f64()).min(1.0);
        (time >= LEAST_TIME && steps >= LEAST_STEPS && share >= INPUT_BOUND_SHARE).then(|| {
            let message = format!(
                "the job is bound by its input: the loop waited for data about {:.0}% of the \
                 time. A GPU that waits burns energy and hides the effect of its limit. Add \
                 loader workers, or use faster storage.",
                100.0 * share
            );
            Warning::new(WarningKind::InputBound, message)
        })
    }

    fn after_first(&self, steps: usize) -> f64 {
        self.later.as_secs_f64() / f64::from(self.timed.max(1)) * steps.saturating_sub(1) as f64
    }
}
