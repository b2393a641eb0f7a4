//! Takes a visit through its phases: opens each window where it fits, and closes it at its last edge.

use rand::RngExt;

use super::{
    Ahead, LENGTHS, MOST_POOLED, Moment, OpenSteps, OpenVisit, Phase, Profiler, RETRY_PERIOD,
    SUSPECT_RATIO,
};
use crate::decisions::action::{Actions, Edge};
use crate::decisions::experiment::space::Point;
use crate::decisions::experiment::{Place, Task};
use crate::decisions::windows::{self, Counts, LONG_STEP, PILOT_STEPS, SHORTEST_PROFILE, Sizing};
use crate::types::reading::{Mark, Position, Reading};
use crate::types::record::{EnergySource, WindowRecord};
use crate::types::units::{Seconds, Usage};

impl Profiler {
    pub(super) fn advance(
        &mut self,
        at: Position,
        now: Reading,
        actions: &mut Actions,
    ) -> Option<Edge> {
        let too_slow = self.step_time_at(self.in_force()).map(|expected| expected * SUSPECT_RATIO);
        let steps = self.steps.as_mut()?;
        if at.step > steps.horizon {
            steps.horizon = steps.length.filter(|&length| length >= at.step).unwrap_or(usize::MAX);
        }
        match std::mem::replace(&mut self.phase, Phase::Idle) {
            Phase::Idle => {}
            Phase::Starting { from: None } if !self.experiment.space().has_choice() => {
                return Edge::at(at.step + self.steps_to_skip);
            }
            Phase::Starting { from: None } => {
                self.phase = Phase::Starting { from: Some(now.mark) };
                return Edge::at(at.step + 1);
            }
            Phase::Starting { from: Some(from) } => {
                let step_time = now.mark.since(&from).time;
                if step_time < LONG_STEP && !self.experiment.has_windows() {
                    return Edge::at(at.step + self.steps_to_skip);
                }
                (self.step_time, self.steps_to_skip) = (Some(step_time), 0);
            }
            Phase::Pilot { from } => {
                let count = at.step.saturating_sub(from.0.step).max(1);
                self.step_time = Some(now.mark.since(&from.1).time * (1.0 / count as f64));
            }
            Phase::Warming { window } => return self.begin_profile(window, (at, now.mark)),
            Phase::Profiling { mut window, from, aside } => {
                let visit = self.visit.as_mut()?;
                window.samples = at.samples.saturating_sub(from.0.samples);
                window.work = Some(at.work.saturating_sub(from.0.work)).filter(|&work| work > 0);
                window.disturbance = now.disturbance;
                let step_time =
                    now.mark.since(&from.1).less(aside).time * (1.0 / window.profile_steps as f64);
                let is_whole = self.fixed_counts.is_none() && window.weight >= 1.0;
                if visit.is_spoilt
                    || now.device.limit != window.configuration.limit
                    || step_time.0 <= 0.0
                {
                    (window.weight, visit.windows_left) = (0.0, 0.0);
                } else if is_whole && step_time * (window.profile_steps as f64) < SHORTEST_PROFILE {
                    (window.weight, visit.step_time) = (0.0, Some(step_time));
                } else if !(visit.measured.is_empty()
                    && visit.plan.windows == 1
                    && is_whole
                    && Some(step_time) > too_slow)
                {
                    visit.windows_left -= window.weight.max(1.0 / MOST_POOLED);
                }
                visit.measured.push((window, [from.1, now.mark.clone()], aside));
                steps.warm_at = Some(at.step);
                if visit.windows_left <= 0.25 {
                    self.phase = Phase::Settling;
                    let lag = windows::steps_unless_negligible(now.device.meter_lag, step_time);
                    return Edge::at(at.step.saturating_add(lag));
                }
            }
            Phase::Settling => self.close_visit(actions),
        }
        // A horizon that was only guessed is looked at again if the loop passes it.
        let (horizon, length) = self.steps.as_ref().map(|steps| (steps.horizon, steps.length))?;
        let is_guessed = horizon < length.unwrap_or(usize::MAX) && self.experiment.wants_windows();
        self.open((at, now.mark), actions)
            .or(Edge::at(horizon.saturating_add(1)).filter(|_| is_guessed))
    }

    /// Starts the next window here if all of it fits.
    fn open(&mut self, here: Moment, actions: &mut Actions) -> Option<Edge> {
        if self.visit.as_ref().is_some_and(|visit| visit.is_spoilt) {
            self.close_visit(actions);
        }
        let (step, &OpenSteps { horizon, ahead, warm_at, .. }) =
            (here.0.step, self.steps.as_ref()?);
        let Some((sizing, own_sizing)) =
            self.sizing(self.experiment.resting()).zip(self.sizing(Point::OWN))
        else {
            let until = (step + PILOT_STEPS).min(horizon.saturating_sub(1));
            self.phase = Phase::Pilot { from: here };
            return Edge::at(until).filter(|_| until > step && self.experiment.wants_windows());
        };
        if self.visit.is_none() {
            let steps_left = horizon.saturating_sub(step);
            let planned_steps = match ahead {
                Ahead::Epochs(epochs) if horizon < usize::MAX => {
                    Some((steps_left as f64 + epochs as f64 * horizon as f64, epochs == 0))
                }
                Ahead::Steps(steps, is_length) if steps > step => {
                    Some(((steps - step) as f64, is_length))
                }
                _ => None,
            };
            let place = Place {
                step_time: self.step_time.unwrap_or(RETRY_PERIOD).max(Seconds(1e-9)),
                sizing,
                own_sizing,
                epoch_steps: horizon.saturating_sub(1),
                steps_left,
                planned_steps,
            };
            match self.experiment.next(place, actions) {
                Task::Visit(plan) => {
                    self.visit = Some(OpenVisit {
                        plan,
                        windows_left: plan.windows as f64,
                        is_spoilt: false,
                        step_time: None,
                        measured: Vec::new(),
                    });
                }
                Task::Rest(point, steps) => {
                    self.apply_at(step, point, actions);
                    return Edge::at(step.saturating_add(steps?));
                }
            }
        }
        let visit = self.visit.as_ref()?;
        let (plan, is_warm) = (visit.plan, warm_at == Some(step) && !visit.measured.is_empty());
        let step_time = visit.step_time.or(self.step_time_at(plan.point));
        let is_settled = step > 0
            && step_time >= Some(LONG_STEP)
            && self.is_limit_settled
            && plan.point.limit == self.in_force().limit
            && self.device.source != EnergySource::Sampled;
        let wanted = match self.sizing_for(step_time)? {
            Sizing { counts, is_fixed: true, .. } => counts,
            Sizing { counts, .. } => Counts {
                warmup: if is_warm || is_settled {
                    0
                } else {
                    (counts.warmup as f64 * plan.length).ceil() as usize
                },
                profile: ((counts.profile as f64
                    * plan.length
                    * self.experiment.random().random_range(LENGTHS))
                .round() as usize)
                    .max(1),
            },
        };
        let Some(counts) = windows::fit(wanted, step, horizon) else {
            // Within a visit the limit stays, so that the meter can settle.
            if !is_warm {
                self.apply_at(step, self.experiment.resting(), actions);
            }
            return None;
        };
        let window = WindowRecord {
            first_step: step,
            warmup_steps: counts.warmup,
            profile_steps: counts.profile,
            configuration: self.experiment.space().configuration(plan.point),
            block: Some(plan.block),
            weight: (counts.profile as f64 / wanted.profile as f64).min(1.0),
            ..self.blank.clone()
        };
        if is_warm && counts.warmup == 0 {
            return self.begin_profile(window, here);
        }
        self.apply_at(step, plan.point, actions);
        self.phase = Phase::Warming { window };
        Edge::at(step + counts.warmup)
    }

    fn begin_profile(&mut self, window: WindowRecord, from: Moment) -> Option<Edge> {
        let step = from.0.step.saturating_add(window.profile_steps);
        self.phase = Phase::Profiling { window, from, aside: Usage::ZERO };
        Some(Edge { step, ends_profile: true })
    }

    pub(super) fn close_visit(&mut self, actions: &mut Actions) {
        let Some(OpenVisit { plan, measured, .. }) = self.visit.take() else { return };
        let close = |(window, [from, to], aside): (WindowRecord, [Mark; 2], Usage)| {
            let (start, usage) = (Some(from.time - self.run_start), to.since(&from).less(aside));
            let window = WindowRecord { start, usage, energy_source: self.device.source, ..window };
            (!self.device.has_missed(usage)).then_some(window)
        };
        let mut windows: Vec<WindowRecord> = measured.into_iter().filter_map(close).collect();
        let step_time = self.step_time.unwrap_or(RETRY_PERIOD);
        self.experiment.end_visit(&mut windows, step_time, actions);
        let clean = || windows.iter().filter(|window| window.weight > 0.0);
        let steps: f64 = clean().map(|window| window.profile_steps as f64).sum();
        if steps > 0.0 {
            let time: Seconds = clean().map(|window| window.usage.time).sum();
            let latest = time * (1.0 / (self.experiment.time_factor(plan.point) * steps));
            // Smoothed, so that a window's length does not follow the noise of the last one.
            self.step_time = Some(
                self.step_time
                    .map_or(latest, |before| before * 0.6 + latest * 0.4)
                    .min(latest * 2.0),
            );
        }
        self.unsaved.extend(windows);
    }
}
