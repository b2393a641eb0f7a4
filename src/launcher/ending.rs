//! How a script's run has ended, from what the script has said and from its exit code.

use super::child::{self, Ended};
use super::protocol::NextRun;

/// What the script has said and done that bears on that.
#[derive(Default)]
pub struct Ending {
    /// Rank 0 has ended the run, and waits for another.
    pub next_run: Option<NextRun>,
    pub has_leader_left: bool,
    pub has_said_bye: bool,
    /// The run is that of a training which leanburn has attached itself to.
    pub is_attached: bool,
    /// The script trains on without the launcher, so only its exit code tells how that went.
    pub is_detached: bool,
    /// The first fault of the command's own.
    pub fault: Option<String>,
    /// If memory ran out, whether that was in a training step.
    pub out_of_memory: Option<bool>,
    pub failure: Option<Failure>,
    pub cut_off: Option<CutOff>,
}

/// An error that ends the script, which it has told of. The later one counts over the earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    Error,
    Interrupt,
}

/// Why the script is left waiting, to be killed. A later one counts over an earlier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CutOff {
    /// It has not trained yet, and is to be launched again for this run.
    Restart,
    /// Its model is not to be kept, so it must not save or publish that.
    Rejected,
    Probed,
}

/// What the launcher has seen for itself.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub code: u8,
    /// The script that started the launcher is gone without a word.
    pub has_died: bool,
    pub is_mid_steps: bool,
    pub is_probe: bool,
}

pub enum Verdict {
    Probed,
    Detached,
    Rejected,
    Finished,
    /// With whether that was in a training step.
    OutOfMemory(Ended, bool),
    Interrupted(Ended),
    Died(Ended),
    Failed(Ended),
}

impl Ending {
    pub fn cut(&mut self, cause: CutOff) {
        self.cut_off = self.cut_off.max(Some(cause));
    }

    pub fn judge(&self, Seen { code, has_died, is_mid_steps, is_probe }: Seen) -> Verdict {
        // A script that knows nothing of leanburn keeps its own exit code.
        let failure = if self.is_attached && self.cut_off.is_none() { code } else { code.max(1) };
        let ended = |code, message: &str| Ended::with_code(code, message.to_owned());
        match (self.cut_off, &self.fault, self.out_of_memory, self.failure) {
            (Some(CutOff::Probed), ..) => Verdict::Probed,
            _ if self.is_detached && code == 0 => Verdict::Detached,
            (_, Some(fault), ..) => {
                Verdict::Failed(ended(failure, &format!("the script was refused: {fault}.")))
            }
            (Some(CutOff::Rejected), ..) => Verdict::Rejected,
            (Some(CutOff::Restart), ..) => Verdict::Failed(ended(
                1,
                "the trainer has another batch size or metric at each launch. Leave the goal out.",
            )),
            (.., Some(in_steps), _) => Verdict::OutOfMemory(
                ended(failure, "the script ran out of device memory. Use smaller batches."),
                in_steps,
            ),
            _ if code != 0 => Verdict::Failed(ended(code, &child::cause_of(code))),
            (.., Some(Failure::Interrupt)) => {
                Verdict::Interrupted(ended(failure, "the script was interrupted."))
            }
            // A pipe or a wrapper can hide the script's exit code.
            (.., Some(Failure::Error)) => {
                Verdict::Failed(ended(failure, "the script failed. Its own output says why."))
            }
            _ if has_died => Verdict::Died(ended(1, "the script has died.")),
            _ if is_mid_steps && !self.is_attached => Verdict::Failed(ended(
                1,
                "the command ended in the middle of the script's steps. If it starts the script \
                 in the background, have it wait.",
            )),
            _ if is_probe => {
                Verdict::Failed(ended(1, "the script ended before its steps could be probed."))
            }
            _ => Verdict::Finished,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_that_a_pipe_hides_fails_the_run_and_only_an_attached_script_keeps_its_code() {
        for (is_attached, code) in [(false, 1), (true, 0)] {
            let ending = Ending { is_attached, failure: Some(Failure::Error), ..Ending::default() };
            assert!(
                matches!(ending.judge(Seen::default()), Verdict::Failed(end) if end.code == code)
            );
        }
    }

    #[test]
    fn a_script_that_was_cut_off_is_not_judged_by_its_kill() {
        let (mut ending, killed) =
            (Ending::default(), Seen { code: 137, is_mid_steps: true, ..Seen::default() });
        assert!(matches!(ending.judge(killed), Verdict::Failed(end) if end.code == 137));
        ending.cut(CutOff::Rejected);
        ending.cut(CutOff::Restart);
        assert!(matches!(ending.judge(killed), Verdict::Rejected));
    }
}
