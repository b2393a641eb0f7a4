//! What the run so far would have taken in the user's own configuration.
//!
//! The run is cut into stretches, each of which ends with a control block. A stretch is converted by
//! that block's own comparison. The comparison comes after the stretch's configuration and length were
//! chosen, so its noise cannot have steered them, and the estimate is free of the winner's curse.
//! The surface fills in only other configurations against the block's, and the stretch that is still open.

use std::collections::BTreeMap;

use super::comparison::{Comparison, Observation};
use super::constants::{
    DRIFT_SHARE, HARMLESS_SD, LEAST_IDLE_DEFICIT, LEAST_SHIFT, PAUSE_MODEL_SD, PRICE_SD,
};
use super::effect::{Effect, Saving};
use super::pace::{self, Tally};
use super::space::Point;
use super::surface::Surface;
use crate::types::units::{Seconds, Usage};

/// Past this many, the older half is converted for good, which bounds the time of an estimate.
const STRETCHES_KEPT: usize = 128;

#[derive(Default)]
pub struct SavingAccount {
    settled: Estimate,
    closed: Vec<(Stretch, Control)>,
    open: Stretch,
    /// Over the whole run.
    tallies: BTreeMap<Point, Tally>,
    /// The time of all windows, and the part of it in which the GPU did other work than steps.
    in_windows: (Seconds, Seconds),
    /// How far the log pace at any values has moved since the last control block.
    pub shift: f64,
}

type Stretch = BTreeMap<Point, Spans>;

/// What a stretch has had of one configuration.
struct Spans {
    /// Among the steps, and between them.
    usage: [Usage; 2],
    tally: Tally,
}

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
    /// The time in which the GPU did other work: unannounced among the steps, and where the loop had left them.
    pub hidden_work: Seconds,
    pub announced_work: Seconds,
    /// How much more of the open stretch would be slowdown if the job had become a full load.
    pub unseen_slowdown: Seconds,
}

impl Estimate {
    pub fn saving(&self) -> Saving {
        let amount = [0, 1].map(|part| self.untuned[part] - self.actual[part]);
        Saving { amount, variance: self.variance }
    }
}

/// The sd of the changes in the effect at `point` that are too small to look for.
pub fn harmless_sd(surface: &Surface, point: Point) -> f64 {
    HARMLESS_SD + drift_sd(surface, point)
}

/// The part of that which comes with the size of the values' effect.
pub fn drift_sd(surface: &Surface, point: Point) -> f64 {
    let of_values = surface.effect(point.at_found());
    DRIFT_SHARE * of_values.log_time.hypot(of_values.log_draw)
}

impl SavingAccount {
    /// `work` is that of the span's steps, and `None` for a span between the steps.
    pub fn add(&mut self, point: Point, usage: Usage, work: Option<f64>) {
        let spans = self.open_spans(point);
        let part = &mut spans.usage[usize::from(work.is_none())];
        *part = part.plus(usage);
        if let Some(work) = work {
            spans.tally.add_span(usage.time, work);
            self.tallies.entry(point).or_default().add_span(usage.time, work);
        }
    }

    /// Enters what only tuning has caused, such as compiling or a failed step, beside the time that was `expected`.
    pub fn add_price(&mut self, price: Usage, expected: Seconds) {
        let relative_sd = PRICE_SD * (1.0 - expected / price.time).max(0.0);
        for (part, amount) in
            [price.time.0, price.energy.unwrap_or_default().0].into_iter().enumerate()
        {
            self.settled.actual[part] += amount;
            self.settled.variance[part] += (relative_sd * amount).powi(2);
        }
    }

    /// Notes the windows of a visit that count, and the pauses in its others.
    pub fn add_visit(
        &mut self,
        surface: &Surface,
        visit: &[Observation],
        time: Seconds,
        pauses: Usage,
    ) {
        let Some(&Observation { point, .. }) = visit.first() else { return };
        self.open_spans(point).tally.add_visit(visit);
        self.tallies.entry(point).or_default().add_visit(visit);
        self.in_windows.0 += time;
        self.in_windows.1 += pauses.time - idle_time(surface, point, pauses);
    }

    /// `surface` is from before the comparison. If the two disagree, the job has changed at some moment
    /// of the stretch. For the limit alone, that is taken to be uniform.
    pub fn close(&mut self, mut comparison: Comparison, surface: &Surface) {
        let (point, has_shifted) =
            (comparison.other, std::mem::take(&mut self.shift) > LEAST_SHIFT);
        let (noise, variances) =
            (surface.noise.of_comparison(&comparison), surface.variances(point, Point::OWN));
        let has_changed = |value: f64, expected: f64, variance: f64| {
            let variance = variance + harmless_sd(surface, point).powi(2);
            surface.tried.contains(&point) && (value - expected).powi(2) > 16.0 * variance
        };
        let (expected, measured) = (surface.effect(point), comparison.log_time);
        let mut change_variances = (0.0, 0.0);
        if has_changed(measured, expected.log_time, noise.0 + variances.0) {
            (comparison.log_time, change_variances.0) = between(expected.log_time, measured);
        }
        if has_changed(comparison.log_draw, expected.log_draw, noise.1 + variances.1) {
            let jump = comparison.log_draw - expected.log_draw;
            (comparison.log_draw, change_variances.1) =
                (expected.log_draw + jump / 2.0, jump.powi(2) / 12.0);
        }
        let changed = self.open.iter().filter(|one| !one.0.has_own_values()).map(|one| one.1.tally);
        let (time, work) = changed
            .clone()
            .fold((Seconds(0.0), 0.0), |sum, one| (sum.0 + one.time, sum.1 + one.work));
        if (has_shifted || change_variances.0 > 0.0) && work > 0.0 {
            let before = changed
                .max_by(|a, b| a.work.total_cmp(&b.work))
                .and_then(|longest| longest.first_pace);
            let own = [surface.own_pace, comparison.pace];
            let tuned =
                [before.unwrap_or(own[0] * expected.log_time.exp()), own[1] * measured.exp()];
            (comparison.log_time, change_variances.0) =
                pace::across_a_change(time * (1.0 / work), own, tuned, noise.0);
        }
        self.closed
            .push((std::mem::take(&mut self.open), Control { comparison, change_variances }));
        if self.closed.len() > STRETCHES_KEPT {
            self.settle(surface, STRETCHES_KEPT / 2);
        }
    }

    /// Converts the closed stretches for good, since the surface is about to be forgotten.
    pub fn settle_all(&mut self, surface: &Surface) {
        self.settle(surface, self.closed.len());
    }

    pub fn estimate(&self, surface: &Surface) -> Estimate {
        let mut sum = self.convert_closed(surface, &self.closed);
        let (mut open, mut of_drift) =
            (Conversion::new(Estimate::default(), self, surface), [0.0; 2]);
        for (&point, spans) in &self.open {
            let before = open.sum.untuned;
            open.add(point, spans, surface.effect(point));
            let risk = (-surface.effect(point).log_time).exp()
                - (-surface.effect_at_full_load(point).log_time).exp();
            sum.unseen_slowdown += spans.usage[0].time * risk;
            // The job may have drifted since the last control block.
            let drift =
                (harmless_sd(surface, point) + self.shift + surface.unconfirmed(point) / 2.0) / 2.0
                    * f64::from(point != Point::OWN);
            (0..2)
                .for_each(|part| of_drift[part] += (open.sum.untuned[part] - before[part]) * drift);
        }
        let open = open.finish();
        for (part, of_drift) in of_drift.into_iter().enumerate() {
            // The surface comes from the same blocks as the closed stretches, so their errors add up.
            let deviation = sum.variance[part].sqrt() + open.variance[part].sqrt();
            sum.variance[part] = deviation.powi(2) + of_drift.powi(2);
            sum.actual[part] += open.actual[part];
            sum.untuned[part] += open.untuned[part];
        }
        sum.hidden_work += open.hidden_work;
        sum.announced_work += open.announced_work;
        sum
    }

    /// The share of the run's time among the steps at `point` that its values bear on, and its sd.
    pub fn steps_share(&self, surface: &Surface, point: Point) -> Option<(f64, f64)> {
        self.tallies.get(&point)?.steps_share(surface, point)
    }

    fn open_spans(&mut self, point: Point) -> &mut Spans {
        let tally = || self.tallies.get(&point).map(Tally::afresh).unwrap_or_default();
        self.open.entry(point).or_insert_with(|| Spans { usage: [Usage::ZERO; 2], tally: tally() })
    }

    fn settle(&mut self, surface: &Surface, count: usize) {
        self.settled = self.convert_closed(surface, &self.closed[..count]);
        self.closed.drain(..count);
    }

    fn convert_closed(&self, surface: &Surface, stretches: &[(Stretch, Control)]) -> Estimate {
        let mut conversion = Conversion::new(self.settled, self, surface);
        for (stretch, Control { comparison, change_variances }) in stretches {
            let noise = surface.noise.of_comparison(comparison);
            let of_drift = drift_sd(surface, comparison.other).powi(2);
            let (time_variance, draw_variance) =
                (noise.0 + change_variances.0 + of_drift, noise.1 + change_variances.1);
            // The half variances make exp(-x) unbiased.
            let measured = Effect {
                log_time: surface.noise.log_time_of(comparison) + noise.0 / 2.0,
                log_draw: comparison.log_draw + noise.1 / 2.0,
            };
            let (shortfall, mut converted) =
                (surface.effect(comparison.other).less(measured), [0.0; 2]);
            for (&point, spans) in stretch {
                let is_tuned = point != Point::OWN;
                let effect = match point {
                    Point::OWN => Effect::default(),
                    // Across a change, the surface says nothing of how other values differ.
                    _ if change_variances.0 > 0.0 && !point.has_own_values() => measured,
                    _ => surface.effect(point).less(shortfall),
                };
                let steps = conversion.add(point, spans, effect);
                (0..2).for_each(|part| converted[part] += steps[part] * f64::from(is_tuned));
            }
            conversion.weigh(comparison.other, converted.map(|amount| -amount));
            conversion.sum.variance[0] += converted[0].powi(2) * time_variance;
            conversion.sum.variance[1] += converted[1].powi(2) * (time_variance + draw_variance);
        }
        conversion.finish()
    }
}

struct Conversion<'a> {
    sum: Estimate,
    account: &'a SavingAccount,
    surface: &'a Surface,
    /// How much of the untuned time and energy rests on the surface at each point.
    weights: BTreeMap<Point, [f64; 2]>,
    /// The sd from what is assumed of pauses. It is one assumption, so its errors add up.
    of_pauses: [f64; 2],
}

impl<'a> Conversion<'a> {
    fn new(sum: Estimate, account: &'a SavingAccount, surface: &'a Surface) -> Self {
        Conversion { sum, account, surface, weights: BTreeMap::new(), of_pauses: [0.0; 2] }
    }

    /// Idle time is the same in any configuration. Returns the untuned time and energy of the steps alone.
    fn add(&mut self, point: Point, spans: &Spans, effect: Effect) -> [f64; 2] {
        let (busy_draw, idle_draw) = self.surface.draws(point);
        let (on_other, other_sd) = self.surface.effect_on_other_work(point);
        let factors = |effect: Effect| [(-effect.log_time).exp(), 1.0 / effect.energy()];
        let (in_windows, mut of_steps) = (self.account.in_windows, [0.0; 2]);
        for (&usage, is_steps) in spans.usage.iter().zip([true, false]) {
            let whole = [usage.time.0, usage.energy.unwrap_or(busy_draw * usage.time).0];
            let mut idle_time = idle_time(self.surface, point, usage);
            let (other_share, share_sd) = match spans.tally.steps_share(self.surface, point) {
                _ if !is_steps => (1.0, 0.0),
                Some((share, deviation)) => {
                    idle_time = idle_time.min(usage.time * (1.0 - share));
                    (1.0 - share * usage.time.0 / (usage.time - idle_time).0.max(1e-12), deviation)
                }
                None => ((in_windows.1 / in_windows.0.max(Seconds(1e-9))).clamp(0.0, 1.0), 0.0),
            };
            // A card's idle draw is known only roughly, so it is what the busy time leaves over, within reason.
            let (left_over, usual) =
                (whole[1] - (busy_draw * (usage.time - idle_time)).0, (idle_draw * idle_time).0);
            let idle = [idle_time.0, left_over.max(usual / 2.0).min(2.0 * usual).min(whole[1])];
            let other_work =
                if is_steps { &mut self.sum.hidden_work } else { &mut self.sum.announced_work };
            *other_work += (usage.time - idle_time) * other_share;
            for part in 0..2 {
                let busy = whole[part] - idle[part];
                let steps = busy * (1.0 - other_share) * factors(effect)[part];
                let other = busy * other_share * factors(on_other)[part];
                self.sum.actual[part] += whole[part];
                self.sum.untuned[part] += idle[part] + steps + other;
                of_steps[part] += steps;
                let of_limit = if point.has_own_values() { effect } else { on_other };
                let misjudged =
                    PAUSE_MODEL_SD * idle[part].min(busy) * (factors(of_limit)[part] - 1.0).abs()
                        + share_sd
                            * [whole[0], busy_draw.0 * whole[0]][part]
                            * (factors(effect)[part] - factors(on_other)[part]).abs();
                self.of_pauses[part] += other * other_sd + misjudged;
            }
        }
        self.weigh(point, of_steps);
        of_steps
    }

    fn weigh(&mut self, point: Point, amounts: [f64; 2]) {
        let weights = self.weights.entry(point).or_default();
        (0..2).for_each(|part| weights[part] += amounts[part]);
    }

    fn finish(mut self) -> Estimate {
        for part in 0..2 {
            let weighted =
                Vec::from_iter(self.weights.iter().map(|(&point, weights)| (point, weights[part])));
            let (of_time, of_draw) = self.surface.variances_of(&weighted);
            self.sum.variance[part] +=
                of_time + [0.0, of_draw][part] + self.of_pauses[part].powi(2);
        }
        self.sum
    }
}

/// The log time of a stretch in which that went from one log to another at a uniform moment, and its variance.
fn between(before: f64, after: f64) -> (f64, f64) {
    let [before, after] = [before, after].map(|log| (-log).exp());
    let untuned = f64::midpoint(before, after);
    (-untuned.ln(), ((after - before) / untuned).powi(2) / 12.0)
}

/// The idle time that explains why a span drew less than the steps do:
/// energy = idle draw * idle time + busy draw * (time - idle time).
fn idle_time(surface: &Surface, point: Point, usage: Usage) -> Seconds {
    let (busy, idle) = surface.draws(point);
    let deficit = usage
        .power()
        .map(|draw| busy - draw)
        .filter(|&deficit| deficit > busy * LEAST_IDLE_DEFICIT);
    usage.time * deficit.map_or(0.0, |deficit| (deficit / (busy - idle)).min(1.0))
}
