//! Answers the processes of one launched command.
//!
//! Rank 0 drives the run, as a Rust loop would. The other ranks move in step with it through their
//! own collectives, and ask only whether there is another epoch. No rank waits here for one that may
//! be waiting for it there.

mod describing;
mod greeting;
mod leading;
mod printing;
mod probing;

use std::os::unix::net::UnixStream;

use super::batch_size::SizeSource;
use super::ending::{CutOff, Ending, Failure};
use super::protocol::{Line, Request};
use super::ranks::{Ranks, Role};
use super::reply::Reply;
use super::tally::Tally;
use crate::helper::users;
use crate::tuner::driver::Driver;
use crate::tuner::run::Run;
use crate::types::reading::Position;
use crate::types::warning::{Warning, WarningKind};

#[doc(hidden)]
pub struct Conversation<'a> {
    ranks: Ranks,
    ending: Ending,
    is_probe: bool,
    run: &'a Run,
    size_source: SizeSource,
    /// The epochs and steps that the run began from. A rank may connect after rank 0 has done more.
    resumed_at: (usize, usize),
    /// The epochs that rank 0 has been given.
    granted: usize,
    state: State,
    tally: Option<Tally>,
    /// Whether the user has named the metric.
    pub(in crate::launcher) names_metric: bool,
    /// While that is read from what the command prints.
    printing: Option<printing::Printing>,
    /// Whether the attached trainer takes the run's batch size.
    can_resize: bool,
    /// Whether it has another size than the command was given.
    is_size_ignored: bool,
}

/// Where rank 0 is in its loop.
#[derive(Clone, Copy)]
enum State {
    BetweenEpochs,
    /// Before or after the epoch's steps.
    InEpoch,
    InSteps(Steps),
    Over {
        was_mid_steps: bool,
    },
}

#[derive(Clone, Copy)]
struct Steps {
    next_edge: usize,
    last_edge: usize,
    is_aside: bool,
    /// Only an epoch's first loader is measured.
    is_measured: bool,
}

/// `None` if the answer comes later.
type Answer = Result<Option<Reply>, String>;

impl<'a> Conversation<'a> {
    pub fn new(run: &'a Run, size_source: SizeSource) -> Self {
        Conversation::with(Ranks::new(), run, size_source)
    }

    /// The conversation with a script whose ranks are connected already.
    pub(in crate::launcher) fn with(ranks: Ranks, run: &'a Run, size_source: SizeSource) -> Self {
        Conversation {
            ranks,
            ending: Ending::default(),
            is_probe: run.handle().with(|driver| Some(driver.record()?.is_probe)).flatten()
                == Some(true),
            run,
            size_source,
            resumed_at: (run.epochs_done(), run.steps_done()),
            granted: 0,
            state: State::BetweenEpochs,
            tally: Tally::new(),
            names_metric: false,
            printing: None,
            can_resize: false,
            is_size_ignored: false,
        }
    }

    pub fn token(&self) -> &str {
        &self.ranks.token
    }

    pub(in crate::launcher) fn ending(&self) -> &Ending {
        &self.ending
    }

    pub(in crate::launcher) fn is_probe(&self) -> bool {
        self.is_probe
    }

    pub(in crate::launcher) fn has_peers(&self) -> bool {
        !self.ranks.peers.is_empty()
    }

    pub(in crate::launcher) fn has_connected(&self) -> bool {
        self.ranks.has_leader()
    }

    pub(in crate::launcher) fn into_ranks(self) -> Ranks {
        self.ranks
    }

    pub fn is_mid_steps(&self) -> bool {
        matches!(self.state, State::InSteps(_) | State::Over { was_mid_steps: true })
    }

    fn steps(&self) -> Option<Steps> {
        if let State::InSteps(steps) = self.state { Some(steps) } else { None }
    }

    fn close(&mut self) {
        self.state = State::Over { was_mid_steps: self.is_mid_steps() };
    }

    pub fn join(&mut self, id: u64, stream: UnixStream) {
        if let Ok(peer) = users::peer(&stream) {
            self.active(|driver| driver.expect_process(peer.pid.cast_unsigned()));
        }
        self.ranks.join(id, stream);
    }

    pub fn leave(&mut self, id: u64) {
        if self.ranks.leave(id) {
            self.ending.has_leader_left = true;
            self.keep_open_steps();
            if self.granted > 0 {
                self.close();
            }
            self.active(Driver::restore_limit);
            self.answer_the_waiting();
        }
    }

    pub fn hear(&mut self, id: u64, line: Result<Line, String>) {
        let Some(peer) = self.ranks.peers.get_mut(&id) else { return };
        let role = peer.role;
        let request = line.map(|line| {
            peer.line_id = line.id;
            line.request
        });
        let greeting = match &request {
            Ok(Request::Hello { token, rank, attached, .. }) if token == self.token() => {
                Some((*rank, *attached)).filter(|_| role == Role::Stranger)
            }
            _ => None,
        };
        if greeting.is_some_and(|(rank, is_attached)| !is_attached && self.ranks.has_trained(rank))
            && !self.is_vacated()
        {
            return self.detach("the command has started a second training process for one rank, and only the first is tuned");
        }
        let may_leave =
            role == Role::Rank(0) && request.as_ref().is_ok_and(Request::may_end_a_trial);
        let answer = request.and_then(|request| self.answer(id, role, request));
        // A script that knows nothing of leanburn would go on to save a model that is not to be kept.
        let leave = may_leave && self.ending.is_attached && self.is_rejected();
        let Some(peer) = self.ranks.peers.get_mut(&id) else { return };
        match answer {
            Ok(answer) => answer.into_iter().for_each(|answer| peer.tell(&answer, leave)),
            Err(cause) if self.ending.is_attached && role == Role::Rank(0) => self.detach(&cause),
            Err(cause) => {
                peer.dismiss(&cause);
                self.leave(id);
                // Neither a stranger nor a training that never asked for leanburn can fail the run.
                match greeting {
                    Some((_, true)) => {}
                    None if role == Role::Stranger => self.run.events().warn(Warning::new(
                        WarningKind::RefusedConnection,
                        format!("a connection was refused: {cause}."),
                    )),
                    None if self.ending.is_attached => {}
                    _ => _ = self.ending.fault.get_or_insert(cause),
                }
            }
        }
        self.answer_the_waiting();
    }

    /// Ends the run here, and leaves all ranks to train on by themselves.
    fn detach(&mut self, cause: &str) {
        self.keep_open_steps();
        self.ranks.dismiss_all(cause);
        self.ending.has_leader_left |= self.ranks.has_leader();
        self.ranks.peers.clear();
        if self.run.outcome().is_none() {
            self.ending.is_detached = true;
            self.active(Driver::abandon);
        }
        self.active(Driver::restore_limit);
    }

    /// Every request comes through here.
    fn answer(&mut self, id: u64, role: Role, request: Request) -> Answer {
        if let (Role::Rank(rank), Request::Epoch { .. }) = (role, &request) {
            self.ranks.begin_training(rank);
        }
        match (role, request) {
            (
                Role::Stranger,
                Request::Hello { protocol, token, rank, ranks, attached, resizes },
            ) => {
                self.can_resize |=
                    resizes && rank == 0 && !self.ending.is_attached && token == self.token();
                return self.greet(id, protocol, &token, (rank, ranks), attached);
            }
            (Role::Stranger, _) | (_, Request::Hello { .. }) => {
                return Err("hello must be a connection's first line, and no other".into());
            }
            (Role::Rank(0), Request::Bye) => {
                self.ending.has_said_bye = true;
                if self.ending.is_attached && self.ending.failure.is_none() {
                    self.finish_output();
                }
            }
            (Role::Rank(0), Request::Detach) => {
                self.detach("rank 0 has stopped waiting for the launcher")
            }
            (_, Request::Ping | Request::Bye | Request::Detach) => {}
            (_, Request::Failure { out_of_memory, in_steps, may_recover, interrupted }) => {
                self.ending.failure =
                    self.ending.failure.max((!may_recover).then_some(Failure::Error));
                if out_of_memory {
                    *self.ending.out_of_memory.get_or_insert(in_steps) |= in_steps;
                } else if interrupted {
                    self.ending.failure = Some(Failure::Interrupt);
                    self.active(Driver::cancel);
                }
            }
            (_, Request::Usage) => {
                let (usage, limit) =
                    (self.run.usage(), self.active(|driver| driver.device().limit).flatten());
                return Ok(Some(Reply::Usage {
                    time_s: usage.time.0,
                    energy_j: usage.energy.map(|energy| energy.0),
                    power_limit_w: limit.map(|limit| limit.0),
                }));
            }
            (Role::Rank(0), Request::Nodes(news)) => {
                self.active(|driver| driver.hear(&news));
                return self.answer(id, role, Request::NodesLimit { not_set: news.not_set > 0.0 });
            }
            (Role::Rank(0), Request::NodesLimit { not_set }) => {
                let limit = self.active(|driver| driver.limit_for_nodes(not_set));
                return Ok(Some(Reply::Limit { limit_w: limit.flatten().map(|limit| limit.0) }));
            }
            (_, Request::Log { name, value, step }) => {
                let step = self.position(step).step;
                self.active(|driver| driver.log(&name, value.unwrap_or(f64::NAN), step));
            }
            (Role::Rank(0), Request::Describe(told)) => {
                match self.describe(told) {
                    Err(doubt) if self.ending.is_attached => {
                        self.ending.fault = Some(doubt);
                        self.ending.cut(CutOff::Rejected);
                    }
                    described => described?,
                }
                return Ok(self
                    .ending
                    .cut_off
                    .is_none()
                    .then(|| Reply::Goal { goal: self.settings().goal }));
            }
            (Role::Rank(0), Request::Activity { was, saves }) => {
                self.active(|driver| driver.note_activity(was));
                if let Some(steps) = self.steps().filter(|steps| saves && steps.is_aside) {
                    self.judge_at(steps.last_edge);
                }
            }
            (Role::Rank(0), Request::Conclude) if !self.is_probe => {
                self.finish_output();
                self.active(Driver::conclude);
            }
            (Role::Rank(0), Request::Leave) if self.is_rejected() => {
                self.ending.cut(CutOff::Rejected);
                return Ok(None);
            }
            (Role::Rank(0), request) if self.is_probe => return Ok(self.probe(&request)),
            (Role::Rank(rank), Request::NextRun(next)) => {
                if rank == 0 {
                    self.ending.next_run = Some(next);
                    self.keep_open_steps();
                    self.close();
                    self.ranks.end_run(self.end());
                }
                self.ranks.await_next_run(id);
                return Ok(None);
            }
            (Role::Rank(0), request) => {
                let goes_on = matches!(
                    request,
                    Request::Steps { .. } | Request::Epoch { .. } | Request::Report { .. }
                );
                self.ending.out_of_memory.take_if(|_| goes_on && self.ending.failure.is_none());
                return self.lead(request).map(Some);
            }
            (Role::Rank(_), Request::Epoch { .. }) => {
                self.ranks.await_epoch(id);
                return Ok(None);
            }
            (Role::Rank(_), _) => {
                return Err(
                    "only rank 0 tells of steps and metrics. The others only ask for each epoch"
                        .into(),
                );
            }
            (Role::Bystander, _) => {
                return Err(
                    "another process has connected with this rank. Give each its own RANK".into()
                );
            }
        }
        Ok(Some(Reply::DONE))
    }

    fn is_rejected(&self) -> bool {
        self.active(|driver| driver.is_rejected()) == Some(true)
    }

    fn cut_off_if_rejected(&mut self) {
        if self.is_rejected() {
            self.ending.cut(CutOff::Rejected);
        }
    }

    fn micro_batch_size(&self) -> Option<usize> {
        self.active(Driver::micro_batch_size).flatten()
    }

    /// The answer to `epoch` when there is none.
    fn end(&self) -> Reply {
        let outcome = self.run.outcome().map(|outcome| outcome.name());
        Reply::Epoch { epoch: None, outcome, keep_model: Some(self.run.keep_model()) }
    }

    fn answer_the_waiting(&mut self) {
        let end = (matches!(self.state, State::Over { .. }) || self.run.outcome().is_some())
            .then(|| self.end());
        self.ranks.answer_the_waiting(self.granted, end.as_ref());
    }

    fn active<T>(&self, work: impl FnOnce(&mut Driver) -> T) -> Option<T> {
        self.run.handle().with(work)
    }
}

fn position(step: u32, batch_size: usize) -> Position {
    Position { step: step as usize, samples: (step as usize).saturating_mul(batch_size), work: 0 }
}
