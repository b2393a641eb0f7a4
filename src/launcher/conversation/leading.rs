//! Carries out what rank 0 tells of its epochs, steps and settings.

use std::sync::atomic::Ordering;

use super::{Conversation, State, Steps};
use crate::decisions::activities::Activity;
use crate::decisions::training::StepsMode;
use crate::launcher::protocol::Request;
use crate::launcher::reply::{InForce, Reply};
use crate::launcher::tally::Tally;
use crate::tuner::driver::{Driver, NO_EDGE};
use crate::tuner::settings::micro_batch_size;
use crate::types::reading::Position;

impl Conversation<'_> {
    pub(super) fn lead(&mut self, request: Request) -> Result<Reply, String> {
        let refused = |error: crate::Error| error.to_string().trim_end_matches('.').to_owned();
        let steps = match (request, self.state) {
            (Request::Epoch { by_steps, unbounded, length, max_epochs, max_steps }, _)
                if self.steps().is_none() =>
            {
                let max_epochs = max_epochs.map(|epochs| epochs.get() as usize);
                let max_steps = max_steps.map(|steps| steps.get() as usize);
                self.active(|driver| driver.add_bounds(max_epochs, max_steps));
                if by_steps {
                    self.active(|driver| {
                        driver.count_by_steps(length.map(|steps| steps as usize), unbounded)
                    });
                }
                let epoch = self.active(Driver::next_epoch).transpose().map_err(refused)?.flatten();
                if epoch.is_none() {
                    self.close();
                    return Ok(self.end());
                }
                (self.state, self.granted) = (State::InEpoch, self.granted + 1);
                return Ok(Reply::Epoch {
                    epoch,
                    outcome: None,
                    keep_model: Some(self.run.keep_model()),
                });
            }
            (Request::Report { metric, infinite }, State::InEpoch) => {
                (self.state, self.printing) = (State::BetweenEpochs, None);
                let metric = metric.unwrap_or(if infinite { f64::INFINITY } else { f64::NAN });
                self.active(|run| run.end_epoch(Some(metric))).transpose().map_err(refused)?;
                return Ok(Reply::Reported { keep_model: self.run.keep_model() });
            }
            (Request::Steps { steps, gpus, may_declare }, State::InEpoch) => {
                let mode = self.active(|run| {
                    run.confirm_use(usize::from(gpus), usize::from(self.ranks.count));
                    may_declare.then(|| run.expect_settings());
                    (run.begin_steps(steps.map(|steps| steps as usize), None), run.next_edge())
                });
                let edge = mode.filter(|one| one.0 == StepsMode::Measure).map(|one| one.1);
                self.restart_count();
                self.tally.iter().for_each(Tally::clear);
                let next_edge = edge.map_or(NO_EDGE, |edge| self.next_visit(edge, 0));
                Steps { next_edge, last_edge: 0, is_aside: false, is_measured: edge.is_some() }
            }
            (Request::Edge { step, work, reads }, State::InSteps(steps))
                if step as usize == steps.next_edge =>
            {
                self.turn_at(step, work);
                let at = Position { work, ..self.position(step) };
                let edge =
                    self.active(|driver| driver.edge_of_script(at, &reads)).unwrap_or(NO_EDGE);
                if self.ending.is_attached && self.active(Driver::is_given_up) == Some(true) {
                    self.active(|driver| {
                        driver.end_steps(at, false, None);
                        driver.end_epoch(None)
                    });
                }
                let next_edge = self.next_visit(edge, step as usize);
                Steps { next_edge, last_edge: step as usize, ..steps }
            }
            (
                Request::StepsEnd { step, work, padding, exhausted, first_fetch_s, mean_fetch_s },
                State::InSteps(steps),
            ) if (steps.last_edge..=steps.next_edge).contains(&(step as usize)) => {
                if steps.is_measured {
                    let at = Position { work, ..self.position(step) };
                    self.active(|driver| {
                        driver.set_fetches(first_fetch_s, mean_fetch_s.unwrap_or(0.0));
                        driver.end_steps(at, exhausted, padding);
                    });
                }
                self.state = State::InEpoch;
                return Ok(Reply::DONE);
            }
            (Request::BeginAside { step }, State::InSteps(steps))
                if (steps.last_edge..=steps.next_edge).contains(&(step as usize)) =>
            {
                let at = self.position(step).step;
                let is_aside =
                    steps.is_aside || self.active(|run| run.begin_aside(at)) == Some(true);
                Steps { is_aside, last_edge: step as usize, ..steps }
            }
            (Request::EndAside { overhead }, State::InSteps(steps)) => {
                if steps.is_aside {
                    self.active(|driver| driver.end_aside(overhead));
                }
                Steps { is_aside: false, ..steps }
            }
            (Request::Setting(setting), _) => {
                let declaration = setting.declaration().map_err(refused)?;
                self.active(|driver| driver.declare(declaration));
                return Ok(Reply::DONE);
            }
            (Request::MicroBatchSize { own, batch }, _) => {
                let sizes =
                    micro_batch_size::declaration_from(own.get() as usize, batch.get() as usize);
                self.active(|driver| driver.declare(sizes));
                return Ok(Reply::DONE);
            }
            (Request::RuleOut { obstacle, setting, cause, value, step }, _) => {
                let step = self.position(step).step;
                self.active(|driver| match (obstacle.cause(&setting), value) {
                    (None, _) => driver.rule_out_for_memory(step),
                    (_, Some(level)) => driver.rule_out_value(&setting, level.into(), step),
                    (Some(usual), _) => driver.keep(&setting, &cause.unwrap_or(usual), step),
                });
                return Ok(Reply::Values(self.values()));
            }
            (request, _) => {
                return Err(format!(
                    "{request:?} is out of turn. An epoch goes: epoch, steps, an edge at each \
                     next_edge, steps_end, and at most one report"
                ));
            }
        };
        self.state = State::InSteps(steps);
        Ok(Reply::Edge {
            next_edge: Some(steps.next_edge).filter(|&edge| edge != NO_EDGE),
            values: Some(self.values()),
            // Other ranks would wait for one that has left its steps.
            given_up: self.ranks.count == 1 && self.active(Driver::is_given_up) == Some(true),
        })
    }

    /// The step that the script has reached, if it is among its steps.
    pub(super) fn step_reached(&self) -> Option<u32> {
        let steps = self.steps().filter(|steps| steps.is_measured)?;
        let counted = self.tally.as_ref().map_or(0, Tally::steps).min(steps.next_edge);
        counted.max(steps.last_edge).try_into().ok()
    }

    /// Has the steps so far saved with the usage.
    pub(in crate::launcher) fn note_progress(&self) {
        let step = self.step_reached().map_or(0, |step| self.position(step).step);
        self.run.handle().step_count.done.store(step, Ordering::Relaxed);
    }

    /// Ends the steps of a script that is gone without a word, where it last counted them.
    pub(in crate::launcher) fn keep_open_steps(&mut self) {
        let Some(at) = self.step_reached().map(|step| self.position(step)) else { return };
        let Some(steps) = self.steps().filter(|_| at.step > 0) else { return };
        self.state = State::InSteps(Steps { is_aside: false, is_measured: false, ..steps });
        self.active(|driver| {
            if steps.is_aside {
                driver.note_activity(Activity::Other);
                driver.end_aside(false);
            }
            driver.end_steps(at, false, None);
        });
    }

    fn values(&self) -> InForce {
        let values = self.active(Driver::values).unwrap_or_default();
        let tuned = values.into_iter().filter(|one| one.is_tuned);
        let (settings, labels) =
            tuned.map(|one| ((one.name.clone(), one.level), (one.name, one.label))).unzip();
        InForce { micro_batch_size: self.micro_batch_size(), settings, labels }
    }
}
