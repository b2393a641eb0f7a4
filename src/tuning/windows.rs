//! Where in an epoch a window may go.

use crate::types::units::Seconds;

/// The first steps of a run compile and autotune kernels, so no window includes them.
pub const SKIPPED_STEPS: usize = 5;
/// Steps timed after the skipped ones, to size the first window.
pub const PILOT_STEPS: usize = 3;
/// One step to warm up, one to profile, and the last batch, which may be short.
pub const SHORTEST_EPOCH: usize = 3;

/// A card takes a few control periods to settle at a new limit.
const WARMUP_TIME: Seconds = Seconds(0.3);
/// Ten steps of the energy counter.
const PROFILE_TIME: Seconds = Seconds(1.0);
const FEWEST: Counts = Counts { warmup: 1, profile: 4 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts {
    pub warmup: usize,
    pub profile: usize,
}

impl Counts {
    pub fn for_step_time(step_time: Seconds) -> Counts {
        Counts {
            warmup: steps_in(WARMUP_TIME, step_time).max(FEWEST.warmup),
            profile: steps_in(PROFILE_TIME, step_time).max(FEWEST.profile),
        }
    }

    pub fn total(self) -> usize {
        self.warmup.saturating_add(self.profile)
    }
}

pub fn steps_in(span: Seconds, step_time: Seconds) -> usize {
    (span.0 / step_time.0.max(1e-9)).ceil() as usize
}

/// The window to start at `step` of an epoch of `epoch_steps`, or `None` to wait for the next
/// epoch. It ends before the epoch's last batch.
pub fn fit(wanted: Counts, step: usize, epoch_steps: usize) -> Option<Counts> {
    let usable = epoch_steps.saturating_sub(1);
    let left = usable.saturating_sub(step);
    if wanted.total() <= usable {
        return (wanted.total() <= left).then_some(wanted);
    }
    // No epoch will hold it. Most of this one serves nearly as well as all of the next.
    if left < SHORTEST_EPOCH - 1 || left < usable.div_ceil(2) {
        return None;
    }
    let share = wanted.warmup as f64 / (wanted.warmup as f64 + wanted.profile as f64);
    let warmup = ((left as f64 * share) as usize).clamp(wanted.warmup.min(1), left - 1);
    Some(Counts { warmup, profile: left - warmup })
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZEUS: Counts = Counts { warmup: 10, profile: 40 };

    #[test]
    fn a_window_that_would_touch_the_last_batch_waits() {
        assert_eq!(fit(ZEUS, 49, 100), Some(ZEUS));
        assert_eq!(fit(ZEUS, 50, 100), None);
    }

    #[test]
    fn a_window_longer_than_the_epoch_is_scaled_down() {
        assert_eq!(fit(ZEUS, 0, 51), Some(ZEUS));
        assert_eq!(fit(ZEUS, 0, 50), Some(Counts { warmup: 9, profile: 40 }));
        assert_eq!(fit(ZEUS, 0, 7), Some(Counts { warmup: 1, profile: 5 }));
        assert_eq!(fit(ZEUS, 0, 3), Some(Counts { warmup: 1, profile: 1 }));
        assert_eq!(fit(ZEUS, 0, 2), None);
    }

    #[test]
    fn windows_are_sized_by_time_with_a_floor_in_steps() {
        assert_eq!(Counts::for_step_time(Seconds(0.02)), Counts { warmup: 15, profile: 50 });
        assert_eq!(Counts::for_step_time(Seconds(5.0)), FEWEST);
    }
}
