//! The posterior of how time and draw follow the power limit, fitted to a few readings.
//!
//! Both are smooth curves, in logs, of the *squeeze*: how far the limit is below what the card
//! would draw unhindered. Limits above that draw all behave alike.

use crate::tuning::gaussian::Gaussian;
use crate::types::units::{Seconds, Usage, Watts};

/// A limit starts to bind a little above the mean draw, because it clips the peaks.
const PEAK_OVER_MEAN: f64 = 1.08;
/// Relative noise of a full reading, and the prior chance of each level.
const NOISE_LEVELS: [(f64, f64); 5] =
    [(0.004, 0.1), (0.01, 0.35), (0.02, 0.35), (0.04, 0.15), (0.1, 0.05)];

/// The prior of one curve: a line of uncertain slope, bent by a random second derivative.
struct Shape {
    slope: f64,
    slope_deviation: f64,
    curvature: f64,
    bend_deviation: f64,
}

/// Time barely moves at first, then climbs ever faster.
const TIME: Shape = Shape { slope: 0.2, slope_deviation: 0.2, curvature: 0.4, bend_deviation: 0.9 };
/// The draw follows the limit down.
const DRAW: Shape =
    Shape { slope: -0.85, slope_deviation: 0.25, curvature: 0.0, bend_deviation: 0.5 };

/// One window, reduced to what the search needs.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    /// Index into the limits, which run from the limit found downwards.
    pub limit: usize,
    pub sample_time: Seconds,
    /// Summed over the devices.
    pub draw: Watts,
    pub weight: f64,
}

pub struct PowerCurve {
    /// Log seconds per sample, by limit.
    pub time: Gaussian,
    /// Log watts, by limit.
    pub draw: Gaussian,
    /// The variance of a full reading's log time and log draw.
    pub noise: f64,
    squeezes: Vec<f64>,
}

impl PowerCurve {
    /// `None` until there is a reading at the limit found.
    pub fn fit(limits: &[Watts], devices: usize, readings: &[Observation]) -> Option<PowerCurve> {
        let first = readings.iter().find(|reading| reading.limit == 0)?;
        let unhindered = readings.iter().map(|reading| reading.draw.0).fold(0.0, f64::max);
        let knee = (unhindered / devices as f64 * PEAK_OVER_MEAN).min(limits.first()?.0);
        let squeezes: Vec<f64> =
            limits.iter().map(|limit| (knee / limit.0).ln().max(0.0)).collect();

        let fit_with = |&(deviation, chance): &(f64, f64)| {
            let mut curve = PowerCurve {
                time: TIME.prior(first.sample_time.0.ln(), &squeezes),
                draw: DRAW.prior(first.draw.0.ln(), &squeezes),
                noise: deviation * deviation,
                squeezes: squeezes.clone(),
            };
            let evidence: f64 = readings.iter().map(|reading| curve.observe(reading)).sum();
            (evidence + chance.ln(), curve)
        };
        NOISE_LEVELS.iter().map(fit_with).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, curve)| curve)
    }

    /// Whether the limit is low enough to change anything.
    pub fn binds(&self, limit: usize) -> bool {
        self.squeezes[limit] > 0.0
    }

    /// The likely usage of one sample at a limit.
    pub fn sample_usage(&self, limit: usize) -> Usage {
        Usage::at(Watts(self.draw.mean(limit).exp()), Seconds(self.time.mean(limit).exp()))
    }

    fn observe(&mut self, reading: &Observation) -> f64 {
        // A brief window is noisier, but drift between windows does not grow as they shrink.
        let noise = self.noise / reading.weight.clamp(0.25, 1.0);
        self.time.observe(reading.limit, reading.sample_time.0.ln(), noise)
            + self.draw.observe(reading.limit, reading.draw.0.ln(), noise)
    }
}

impl Shape {
    fn prior(&self, level: f64, squeezes: &[f64]) -> Gaussian {
        let mean = |index: usize| {
            let x = squeezes[index];
            level + self.slope * x + self.curvature * x * x
        };
        let covariance = |a: usize, b: usize| {
            let (low, high) = (squeezes[a].min(squeezes[b]), squeezes[a].max(squeezes[b]));
            let spline = low * low * (3.0 * high - low) / 6.0;
            1.0 + self.slope_deviation.powi(2) * low * high + self.bend_deviation.powi(2) * spline
        };
        Gaussian::new(squeezes.len(), mean, covariance)
    }
}
