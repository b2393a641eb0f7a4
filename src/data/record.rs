//! What is kept of each run, epoch and window. The history, the events and the CSV files all
//! take their fields from here.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use super::error::Error;
use super::event::{Event, names};
use super::settings::named;
use super::target::Target;
use super::units::{Joules, Seconds, Usage, Watts};

/// Policies look at the metric curves of this many of the latest runs.
pub const CURVES_KEPT: usize = 48;
/// A loop that waits for data for this share of its steps' time is bound by its input.
pub const INPUT_BOUND_SHARE: f64 = 0.2;
/// The kind of warning that marks a run as ended from outside, by no fault of its batch size.
pub const CANCELLED: &str = "cancelled";
/// The kind of warning that marks a run whose last epoch was cut short by an error.
pub const BROKEN_EPOCH: &str = "broken_epoch";

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The metric met the target.
    Reached,
    /// A job with no target ran to its end.
    Completed,
    /// The run was on its way to costing too much.
    StoppedEarly,
    /// The last epoch passed without meeting the target.
    OutOfEpochs,
    /// A training step ran out of device memory.
    OutOfMemory,
    /// The metric was NaN or infinite.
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
}
named!(Disturbance, "a disturbance", { Throttled => "throttled", Shared => "shared" });

/// The runs that a policy learns from together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    pub job: String,
    pub hardware: String,
    /// The target as text, empty for none.
    pub target: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RunRecord {
    pub series: Series,
    /// From 1, over all series of the job.
    pub number: u64,
    /// Unique over all histories. The history gives it.
    pub id: String,
    pub recurrence: u64,
    /// A few steps that only measured the cost of a batch size.
    pub is_probe: bool,
    pub batch_size: usize,
    /// The size that the job would use untuned.
    pub start_size: usize,
    /// The sizes that it was chosen from. Empty if a file does not say.
    pub candidates: Vec<usize>,
    pub max_epochs: usize,
    /// For the weights and the shuffle.
    pub seed: u64,
    pub reason: String,
    /// RFC 3339, in UTC.
    pub started_at: String,
    pub eta: f64,
    pub max_slowdown: Option<f64>,
    pub top_power: Option<Watts>,
    pub found_limit: Option<Watts>,
    pub energy_source: EnergySource,
    /// `None` while it runs.
    pub outcome: Option<Outcome>,
    pub power_limit: Option<Watts>,
    pub epochs: usize,
    pub usage: Usage,
    pub cost: Option<f64>,
    /// What came before the first step, such as building the model.
    pub start_up: Option<Usage>,
    /// What one more epoch would take, free of start-up and profiling.
    pub epoch_usage: Option<Usage>,
    /// What one epoch would take at the limit found.
    pub untuned_epoch_usage: Option<Usage>,
    pub samples: Option<usize>,
    /// The metric after each epoch that reported one, as (epoch, metric).
    pub curve: Vec<(usize, f64)>,
    /// False once the measurements failed, so that no policy learns from them.
    pub is_sound: bool,
    /// The kinds of those raised during the run.
    pub warnings: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EpochRecord {
    pub run: u64,
    /// From 1.
    pub epoch: usize,
    pub steps: usize,
    pub usage: Usage,
    /// The part of `usage` spent in the training steps.
    pub steps_usage: Usage,
    pub metric: Option<f64>,
    /// An estimate, by the host's clock.
    pub data_wait: Option<Seconds>,
    pub power_limit: Option<Watts>,
    pub energy_source: EnergySource,
    /// Energy by device, where there are several.
    pub device_energy: Vec<Joules>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WindowRecord {
    pub run: u64,
    pub epoch: usize,
    pub first_step: usize,
    pub warmup_steps: usize,
    pub profile_steps: usize,
    pub power_limit: Option<Watts>,
    /// When the profiled steps began, from the start of the run.
    pub start: Option<Seconds>,
    /// Of the profiled steps alone.
    pub usage: Usage,
    pub batch_size: usize,
    pub samples: usize,
    /// The share of a full reading that this window gives: 1, less if it was scaled down, and 0
    /// if it was set aside.
    pub weight: f64,
    pub disturbance: Option<Disturbance>,
    pub energy_source: EnergySource,
    /// Counts up each time that the batch size is profiled afresh.
    pub generation: u64,
}

/// What is known of the power limits for one job, hardware, batch size and limit found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub generation: u64,
    pub windows: Vec<WindowRecord>,
    /// The limit, and one sample's usage at it, in a whole epoch that the profile was true of.
    pub pace: Option<(Watts, Usage)>,
}

/// All that is kept of one job, in order of run.
#[derive(Clone, Debug, Default)]
pub struct Records {
    pub job: String,
    pub runs: Vec<RunRecord>,
    pub epochs: Vec<EpochRecord>,
    pub windows: Vec<WindowRecord>,
    /// They come from files that do not say what the job would have done untuned.
    pub is_baseline_guessed: bool,
}

impl Records {
    pub fn epochs_of(&self, run: &RunRecord) -> &[EpochRecord] {
        rows_of(&self.epochs, run.number, |epoch| epoch.run)
    }

    pub fn windows_of(&self, run: &RunRecord) -> &[WindowRecord] {
        rows_of(&self.windows, run.number, |window| window.run)
    }
}

fn rows_of<T>(rows: &[T], run: u64, run_of: fn(&T) -> u64) -> &[T] {
    &rows[rows.partition_point(|row| run_of(row) < run)
        ..rows.partition_point(|row| run_of(row) <= run)]
}

impl Series {
    pub fn parsed_target(&self) -> Option<Target> {
        Target::parse(&self.target)
    }
}

impl RunRecord {
    /// A run that has just begun.
    pub fn new(series: Series, batch_size: usize) -> RunRecord {
        RunRecord {
            series,
            number: 0,
            id: String::new(),
            start_size: batch_size,
            max_epochs: 0,
            candidates: Vec::new(),
            seed: 0,
            start_up: None,
            warnings: BTreeSet::new(),
            recurrence: 0,
            is_probe: false,
            batch_size,
            reason: String::new(),
            started_at: String::new(),
            eta: 0.0,
            max_slowdown: None,
            top_power: None,
            found_limit: None,
            energy_source: EnergySource::None,
            outcome: None,
            power_limit: None,
            epochs: 0,
            usage: Usage::ZERO,
            cost: None,
            epoch_usage: None,
            untuned_epoch_usage: None,
            samples: None,
            curve: Vec::new(),
            is_sound: true,
        }
    }

    /// The number of GPUs, where their limits tell it.
    pub fn devices(&self) -> usize {
        self.top_power
            .zip(self.found_limit)
            .map_or(1, |(all, one)| ((all / one).round() as usize).max(1))
    }

    /// The length of its epoch against that of `other`'s, since a job's data may grow.
    pub fn share_of(&self, other: &RunRecord) -> f64 {
        let lengths =
            self.samples.zip(other.samples).filter(|&(ours, theirs)| ours > 0 && theirs > 0);
        lengths.map_or(1.0, |(ours, theirs)| ours as f64 / theirs as f64)
    }

    pub fn warning_list(&self) -> String {
        self.warnings.iter().map(String::as_str).collect::<Vec<_>>().join(" ")
    }

    pub fn allows(&self, batch_size: usize) -> bool {
        self.candidates.is_empty() || self.candidates.contains(&batch_size)
    }

    pub fn candidate_list(&self) -> String {
        self.candidates.iter().map(usize::to_string).collect::<Vec<_>>().join(" ")
    }

    /// Whether it was ended before it could show what a run of up to `max_epochs` does.
    pub fn was_cut_short(&self, max_epochs: usize) -> bool {
        self.outcome == Some(Outcome::StoppedEarly)
            || (self.outcome == Some(Outcome::OutOfEpochs) && self.max_epochs < max_epochs)
    }

    /// Whether it ran to an end of its own without a model.
    pub fn has_missed(&self) -> bool {
        matches!(self.outcome, Some(Outcome::OutOfEpochs | Outcome::Diverged))
    }

    pub fn gave_a_model(&self) -> bool {
        !self.is_probe && matches!(self.outcome, Some(Outcome::Reached | Outcome::Completed))
    }

    pub fn event(&self) -> Event {
        let name = if self.outcome.is_some() { names::RUN_ENDED } else { names::RUN_STARTED };
        let event = Event::new(name)
            .with("run", self.number)
            .with("batch_size", self.batch_size)
            .with("energy_source", self.energy_source.name())
            .with("recurrence", self.recurrence)
            .with("kind", if self.is_probe { "probe" } else { "training" })
            .with("started_at", self.started_at.as_str())
            .with("hardware", self.series.hardware.as_str())
            .with_known("target", Some(self.series.target.as_str()).filter(|text| !text.is_empty()))
            .with("eta", self.eta)
            .with_known("max_slowdown", self.max_slowdown)
            .with_known("top_power_w", self.top_power.map(|power| power.0))
            .with("reason", self.reason.as_str())
            .with("start_batch_size", self.start_size)
            .with("max_epochs", self.max_epochs)
            .with("candidates", self.candidate_list())
            .with("seed", self.seed)
            .with_known("found_limit_w", self.found_limit.map(|limit| limit.0));
        let Some(outcome) = self.outcome else { return event };
        with_usage(event, self.usage, self.power_limit)
            .with("epochs", self.epochs)
            .with("outcome", outcome.name())
            .with_known("cost", self.cost)
            .with_known("samples", self.samples)
            .with_known("epoch_time_s", self.epoch_usage.map(|usage| usage.time.0))
            .with_known("epoch_energy_j", self.epoch_usage.and_then(joules))
            .with_known("untuned_epoch_time_s", self.untuned_epoch_usage.map(|usage| usage.time.0))
            .with_known("untuned_epoch_energy_j", self.untuned_epoch_usage.and_then(joules))
            .with_known("start_up_time_s", self.start_up.map(|usage| usage.time.0))
            .with_known("start_up_energy_j", self.start_up.and_then(joules))
            .with("sound", i32::from(self.is_sound))
            .with_known("warnings", Some(self.warning_list()).filter(|list| !list.is_empty()))
    }
}

impl EpochRecord {
    pub fn event(&self) -> Event {
        let event = Event::new(names::EPOCH_ENDED)
            .with("run", self.run)
            .with("epoch", self.epoch)
            .with("steps", self.steps);
        with_usage(event, self.usage, self.power_limit)
            .with_known("metric", self.metric)
            .with("energy_source", self.energy_source.name())
            .with("steps_time_s", self.steps_usage.time.0)
            .with_known("steps_energy_j", joules(self.steps_usage))
            .with_known("device_energy_j", by_device(&self.device_energy))
            .with_known("data_wait_s", self.data_wait.map(|wait| wait.0))
    }
}

impl WindowRecord {
    /// A window of `run` with nothing planned or measured yet.
    pub fn blank(run: u64, batch_size: usize) -> WindowRecord {
        WindowRecord {
            run,
            epoch: 0,
            first_step: 0,
            warmup_steps: 0,
            profile_steps: 0,
            power_limit: None,
            start: None,
            usage: Usage::ZERO,
            batch_size,
            samples: 0,
            weight: 1.0,
            disturbance: None,
            energy_source: EnergySource::None,
            generation: 0,
        }
    }

    pub fn event(&self) -> Event {
        let event = Event::new(names::WINDOW_ENDED)
            .with("run", self.run)
            .with("epoch", self.epoch)
            .with("first_step", self.first_step)
            .with("warmup_steps", self.warmup_steps)
            .with("profile_steps", self.profile_steps);
        with_usage(event, self.usage, self.power_limit)
            .with("energy_source", self.energy_source.name())
            .with("batch_size", self.batch_size)
            .with("samples", self.samples)
            .with("weight", self.weight)
            .with_known("disturbance", self.disturbance.map(Disturbance::name))
            .with_known("start_s", self.start.map(|start| start.0))
            .with("generation", self.generation)
    }
}

fn with_usage(event: Event, usage: Usage, limit: Option<Watts>) -> Event {
    event
        .with_known("power_limit_w", limit.map(|limit| limit.0))
        .with("time_s", usage.time.0)
        .with_known("energy_j", joules(usage))
}

fn joules(usage: Usage) -> Option<f64> {
    usage.energy.map(|energy| energy.0)
}

/// Each device's joules, with spaces between them. `None` for a single device.
pub fn by_device(energy: &[Joules]) -> Option<String> {
    let parts: Vec<String> = energy.iter().map(|part| format!("{:.3}", part.0)).collect();
    (parts.len() > 1).then(|| parts.join(" "))
}

/// The length of the dataset, as the latest run that knew it had it.
pub fn samples_seen(runs: &[RunRecord]) -> Option<usize> {
    runs.iter().rev().find_map(|run| run.samples)
}
