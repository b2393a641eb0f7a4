//! What the run so far would have taken at the user's own micro-batch size.
//!
//! The effect comes from the control blocks, which follow the choice and so are free of the winner's
//! curse. It applies only to the time that the windows show to be steps: an evaluation among them takes
//! as long at any size. A size's first steps count as they are, with whatever they compiled.

use super::constants::DRIFT_SD;
use crate::tuning::blocks::comparison::{Comparison, Observation};
use crate::tuning::blocks::effect::{Effect, Saving};
use crate::tuning::blocks::posterior::Posterior;
use crate::types::reading::Position;
use crate::types::units::{Seconds, Usage, Watts};

pub struct Account {
    levels: Vec<Level>,
    /// Each with the steps since the one before it.
    controls: Vec<(Comparison, f64)>,
}

#[derive(Clone, Default)]
struct Level {
    /// The spans before its first window, and those from then on.
    first: Spans,
    later: Spans,
    /// Its windows.
    timed: Spans,
}

#[derive(Clone, Copy, Default)]
struct Spans {
    time: Seconds,
    energy: f64,
    steps: f64,
    samples: f64,
    work: f64,
}

impl Spans {
    fn add(&mut self, usage: Usage, done: Position) {
        self.time += usage.time;
        self.energy += usage.energy.unwrap_or_default().0;
        self.steps += done.step as f64;
        self.samples += done.samples as f64;
        self.work += done.work as f64;
    }

    /// How long `other`'s steps take at the pace of these.
    fn time_for(&self, other: &Spans) -> Option<Seconds> {
        let share = if self.work > 0.0 && other.work > 0.0 {
            other.work / self.work
        } else {
            other.samples / self.samples
        };
        share.is_finite().then(|| self.time * share)
    }

    fn draw(&self) -> Watts {
        Watts(self.energy / self.time.0.max(1e-12))
    }
}

impl Account {
    pub fn new(levels: usize) -> Account {
        Account { levels: vec![Level::default(); levels], controls: Vec::new() }
    }

    /// `usage` is as it would be at the limit found.
    pub fn add_span(&mut self, level: usize, usage: Usage, done: Position, is_first: bool) {
        let Level { first, later, .. } = &mut self.levels[level];
        if is_first { first } else { later }.add(usage, done);
    }

    pub fn add_window(&mut self, &Observation { window, level, .. }: &Observation) {
        let done = Position {
            step: window.profile_steps,
            samples: window.samples,
            work: window.work.unwrap_or(0),
        };
        self.levels[level].timed.add(window.usage, done);
    }

    pub fn add_control(&mut self, comparison: Comparison, steps_since: f64) {
        self.controls.push((comparison, steps_since));
    }

    pub fn steps_at(&self, level: usize) -> f64 {
        self.levels[level].first.steps + self.levels[level].later.steps
    }

    pub fn steps(&self) -> f64 {
        (0..self.levels.len()).map(|level| self.steps_at(level)).sum()
    }

    /// What a new shape has added to its first steps on average, in steps at the user's size.
    pub fn shape_price(&self, curve: &Posterior) -> f64 {
        let own = &self.levels[0].timed;
        let price = |(level, Level { first, .. }): (usize, &Level)| {
            let usual = own.time_for(first)? * curve.effect(level).log_time.exp();
            (first.steps > 0.0).then(|| (first.time - usual).0.max(0.0) * own.steps / own.time.0)
        };
        let prices: Vec<f64> = self.levels.iter().enumerate().skip(1).filter_map(price).collect();
        prices.iter().sum::<f64>() / prices.len().max(1) as f64
    }

    /// On the steps and the unmarked pauses among them, with the variances of its two logs.
    pub fn overall(&self, curve: &Posterior, level: usize) -> (Effect, (f64, f64)) {
        let Level { later, .. } = &self.levels[level];
        let ((effect, variances), (steps, doubt)) =
            (self.effect(curve, level), self.steps_time(curve, level));
        if level == 0 || later.time.0 <= 0.0 {
            return (effect, variances);
        }
        let diluted = |factor: f64| -(steps / later.time * (1.0 / factor - 1.0)).ln_1p();
        let log_time = diluted(effect.log_time.exp());
        let of_doubt = (doubt / later.time * effect.log_time.exp_m1()).powi(2);
        (
            Effect { log_time, log_draw: diluted(effect.energy()) - log_time },
            (variances.0 + of_doubt, variances.1),
        )
    }

    pub fn saving(&self, curve: &Posterior) -> Saving {
        let own = &self.levels[0].timed;
        // The sizes share their controls, so their errors add up.
        let (mut amount, mut deviations) = ([0.0; 2], [0.0; 2]);
        for (level, Level { first, timed, .. }) in self.levels.iter().enumerate().skip(1) {
            if let Some(untuned) = own.time_for(first) {
                amount[0] += (untuned - first.time).0;
                amount[1] += (own.draw() * untuned).0 - first.energy;
                let deviation = untuned * curve.noise.at(first.steps.max(1.0)).0.sqrt();
                deviations[0] += deviation.0;
                deviations[1] += (own.draw() * deviation).0;
            }
            let ((effect, (of_time, of_draw)), (steps, doubt)) =
                (self.effect(curve, level), self.steps_time(curve, level));
            let parts = [
                (1.0, effect.log_time.exp(), of_time),
                (timed.draw().0, effect.energy(), of_time + of_draw),
            ];
            for (part, (rate, factor, variance)) in parts.into_iter().enumerate() {
                amount[part] += rate * steps.0 * (1.0 / factor - 1.0);
                deviations[part] += rate
                    * (steps.0 / factor * variance.sqrt()).hypot(doubt.0 * (1.0 / factor - 1.0));
            }
        }
        Saving { amount, variance: deviations.map(|deviation| deviation * deviation) }
    }

    /// The part of a size's later spans that was steps, with its sd.
    fn steps_time(&self, curve: &Posterior, level: usize) -> (Seconds, Seconds) {
        let Level { later, timed, .. } = &self.levels[level];
        let Some(by_windows) = timed.time_for(later) else { return (later.time, later.time * 0.5) };
        let untimed = (1.0 - timed.steps / later.steps.max(1.0)).max(0.0);
        let deviation = by_windows * (untimed * curve.noise.of_mean(timed.steps)).sqrt();
        // Steps that took longer than their windows by no more than chance may have held no pause.
        let excess = (later.time - by_windows).max(Seconds(0.0));
        let steps = later.time.min(by_windows + excess.min(deviation * 0.5));
        (steps, deviation.min(excess + deviation * 0.5).max(excess.min(by_windows * 0.05)))
    }

    /// On the steps. The curve gives only the difference from the size that each control had.
    fn effect(&self, curve: &Posterior, level: usize) -> (Effect, (f64, f64)) {
        let expected = curve.effect(level);
        if level == 0 || self.controls.is_empty() {
            return (expected, curve.variances(level, 0));
        }
        // Between equal weights, which suit noise, and those of the stretches, which suit drift.
        let weight =
            |(comparison, steps): &(Comparison, f64)| (comparison.steps * steps.max(1.0)).sqrt();
        let total: f64 = self.controls.iter().map(weight).sum();
        let (mut effect, mut of_curve) = (expected, [0.0; 2]);
        let mut variances = self.heterogeneity(curve);
        variances[0] = variances[0].max(DRIFT_SD.powi(2));
        for control @ (comparison, _) in &self.controls {
            let (share, then) = (weight(control) / total, curve.effect(comparison.other));
            let (noise, doubt) =
                (curve.noise.of_comparison(comparison), curve.variances(level, comparison.other));
            // The half variance makes exp(-x) unbiased.
            effect.log_time +=
                share * (comparison.log_time + noise.0 / 2.0 * share - then.log_time);
            effect.log_draw += share * (comparison.log_draw - then.log_draw);
            variances[0] += share * share * noise.0;
            variances[1] += share * share * noise.1;
            of_curve[0] += share * doubt.0.sqrt();
            of_curve[1] += share * doubt.1.sqrt();
        }
        let [time, draw] = [0, 1].map(|part| variances[part] + of_curve[part].powi(2));
        (effect, (time, draw))
    }

    /// The variance of the effect itself from one control to the next, in log time and log draw. It is
    /// large if the job has changed, and the controls do not tell when. DerSimonian and Laird's estimate.
    fn heterogeneity(&self, curve: &Posterior) -> [f64; 2] {
        [0, 1].map(|part| {
            let residual = |(comparison, _): &(Comparison, f64)| {
                let (then, noise) =
                    (curve.effect(comparison.other), curve.noise.of_comparison(comparison));
                [
                    (comparison.log_time - then.log_time, 1.0 / noise.0),
                    (comparison.log_draw - then.log_draw, 1.0 / noise.1),
                ][part]
            };
            let sum = |term: &dyn Fn((f64, f64)) -> f64| -> f64 {
                self.controls.iter().map(residual).map(term).sum()
            };
            let precision = sum(&|(_, weight)| weight);
            let mean = sum(&|(value, weight)| weight * value) / precision;
            let excess = sum(&|(value, weight)| weight * (value - mean).powi(2))
                - (self.controls.len() as f64 - 1.0);
            let scale = precision - sum(&|(_, weight)| weight * weight) / precision;
            if self.controls.len() > 1 { (excess / scale).max(0.0) } else { 0.0 }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_that_disagree_widen_the_interval_to_hold_either_of_them() {
        let curve = crate::tuning::split::curve::fit(&[1, 8], &[], true);
        let deviation = |log_times: [f64; 4]| {
            let mut account = Account::new(2);
            for log_time in log_times {
                let (draw, steps) = (Watts(200.0), 50.0);
                let control = Comparison {
                    base: 0,
                    other: 1,
                    log_time,
                    log_draw: 0.0,
                    draw,
                    steps,
                    roughness: 0.0,
                };
                account.add_control(control, 1000.0);
            }
            account.effect(&curve, 1).1.0.sqrt()
        };
        assert!(deviation([-0.8; 4]) < 0.03);
        assert!(deviation([-0.8, -0.8, 0.0, 0.0]) > 0.4 / 1.96);
    }
}
