//! What the run so far would have taken at the limit found.
//!
//! The run is cut into stretches, each of which ends with a control block. A stretch is converted by
//! that block's own comparison. The comparison comes after the stretch's limit and length were
//! chosen, so its noise cannot have steered them, and the estimate is free of the winner's curse.
//! The curve fills in only other limits against the block's, and the stretch that is still open.

use std::collections::BTreeMap;

use super::constants::{HARMLESS_SD, LEAST_IDLE_DEFICIT, PAUSE_MODEL_SD};
use super::curve::Curve;
use crate::tuning::blocks::comparison::Comparison;
use crate::tuning::blocks::effect::{Effect, Saving};
use crate::tuning::blocks::posterior::Posterior;
use crate::types::units::{Seconds, Usage};

/// Past this many, the older half is converted for good, which bounds the time of an estimate.
const STRETCHES_KEPT: usize = 128;

#[derive(Default)]
pub struct Account {
    settled: Estimate,
    closed: Vec<(Stretch, Control)>,
    open: Stretch,
    /// The time of all windows, and the part of it in which the GPU did other work than steps.
    in_windows: (Seconds, Seconds),
}

/// By limit, the usage among the steps and between them.
type Stretch = BTreeMap<usize, [Usage; 2]>;

struct Control {
    comparison: Comparison,
    /// Of the log time and the log draw, if the job has changed within the stretch.
    change_variances: (f64, f64),
}

/// Time is in seconds and energy in joules, in that order.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub actual: [f64; 2],
    pub untuned: [f64; 2],
    pub variance: [f64; 2],
    /// The time in which the GPU did other work than steps.
    pub other_work: Seconds,
    /// How much more of the open stretch would be slowdown if the job had become a full load.
    pub unseen_slowdown: Seconds,
}

impl Estimate {
    pub fn saving(&self) -> Saving {
        let amount = [0, 1].map(|part| self.untuned[part] - self.actual[part]);
        Saving { amount, variance: self.variance }
    }
}

impl Account {
    pub fn add(&mut self, limit: usize, usage: Usage, is_steps: bool) {
        let part = &mut self.open.entry(limit).or_insert([Usage::ZERO; 2])[usize::from(!is_steps)];
        *part = part.plus(usage);
    }

    /// Notes a visit's time, and its pauses.
    pub fn add_visit(&mut self, curve: &Curve, limit: usize, time: Seconds, pauses: Usage) {
        self.in_windows.0 += time;
        self.in_windows.1 += pauses.time - idle_time(curve, limit, pauses);
    }

    /// `curve` is from before the comparison. If the two disagree, the job has changed at some moment
    /// of the stretch, which is taken to be uniform.
    pub fn close(&mut self, mut comparison: Comparison, curve: &Curve) {
        let limit = comparison.other;
        let (noise, doubt) =
            (curve.posterior.noise.of_comparison(&comparison), curve.variances(limit, 0));
        let halve = |value: &mut f64, expected: f64, variance: f64| {
            let jump = *value - expected;
            let is_change =
                curve.is_tried()[limit] && jump.powi(2) > 16.0 * (variance + HARMLESS_SD.powi(2));
            *value -= if is_change { jump / 2.0 } else { 0.0 };
            if is_change { jump.powi(2) / 12.0 } else { 0.0 }
        };
        let expected = curve.effect(limit);
        let change_variances = (
            halve(&mut comparison.log_time, expected.log_time, noise.0 + doubt.0),
            halve(&mut comparison.log_draw, expected.log_draw, noise.1 + doubt.1),
        );
        self.closed
            .push((std::mem::take(&mut self.open), Control { comparison, change_variances }));
        if self.closed.len() > STRETCHES_KEPT {
            self.settle(curve, STRETCHES_KEPT / 2);
        }
    }

    /// Converts the closed stretches for good, since the curve is about to be forgotten.
    pub fn settle_all(&mut self, curve: &Curve) {
        self.settle(curve, self.closed.len());
    }

    pub fn estimate(&self, curve: &Curve) -> Estimate {
        let mut sum = self.convert_closed(curve, &self.closed);
        let (mut open, mut weights) = (Conversion::new(Estimate::default(), curve), [0.0; 2]);
        for (&limit, parts) in &self.open {
            let before = open.sum.untuned;
            open.add(limit, parts, curve.effect(limit), self.other_share());
            let risk = (-curve.effect(limit).log_time).exp()
                - (-curve.effect_at_full_load(limit).log_time).exp();
            sum.unseen_slowdown += parts[0].time * risk;
            // The job may have drifted a little since the last control block.
            (0..2).for_each(|part| {
                weights[part] += (open.sum.untuned[part] - before[part]) * f64::from(limit > 0)
            });
        }
        let open = open.finish();
        for (part, weight) in weights.into_iter().enumerate() {
            // The curve comes from the same blocks as the closed stretches, so their errors add up.
            let deviation = sum.variance[part].sqrt() + open.variance[part].sqrt();
            sum.variance[part] = deviation.powi(2) + (weight * HARMLESS_SD / 2.0).powi(2);
            sum.actual[part] += open.actual[part];
            sum.untuned[part] += open.untuned[part];
        }
        sum.other_work += open.other_work;
        sum
    }

    fn settle(&mut self, curve: &Curve, count: usize) {
        self.settled = self.convert_closed(curve, &self.closed[..count]);
        self.closed.drain(..count);
    }

    fn other_share(&self) -> f64 {
        (self.in_windows.1 / self.in_windows.0.max(Seconds(1e-9))).clamp(0.0, 1.0)
    }

    fn convert_closed(&self, curve: &Curve, stretches: &[(Stretch, Control)]) -> Estimate {
        let mut conversion = Conversion::new(self.settled, curve);
        for (stretch, Control { comparison, change_variances }) in stretches {
            let noise = curve.posterior.noise.of_comparison(comparison);
            let (time_variance, draw_variance) =
                (noise.0 + change_variances.0, noise.1 + change_variances.1);
            // The half variances make exp(-x) unbiased.
            let measured = Effect {
                log_time: comparison.log_time + noise.0 / 2.0,
                log_draw: comparison.log_draw + noise.1 / 2.0,
            };
            let (shortfall, mut converted) =
                (curve.effect(comparison.other).less(measured), [0.0; 2]);
            for (&limit, parts) in stretch {
                let effect = if limit == 0 {
                    Effect::default()
                } else {
                    curve.effect(limit).less(shortfall)
                };
                let steps = conversion.add(limit, parts, effect, self.other_share());
                (0..2).for_each(|part| converted[part] += steps[part] * f64::from(limit > 0));
            }
            (0..2).for_each(|part| conversion.weights[part][comparison.other] -= converted[part]);
            conversion.sum.variance[0] += converted[0].powi(2) * time_variance;
            conversion.sum.variance[1] += converted[1].powi(2) * (time_variance + draw_variance);
        }
        conversion.finish()
    }
}

struct Conversion<'a> {
    sum: Estimate,
    curve: &'a Curve,
    /// How much of the untuned time and energy rests on the curve at each limit.
    weights: [Vec<f64>; 2],
    /// The sd from what is assumed of pauses. It is one assumption, so its errors add up.
    of_pauses: [f64; 2],
}

impl<'a> Conversion<'a> {
    fn new(sum: Estimate, curve: &'a Curve) -> Self {
        let weights = [0, 1].map(|_| vec![0.0; curve.limits.len()]);
        Conversion { sum, curve, weights, of_pauses: [0.0; 2] }
    }

    /// Idle time is the same at any limit. Returns the untuned time and energy of the steps alone.
    fn add(
        &mut self,
        limit: usize,
        parts: &[Usage; 2],
        effect: Effect,
        other_share: f64,
    ) -> [f64; 2] {
        let (busy_draw, idle_draw) = self.curve.draws(limit);
        let (on_other, other_sd) = self.curve.effect_on_other_work(limit);
        let factors = |effect: Effect| [(-effect.log_time).exp(), 1.0 / effect.energy()];
        let mut of_steps = [0.0; 2];
        for (&usage, other_share) in parts.iter().zip([other_share, 1.0]) {
            let whole = [usage.time.0, usage.energy.unwrap_or(busy_draw * usage.time).0];
            let idle_time = idle_time(self.curve, limit, usage);
            let idle = [idle_time.0, (idle_draw * idle_time).0.min(whole[1])];
            self.sum.other_work += (usage.time - idle_time) * other_share;
            for part in 0..2 {
                let busy = whole[part] - idle[part];
                let steps = busy * (1.0 - other_share) * factors(effect)[part];
                let other = busy * other_share * factors(on_other)[part];
                self.sum.actual[part] += whole[part];
                self.sum.untuned[part] += idle[part] + steps + other;
                self.weights[part][limit] += steps;
                of_steps[part] += steps;
                let misjudged =
                    PAUSE_MODEL_SD * idle[part].min(busy) * (factors(effect)[part] - 1.0).abs();
                self.of_pauses[part] += other * other_sd + misjudged;
            }
        }
        of_steps
    }

    fn finish(mut self) -> Estimate {
        let Posterior { time, draw, .. } = &self.curve.posterior;
        let of_curve = [
            time.variance_of(&self.weights[0]),
            time.variance_of(&self.weights[1]) + draw.variance_of(&self.weights[1]),
        ];
        (0..2).for_each(|part| {
            self.sum.variance[part] += of_curve[part] + self.of_pauses[part].powi(2)
        });
        self.sum
    }
}

/// The idle time that explains why a span drew less than the steps do:
/// energy = idle draw * idle time + busy draw * (time - idle time).
fn idle_time(curve: &Curve, limit: usize, usage: Usage) -> Seconds {
    let (busy, idle) = curve.draws(limit);
    let deficit = usage
        .power()
        .map(|draw| busy - draw)
        .filter(|&deficit| deficit > busy * LEAST_IDLE_DEFICIT);
    usage.time * deficit.map_or(0.0, |deficit| (deficit / (busy - idle)).min(1.0))
}
