//! Answers a script whose run is a probe.

use super::{Conversation, position};
use crate::launcher::ending::CutOff;
use crate::launcher::protocol::Request;
use crate::launcher::reply::Reply;
use crate::tuner::driver::NO_EDGE;

impl Conversation<'_> {
    /// A probe has one epoch, and gets no answer once its steps are measured.
    pub(super) fn probe(&mut self, request: &Request) -> Option<Reply> {
        let batch_size = self.run.batch_size();
        let next_edge = match *request {
            Request::Epoch { .. } if self.granted == 0 => {
                self.granted = 1;
                return Some(Reply::epoch(Some(1)));
            }
            Request::Steps { steps, .. } => self.active(|driver| {
                steps
                    .into_iter()
                    .for_each(|steps| driver.size_probe(position(steps, batch_size).samples));
                driver.next_edge()
            }),
            Request::Setting(_) | Request::MicroBatchSize { .. } => return Some(Reply::DONE),
            Request::Edge { step, .. } => {
                self.active(|driver| driver.edge(position(step, batch_size)))
            }
            Request::BeginAside { .. } | Request::EndAside { .. } => {
                self.active(|driver| driver.next_edge())
            }
            // An error has left the loop, and the script's end tells which.
            Request::StepsEnd { exhausted: false, .. } => return Some(Reply::DONE),
            _ => None,
        };
        if next_edge.is_none_or(|edge| edge == NO_EDGE) {
            self.ending.cut(CutOff::Probed);
            return None;
        }
        Some(Reply::Edge { next_edge, values: None, given_up: false })
    }
}
