//! From windows to comparisons of two limits.

use crate::types::record::WindowRecord;
use crate::types::units::{Seconds, Usage, Watts};

/// A window that can be learnt from.
#[derive(Clone, Copy)]
pub struct Observation<'a> {
    pub window: &'a WindowRecord,
    pub limit: usize,
    pub draw: Watts,
}

impl<'a> Observation<'a> {
    pub fn of(window: &'a WindowRecord, limits: &[Watts]) -> Option<Observation<'a>> {
        let draw = window.usage.power().filter(|draw| draw.0 > 0.0 && window.weight > 0.0)?;
        Some(Observation { window, limit: index_of(limits, window.setting.limit?)?, draw })
    }
}

pub fn index_of(limits: &[Watts], limit: Watts) -> Option<usize> {
    limits.iter().position(|known| (*known - limit).0.abs() < 0.5)
}

/// Two neighbouring visits. The logs are of the lower limit's figures over the higher one's.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub higher: usize,
    pub lower: usize,
    pub log_time: f64,
    pub log_draw: f64,
    /// At the higher limit.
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
        let visits: Vec<_> = block.chunk_by(|a, b| a.limit == b.limit).collect();
        all.extend(visits.array_windows().filter_map(|[first, second]| compare(first, second)));
    }
    all
}

fn compare(first: &[Observation], second: &[Observation]) -> Option<Comparison> {
    let mut visits = [first, second];
    visits.sort_by_key(|visit| visit[0].limit);
    // The user's measure of work serves only if every window has it.
    let has_work = first.iter().chain(second).all(|one| one.window.work.is_some());
    let [higher, lower] = visits.map(|visit| {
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
        higher: visits[0][0].limit,
        lower: visits[1][0].limit,
        log_time: (lower.0 / higher.0).ln(),
        log_draw: (lower.1? / higher.1?).ln(),
        draw: higher.1?,
        steps: (2.0 / (1.0 / higher.2 + 1.0 / lower.2)).max(1.0),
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
