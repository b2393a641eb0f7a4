//! The rhythm of a loop whose sampler sorts by length, within groups of steps.
//!
//! A step's time is then a smooth function of its place in its group, with a jump where the next group begins.
//! Allowing for that leaves far less noise in a comparison.

use nalgebra::{Matrix4, Vector4};

use super::constants::LEAST_SCATTER;
use super::lowest;

/// It is fitted to this many pairs of windows, and tested on the third as many that follow.
const FITTED_PAIRS: usize = 72;
/// The steps in a group, and the groups that an epoch must have shown. With fewer, the jump could be put anywhere.
const PERIODS: std::ops::RangeInclusive<usize> = 4..=512;
const FEWEST_GROUPS: usize = 3;
/// A loop may count its steps from any place in a group. So many are tried for each period, and then for the best ones.
const OFFSETS: (usize, usize) = (3, 64);
/// Twice the log likelihood that it must gain in that test.
const LEAST_GAIN: f64 = 10.0;
/// The same over all the pairs, where the choice of a period and an offset gains some by chance.
const LEAST_WHOLE_GAIN: f64 = 40.0;
/// It pulls the weights towards 0, for the places in a group that no window has shown.
const RIDGE: f64 = 0.01;
/// No window is taken to be quicker than this share of the mean.
const LEAST_FACTOR: f64 = 0.1;

/// A window's first profiled step and its end, counted from the start of their epoch.
pub type Steps = (usize, usize);
/// Two windows in one configuration, each with its pace. So no effect of a setting can pass for a rhythm.
pub type Pair = [(Steps, f64); 2];

#[derive(Clone, Copy, Debug)]
pub struct Rhythm {
    period: usize,
    offset: usize,
    /// The weights of a slope, a bend, and a peak at either end of a group, where its longest samples are.
    shape: Vector4<f64>,
}

impl Rhythm {
    /// The rhythm that best explains how the windows of each pair differ, in epochs of so many `steps`. There is none unless it
    /// also foretells the latest pairs, to which it was not fitted.
    pub fn fit(pairs: &[Pair], steps: usize) -> Option<Rhythm> {
        let (earlier, latest) =
            pairs.split_at(pairs.len() - (pairs.len() / 4).min(FITTED_PAIRS / 3));
        let fitted = &earlier[earlier.len().saturating_sub(FITTED_PAIRS)..];
        let (count, flat) = (latest.len() as f64, Rhythm::flat(1, 0));
        if flat.squares(latest) <= count * LEAST_SCATTER.powi(2) {
            return None;
        }
        let periods = PERIODS.take_while(|&period| FEWEST_GROUPS * period <= steps);
        let shifted = |period: usize, places: usize| {
            (0..period).step_by(period.div_ceil(places)).map(move |one| Rhythm::flat(period, one))
        };
        let rough = best_of(fitted, periods.flat_map(|period| shifted(period, OFFSETS.0)))?.period;
        let near = (rough - 1..=rough + 1).flat_map(|period| shifted(period, OFFSETS.1));
        let best = best_of(fitted, near)?;
        let gain =
            |pairs: &[Pair]| pairs.len() as f64 * (flat.squares(pairs) / best.squares(pairs)).ln();
        (gain(latest) > LEAST_GAIN && gain(pairs) > LEAST_WHOLE_GAIN).then_some(best)
    }

    /// The time of these steps, over that of as many mean ones.
    pub fn factor(&self, steps: Steps) -> f64 {
        (1.0 + self.shape.dot(&self.means(steps))).max(LEAST_FACTOR)
    }

    fn flat(period: usize, offset: usize) -> Rhythm {
        Rhythm { period, offset, shape: Vector4::zeros() }
    }

    /// The sum of the squared log ratios that it leaves between the windows of each pair.
    fn squares(&self, pairs: &[Pair]) -> f64 {
        let left = |[a, b]: &Pair| (b.1 / self.factor(b.0)) / (a.1 / self.factor(a.0));
        pairs.iter().map(|pair| left(pair).ln().powi(2)).sum()
    }

    /// The means of those four curves over these steps, from their integrals. Over a whole group they are 0.
    fn means(&self, (first, end): Steps) -> Vector4<f64> {
        let integrals = |step: usize| {
            let place = (step.wrapping_add(self.offset) % self.period) as f64 / self.period as f64;
            let (rest, arch) = (1.0 - place, place * (1.0 - place));
            Vector4::new(arch, arch * (rest - place), place.sqrt() - place, rest.sqrt() - rest)
        };
        (integrals(end) - integrals(first)) * (self.period as f64 / (end - first).max(1) as f64)
    }
}

/// Solves `pace(a) * factor(b) = pace(b) * factor(a)` by least squares for each period and offset, and takes the best.
fn best_of(pairs: &[Pair], groups: impl Iterator<Item = Rhythm>) -> Option<Rhythm> {
    let fits = groups.filter_map(|flat| {
        let (mut normal, mut moments) = (Matrix4::identity() * RIDGE, Vector4::zeros());
        for [a, b] in pairs {
            let share = a.1 / (a.1 + b.1);
            let row = flat.means(b.0) * share - flat.means(a.0) * (1.0 - share);
            normal += row * row.transpose();
            moments += row * (1.0 - 2.0 * share);
        }
        let shape = normal.cholesky()?.solve(&moments);
        Some((Rhythm { shape, ..flat }, shape.dot(&moments)))
    });
    lowest(fits, |(_, explained)| -explained).map(|fit| fit.0)
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::decisions::seeds::{Purpose, Random, stream};

    fn skewed(random: &mut Random) -> f64 {
        (0..3).map(|_| random.random_range(-0.6..0.6)).sum::<f64>().exp()
    }

    /// Windows of 7 to 13 steps, one after the other.
    fn pairs(times: &[f64], random: &mut Random) -> Vec<Pair> {
        let edges = std::iter::successors(Some(0), |edge| Some(edge + random.random_range(7..14)));
        let edges = Vec::from_iter(edges.take_while(|&edge| edge <= times.len()));
        let window =
            |&[a, b]: &[usize; 2]| ((a, b), times[a..b].iter().sum::<f64>() / (b - a) as f64);
        Vec::from_iter(edges.array_windows().map(window)).array_windows().copied().collect()
    }

    #[test]
    fn batches_that_are_sorted_in_groups_show_their_period_from_any_first_step() {
        let mut random = stream(1, Purpose::Windows, 0);
        let is_found = |_: &usize| {
            let (period, mut times) = (random.random_range(20..110), Vec::new());
            while times.len() < 1200 {
                let mut lengths = Vec::from_iter((0..16 * period).map(|_| skewed(&mut random)));
                lengths.sort_by(|a, b| b.total_cmp(a));
                times.extend(lengths.chunks(16).map(|batch| batch[0]));
            }
            let pairs = pairs(&times[random.random_range(0..period)..], &mut random);
            let most_left = 0.05 * Rhythm::flat(1, 0).squares(&pairs);
            Rhythm::fit(&pairs, times.len())
                .is_some_and(|one| one.period == period && one.squares(&pairs) < most_left)
        };
        let found = (0..100).filter(is_found).count();
        assert!(found >= 90, "{found}");
    }

    #[test]
    fn noise_a_pause_a_change_of_pace_and_a_slow_start_are_no_rhythm() {
        let mut random = stream(1, Purpose::Windows, 0);
        for case in 0..200 {
            let (steps, spread) =
                (random.random_range(60..900), if case % 4 == 0 { 1.0 } else { 0.02 });
            let mut times = Vec::from_iter((0..steps).map(|_| skewed(&mut random).powf(spread)));
            let moment = random.random_range(0..steps);
            match case % 4 {
                1 => times[moment] += 30.0,
                2 => times[moment..].iter_mut().for_each(|time| *time *= 3.0),
                3 => (0..moment)
                    .for_each(|step| times[step] += 3.0 * (moment - step) as f64 / moment as f64),
                _ => {}
            }
            let found = Rhythm::fit(&pairs(&times, &mut random), steps);
            assert!(found.is_none(), "{case}: {found:?}");
        }
    }
}
