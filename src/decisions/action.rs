//! What the state machine asks its driver to do.

use std::collections::VecDeque;

use crate::types::event::Event;
use crate::types::record::Update;
use crate::types::units::Watts;
use crate::types::warning::Notice;

#[derive(Debug)]
pub enum Action {
    /// Put this limit in force, if there is one, and answer with `Recurrence::applied`.
    SetLimit(Option<Watts>),
    /// Put back the limit found, and wait for a driver that is away.
    Restore,
    /// Put back the limit found, and never change it again.
    GiveUpControl,
    /// Tell of the next edge when this many steps are done. It replaces the last such action.
    NextEdge(Option<Edge>),
    Warn(Notice),
    Announce(Event),
    Save(Box<Update>),
    /// Leave the resumed run in the history as one that can be resumed again.
    GiveBack,
}

/// A step at which the driver waits for the device and takes a reading.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    pub step: usize,
    /// The steps up to it are profiled: keep the host quiet, and watch for a disturbance.
    pub ends_profile: bool,
}

impl Edge {
    pub fn at(step: usize) -> Option<Edge> {
        Some(Edge { step, ends_profile: false })
    }
}

pub type Actions = VecDeque<Action>;
