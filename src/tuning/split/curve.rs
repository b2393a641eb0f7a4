//! The prior of how time and draw follow the micro-batch size.

use super::constants::{DRAW_SD, KINK_SD, OVERHEAD, SLOPE_SD};
use crate::tuning::blocks::comparison::Observation;
use crate::tuning::blocks::posterior::Posterior;
use crate::tuning::gaussian::Gaussian;

/// `sizes` begins with the user's own. Without a meter the draw is the same at all of them.
pub fn fit(sizes: &[usize], observations: &[Observation], has_meter: bool) -> Posterior {
    let x: Vec<f64> = sizes.iter().map(|&size| (size as f64 / sizes[0] as f64).log2()).collect();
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
    Posterior::fit(sizes.len(), observations, &draw_prior, |_| time_prior.clone())
}
