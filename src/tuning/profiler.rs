//! Opens and closes windows as the steps go by. It is called only at their edges.

use super::action::{Action, Actions, Edge};
use super::limit::{LimitTuner, Pace};
use super::windows::{self, Counts, PILOT_STEPS, SHORTEST_EPOCH, SKIPPED_STEPS};
use crate::types::reading::{DeviceState, EnergyTotal, Mark, Position, Reading};
use crate::types::record::{RunRecord, WindowRecord};
use crate::types::setting::Setting;
use crate::types::units::{Seconds, Usage};
use crate::types::warning::Notice;

/// How often a driver that has stopped answering is tried again.
const RETRY_PERIOD: Seconds = Seconds(1.0);

/// An epoch's steps, once they are over.
pub struct StepsTaken {
    pub end: Position,
    pub usage: Usage,
    pub end_mark: Mark,
    /// `None` if the setting changed during them.
    pub pace: Option<Pace>,
}

type Point = (Position, Mark);

enum Phase {
    Idle,
    Skipping,
    Pilot {
        from: Point,
    },
    Warming {
        window: WindowRecord,
    },
    Profiling {
        window: WindowRecord,
        from: Point,
    },
    /// The window is over, but the energy counter has yet to move past its end.
    Settling {
        window: WindowRecord,
        from: Mark,
        to: Mark,
    },
}

pub struct Profiler {
    pub limits: LimitTuner,
    /// The fields that all of this run's windows share.
    blank: WindowRecord,
    found: Setting,
    run_start: Seconds,
    fixed_counts: Option<Counts>,
    device: DeviceState,
    steps_to_skip: usize,
    step_time: Option<Seconds>,
    /// The step at which the last epoch ended, unless that was the length that it announced.
    last_end: Option<usize>,
    steps: Option<OpenSteps>,
    /// The setting that was asked for at an edge, and that edge's step, until the answer comes.
    applying: Option<(Setting, usize)>,
    unsaved: Vec<WindowRecord>,
}

struct OpenSteps {
    length: Option<usize>,
    /// The steps that windows are planned over.
    horizon: usize,
    phase: Phase,
    start: Mark,
    pace_from: Option<Point>,
    /// As last applied.
    setting: Setting,
}

impl Profiler {
    pub fn new(
        limits: LimitTuner,
        run: &RunRecord,
        run_start: Seconds,
        fixed_counts: Option<Counts>,
        device: DeviceState,
    ) -> Profiler {
        Profiler {
            limits,
            blank: WindowRecord::blank(run.number, run.batch_size),
            found: Setting::at(run.found_limit),
            run_start,
            fixed_counts,
            device,
            steps_to_skip: SKIPPED_STEPS,
            step_time: None,
            last_end: None,
            steps: None,
            applying: None,
            unsaved: Vec::new(),
        }
    }

    /// The setting outside the windows. Nothing is changed before the first steps.
    pub fn resting(&self) -> Setting {
        if self.blank.epoch == 0 { self.found } else { self.limits.resting() }
    }

    pub fn take_windows(&mut self) -> Vec<WindowRecord> {
        std::mem::take(&mut self.unsaved)
    }

    pub fn begin(
        &mut self,
        epoch: usize,
        length: Option<usize>,
        now: Reading,
        actions: &mut Actions,
    ) {
        self.observe(now.device, actions);
        if let Some(steps @ ..SHORTEST_EPOCH) = length.filter(|_| self.limits.wanted().is_some()) {
            actions.push_back(Action::Warn(Notice::ShortEpoch { steps, fewest: SHORTEST_EPOCH }));
        }
        let (is_first, is_skipping) = (self.blank.epoch == 0, self.steps_to_skip > 0);
        self.blank.epoch = epoch;
        // A loop that left the last epoch early is likely to leave this one there too.
        let likely_end = self.last_end.filter(|&step| step >= SHORTEST_EPOCH);
        self.steps = Some(OpenSteps {
            length,
            horizon: length.into_iter().chain(likely_end).min().unwrap_or(usize::MAX),
            phase: if is_skipping { Phase::Skipping } else { Phase::Idle },
            pace_from: (!is_skipping).then(|| (Position::default(), now.mark.clone())),
            start: now.mark,
            setting: Setting::at(now.device.limit),
        });
        if is_first {
            self.apply(self.limits.resting(), actions);
        }
        actions.push_back(Action::ComeBack(Edge::at(self.steps_to_skip)));
    }

    /// The loop is about to fetch the batch at `at`.
    pub fn edge(&mut self, at: Position, now: Reading, actions: &mut Actions) {
        self.observe(now.device, actions);
        let next = self.steps.take().and_then(|mut steps| {
            let next = self.advance(&mut steps, (at, now), actions);
            self.steps = Some(steps);
            next
        });
        actions.push_back(Action::ComeBack(next));
    }

    /// Drops the window that has just opened if its setting is not in force, and tries again soon,
    /// so that a long epoch does not stay at a setting that was only being tried.
    pub fn applied(&mut self, device: DeviceState, actions: &mut Actions) {
        self.observe(device, actions);
        let (asked, in_force) = (self.applying.take(), Setting::at(device.limit));
        let Some(steps) = &mut self.steps else { return };
        if in_force != steps.setting {
            (steps.setting, steps.pace_from) = (in_force, None);
        }
        let has_failed = |&(asked, _): &(Setting, usize)| {
            device.is_meter_away || (asked.limit.is_some() && asked != in_force)
        };
        let Some((asked, step)) = asked.filter(has_failed) else { return };
        let was_opening =
            matches!(std::mem::replace(&mut steps.phase, Phase::Idle), Phase::Warming { .. });
        let delay =
            self.step_time.map_or(PILOT_STEPS, |time| windows::steps_in(RETRY_PERIOD, time));
        actions.push_back(Action::ComeBack(match device.lowest_limit {
            // With control lost there may be a window to take at the limit found.
            _ if was_opening && self.limits.wanted() != Some(asked) => Edge::at(step),
            Some(_) => Edge::at(step.saturating_add(delay.max(1))),
            None => None,
        }));
    }

    pub fn revise(&mut self, energy_at: &dyn Fn(Seconds) -> Option<Vec<EnergyTotal>>) {
        let Some(steps) = &mut self.steps else { return };
        let of_window = match &mut steps.phase {
            Phase::Settling { from, to, .. } => vec![from, to],
            _ => Vec::new(),
        };
        for mark in of_window.into_iter().chain(steps.pace_from.as_mut().map(|from| &mut from.1)) {
            mark.energy = energy_at(mark.meter_time);
        }
    }

    /// Ends the steps. A window that is still open is discarded.
    pub fn end(&mut self, at: Position, now: Reading, actions: &mut Actions) -> Option<StepsTaken> {
        let steps = self.steps.take()?;
        self.observe(now.device, actions);
        self.steps_to_skip = self.steps_to_skip.saturating_sub(at.step);
        self.last_end = steps.length.is_none_or(|length| at.step < length).then_some(at.step);
        if let Phase::Settling { window, from, to } = steps.phase {
            self.close(window, &from, &to, actions);
        }
        // A signal may have put the limit back since the last edge.
        let pace = steps
            .pace_from
            .filter(|(from, _)| {
                self.device.limit == steps.setting.limit && at.samples > from.samples
            })
            .map(|(from, mark)| Pace {
                setting: steps.setting,
                usage: now.mark.since(&mark),
                samples: at.samples - from.samples,
            })
            .filter(|pace| !self.device.has_missed(pace.usage));
        if let Some(pace) = pace.filter(|_| self.device.is_reliable) {
            self.limits.check(pace, actions);
        }
        // A scaled-down warm-up is too brief for the card to settle, so it starts on that now.
        let is_brief = self.counts().is_some_and(|counts| counts.total() >= steps.horizon);
        let early = self.limits.wanted().filter(|_| is_brief && steps.horizon >= SHORTEST_EPOCH);
        self.apply(early.unwrap_or(self.limits.resting()), actions);
        Some(StepsTaken { end: at, usage: now.mark.since(&steps.start), end_mark: now.mark, pace })
    }

    fn observe(&mut self, device: DeviceState, actions: &mut Actions) {
        self.device = device;
        if device.lowest_limit.is_none() {
            self.limits.lose_control(actions);
        }
    }

    fn advance(
        &mut self,
        steps: &mut OpenSteps,
        (at, now): (Position, Reading),
        actions: &mut Actions,
    ) -> Option<Edge> {
        let step_time = |from: &Point| {
            now.mark.since(&from.1).time * (1.0 / at.step.saturating_sub(from.0.step).max(1) as f64)
        };
        match std::mem::replace(&mut steps.phase, Phase::Idle) {
            Phase::Idle => {}
            Phase::Skipping => steps.pace_from = Some((at, now.mark.clone())),
            Phase::Pilot { from } => self.step_time = Some(step_time(&from)),
            Phase::Warming { window } => {
                let step = at.step.saturating_add(window.profile_steps);
                steps.phase = Phase::Profiling { window, from: (at, now.mark) };
                return Some(Edge { step, ends_profile: true });
            }
            Phase::Profiling { mut window, from } => {
                window.samples = at.samples.saturating_sub(from.0.samples);
                window.disturbance = now.disturbance;
                let lag = windows::steps_in(
                    now.device.meter_lag,
                    *self.step_time.insert(step_time(&from)),
                );
                steps.phase = Phase::Settling { window, from: from.1, to: now.mark };
                return Edge::at(at.step.saturating_add(lag));
            }
            Phase::Settling { window, from, to } => self.close(window, &from, &to, actions),
        }
        self.open(steps, (at, now.mark), actions)
    }

    /// Starts the next window here if all of it fits.
    fn open(&mut self, steps: &mut OpenSteps, here: Point, actions: &mut Actions) -> Option<Edge> {
        let (step, mut setting, mut next) = (here.0.step, self.limits.resting(), None);
        if let Some(wanted_setting) = self.limits.wanted() {
            let Some(wanted) = self.counts() else {
                let until = (step + PILOT_STEPS).min(steps.horizon.saturating_sub(1));
                steps.phase = Phase::Pilot { from: here };
                return Edge::at(until).filter(|_| until > step);
            };
            if let Some(counts) = windows::fit(wanted, step, steps.horizon) {
                (setting, next) = (wanted_setting, Edge::at(step + counts.warmup));
                let window = WindowRecord {
                    first_step: step,
                    warmup_steps: counts.warmup,
                    profile_steps: counts.profile,
                    setting,
                    weight: (counts.profile as f64 / wanted.profile as f64).min(1.0),
                    ..self.blank.clone()
                };
                steps.phase = Phase::Warming { window };
            }
        }
        self.applying = Some((setting, step));
        self.apply(setting, actions);
        next
    }

    /// While nothing can be measured, the limit found is in force.
    fn apply(&self, setting: Setting, actions: &mut Actions) {
        let is_possible = self.device.lowest_limit.is_some() && !self.device.is_meter_away;
        actions.push_back(Action::Apply(if is_possible { setting } else { self.found }));
    }

    fn close(&mut self, window: WindowRecord, from: &Mark, to: &Mark, actions: &mut Actions) {
        let usage = to.since(from);
        if self.device.has_missed(usage) {
            return;
        }
        let is_valid = self.device.limit == window.setting.limit && usage.time.0 > 0.0;
        let window = WindowRecord {
            start: Some(from.time - self.run_start),
            usage,
            weight: if is_valid { window.weight } else { 0.0 },
            energy_source: self.device.source,
            ..window
        };
        let window = self.limits.record(window, actions);
        if self.limits.is_ignored(&window) {
            actions.extend([Action::Warn(Notice::LimitIgnored), Action::GiveUpControl]);
            self.limits.lose_control(actions);
        }
        self.unsaved.push(window);
    }

    fn counts(&self) -> Option<Counts> {
        self.fixed_counts.or(self.step_time.map(Counts::for_step_time))
    }
}
