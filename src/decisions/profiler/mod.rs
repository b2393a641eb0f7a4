//! Carries out the experiment's visits as the steps go by. It is called only at their edges.

mod visits;

use super::action::{Action, Actions, Edge};
use super::experiment::space::Point;
use super::experiment::{Experiment, Visit};
use super::windows::{self, Counts, PILOT_STEPS, SHORTEST_EPOCH, SKIPPED_STEPS, Sizing};
use crate::types::reading::{DeviceState, EnergyTotal, Mark, Position, Reading};
use crate::types::record::{RunRecord, WindowRecord};
use crate::types::setting::{Levels, Obstacle};
use crate::types::units::{Seconds, Usage, Watts};
use crate::types::warning::Notice;

/// How often a driver that has stopped answering is tried again.
const RETRY_PERIOD: Seconds = Seconds(1.0);
/// A window's length is drawn from this range of its mean.
const LENGTHS: std::ops::Range<f64> = 0.7..1.3;
/// A lone window that takes this many times as long as expected gets a neighbour, to show if it held a pause.
const SUSPECT_RATIO: f64 = 4.0;
/// Up to this many windows that were scaled down count as one.
const MOST_POOLED: f64 = 3.0;

/// An epoch's steps, once they are over.
pub struct StepsTaken {
    pub end: Position,
    pub usage: Usage,
    pub end_mark: Mark,
    /// `None` if it changed during them.
    pub limit: Option<Watts>,
    /// The usage in each configuration, and the samples in all of it. The run's first steps are left out.
    pub parts: Vec<(Point, Usage)>,
    /// What the user has set aside among them. It is in no part.
    pub aside: Usage,
    pub samples: usize,
}

type Moment = (Position, Mark);

/// What is known of the run's steps after those that begin.
#[derive(Clone, Copy)]
pub enum Ahead {
    Unknown,
    /// This many more epochs, at the most.
    Epochs(usize),
    /// In a loop by steps: this many from here, and whether that is the loop's length and no mere maximum.
    Steps(usize, bool),
}

/// What a span of the run has held.
#[derive(Clone, Copy)]
pub enum Span {
    /// The steps up to here.
    Steps(Position),
    /// The user's other work, such as an evaluation.
    Other,
    /// Work that only tuning has caused, such as a check.
    Overhead,
}

enum Phase {
    Idle,
    /// The run's second step is timed, since a job with settings to gain from should not wait for a pilot.
    Starting {
        from: Option<Mark>,
    },
    Pilot {
        from: Moment,
    },
    Warming {
        window: WindowRecord,
    },
    Profiling {
        window: WindowRecord,
        from: Moment,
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
    step_time: Option<Seconds>,
    /// Each with its two marks, and the usage between them that the user set aside.
    measured: Vec<(WindowRecord, [Mark; 2], Usage)>,
}

struct OpenSteps {
    length: Option<usize>,
    /// The steps that windows are planned over.
    horizon: usize,
    ahead: Ahead,
    start: Mark,
    /// The step at which the last window ended.
    warm_at: Option<usize>,
    /// The limits that the parts have had.
    limits: Vec<Option<Watts>>,
    parts: Vec<(Point, Usage)>,
    aside: Usage,
    samples: usize,
}

pub struct Profiler {
    pub experiment: Experiment,
    /// Whether settings may be declared during the first step.
    pub expects_settings: bool,
    /// The fields that all of this run's windows share.
    blank: WindowRecord,
    found_limit: Option<Watts>,
    /// The values in force.
    levels: Levels,
    /// The configuration in which the latest steps ended.
    pub last_stepped: Point,
    /// Whether a step has been taken since the limit last changed.
    is_limit_settled: bool,
    run_start: Seconds,
    fixed_counts: Option<Counts>,
    device: DeviceState,
    steps_to_skip: usize,
    /// In the user's own configuration.
    step_time: Option<Seconds>,
    /// The step at which the last epoch ended, unless that was the length that it announced.
    last_end: Option<usize>,
    steps: Option<OpenSteps>,
    phase: Phase,
    visit: Option<OpenVisit>,
    /// The last reading since the run's first step, and the limit from then on.
    last: Option<(Moment, Option<Watts>)>,
    /// The limit that was asked for at an edge, and that edge's step, until the answer comes.
    applying: Option<(Option<Watts>, usize)>,
    /// The configuration to go back to, while work that is set aside has a higher limit.
    interrupted: Option<Point>,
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
            experiment,
            expects_settings: false,
            blank: WindowRecord::blank(run.number, run.batch_size),
            found_limit: run.found_limit,
            levels: Point::OWN.levels,
            last_stepped: Point::OWN,
            is_limit_settled: true,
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
            interrupted: None,
            unsaved: Vec::new(),
        }
    }

    /// Whether the run's first steps have begun.
    pub fn has_begun(&self) -> bool {
        self.last.is_some()
    }

    /// Nothing is changed before the first steps.
    pub fn chosen(&self) -> Point {
        if self.has_begun() { self.experiment.chosen() } else { Point::OWN }
    }

    /// The configuration of the steps that come next.
    pub fn in_force(&self) -> Point {
        self.point_at(self.device.limit)
    }

    /// Leaves the configuration in force if `obstacle` bears on it. A window that is open then counts for nothing.
    pub fn rule_out(
        &mut self,
        obstacle: Obstacle,
        span: Span,
        has_ranks: bool,
        now: &Reading,
        actions: &mut Actions,
    ) {
        self.pass(span, now);
        self.experiment.rule_out(self.in_force(), obstacle);
        let space = self.experiment.space();
        let is_spoilt = !space.allows(self.in_force().at_found());
        self.visit
            .iter_mut()
            .for_each(|visit| visit.is_spoilt |= is_spoilt || !space.allows(visit.plan.point));
        if is_spoilt {
            // Ranks hear of new values only at an edge. Until then, the one that has failed takes the user's.
            let resting = self.experiment.resting();
            self.apply(
                if has_ranks { Point::OWN.at_limit(resting.limit) } else { resting },
                actions,
            );
        }
    }

    pub fn take_windows(&mut self) -> Vec<WindowRecord> {
        std::mem::take(&mut self.unsaved)
    }

    pub fn begin(
        &mut self,
        epoch: usize,
        length: Option<usize>,
        ahead: Ahead,
        now: Reading,
        actions: &mut Actions,
    ) {
        self.pass(Span::Other, &now);
        let is_first = !self.has_begun();
        if is_first {
            self.experiment.begin();
        }
        // The count of work runs on through the epochs.
        let work = self.last.as_ref().map_or(0, |last| last.0.0.work);
        self.last =
            Some(((Position { work, ..Position::default() }, now.mark.clone()), self.device.limit));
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
            ahead,
            start,
            warm_at: None,
            limits: Vec::new(),
            parts,
            aside: Usage::ZERO,
            samples: 0,
        });
        (self.blank.epoch, self.phase) = (epoch, Phase::Idle);
        let mut first_edge = self.steps_to_skip;
        if is_first && (self.expects_settings || self.experiment.space().has_choice()) {
            (self.phase, first_edge) = (Phase::Starting { from: None }, 1);
        }
        actions.push_back(Action::NextEdge(Edge::at(first_edge)));
    }

    /// Enters the span up to `now` in the experiment's account.
    pub fn pass(&mut self, span: Span, now: &Reading) {
        self.device = now.device;
        if now.device.lowest_limit.is_none() {
            self.experiment.lose_control();
        }
        let Some(((from, mark), limit)) = self.last.take() else { return };
        let (point, usage) = (self.point_at(limit), now.mark.since(&mark));
        let at = if let Span::Steps(at) = span {
            Some(Position { work: at.work.max(from.work), ..at })
        } else {
            None
        };
        let done = at.map(|at| at.since(from));
        match span {
            Span::Overhead => self.experiment.add_overhead(usage),
            _ => self.experiment.add_span(point, usage, done),
        }
        let steps = done.map_or(0, |done| done.step);
        if let Some(open) = self.steps.as_mut().filter(|_| self.steps_to_skip == 0) {
            open.samples += done.map_or(0, |done| done.samples);
            open.limits.extend((steps > 0 && !open.limits.contains(&limit)).then_some(limit));
            match (span, open.parts.iter_mut().find(|part| part.0 == point)) {
                (Span::Overhead, _) => {}
                (Span::Other, _) => open.aside = open.aside.plus(usage),
                (_, Some((_, sum))) => *sum = sum.plus(usage),
                (_, None) => {
                    open.parts.extend((usage.time.0 > 0.0 && steps > 0).then_some((point, usage)))
                }
            }
        }
        if let (Phase::Profiling { aside, .. }, None) = (&mut self.phase, at) {
            *aside = aside.plus(usage);
        }
        self.steps_to_skip = self.steps_to_skip.saturating_sub(steps);
        self.is_limit_settled |= steps > 0;
        // A signal may have put the limit back.
        self.last = Some(((at.unwrap_or(from), now.mark.clone()), now.device.limit));
    }

    /// The loop leaves its steps at `at` for other work.
    pub fn begin_aside(&mut self, at: Position, now: &Reading, actions: &mut Actions) {
        self.pass(Span::Steps(at), now);
        let point = self.in_force();
        let for_work = self.experiment.begin_other_work(point, now.mark.time - self.run_start);
        if for_work != point {
            self.apply(for_work, actions);
            self.interrupted = Some(point);
        }
    }

    pub fn end_aside(&mut self, span: Span, now: &Reading, actions: &mut Actions) {
        self.pass(span, now);
        if let Some(point) = self.interrupted {
            self.apply(point, actions);
        }
    }

    /// The loop is about to fetch the batch at `at`.
    pub fn edge(&mut self, at: Position, now: Reading, actions: &mut Actions) {
        self.pass(Span::Steps(at), &now);
        let next = self.advance(at, now, actions);
        actions.push_back(Action::NextEdge(next));
    }

    /// Drops the visit if its limit is not in force, and tries again soon, so that a long epoch
    /// does not stay in a configuration that was only being tried.
    pub fn applied(&mut self, device: DeviceState, actions: &mut Actions) {
        self.is_limit_settled &= device.limit == self.device.limit;
        self.device = device;
        self.last.iter_mut().for_each(|(_, limit)| *limit = device.limit);
        let has_failed = |&(asked, _): &(Option<Watts>, usize)| {
            device.is_meter_away || (asked.is_some() && asked != device.limit)
        };
        let Some((asked, step)) = self.applying.take().filter(has_failed) else { return };
        self.experiment.abandon_block();
        (self.phase, self.visit) = (Phase::Idle, None);
        let delay =
            self.step_time.map_or(PILOT_STEPS, |time| windows::steps_in(RETRY_PERIOD, time));
        let resting = self.experiment.resting();
        if resting.levels != self.levels {
            self.apply(resting, actions);
        }
        actions.push_back(Action::NextEdge(
            if device.lowest_limit.is_some() || self.experiment.space().has_choice() {
                Edge::at(step.saturating_add(delay.max(1)))
            } else {
                // With control lost there may be a visit to make at the limit found.
                Edge::at(step).filter(|_| asked != self.found_limit)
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
        self.pass(Span::Steps(at), &now);
        let steps = self.steps.take()?;
        self.last_stepped = self.in_force();
        self.last_end = steps.length.is_none_or(|length| at.step < length).then_some(at.step);
        if let Phase::Settling = std::mem::replace(&mut self.phase, Phase::Idle) {
            self.close_visit(actions);
        }
        // A scaled-down warm-up is too brief for the card to settle, so the visit's configuration stays.
        let is_brief =
            self.sizing(self.in_force()).is_some_and(|one| one.counts.total() >= steps.horizon);
        let staying = self
            .visit
            .as_ref()
            .filter(|visit| is_brief && steps.horizon >= SHORTEST_EPOCH && !visit.is_spoilt);
        let (next, limit) = (
            staying.map_or(self.experiment.resting(), |visit| visit.plan.point),
            self.device.limit,
        );
        let next = self.experiment.begin_other_work(next, now.mark.time - self.run_start);
        self.apply(next, actions);
        Some(StepsTaken {
            end: at,
            usage: now.mark.since(&steps.start),
            end_mark: now.mark,
            limit: limit.filter(|_| steps.limits == [limit]),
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
            self.experiment.enter_first_spans();
            self.experiment.announce(actions);
        }
        (self.steps, self.phase, self.levels) = (None, Phase::Idle, Point::OWN.levels);
        self.interrupted = None;
    }

    fn apply_at(&mut self, step: usize, point: Point, actions: &mut Actions) {
        self.applying = Some((self.experiment.space().limits.get(point.limit).copied(), step));
        self.apply(point, actions);
    }

    /// While nothing can be measured, the limit found is in force.
    fn apply(&mut self, point: Point, actions: &mut Actions) {
        let is_possible = self.device.lowest_limit.is_some() && !self.device.is_meter_away;
        let limit =
            self.experiment.space().limits.get(point.limit).copied().filter(|_| is_possible);
        (self.levels, self.interrupted) = (point.levels, None);
        actions.push_back(Action::SetLimit(limit.or(self.found_limit)));
    }

    fn point_at(&self, limit: Option<Watts>) -> Point {
        let limit = limit.and_then(|limit| self.experiment.space().index_of(limit));
        Point { levels: self.levels, limit: limit.unwrap_or(0) }
    }

    /// Visits at two limits take the same steps, so the limit is left out of it.
    fn step_time_at(&self, point: Point) -> Option<Seconds> {
        Some(self.step_time? * self.experiment.time_factor(point.at_found()))
    }

    fn sizing(&self, point: Point) -> Option<Sizing> {
        self.sizing_for(self.step_time_at(point))
    }

    fn sizing_for(&self, step_time: Option<Seconds>) -> Option<Sizing> {
        let by_time =
            |time| Sizing::for_step_time(time, self.device.source, self.experiment.steps());
        self.fixed_counts.map(Sizing::fixed).or(step_time.map(by_time))
    }
}
