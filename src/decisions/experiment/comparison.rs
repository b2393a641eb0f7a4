//! From windows to comparisons of two configurations.

use std::collections::BTreeMap;

use super::constants::EARLY;
use super::space::{Point, Space};
use super::work::WorkModel;
use crate::types::record::{EnergySource, WindowRecord};
use crate::types::units::{Seconds, Usage, Watts};

/// A window that can be learnt from.
#[derive(Clone, Copy)]
pub struct Observation<'a> {
    pub window: &'a WindowRecord,
    pub point: Point,
    /// With no meter, it is 1 W in every window.
    pub draw: Watts,
    /// The samples of usual steps that it amounts to, and the variance of the log of that.
    pub amount: f64,
    pub amount_variance: f64,
    /// Under a rhythm, the squared log of its pace over that of the last window at its point. A loop can lose its rhythm.
    pub misfit: f64,
}

impl Observation<'_> {
    /// The time for a usual sample.
    pub fn pace(&self) -> Seconds {
        self.window.usage.time * (1.0 / self.amount)
    }
}

/// The windows that count, each with its configuration.
pub fn placed<'a>(windows: &'a [WindowRecord], space: &Space) -> Vec<(&'a WindowRecord, Point)> {
    let counted = windows.iter().filter(|window| window.weight > 0.0 && window.usage.time.0 > 0.0);
    counted.filter_map(|window| Some((window, space.point(&window.configuration)?))).collect()
}

pub fn observe<'a>(
    windows: &'a [WindowRecord],
    space: &Space,
    work: &WorkModel,
) -> Vec<Observation<'a>> {
    let mut paces = BTreeMap::new();
    let observation = |(window, point): (&'a WindowRecord, Point)| {
        let unmetered = (window.energy_source == EnergySource::None).then_some(Watts(1.0));
        let draw = window.usage.power().or(unmetered).filter(|draw| draw.0 > 0.0)?;
        let (amount, amount_variance) =
            (work.amount_of(point, window), work.variance(point, window.done()));
        let pace = window.usage.time.0 / amount;
        let last = paces.insert((window.run, point), pace).filter(|_| work.rhythm.is_some());
        let misfit = last.map_or(0.0, |last| (pace / last).ln().powi(2));
        Some(Observation { window, point, draw, amount, amount_variance, misfit })
    };
    placed(windows, space).into_iter().filter_map(observation).collect()
}

pub fn mean_draw<'a>(windows: impl Iterator<Item = &'a Observation<'a>>) -> Watts {
    Usage::total(windows.map(|one| Usage::at(one.draw, one.window.usage.time)))
        .power()
        .unwrap_or_default()
}

/// Two neighbouring visits. The logs are of the other point's figures over the base's, which sorts first.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub base: Point,
    pub other: Point,
    pub log_time: f64,
    pub log_draw: f64,
    /// At the base.
    pub draw: Watts,
    pub pace: Seconds,
    /// The harmonic mean of the two visits' steps.
    pub steps: f64,
    /// The mean square of the log time ratios of neighbouring windows within the visits, or their worst misfit.
    pub roughness: f64,
    /// What unusual work, or the start of a run, adds to the variance of the log time.
    pub of_oddness: f64,
}

/// The windows of each block. Those of format 1 have none, and a whole run's count as one.
pub fn blocks<'a>(
    observations: &'a [Observation<'a>],
) -> impl DoubleEndedIterator<Item = &'a [Observation<'a>]> {
    observations.chunk_by(|a, b| (a.window.run, a.window.block) == (b.window.run, b.window.block))
}

pub fn visits<'a>(
    block: &'a [Observation<'a>],
) -> impl DoubleEndedIterator<Item = &'a [Observation<'a>]> {
    block.chunk_by(|a, b| a.point == b.point)
}

/// Each visit is compared with the next one of its block.
pub fn comparisons(observations: &[Observation]) -> Vec<Comparison> {
    let of_block = |block| {
        let visits = Vec::from_iter(visits(block));
        Vec::from_iter(visits.array_windows().filter_map(|&pair| compare(pair)))
    };
    blocks(observations).flat_map(of_block).collect()
}

fn compare(mut visits: [&[Observation]; 2]) -> Option<Comparison> {
    visits.sort_by_key(|visit| visit[0].point);
    let steps =
        visits.map(|visit| visit.iter().map(|one| one.window.profile_steps as f64).sum::<f64>());
    let (pace, draw) = (visits.map(mean_pace), visits.map(|visit| mean_draw(visit.iter())));
    let jumps = Vec::from_iter(visits.into_iter().flat_map(squared_jumps));
    let misfits = visits.into_iter().flatten().map(|one| one.misfit);
    let of_oddness = |visit: &[Observation]| {
        let is_early = visit[0].window.epoch <= 1 && visit[0].window.first_step < EARLY.0;
        visit.iter().map(|one| one.amount_variance).sum::<f64>() / visit.len() as f64
            + EARLY.1.powi(2) * f64::from(is_early)
    };
    let (base, other) = (visits[0][0].point, visits[1][0].point);
    let comparison = Comparison {
        base,
        other,
        log_time: (pace[1] / pace[0]).ln(),
        log_draw: (draw[1] / draw[0]).ln(),
        draw: draw[0],
        pace: pace[0],
        steps: (2.0 / (1.0 / steps[0] + 1.0 / steps[1])).max(1.0),
        roughness: misfits.fold(jumps.iter().sum::<f64>() / jumps.len().max(1) as f64, f64::max),
        // At the same values the exponent is the same, and its error is part of the noise.
        of_oddness: if base.levels == other.levels {
            0.0
        } else {
            visits.map(of_oddness).iter().sum()
        },
    };
    (comparison.log_time + comparison.log_draw + comparison.roughness + comparison.of_oddness)
        .is_finite()
        .then_some(comparison)
}

/// The squared log ratios of the paces of a visit's neighbouring windows.
pub fn squared_jumps(visit: &[Observation]) -> impl Iterator<Item = f64> {
    visit.array_windows().map(|[a, b]| (a.pace() / b.pace()).ln().powi(2))
}

/// The time for a usual sample, over several windows.
pub fn mean_pace(visit: &[Observation]) -> Seconds {
    let time: Seconds = visit.iter().map(|one| one.window.usage.time).sum();
    time * (1.0 / visit.iter().map(|one| one.amount).sum::<f64>())
}
