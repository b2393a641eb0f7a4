//! Opens and closes windows as the steps of an epoch go by. It is called only at their edges.

use super::limit_tuner::{LimitTuner, Pace};
use crate::data::event::Warning;
use crate::data::record::WindowRecord;
use crate::data::units::{Seconds, Usage, Watts};
use crate::decide::windows::{self, Counts, PILOT_STEPS, SHORTEST_EPOCH, SKIPPED_STEPS};
use crate::edge::device::Work;
use crate::edge::device::rig::{Mark, Rig};
use crate::edge::events::{Events, Hold};

/// The step of the next edge, when there is none in this epoch.
pub const NO_EDGE: usize = usize::MAX;
/// How often a driver that has stopped answering is tried again.
const RETRY_PERIOD: Seconds = Seconds(1.0);

/// How far into its epoch the loop is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    pub step: usize,
    pub samples: usize,
}

/// An epoch's steps, once they are over.
pub struct StepsTaken {
    pub end: Position,
    pub usage: Usage,
    pub end_mark: Mark,
    /// `None` if the limit moved during them.
    pub pace: Option<Pace>,
    pub windows: Vec<WindowRecord>,
}

type Point = (Position, Mark);

enum Phase {
    Idle,
    Skipping,
    /// The limit could not be set, or the meter is away.
    Retrying,
    Pilot {
        from: Point,
    },
    Warming {
        window: WindowRecord,
    },
    Profiling {
        window: WindowRecord,
        from: Point,
        _quiet: Hold,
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
    /// On the rig's clock.
    run_start: Seconds,
    fixed_counts: Option<Counts>,
    events: Events,
    steps_to_skip: usize,
    step_time: Option<Seconds>,
    /// The step at which the last epoch was left, if it was left early.
    broke_at: Option<usize>,
    epoch: Option<EpochSteps>,
}

struct EpochSteps {
    length: usize,
    /// The steps that windows are planned over.
    horizon: usize,
    phase: Phase,
    start: Mark,
    marked: Position,
    pace_from: Option<Point>,
    /// The limit as last set.
    limit: Option<Watts>,
    windows: Vec<WindowRecord>,
}

impl EpochSteps {
    fn mark(&mut self, rig: &mut Rig, at: Position) -> Point {
        let done = Work {
            steps: at.step.saturating_sub(self.marked.step),
            samples: at.samples.saturating_sub(self.marked.samples),
        };
        self.marked = at;
        (at, rig.mark(done))
    }
}

impl Profiler {
    pub fn new(
        limits: LimitTuner,
        blank: WindowRecord,
        run_start: Seconds,
        fixed_counts: Option<Counts>,
        events: Events,
    ) -> Self {
        let steps_to_skip = SKIPPED_STEPS;
        Profiler {
            limits,
            blank,
            run_start,
            fixed_counts,
            events,
            steps_to_skip,
            step_time: None,
            broke_at: None,
            epoch: None,
        }
    }

    /// Returns the step of the first edge.
    pub fn begin(&mut self, rig: &mut Rig, epoch_number: usize, length: usize) -> usize {
        if length < SHORTEST_EPOCH && self.limits.wanted().is_some() {
            let message = format!(
                "an epoch of {length} steps is too short for any window, so the power limit is \
                 not tuned. Use a smaller batch size or more data, for at least {SHORTEST_EPOCH} \
                 steps."
            );
            self.events.warn(Warning::new("short_epoch", message));
        }
        self.blank.epoch = epoch_number;
        let start = rig.mark(Work::default());
        let is_skipping = self.steps_to_skip > 0;
        self.epoch = Some(EpochSteps {
            length,
            // A loop that left the last epoch early is likely to leave this one there too.
            horizon: self
                .broke_at
                .filter(|&step| step >= SHORTEST_EPOCH)
                .map_or(length, |step| step.min(length)),
            phase: if is_skipping { Phase::Skipping } else { Phase::Idle },
            pace_from: (!is_skipping).then(|| (Position::default(), start.clone())),
            start,
            marked: Position::default(),
            limit: rig.limit(),
            windows: Vec::new(),
        });
        self.steps_to_skip
    }

    /// Called before the batch at `at` is fetched. Returns the step of the next edge.
    pub fn edge(&mut self, rig: &mut Rig, at: Position) -> usize {
        let Some(mut epoch) = self.epoch.take() else { return NO_EDGE };
        let mut next = at.step;
        while next == at.step {
            (epoch.phase, next) = self.advance(&mut epoch, rig, at);
        }
        self.epoch = Some(epoch);
        next
    }

    /// Ends the steps, at the loader's end or at a `break`. A window still open is discarded.
    pub fn end(&mut self, rig: &mut Rig, at: Position) -> Option<StepsTaken> {
        let mut epoch = self.epoch.take()?;
        let (_, end_mark) = epoch.mark(rig, at);
        self.steps_to_skip = self.steps_to_skip.saturating_sub(at.step);
        self.broke_at = (at.step < epoch.length).then_some(at.step);
        if let Phase::Settling { window, from, to } =
            std::mem::replace(&mut epoch.phase, Phase::Idle)
        {
            self.close(&mut epoch, rig, window, &from, &to);
        }
        // A signal may have put the limit back since the last edge.
        let pace = epoch
            .pace_from
            .take()
            .filter(|_| rig.limit() == epoch.limit)
            .filter(|(from, _)| at.samples > from.samples)
            .map(|(from, mark)| Pace {
                limit: rig.limit(),
                usage: end_mark.since(&rig.refined(&mark)),
                samples: at.samples - from.samples,
            })
            .filter(|pace| !rig.has_missed(pace.usage));
        if let Some(pace) = pace.filter(|_| rig.is_sound) {
            self.limits.check(pace);
        }
        // A scaled-down warm-up is too brief for the card to settle, so it starts on that now.
        let is_brief = self.counts().is_some_and(|counts| counts.total() >= epoch.horizon);
        let early = self.limits.wanted().filter(|_| is_brief && epoch.horizon >= SHORTEST_EPOCH);
        self.set_limit(&mut epoch, rig, early.unwrap_or(self.limits.resting()));
        let usage = end_mark.since(&epoch.start);
        Some(StepsTaken { end: at, usage, end_mark, pace, windows: epoch.windows })
    }

    fn advance(&mut self, epoch: &mut EpochSteps, rig: &mut Rig, at: Position) -> (Phase, usize) {
        match std::mem::replace(&mut epoch.phase, Phase::Idle) {
            Phase::Idle => return self.open(epoch, rig, at),
            Phase::Skipping => epoch.pace_from = Some(epoch.mark(rig, at)),
            Phase::Retrying => drop(epoch.mark(rig, at)),
            Phase::Pilot { from } => {
                let (_, mark) = epoch.mark(rig, at);
                self.step_time =
                    Some(mark.since(&from.1).time * (1.0 / (at.step - from.0.step) as f64));
            }
            Phase::Warming { window } => {
                let (_quiet, until) = (self.events.hold(), at.step + window.profile_steps);
                return (Phase::Profiling { window, from: epoch.mark(rig, at), _quiet }, until);
            }
            Phase::Profiling { mut window, from, _quiet } => {
                let (_, to) = epoch.mark(rig, at);
                window.samples = at.samples.saturating_sub(from.0.samples);
                window.disturbance = rig.disturbance_since(&from.1);
                let step_time = to.since(&from.1).time * (1.0 / window.profile_steps as f64);
                self.step_time = Some(step_time);
                let until = at.step.saturating_add(windows::steps_in(rig.meter_lag(), step_time));
                return (Phase::Settling { window, from: from.1, to }, until);
            }
            Phase::Settling { window, from, to } => {
                epoch.mark(rig, at);
                self.close(epoch, rig, window, &from, &to);
            }
        }
        (Phase::Idle, at.step)
    }

    /// Starts the next window here if all of it fits. The device is idle at this point.
    fn open(&mut self, epoch: &mut EpochSteps, rig: &mut Rig, at: Position) -> (Phase, usize) {
        if let Some(limit) = self.limits.wanted() {
            let Some(wanted) = self.counts() else {
                let until = (at.step + PILOT_STEPS).min(epoch.horizon.saturating_sub(1));
                let pilot =
                    (until > at.step).then(|| (Phase::Pilot { from: epoch.mark(rig, at) }, until));
                return pilot.unwrap_or((Phase::Idle, NO_EDGE));
            };
            if let Some(counts) = windows::fit(wanted, at.step, epoch.horizon) {
                if !self.set_limit(epoch, rig, limit) {
                    // With control lost there may be a reading to take as things are.
                    let is_replaced = self.limits.wanted() != Some(limit);
                    return if is_replaced { (Phase::Idle, at.step) } else { self.retry(rig, at) };
                }
                let window = WindowRecord {
                    first_step: at.step,
                    warmup_steps: counts.warmup,
                    profile_steps: counts.profile,
                    power_limit: limit,
                    weight: (counts.profile as f64 / wanted.profile as f64).min(1.0),
                    ..self.blank.clone()
                };
                return (Phase::Warming { window }, at.step + counts.warmup);
            }
        }
        let is_set = self.set_limit(epoch, rig, self.limits.resting());
        if is_set { (Phase::Idle, NO_EDGE) } else { self.retry(rig, at) }
    }

    /// Comes back soon, so that a long epoch does not stay at a limit that was only being tried.
    fn retry(&self, rig: &Rig, at: Position) -> (Phase, usize) {
        let steps =
            self.step_time.map_or(PILOT_STEPS, |step| windows::steps_in(RETRY_PERIOD, step));
        match rig.lowest_limit() {
            Some(_) => (Phase::Retrying, at.step.saturating_add(steps.max(1))),
            None => (Phase::Idle, NO_EDGE),
        }
    }

    fn close(
        &mut self,
        epoch: &mut EpochSteps,
        rig: &mut Rig,
        window: WindowRecord,
        from: &Mark,
        to: &Mark,
    ) {
        let usage = rig.refined(to).since(&rig.refined(from));
        if rig.has_missed(usage) {
            return;
        }
        let weight = if rig.limit() == window.power_limit && usage.time.0 > 0.0 {
            window.weight
        } else {
            0.0
        };
        let window = self.limits.record(WindowRecord {
            start: Some(from.time - self.run_start),
            usage,
            weight,
            energy_source: rig.source(),
            ..window
        });
        if self.limits.is_ignored(&window) {
            rig.give_up_control(Warning::new(
                "limit",
                "the power limit is not tuned: the GPU accepts a limit and draws as before, as \
                 laptops may. Use `--power-control off` to stop trying. Measuring goes on.",
            ));
            self.limits.lose_control();
        }
        epoch.windows.push(window);
    }

    fn counts(&self) -> Option<Counts> {
        self.fixed_counts.or(self.step_time.map(Counts::for_step_time))
    }

    /// Returns whether the limit is now in force. While nothing can be measured, the one found is.
    fn set_limit(&mut self, epoch: &mut EpochSteps, rig: &mut Rig, limit: Option<Watts>) -> bool {
        let is_blind = rig.is_meter_away();
        let limit = if is_blind { rig.hardware.found } else { limit };
        let is_set = limit.is_none_or(|limit| rig.set_limit(limit)) && !is_blind;
        if rig.lowest_limit().is_none() {
            self.limits.lose_control();
        }
        if rig.limit() != epoch.limit {
            (epoch.limit, epoch.pace_from) = (rig.limit(), None);
        }
        is_set
    }
}
