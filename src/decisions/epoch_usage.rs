//! What an epoch takes, with pauses left out.

use super::experiment::effect::Effect;
use super::experiment::space::Point;
use crate::types::units::Usage;

/// A pause is told against this many of the latest epochs.
const EPOCHS_COMPARED: usize = 8;
/// The next epoch is taken to be like this many.
const EPOCHS_OF_FORECAST: usize = 2;
/// An epoch that takes this many times as long as any other held a pause, such as a suspension.
/// Against a single other epoch, it takes the square.
const PAUSE_RATIO: f64 = 1.5;

#[derive(Default)]
pub struct LatestEpochs {
    epochs: Vec<EpochUsage>,
    /// The sum of those before them, and their number.
    earlier: (EpochUsage, usize),
    /// Whether the last one was left out.
    was_paused: bool,
}

pub struct EpochUsage {
    /// Of its steps, in each configuration.
    pub parts: Vec<(Point, Usage)>,
    pub rest: Usage,
}

impl Default for EpochUsage {
    fn default() -> EpochUsage {
        EpochUsage { parts: Vec::new(), rest: Usage::ZERO }
    }
}

impl EpochUsage {
    /// With each part moved by the effect that `shift` gives for its configuration.
    fn moved(&self, shift: impl Fn(Point) -> Effect) -> Usage {
        Usage::total(self.parts.iter().map(|&(point, usage)| shift(point).on(usage)))
            .plus(self.rest)
    }

    fn total(&self) -> Usage {
        Usage::total(self.parts.iter().map(|part| part.1)).plus(self.rest)
    }
}

impl LatestEpochs {
    /// Leaves out an epoch that is now seen to have held a pause, and returns that pause.
    pub fn add(&mut self, epoch: EpochUsage) -> Option<Usage> {
        let was_paused = std::mem::take(&mut self.was_paused);
        self.epochs.push(epoch);
        self.retire(self.epochs.len().saturating_sub(EPOCHS_COMPARED));
        let mut totals: Vec<(usize, Usage)> =
            self.epochs.iter().map(EpochUsage::total).enumerate().collect();
        totals.sort_by(|a, b| a.1.time.0.total_cmp(&b.1.time.0));
        let (place, longest) = totals.pop()?;
        let ratio = if totals.len() == 1 { PAUSE_RATIO.powi(2) } else { PAUSE_RATIO };
        totals.last().filter(|next| longest.time > next.1.time * ratio)?;
        // If the last epoch was left out too, the job has become slower.
        if was_paused {
            self.retire(place);
            return None;
        }
        self.epochs.remove(place);
        self.was_paused = place == totals.len();
        Some(longest.less(Usage::mean(&Vec::from_iter(totals.into_iter().map(|one| one.1)))?))
    }

    /// The mean of all the epochs, since they may grow or shrink as a run goes on. `shift` gives the effect by which to
    /// move each configuration's part.
    pub fn mean(&self, shift: impl Fn(Point) -> Effect) -> Option<Usage> {
        let all = self.epochs.iter().chain([&self.earlier.0]).map(|epoch| epoch.moved(&shift));
        let count = self.epochs.len() + self.earlier.1;
        (count > 0).then(|| Usage::total(all).scaled(1.0 / count as f64))
    }

    /// The same for the next epoch, by the latest ones.
    pub fn next(&self, shift: impl Fn(Point) -> Effect) -> Option<Usage> {
        let latest = self.epochs.iter().rev().take(EPOCHS_OF_FORECAST);
        Usage::mean(&latest.map(|epoch| epoch.moved(&shift)).collect::<Vec<_>>())
    }

    fn retire(&mut self, count: usize) {
        let (sum, number) = &mut self.earlier;
        for epoch in self.epochs.drain(..count) {
            (sum.rest, *number) = (sum.rest.plus(epoch.rest), *number + 1);
            for (point, usage) in epoch.parts {
                match sum.parts.iter_mut().find(|part| part.0 == point) {
                    Some(part) => part.1 = part.1.plus(usage),
                    None => sum.parts.push((point, usage)),
                }
            }
        }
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
        assert_eq!(after(&[10.0, 10.0, 30.0, 30.0, 30.0]).1, 20.0);
    }

    #[test]
    fn epochs_that_grow_count_as_their_mean() {
        assert_eq!(after(&Vec::from_iter((10..=40).map(f64::from))), (0.0, 25.0));
    }
}
