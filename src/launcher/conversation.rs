//! Answers the processes of one launched command.
//!
//! Rank 0 drives the run, as a Rust loop would. The other ranks move in step with it through their
//! own collectives, and ask only whether there is another epoch. No rank waits here for one that may
//! be waiting for it there.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use super::protocol::{Request, VERSION};
use crate::history::new_id;
use crate::tuner::data_wait::DataWait;
use crate::tuner::driver::{Driver, NO_EDGE};
use crate::tuner::run::Run;
use crate::tuning::training::Admission;
use crate::types::reading::Position;
use crate::types::warning::{Warning, WarningKind};

#[doc(hidden)]
pub struct Conversation<'a> {
    pub token: String,
    /// The first fault of the command's own.
    pub fault: Option<String>,
    /// If memory ran out, whether that was in a training step.
    pub out_of_memory: Option<bool>,
    /// Whether the script has told of an error that ends it.
    pub has_failed: bool,
    pub is_probe: bool,
    /// The probe is measured, and the script is left waiting to be ended.
    pub has_probed: bool,
    run: &'a Run,
    has_batch_size: bool,
    peers: BTreeMap<u64, Peer>,
    ranks_seen: BTreeSet<u16>,
    ranks: u16,
    /// The latest epoch that rank 0 has been given.
    granted: usize,
    is_over: bool,
    steps: Option<Steps>,
}

struct Peer {
    stream: UnixStream,
    /// `None` until its hello.
    rank: Option<u16>,
    /// The epochs that it has asked for, and whether it waits for the last.
    asked: usize,
    is_waiting: bool,
}

struct Steps {
    next_edge: usize,
    last_edge: usize,
    is_aside: bool,
    /// `None` for a second loader in one epoch, which is not measured.
    wait: Option<DataWait>,
}

/// `None` if the answer comes later.
type Answer = Result<Option<Value>, String>;

impl<'a> Conversation<'a> {
    pub fn new(run: &'a Run, has_batch_size: bool) -> Self {
        Conversation {
            token: new_id(),
            fault: None,
            out_of_memory: None,
            has_failed: false,
            is_probe: run.handle().with(|driver| driver.machine.probe().is_some()) == Some(true),
            has_probed: false,
            run,
            has_batch_size,
            peers: BTreeMap::new(),
            ranks_seen: BTreeSet::new(),
            ranks: 1,
            granted: 0,
            is_over: false,
            steps: None,
        }
    }

    pub fn has_begun(&self) -> bool {
        self.ranks_seen.contains(&0)
    }

    pub fn is_mid_steps(&self) -> bool {
        self.steps.is_some()
    }

    pub fn has_peers(&self) -> bool {
        !self.peers.is_empty()
    }

    pub fn join(&mut self, id: u64, stream: UnixStream) {
        self.peers.insert(id, Peer { stream, rank: None, asked: 0, is_waiting: false });
    }

    pub fn leave(&mut self, id: u64) {
        if self.peers.remove(&id).is_some_and(|peer| peer.rank == Some(0)) {
            self.is_over = true;
            self.active(|driver| driver.monitor.restore_limit());
            self.answer_the_waiting();
        }
    }

    pub fn hear(&mut self, id: u64, request: Result<Request, String>) {
        let Some(rank) = self.peers.get(&id).map(|peer| peer.rank) else { return };
        let is_ours = rank.is_some()
            || matches!(&request, Ok(Request::Hello { token, .. }) if *token == self.token);
        let answer = request.and_then(|request| self.answer(id, rank, request));
        let Some(peer) = self.peers.get_mut(&id) else { return };
        match answer {
            Ok(answer) => answer.iter().for_each(|answer| peer.tell(answer)),
            Err(cause) => {
                peer.dismiss(&cause);
                self.leave(id);
                // A stranger cannot fail the run.
                if is_ours {
                    self.fault.get_or_insert(cause);
                } else {
                    self.run.events().warn(Warning::new(
                        WarningKind::RefusedConnection,
                        format!("a connection was refused: {cause}."),
                    ));
                }
            }
        }
        self.answer_the_waiting();
    }

    /// Tells what the command has left behind that it is not to train on.
    pub fn end(&mut self) {
        self.peers.values_mut().for_each(|peer| peer.dismiss("the launched command has ended"));
    }

    fn answer(&mut self, id: u64, rank: Option<u16>, request: Request) -> Answer {
        match (rank, request) {
            (None, Request::Hello { protocol, token, rank, ranks }) => {
                self.greet(id, protocol, &token, rank, ranks)
            }
            (None, _) | (_, Request::Hello { .. }) => {
                Err("hello must be a connection's first line, and no other".into())
            }
            (_, Request::Failure { out_of_memory, in_steps, may_recover }) => {
                self.has_failed |= !may_recover;
                if out_of_memory {
                    *self.out_of_memory.get_or_insert(in_steps) |= in_steps;
                }
                Ok(Some(json!({})))
            }
            (Some(0), request) if self.is_probe => Ok(self.probe(&request)),
            (Some(0), request) => {
                if !self.has_failed
                    && matches!(
                        request,
                        Request::Steps { .. } | Request::Epoch | Request::Report { .. }
                    )
                {
                    self.out_of_memory = None;
                }
                self.lead(request).map(Some)
            }
            (_, Request::Epoch) => {
                self.peers
                    .entry(id)
                    .and_modify(|peer| (peer.asked, peer.is_waiting) = (peer.asked + 1, true));
                Ok(None)
            }
            _ => {
                Err("only rank 0 tells of steps and metrics. The others only ask for each epoch"
                    .into())
            }
        }
    }

    fn greet(&mut self, id: u64, protocol: u64, token: &str, rank: u16, ranks: u16) -> Answer {
        if token != self.token {
            return Err("the token is not this run's. Connect from the launched command".into());
        }
        if protocol != VERSION {
            return Err(format!(
                "the script speaks protocol {protocol}, and this leanburn speaks {VERSION}. Use \
                 the launcher's own Python module, or upgrade leanburn"
            ));
        }
        if rank >= ranks || !self.ranks_seen.insert(rank) {
            return Err(format!(
                "rank {rank} of {ranks} is out of range, or has connected before. Connect once in \
                 each rank, and leave restarts to the launcher"
            ));
        }
        self.ranks = ranks;
        self.active(|driver| driver.tell(|run, _| run.set_ranks(ranks.into())));
        self.peers.entry(id).and_modify(|peer| peer.rank = Some(rank));
        Ok(Some(json!({
            "protocol": VERSION,
            "run": self.run.number(),
            "batch_size": self.has_batch_size.then(|| self.run.batch_size()),
            "learning_rate_factor": self.run.learning_rate(1.0),
            "seed": self.run.seed(),
            "max_epochs": self.run.max_epochs(),
        })))
    }

    fn lead(&mut self, request: Request) -> Result<Value, String> {
        let refused = |error: crate::Error| error.to_string().trim_end_matches('.').to_owned();
        let next_edge = match (request, self.steps.take()) {
            (Request::Epoch, None) => {
                let epoch = self.active(Driver::next_epoch).transpose().map_err(refused)?.flatten();
                (self.granted, self.is_over) = (epoch.unwrap_or(self.granted), epoch.is_none());
                return Ok(
                    json!({ "epoch": epoch, "outcome": self.run.outcome().map(|outcome| outcome.name()), "keep_model": self.run.keep_model() }),
                );
            }
            (Request::Report { metric, infinite }, None)
                if self.granted > self.run.epochs_done() =>
            {
                let metric = metric.unwrap_or(if infinite { f64::INFINITY } else { f64::NAN });
                self.active(|run| run.end_epoch(Some(metric))).transpose().map_err(refused)?;
                return Ok(json!({}));
            }
            (Request::Steps { steps, gpus }, None) if self.granted > self.run.epochs_done() => {
                let admission = self.active(|run| {
                    run.monitor.confirm_use(usize::from(gpus), usize::from(self.ranks));
                    (run.begin_steps(Some(steps as usize), None), run.next_edge)
                });
                let (next_edge, wait) = match admission {
                    Some((Admission::Measure, edge)) => (edge, Some(DataWait::new())),
                    _ => (NO_EDGE, None),
                };
                self.steps
                    .insert(Steps { next_edge, last_edge: 0, is_aside: false, wait })
                    .next_edge
            }
            (Request::Edge { step, work }, Some(steps)) if step as usize == steps.next_edge => {
                let next_edge = self
                    .active(|run| run.edge(Position { work, ..self.position(step) }))
                    .unwrap_or(NO_EDGE);
                self.steps.insert(Steps { next_edge, last_edge: step as usize, ..steps }).next_edge
            }
            (Request::StepsEnd { step, exhausted, first_fetch_s, mean_fetch_s }, Some(steps))
                if (steps.last_edge..=steps.next_edge).contains(&(step as usize)) =>
            {
                if let Some(wait) = steps.wait {
                    let wait = wait.with_fetches(first_fetch_s, mean_fetch_s, step as usize);
                    self.active(|run| run.end_steps(self.position(step), exhausted, &wait));
                }
                return Ok(json!({}));
            }
            (Request::BeginAside { step }, Some(steps))
                if (steps.last_edge..=steps.next_edge).contains(&(step as usize)) =>
            {
                let is_aside = steps.is_aside
                    || self.active(|run| run.begin_aside(step as usize)) == Some(true);
                self.steps.insert(Steps { is_aside, last_edge: step as usize, ..steps }).next_edge
            }
            (Request::EndAside, Some(steps)) => {
                if steps.is_aside {
                    self.active(Driver::end_aside);
                }
                self.steps.insert(Steps { is_aside: false, ..steps }).next_edge
            }
            (request, _) => {
                return Err(format!(
                    "{request:?} is out of turn. An epoch goes: epoch, steps, an edge at each \
                     next_edge, steps_end, and at most one report"
                ));
            }
        };
        Ok(json!({ "next_edge": Some(next_edge).filter(|&edge| edge != NO_EDGE) }))
    }

    /// A probe has one epoch, and gets no answer once its steps are measured.
    fn probe(&mut self, request: &Request) -> Option<Value> {
        let next_edge = match *request {
            Request::Epoch if self.granted == 0 => {
                self.granted = 1;
                return Some(json!({ "epoch": 1, "outcome": null }));
            }
            Request::Steps { steps, .. } => self
                .active(|driver| {
                    driver.machine.probe()?.record.samples = Some(self.position(steps).samples);
                    Some(driver.next_edge)
                })
                .flatten(),
            Request::Edge { step, .. } => self.active(|driver| driver.edge(self.position(step))),
            Request::BeginAside { .. } | Request::EndAside => {
                self.active(|driver| driver.next_edge)
            }
            // An error has left the loop, and the script's end tells which.
            Request::StepsEnd { exhausted: false, .. } => return Some(json!({})),
            _ => None,
        };
        self.has_probed = next_edge.is_none_or(|edge| edge == NO_EDGE);
        (!self.has_probed).then(|| json!({ "next_edge": next_edge }))
    }

    fn answer_the_waiting(&mut self) {
        let (outcome, keep_model) =
            (self.run.outcome().map(|outcome| outcome.name()), self.run.keep_model());
        for peer in self.peers.values_mut().filter(|peer| peer.is_waiting) {
            let epoch = Some(peer.asked).filter(|&asked| asked <= self.granted);
            if epoch.is_some() || self.is_over || outcome.is_some() {
                peer.is_waiting = false;
                peer.tell(
                    &json!({ "epoch": epoch, "outcome": outcome.filter(|_| epoch.is_none()), "keep_model": keep_model }),
                );
            }
        }
    }

    fn position(&self, step: u32) -> Position {
        Position {
            step: step as usize,
            samples: (step as usize).saturating_mul(self.run.batch_size()),
            work: 0,
        }
    }

    fn active<T>(&self, work: impl FnOnce(&mut Driver) -> T) -> Option<T> {
        self.run.handle().with(work)
    }
}

impl Peer {
    fn tell(&mut self, answer: &Value) {
        if self.stream.write_all(format!("{answer}\n").as_bytes()).is_err() {
            // Its reader then tells that it has left.
            let _ = self.stream.shutdown(Shutdown::Both);
        }
    }

    fn dismiss(&mut self, cause: &str) {
        self.tell(&json!({ "error": cause }));
        let _ = self.stream.shutdown(Shutdown::Write);
    }
}
