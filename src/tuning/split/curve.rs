//! The posterior of how time and draw follow the micro-batch size: two Gaussian processes.

use super::constants::{DRAW_SD, KINK_SD, OVERHEAD, SLOPE_SD};
use crate::tuning::blocks::comparison::{self, Observation, condition};
use crate::tuning::blocks::effect::Effect;
use crate::tuning::blocks::noise::Noise;
use crate::tuning::gaussian::Gaussian;

pub struct Curve {
    /// Whether each size has been compared with another.
    pub is_tried: Vec<bool>,
    pub noise: Noise,
    time: Gaussian,
    draw: Gaussian,
}

impl Curve {
    /// `sizes` begins with the user's own. Without a meter the draw is the same at all of them.
    pub fn fit(sizes: &[usize], observations: &[Observation], has_meter: bool) -> Curve {
        let x: Vec<f64> =
            sizes.iter().map(|&size| (size as f64 / sizes[0] as f64).log2()).collect();
        let overhead = |level: usize| (-x[level] / 2.0).exp2() - 1.0;
        let shared =
            |a: usize, b: usize| if x[a] * x[b] > 0.0 { x[a].abs().min(x[b].abs()) } else { 0.0 };
        let time_prior = Gaussian::new(
            sizes.len(),
            |level| OVERHEAD.0 * overhead(level),
            |a, b| {
                OVERHEAD.1.powi(2) * overhead(a) * overhead(b)
                    + SLOPE_SD.powi(2) * x[a] * x[b]
                    + KINK_SD.powi(2) * shared(a, b)
            },
        );
        let draw_variance = DRAW_SD.powi(2) * f64::from(has_meter);
        let draw_prior = Gaussian::new(sizes.len(), |_| 0.0, |a, b| draw_variance * shared(a, b));

        let comparisons = comparison::comparisons(observations);
        let mut is_tried = vec![false; sizes.len()];
        comparisons.iter().for_each(|one| (is_tried[one.base], is_tried[one.other]) = (true, true));
        let given = |noise: Noise| {
            let pairs = || comparisons.iter().map(|one| (one, noise.of_comparison(one)));
            let time =
                condition(time_prior.clone(), pairs().map(|(one, v)| (one, one.log_time, v.0)));
            let draw =
                condition(draw_prior.clone(), pairs().map(|(one, v)| (one, one.log_draw, v.1)));
            Curve { is_tried: is_tried.clone(), noise, time, draw }
        };
        // The noise is measured around the curve, and the curve is fitted given the noise.
        (0..2).fold(given(Noise::of(&[], |_| (0.0, 0.0))), |curve, _| {
            given(Noise::of(observations, |level| (curve.time.mean(level), curve.draw.mean(level))))
        })
    }

    pub fn effect(&self, level: usize) -> Effect {
        Effect { log_time: self.time.mean(level), log_draw: self.draw.mean(level) }
    }

    /// The variances of the log time and the log draw at one size against another.
    pub fn variances(&self, level: usize, against: usize) -> (f64, f64) {
        (self.time.variance_between(level, against), self.draw.variance_between(level, against))
    }
}
