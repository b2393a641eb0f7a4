//! What the stored windows say of the power limits, at one batch size and the values chosen there.

use std::collections::BTreeMap;

use crate::decisions::experiment::effect::Effect;
use crate::decisions::experiment::objective::Objective;
use crate::decisions::experiment::space::{self, Point, Space};
use crate::decisions::experiment::surface::Surface;
use crate::decisions::experiment::{WINDOWS_READ, thin_out};
use crate::types::record::{Records, RunRecord, WindowRecord};
use crate::types::setting::{Candidate, Declaration, MOST_SETTINGS, MOST_VALUES};
use crate::types::units::{Usage, Watts};

/// Real cards have fewer. This keeps a file from elsewhere quick to read.
const MOST_LIMITS: usize = 64;

pub struct LimitCurve {
    /// The latest run at this size that knew what an epoch takes.
    pub run: RunRecord,
    /// Those at its chosen values.
    pub windows: Vec<WindowRecord>,
    /// Those measured or trained at, from the limit found downwards.
    pub limits: Vec<Watts>,
    pub fit: Option<Fit>,
}

pub struct Fit {
    pub space: Space,
    pub surface: Surface,
    /// The run's chosen values, at the limit found.
    pub chosen: Point,
}

impl Fit {
    fn of(run: &RunRecord, limits: Vec<Watts>, windows: &[WindowRecord]) -> Option<Fit> {
        let mut labels =
            BTreeMap::from_iter(run.start_settings.iter().map(|(name, own)| (name, vec![own])));
        let used = windows.iter().rev().flat_map(|window| window.configuration.values.iter());
        for (name, label) in run.settings.iter().chain(used) {
            let known = labels
                .get_mut(name)
                .filter(|known| known.len() < MOST_VALUES && !known.contains(&label));
            known.into_iter().for_each(|known| known.push(label));
        }
        let declare = |(name, labels): (&str, Vec<&str>)| {
            let value = |label: &str| Candidate { label: label.to_owned(), ..Candidate::default() };
            Declaration {
                name: name.to_owned(),
                values: labels.into_iter().map(value).collect(),
                settling_steps: 0,
            }
        };
        let settings = labels.into_iter().take(MOST_SETTINGS).map(declare).collect();
        let space = Space { limits, has_control: true, settings, ..Space::default() };
        Some(Fit {
            surface: Surface::fit(&space, run.devices(), windows)?,
            chosen: space.point_of_values(&run.settings)?,
            space,
        })
    }

    fn point(&self, limit: Option<Watts>) -> Option<Point> {
        Some(self.chosen.at_limit(self.space.index_of(limit?)?))
    }

    fn effect(&self, limit: Option<Watts>) -> Option<Effect> {
        Some(self.surface.effect_of_limit(self.point(limit)?))
    }
}

impl LimitCurve {
    /// `runs` are those of one series.
    pub fn of(records: &Records, runs: &[RunRecord], batch_size: usize) -> Option<LimitCurve> {
        let at_size = || runs.iter().filter(|run| run.batch_size == batch_size && !run.is_probe);
        let run = at_size().rfind(|run| run.is_representative() && run.epoch_usage.is_some())?;
        let alike = at_size().filter(|other| other.found_limit == run.found_limit);
        let usable = |window: &&WindowRecord| {
            window.usage.time.0 > 0.0 && window.energy_source == run.energy_source
        };
        let mut all: Vec<&WindowRecord> =
            alike.flat_map(|run| records.windows_of(run)).filter(usable).collect();
        let generation = all.iter().map(|window| window.generation).max();
        all.retain(|window| Some(window.generation) == generation);
        let mut all =
            Vec::from_iter(all[all.len().saturating_sub(WINDOWS_READ)..].iter().copied().cloned());
        thin_out(&mut all);
        let windows = Vec::from_iter(
            all.iter().filter(|window| window.configuration.values == run.settings).cloned(),
        );

        let measured = windows
            .iter()
            .filter(|window| window.weight > 0.0)
            .filter_map(|window| window.configuration.limit);
        let mut limits: Vec<Watts> =
            measured.chain(run.power_limit).chain(run.found_limit).collect();
        limits
            .retain(|limit| limit.0 > 0.0 && run.found_limit.is_some_and(|found| *limit <= found));
        limits.sort_by(|a, b| b.0.total_cmp(&a.0));
        limits.dedup();
        limits.truncate(MOST_LIMITS);
        let fit = |(&found, &lowest): (&Watts, &Watts)| {
            let mut grid: Vec<Watts> =
                space::limits_between(lowest, found).take(MOST_LIMITS).collect();
            grid.extend(limits.iter().filter(|limit| !grid.contains(limit)).collect::<Vec<_>>());
            grid.sort_by(|a, b| b.0.total_cmp(&a.0));
            Fit::of(run, grid, &all)
        };
        let fit = limits.first().zip(limits.last()).and_then(fit);
        Some(LimitCurve { run: run.clone(), windows, limits, fit })
    }

    /// The run's epoch, moved along the curve from the limit that it trained at.
    pub fn epoch_at(&self, limit: Option<Watts>) -> Option<Usage> {
        let epoch = self.run.epoch_usage?;
        if limit == self.run.power_limit {
            return Some(epoch);
        }
        let has_own_values = self.run.settings == self.run.start_settings;
        if limit == self.run.found_limit && has_own_values && self.run.untuned_epoch_usage.is_some()
        {
            return self.run.untuned_epoch_usage;
        }
        let effect = |limit| self.fit.as_ref()?.effect(limit);
        let from = effect(self.run.power_limit)?;
        // Validation is part of the epoch, and no window has measured it.
        let windows = || self.windows.iter().filter(|window| window.weight > 0.0);
        let untuned_time = |window: &WindowRecord| {
            Some(window.usage.time.0 / effect(window.configuration.limit)?.log_time.exp())
        };
        let sample_time = windows().filter_map(untuned_time).sum::<f64>()
            / windows().map(|window| window.samples as f64).sum::<f64>();
        let steps_time =
            self.run.samples.map(|samples| samples as f64 * sample_time * from.log_time.exp());
        let share = steps_time.map_or(1.0, |time| (time / epoch.time.0).min(1.0));
        Some(effect(limit)?.less(from).on(epoch.scaled(share)).plus(epoch.scaled(1.0 - share)))
    }

    /// The sd of the log time and the log energy at `limit`, against the limit that the run trained at.
    pub fn deviations(&self, limit: Option<Watts>) -> [f64; 2] {
        let variances = || {
            let fit = self.fit.as_ref()?;
            Some(fit.surface.variances(fit.point(limit)?, fit.point(self.run.power_limit)?))
        };
        variances().map_or([0.0; 2], |(time, draw)| [time.sqrt(), (time + draw).sqrt()])
    }

    /// The best limit to hold, down to the lowest that was measured.
    pub fn best_limit(&self, objective: Objective) -> Option<Watts> {
        self.fit.as_ref().map_or(self.run.power_limit, |Fit { space, surface, chosen }| {
            Some(space.limits[objective.best_limit(surface, *chosen)])
        })
    }

    /// The run's objective, with another weight of energy and no bound.
    pub fn objective(&self, eta: f64) -> Objective {
        Objective { eta, max_slowdown: None, ..Objective::of(&self.run) }
    }
}
