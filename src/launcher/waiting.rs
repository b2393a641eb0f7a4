//! Serves a script between its runs, and makes the job of its next model.

use std::net::Shutdown;
use std::process::Child;

use super::Launcher;
use super::child::{self, Ended};
use super::inbox::Message;
use super::protocol::{NextRun, Request};
use super::ranks::{Ranks, Role};
use super::reply::Reply;
use crate::types::job::Job;
use crate::types::options::Policy;

/// A script that is running and has no run, since it has asked for another.
pub(super) struct Waiting {
    pub ranks: Ranks,
    pub child: Option<Child>,
    pub asked: Option<NextRun>,
    /// The batch size and seed of its last run.
    pub settings: (usize, u64),
}

impl Launcher {
    /// Waits for a script that is still running after `job`'s model is done, or after `refusal` has
    /// said why there is none. Returns the job of its next model, if it trains another.
    pub fn next_job(&mut self, job: &Job, refusal: Option<String>) -> Result<Option<Job>, Ended> {
        let Some(mut waiting) = self.waiting.take() else { return Ok(None) };
        let mut end = None;
        loop {
            match waiting.asked.take() {
                Some(next) if next.new_model && self.cancelled_by.is_none() => {
                    let job = self.job_for(job.clone(), next, waiting.settings);
                    self.waiting = Some(Waiting { asked: Some(next), ..waiting });
                    return Ok(Some(job));
                }
                Some(_) => waiting
                    .ranks
                    .answer_next_run(Reply::NoRun { run: (), refusal: refusal.clone() }),
                None => {}
            }
            match self.next_message() {
                Some(Message::Line(id, line)) => {
                    let Some(peer) = waiting.ranks.peers.get_mut(&id) else { continue };
                    peer.line_id = line.as_ref().ok().and_then(|line| line.id);
                    match line.map(|line| line.request) {
                        Ok(Request::NextRun(next)) => {
                            waiting.asked = Some(next).filter(|_| peer.role == Role::Rank(0));
                            waiting.ranks.await_next_run(id);
                        }
                        Ok(Request::Epoch { .. }) => {
                            waiting.ranks.await_epoch(id);
                            waiting.ranks.answer_the_waiting(0, Some(&Reply::epoch(None)));
                        }
                        _ => peer.tell(&Reply::DONE, false),
                    }
                }
                Some(Message::Joined(_, stream)) => drop(stream.shutdown(Shutdown::Both)),
                Some(Message::Left(id)) if waiting.ranks.leave(id) && waiting.child.is_none() => {
                    break;
                }
                Some(Message::Signal(signal)) => {
                    self.note_signal(signal.number);
                    if let Some(status) =
                        waiting.child.as_mut().and_then(|child| signal.pass_to(child).transpose())
                    {
                        end = Some(status);
                        break;
                    }
                }
                Some(Message::Left(_) | Message::Printed | Message::Quiet) => {}
                None => break,
            }
        }
        let status = end.map(Result::ok);
        match status.map_or(0, |status| status.map_or(1, child::exit_code)) {
            0 => Ok(None),
            code => {
                Err(Ended::with_code(code, child::cause_of(code)).with_signal_of(status.flatten()))
            }
        }
    }

    /// `job` as it is for another model of a script that has had the batch size and seed in `last`.
    fn job_for(&self, mut job: Job, next: NextRun, last: (usize, u64)) -> Job {
        let own = next.batch_size.map(|size| size.get() as usize);
        job.micro_batch_size = job
            .micro_batch_size
            .map(|size| next.micro_batch_size.map_or(size, |own| own.get() as usize));
        match own.filter(|&size| self.script.has_batch_size && size != last.0) {
            Some(size) => Job {
                start: Some(size),
                batch_sizes: None,
                repeat: None,
                policy: Policy::Fixed,
                ..job
            },
            None if next.same_settings || self.script.has_placeholders() => {
                Job { repeat: Some(last), ..job }
            }
            None => job,
        }
    }
}
