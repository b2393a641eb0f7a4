//! A stored run, as a policy sees it under today's cost model.

use crate::data::record::{Outcome, RunRecord};
use crate::decide::cost::CostModel;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Running,
    Reached,
    /// Stopped early, so it needs more epochs than it ran.
    Stopped,
    /// Ran out of epochs or diverged.
    Missed,
}

#[derive(Clone, Debug)]
pub struct Trial {
    pub batch_size: usize,
    pub recurrence: u64,
    pub verdict: Verdict,
    pub cost: f64,
}

impl Trial {
    /// `None` for a run that says nothing of its batch size: a crash, a kill or a failed meter.
    pub fn of(run: &RunRecord, cost_model: CostModel) -> Option<Trial> {
        let verdict = match run.outcome {
            _ if !run.is_sound || run.is_probe => return None,
            None => Verdict::Running,
            Some(Outcome::Reached) => Verdict::Reached,
            Some(Outcome::StoppedEarly) => Verdict::Stopped,
            Some(Outcome::OutOfEpochs | Outcome::Diverged) => Verdict::Missed,
            Some(_) => return None,
        };
        let cost = if verdict == Verdict::Running { 0.0 } else { cost_model.of(run.usage)? };
        Some(Trial { batch_size: run.batch_size, recurrence: run.recurrence, verdict, cost })
    }

    pub fn reached(&self) -> bool {
        self.verdict == Verdict::Reached
    }
}
