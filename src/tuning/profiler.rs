//! Carries out the experiment's visits as the steps go by. It is called only at their edges.

use rand::RngExt;

use super::action::{Action, Actions, Edge};
use super::blocks::{Place, Task, Visit};
use super::experiment::Experiment;
use super::windows::{self, Counts, PILOT_STEPS, SHORTEST_EPOCH, SKIPPED_STEPS, Sizing};
use crate::types::reading::{DeviceState, EnergyTotal, Mark, Position, Reading};
use crate::types::record::{RunRecord, WindowRecord};
use crate::types::setting::Setting;
use crate::types::units::{Seconds, Usage, Watts};
use crate::types::warning::Notice;

/// How often a driver that has stopped answering is tried again.
const RETRY_PERIOD: Seconds = Seconds(1.0);
/// A window's length is drawn from this range of its mean.
const LENGTHS: std::ops::Range<f64> = 0.7..1.3;
/// Up to this many windows that were scaled down count as one.
const MOST_POOLED: f64 = 3.0;

/// An epoch's steps, once they are over.
pub struct StepsTaken {
    pub end: Position,
    pub usage: Usage,
    pub end_mark: Mark,
    /// `None` if it changed during them.
    pub limit: Option<Watts>,
    /// The usage at each setting, and the samples in all of it. The run's first steps are left out.
    pub parts: Vec<(Setting, Usage)>,
    /// What the user has set aside among them. It is in no part.
    pub aside: Usage,
    pub samples: usize,
}

type Point = (Position, Mark);

enum Phase {
    Idle,
    Pilot {
        from: Point,
    },
    Warming {
        window: WindowRecord,
    },
    Profiling {
        window: WindowRecord,
        from: Point,
        aside: Usage,
    },
    /// The visit is over, but the energy counter has yet to move past its end.
    Settling,
}

struct OpenVisit {
    plan: Visit,
    /// The windows still to come, with a part for each that is scaled down.
    windows_left: f64,
    is_spoilt: bool,
    /// Each with its two marks, and the usage between them that the user set aside.
    measured: Vec<(WindowRecord, [Mark; 2], Usage)>,
}

struct OpenSteps {
    length: Option<usize>,
    /// The steps that windows are planned over.
    horizon: usize,
    /// The epochs that will follow, if that is known.
    epochs_after: Option<usize>,
    start: Mark,
    /// The step at which the last window ended.
    warm_at: Option<usize>,
    parts: Vec<(Setting, Usage)>,
    aside: Usage,
    samples: usize,
}

pub struct Profiler {
    pub experiment: Experiment,
    /// The fields that all of this run's windows share.
    blank: WindowRecord,
    found: Setting,
    /// The one in force.
    micro_batch_size: Option<usize>,
    run_start: Seconds,
    fixed_counts: Option<Counts>,
    device: DeviceState,
    steps_to_skip: usize,
    /// At the limit found and the best micro-batch size.
    step_time: Option<Seconds>,
    /// The step at which the last epoch ended, unless that was the length that it announced.
    last_end: Option<usize>,
    steps: Option<OpenSteps>,
    phase: Phase,
    visit: Option<OpenVisit>,
    /// The last reading since the run's first step, and the setting from then on.
    last: Option<(Point, Setting)>,
    /// The setting that was asked for at an edge, and that edge's step, until the answer comes.
    applying: Option<(Setting, usize)>,
    unsaved: Vec<WindowRecord>,
}

impl Profiler {
    pub fn new(
        experiment: Experiment,
        run: &RunRecord,
        run_start: Seconds,
        fixed_counts: Option<Counts>,
        device: DeviceState,
    ) -> Profiler {
        Profiler {
            micro_batch_size: experiment.own_micro_batch_size(),
            experiment,
            blank: WindowRecord::blank(run.number, run.batch_size),
            found: Setting::at(run.found_limit),
            run_start,
            fixed_counts,
            device,
            steps_to_skip: SKIPPED_STEPS,
            step_time: None,
            last_end: None,
            steps: None,
            phase: Phase::Idle,
            visit: None,
            last: None,
            applying: None,
            unsaved: Vec::new(),
        }
    }

    /// Nothing is changed before the first steps.
    pub fn chosen(&self) -> Setting {
        let chosen = self.experiment.chosen();
        if self.last.is_none() { Setting { limit: self.found.limit, ..chosen } } else { chosen }
    }

    /// For the steps that come next. `None` if the job has none.
    pub fn micro_batch_size(&self) -> Option<usize> {
        self.last.as_ref().map_or(self.experiment.own_micro_batch_size(), |_| self.micro_batch_size)
    }

    /// The size in force cannot be used. A window that is open then counts for nothing.
    pub fn rule_out(
        &mut self,
        largest: Option<usize>,
        at: Option<Position>,
        now: &Reading,
        actions: &mut Actions,
    ) {
        self.pass(at, now);
        self.experiment.rule_out(largest);
        if let Some(visit) = &mut self.visit {
            visit.is_spoilt = true;
        }
        if self.last.is_some() {
            self.apply(self.experiment.resting(), actions);
        }
    }

    pub fn take_windows(&mut self) -> Vec<WindowRecord> {
        std::mem::take(&mut self.unsaved)
    }

    pub fn begin(
        &mut self,
        epoch: usize,
        length: Option<usize>,
        epochs_after: Option<usize>,
        now: Reading,
        actions: &mut Actions,
    ) {
        self.pass(None, &now);
        self.micro_batch_size = self.micro_batch_size();
        // The count of work runs on through the epochs.
        let work = self.last.as_ref().map_or(0, |last| last.0.0.work);
        self.last =
            Some(((Position { work, ..Position::default() }, now.mark.clone()), self.in_force()));
        if let Some(steps @ ..SHORTEST_EPOCH) = length.filter(|_| self.experiment.wants_windows()) {
            actions.push_back(Action::Warn(Notice::ShortEpoch { steps, fewest: SHORTEST_EPOCH }));
        }
        // A loop that left the last epoch early is likely to leave this one there too.
        let likely_end = self.last_end.filter(|&step| step >= SHORTEST_EPOCH);
        let horizon = length.into_iter().chain(likely_end).min().unwrap_or(usize::MAX);
        let (start, parts) = (now.mark, Vec::new());
        self.steps = Some(OpenSteps {
            length,
            horizon,
            epochs_after,
            start,
            warm_at: None,
            parts,
            aside: Usage::ZERO,
            samples: 0,
        });
        (self.blank.epoch, self.phase) = (epoch, Phase::Idle);
        actions.push_back(Action::ComeBack(Edge::at(self.steps_to_skip)));
    }

    /// Enters the span up to `now` in the experiment's account. `at` is given if it was all steps.
    pub fn pass(&mut self, at: Option<Position>, now: &Reading) {
        self.device = now.device;
        if now.device.lowest_limit.is_none() {
            self.experiment.lose_control();
        }
        let in_force = self.in_force();
        let Some(((from, mark), setting)) = &mut self.last else { return };
        let usage = now.mark.since(mark);
        let done = at.map(|at| at.since(*from));
        let steps = done.map(|done| done.step);
        self.experiment.add_span(*setting, usage, done);
        if let Some(open) = self.steps.as_mut().filter(|_| self.steps_to_skip == 0) {
            open.samples += done.map_or(0, |done| done.samples);
            match open.parts.iter_mut().find(|(known, _)| known == setting) {
                _ if at.is_none() => open.aside = open.aside.plus(usage),
                Some((_, sum)) => *sum = sum.plus(usage),
                None if usage.time.0 > 0.0 && steps != Some(0) => {
                    open.parts.push((*setting, usage))
                }
                None => {}
            }
        }
        if let (Phase::Profiling { aside, .. }, None) = (&mut self.phase, at) {
            *aside = aside.plus(usage);
        }
        self.steps_to_skip = self.steps_to_skip.saturating_sub(steps.unwrap_or(0));
        // A signal may have put the limit back.
        (*from, *mark, *setting) = (
            at.map_or(*from, |at| Position { work: at.work.max(from.work), ..at }),
            now.mark.clone(),
            in_force,
        );
    }

    /// The loop is about to fetch the batch at `at`.
    pub fn edge(&mut self, at: Position, now: Reading, actions: &mut Actions) {
        self.pass(Some(at), &now);
        let next = self.advance(at, now, actions);
        actions.push_back(Action::ComeBack(next));
    }

    /// Drops the visit if its setting is not in force, and tries again soon, so that a long epoch
    /// does not stay at a setting that was only being tried.
    pub fn applied(&mut self, device: DeviceState, actions: &mut Actions) {
        self.device = device;
        let in_force = self.in_force();
        self.last.iter_mut().for_each(|(_, setting)| *setting = in_force);
        let has_failed = |&(asked, _): &(Setting, usize)| {
            device.is_meter_away || (asked.limit.is_some() && asked.limit != in_force.limit)
        };
        let Some((asked, step)) = self.applying.take().filter(has_failed) else { return };
        self.experiment.abandon_block();
        (self.phase, self.visit) = (Phase::Idle, None);
        let delay =
            self.step_time.map_or(PILOT_STEPS, |time| windows::steps_in(RETRY_PERIOD, time));
        let resting = self.experiment.resting();
        if resting.micro_batch_size != in_force.micro_batch_size {
            self.apply(resting, actions);
        }
        actions.push_back(Action::ComeBack(
            if device.lowest_limit.is_some() || self.experiment.tunes_split() {
                Edge::at(step.saturating_add(delay.max(1)))
            } else {
                // With control lost there may be a visit to make at the limit found.
                Edge::at(step).filter(|_| asked.limit != self.found.limit)
            },
        ));
    }

    pub fn revise(&mut self, energy_at: &dyn Fn(Seconds) -> Option<Vec<EnergyTotal>>) {
        let measured = self.visit.iter_mut().flat_map(|visit| &mut visit.measured);
        measured
            .flat_map(|(_, marks, _)| marks)
            .for_each(|mark| mark.energy = energy_at(mark.meter_time));
    }

    /// Ends the steps. A window that is still open is discarded, and its visit goes on next epoch.
    pub fn end(&mut self, at: Position, now: Reading, actions: &mut Actions) -> Option<StepsTaken> {
        self.pass(Some(at), &now);
        let steps = self.steps.take()?;
        self.last_end = steps.length.is_none_or(|length| at.step < length).then_some(at.step);
        if let Phase::Settling = std::mem::replace(&mut self.phase, Phase::Idle) {
            self.close_visit(actions);
        }
        // A scaled-down warm-up is too brief for the card to settle, so the visit's setting stays.
        let is_brief = self.sizing().is_some_and(|sizing| sizing.counts.total() >= steps.horizon);
        let staying = self
            .visit
            .as_ref()
            .filter(|visit| is_brief && steps.horizon >= SHORTEST_EPOCH && !visit.is_spoilt);
        let (next, in_force) = (
            staying.map_or(self.experiment.resting(), |visit| visit.plan.setting),
            self.in_force(),
        );
        self.apply(next, actions);
        Some(StepsTaken {
            end: at,
            usage: now.mark.since(&steps.start),
            end_mark: now.mark,
            limit: in_force.limit.filter(|_| {
                !steps.parts.is_empty()
                    && steps.parts.iter().all(|part| part.0.limit == in_force.limit)
            }),
            parts: steps.parts,
            aside: steps.aside,
            samples: steps.samples,
        })
    }

    /// The run is over. What its last visit has measured is kept.
    pub fn finish(&mut self, actions: &mut Actions) {
        if self.last.is_some() {
            self.experiment.abandon_block();
            self.close_visit(actions);
            self.experiment.announce(actions);
        }
        (self.steps, self.phase) = (None, Phase::Idle);
    }

    fn advance(&mut self, at: Position, now: Reading, actions: &mut Actions) -> Option<Edge> {
        let steps = self.steps.as_mut()?;
        if at.step > steps.horizon {
            steps.horizon = steps.length.filter(|&length| length >= at.step).unwrap_or(usize::MAX);
        }
        match std::mem::replace(&mut self.phase, Phase::Idle) {
            Phase::Idle => {}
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
                visit.windows_left -= window.weight.max(1.0 / MOST_POOLED);
                if visit.is_spoilt || now.device.limit != window.setting.limit || step_time.0 <= 0.0
                {
                    (window.weight, visit.windows_left) = (0.0, 0.0);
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
    fn open(&mut self, here: Point, actions: &mut Actions) -> Option<Edge> {
        if self.visit.as_ref().is_some_and(|visit| visit.is_spoilt) {
            self.close_visit(actions);
        }
        let (step, &OpenSteps { horizon, epochs_after, warm_at, .. }) =
            (here.0.step, self.steps.as_ref()?);
        let Some(sizing) = self.sizing() else {
            let until = (step + PILOT_STEPS).min(horizon.saturating_sub(1));
            self.phase = Phase::Pilot { from: here };
            return Edge::at(until).filter(|_| until > step && self.experiment.wants_windows());
        };
        if self.visit.is_none() {
            let steps_left = horizon.saturating_sub(step);
            let epochs_after = epochs_after.filter(|_| horizon < usize::MAX);
            let place = Place {
                step_time: self.step_time.unwrap_or(RETRY_PERIOD).max(Seconds(1e-9)),
                sizing,
                epoch_steps: horizon.saturating_sub(1),
                steps_left,
                planned_steps: epochs_after
                    .map(|epochs| steps_left as f64 + epochs as f64 * horizon as f64),
            };
            match self.experiment.next(place, actions) {
                Task::Visit(plan) => {
                    self.visit = Some(OpenVisit {
                        plan,
                        windows_left: plan.windows as f64,
                        is_spoilt: false,
                        measured: Vec::new(),
                    });
                }
                Task::Rest(setting, steps) => {
                    self.apply_at(step, setting, actions);
                    return Edge::at(step.saturating_add(steps?));
                }
            }
        }
        let visit = self.visit.as_ref()?;
        let (plan, is_warm) = (visit.plan, warm_at == Some(step) && !visit.measured.is_empty());
        let wanted = match sizing {
            Sizing { counts, is_fixed: true, .. } => counts,
            Sizing { counts, .. } => Counts {
                warmup: if is_warm { 0 } else { counts.warmup },
                profile: ((counts.profile as f64 * self.experiment.random().random_range(LENGTHS))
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
            setting: plan.setting,
            block: Some(plan.block),
            weight: (counts.profile as f64 / wanted.profile as f64).min(1.0),
            ..self.blank.clone()
        };
        if is_warm && counts.warmup == 0 {
            return self.begin_profile(window, here);
        }
        self.apply_at(step, plan.setting, actions);
        self.phase = Phase::Warming { window };
        Edge::at(step + counts.warmup)
    }

    fn begin_profile(&mut self, window: WindowRecord, from: Point) -> Option<Edge> {
        let step = from.0.step.saturating_add(window.profile_steps);
        self.phase = Phase::Profiling { window, from, aside: Usage::ZERO };
        Some(Edge { step, ends_profile: true })
    }

    fn close_visit(&mut self, actions: &mut Actions) {
        let Some(OpenVisit { plan, measured, .. }) = self.visit.take() else { return };
        let close = |(window, [from, to], aside): (WindowRecord, [Mark; 2], Usage)| {
            let (start, usage) = (Some(from.time - self.run_start), to.since(&from).less(aside));
            let window = WindowRecord { start, usage, energy_source: self.device.source, ..window };
            (!self.device.has_missed(usage)).then_some(window)
        };
        let mut windows: Vec<WindowRecord> = measured.into_iter().filter_map(close).collect();
        let step_time = self.step_time.unwrap_or(RETRY_PERIOD);
        self.experiment.end_visit((plan.block, plan.setting), &mut windows, step_time, actions);
        let clean = || windows.iter().filter(|window| window.weight > 0.0);
        let steps: f64 = clean().map(|window| window.profile_steps as f64).sum();
        if steps > 0.0 {
            let time: Seconds = clean().map(|window| window.usage.time).sum();
            let latest = time * ((-self.experiment.log_slowdown(plan.setting)).exp() / steps);
            // Smoothed, so that a window's length does not follow the noise of the last one.
            self.step_time = Some(
                self.step_time
                    .map_or(latest, |before| before * 0.6 + latest * 0.4)
                    .min(latest * 2.0),
            );
        }
        self.unsaved.extend(windows);
    }

    fn apply_at(&mut self, step: usize, setting: Setting, actions: &mut Actions) {
        self.applying = Some((setting, step));
        self.apply(setting, actions);
    }

    /// While nothing can be measured, the limit found is in force.
    fn apply(&mut self, setting: Setting, actions: &mut Actions) {
        let is_possible = self.device.lowest_limit.is_some() && !self.device.is_meter_away;
        let limit = if is_possible { setting.limit } else { self.found.limit };
        self.micro_batch_size = setting.micro_batch_size;
        actions.push_back(Action::Apply(Setting { limit, ..setting }));
    }

    fn in_force(&self) -> Setting {
        Setting { limit: self.device.limit, micro_batch_size: self.micro_batch_size }
    }

    fn sizing(&self) -> Option<Sizing> {
        let by_time = |step_time| {
            Sizing::for_step_time(step_time, self.device.source, self.experiment.steps())
        };
        self.fixed_counts.map(Sizing::fixed).or(self.step_time.map(by_time))
    }
}
