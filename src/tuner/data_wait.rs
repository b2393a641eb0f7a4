//! How long an epoch's loop waited for its batches.

use std::time::{Duration, Instant};

use crate::types::record::INPUT_BOUND_SHARE;
use crate::types::units::Seconds;
use crate::types::warning::{Warning, WarningKind};

/// Two readings of the clock cost more than a step may, so one fetch in this many is timed. It is
/// prime, so that it does not fall into step with a loader's workers.
const STRIDE: usize = 11;
/// Less than this says too little.
const LEAST_TIME: Duration = Duration::from_millis(500);
const LEAST_TIMED: u32 = 2;

pub struct DataWait {
    began: Instant,
    /// The first fetch fills the loader's queue, so it stands for no other.
    first: Duration,
    later: Duration,
    timed: u32,
    next_timed: usize,
}

impl DataWait {
    pub fn new() -> DataWait {
        DataWait {
            began: Instant::now(),
            first: Duration::ZERO,
            later: Duration::ZERO,
            timed: 0,
            next_timed: 0,
        }
    }

    #[inline]
    pub fn fetch<T>(&mut self, step: usize, fetch: impl FnOnce() -> T) -> T {
        let start = (step == self.next_timed).then(Instant::now);
        let batch = fetch();
        match start.map(|start| start.elapsed()) {
            None => {}
            // The second timed fetch comes early, so that a short epoch has one.
            Some(waited) if step == 0 => (self.first, self.next_timed) = (waited, 3),
            Some(waited) => {
                self.later += waited;
                self.timed = self.timed.saturating_add(1);
                self.next_timed += STRIDE;
            }
        }
        batch
    }

    /// With the times of fetches that another process made in `steps`.
    pub fn with_fetches(self, first: f64, later_mean: Option<f64>, steps: usize) -> DataWait {
        let within_epoch = |seconds| {
            Duration::try_from_secs_f64(seconds).unwrap_or_default().min(self.began.elapsed())
        };
        let timed =
            later_mean.map_or(0, |_| u32::try_from(steps.div_ceil(2 * STRIDE)).unwrap_or(u32::MAX));
        DataWait {
            first: within_epoch(first),
            later: within_epoch(later_mean.unwrap_or(0.0)).saturating_mul(timed),
            timed,
            ..self
        }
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
        (time >= LEAST_TIME && self.timed >= LEAST_TIMED && share >= INPUT_BOUND_SHARE).then(|| {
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
