//! Forecasts how a trial of a fixed schedule will end, and stops one that is not worth finishing.

use super::bayes::forecast::wiggle;
use super::bayes::stopping::Payoff;
use super::constants::{CATCH_UP, CATCH_UP_SD};
use super::progress::Standing;
use crate::decisions::gaussian::mean;
use crate::decisions::gaussian::normal_below;

/// The starting size's learning curves, to hold a trial's against.
#[derive(Clone, Debug)]
pub struct Lagging {
    /// As (epochs, metric). None is empty.
    pub references: Vec<Vec<(f64, f64)>>,
    /// 1 if a higher metric is better, and -1 if a lower one is.
    pub sign: f64,
    pub tolerance: f64,
    /// The sd of the final metric from run to run.
    pub spread: f64,
    /// Of the whole schedule at the starting size.
    pub epochs: f64,
}

impl Lagging {
    /// Whether a fresh run at the best size is expected to be cheaper. `epochs` is the trial's whole schedule.
    pub fn is_hopeless(&self, now: &Standing, epochs: f64, payoff: Payoff) -> bool {
        let forecast = self.final_loss(&now.curve, epochs);
        let chance = forecast.map_or(1.0, |(loss, sd)| normal_below((self.tolerance - loss) / sd));
        let rest = (epochs - now.epochs).max(0.0) * now.epoch_cost;
        rest > chance * payoff.worth_of_finishing(epochs * now.epoch_cost)
    }

    /// How far a run of `epochs` with this curve will end behind, and the sd of that. A larger batch trails at
    /// first, so it may yet gain what the references still have to gain, or go on as its gap has been closing.
    pub fn final_loss(&self, curve: &[(f64, f64)], epochs: f64) -> Option<(f64, f64)> {
        let width = (curve.len() / 4).max(1);
        let gaps = |part: &[(f64, f64)]| -> Option<Vec<f64>> {
            let gap = |&(at, metric): &(f64, f64)| {
                Some(self.sign * (self.reference_at(at / epochs)? - metric))
            };
            part.iter().map(gap).collect()
        };
        let (before, latest) = curve.split_at(curve.len().checked_sub(width)?);
        let gap = mean(gaps(latest)?.iter().copied()).unwrap_or(0.0);
        let earlier = gaps(&before[before.len().saturating_sub(width)..]);
        let (now, count) = (latest.last()?.0, curve.len() as f64);
        let closing = earlier.filter(|gaps| !gaps.is_empty()).map_or(1.0, |gaps| {
            let parts_left = (epochs / now - 1.0).max(0.0) * count / width as f64;
            1.0 - (gap / mean(gaps.iter().copied()).unwrap_or(0.0).max(gap).max(1e-12))
                .clamp(0.0, 1.0)
                .powf(parts_left)
        });
        let middle = (latest[0].0 + now) / 2.0;
        let to_gain = self.sign * (self.reference_at(1.0)? - self.reference_at(middle / epochs)?);
        let catch_up = (CATCH_UP * to_gain.abs()).max(closing * gap);
        let first = self.references.first()?;
        let place = first.partition_point(|point| point.0 < now / epochs * self.epochs);
        let wiggle = 2.0 * wiggle(first, place).powi(2) / width as f64;
        let variance = (CATCH_UP_SD * catch_up).powi(2) + wiggle + 2.0 * self.spread.powi(2);
        Some((gap - catch_up.min(gap.max(0.0)), variance.sqrt()))
    }

    /// The references' mean at a share of the schedule, interpolated. `None` before their first metric.
    fn reference_at(&self, share: f64) -> Option<f64> {
        let epoch = share * self.epochs * (1.0 + 1e-9);
        let at = |curve: &Vec<(f64, f64)>| {
            let next = curve.partition_point(|point| point.0 <= epoch);
            let (from, before) = *curve.get(next.checked_sub(1)?)?;
            let rise = curve.get(next).map_or(0.0, |&(to, after)| (after - before) / (to - from));
            Some(before + rise * (epoch - from))
        };
        let values: Vec<f64> = self.references.iter().map(at).collect::<Option<_>>()?;
        mean(values.into_iter())
    }
}
