//! Energy at any moment, from a counter that moves only now and then.
//!
//! Two bare readings of a counter that moves every 100 ms can be off by 100 ms of energy. The
//! moments at which it moved are exact, though, and the energy between them is interpolated.

use std::collections::VecDeque;

use crate::types::units::{Joules, Seconds, Watts};

/// Nearly two hours at ten steps a second, in a megabyte.
const MOST_STEPS: usize = 65_536;
/// A draw is level if it moves by less than this share of the change beside it.
const LEVEL: f64 = 0.05;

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

    pub fn forget_after(&mut self, moment: Seconds) {
        self.steps.truncate(self.steps.len() - self.count_after(moment));
    }

    pub fn last(&self) -> Option<(Seconds, Joules)> {
        self.steps.back().copied()
    }

    /// The power between the last two steps.
    pub fn recent_power(&self) -> Option<Watts> {
        self.power_before(self.steps.len().checked_sub(1)?)
    }

    pub fn count_after(&self, moment: Seconds) -> usize {
        self.steps.len() - self.steps.partition_point(|&(time, _)| time <= moment)
    }

    /// The energy up to `at`, or `None` until the counter has moved twice. Beyond the last step this extrapolates.
    pub fn energy_at(&self, at: Seconds) -> Option<Joules> {
        let last = self.steps.len().checked_sub(1).filter(|&last| last > 0)?;
        let after = self.steps.partition_point(|&(time, _)| time < at).clamp(1, last);
        let ((start, total), (end, _)) = (self.steps[after - 1], self.steps[after]);
        let straight = total + self.power_before(after)? * (at - start);
        let bend = self.bend(after, (at - start) / (end - start)).unwrap_or_default();
        Some(straight + bend * (end - start))
    }

    /// How far the energy at `share` of the way through a span is from the straight line, over the
    /// span's length. The spans on each side show how the draw changed within it.
    fn bend(&self, after: usize, share: f64) -> Option<Watts> {
        let power = |offset: isize| {
            self.power_before(after.checked_add_signed(offset)?).map(|power| power.0)
        };
        let (before, mean, next) = (power(-1)?, power(0)?, power(1)?);
        let change = next - before;
        if !(0.0..=1.0).contains(&share) || change == 0.0 {
            return None;
        }
        let is_level =
            |a: Option<f64>, b: f64| a.is_some_and(|a| (a - b).abs() < LEVEL * change.abs());
        // The share of the span that passed at the earlier draw, if the draw jumped once.
        let jump_at = (next - mean) / change;
        if (-LEVEL..=1.0 + LEVEL).contains(&jump_at)
            && (is_level(power(-2), before) || is_level(power(2), next))
        {
            let jump_at = jump_at.clamp(0.0, 1.0);
            return Some(Watts(-change * (share * (1.0 - jump_at)).min((1.0 - share) * jump_at)));
        }
        // A ramp, by the slope to each neighbour's middle. A long neighbour says little about it.
        let length = |index: usize| (self.steps[index].0 - self.steps[index - 1].0).0;
        let own = length(after);
        let [left, right] = [after - 1, after + 1].map(|index| 2.0 * own / (own + length(index)));
        let rise =
            ((mean - before) * left.powi(2) + (next - mean) * right.powi(2)) / (left + right);
        // Kept from falling below zero at either end.
        let rise = rise.clamp(-2.0 * mean.abs(), 2.0 * mean.abs());
        Some(Watts(-rise * share * (1.0 - share) / 2.0))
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

    fn sampled(energy: impl Fn(f64) -> f64) -> CounterSteps {
        let mut steps = CounterSteps::default();
        (0..10).map(f64::from).for_each(|time| steps.push(Seconds(time), Joules(energy(time))));
        steps
    }

    #[test]
    fn a_jump_and_a_ramp_within_a_span_are_followed() {
        let jump = |time: f64| 50.0 * time + 200.0 * (time - 4.3).max(0.0);
        let ramp = |time: f64| 50.0 * time + 10.0 * time * time;
        for energy in [&jump as &dyn Fn(f64) -> f64, &ramp] {
            for time in [3.5, 4.1, 4.3, 4.8, 5.5] {
                assert!(
                    (sampled(energy).energy_at(Seconds(time)).unwrap().0 - energy(time)).abs()
                        < 1e-9
                );
            }
        }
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
