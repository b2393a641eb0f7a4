//! How the cost of an epoch changes as a run goes on, so that the start of one is not taken for its whole.

use super::unit::Unit;
use crate::decisions::gaussian::mean;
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
        let reports = ((epochs / self.length).ceil() as usize).min(self.times.len());
        let mean = |times: &[f64]| mean(times.iter().copied());
        let (latest, rest) =
            (&self.times[reports.saturating_sub(2)..reports], &self.times[reports..]);
        let ratio = mean(rest).zip(mean(latest)).map(|(rest, latest)| rest / latest);
        ratio
            .filter(|ratio| ratio.is_normal())
            .map_or(1.0, |ratio| ratio.clamp(1.0 / MOST_FALL, 1.0))
    }
}
