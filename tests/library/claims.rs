//! What the experiment promises, on generated jobs. No constant was chosen on these seeds.
//!
//! Each bar leaves room for chance. A rate that is as promised passes it 99 times in 100.

#[allow(dead_code)]
#[path = "../../benches/jobs/mod.rs"]
mod jobs;

use std::ops::Range;
use std::sync::LazyLock;

use jobs::{limit, mean, split};
use rayon::prelude::*;

const SEEDS: Range<u64> = 50_000..50_150;

static OF_LIMIT: LazyLock<Vec<limit::Outcome>> =
    LazyLock::new(|| SEEDS.into_par_iter().map(|seed| limit::play(seed, false).unwrap()).collect());
static OF_SPLIT: LazyLock<Vec<split::Outcome>> = LazyLock::new(|| {
    SEEDS.into_par_iter().map(|seed| split::play(seed, seed % 2 == 0, false).unwrap()).collect()
});

#[test]
fn intervals_hold_the_truth_and_are_narrow_enough_to_show_a_saving() {
    let of_limit = OF_LIMIT.iter().flat_map(|one| one.claims);
    let of_limit =
        Vec::from_iter(of_limit.map(|(claim, truth)| [claim.low(), claim.high(), truth]));
    let of_split = Vec::from_iter(OF_SPLIT.iter().flat_map(|one| one.claims));
    for claims in [of_limit, of_split] {
        let holds = |&[low, high, truth]: &[f64; 3]| (low - 1e-9..=high + 1e-9).contains(&truth);
        let held = mean(claims.iter().map(|claim| f64::from(holds(claim))));
        let large = claims.iter().filter(|[_, _, truth]| *truth < -0.15);
        let shown = mean(large.map(|[_, high, _]| f64::from(*high < 0.0)));
        assert!(held >= 0.91 && shown >= 0.85, "{held} hold, and {shown} show a large saving");
    }
}

#[test]
fn the_slowdown_stays_within_its_bound() {
    let breaches = Vec::from_iter(OF_LIMIT.iter().filter_map(|one| one.ours.breach));
    let past = |margin: f64| breaches.iter().filter(|&&breach| breach > margin).count();
    assert!(breaches.len() >= 40 && past(0.0) <= 6 && past(0.01) <= 2, "{breaches:.3?}");
}

#[test]
fn tuning_is_hardly_ever_dearer_than_not_tuning_and_takes_most_of_the_gain() {
    let of_limit = Vec::from_iter(OF_LIMIT.iter().map(|one| (one.ours.cost, one.ours.best_cost)));
    let of_split = Vec::from_iter(OF_SPLIT.iter().map(|one| (one.cost, one.best_cost)));
    for costs in [of_limit, of_split] {
        let dearer = costs.iter().filter(|(cost, _)| *cost > 0.02).count();
        let gainful = costs.iter().filter(|(_, best)| *best < -0.02);
        let gain = mean(gainful.map(|(cost, best)| (cost / best).min(1.0)));
        assert!(dearer <= 4 && gain >= 0.8, "{dearer} are dearer, and {gain} of the gain is taken");
    }
}
