//! Energy at any moment, from a counter that moves only now and then.
//!
//! Two bare readings of a counter that moves every 100 ms can be off by 100 ms of energy. The
//! moments at which it moved are exact, though, and the energy between them is interpolated.

use std::collections::VecDeque;

use crate::data::units::{Joules, Seconds, Watts};

/// Nearly two hours at ten steps a second, in a megabyte.
const MOST_STEPS: usize = 65_536;

#[derive(Debug, Default)]
pub struct CounterSteps {
    steps: VecDeque<(Seconds, Joules)>,
}

impl CounterSteps {
    /// Notes that the counter moved to `total` at the moment `at`.
    pub fn push(&mut self, at: Seconds, total: Joules) {
        if self.steps.back().is_some_and(|&(last, _)| at <= last) {
            return;
        }
        if self.steps.len() == MOST_STEPS {
            // Thinning, where dropping the oldest would lose the start of a very long window.
            let mut index = 0;
            self.steps.retain(|_| {
                index += 1;
                index > MOST_STEPS / 2 || index % 2 == 1
            });
        }
        self.steps.push_back((at, total));
    }

    pub fn last(&self) -> Option<(Seconds, Joules)> {
        self.steps.back().copied()
    }

    /// The power between the last two steps.
    pub fn recent_power(&self) -> Option<Watts> {
        self.power_before(self.steps.len().checked_sub(1)?)
    }

    /// `None` until the counter has moved twice. Beyond the last step this extrapolates.
    pub fn energy_at(&self, at: Seconds) -> Option<Joules> {
        let last = self.steps.len().checked_sub(1).filter(|&last| last > 0)?;
        let after = self.steps.partition_point(|&(time, _)| time < at).clamp(1, last);
        let (time, total) = self.steps[after];
        Some(total + self.power_before(after)? * (at - time))
    }

    fn power_before(&self, index: usize) -> Option<Watts> {
        let (earlier, later) = (self.steps.get(index.checked_sub(1)?)?, self.steps.get(index)?);
        Some((later.1 - earlier.1) / (later.0 - earlier.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interpolates_between_steps_and_extrapolates_past_them() {
        let mut steps = CounterSteps::default();
        steps.push(Seconds(1.0), Joules(100.0));
        assert_eq!(steps.energy_at(Seconds(1.0)), None);
        steps.push(Seconds(2.0), Joules(200.0));
        steps.push(Seconds(3.0), Joules(500.0));
        let at = |time| steps.energy_at(Seconds(time)).unwrap().0;
        assert_eq!([at(1.5), at(2.0), at(2.5), at(3.5)], [150.0, 200.0, 350.0, 650.0]);
    }

    #[test]
    fn memory_is_bounded_and_old_moments_still_answer() {
        let mut steps = CounterSteps::default();
        for step in 0..3 * MOST_STEPS {
            steps.push(Seconds(step as f64), Joules(2.0 * step as f64));
        }
        assert!(steps.steps.len() <= MOST_STEPS);
        assert_eq!(steps.energy_at(Seconds(10.5)), Some(Joules(21.0)));
    }
}
