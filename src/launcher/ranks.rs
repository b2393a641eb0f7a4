//! The connections of one launched command, which may outlast a run.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use super::protocol::VERSION;
use super::reply::{Line, Reply};
use crate::history::new_id;

pub struct Ranks {
    pub token: String,
    pub count: u16,
    /// Whether the process that waits for the next run is one that leanburn has attached itself to.
    pub is_next_attached: bool,
    pub peers: BTreeMap<u64, Peer>,
    seen: BTreeSet<u16>,
    /// Those that have asked for an epoch. Until then, another process may take a rank over.
    training: BTreeSet<u16>,
    /// The answers to each `next_run` so far.
    next_runs: Vec<Reply>,
    /// The answer to `epoch` at the end of the run before this one, for a rank that is behind.
    last_end: Reply,
}

pub struct Peer {
    stream: UnixStream,
    pub role: Role,
    /// The epochs of this run that it has asked for.
    epochs: usize,
    next_runs: usize,
    /// With the id of the line that asked for it.
    waits_for: Option<(Awaited, Option<u64>)>,
    /// That of its latest line.
    pub line_id: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It has not said hello.
    Stranger,
    Rank(u16),
    /// Its rank has been taken over, as a parent's is by the process that it starts to train.
    Bystander,
}

#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    Epoch,
    NextRun,
}

impl Ranks {
    pub fn new() -> Ranks {
        let (peers, seen, training, next_runs) = Default::default();
        Ranks {
            token: new_id(),
            count: 1,
            is_next_attached: false,
            peers,
            seen,
            training,
            next_runs,
            last_end: Reply::epoch(None),
        }
    }

    pub fn has_leader(&self) -> bool {
        self.seen.contains(&0)
    }

    pub fn join(&mut self, id: u64, stream: UnixStream) {
        self.peers.insert(
            id,
            Peer {
                stream,
                role: Role::Stranger,
                epochs: 0,
                next_runs: 0,
                waits_for: None,
                line_id: None,
            },
        );
    }

    /// Returns whether it was rank 0.
    pub fn leave(&mut self, id: u64) -> bool {
        self.peers.remove(&id).is_some_and(|peer| peer.role == Role::Rank(0))
    }

    pub fn greet(
        &mut self,
        id: u64,
        protocol: u64,
        token: &str,
        (rank, ranks): (u16, u16),
    ) -> Result<(), String> {
        if token != self.token {
            return Err("the token is not this run's. Connect from the launched command".into());
        }
        if protocol != VERSION {
            return Err(format!(
                "the script speaks protocol {protocol}, and this leanburn speaks {VERSION}. Use \
                 the launcher's own Python module, or upgrade leanburn"
            ));
        }
        if rank >= ranks {
            return Err(format!(
                "rank {rank} of {ranks} is out of range. Check RANK and WORLD_SIZE"
            ));
        }
        self.seen.insert(rank);
        self.count = ranks;
        for (&other, peer) in &mut self.peers {
            if other == id {
                (peer.role, peer.next_runs) = (Role::Rank(rank), self.next_runs.len());
            } else if peer.role == Role::Rank(rank) {
                peer.role = Role::Bystander;
            }
        }
        Ok(())
    }

    /// Whether a process has trained as this rank already.
    pub fn has_trained(&self, rank: u16) -> bool {
        self.training.contains(&rank)
    }

    /// Whether a process is connected as this rank, or has trained as it.
    pub fn is_taken(&self, rank: u16) -> bool {
        self.has_trained(rank) || self.peers.values().any(|peer| peer.role == Role::Rank(rank))
    }

    /// Lets other processes train, as those of another run.
    pub fn forget_training(&mut self) {
        self.training.clear();
    }

    pub fn begin_training(&mut self, rank: u16) {
        self.training.insert(rank);
    }

    pub fn await_epoch(&mut self, id: u64) {
        self.peers.entry(id).and_modify(|peer| {
            (peer.epochs, peer.waits_for) = (peer.epochs + 1, Some((Awaited::Epoch, peer.line_id)))
        });
    }

    pub fn await_next_run(&mut self, id: u64) {
        self.peers
            .entry(id)
            .and_modify(|peer| peer.waits_for = Some((Awaited::NextRun, peer.line_id)));
        self.answer_the_waiting(0, None);
    }

    pub fn end_run(&mut self, end: Reply) {
        self.last_end = end;
    }

    pub fn answer_next_run(&mut self, answer: Reply) {
        self.next_runs.push(answer);
        self.answer_the_waiting(0, None);
    }

    /// Rank 0 has been `granted` this many epochs. `end` is given once there will be no more.
    pub fn answer_the_waiting(&mut self, granted: usize, end: Option<&Reply>) {
        for peer in self.peers.values_mut() {
            let (awaited, id) = peer.waits_for.unzip();
            let answer = match (awaited, self.next_runs.get(peer.next_runs)) {
                (Some(Awaited::NextRun), Some(answer)) => {
                    (peer.epochs, peer.next_runs) = (0, peer.next_runs + 1);
                    Some(answer.clone())
                }
                (Some(Awaited::Epoch), Some(_)) => Some(self.last_end.clone()),
                (Some(Awaited::Epoch), None) if peer.epochs <= granted => {
                    Some(Reply::epoch(Some(peer.epochs)))
                }
                (Some(Awaited::Epoch), None) => end.cloned(),
                _ => None,
            };
            if let Some(answer) = answer {
                peer.waits_for = None;
                peer.send(Line { reply: &answer, id: id.flatten(), leave: false });
            }
        }
    }

    /// Closes every connection. A script that is still running trains on by itself.
    pub fn dismiss_all(&mut self, cause: &str) {
        self.peers.values_mut().for_each(|peer| peer.dismiss(cause));
    }
}

impl Peer {
    /// Answers its latest line.
    pub fn tell(&mut self, reply: &Reply, leave: bool) {
        self.send(Line { reply, id: self.line_id, leave });
    }

    fn send(&mut self, line: Line) {
        let text = serde_json::to_string(&line).map_err(std::io::Error::from);
        if text.and_then(|text| self.stream.write_all((text + "\n").as_bytes())).is_err() {
            // Its reader then tells that it has left.
            let _ = self.stream.shutdown(Shutdown::Both);
        }
    }

    pub fn dismiss(&mut self, cause: &str) {
        self.send(Line { reply: &Reply::Error { error: cause.into() }, id: None, leave: false });
        let _ = self.stream.shutdown(Shutdown::Write);
    }
}
