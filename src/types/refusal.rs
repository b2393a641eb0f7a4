//! Why a recurrence cannot go on, and the error that says so.

use std::fmt::{self, Write};

use super::error::Error;
use super::goal::Goal;
use super::record::RunRecord;
use super::target::Target;
use super::text::count;

#[derive(Clone, Debug)]
pub enum Refusal {
    SizeAboveDataset {
        batch_size: usize,
        samples: usize,
    },
    /// The job has a target, and a whole run reported no metric.
    NoMetric,
    /// The loader has kept another size than this one, which is the run's.
    SizeIgnored(usize),
    /// The loop is set up so that its results would be wrong. The text has the cause and the remedy.
    SetUp(String),
    /// With the recurrence's runs.
    NoSizeLeft {
        target: Option<Target>,
        tried: Vec<RunRecord>,
    },
    /// The runs ended well short of the target, with a metric that had stopped improving.
    Plateau {
        target: Target,
        tried: Vec<RunRecord>,
    },
    BudgetSpent {
        target: Option<Target>,
        tried: Vec<RunRecord>,
    },
}

/// What a run began with, where the job now has something else.
#[derive(Clone, Debug)]
pub enum Difference {
    Hardware(String),
    Goal(Goal),
    StartingSize(usize),
    MaxEpochs(usize),
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Difference::Hardware(name) => write!(f, "the hardware {name}"),
            Difference::Goal(Goal::None) => f.write_str("no target"),
            Difference::Goal(Goal::Target(target)) => write!(f, "a target of {target}"),
            Difference::Goal(schedule) => write!(f, "a tolerance, on a {schedule}"),
            Difference::StartingSize(size) => write!(f, "the starting batch size {size}"),
            Difference::MaxEpochs(epochs) => write!(f, "at most {epochs} epochs"),
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Error {
        match refusal {
            Refusal::SizeAboveDataset { batch_size, samples } => Error::input(format!(
                "batch size {batch_size} is above the dataset's {samples} samples. Use batch sizes \
                 of {samples} or less, or a larger dataset."
            )),
            Refusal::SizeIgnored(size) => Error::input(format!(
                "the run has batch size {size}, and its loader has kept the size of other runs. Build the loader \
                 with `run.batch_size()`. If you accumulate batches of a fixed size, give that as `Job::micro_batch_size`."
            )),
            Refusal::SetUp(text) => Error::input(text),
            Refusal::NoMetric => Error::input(
                "the job has a target, but a whole run reported no metric. Call \
                 `epoch.report(metric)` after validating, or leave the target out.",
            ),
            Refusal::NoSizeLeft { target, tried } => Error::not_reached(list(
                target,
                &tried,
                "If they ran out of epochs, allow more or ease the target. If they diverged, lower \
                 the learning rate. If they ran out of memory, add smaller batch sizes.",
            )),
            Refusal::Plateau { target, tried } => Error::not_reached(list(
                Some(target),
                &tried,
                "The metric levels off short of the target. Ease the target, or use --tolerance to \
                 keep the usual quality for less. With --budget, the closest model is kept.",
            )),
            Refusal::BudgetSpent { target, tried } => Error::not_reached(list(
                target,
                &tried,
                "The budget is spent. Raise it, or ease the target.",
            )),
        }
    }
}

fn list(target: Option<Target>, tried: &[RunRecord], remedy: &str) -> String {
    let mut message = match target {
        Some(target) => format!("no run reached a metric of {target}. Tried:"),
        None => "no run finished. Tried:".to_owned(),
    };
    for (run, outcome) in tried.iter().filter_map(|run| Some((run, run.outcome?))) {
        let epochs = count(run.epochs, "epoch");
        let _ = write!(message, "\n  batch size {}: {outcome} after {epochs}", run.batch_size);
        if let Some((_, metric)) = run.curve.last() {
            let _ = write!(message, ", at {metric:.4}");
        }
    }
    message + "\n" + remedy
}
