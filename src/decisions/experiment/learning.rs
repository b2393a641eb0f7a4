//! What follows from a visit's windows: for the surface, for the account, and on whether the job has changed.

use super::comparison::{self, Comparison};
use super::constants::{LEAST_SHIFT, REFUTING_SDS};
use super::disturbance::Verdict;
use super::space::Point;
use super::starts::FirstSpan;
use super::surface::Surface;
use super::{Experiment, account, noise, pace};
use crate::decisions::action::{Action, Actions};
use crate::types::record::{Disturbance, WindowRecord};
use crate::types::units::{Seconds, Usage};
use crate::types::warning::Notice;

/// The latest visit is among this many windows.
const LONGEST_VISIT: usize = 32;
/// A window has missed the rhythm if it is this many sd off.
const MISFIT_SDS: f64 = 3.0;

impl Experiment {
    /// Takes a visit's windows, and marks those that are set aside. `step_time` is that of an untuned step.
    pub fn end_visit(
        &mut self,
        visit: &mut [WindowRecord],
        step_time: Seconds,
        actions: &mut Actions,
    ) {
        visit.iter_mut().for_each(|window| window.generation = self.evidence.generation);
        self.set_aside_disturbed(visit, step_time, actions);
        let amount = |window: &WindowRecord| {
            self.evidence
                .work()
                .amount_of(self.space.point(&window.configuration).unwrap_or_default(), window)
        };
        let pauses = noise::set_aside_pauses(&self.evidence.windows, visit, amount);
        let (counted, time) = (
            comparison::observe(visit, &self.space, self.evidence.work()),
            visit.iter().map(|one| one.usage.time).sum(),
        );
        let Some(&comparison::Observation { point, window, .. }) = counted.first() else {
            return self.abandon_block();
        };
        self.evidence.windows.retain(|known| known.energy_source == window.energy_source);
        self.evidence.windows.extend_from_slice(visit);
        self.enter_first_spans();
        self.evidence
            .surface
            .iter()
            .for_each(|surface| self.account.add_visit(surface, &counted, time, pauses));
        self.blocks.end_visit(point, self.steps());
        if self.blocks.queue.is_empty() {
            self.end_block(actions);
        }
    }

    /// Enters the first steps in the account. What they took beyond the latest visit's pace is their price.
    pub fn enter_first_spans(&mut self) {
        let observations = self.evidence.observe(&self.space, LONGEST_VISIT);
        let latest = comparison::blocks(&observations).flat_map(comparison::visits).next_back();
        for FirstSpan { point, usage, done, new_values } in
            std::mem::take(&mut self.starts.first_spans)
        {
            let work = self.evidence.work().amount(point, done);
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
            self.budget.prices_paid += price.time;
            if done.step > 0 {
                self.starts.learn(&new_values, price.time);
            }
        }
    }

    fn end_block(&mut self, actions: &mut Actions) {
        let observations = self.evidence.observe(&self.space, usize::MAX);
        let block = comparison::blocks(&observations).next_back().unwrap_or_default();
        let misfit = block.iter().map(|one| one.misfit).fold(0.0, f64::max);
        let is_whole = block.iter().all(|one| one.window.weight >= 1.0);
        let latest = comparison::comparisons(&observations)
            .pop()
            .filter(|_| comparison::visits(block).count() > 1);
        let shift = self
            .evidence
            .surface
            .as_ref()
            .map_or(0.0, |surface| pace::shift(&observations, surface));
        self.account.shift = self.account.shift.max(shift);
        if let Some(control) =
            latest.filter(|latest| self.evidence.is_guess && latest.base == Point::OWN)
        {
            self.judge_guess(&control);
        }
        if let Some((latest, surface)) = latest.zip(self.evidence.surface.clone()) {
            if is_whole && self.is_limit_ignored(&latest) {
                actions.extend([Action::Warn(Notice::LimitIgnored), Action::GiveUpControl]);
                self.lose_control();
            }
            // A control block that has missed the rhythm is taken again.
            if latest.base == Point::OWN && misfit <= MISFIT_SDS.powi(2) * surface.noise.of_window()
            {
                // A pause can only slow the user's own steps, so quicker ones are no passing outlier.
                let has_quickened = (surface.own_pace / latest.pace).ln() > noise::LEAST_PAUSE;
                let has_shifted = has_quickened || self.account.shift > LEAST_SHIFT;
                self.account.close(latest, &surface);
                self.blocks.end_control(self.steps());
                let residual = residual(&latest, &surface);
                if let Some(first) = self.change.observe(self.blocks.number, residual, has_shifted)
                {
                    self.account.settle_all(&surface);
                    self.evidence.forget_before(Some(first));
                }
            }
        }
        // The comparisons so far keep the noise of their time, since a rhythm changes it manyfold.
        if let Some(surface) = self.evidence.fit(&self.space)
            && surface.work.rhythm.is_some() != self.evidence.work().rhythm.is_some()
        {
            self.account.settle_all(&surface);
        }
    }

    /// Whether the card drew well over the limit, and no less than at the limit found. Some cards
    /// overshoot their lowest limits, but those still draw less.
    fn is_limit_ignored(&self, comparison: &Comparison) -> bool {
        let &Comparison { base, other, log_draw, draw, .. } = comparison;
        let is_over = || {
            draw * log_draw.exp()
                > self.space.limits[other.limit] * (1.2 * self.evidence.devices as f64)
        };
        base.limit == 0 && other.limit > 0 && log_draw > -0.05 && is_over()
    }

    /// Holds what other runs have found to this run's first control block, and forgets it if the two disagree.
    fn judge_guess(&mut self, control: &Comparison) {
        self.evidence.is_guess = false;
        if self
            .evidence
            .surface
            .as_ref()
            .is_some_and(|surface| residual(control, surface) > REFUTING_SDS)
        {
            self.evidence.forget_before(None);
            self.evidence.fit(&self.space);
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
        let (notice, step) = (visit.iter().find_map(notice), self.steps());
        let verdict = self.disturbances.judge(notice, step, step_time, actions);
        if verdict != Verdict::Counts {
            visit.iter_mut().for_each(|window| window.weight = 0.0);
        }
        if verdict == Verdict::Wait {
            self.resting = self.resting.at_found();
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
