//! The fixed words of the records: kinds, outcomes, energy sources and disturbances.

use std::fmt;
use std::str::FromStr;

use crate::types::error::Error;
use crate::types::options::named;

/// What a run is, for a reader of the results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Probe,
    Untrained,
    Rejected,
    Model,
    Stopped,
    Unfinished,
    Training,
}
named!(Kind, "a kind of run", {
    Probe => "probe", Untrained => "untrained", Rejected => "rejected", Model => "model", Stopped => "stopped",
    Unfinished => "unfinished", Training => "training",
});

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The metric met the target.
    Reached,
    /// A job with no target ran to its end.
    Completed,
    /// The run was on its way to costing too much, or to ending below the tolerance.
    StoppedEarly,
    /// The last epoch passed without meeting the target.
    OutOfEpochs,
    /// A training step ran out of device memory.
    OutOfMemory,
    /// The metric was NaN in a job with a goal or a sweep, or infinite in a job with a target.
    Diverged,
    /// The training closure returned an error or panicked.
    Failed,
    /// The process died, or the closure returned short of the target.
    Abandoned,
}
named!(Outcome, "an outcome", {
    Reached => "reached",
    Completed => "completed",
    StoppedEarly => "stopped_early",
    OutOfEpochs => "out_of_epochs",
    OutOfMemory => "out_of_memory",
    Diverged => "diverged",
    Failed => "failed",
    Abandoned => "abandoned",
});

/// Where an energy figure came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EnergySource {
    /// The GPU's own energy counter.
    Counter,
    /// The GPU's power, sampled and integrated.
    Sampled,
    /// The CPU's energy counters.
    Rapl,
    /// The simulated GPU. Nothing was measured.
    Simulated,
    /// There is no energy figure.
    None,
}
named!(EnergySource, "an energy source", {
    Counter => "counter",
    Sampled => "sampled",
    Rapl => "rapl",
    Simulated => "simulated",
    None => "none",
});

/// Why a window may not show the training loop alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disturbance {
    Throttled,
    Shared,
    /// It held something else than steps, such as a checkpoint.
    Paused,
}
named!(Disturbance, "a disturbance", { Throttled => "throttled", Shared => "shared", Paused => "paused" });
