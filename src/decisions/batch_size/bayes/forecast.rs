//! Forecasts the epochs that a run will need, by comparing its learning curve with finished ones.

use crate::decisions::batch_size::constants::{
    CURVES_COMPARED, FORECAST_SD_AT_END, FORECAST_SD_AT_START, WIGGLE_SDS, WIGGLE_SPAN,
};
use crate::decisions::batch_size::trial::Trial;
use crate::decisions::batch_size::unit::Unit;
use crate::types::target::Target;

#[derive(Clone, Debug)]
pub struct Forecaster {
    target: Target,
    runs: Vec<Finished>,
}

#[derive(Clone, Debug)]
struct Finished {
    epochs: f64,
    /// At every report that set a new best: the epochs, the shortfall, and the sd of the metric around its trend.
    bests: Vec<(f64, f64, f64)>,
}

impl Forecaster {
    /// The forecaster of these trials, once one has reached the target.
    pub fn of(target: Target, trials: &[&Trial], unit: Unit) -> Option<Forecaster> {
        let bests = |trial: &&Trial| {
            let (curve, mut bests) = (unit.curve(trial.run), Vec::<(f64, f64, f64)>::new());
            for (place, &(epoch, metric)) in curve.iter().enumerate() {
                let shortfall = target.shortfall(metric);
                if bests.last().is_none_or(|best| shortfall < best.1) {
                    bests.push((epoch, shortfall, wiggle(&curve, place)));
                }
            }
            Finished { epochs: trial.epochs, bests }
        };
        let reached =
            trials.iter().rev().filter(|trial| trial.reached() && !trial.run.curve.is_empty());
        let runs: Vec<_> = reached.take(CURVES_COMPARED).map(bests).collect();
        (!runs.is_empty()).then_some(Forecaster { target, runs })
    }

    /// The mean and variance of log(total * epochs / equivalent), where a finished run took `total`
    /// epochs and had this run's best metric after `equivalent`.
    pub fn forecast(&self, curve: &[(f64, f64)]) -> Option<(f64, f64)> {
        let best = curve
            .iter()
            .map(|&(_, metric)| self.target.shortfall(metric))
            .min_by(f64::total_cmp)?;
        // A run that validates only now and then is judged as of the last time that it did.
        let epochs = curve.last()?.0;
        let (mut forecast, mut variance) = (0.0, 0.0);
        for Finished { epochs: total, bests } in &self.runs {
            // `equivalent` lies between the epochs at which that run came near this metric and left it behind.
            let margin =
                bests.iter().find(|point| point.1 <= best).or(bests.last())?.2 * WIGGLE_SDS;
            let level = bests.partition_point(|point| point.1 > best + margin);
            let past = bests.partition_point(|point| point.1 >= best - margin);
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

/// The sd of a metric around its trend, near one of its reports. A median of second differences is blind to a
/// trend, and to a single drop.
pub fn wiggle(curve: &[(f64, f64)], place: usize) -> f64 {
    let near = &curve[place.saturating_sub(WIGGLE_SPAN)..(place + WIGGLE_SPAN).min(curve.len())];
    let mut bends =
        Vec::from_iter(near.array_windows().map(|[a, b, c]| (a.1 - 2.0 * b.1 + c.1).abs()));
    bends.sort_by(f64::total_cmp);
    bends
        .get(bends.len().saturating_sub(1) / 2)
        .map_or(0.0, |median| median / 0.6745 / 6_f64.sqrt())
}
