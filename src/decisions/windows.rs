//! Where in an epoch a window may go.

use crate::types::record::EnergySource;
use crate::types::units::Seconds;

/// The first steps of a run compile and autotune kernels, so no window includes them.
pub const SKIPPED_STEPS: usize = 5;
/// Steps timed after the skipped ones, to size the first window.
pub const PILOT_STEPS: usize = 3;
/// One step to warm up, one to profile, and the last batch, which may be short.
pub const SHORTEST_EPOCH: usize = 3;

/// A step this long shows its time by itself, and needs no others to fill the device's queue.
pub const LONG_STEP: Seconds = Seconds(0.5);

/// A card takes a few control periods to settle at a new limit.
const WARMUP_TIME: Seconds = Seconds(0.3);
/// Long enough for several ticks of the energy counter, and short enough that few hold a pause.
const PROFILE_TIME: Seconds = Seconds(0.75);
/// A window that was meant to take that long is too short to use if it takes less than this.
pub const SHORTEST_PROFILE: Seconds = Seconds(0.15);
/// The two for sampled power, which can be a mean over the last second.
const SAMPLED_TIMES: [Seconds; 2] = [Seconds(1.3), Seconds(1.5)];
/// A warm-up or a wait for the meter is left out if it is under this share of one step.
const NEGLIGIBLE_SHARE: f64 = 0.05;
/// A window is at least this share of the run so far, which bounds their number in a long run.
const LEAST_SHARE_OF_RUN: f64 = 1.0 / 50_000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts {
    pub warmup: usize,
    pub profile: usize,
}

impl Counts {
    pub fn total(self) -> usize {
        self.warmup.saturating_add(self.profile)
    }
}

/// The steps of the windows in a visit.
#[derive(Clone, Copy, Debug)]
pub struct Sizing {
    /// Of the first window. The others have no warm-up, unless the user has fixed the counts.
    pub counts: Counts,
    pub is_fixed: bool,
    /// A pause shows only against a neighbour, so a visit has two windows unless their counts are fixed.
    pub fewest_windows: usize,
}

impl Sizing {
    pub fn fixed(counts: Counts) -> Sizing {
        Sizing { counts, is_fixed: true, fewest_windows: 1 }
    }

    pub fn for_step_time(step_time: Seconds, source: EnergySource, steps_so_far: f64) -> Sizing {
        let [warmup, profile] = if source == EnergySource::Sampled {
            SAMPLED_TIMES
        } else {
            [WARMUP_TIME, PROFILE_TIME]
        };
        let counts = Counts {
            warmup: steps_unless_negligible(warmup, step_time),
            profile: steps_in(profile, step_time).max((steps_so_far * LEAST_SHARE_OF_RUN) as usize),
        };
        Sizing { counts, is_fixed: false, fewest_windows: 2 }
    }

    /// The profiled steps of a visit.
    pub fn profiled(&self, windows: usize) -> f64 {
        windows as f64 * self.counts.profile as f64
    }

    /// All steps of a visit.
    pub fn visit(&self, windows: usize) -> f64 {
        self.profiled(windows)
            + self.counts.warmup as f64 * if self.is_fixed { windows as f64 } else { 1.3 }
    }
}

pub fn steps_unless_negligible(span: Seconds, step_time: Seconds) -> usize {
    if span < step_time * NEGLIGIBLE_SHARE { 0 } else { steps_in(span, step_time) }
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
    fn windows_are_sized_by_time_and_by_the_energy_source() {
        let counts =
            |step_time, source| Sizing::for_step_time(Seconds(step_time), source, 0.0).counts;
        assert_eq!(counts(0.025, EnergySource::Counter), Counts { warmup: 12, profile: 30 });
        assert_eq!(counts(0.5, EnergySource::Sampled), Counts { warmup: 3, profile: 3 });
        assert_eq!(counts(10.0, EnergySource::Counter), Counts { warmup: 0, profile: 1 });
    }
}
