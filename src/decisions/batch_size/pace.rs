//! How the cost of an epoch changes as a run goes on, so that the start of one is not taken for its whole.

use super::unit::Unit;
use crate::types::record::RunRecord;

/// The first epochs are taken to cost at most this many times the later ones.
const MOST_FALL: f64 = 4.0;

/// The seconds of each report's steps in a finished run.
#[derive(Clone, Debug, Default)]
pub struct Pace {
    times: Vec<f64>,
    /// The epochs between two reports.
    length: f64,
}

impl Pace {
    /// By the latest model at the starting size that still has its curve, or else at any size.
    pub fn of(runs: &[RunRecord], start: usize, unit: Unit) -> Pace {
        let known = || runs.iter().filter(|run| run.gave_a_model() && !run.step_times.is_empty());
        let run = known().rfind(|run| run.batch_size == start).or(known().next_back());
        run.map_or_else(Pace::default, |run| Pace {
            times: run.step_times.iter().map(|time| time.0).collect(),
            length: unit.per_report(run) * run.epochs as f64 / run.step_times.len() as f64,
        })
    }

    /// The cost of the epochs after this many, over that of the latest.
    pub fn of_rest(&self, epochs: f64) -> f64 {
        let (done, rest) = self.split(epochs);
        fall(&done[done.len().saturating_sub(2)..], rest)
    }

    /// The cost of a whole run's epochs, over that of its first ones.
    pub fn of_whole(&self, epochs: f64) -> f64 {
        fall(self.split(epochs).0, &self.times)
    }

    fn split(&self, epochs: f64) -> (&[f64], &[f64]) {
        self.times.split_at(((epochs / self.length).ceil() as usize).min(self.times.len()))
    }
}

fn fall(from: &[f64], to: &[f64]) -> f64 {
    let mean = |times: &[f64]| times.iter().sum::<f64>() / times.len() as f64;
    Some(mean(to) / mean(from))
        .filter(|ratio| ratio.is_normal())
        .map_or(1.0, |ratio| ratio.clamp(1.0 / MOST_FALL, 1.0))
}
