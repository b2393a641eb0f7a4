//! The configurations that a run may take.

use std::collections::BTreeMap;

use crate::types::setting::{
    Candidate, Choices, Configuration, Declaration, Levels, MOST_SETTINGS, Tried, Values,
};
use crate::types::units::Watts;

/// A configuration, by the index of each setting's value. The limit's counts down from the one found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Point {
    pub levels: Levels,
    pub limit: usize,
}

impl Point {
    /// The user's own configuration. It sorts before every other.
    pub const OWN: Point = Point { levels: [0; MOST_SETTINGS], limit: 0 };

    pub fn at_limit(self, limit: usize) -> Point {
        Point { limit, ..self }
    }

    /// This point's values at the limit found.
    pub fn at_found(self) -> Point {
        self.at_limit(0)
    }

    pub fn with(mut self, setting: usize, level: usize) -> Point {
        self.levels[setting] = level as u8;
        self
    }

    /// Whether every setting but the limit is as the user has it.
    pub fn has_own_values(self) -> bool {
        self.levels == Point::OWN.levels
    }
}

#[derive(Clone, Debug, Default)]
pub struct Space {
    /// From the limit found downwards. Empty if the devices have none.
    pub limits: Vec<Watts>,
    pub has_control: bool,
    pub settings: Vec<Declaration>,
    pub too_large: Vec<Levels>,
    /// How many of those were found so by earlier runs. They come first.
    pub recalled_too_large: usize,
    /// The settings that have to stay at the user's value, each with the cause.
    pub kept: BTreeMap<usize, String>,
    /// The values at which a training has failed, by setting and level, each with whether that was this one.
    pub failed: BTreeMap<(usize, usize), bool>,
}

/// The spacing of the limits that are tried. Finer ones would differ by less than the noise.
const LIMIT_STEP: Watts = Watts(25.0);

/// The limits to try, from the one found down to the lowest.
pub fn limits_between(lowest: Watts, found: Watts) -> impl Iterator<Item = Watts> {
    let steps = (0..).map(move |steps| found - LIMIT_STEP * f64::from(steps));
    steps.take_while(move |limit| *limit > lowest).chain([Watts(lowest.0.min(found.0))])
}

impl Space {
    /// Takes up what has not fitted or has failed in earlier runs.
    pub fn recall(&mut self, earlier: &[Choices]) {
        let too_large = earlier.iter().flat_map(|choices| &choices.too_large);
        let too_large = Vec::from_iter(
            too_large.filter_map(|values| Some(self.point_of_values(values)?.levels)),
        );
        let replaced = std::mem::replace(&mut self.recalled_too_large, too_large.len());
        self.too_large.splice(..replaced, too_large);
        let failed =
            self.tried_in(earlier).filter(|one| one.1.has_failed).map(|one| (one.0, false));
        self.failed.extend(Vec::from_iter(failed));
    }

    /// What earlier runs have found of each value that this one has too, by setting and level.
    pub fn tried_in<'a>(
        &'a self,
        earlier: &'a [Choices],
    ) -> impl Iterator<Item = ((usize, usize), &'a Tried)> {
        earlier.iter().flat_map(|choices| &choices.settings).flat_map(move |choice| {
            choice
                .values
                .iter()
                .filter_map(move |tried| Some((self.find(&choice.name, &tried.value)?, tried)))
        })
    }

    pub fn configuration(&self, point: Point) -> Configuration {
        let labelled = |(setting, _, value): (usize, usize, &Candidate)| {
            (self.settings[setting].name.clone(), value.label.clone())
        };
        let values = BTreeMap::from_iter(self.values_of(point).map(labelled)).into();
        Configuration { limit: self.limits.get(point.limit).copied(), values }
    }

    /// The point of a configuration, or `None` if it has a value that this space lacks. A setting that it lacks is at
    /// the user's value.
    pub fn point(&self, configuration: &Configuration) -> Option<Point> {
        let limit = if self.limits.is_empty() { 0 } else { self.index_of(configuration.limit?)? };
        Some(self.point_of_values(&configuration.values)?.at_limit(limit))
    }

    pub fn point_of_values(&self, values: &Values) -> Option<Point> {
        values.iter().try_fold(Point::OWN, |point, (name, label)| {
            let (setting, level) = self.find(name, label)?;
            Some(point.with(setting, level))
        })
    }

    /// The index of a setting, and the level of one of its values.
    pub fn find(&self, name: &str, label: &str) -> Option<(usize, usize)> {
        let setting = self.settings.iter().position(|setting| setting.name == name)?;
        Some((setting, self.settings[setting].values.iter().position(|one| one.label == label)?))
    }

    pub fn index_of(&self, limit: Watts) -> Option<usize> {
        self.limits.iter().position(|known| (*known - limit).0.abs() < 0.5)
    }

    /// Each setting's index, with the level and the value that it has at `point`.
    pub fn values_of(&self, point: Point) -> impl Iterator<Item = (usize, usize, &Candidate)> {
        self.settings.iter().zip(point.levels).enumerate().map(|(setting, (declared, level))| {
            (setting, usize::from(level), &declared.values[usize::from(level)])
        })
    }

    pub fn allows(&self, point: Point) -> bool {
        let is_usable = |(setting, level, _): (usize, usize, &Candidate)| {
            level == 0
                || !(self.kept.contains_key(&setting)
                    || self.failed.contains_key(&(setting, level)))
        };
        (point.limit == 0 || self.has_control)
            && self.values_of(point).all(is_usable)
            && self.fits(point)
    }

    /// Whether it may fit in memory, since it takes less in some way than all that did not.
    pub fn fits(&self, point: Point) -> bool {
        let takes_as_much = |&levels: &Levels| {
            let theirs = self.values_of(Point { levels, limit: 0 });
            self.values_of(point).zip(theirs).all(|((_, level, ours), (_, other, theirs))| {
                level == other || ours.memory.zip(theirs.memory).is_some_and(|(a, b)| a >= b)
            })
        };
        point.has_own_values() || !self.too_large.iter().any(takes_as_much)
    }

    /// The points that differ from `point` in one setting, from the one with index `first` on.
    pub fn neighbours(&self, point: Point, first: usize) -> impl Iterator<Item = (usize, Point)> {
        let levels = move |setting: usize| {
            (0..self.settings[setting].values.len())
                .map(move |level| (setting, point.with(setting, level)))
        };
        (first..self.settings.len()).flat_map(levels).filter(move |(_, other)| *other != point)
    }

    /// Whether the setting with this index may take another value than the user's.
    pub fn is_open(&self, setting: usize) -> bool {
        self.settings.get(setting).is_some_and(|one| one.values.len() > 1)
            && !self.kept.contains_key(&setting)
    }

    /// Whether that holds of any setting other than the limit.
    pub fn has_choice(&self) -> bool {
        (0..self.settings.len()).any(|setting| self.is_open(setting))
    }
}
