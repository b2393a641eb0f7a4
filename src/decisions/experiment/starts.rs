//! The first steps after a change of values, which may compile or settle, and what they have cost.

use std::collections::{BTreeMap, BTreeSet};

use super::constants::RESTART_SHARE;
use super::space::{Point, Space};
use crate::types::reading::Position;
use crate::types::setting::{Candidate, Choices, Levels};
use crate::types::units::{Seconds, Usage};

/// A span of more steps than this is not taken as first steps alone.
const MOST_FIRST_STEPS: usize = 8;

/// The first steps after a change of values.
pub struct FirstSpan {
    pub point: Point,
    pub usage: Usage,
    pub done: Position,
    pub new_values: Vec<((usize, usize), Seconds)>,
}

pub struct Starts {
    /// The values that have had their first steps in this run.
    started: BTreeSet<Levels>,
    /// Those of the latest steps, and how many of their first steps are still to come.
    current: (Levels, usize),
    /// What the first use of a value has added, in this run or an earlier one, by setting and level.
    pub prices: BTreeMap<(usize, usize), Seconds>,
    /// They wait for a visit to show what such steps usually take.
    pub first_spans: Vec<FirstSpan>,
}

impl Default for Starts {
    fn default() -> Starts {
        Starts {
            started: [Point::OWN.levels].into(),
            current: (Point::OWN.levels, 0),
            prices: BTreeMap::new(),
            first_spans: Vec::new(),
        }
    }
}

impl Starts {
    /// Takes up the prices of earlier runs, which come oldest first.
    pub fn recall(&mut self, space: &Space, earlier: &[Choices]) {
        let known = space
            .tried_in(earlier)
            .filter_map(|(value, tried)| Some((value, Seconds(tried.start_s?))));
        self.prices.extend(known);
    }

    /// Keeps a span that holds first steps, until its price can be told. Returns whether it is one.
    pub fn hold_back(&mut self, space: &Space, point: Point, usage: Usage, done: Position) -> bool {
        let is_first = self.steps_due(space, point) > 0 && done.step <= MOST_FIRST_STEPS;
        let span = is_first.then(|| FirstSpan {
            point,
            usage,
            done,
            new_values: self.new_values(space, point),
        });
        self.first_spans.extend(span);
        is_first
    }

    /// The values of `point` that no visit has followed yet, and that a failure there is put down to.
    pub fn suspects(&self, space: &Space, point: Point) -> impl Iterator<Item = (usize, usize)> {
        let spans = self.first_spans.iter().filter(move |span| span.point == point);
        let just_started = spans.flat_map(|span| span.new_values.iter().copied());
        just_started.chain(self.new_values(space, point)).map(|one| one.0)
    }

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::setting::Declaration;

    /// One setting, whose second value takes 30 s to start and two steps to settle.
    fn space() -> Space {
        let values =
            [0.0, 30.0].map(|start_s| Candidate { start_s, ..Candidate::default() }).into();
        Space {
            settings: vec![Declaration { name: "compile".into(), values, settling_steps: 2 }],
            ..Space::default()
        }
    }

    #[test]
    fn a_value_is_paid_for_once_and_settles_after_each_change() {
        let (space, mut starts, point) = (space(), Starts::default(), Point::OWN.with(0, 1));
        assert_eq!(
            (starts.price(&space, point), starts.steps_due(&space, point)),
            (Seconds(30.0), 2)
        );
        assert_eq!(Vec::from_iter(starts.suspects(&space, point)), [(0, 1)]);
        starts.pass(&space, point, 2);
        assert_eq!(
            (starts.price(&space, point), starts.steps_due(&space, point)),
            (Seconds(0.0), 0)
        );
        assert_eq!(
            (starts.suspects(&space, point).count(), starts.steps_due(&space, Point::OWN)),
            (0, 2)
        );
    }

    #[test]
    fn a_measured_price_replaces_the_expected_one() {
        let (space, mut starts, point) = (space(), Starts::default(), Point::OWN.with(0, 1));
        starts.learn(&starts.new_values(&space, point), Seconds(4.0));
        assert_eq!(starts.price(&space, point), Seconds(4.0));
    }
}
