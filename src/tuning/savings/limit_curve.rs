//! What the stored windows say of the power limits at one batch size.

use crate::tuning::limit::search::{CostEstimate, Objective, PowerSearch};
use crate::types::record::{Records, RunRecord, WindowRecord};
use crate::types::units::{Usage, Watts};

/// A search stores far fewer. These keep a file from elsewhere quick to read.
const MOST_WINDOWS: usize = 200;
const MOST_LIMITS: usize = 64;

pub struct LimitCurve {
    /// The latest run at this size that knew what an epoch takes.
    pub run: RunRecord,
    pub windows: Vec<WindowRecord>,
    /// Those measured or trained at, from the limit found downwards.
    pub limits: Vec<Watts>,
}

impl LimitCurve {
    /// `runs` are those of one series.
    pub fn of(records: &Records, runs: &[RunRecord], batch_size: usize) -> Option<LimitCurve> {
        let at_size = || runs.iter().filter(|run| run.batch_size == batch_size && !run.is_probe);
        let run = at_size().rfind(|run| run.is_reliable && run.epoch_usage.is_some())?;
        let alike = at_size().filter(|other| other.found_limit == run.found_limit);
        let usable = |window: &&WindowRecord| {
            window.weight > 0.0
                && window.usage.time.0 > 0.0
                && window.energy_source == run.energy_source
        };
        let mut windows: Vec<&WindowRecord> =
            alike.flat_map(|run| records.windows_of(run)).filter(usable).collect();
        let generation = windows.iter().map(|window| window.generation).max();
        windows.retain(|window| Some(window.generation) == generation);
        windows.truncate(MOST_WINDOWS);

        let measured = windows.iter().filter_map(|window| window.setting.limit);
        let mut limits: Vec<Watts> =
            measured.chain(run.power_limit).chain(run.found_limit).collect();
        limits
            .retain(|limit| limit.0 > 0.0 && run.found_limit.is_some_and(|found| *limit <= found));
        limits.sort_by(|a, b| b.0.total_cmp(&a.0));
        limits.dedup();
        limits.truncate(MOST_LIMITS);
        Some(LimitCurve {
            run: run.clone(),
            windows: windows.into_iter().cloned().collect(),
            limits,
        })
    }

    /// The run's epoch, moved along the curve from the limit that it trained at.
    pub fn epoch_at(&self, limit: Option<Watts>) -> Option<Usage> {
        let epoch = self.run.epoch_usage?;
        if limit == self.run.power_limit {
            return Some(epoch);
        }
        if limit == self.run.found_limit && self.run.untuned_epoch_usage.is_some() {
            return self.run.untuned_epoch_usage;
        }
        let search = self.search(Objective::Cost { eta: self.run.eta })?;
        let sample = |limit| search.sample_usage(&self.windows, limit);
        let (from, to) = (sample(self.run.power_limit?)?, sample(limit?)?);
        // Validation is part of the epoch, and no window has measured it.
        let samples =
            self.run.samples.map_or(f64::MAX, |samples| samples as f64).min(epoch.time / from.time);
        Some(epoch.plus(to.scaled(samples)).less(from.scaled(samples)))
    }

    /// The limit that the search would keep, of those that it has measured.
    pub fn best_limit(&self, objective: Objective) -> Option<Watts> {
        self.search(objective)
            .map_or(self.run.power_limit, |search| Some(search.best_so_far(&self.windows)))
    }

    pub fn costs(&self, eta: f64) -> Vec<CostEstimate> {
        self.search(Objective::Cost { eta })
            .map(|search| search.costs(&self.windows))
            .unwrap_or_default()
    }

    fn search(&self, objective: Objective) -> Option<PowerSearch> {
        PowerSearch::among(self.limits.clone(), self.run.devices(), objective)
    }
}
