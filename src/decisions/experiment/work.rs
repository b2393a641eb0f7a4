//! How a step's time follows the work that the user counts, so that uneven steps can be compared.
//!
//! Time is taken to go with a power of the work. That is 1 where the kernels are the whole step, and
//! 0 where it waits for its input or its overhead.

use std::collections::BTreeMap;

use super::constants::{EXPONENT, EXPONENT_SPREAD, LEAST_SCATTER};
use super::rhythm::{Rhythm, Steps};
use super::space::Point;
use crate::types::reading::Position;
use crate::types::record::WindowRecord;
use crate::types::setting::Levels;

#[derive(Clone, Debug)]
pub struct WorkModel {
    /// The mean work of a step. `None` if the latest window has no count.
    usual: Option<f64>,
    /// The exponent and its variance, for any values and for those that have windows of their own.
    pooled: (f64, f64),
    exponents: BTreeMap<Levels, (f64, f64)>,
    /// Of what the work leaves unexplained.
    pub rhythm: Option<Rhythm>,
}

impl WorkModel {
    pub const UNCOUNTED: WorkModel =
        WorkModel { usual: None, pooled: (0.0, 0.0), exponents: BTreeMap::new(), rhythm: None };

    /// Fits the model by regressing each window on the one before it in the same configuration.
    pub fn fit(windows: &[(&WindowRecord, Point)]) -> WorkModel {
        let model = WorkModel::of_work(windows);
        let mut before = BTreeMap::new();
        let pairs = Vec::from_iter(windows.iter().filter_map(|&(window, point)| {
            let timing =
                (profiled(window), window.usage.time.0 / model.amount(point, window.done()));
            Some([before.insert((window.run, point), timing)?, timing])
        }));
        let steps = windows.iter().map(|one| one.0.end_step()).max().unwrap_or(0);
        WorkModel { rhythm: Rhythm::fit(&pairs, steps), ..model }
    }

    fn of_work(windows: &[(&WindowRecord, Point)]) -> WorkModel {
        if windows.last().is_none_or(|last| last.0.work.is_none()) {
            return WorkModel::UNCOUNTED;
        }
        let (mut before, mut changes, mut totals) = (BTreeMap::new(), Vec::new(), (0.0, 0.0));
        for &(window, point) in windows.iter().filter(|one| one.0.work.is_some()) {
            let steps = window.profile_steps.max(1) as f64;
            let logs = [window.amount(), window.usage.time.0].map(|total| (total / steps).ln());
            let earlier = before.insert((window.run, point), logs);
            changes.extend(earlier.map(|earlier: [f64; 2]| {
                (point.levels, logs[0] - earlier[0], logs[1] - earlier[1])
            }));
            totals = (totals.0 + window.amount(), totals.1 + steps);
        }
        let regress = |levels: Option<Levels>, (mean, variance): (f64, f64), scatter: f64| {
            let ours =
                changes.iter().filter(|change| levels.is_none_or(|levels| change.0 == levels));
            let (xx, xy) = ours.fold((0.0, 0.0), |(xx, xy), &(_, x, y)| (xx + x * x, xy + x * y));
            let precision = 1.0 / variance + xx / scatter;
            (((mean / variance + xy / scatter) / precision).clamp(0.0, 1.5), 1.0 / precision)
        };
        let prior = (EXPONENT.0, EXPONENT.1.powi(2));
        let rough = regress(None, prior, LEAST_SCATTER.powi(2)).0;
        let squares: f64 = changes.iter().map(|&(_, x, y)| (y - rough * x).powi(2)).sum();
        let scatter = squares / (changes.len().max(2) - 1) as f64 + LEAST_SCATTER.powi(2);
        let pooled = regress(None, prior, scatter);
        let pooled = (pooled.0, pooled.1 + EXPONENT_SPREAD.powi(2));
        let exponents = before
            .keys()
            .map(|(_, point)| (point.levels, regress(Some(point.levels), pooled, scatter)));
        WorkModel {
            usual: Some(totals.0 / totals.1),
            pooled,
            exponents: exponents.collect(),
            rhythm: None,
        }
    }

    /// The usual steps that those `done` amount to. With no count of work, it is their samples.
    pub fn amount(&self, point: Point, done: Position) -> f64 {
        match self.log_ratio(done) {
            Some(log_ratio) => done.samples as f64 * (self.exponent(point).0 * log_ratio).exp(),
            None => done.samples as f64,
        }
    }

    /// The same for a window, whose place in the loop's rhythm is known.
    pub fn amount_of(&self, point: Point, window: &WindowRecord) -> f64 {
        let factor = self.rhythm.map_or(1.0, |rhythm| rhythm.factor(profiled(window)));
        self.amount(point, window.done()) * factor
    }

    /// The variance of the log of that, for not knowing the exponent.
    pub fn variance(&self, point: Point, done: Position) -> f64 {
        self.log_ratio(done).map_or(0.0, |log_ratio| self.exponent(point).1 * log_ratio.powi(2))
    }

    fn exponent(&self, point: Point) -> (f64, f64) {
        self.exponents.get(&point.levels).copied().unwrap_or(self.pooled)
    }

    fn log_ratio(&self, done: Position) -> Option<f64> {
        let usual = self.usual.filter(|_| done.work > 0 && done.step > 0)?;
        Some((done.work as f64 / done.step as f64 / usual).ln())
    }
}

fn profiled(window: &WindowRecord) -> Steps {
    (window.end_step().saturating_sub(window.profile_steps), window.end_step())
}
