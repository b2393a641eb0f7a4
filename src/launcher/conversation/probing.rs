//! Answers a script whose run is a probe.

use serde_json::{Value, json};

use super::{Conversation, position};
use crate::launcher::protocol::Request;
use crate::tuner::driver::NO_EDGE;

impl Conversation<'_> {
    /// A probe has one epoch, and gets no answer once its steps are measured.
    pub(super) fn probe(&mut self, request: &Request) -> Option<Value> {
        let batch_size = self.run.batch_size();
        let next_edge = match *request {
            Request::Epoch { .. } if self.granted == 0 => {
                self.granted = 1;
                return Some(json!({ "epoch": 1, "outcome": null }));
            }
            Request::Steps { steps, .. } => self.active(|driver| {
                steps
                    .into_iter()
                    .for_each(|steps| driver.size_probe(position(steps, batch_size).samples));
                driver.next_edge()
            }),
            Request::Setting(_) | Request::MicroBatchSize { .. } => return Some(json!({})),
            Request::Edge { step, .. } => {
                self.active(|driver| driver.edge(position(step, batch_size)))
            }
            Request::BeginAside { .. } | Request::EndAside { .. } => {
                self.active(|driver| driver.next_edge())
            }
            // An error has left the loop, and the script's end tells which.
            Request::StepsEnd { exhausted: false, .. } => return Some(json!({})),
            _ => None,
        };
        self.ending.has_probed = next_edge.is_none_or(|edge| edge == NO_EDGE);
        (!self.ending.has_probed).then(|| json!({ "next_edge": next_edge }))
    }
}
