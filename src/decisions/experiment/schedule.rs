//! What the steps that come next are for: a block and its shape, or a rest within the bound on the slowdown.

use super::blocks::Visit;
use super::constants::{BELIEVED, CHAIN_SDS, REFUTING_SDS, SURVEY_SHARE};
use super::design::{Design, Outlook};
use super::pairing::Pairing;
use super::space::Point;
use super::{Experiment, noise};
use crate::decisions::action::Actions;
use crate::decisions::windows::Sizing;
use crate::types::units::Seconds;

/// Under a bound, the account is looked at after this long, or after a tenth of the run if that is longer.
const CHECK_PERIOD: Seconds = Seconds(5.0);
/// A run is planned as if it had at least this many visits.
const SHORTEST_RUN: f64 = 30.0;
/// A brief window has this share of the usual length.
const BRIEF_SHARE: f64 = 0.3;

#[derive(Clone, Copy, Debug)]
pub enum Task {
    Visit(Visit),
    /// Steps with no window. `None` is for as long as they go on.
    Rest(Point, Option<usize>),
}

/// Where the loop is.
#[derive(Clone, Copy)]
pub struct Place {
    /// In the user's own configuration.
    pub step_time: Seconds,
    /// Of the windows in the configuration that the run rests in, and in the user's own.
    pub sizing: Sizing,
    pub own_sizing: Sizing,
    /// The steps of this epoch that windows may use, and those of them that are still to come.
    pub epoch_steps: usize,
    pub steps_left: usize,
    /// Until the run's end, if that is known, and whether that is the loop's own length.
    pub planned_steps: Option<(f64, bool)>,
}

impl Place {
    /// The steps to plan for, after `done`. The user may leave before a mere maximum, so that is
    /// believed only up to a few times the past.
    fn steps_ahead(&self, done: f64, times_the_past: f64) -> f64 {
        let past = done + self.shortest_run();
        match self.planned_steps {
            Some((planned, true)) => planned,
            Some((planned, false)) => planned.min(times_the_past * past),
            None => 1.5 * past,
        }
    }

    fn shortest_run(&self) -> f64 {
        SHORTEST_RUN * self.sizing.visit(self.sizing.fewest_windows)
    }

    /// A block that can fit in an epoch waits for one, since steps differ across an epoch's end.
    fn must_wait(&self, block_steps: f64) -> bool {
        let block_steps = (noise::BLOCK_MARGIN * block_steps) as usize;
        self.steps_left < block_steps && block_steps <= self.epoch_steps
    }
}

/// What is to be done, before it is put in order and given a block.
enum Move {
    Block(Vec<Point>, usize),
    /// The same, where a single window serves for the second point.
    Lopsided([Point; 2], usize),
    /// A part of one window at each point, which is enough to confirm a large gain.
    Brief([Point; 2]),
    /// One more window in the block that has just ended.
    Chain(Point),
    Rest(Option<f64>),
}

/// A plan, and what follows from it for the experiment.
struct Stage {
    plan: Move,
    resting: Point,
    is_exploring: bool,
}

impl Experiment {
    pub fn next(&mut self, place: Place, actions: &mut Actions) -> Task {
        let mut rest = None;
        if self.blocks.queue.is_empty() {
            let Stage { plan, resting, is_exploring } = self.stage(place);
            self.resting = resting;
            match plan {
                Move::Block(points, windows) => self.blocks.begin(points, windows),
                Move::Lopsided(pair, windows) => {
                    self.blocks.begin(pair.into(), windows);
                    self.blocks
                        .queue
                        .iter_mut()
                        .filter(|visit| visit.point == pair[1])
                        .for_each(|visit| visit.windows = 1);
                }
                Move::Brief(pair) => {
                    self.blocks.begin(pair.into(), 1);
                    self.blocks.queue.iter_mut().for_each(|visit| visit.length = BRIEF_SHARE);
                }
                Move::Chain(point) => self.blocks.add(point, 1),
                Move::Rest(steps) => rest = steps.map(|steps| (steps as usize).max(1)),
            }
            if is_exploring {
                self.budget.explored_windows +=
                    self.blocks.queue.iter().map(|visit| visit.windows as f64).sum::<f64>();
            } else {
                self.announce(actions);
            }
        }
        let point = self.blocks.queue.front().map_or(self.resting(), |visit| visit.point);
        match self.starts.steps_due(&self.space, point) {
            0 => self.blocks.queue.pop_front().map_or(Task::Rest(point, rest), Task::Visit),
            first_steps => Task::Rest(point, Some(first_steps)),
        }
    }

    fn stage(&self, place: Place) -> Stage {
        let (steps, fewest) = (self.steps(), place.sizing.fewest_windows);
        let stay = |plan, resting| Stage { plan, resting, is_exploring: false };
        if !self.wants_windows() {
            return stay(Move::Rest(None), Point::OWN);
        } else if let wait @ Some(_) = self.disturbances.steps_to_wait(steps) {
            return stay(Move::Rest(wait), self.resting);
        }
        let Some(surface) = self
            .evidence
            .surface
            .as_ref()
            .filter(|_| self.space.has_control || self.space.has_choice())
        else {
            return Stage {
                is_exploring: true,
                ..stay(Move::Block(vec![Point::OWN], 2 * fewest - 1), Point::OWN)
            };
        };
        let ahead = place.steps_ahead(
            steps,
            if self.space.has_choice() { BELIEVED.values } else { BELIEVED.limit },
        );
        let account = self.account.estimate(surface);
        self.stage_of(
            &Design::new(Outlook {
                surface,
                space: &self.space,
                starts: &self.starts,
                account: &account,
                other_work: self.other_work(&account),
                other_share: self.other_share(&account),
                earlier_other_share: self.evidence.earlier_other_share,
                objective: self.objective,
                steps: steps.max(1.0),
                steps_ahead: ahead.max(place.shortest_run() - steps),
                steps_to_repay: ahead.max(1.0),
                runs: 1.0 + self.evidence.earlier_runs as f64,
                step_time: place.step_time,
                sizing: place.sizing,
                own_sizing: place.own_sizing,
            }),
            place,
        )
    }

    fn stage_of(&self, design: &Design, place: Place) -> Stage {
        let Pairing { pair, challenger, is_exploring } = self.pairing(design);
        let has_room = pair.is_none_or(|pair| design.has_room_for(pair));
        let resting = self.point_to_rest_in(design, has_room);
        let plan = match pair {
            Some(pair) if has_room => self.comparison(design, place, pair, challenger),
            Some(_) => self.rest(design, resting, design.visit()),
            None => match self.blocks.until_control(self.steps(), design.gap) {
                until if until > 0.0 => self.rest(design, resting, until),
                _ => self.rest(design, resting, design.gap.max(self.steps() / 4.0)),
            },
        };
        Stage { plan, resting, is_exploring }
    }

    /// The shortest way to compare the two that will do.
    fn comparison(
        &self,
        design: &Design,
        place: Place,
        pair @ [base, point]: [Point; 2],
        challenger: Option<Point>,
    ) -> Move {
        let (is_trial, visit, windows) =
            (challenger == Some(point), design.visit(), design.visit_windows);
        let is_plain_beside = |other| is_trial && is_plain(design, point, other);
        let last = self.blocks.just_visited(self.steps()).filter(|&last| last != point);
        let is_guess = self.evidence.is_guess && !point.has_own_values();
        if last.is_some_and(is_plain_beside) && !place.must_wait(visit) {
            Move::Chain(point)
        } else if place.must_wait(2.0 * visit) {
            Move::Rest(None)
        } else if is_plain_beside(base) {
            Move::Lopsided(pair, windows)
        } else if is_guess && is_large_gain(design, point) {
            Move::Brief(pair)
        } else if is_guess {
            Move::Lopsided(pair, windows)
        } else {
            Move::Block(pair.into(), windows)
        }
    }

    /// The wanted point, unless it is a guess, or the bound has no room for it beside the next block.
    fn point_to_rest_in(&self, design: &Design, has_room_for_block: bool) -> Point {
        let wanted = self.wanted(design);
        let room = design.room_to_rest(wanted);
        if self.evidence.is_guess {
            Point::OWN
        } else if room == f64::INFINITY
            || (has_room_for_block && room >= design.outlook.sizing.visit(1))
        {
            wanted
        } else if design.room(wanted.at_found()) == f64::INFINITY {
            wanted.at_found()
        } else {
            Point::OWN
        }
    }

    /// Up to `most` steps at `resting`. The plan is made anew when the run has doubled, and sooner under a bound.
    fn rest(&self, design: &Design, resting: Point, most: f64) -> Move {
        let (steps, check_steps) = (self.steps(), CHECK_PERIOD / design.outlook.step_time);
        let until_next_plan = match self.objective.max_slowdown {
            Some(_) if resting != self.wanted(design) => design.visit(),
            Some(_) if resting != Point::OWN => {
                design.room_to_rest(resting).min(check_steps.max(steps / 10.0))
            }
            _ => steps.max(design.visit()),
        };
        self.rest_or_survey(design, resting, most.min(until_next_plan))
    }

    /// Windows in the resting configuration show the pauses among the steps, and a change of pace.
    fn rest_or_survey(&self, design: &Design, resting: Point, rest: f64) -> Move {
        let sizing = design.outlook.sizing;
        let windows = (rest / sizing.visit(1)) as usize;
        let last_timed = self.blocks.last_timed(resting);
        match last_timed.map_or(0.0, |last| last * (1.0 + SURVEY_SHARE) - self.steps()) {
            _ if resting.has_own_values() => Move::Rest(Some(rest)),
            until if until >= design.visit() => Move::Rest(Some(rest.min(until))),
            _ => Move::Block(
                vec![resting],
                windows.clamp(sizing.fewest_windows, 2 * sizing.fewest_windows),
            ),
        }
    }
}

/// Whether one window at `point`, beside a visit to `other`, settles much of how it differs from the leader.
fn is_plain(design: &Design, point: Point, other: Point) -> bool {
    let Outlook { surface, sizing, .. } = design.outlook;
    let noise = surface.noise.at(sizing.profiled(1)).0 + surface.variances(other, design.leader).0;
    point.levels != design.leader.levels
        && surface.variances(point, design.leader).0 > CHAIN_SDS.powi(2) * noise
}

/// Whether a brief window is enough to tell the expected gain of the values at `point` from none.
fn is_large_gain(design: &Design, point: Point) -> bool {
    let Outlook { surface, own_sizing, .. } = design.outlook;
    let noise = surface.noise.at(BRIEF_SHARE * own_sizing.profiled(1)).0.sqrt();
    point.limit == 0 && -surface.effect(point).log_time > 2.0 * REFUTING_SDS * noise
}
