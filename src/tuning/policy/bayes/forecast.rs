//! Forecasts the epochs that a run will need, by comparing its learning curve with finished ones.

use crate::tuning::policy::constants::{CURVES_COMPARED, FORECAST_SD_AT_END, FORECAST_SD_AT_START};
use crate::tuning::policy::trial::Trial;
use crate::types::target::Target;

#[derive(Clone, Debug)]
pub struct Forecaster {
    target: Target,
    /// Each run's epochs, with its shortfall at every epoch that set a new best.
    runs: Vec<(f64, Vec<(f64, f64)>)>,
}

impl Forecaster {
    /// The forecaster of these trials, once one has reached the target.
    pub fn of(target: Target, trials: &[&Trial]) -> Option<Forecaster> {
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
        let runs: Vec<_> = reached.take(CURVES_COMPARED).map(bests).collect();
        (!runs.is_empty()).then_some(Forecaster { target, runs })
    }

    /// The mean and variance of log(total * epochs / equivalent), where a finished run took `total`
    /// epochs and had this run's best metric after `equivalent`.
    pub fn forecast(&self, curve: &[(usize, f64)], epochs: usize) -> Option<(f64, f64)> {
        let best = curve
            .iter()
            .map(|&(_, metric)| self.target.shortfall(metric))
            .min_by(f64::total_cmp)?;
        // A run that validates only now and then is judged as of the last time that it did.
        let epochs = curve.last()?.0.min(epochs) as f64;
        let (mut forecast, mut variance) = (0.0, 0.0);
        for (total, bests) in &self.runs {
            // `equivalent` lies between the epochs at which that run matched this metric and beat it.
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
            forecast += (total * epochs / equivalent).ln();
            variance += (FORECAST_SD_AT_END + FORECAST_SD_AT_START * (1.0 - equivalent / total))
                .powi(2)
                + (0.4 * (latest - earliest).max(1.0) / equivalent).powi(2);
        }
        let count = self.runs.len() as f64;
        Some((forecast / count, variance / count))
    }
}
