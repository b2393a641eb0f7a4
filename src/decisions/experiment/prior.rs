//! What is expected of each configuration before it is measured: the means and covariances of two
//! Gaussian processes, for the log time and the log draw against the user's own configuration.

use std::collections::BTreeMap;

use nalgebra::DMatrix;

use super::constants::{
    APART_SD, BEND_SD, BURST_SD, DEAR_LOG_TIME, DRAW_SLOPE, DRAW_SPREAD, GUESS_SD, HEADROOM,
    INTERACTION, KINK_SD, LIMITS_ALIKE, ORDER_KINK_SD, ORDER_SLOPE_SD, TIME_CURVATURE, TIME_SLOPE,
};
use super::space::{Point, Space};
use crate::types::setting::{Candidate, Declaration, Levels};
use crate::types::units::Watts;

/// A configuration with the figures that its prior rests on, all as logs of ratios.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub point: Point,
    /// How far its limit is below the draw that its steps would have, and below the limit found.
    below_draw: f64,
    below_found: f64,
    /// How far its limit lowers the draw. The time's prior rests on this: a limit that does not bind slows nothing.
    pub fall: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quantity {
    Time,
    Draw,
}

#[derive(Clone, Debug)]
pub struct Prior {
    limits: Vec<Watts>,
    /// For each setting, the expected log time at each value, and their covariances.
    settings: Vec<(Vec<f64>, DMatrix<f64>)>,
    /// What a device draws at the limit found, for the values where that is known and for the rest.
    draws: (BTreeMap<Levels, Watts>, Watts),
}

impl Prior {
    pub fn new(space: &Space, draws: (BTreeMap<Levels, Watts>, Watts)) -> Prior {
        let of_setting = |Declaration { values, .. }: &Declaration| {
            let spread =
                |a: usize, b: usize| if a == b { 0.0 } else { spread(&values[a], &values[b]) };
            let covariance = |a, b| (spread(a, 0) + spread(b, 0) - spread(a, b)) / 2.0;
            let means = values.iter().map(|value| expected(value) - expected(&values[0])).collect();
            (means, DMatrix::from_fn(values.len(), values.len(), covariance))
        };
        Prior {
            limits: space.limits.clone(),
            settings: space.settings.iter().map(of_setting).collect(),
            draws,
        }
    }

    /// What a device is taken to draw with these values, at the limit found.
    pub fn free_draw(&self, point: Point) -> Watts {
        *self.draws.0.get(&point.levels).unwrap_or(&self.draws.1)
    }

    /// A point as the prior sees it, with a `fall` of 0.
    pub fn site(&self, point: Point) -> Site {
        let mut site = Site { point, below_draw: 0.0, below_found: 0.0, fall: 0.0 };
        if point.limit > 0 {
            let (found, limit) = (self.limits[0], self.limits[point.limit]);
            let unhindered = self.free_draw(point).min(found * HEADROOM);
            site.below_draw = (unhindered / (limit * HEADROOM)).ln().max(0.0);
            site.below_found = (found / limit).ln();
        }
        site
    }

    pub fn mean(&self, quantity: Quantity, site: &Site) -> f64 {
        let of_values = self
            .settings
            .iter()
            .zip(site.point.levels)
            .map(|(one, level)| one.0[usize::from(level)]);
        match quantity {
            Quantity::Time => of_values.sum::<f64>() + time_at_fall(site.fall),
            Quantity::Draw => -DRAW_SLOPE.0 * site.below_draw,
        }
    }

    pub fn covariance(&self, quantity: Quantity, a: &Site, b: &Site) -> f64 {
        let alike = if a.point.levels == b.point.levels { 1.0 } else { LIMITS_ALIKE };
        let sloped = |x: f64, y: f64, slope_sd: f64| slope_sd.powi(2) * (x * y + 0.1 * x.min(y));
        let of_values = self.of_values(a.point, b.point);
        match quantity {
            Quantity::Time => of_values + alike * time_covariance(a.fall, b.fall),
            Quantity::Draw => {
                let of_limit = sloped(a.below_draw, b.below_draw, DRAW_SLOPE.1)
                    + sloped(a.below_found, b.below_found, BURST_SD);
                DRAW_SPREAD.powi(2) * of_values + alike * of_limit
            }
        }
    }

    /// Each setting has an effect by itself, and each pair has one more.
    fn of_values(&self, a: Point, b: Point) -> f64 {
        let (mut single, mut pairs) = (0.0, 0.0);
        for (setting, (_, covariances)) in self.settings.iter().enumerate() {
            let own = covariances[(a.levels[setting].into(), b.levels[setting].into())];
            (single, pairs) = (single + own, pairs + single * own);
        }
        single + INTERACTION * pairs
    }
}

fn expected(value: &Candidate) -> f64 {
    if value.log_time == 0.0 && value.start_s > 0.0 { DEAR_LOG_TIME } else { value.log_time }
}

/// The variance of the difference in log time between two values of a setting.
fn spread(a: &Candidate, b: &Candidate) -> f64 {
    let distance = (a.place.unwrap_or(0.0) - b.place.unwrap_or(0.0)).abs();
    let apart = f64::from(a.place.is_none()) + f64::from(b.place.is_none());
    ORDER_KINK_SD.powi(2) * distance
        + (ORDER_SLOPE_SD * distance).powi(2)
        + (GUESS_SD * (a.log_time - b.log_time)).powi(2)
        + APART_SD.powi(2) * apart / 2.0
}

/// The expected log time, where a limit lowers the log draw by `fall`.
pub fn time_at_fall(fall: f64) -> f64 {
    TIME_SLOPE.0 * fall + TIME_CURVATURE * fall * fall
}

/// The covariance of the log time at two falls of the draw. It is linear, plus a cubic spline's, plus Brownian motion
/// that quickens with the fall.
fn time_covariance(a: f64, b: f64) -> f64 {
    let (low, high) = (a.min(b), a.max(b));
    let spline = low * low * (3.0 * high - low) / 6.0;
    TIME_SLOPE.1.powi(2) * low * high + BEND_SD.powi(2) * spline + KINK_SD.powi(2) * low.powi(2)
}
