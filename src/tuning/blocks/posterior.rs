//! The posterior of how time and draw follow a setting: two Gaussian processes over its levels.

use std::collections::BTreeMap;

use super::comparison::{self, Comparison, Observation};
use super::effect::Effect;
use super::noise::Noise;
use crate::tuning::gaussian::Gaussian;

#[derive(Clone, Debug)]
pub struct Posterior {
    /// Whether each level has been compared with another.
    pub is_tried: Vec<bool>,
    pub noise: Noise,
    pub time: Gaussian,
    pub draw: Gaussian,
}

impl Posterior {
    /// `time_prior` is given the posterior of the log draw.
    pub fn fit(
        levels: usize,
        observations: &[Observation],
        draw_prior: &Gaussian,
        time_prior: impl Fn(&Gaussian) -> Gaussian,
    ) -> Posterior {
        let comparisons = comparison::comparisons(observations);
        let mut is_tried = vec![false; levels];
        comparisons.iter().for_each(|one| (is_tried[one.base], is_tried[one.other]) = (true, true));
        let given = |noise: Noise| {
            let variances = Vec::from_iter(comparisons.iter().map(|one| noise.of_comparison(one)));
            let pairs = || comparisons.iter().zip(&variances);
            let draw =
                condition(draw_prior.clone(), pairs().map(|(one, v)| (one, one.log_draw, v.1)));
            let time =
                condition(time_prior(&draw), pairs().map(|(one, v)| (one, one.log_time, v.0)));
            Posterior { is_tried: is_tried.clone(), noise, time, draw }
        };
        // The noise is measured around the curve, and the curve is fitted given the noise.
        (0..2).fold(given(Noise::of(&[], |_| (0.0, 0.0))), |fit, _| {
            given(Noise::of(observations, |level| (fit.time.mean(level), fit.draw.mean(level))))
        })
    }

    pub fn effect(&self, level: usize) -> Effect {
        Effect { log_time: self.time.mean(level), log_draw: self.draw.mean(level) }
    }

    /// The variances of the log time and the log draw at one level against another.
    pub fn variances(&self, level: usize, against: usize) -> (f64, f64) {
        (self.time.variance_between(level, against), self.draw.variance_between(level, against))
    }
}

/// Takes each comparison with its value and variance. Those of the same two levels are pooled first.
fn condition<'a>(
    mut prior: Gaussian,
    values: impl Iterator<Item = (&'a Comparison, f64, f64)>,
) -> Gaussian {
    let mut pooled: BTreeMap<(usize, usize), (f64, f64)> = BTreeMap::new();
    for (comparison, value, variance) in values {
        let (sum, precision) = pooled.entry((comparison.other, comparison.base)).or_default();
        (*sum, *precision) = (*sum + value / variance, *precision + 1.0 / variance);
    }
    for ((other, base), (sum, precision)) in pooled {
        prior.observe_difference(other, base, sum / precision, 1.0 / precision);
    }
    prior
}
