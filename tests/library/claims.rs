//! What the experiment promises, on generated jobs. No constant was chosen on these seeds.
//!
//! Each bar leaves room for chance. A rate that is as promised passes it 99 times in 100.

#[allow(dead_code)]
#[path = "../../benches/jobs/mod.rs"]
mod jobs;

use std::ops::Range;
use std::sync::LazyLock;

use jobs::settings::{self, LONG, Length, SHORT};
use jobs::{limit, mean};
use rayon::prelude::*;

const SEEDS: Range<u64> = 50_000..50_150;

static OF_LIMIT: LazyLock<Vec<limit::Outcome>> =
    LazyLock::new(|| SEEDS.into_par_iter().map(|seed| limit::play(seed, false).unwrap()).collect());
static OF_SHORT_RUNS: LazyLock<Vec<[settings::Outcome; 2]>> =
    LazyLock::new(|| of_settings(SEEDS, SHORT, false));
static OF_LONG_RUNS: LazyLock<Vec<[settings::Outcome; 2]>> =
    LazyLock::new(|| of_settings(50_000..50_080, LONG, false));

fn of_settings(seeds: Range<u64>, length: Length, is_bounded: bool) -> Vec<[settings::Outcome; 2]> {
    seeds
        .into_par_iter()
        .map(|seed| settings::play(seed, length, is_bounded, false).unwrap())
        .collect()
}

#[test]
fn intervals_hold_the_truth_and_are_narrow_enough_to_show_a_saving() {
    let of_limit = OF_LIMIT.iter().flat_map(|one| one.claims);
    let of_limit =
        Vec::from_iter(of_limit.map(|(claim, truth)| [claim.low(), claim.high(), truth]));
    let [of_short, of_long] = [&OF_SHORT_RUNS, &OF_LONG_RUNS]
        .map(|runs| Vec::from_iter(runs.iter().flatten().flat_map(|one| one.claims)));
    for claims in [of_limit, of_short, of_long] {
        let holds = |&[low, high, truth]: &[f64; 3]| (low - 1e-9..=high + 1e-9).contains(&truth);
        let held = mean(claims.iter().map(|claim| f64::from(holds(claim))));
        let large = claims.iter().filter(|[_, _, truth]| *truth < -0.15);
        let shown = mean(large.map(|[_, high, _]| f64::from(*high < 0.0)));
        assert!(held >= 0.91 && shown >= 0.85, "{held} hold, and {shown} show a large saving");
    }
}

#[test]
fn the_slowdown_stays_within_its_bound() {
    let of_limit = Vec::from_iter(OF_LIMIT.iter().filter_map(|one| one.ours.breach));
    let of_settings =
        of_settings(50_000..50_050, SHORT, true).iter().filter_map(|both| both[0].breach).collect();
    for breaches in [of_limit, of_settings] {
        let past = |margin: f64| breaches.iter().filter(|&&breach| breach > margin).count();
        assert!(breaches.len() >= 40 && past(0.0) <= 6 && past(0.01) <= 2, "{breaches:.3?}");
    }
}

#[test]
fn tuning_is_hardly_ever_dearer_than_not_tuning_and_takes_most_of_the_gain() {
    let of_limit = Vec::from_iter(OF_LIMIT.iter().map(|one| (one.ours.cost, one.ours.best_cost)));
    let of_run = |runs: &[[settings::Outcome; 2]], run: usize| {
        Vec::from_iter(runs.iter().map(|both| (both[run].cost, both[run].best_cost)))
    };
    for (costs, least_best, least_gain) in [
        (of_limit, 0.02, 0.8),
        (of_run(&OF_SHORT_RUNS, 0), 0.1, 0.72),
        (of_run(&OF_LONG_RUNS, 0), 0.1, 0.87),
        (of_run(&OF_LONG_RUNS, 1), 0.1, 0.92),
    ] {
        let dearer = costs.iter().filter(|(cost, _)| *cost > 0.02).count();
        let gainful = costs.iter().filter(|(_, best)| *best < -least_best);
        let gain = mean(gainful.map(|(cost, best)| (cost / best).min(1.0)));
        assert!(
            dearer <= 4 && gain >= least_gain,
            "{dearer} are dearer, and {gain} of the gain is taken"
        );
    }
}
