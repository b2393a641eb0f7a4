//! The windows that the experiment goes by, and the surface that is fitted to them.

use super::comparison::{self, Observation};
use super::space::Space;
use super::surface::Surface;
use super::work::WorkModel;
use crate::types::record::WindowRecord;

/// A run reads this many of the stored windows, and keeps this many. That bounds memory and the time of a decision.
pub const WINDOWS_READ: usize = 2048;
const WINDOWS_KEPT: usize = 512;

#[derive(Default)]
pub struct Evidence {
    pub run: u64,
    pub devices: usize,
    /// Counts up each time that the job has changed.
    pub generation: u64,
    /// The latest of this generation, with those of earlier runs.
    pub windows: Vec<WindowRecord>,
    pub earlier_runs: usize,
    /// The share of the job's last run that was other work. This run's may be yet to come.
    pub earlier_other_share: f64,
    pub surface: Option<Surface>,
    /// Whether the surface rests on other runs, and no control block of this one has borne it out.
    pub is_guess: bool,
}

impl Evidence {
    /// Starts from those stored windows whose configurations this run may take.
    pub fn recall(&mut self, space: &Space, windows: &[WindowRecord]) {
        let usable = windows.iter().filter(|window| space.point(&window.configuration).is_some());
        (self.windows, self.surface) = (usable.cloned().collect(), None);
        self.fit(space);
        let runs = self.windows.chunk_by(|a, b| a.run == b.run);
        self.earlier_runs = runs.filter(|same| same[0].run != self.run).count();
        self.is_guess = self.earlier_runs > 0 && self.surface.is_some();
    }

    /// The last surface stays if there is no new one, as when the energy source has changed, since the account needs it.
    /// Returns the one that has been replaced.
    pub fn fit(&mut self, space: &Space) -> Option<Surface> {
        thin_out(&mut self.windows);
        self.surface.replace(Surface::fit(space, self.devices, &self.windows)?)
    }

    /// The job has changed. This forgets all but this run's blocks from `first` on.
    pub fn forget_before(&mut self, first: Option<u64>) {
        self.windows.retain(|window| window.run == self.run && window.block >= first);
        (self.generation, self.earlier_runs) = (self.generation + 1, 0);
    }

    /// Those of the `latest` windows that count.
    pub fn observe(&self, space: &Space, latest: usize) -> Vec<Observation<'_>> {
        let first = self.windows.len().saturating_sub(latest);
        comparison::observe(&self.windows[first..], space, self.work())
    }

    pub fn work(&self) -> &WorkModel {
        static UNCOUNTED: WorkModel = WorkModel::UNCOUNTED;
        self.surface.as_ref().map_or(&UNCOUNTED, |surface| &surface.work)
    }
}

/// Forgets the oldest windows. Those of blocks that compare nothing go first, but for the latest.
pub fn thin_out(windows: &mut Vec<WindowRecord>) {
    let (mut excess, old) = (
        windows.len().saturating_sub(WINDOWS_KEPT),
        windows.len().saturating_sub(WINDOWS_KEPT / 2),
    );
    let mut is_kept = Vec::new();
    for block in windows[..old].chunk_by(|a, b| (a.run, a.block) == (b.run, b.block)) {
        let is_dropped =
            excess > 0 && block.iter().all(|window| window.configuration == block[0].configuration);
        excess = excess.saturating_sub(block.len() * usize::from(is_dropped));
        is_kept.extend(block.iter().map(|_| !is_dropped));
    }
    let mut is_kept = is_kept.into_iter();
    windows.retain(|_| is_kept.next().unwrap_or(true));
    windows.drain(..excess);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::units::Watts;

    fn window(run: u64, block: u64, limit: f64) -> WindowRecord {
        let mut window = WindowRecord { block: Some(block), ..WindowRecord::blank(run, 8) };
        window.configuration.limit = Some(Watts(limit));
        window
    }

    #[test]
    fn old_comparisons_outlast_old_windows_that_compare_nothing() {
        let mut windows = vec![window(1, 1, 200.0), window(1, 1, 150.0)];
        windows.extend((2..2 + WINDOWS_KEPT as u64).map(|block| window(1, block, 200.0)));
        thin_out(&mut windows);
        assert_eq!(windows.len(), WINDOWS_KEPT);
        assert_eq!([1, 2].map(|place| windows[place].block), [Some(1), Some(4)]);
    }

    #[test]
    fn a_change_leaves_only_this_runs_later_blocks_in_a_new_generation() {
        let windows = vec![window(1, 9, 200.0), window(2, 1, 200.0), window(2, 2, 200.0)];
        let mut evidence = Evidence { run: 2, windows, earlier_runs: 1, ..Evidence::default() };
        evidence.forget_before(Some(2));
        assert_eq!((evidence.windows.len(), evidence.generation, evidence.earlier_runs), (1, 1, 0));
    }
}
