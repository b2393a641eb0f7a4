//! How much the windows vary by themselves, and which of them hold a pause.

use std::collections::BTreeMap;

use super::comparison::{self, Comparison, Observation};
use super::effect::Effect;
use super::space::Point;
use crate::types::record::{Disturbance, WindowRecord};
use crate::types::setting::Levels;
use crate::types::units::{Seconds, Usage};

/// A window is paused if its log time passes its neighbours' by this, and by this many sd.
pub const LEAST_PAUSE: f64 = 0.25;
pub const PAUSE_SDS: f64 = 3.5;
/// The variance of a comparison of two single windows, until windows show it.
pub const PRIOR_VARIANCE: f64 = 0.04 * 0.04;
/// No comparison is more exact than this, for the meter's sake.
pub const LEAST_VARIANCE: f64 = 0.004 * 0.004;

/// As for Student's t, a variance from n pairs may well be too low, and is raised by this over n.
const FEW_PAIRS: f64 = 3.0;
/// Lengths of 1, 2, 4 and so on windows.
const SCALES: usize = 6;

/// The variance of a comparison as a function of its visits' length: twice the Allan variance.
///
/// It falls as 1/length for independent steps, faster past the period of a rhythm, and rises under
/// drift. So it tells both how far to trust a comparison and how long to make the next one.
#[derive(Clone, Debug)]
pub struct Noise {
    window_steps: f64,
    time: [f64; SCALES],
    draw: [f64; SCALES],
    /// How much more a window's log time varies at each set of values than at all. Padding makes steps uneven.
    unevenness: BTreeMap<Levels, f64>,
}

/// Sums over the windows before one, with each configuration's effect taken out.
#[derive(Clone, Copy, Default)]
struct Sums {
    steps: f64,
    work: f64,
    time: f64,
    energy: f64,
    /// How often the series was broken by a gap, and by the end of an epoch.
    gaps: usize,
    epochs: usize,
}

impl Noise {
    pub fn of(observations: &[Observation], effect: impl Fn(Point) -> Effect) -> Noise {
        let latest = &observations[observations.len().saturating_sub(16)..];
        let window_steps = latest.iter().map(|one| one.window.profile_steps as f64).sum::<f64>()
            / latest.len().max(1) as f64;
        let window_steps = window_steps.max(1.0);
        let epoch_steps =
            observations.iter().map(|one| one.window.end_step()).max().unwrap_or(0) as f64;
        let sums = cumulate(observations, effect);

        let (time, draw, unevenness) = ([0.0; SCALES], [0.0; SCALES], unevenness(observations));
        let mut noise = Noise { window_steps, time, draw, unevenness };
        let (mut prior, mut prior_weight) = ([PRIOR_VARIANCE; 2], 1.0);
        for scale in 0..SCALES {
            let steps = window_steps * f64::from(1 << scale);
            // A block that can fit in an epoch never spans two.
            let spans_epochs = BLOCK_MARGIN * 2.0 * steps > epoch_steps;
            let pairs: Vec<[f64; 2]> = [0.8, 1.0, 1.25]
                .iter()
                .flat_map(|stretch| neighbours(&sums, steps * stretch, spans_epochs))
                .collect();
            // Pairs overlap, so fewer of them are independent.
            let count = pairs.len() as f64 / (3.0 * f64::from(1 << scale));
            let blend = |part: usize| {
                let squares: f64 = pairs.iter().map(|pair| pair[part].powi(2)).sum();
                let mean_square = squares / pairs.len().max(1) as f64;
                (count * mean_square + prior_weight * prior[part]) / (count + prior_weight)
            };
            let variances = [blend(0), blend(1)];
            let inflation =
                1.0 + FEW_PAIRS / (count + prior_weight).max(observations.len() as f64 / 8.0);
            [noise.time[scale], noise.draw[scale]] =
                variances.map(|one| one * inflation + LEAST_VARIANCE);
            (prior, prior_weight) = (variances.map(|variance| variance / 2.0), 2.0);
        }
        noise
    }

    /// The variances of the log time and of the log draw, for visits of this many steps.
    pub fn at(&self, steps: f64) -> (f64, f64) {
        let scale = (steps / self.window_steps).log2().clamp(-2.0, (SCALES - 1) as f64);
        let below = (scale.max(0.0) as usize).min(SCALES - 2);
        let between = |variances: &[f64; SCALES]| match scale {
            ..0.0 => variances[0] * (-scale).exp2(),
            _ => {
                variances[below]
                    * (variances[below + 1] / variances[below]).powf(scale - below as f64)
            }
        };
        (between(&self.time), between(&self.draw))
    }

    /// The variance of the log time, for a comparison of two single windows.
    pub fn of_window(&self) -> f64 {
        self.time[0]
    }

    /// The variances of a comparison. They are as `at` gives, and more at values whose steps are more uneven
    /// than the rest, or for a comparison that was far rougher, as at a slow start.
    pub fn of_comparison(&self, comparison: &Comparison) -> (f64, f64) {
        let (time, draw) = self.at(comparison.steps);
        let roughness = (comparison.roughness / (3.0 * self.time[0])).max(1.0);
        let of_values: f64 = self.of_values(comparison).iter().sum();
        (time * roughness + of_values + comparison.of_oddness, draw)
    }

    /// A comparison's log time with no bias. The log of a mean is too low by half its variance.
    pub fn log_time_of(&self, comparison: &Comparison) -> f64 {
        let [base, other] = self.of_values(comparison);
        comparison.log_time + (other - base) / 2.0
    }

    fn of_values(&self, comparison: &Comparison) -> [f64; 2] {
        let of_window = |point: Point| self.unevenness.get(&point.levels).copied().unwrap_or(0.0);
        [comparison.base, comparison.other]
            .map(|point| of_window(point) * self.window_steps / comparison.steps)
    }
}

fn unevenness(observations: &[Observation]) -> BTreeMap<Levels, f64> {
    let mut sums = BTreeMap::<Levels, (f64, f64)>::new();
    for visit in comparison::blocks(observations).flat_map(comparison::visits) {
        for jump in comparison::squared_jumps(visit) {
            let sum = sums.entry(visit[0].point.levels).or_default();
            *sum = (sum.0 + jump, sum.1 + 1.0);
        }
    }
    let all = sums.values().fold((0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    let excess = |(squares, count): (f64, f64)| {
        (squares / count - all.0 / all.1).max(0.0) / 2.0 * (1.0 + FEW_PAIRS / count)
    };
    sums.into_iter().map(|(levels, sum)| (levels, excess(sum))).collect()
}

/// Warm-ups and random lengths make a block up to this much longer than its profiled steps.
pub const BLOCK_MARGIN: f64 = 1.3;

fn cumulate(observations: &[Observation], effect: impl Fn(Point) -> Effect) -> Vec<Sums> {
    let mut sums = vec![Sums::default()];
    let mut previous: Option<&WindowRecord> = None;
    for &Observation { window, point, draw, amount, .. } in observations {
        let before = sums[sums.len() - 1];
        let Effect { log_time, log_draw } = effect(point);
        let time = window.usage.time.0 * (-log_time).exp();
        let is_new_epoch = previous.is_some_and(|previous| previous.epoch != window.epoch);
        let is_gap = previous.is_some_and(|previous| {
            let skipped = window.first_step.saturating_sub(if is_new_epoch {
                0
            } else {
                previous.end_step()
            });
            let is_far = window.epoch > previous.epoch + 1 || skipped > 2 * window.profile_steps;
            // A value that was tried once fits its windows exactly, and so would hide their noise.
            previous.configuration.values != window.configuration.values
                || previous.run != window.run
                || previous.work.is_some() != window.work.is_some()
                || (is_far && previous.block != window.block)
        });
        sums.push(Sums {
            steps: before.steps + window.profile_steps as f64,
            work: before.work + amount,
            time: before.time + time,
            energy: before.energy + time * draw.0 * (-log_draw).exp(),
            gaps: before.gaps + usize::from(is_gap),
            epochs: before.epochs + usize::from(is_new_epoch),
        });
        previous = Some(window);
    }
    sums
}

/// The log ratios of time and of draw, of every two neighbouring spans of about `steps`.
fn neighbours(sums: &[Sums], steps: f64, spans_epochs: bool) -> impl Iterator<Item = [f64; 2]> {
    let end_of = move |start: usize| {
        let end =
            sums.partition_point(|sum| sum.steps < sums[start].steps + steps).min(sums.len() - 1);
        let error = |end: usize| (sums[end].steps - sums[start].steps - steps).abs();
        let nearest = if end > start + 1 && error(end - 1) < error(end) { end - 1 } else { end };
        (nearest > start && error(nearest) <= 0.6 * steps).then_some(nearest)
    };
    (0..sums.len() - 1).filter_map(move |start| {
        let middle = end_of(start)?;
        let (first, [a, b, c]) =
            (sums[start + 1], [start, middle, end_of(middle)?].map(|index| sums[index]));
        let is_unbroken = first.gaps == c.gaps && (spans_epochs || first.epochs == c.epochs);
        let ratio = |top: fn(Sums) -> f64, bottom: fn(Sums) -> f64| {
            let rate = |from, to| (top(to) - top(from)) / (bottom(to) - bottom(from));
            (rate(b, c) / rate(a, b)).ln()
        };
        let pair =
            is_unbroken.then(|| [ratio(|s| s.time, |s| s.work), ratio(|s| s.energy, |s| s.time)]);
        pair.filter(|[time, draw]| (time + draw).is_finite())
    })
}

/// Sets aside the windows of `visit` that hold a pause, and returns the usage of those pauses.
/// `amount` gives the usual samples that a window amounts to.
pub fn set_aside_pauses(
    earlier: &[WindowRecord],
    visit: &mut [WindowRecord],
    amount: impl Fn(&WindowRecord) -> f64,
) -> Usage {
    let mut total = Usage::ZERO;
    for (paused, neighbour) in
        pauses(earlier, visit, |window| window.usage.time * (1.0 / amount(window)))
    {
        let steps =
            visit[neighbour].usage.scaled(amount(&visit[paused]) / amount(&visit[neighbour]));
        total = total.plus(visit[paused].usage.less(steps));
        (visit[paused].weight, visit[paused].disturbance) = (0.0, Some(Disturbance::Paused));
    }
    total
}

/// The windows of `visit` that took far longer than their neighbours in it, each with its slower
/// neighbour. More is allowed at values whose steps are uneven, so that leaving them out favours none.
fn pauses(
    earlier: &[WindowRecord],
    visit: &[WindowRecord],
    pace: impl Fn(&WindowRecord) -> Seconds,
) -> Vec<(usize, usize)> {
    let is_one_visit = |[a, b]: &&[WindowRecord; 2]| {
        (a.run, a.block, &a.configuration) == (b.run, b.block, &b.configuration)
    };
    // Pauses can spoil most pairs, so the sd is taken from the lower quartile, which is 0.32 sd.
    let deviation = |pairs: &mut dyn Iterator<Item = &[WindowRecord; 2]>| {
        let jumps = pairs.filter(is_one_visit).map(|[a, b]| (pace(a) / pace(b)).ln().abs());
        let mut jumps = Vec::from_iter(jumps);
        jumps.sort_by(f64::total_cmp);
        jumps.get(jumps.len() / 4).map_or(0.0, |quartile| quartile / 0.32)
    };
    let has_its_values = |[a, _]: &&[WindowRecord; 2]| {
        visit.first().is_some_and(|first| first.configuration.values == a.configuration.values)
    };
    let deviation = deviation(&mut earlier.array_windows().chain(visit.array_windows()))
        .max(deviation(&mut earlier.array_windows().filter(has_its_values)));
    let threshold = (PAUSE_SDS * deviation).max(LEAST_PAUSE).exp();
    let with_neighbour = |index: usize| {
        let neighbours =
            [index.wrapping_sub(1), index + 1].into_iter().filter(|&other| other < visit.len());
        let slower = neighbours.max_by(|&a, &b| pace(&visit[a]).0.total_cmp(&pace(&visit[b]).0))?;
        (pace(&visit[index]) > pace(&visit[slower]) * threshold).then_some((index, slower))
    };
    (0..visit.len()).filter_map(with_neighbour).collect()
}
