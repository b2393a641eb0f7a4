//! Stops a trial of a fixed schedule that will end below the tolerance, or cost more than it saves.

use super::constants::{BEHIND_SDS, JUDGED_SHARES};
use super::progress::Progress;

#[derive(Clone, Debug)]
pub struct Lagging {
    /// Learning curves of the starting size, as (epoch, metric). None is empty.
    pub references: Vec<Vec<(usize, f64)>>,
    /// 1 if a higher metric is better, and -1 if a lower one is.
    pub sign: f64,
    pub tolerance: f64,
    /// The trial's steps in an epoch over the starting size's, at most 1.
    pub step_ratio: f64,
    /// Of the whole schedule.
    pub epochs: usize,
    /// Of a whole run at the trusted size.
    pub fresh_run: Option<f64>,
}

impl Lagging {
    pub fn stops(&self, progress: &Progress) -> bool {
        let epochs_left = self.epochs.saturating_sub(progress.epochs) as f64;
        let is_dearer = progress
            .costs
            .zip(self.fresh_run)
            .is_some_and(|((_, epoch), fresh_run)| epochs_left * epoch > fresh_run);
        is_dearer || self.is_behind(progress.curve) == Some(true)
    }

    /// A larger batch takes fewer steps, so it trails at first and may well catch up. Early on it is
    /// held against the reference after as many steps. Later the trend of the gap is carried to the end.
    fn is_behind(&self, curve: &[(usize, f64)]) -> Option<bool> {
        let now = curve.last()?.0 as f64;
        let share = Some(now / self.epochs as f64).filter(|&share| share <= JUDGED_SHARES.1)?;
        let pace = if share < JUDGED_SHARES.0 || curve.len() < 3 { self.step_ratio } else { 1.0 };
        // The last half of the curve, in up to three parts.
        let width = (curve.len() / 6).max(1);
        let latest = &curve[curve.len().saturating_sub(3 * width)..];
        let (mut gaps, mut variance) = (vec![0.0; latest.len() / width], 0.0);
        for (place, &(epoch, metric)) in latest.iter().enumerate() {
            let (mean, spread) = self.reference_at(epoch as f64 * pace)?;
            gaps[place / width] += self.sign * (mean - metric) / width as f64;
            variance += spread / latest.len() as f64;
        }
        let final_gap = match gaps[..] {
            [first, second, third] if third < second => {
                // It goes on shrinking as a geometric series, or in a line if it has not slowed down.
                let ratio = ((second - third) / (first - second).max(1e-12)).min(0.999);
                let parts_left =
                    (self.epochs as f64 - now) * curve.len() as f64 / (now * width as f64) + 0.5;
                third - (second - third) * ratio * (1.0 - ratio.powf(parts_left)) / (1.0 - ratio)
            }
            _ => gaps.into_iter().fold(f64::INFINITY, f64::min),
        };
        Some(final_gap > self.tolerance + BEHIND_SDS * variance.sqrt())
    }

    /// The references' mean and variance, interpolated. `None` before their first metric.
    fn reference_at(&self, epoch: f64) -> Option<(f64, f64)> {
        let at = |curve: &Vec<(usize, f64)>| {
            let next = curve.partition_point(|point| point.0 as f64 <= epoch);
            let (from, before) = *curve.get(next.checked_sub(1)?)?;
            let rise =
                curve.get(next).map_or(0.0, |&(to, after)| (after - before) / (to - from) as f64);
            Some(before + rise * (epoch - from as f64))
        };
        let values: Vec<f64> = self.references.iter().map(at).collect::<Option<_>>()?;
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        Some((mean, squares / (values.len() as f64 - 1.0).max(1.0)))
    }
}
