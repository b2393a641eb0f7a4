//! What follows from a visit's windows: for the surface, for the account, and on whether the job has changed.

use rand::RngExt;

use super::comparison::{self, Comparison};
use super::constants::{CUSUM_CLIP, CUSUM_DRIFT, CUSUM_THRESHOLD, LEAST_SHIFT, REFUTING_SDS};
use super::space::Point;
use super::surface::Surface;
use super::{Experiment, FirstSpan, account, noise, pace};
use crate::tuning::action::{Action, Actions};
use crate::types::record::{Disturbance, WindowRecord};
use crate::types::units::{Seconds, Usage};
use crate::types::warning::Notice;

/// A run reads this many of the stored windows, and keeps this many. That bounds memory and the time of a decision.
pub const WINDOWS_READ: usize = 2048;
const WINDOWS_KEPT: usize = 512;
/// A disturbed visit is made again this many times, and then the experiment waits at least this long.
const RETRIES: usize = 2;
const WAIT_WHEN_DISTURBED: Seconds = Seconds(60.0);

/// Forgets the oldest windows. Those of blocks that compare nothing go first, but for the latest.
pub fn thin_out(windows: &mut Vec<WindowRecord>) {
    let (mut excess, old) = (
        windows.len().saturating_sub(WINDOWS_KEPT),
        windows.len().saturating_sub(WINDOWS_KEPT / 2),
    );
    let mut is_kept = Vec::new();
    for block in windows[..old].chunk_by(|a, b| (a.run, a.block) == (b.run, b.block)) {
        let is_dropped =
            excess > 0 && block.iter().all(|window| window.configuration == block[0].configuration);
        excess = excess.saturating_sub(block.len() * usize::from(is_dropped));
        is_kept.extend(block.iter().map(|_| !is_dropped));
    }
    let mut is_kept = is_kept.into_iter();
    windows.retain(|_| is_kept.next().unwrap_or(true));
    windows.drain(..excess);
}

impl Experiment {
    /// Takes a visit's windows, and marks those that are set aside. `step_time` is that of an untuned step.
    pub fn end_visit(
        &mut self,
        visit: &mut [WindowRecord],
        step_time: Seconds,
        actions: &mut Actions,
    ) {
        visit.iter_mut().for_each(|window| window.generation = self.generation);
        self.set_aside_disturbed(visit, step_time, actions);
        let amount = |window: &WindowRecord| {
            self.work()
                .amount(self.space.point(&window.configuration).unwrap_or_default(), window.done())
        };
        let pauses = noise::set_aside_pauses(&self.windows, visit, amount);
        let (counted, time) = (
            comparison::observe(visit, &self.space, self.work()),
            visit.iter().map(|one| one.usage.time).sum(),
        );
        let Some(&comparison::Observation { point, window, .. }) = counted.first() else {
            return self.abandon_block();
        };
        self.windows.retain(|known| known.energy_source == window.energy_source);
        self.windows.extend_from_slice(visit);
        self.enter_first_spans();
        self.surface
            .iter()
            .for_each(|surface| self.account.add_visit(surface, &counted, time, pauses));
        self.last_visit = Some((point, self.steps()));
        if self.queue.is_empty() {
            self.end_block(actions);
        }
    }

    /// Enters the first steps in the account. What they took beyond the latest visit's pace is their price.
    pub fn enter_first_spans(&mut self) {
        let observations = comparison::observe(
            &self.windows[self.windows.len().saturating_sub(32)..],
            &self.space,
            self.work(),
        );
        let latest = comparison::blocks(&observations).flat_map(comparison::visits).next_back();
        for FirstSpan { point, usage, done, new_values } in std::mem::take(&mut self.first_spans) {
            let work = self.work().amount(point, done);
            let usual = latest.map_or(usage, |visit| {
                let at_its_pace = Usage::at(
                    comparison::mean_draw(visit.iter()),
                    comparison::mean_pace(visit) * work,
                );
                self.effect_on_steps(point)
                    .less(self.effect_on_steps(visit[0].point))
                    .on(at_its_pace)
            });
            let price = usage.less(usual);
            self.account.add(point, usage.less(price), Some(work));
            // A step that has failed is ours for certain.
            let expected =
                if done.step == 0 { price.time } else { new_values.iter().map(|one| one.1).sum() };
            self.account.add_price(price, expected);
            self.prices_paid += price.time;
            if done.step > 0 {
                self.starts.learn(&new_values, price.time);
            }
        }
    }

    fn end_block(&mut self, actions: &mut Actions) {
        let observations = comparison::observe(&self.windows, &self.space, self.work());
        let block = comparison::blocks(&observations).next_back().unwrap_or_default();
        let is_whole = block.iter().all(|one| one.window.weight >= 1.0);
        let latest = comparison::comparisons(&observations)
            .pop()
            .filter(|_| comparison::visits(block).count() > 1);
        let shift =
            self.surface.as_ref().map_or(0.0, |surface| pace::shift(&observations, surface));
        self.account.shift = self.account.shift.max(shift);
        if let Some(control) = latest.filter(|latest| self.is_guess && latest.base == Point::OWN) {
            self.judge_guess(&control);
        }
        if let Some((latest, surface)) = latest.zip(self.surface.clone()) {
            if is_whole && self.is_limit_ignored(&latest) {
                actions.extend([Action::Warn(Notice::LimitIgnored), Action::GiveUpControl]);
                self.lose_control();
            }
            if latest.base == Point::OWN {
                let has_shifted = self.account.shift > LEAST_SHIFT;
                self.account.close(latest, &surface);
                self.last_control = Some((self.steps(), self.random.random_range(0.6..1.4)));
                self.watch_for_change(&latest, &surface, has_shifted);
            }
        }
        thin_out(&mut self.windows);
        // The account still needs a surface if the energy source has changed and left no window.
        self.surface =
            Surface::fit(&self.space, self.devices, &self.windows).or(self.surface.take());
    }

    /// Whether the card drew well over the limit, and no less than at the limit found. Some cards
    /// overshoot their lowest limits, but those still draw less.
    fn is_limit_ignored(&self, comparison: &Comparison) -> bool {
        let &Comparison { base, other, log_draw, draw, .. } = comparison;
        let is_over =
            || draw * log_draw.exp() > self.space.limits[other.limit] * (1.2 * self.devices as f64);
        base.limit == 0 && other.limit > 0 && log_draw > -0.05 && is_over()
    }

    /// Holds what other runs have found to this run's first control block, and forgets it if the two disagree.
    fn judge_guess(&mut self, control: &Comparison) {
        self.is_guess = false;
        if self.surface.as_ref().is_some_and(|surface| residual(control, surface) > REFUTING_SDS) {
            self.windows.retain(|window| window.run == self.run);
            (self.generation, self.earlier_runs) = (self.generation + 1, 0);
            self.surface =
                Surface::fit(&self.space, self.devices, &self.windows).or(self.surface.take());
        }
    }

    /// Looks for a change of the job in a control block. After a change, the blocks from before it are forgotten. It
    /// takes two control blocks to show one, unless the pace `has_shifted` before the first.
    fn watch_for_change(&mut self, control: &Comparison, surface: &Surface, has_shifted: bool) {
        let since = if self.cusum.0 > 0.0 { self.cusum.1 } else { self.blocks };
        let evidence = (residual(control, surface).min(CUSUM_CLIP) - CUSUM_DRIFT)
            * if has_shifted { 2.0 } else { 1.0 };
        self.cusum = ((self.cusum.0 + evidence).max(0.0), since);
        if self.cusum.0 > CUSUM_THRESHOLD {
            self.account.settle_all(surface);
            self.windows.retain(|window| window.run == self.run && window.block >= Some(since));
            (self.generation, self.earlier_runs, self.cusum.0) = (self.generation + 1, 0, 0.0);
        }
    }

    fn set_aside_disturbed(
        &mut self,
        visit: &mut [WindowRecord],
        step_time: Seconds,
        actions: &mut Actions,
    ) {
        let notice = |window: &WindowRecord| match window.disturbance {
            _ if self.space.has_control
                && window.usage.power().is_none_or(|draw| draw.0 <= 0.0) =>
            {
                Some(Notice::NoDraw)
            }
            Some(Disturbance::Throttled) => Some(Notice::Throttled),
            Some(Disturbance::Shared) => Some(Notice::Shared),
            Some(Disturbance::Paused) | None => None,
        };
        let Some(notice) = visit.iter().find_map(notice) else {
            return self.disturbed_in_a_row = 0;
        };
        self.disturbed_in_a_row += 1;
        let is_lasting = self.disturbed_in_a_row > RETRIES;
        actions.extend(is_lasting.then_some(Action::Warn(notice.clone())));
        // A card that is always hot is the card that the job has, and a lower limit may well help.
        if !(is_lasting && notice == Notice::Throttled) {
            visit.iter_mut().for_each(|window| window.weight = 0.0);
            if is_lasting {
                // The other process would be slowed by our limit.
                self.resting = self.resting.at_found();
                self.waits_until = 1.25 * self.steps() + WAIT_WHEN_DISTURBED / step_time;
            }
        }
    }
}

/// How many sd a control block is from what the surface expects of it.
fn residual(control: &Comparison, surface: &Surface) -> f64 {
    let (noise, variances) =
        (surface.noise.of_comparison(control), surface.variances(control.other, Point::OWN));
    let (expected, harmless) =
        (surface.effect(control.other), account::harmless_sd(surface, control.other));
    let standardised =
        |residual: f64, variance: f64| residual.abs() / (variance + harmless.powi(2)).sqrt();
    let of_effect = standardised(control.log_time - expected.log_time, noise.0 + variances.0)
        .max(standardised(control.log_draw - expected.log_draw, noise.1 + variances.1));
    let of_level = standardised((control.draw / surface.own_draw).ln(), noise.1);
    of_level.max(if surface.tried.contains(&control.other) { of_effect } else { 0.0 })
}
