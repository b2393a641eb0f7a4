//! From windows to comparisons of two settings.

use crate::types::record::WindowRecord;
use crate::types::units::{Seconds, Usage, Watts};

/// A window that can be learnt from.
#[derive(Clone, Copy)]
pub struct Observation<'a> {
    pub window: &'a WindowRecord,
    pub level: usize,
    pub draw: Watts,
}

impl<'a> Observation<'a> {
    pub fn at(window: &'a WindowRecord, level: usize) -> Option<Observation<'a>> {
        let draw = window.usage.power().filter(|draw| draw.0 > 0.0 && window.weight > 0.0)?;
        Some(Observation { window, level, draw })
    }

    /// With its limit as the level.
    pub fn of(window: &'a WindowRecord, limits: &[Watts]) -> Option<Observation<'a>> {
        Observation::at(window, index_of(limits, window.setting.limit?)?)
    }
}

pub fn index_of(limits: &[Watts], limit: Watts) -> Option<usize> {
    limits.iter().position(|known| (*known - limit).0.abs() < 0.5)
}

/// Two neighbouring visits. The logs are of the other level's figures over the base's, which is the lower level.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub base: usize,
    pub other: usize,
    pub log_time: f64,
    pub log_draw: f64,
    /// At the base level.
    pub draw: Watts,
    /// The harmonic mean of the two visits' steps.
    pub steps: f64,
    /// The mean square of the log time ratios of neighbouring windows within the visits.
    pub roughness: f64,
}

/// Windows of format 1 have no block, and each is compared with the next one of its run.
pub fn comparisons(observations: &[Observation]) -> Vec<Comparison> {
    let block_of = |one: &Observation| (one.window.run, one.window.block);
    let mut all = Vec::new();
    for block in observations.chunk_by(|a, b| block_of(a) == block_of(b)) {
        let visits: Vec<_> = block.chunk_by(|a, b| a.level == b.level).collect();
        all.extend(visits.array_windows().filter_map(|[first, second]| compare(first, second)));
    }
    all
}

fn compare(first: &[Observation], second: &[Observation]) -> Option<Comparison> {
    let mut visits = [first, second];
    visits.sort_by_key(|visit| visit[0].level);
    // The user's measure of work serves only if every window has it.
    let has_work = first.iter().chain(second).all(|one| one.window.work.is_some());
    let [base, other] = visits.map(|visit| {
        let windows = || visit.iter().map(|one| one.window);
        let usage = Usage::total(windows().map(|window| window.usage));
        let work: f64 = windows()
            .map(|one| if has_work { one.amount() } else { one.samples.max(1) as f64 })
            .sum();
        (
            usage.time.0 / work,
            usage.power(),
            windows().map(|one| one.profile_steps as f64).sum::<f64>(),
        )
    });
    let jumps: Vec<f64> = visits
        .iter()
        .flat_map(|visit| visit.array_windows())
        .map(|[a, b]| (pace(a.window) / pace(b.window)).ln().powi(2))
        .collect();
    let comparison = Comparison {
        base: visits[0][0].level,
        other: visits[1][0].level,
        log_time: (other.0 / base.0).ln(),
        log_draw: (other.1? / base.1?).ln(),
        draw: base.1?,
        steps: (2.0 / (1.0 / base.2 + 1.0 / other.2)).max(1.0),
        roughness: jumps.iter().sum::<f64>() / jumps.len().max(1) as f64,
    };
    (comparison.log_time + comparison.log_draw + comparison.roughness)
        .is_finite()
        .then_some(comparison)
}

/// The time for a unit of work.
pub fn pace(window: &WindowRecord) -> Seconds {
    window.usage.time * (1.0 / window.amount())
}
