//! What the stored windows say of the power limits at one batch size.

use crate::tuning::blocks::WINDOWS_KEPT;
use crate::tuning::limit::curve::{self, Curve};
use crate::tuning::limit::design::Objective;
use crate::types::record::{Records, RunRecord, WindowRecord};
use crate::types::units::{Usage, Watts};

/// Real cards have fewer. This keeps a file from elsewhere quick to read.
const MOST_LIMITS: usize = 64;

pub struct LimitCurve {
    /// The latest run at this size that knew what an epoch takes.
    pub run: RunRecord,
    pub windows: Vec<WindowRecord>,
    /// Those measured or trained at, from the limit found downwards.
    pub limits: Vec<Watts>,
    pub posterior: Option<Curve>,
}

impl LimitCurve {
    /// `runs` are those of one series.
    pub fn of(records: &Records, runs: &[RunRecord], batch_size: usize) -> Option<LimitCurve> {
        let at_size = || runs.iter().filter(|run| run.batch_size == batch_size && !run.is_probe);
        let run = at_size().rfind(|run| run.is_representative() && run.epoch_usage.is_some())?;
        let alike = at_size().filter(|other| other.found_limit == run.found_limit);
        let usable = |window: &&WindowRecord| {
            window.usage.time.0 > 0.0
                && window.energy_source == run.energy_source
                && window.setting.micro_batch_size == run.micro_batch_size
        };
        let mut windows: Vec<&WindowRecord> =
            alike.flat_map(|run| records.windows_of(run)).filter(usable).collect();
        let generation = windows.iter().map(|window| window.generation).max();
        windows.retain(|window| Some(window.generation) == generation);
        windows.drain(..windows.len().saturating_sub(WINDOWS_KEPT));

        let measured = windows
            .iter()
            .filter(|window| window.weight > 0.0)
            .filter_map(|window| window.setting.limit);
        let mut limits: Vec<Watts> =
            measured.chain(run.power_limit).chain(run.found_limit).collect();
        limits
            .retain(|limit| limit.0 > 0.0 && run.found_limit.is_some_and(|found| *limit <= found));
        limits.sort_by(|a, b| b.0.total_cmp(&a.0));
        limits.dedup();
        limits.truncate(MOST_LIMITS);
        let windows: Vec<WindowRecord> = windows.into_iter().cloned().collect();
        let fit = |(&found, &lowest): (&Watts, &Watts)| {
            let mut grid: Vec<Watts> =
                curve::limits_between(lowest, found).take(MOST_LIMITS).collect();
            grid.extend(limits.iter().filter(|limit| !grid.contains(limit)).collect::<Vec<_>>());
            grid.sort_by(|a, b| b.0.total_cmp(&a.0));
            Curve::fit(&grid, run.devices(), &windows)
        };
        let posterior = limits.first().zip(limits.last()).and_then(fit);
        Some(LimitCurve { run: run.clone(), windows, limits, posterior })
    }

    /// The run's epoch, moved along the curve from the limit that it trained at.
    pub fn epoch_at(&self, limit: Option<Watts>) -> Option<Usage> {
        let epoch = self.run.epoch_usage?;
        if limit == self.run.power_limit {
            return Some(epoch);
        }
        let has_own_split = self.run.micro_batch_size == self.run.start_micro_batch_size;
        if limit == self.run.found_limit && has_own_split && self.run.untuned_epoch_usage.is_some()
        {
            return self.run.untuned_epoch_usage;
        }
        let curve = self.posterior.as_ref()?;
        let effect = |limit: Option<Watts>| Some(curve.effect(curve.index_of(limit?)?));
        let from = effect(self.run.power_limit)?;
        // Validation is part of the epoch, and no window has measured it.
        let windows = || self.windows.iter().filter(|window| window.weight > 0.0);
        let untuned_time = |window: &WindowRecord| {
            Some(window.usage.time.0 / effect(window.setting.limit)?.log_time.exp())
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
            let curve = self.posterior.as_ref()?;
            Some(curve.variances(curve.index_of(limit?)?, curve.index_of(self.run.power_limit?)?))
        };
        variances().map_or([0.0; 2], |(time, draw)| [time.sqrt(), (time + draw).sqrt()])
    }

    /// The best limit to hold, down to the lowest that was measured.
    pub fn best_limit(&self, objective: Objective) -> Option<Watts> {
        self.posterior.as_ref().map_or(self.run.power_limit, |curve| {
            Some(curve.limits[objective.best_limit(curve, 0.0)])
        })
    }

    /// The run's objective, with another weight of energy and no bound.
    pub fn objective(&self, eta: f64) -> Objective {
        Objective { eta, max_slowdown: None, ..Objective::of(&self.run) }
    }
}
