//! How time and draw follow the limit: the priors, and what the posterior says of other work.

use super::constants::{
    BEND_SD, BURST_SD, DRAW_SLOPE, FULL_LOAD_SHARE, HEADROOM, IDLE_SHARE, KINK_SD, LIMIT_STEP,
    PAUSE_MODEL_SD, TIME_CURVATURE, TIME_SLOPE,
};
use crate::tuning::blocks::WINDOWS_KEPT;
use crate::tuning::blocks::comparison::{self, Observation};
use crate::tuning::blocks::effect::Effect;
use crate::tuning::blocks::posterior::Posterior;
use crate::tuning::gaussian::Gaussian;
use crate::types::record::WindowRecord;
use crate::types::units::{Usage, Watts};

/// The draw at the limit found is the mean of this many of the latest windows there.
const LATEST_AT_FOUND: usize = 24;

/// From the limit found down to the lowest.
pub fn limits_between(lowest: Watts, found: Watts) -> impl Iterator<Item = Watts> {
    let steps = (0..).map(move |steps| found - LIMIT_STEP * f64::from(steps));
    steps.take_while(move |limit| *limit > lowest).chain([Watts(lowest.0.min(found.0))])
}

#[derive(Clone, Debug)]
pub struct Curve {
    pub limits: Vec<Watts>,
    /// At the limit found, summed over the devices.
    pub found_draw: Watts,
    pub(super) posterior: Posterior,
    devices: f64,
}

impl Curve {
    /// `None` until there is a window at the limit found, which is the first of `limits`.
    pub fn fit(limits: &[Watts], devices: usize, windows: &[WindowRecord]) -> Option<Curve> {
        let latest = &windows[windows.len().saturating_sub(WINDOWS_KEPT)..];
        let observations: Vec<_> =
            latest.iter().filter_map(|window| Observation::of(window, limits)).collect();
        let at_found = observations.iter().rev().filter(|one| one.level == 0).take(LATEST_AT_FOUND);
        let found_draw = Usage::total(at_found.map(|one| one.window.usage)).power()?;
        let draw_prior = draw_prior(limits, found_draw * (1.0 / devices as f64));
        // The time's prior rests on the draw's posterior: a limit that does not bind slows nothing.
        let time_prior = |draw: &Gaussian| time_prior(draw, limits.len());
        let posterior = Posterior::fit(limits.len(), &observations, &draw_prior, time_prior);
        Some(Curve { limits: limits.to_vec(), found_draw, posterior, devices: devices as f64 })
    }

    pub fn is_tried(&self) -> &[bool] {
        &self.posterior.is_tried
    }

    pub fn index_of(&self, limit: Watts) -> Option<usize> {
        comparison::index_of(&self.limits, limit)
    }

    /// On the training steps. A limit cannot make them quicker, but the mean is left free to say so,
    /// since cutting it off at 0 would bias it.
    pub fn effect(&self, limit: usize) -> Effect {
        self.posterior.effect(limit)
    }

    /// The variances of the log time and the log draw at one limit against another.
    pub fn variances(&self, limit: usize, against: usize) -> (f64, f64) {
        self.posterior.variances(limit, against)
    }

    /// On work that loads the card fully, by the prior. That is what a changed job may become.
    pub fn effect_at_full_load(&self, limit: usize) -> Effect {
        let full_load = (self.limits[0] * FULL_LOAD_SHARE).0.max(self.found_draw.0 / self.devices);
        let fall = DRAW_SLOPE.0 * (full_load / (HEADROOM * self.limits[limit].0)).ln().max(0.0);
        let (steps, fall) = (self.effect(limit), if limit == 0 { 0.0 } else { fall });
        Effect {
            log_time: prior_time(fall).max(steps.log_time),
            log_draw: (-fall).min(steps.log_draw),
        }
    }

    /// On the GPU's other work, such as evaluation, which no window measures. It is taken to lie
    /// between the steps and a full load. With the sd of its log time.
    pub fn effect_on_other_work(&self, limit: usize) -> (Effect, f64) {
        let (steps, full) = (self.effect(limit), self.effect_at_full_load(limit));
        let between = Effect {
            log_time: f64::midpoint(steps.log_time, full.log_time),
            log_draw: f64::midpoint(steps.log_draw, full.log_draw),
        };
        (between, (full.log_time - steps.log_time) / 2.0 + PAUSE_MODEL_SD * steps.log_time.abs())
    }

    /// The draw of the steps at a limit, and that of an idle card, both summed over the devices.
    pub fn draws(&self, limit: usize) -> (Watts, Watts) {
        let busy = self.found_draw * self.effect(limit).log_draw.exp();
        (busy, Watts((self.limits[0].0 * self.devices * IDLE_SHARE).min(0.7 * busy.0)))
    }

    /// The highest limit that is sure to bind, or the lowest that has been tried if that is lower.
    pub fn frontier(&self) -> Watts {
        let tried = self.limits.iter().zip(self.is_tried()).filter(|(_, is_tried)| **is_tried);
        let lowest_tried = tried.map(|(limit, _)| limit.0).fold(self.limits[0].0, f64::min);
        Watts(lowest_tried.min(self.found_draw.0 / self.devices / HEADROOM))
    }
}

fn draw_prior(limits: &[Watts], draw: Watts) -> Gaussian {
    let unhindered = draw.0.min(HEADROOM * limits[0].0);
    let below_draw = |index: usize| (unhindered / (HEADROOM * limits[index].0)).ln().max(0.0);
    let below_found = |index: usize| (limits[0] / limits[index]).ln();
    let kernel = |x: f64, y: f64, slope_sd: f64| slope_sd.powi(2) * (x * y + 0.1 * x.min(y));
    Gaussian::new(
        limits.len(),
        |index| -DRAW_SLOPE.0 * below_draw(index),
        |a, b| {
            kernel(below_draw(a), below_draw(b), DRAW_SLOPE.1)
                + kernel(below_found(a), below_found(b), BURST_SD)
        },
    )
}

fn prior_time(fall: f64) -> f64 {
    TIME_SLOPE.0 * fall + TIME_CURVATURE * fall * fall
}

/// The kernel is linear, plus a cubic spline's, plus Brownian motion that quickens with the fall.
fn time_prior(draw: &Gaussian, limits: usize) -> Gaussian {
    let mut deepest = 0.0_f64;
    let falls: Vec<f64> = (0..limits)
        .map(|limit| {
            deepest = deepest.max(-draw.mean(limit));
            deepest
        })
        .collect();
    let kernel = |a: usize, b: usize| {
        let (low, high) = (falls[a].min(falls[b]), falls[a].max(falls[b]));
        let spline = low * low * (3.0 * high - low) / 6.0;
        TIME_SLOPE.1.powi(2) * low * high + BEND_SD.powi(2) * spline + KINK_SD.powi(2) * low.powi(2)
    };
    Gaussian::new(limits, |limit| prior_time(falls[limit]), kernel)
}
