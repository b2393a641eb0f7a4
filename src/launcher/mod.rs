//! Runs another program as the training closure, so that any script gets the same tuner.

pub mod child;
pub mod conversation;
mod inbox;
mod leftovers;
#[doc(hidden)]
pub mod protocol;
mod ranks;
pub mod script;

use std::io;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use child::{ENDING_SIGNALS, Ended};
use conversation::Conversation;
use inbox::{Inbox, News};
use protocol::{NextRun, Request};
use ranks::{Ranks, Role};
use script::Script;
use serde_json::json;

use crate::types::error::{BoxError, Error, Result};
use crate::types::record::Outcome;
use crate::types::warning::{Warning, WarningKind};

use crate::tuner::run::Run;

/// After the command's end, its last lines get this long to arrive.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// How often a script that started this process is checked for life. Its forks may hold its socket open.
const PARENT_CHECK: Duration = Duration::from_millis(250);

pub struct Launcher {
    script: Script,
    inbox: Inbox,
    /// The first signal that asked for an end.
    cancelled_by: Option<i32>,
    last_token: Option<String>,
    parent: u32,
    /// A script that is running and has no run: one that has asked for another, or has yet to connect.
    waiting: Option<Waiting>,
}

struct Waiting {
    ranks: Ranks,
    child: Option<Child>,
    asked: Option<NextRun>,
    /// The batch size and seed of its last run.
    settings: (usize, u64),
}

/// What a script does once a model is done.
pub enum Sequel {
    Ends,
    /// With the batch size and seed that it has to keep, if any.
    TrainsAgain(Option<(usize, u64)>),
}

impl Launcher {
    pub fn open(script: Script) -> Result<Launcher> {
        // Its script would wait for ever for a rank 0.
        if let Some(rank @ 1..) =
            std::env::var("RANK").ok().and_then(|rank| rank.parse::<u32>().ok())
            && !script.command.is_empty()
        {
            return Err(Error::input(format!(
                "RANK is {rank}, as if the launcher were one of several ranks. Start it once, as \
                 in `leanburn run -- torchrun ...`, or unset RANK. On several nodes, call `leanburn.tune` in the script instead."
            )));
        }
        let inbox = Inbox::open().map_err(|error| {
            Error::storage(format!(
                "cannot make a socket for the script: {error}. Set TMPDIR to a folder that you \
                 can write to."
            ))
        })?;
        Ok(Launcher {
            script,
            inbox,
            cancelled_by: None,
            last_token: None,
            parent: parent_id(),
            waiting: None,
        })
    }

    /// For a script that is running already. Returns the socket and the token to give it.
    pub fn invite(&mut self) -> (PathBuf, String) {
        let waiting = self.waiting.insert(Waiting {
            ranks: Ranks::new(),
            child: None,
            asked: None,
            settings: (0, 0),
        });
        (self.inbox.socket(), waiting.ranks.token.clone())
    }

    /// A model is done, or `refusal` says why there is none. Waits for a script that is still running.
    pub fn sequel(&mut self, refusal: Option<String>) -> Result<Sequel, Ended> {
        let Some(mut waiting) = self.waiting.take() else { return Ok(Sequel::Ends) };
        let mut code = 0;
        loop {
            match waiting.asked.take() {
                Some(next) if next.new_model && refusal.is_none() => {
                    let is_bound = next.same_settings || self.script.has_placeholders();
                    let settings = is_bound.then_some(waiting.settings);
                    self.waiting = Some(Waiting { asked: Some(next), ..waiting });
                    return Ok(Sequel::TrainsAgain(settings));
                }
                Some(_) => {
                    waiting.ranks.answer_next_run(json!({ "run": null, "refusal": refusal }))
                }
                None => {}
            }
            match self.next_news(waiting.child.is_some()) {
                Some(News::Line(id, request)) => {
                    match (waiting.ranks.peers.get_mut(&id), request) {
                        (Some(peer), Ok(Request::NextRun(next))) => {
                            waiting.asked = Some(next).filter(|_| peer.role == Role::Rank(0));
                            waiting.ranks.await_next_run(id);
                        }
                        (Some(_), Ok(Request::Epoch { .. })) => {
                            waiting.ranks.await_epoch(id);
                            waiting.ranks.answer_the_waiting(
                                0,
                                Some(&json!({ "epoch": null, "outcome": null })),
                            );
                        }
                        (peer, _) => peer.into_iter().for_each(|peer| peer.tell(&json!({}))),
                    }
                }
                Some(News::Left(id)) if waiting.ranks.leave(id) && waiting.child.is_none() => break,
                Some(News::Signal(signal)) => {
                    match waiting.child.as_mut().map(|child| signal.pass_to(child)) {
                        Some(Ok(None)) => {}
                        Some(status) => {
                            code = status.ok().flatten().map_or(1, child::exit_code);
                            break;
                        }
                        None => break,
                    }
                }
                Some(_) => {}
                None => break,
            }
        }
        if code == 0 {
            Ok(Sequel::Ends)
        } else {
            Err(Ended { code, message: child::cause_of(code) })
        }
    }

    /// An error if a signal has asked for an end since the last run.
    pub fn check_cancelled(&mut self) -> Result<(), Ended> {
        // The lines of a script that is still running are for its next run.
        while self.waiting.is_none()
            && let Ok(news) = self.inbox.news.try_recv()
        {
            if let News::Signal(signal) = news
                && ENDING_SIGNALS.contains(&signal.number)
            {
                self.cancelled_by.get_or_insert(signal.number);
            }
        }
        self.cancelled_by.map_or(Ok(()), |signal| {
            let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
            Err(Ended { code: 128 + signal as u8, message: format!("cancelled by {name}.") })
        })
    }

    /// Attends the script until it ends or asks for another run, and returns the run's outcome if it has one by then.
    pub fn launch(&mut self, run: &Run) -> Result<Option<Outcome>, BoxError> {
        let handle = run.handle();
        let mut talk = Conversation::new(run, self.script.has_batch_size);
        let (mut child, mut code) = (None, 0);
        if let Some(waiting) = self.waiting.take() {
            (talk.ranks, child) = (waiting.ranks, waiting.child);
            if waiting.asked.is_some() {
                talk.ranks.answer_next_run(talk.settings());
            }
        } else {
            self.end_leftovers(run, talk.token());
            if self.check_cancelled().is_ok() {
                let spawned = self.script.command(run, &self.inbox, talk.token()).spawn();
                child = Some(
                    spawned.map_err(|error| Ended::unstarted(&self.script.command[0], &error))?,
                );
            }
        }
        let is_launched = !self.script.command.is_empty();
        if child.is_some() || !is_launched {
            let status = self.attend(child.as_mut(), &mut talk, run);
            handle.with(|driver| driver.monitor.restore_limit());
            code = status?.map_or(0, child::exit_code);
        }
        let has_connected = talk.ranks.has_leader();
        let mut ranks = std::mem::replace(&mut talk.ranks, Ranks::new());
        match talk.next_run {
            Some(next) => {
                self.waiting = Some(Waiting {
                    ranks,
                    child,
                    asked: Some(next),
                    settings: (run.batch_size(), run.seed()),
                })
            }
            None => ranks.dismiss_all(),
        }
        let is_last_run = talk.next_run.map_or(!is_launched, |next| next.same_settings);
        handle.with(|driver| driver.machine.is_last_run = is_last_run);
        // A scheduler signals every process of a task, and may have reached the script first.
        if child::PASSED_ON.contains(&(i32::from(code) - 128)) {
            self.cancelled_by.get_or_insert(i32::from(code) - 128);
        }
        if let Err(cancelled) = self.check_cancelled() {
            handle.with(|driver| {
                driver.tell(|run, _| run.cancel());
                driver.cut_short(Outcome::Abandoned);
            });
            return Err(cancelled.into());
        }
        if talk.has_probed {
            return Ok(None);
        }
        let (message, code) = match (talk.fault.take(), talk.out_of_memory) {
            (Some(fault), _) => (format!("the script was refused: {fault}."), code.max(1)),
            (_, Some(in_steps)) => {
                handle.with(|driver| driver.tell(|run, _| run.is_mid_steps = in_steps));
                (
                    "the script ran out of device memory. Use smaller batches.".to_owned(),
                    code.max(1),
                )
            }
            _ if code != 0 => (child::cause_of(code), code),
            // A pipe or a wrapper can hide the script's exit code.
            _ if talk.has_failed => ("the script failed. Its own output says why.".to_owned(), 1),
            _ if talk.is_mid_steps() => (
                "the command ended in the middle of the script's steps. If it starts the script \
                 in the background, have it wait."
                    .to_owned(),
                1,
            ),
            _ if talk.is_probe => {
                ("the script ended before its steps could be probed.".to_owned(), 1)
            }
            _ => {
                if !has_connected {
                    let message = "the script never connected, so it was measured and not tuned. \
                                   Call `leanburn.connect()` in it, as docs/launcher.md shows.";
                    run.events().warn(Warning::new(WarningKind::NeverConnected, message));
                }
                return Ok(run.outcome());
            }
        };
        Err(Ended { code, message }.into())
    }

    /// Returns the child's status, if there is a child and it has ended.
    fn attend(
        &mut self,
        mut child: Option<&mut Child>,
        talk: &mut Conversation,
        run: &Run,
    ) -> io::Result<Option<ExitStatus>> {
        let mut ended: Option<Instant> = None;
        while talk.next_run.is_none()
            && (child.is_some() || !(talk.has_leader_left || self.cancelled_by.is_some()))
        {
            let news = match ended {
                None => self.next_news(child.is_some()),
                Some(at) if !talk.ranks.peers.is_empty() => LAST_WORDS
                    .checked_sub(at.elapsed())
                    .and_then(|left| self.inbox.news.recv_timeout(left).ok()),
                Some(_) => None,
            };
            match news {
                None => return child.map(Child::wait).transpose(),
                Some(News::Joined(peer, stream)) => talk.join(peer, stream),
                Some(News::Line(peer, request)) => talk.hear(peer, request),
                Some(News::Left(peer)) => talk.leave(peer),
                Some(News::Signal(signal)) => {
                    if let Some(child) = &mut child {
                        ended = ended.or(signal.pass_to(child)?.map(|_| Instant::now()));
                    }
                    if ENDING_SIGNALS.contains(&signal.number) {
                        self.cancelled_by.get_or_insert(signal.number);
                        // At once, since SIGKILL may follow.
                        run.handle().with(|driver| driver.tell(|run, _| run.cancel()));
                    }
                }
            }
            if let Some(child) = child.as_mut().filter(|_| talk.has_probed) {
                leftovers::kill(talk.token());
                return child.kill().and_then(|()| child.wait()).map(Some);
            }
        }
        Ok(None)
    }

    /// `None` if the script that started this process has died.
    fn next_news(&self, has_child: bool) -> Option<News> {
        loop {
            match self.inbox.news.recv_timeout(PARENT_CHECK) {
                Err(RecvTimeoutError::Timeout) if has_child || parent_id() == self.parent => {}
                news => return news.ok(),
            }
        }
    }

    fn end_leftovers(&mut self, run: &Run, next_token: &str) {
        if let Some(left @ 1..) =
            self.last_token.replace(next_token.to_owned()).map(|token| leftovers::end(&token))
        {
            let message = format!(
                "the last run left processes behind, which could hold GPU memory, so they were \
                 ended ({left} in all). Have the script wait for what it starts."
            );
            run.events().warn(Warning::new(WarningKind::Leftovers, message));
        }
    }
}
