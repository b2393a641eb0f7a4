//! What one more epoch would take, by the latest ones.

use super::experiment::effect::Effect;
use super::experiment::space::Point;
use crate::types::units::Usage;

/// The estimate is the mean of this many.
const EPOCHS_AVERAGED: usize = 8;
/// An epoch that takes this many times as long as any other held a pause, such as a suspension.
/// Against a single other epoch, it takes the square.
const PAUSE_RATIO: f64 = 1.5;

#[derive(Default)]
pub struct LatestEpochs {
    epochs: Vec<EpochUsage>,
    /// Whether the last one was left out.
    was_paused: bool,
}

pub struct EpochUsage {
    /// Of its steps, in each configuration.
    pub parts: Vec<(Point, Usage)>,
    pub rest: Usage,
}

impl EpochUsage {
    fn total(&self) -> Usage {
        Usage::total(self.parts.iter().map(|part| part.1)).plus(self.rest)
    }
}

impl LatestEpochs {
    /// Leaves out an epoch that is now seen to have held a pause, and returns that pause.
    pub fn add(&mut self, epoch: EpochUsage) -> Option<Usage> {
        let was_paused = std::mem::take(&mut self.was_paused);
        self.epochs.push(epoch);
        self.epochs.drain(..self.epochs.len().saturating_sub(EPOCHS_AVERAGED));
        let mut totals: Vec<(usize, Usage)> =
            self.epochs.iter().map(EpochUsage::total).enumerate().collect();
        totals.sort_by(|a, b| a.1.time.0.total_cmp(&b.1.time.0));
        let (place, longest) = totals.pop()?;
        let ratio = if totals.len() == 1 { PAUSE_RATIO.powi(2) } else { PAUSE_RATIO };
        totals.last().filter(|next| longest.time > next.1.time * ratio)?;
        // If the last epoch was left out too, the job has become slower.
        if was_paused {
            self.epochs.drain(..place);
            return None;
        }
        self.epochs.remove(place);
        self.was_paused = place == totals.len();
        Some(longest.less(Usage::mean(&Vec::from_iter(totals.into_iter().map(|one| one.1)))?))
    }

    /// The mean of the epochs, with each part moved by the effect that `shift` gives for its configuration.
    pub fn mean(&self, shift: impl Fn(Point) -> Effect) -> Option<Usage> {
        let moved = |epoch: &EpochUsage| {
            Usage::total(epoch.parts.iter().map(|&(point, usage)| shift(point).on(usage)))
                .plus(epoch.rest)
        };
        Usage::mean(&self.epochs.iter().map(moved).collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::units::{Seconds, Watts};

    /// The pauses that are found, and the estimate of an epoch.
    fn after(times: &[f64]) -> (f64, f64) {
        let mut latest = LatestEpochs::default();
        let epoch =
            |&time| EpochUsage { parts: Vec::new(), rest: Usage::at(Watts(1.0), Seconds(time)) };
        let paused = Usage::total(times.iter().filter_map(|time| latest.add(epoch(time))));
        (paused.time.0, latest.mean(|_| Effect::default()).unwrap().time.0)
    }

    #[test]
    fn a_suspension_is_no_part_of_an_epoch_and_a_lasting_slowdown_is() {
        assert_eq!(after(&[900.0, 10.0, 10.0]), (890.0, 10.0));
        assert_eq!(after(&[10.0, 10.0, 10.0, 900.0]), (890.0, 10.0));
        assert_eq!(after(&[10.0, 10.0, 30.0, 30.0, 30.0]).1, 30.0);
    }
}
