//! Holds a trial to its ceiling within its first epoch, before anything is known of what an epoch costs.

use crate::decisions::action::{Action, Actions, Edge};

/// The first look is after this many steps, and each later one after a quarter more.
const FIRST_LOOK: usize = 4;
/// Once this share of the ceiling is spent, the latest steps are taken to show the pace of the rest.
const TELLING_SHARE: f64 = 0.1;

pub struct Guard {
    ceiling: f64,
    /// The step and the cost at the last look.
    last: (usize, f64),
    /// The least cost of a step between two looks, since a pause or a trial of a setting may slow some.
    pace: f64,
    /// The edge that the profiler has asked for.
    wanted: Option<Edge>,
}

impl Guard {
    pub fn new(ceiling: f64) -> Guard {
        Guard { ceiling, last: (0, 0.0), pace: f64::INFINITY, wanted: None }
    }

    /// Whether the profiler expects the edge at this step.
    pub fn is_wanted(&self, step: usize) -> bool {
        self.wanted.is_some_and(|edge| edge.step <= step)
    }

    /// Whether the run would pass its ceiling by the end of `length` steps, or by the next look.
    pub fn is_passed(&mut self, step: usize, spent: f64, length: Option<usize>) -> bool {
        if step < self.next_look() {
            return false;
        }
        let is_telling = self.last.1 >= TELLING_SHARE * self.ceiling;
        self.pace = self.pace.min((spent - self.last.1) / (step - self.last.0) as f64);
        self.last = (step, spent);
        let end = length.filter(|_| is_telling).unwrap_or(self.next_look());
        // The rest of an epoch that is all but over costs less than starting again.
        let rest = end.min(length.unwrap_or(end)).saturating_sub(step) as f64 * self.pace;
        step > FIRST_LOOK
            && length.is_none_or(|length| step < length)
            && spent + rest > self.ceiling
    }

    /// Brings the next edge forward to the next look, unless a window is open.
    pub fn add_looks(&mut self, step: usize, actions: &mut Actions) {
        let asked = actions.iter().rev().find_map(|action| match action {
            Action::NextEdge(edge) => Some(*edge),
            _ => None,
        });
        self.wanted = asked.unwrap_or(self.wanted);
        let look = self.next_look().max(step + 1);
        let sooner = self.wanted.filter(|edge| edge.ends_profile || edge.step <= look);
        actions.push_back(Action::NextEdge(sooner.or(Edge::at(look))));
    }

    fn next_look(&self) -> usize {
        (self.last.0 + self.last.0.div_ceil(4)).max(FIRST_LOOK)
    }
}
