//! The first steps after a change of values, which may compile or settle, and what they have cost.

use std::collections::{BTreeMap, BTreeSet};

use super::constants::RESTART_SHARE;
use super::space::{Point, Space};
use crate::types::setting::{Candidate, Levels};
use crate::types::units::Seconds;

pub struct Starts {
    /// The values that have had their first steps in this run.
    started: BTreeSet<Levels>,
    /// Those of the latest steps, and how many of their first steps are still to come.
    current: (Levels, usize),
    /// What the first use of a value has added, in this run or an earlier one, by setting and level.
    pub prices: BTreeMap<(usize, usize), Seconds>,
}

impl Default for Starts {
    fn default() -> Starts {
        Starts {
            started: [Point::OWN.levels].into(),
            current: (Point::OWN.levels, 0),
            prices: BTreeMap::new(),
        }
    }
}

impl Starts {
    /// The steps that have to pass at `point` before it can be measured.
    pub fn steps_due(&self, space: &Space, point: Point) -> usize {
        if point.levels == self.current.0 {
            return self.current.1;
        }
        let changed =
            (0..space.settings.len()).filter(|&one| point.levels[one] != self.current.0[one]);
        let settling = changed.map(|setting| space.settings[setting].settling_steps).max();
        settling.unwrap_or(0).max(usize::from(!self.started.contains(&point.levels)))
    }

    /// Counts steps that were taken at `point`.
    pub fn pass(&mut self, space: &Space, point: Point, steps: usize) {
        if steps > 0 {
            self.current = (point.levels, self.steps_due(space, point).saturating_sub(steps));
            self.started.insert(point.levels);
        }
    }

    /// The values of `point` that this run has not used yet, each with the time that it is expected to add.
    pub fn new_values(&self, space: &Space, point: Point) -> Vec<((usize, usize), Seconds)> {
        let is_used = |setting: usize, level| {
            self.started.iter().any(|levels| usize::from(levels[setting]) == level)
        };
        // With no word of a price, a value is taken to cost what the cheapest other one has.
        let least = |setting: usize| {
            self.prices.range((setting, 0)..(setting + 1, 0)).map(|one| *one.1).reduce(Seconds::min)
        };
        let new = space.values_of(point).filter(|&(setting, level, _)| !is_used(setting, level));
        new.map(|(setting, level, value)| {
            let expected = || value.start_time().max(least(setting).unwrap_or_default());
            ((setting, level), self.prices.get(&(setting, level)).copied().unwrap_or_else(expected))
        })
        .collect()
    }

    /// What starting `point` is expected to add.
    pub fn price(&self, space: &Space, point: Point) -> Seconds {
        let new = self.new_values(space, point);
        let is_old = |&(setting, level, _): &(usize, usize, &Candidate)| {
            level > 0 && new.iter().all(|one| one.0.0 != setting)
        };
        let again: Seconds =
            space.values_of(point).filter(is_old).map(|(_, _, value)| value.start_time()).sum();
        new.iter().map(|one| one.1).sum::<Seconds>()
            + again * (RESTART_SHARE * f64::from(!self.started.contains(&point.levels)))
    }

    /// Shares `price` among the values that were new, in the proportion of what was expected of them.
    pub fn learn(&mut self, new_values: &[((usize, usize), Seconds)], price: Seconds) {
        let weight = |expected: Seconds| expected.0 + 1e-9;
        let total: f64 = new_values.iter().map(|one| weight(one.1)).sum();
        self.prices.extend(
            new_values.iter().map(|&(value, expected)| (value, price * (weight(expected) / total))),
        );
    }
}
