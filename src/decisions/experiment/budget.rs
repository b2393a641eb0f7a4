//! What exploring has cost so far, and how much more it may.

use std::collections::BTreeMap;

use super::space::Point;
use crate::types::units::Seconds;

/// Exploring takes about this many windows each time that the run grows e-fold.
const EXPLORING_WINDOWS: f64 = 500.0;

#[derive(Default)]
pub struct Budget {
    /// The steps taken in each configuration.
    steps: BTreeMap<Point, f64>,
    /// The time that starts and checks have added.
    pub prices_paid: Seconds,
    pub explored_windows: f64,
}

impl Budget {
    pub fn add_steps(&mut self, point: Point, steps: usize) {
        *self.steps.entry(point).or_default() += steps as f64;
    }

    pub fn steps(&self) -> f64 {
        self.steps.values().sum()
    }

    /// Whether the run has been any other than without leanburn.
    pub fn has_tuned(&self) -> bool {
        self.prices_paid.0 > 0.0
            || self.steps.iter().any(|(&point, &steps)| point != Point::OWN && steps > 0.0)
    }

    /// What the run has lost and what it has gained, in untuned steps. `cost` gives that of a step at a point.
    pub fn losses_and_gains(&self, step_time: Seconds, cost: impl Fn(Point) -> f64) -> (f64, f64) {
        let excesses = self.steps.iter().map(|(&point, steps)| steps * (cost(point) - 1.0));
        excesses.fold((self.prices_paid / step_time, 0.0), |(losses, gains), excess| {
            (losses + excess.max(0.0), gains - excess.min(0.0))
        })
    }

    /// Whether exploring may go on, where a window has so many steps.
    pub fn has_windows_left(&self, window_steps: f64) -> bool {
        let growth = (self.steps() / window_steps / EXPLORING_WINDOWS).ln_1p();
        self.explored_windows <= EXPLORING_WINDOWS * (1.0 + growth)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gain_in_one_configuration_hides_no_loss_in_another() {
        let mut budget = Budget::default();
        budget.add_steps(Point::OWN, 50);
        assert!(!budget.has_tuned());
        (1..=2).for_each(|limit| budget.add_steps(Point::OWN.at_limit(limit), 8));
        budget.prices_paid = Seconds(6.0);
        let sums = budget.losses_and_gains(Seconds(2.0), |point| [1.0, 0.5, 1.25][point.limit]);
        assert_eq!((sums, budget.steps(), budget.has_tuned()), ((5.0, 4.0), 66.0, true));
    }

    #[test]
    fn a_longer_run_may_explore_again() {
        let mut budget = Budget { explored_windows: 600.0, ..Budget::default() };
        assert!(!budget.has_windows_left(10.0));
        budget.add_steps(Point::OWN, 5000);
        assert!(budget.has_windows_left(10.0));
    }
}
