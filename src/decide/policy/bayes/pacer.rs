//! Tells where a run is heading, by holding its metric against that of runs that reached the target.

use crate::data::target::Target;
use crate::decide::policy::Trial;

const RUNS_COMPARED: usize = 3;
/// The doubt about log epochs that is left at the very end, and what is added at the very start.
const DOUBT_AT_END: f64 = 0.12;
const DOUBT_AT_START: f64 = 0.2;

#[derive(Clone, Debug)]
pub struct Pacer {
    target: Target,
    /// Each run's epochs, with its shortfall at every epoch that set a new best.
    runs: Vec<(f64, Vec<(f64, f64)>)>,
}

impl Pacer {
    /// `None` until a run has reached the target.
    pub fn of(target: Target, trials: &[&Trial]) -> Option<Pacer> {
        let bests = |trial: &&Trial| {
            let mut bests: Vec<(f64, f64)> = Vec::new();
            for &(epoch, metric) in trial.curve {
                let shortfall = target.shortfall(metric);
                if bests.last().is_none_or(|best| shortfall < best.1) {
                    bests.push((epoch as f64, shortfall));
                }
            }
            (trial.epochs as f64, bests)
        };
        let reached =
            trials.iter().rev().filter(|trial| trial.reached() && !trial.curve.is_empty());
        let runs: Vec<_> = reached.take(RUNS_COMPARED).map(bests).collect();
        (!runs.is_empty()).then_some(Pacer { target, runs })
    }

    /// The log of the epochs that the run will need at its pace so far, and the variance of that.
    pub fn heading(&self, curve: &[(usize, f64)], epochs: usize) -> Option<(f64, f64)> {
        let best = curve
            .iter()
            .map(|&(_, metric)| self.target.shortfall(metric))
            .min_by(f64::total_cmp)?;
        // A run that validates only now and then is judged as of the last time that it did.
        let epochs = curve.last()?.0.min(epochs) as f64;
        let (mut heading, mut doubt) = (0.0, 0.0);
        for (total, bests) in &self.runs {
            // That run stood where this one does somewhere between drawing level and going past.
            let level = bests.partition_point(|point| point.1 > best);
            let past = bests.partition_point(|point| point.1 >= best);
            let epoch_of = |index: usize| bests.get(index).map_or(*total, |point| point.0);
            let earliest = if level == past {
                level.checked_sub(1).map_or(0.0, epoch_of)
            } else {
                epoch_of(level) - 0.5
            };
            let latest = epoch_of(past) - if level == past { 0.0 } else { 0.5 };
            let equivalent = f64::midpoint(earliest, latest).max(0.5);
            heading += (total * epochs / equivalent).ln();
            doubt += (DOUBT_AT_END + DOUBT_AT_START * (1.0 - equivalent / total)).powi(2)
                + (0.4 * (latest - earliest).max(1.0) / equivalent).powi(2);
        }
        let count = self.runs.len() as f64;
        Some((heading / count, doubt / count))
    }
}
