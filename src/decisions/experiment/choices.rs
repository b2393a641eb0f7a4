//! What the experiment has chosen and why, for the user and for later runs.

use super::Experiment;
use super::constants::PLAIN_SDS;
use super::objective::Objective;
use super::space::Point;
use crate::decisions::action::{Action, Actions};
use crate::types::event::{Event, names};
use crate::types::options::PowerControl;
use crate::types::setting::{Choice, Choices, POWER_LIMIT, Tried, Why};

impl Experiment {
    pub fn choices(&self) -> Choices {
        let chosen = self.chosen();
        let unbounded = self.best(Objective { max_slowdown: None, ..self.objective });
        let of_values = (0..self.space.settings.len())
            .map(|setting| self.choice_of_value(setting, chosen, unbounded));
        let values = |&levels| self.space.configuration(Point { levels, limit: 0 }).values;
        Choices {
            settings: of_values.chain(self.choice_of_limit(chosen, unbounded)).collect(),
            too_large: self.space.too_large[self.space.recalled_too_large..]
                .iter()
                .map(values)
                .collect(),
            other_work: (self.evidence.surface.as_ref().filter(|_| self.space.limits.len() > 1))
                .map(|surface| rounded(self.other_share(&self.account.estimate(surface)))),
        }
    }

    /// Tells of the best limit so far, unless it has been told.
    pub fn announce(&mut self, actions: &mut Actions) {
        let is_known = self.space.has_control && self.evidence.surface.is_some();
        let Some(best) = is_known.then(|| self.best(self.objective).limit) else { return };
        if self.announced.replace(best) != Some(best) {
            let chosen = Event::new(names::LIMIT_CHOSEN)
                .with("run", self.evidence.run)
                .with("best_limit_w", self.space.limits[best].0)
                .with("found_limit_w", self.space.limits[0].0)
                .with("mode", self.mode.name())
                .with(
                    "from_history",
                    self.evidence.windows.iter().all(|window| window.run != self.evidence.run),
                );
            actions.push_back(Action::Announce(chosen));
        }
    }

    fn choice_of_value(&self, setting: usize, chosen: Point, unbounded: Point) -> Choice {
        let (declared, level) =
            (&self.space.settings[setting], usize::from(chosen.levels[setting]));
        let mut levels = Vec::from_iter(0..declared.values.len());
        let place = |level: usize| declared.values[level].place.unwrap_or(f64::MIN);
        levels.sort_by(|&a, &b| place(a).total_cmp(&place(b)));
        let tried = |level: usize| Tried {
            value: declared.values[level].label.clone(),
            cost: self.cost_of(chosen.with(setting, level), |point| {
                usize::from(point.levels[setting]) == level
            }),
            start_s: self.starts.prices.get(&(setting, level)).map(|price| rounded(price.0)),
            has_failed: self.space.failed.get(&(setting, level)) == Some(&true),
        };
        let values = levels
            .into_iter()
            .map(tried)
            .filter(|one| one.cost.or(one.start_s).is_some() || one.has_failed);
        let values = Vec::from_iter(values);
        let others = || (1..declared.values.len()).map(|level| chosen.with(setting, level));
        let is_dear = |point| {
            self.starts
                .new_values(&self.space, point)
                .iter()
                .any(|one| one.0.0 == setting && one.1.0 > 0.0)
        };
        let why = match self.space.kept.get(&setting) {
            Some(cause) => Why::RuledOut(cause.clone()),
            None if level > 0 => Why::Cheapest,
            None if declared.values.len() == 1 => Why::Asked,
            None if self.evidence.is_guess && unbounded.levels[setting] > 0 => Why::TooShort,
            None if self.evidence.is_guess
                && self
                    .evidence
                    .surface
                    .iter()
                    .flat_map(|it| &it.tried)
                    .any(|point| point.levels[setting] > 0) =>
            {
                Why::NoGain
            }
            None if unbounded.levels[setting] > 0 => Why::TooSlow,
            None if values
                .iter()
                .any(|one| one.cost.is_some() && one.value != declared.values[0].label) =>
            {
                Why::NoGain
            }
            None if (1..declared.values.len())
                .all(|level| self.space.failed.contains_key(&(setting, level))) =>
            {
                Why::Failed
            }
            None if others().any(|point| !self.space.fits(point)) => Why::OutOfMemory,
            None if others().all(is_dear) => Why::TooDearToStart,
            None => Why::TooShort,
        };
        let [own, chosen] = [0, level].map(|level| declared.values[level].label.clone());
        Choice {
            name: declared.name.clone(),
            own,
            chosen,
            why,
            values,
            time_alone: self.time_alone(setting, level),
        }
    }

    fn choice_of_limit(&self, chosen: Point, unbounded: Point) -> Option<Choice> {
        let label = |limit: usize| Some(self.space.limits.get(limit)?.0.round().to_string());
        let tried = |limit: usize| {
            let cost = Some(self.cost_of(chosen.at_limit(limit), |point| point.limit == limit)?);
            Some(Tried { value: label(limit)?, cost, ..Tried::default() })
        };
        let values = Vec::from_iter((0..self.space.limits.len()).rev().filter_map(tried));
        let has_tried = self.evidence.surface.as_ref().is_some_and(|one| one.deepest_limit() > 0);
        let why = match self.mode {
            _ if chosen.limit > 0 => Why::Cheapest,
            PowerControl::Observe | PowerControl::Off => Why::Asked,
            _ if self.objective.eta == 0.0 => Why::NoGain,
            _ if !self.space.has_control => Why::NoControl,
            _ if !has_tried && self.objective.max_slowdown == Some(1.0) => Why::TooSlow,
            _ if !has_tried => Why::TooShort,
            _ if self.evidence.is_guess && unbounded.limit > 0 => Why::TooShort,
            _ if unbounded.limit > 0 => Why::TooSlow,
            _ => Why::NoGain,
        };
        Some(Choice {
            name: POWER_LIMIT.into(),
            own: label(0)?,
            chosen: label(chosen.limit)?,
            why,
            values,
            time_alone: None,
        })
    }

    /// The cost at `point`, if it fits and its value in question is in a point that `has_tried` it.
    fn cost_of(&self, point: Point, has_tried: impl Fn(Point) -> bool) -> Option<f64> {
        let surface = self
            .evidence
            .surface
            .as_ref()
            .filter(|_| !self.evidence.is_guess && self.space.fits(point))?;
        let is_known = surface.tried.iter().any(|&tried| has_tried(tried));
        is_known.then(|| rounded(self.objective.cost(surface, surface.effect(point))))
    }

    /// The time of a step with this value alone changed, over an untuned step's, if it is surely less.
    fn time_alone(&self, setting: usize, level: usize) -> Option<f64> {
        let (surface, point) = (self.evidence.surface.as_ref()?, Point::OWN.with(setting, level));
        let (log_time, sd) =
            (surface.effect(point).log_time, surface.variances(point, Point::OWN).0.sqrt());
        (log_time + PLAIN_SDS * sd < 0.0 && self.space.fits(point)).then(|| rounded(log_time.exp()))
    }
}

fn rounded(figure: f64) -> f64 {
    (figure * 1000.0).round() / 1000.0
}
