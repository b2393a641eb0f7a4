//! What is kept of each run, epoch and window.

mod labels;
mod rows;
mod run;

pub use labels::{Disturbance, EnergySource, Kind, Outcome};
pub use rows::{EpochRecord, LogRecord, WindowRecord};
pub use run::{RunRecord, Series, samples_seen};

use super::setting::Choices;

/// Policies look at the metric curves of this many of the latest runs.
pub const CURVES_KEPT: usize = 48;
/// Two sizes take the same samples up to this share, since their last batches are not full.
pub const ROUNDING_OF_STEPS: f64 = 0.05;
/// A configuration that has failed is left out for this many runs.
const CHOICES_KEPT: usize = 8;
/// A loop that waits for data for this share of its steps' time is bound by its input.
pub const INPUT_BOUND_SHARE: f64 = 0.2;

/// What is known of the settings for one job, hardware, batch size and limit found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub generation: u64,
    pub windows: Vec<WindowRecord>,
    /// Those of the latest runs, oldest first.
    pub choices: Vec<Choices>,
}

/// What a run has measured since it was last saved.
#[derive(Clone, Debug)]
pub struct Update {
    pub run: RunRecord,
    /// The id of the run before it in its recurrence.
    pub follows: Option<String>,
    pub epochs: Vec<EpochRecord>,
    pub windows: Vec<WindowRecord>,
    pub logs: Vec<LogRecord>,
    /// Its generation alone.
    pub profile: Profile,
    /// Whether it is the run's last.
    pub is_final: bool,
}

/// The numbers that a new run, and a new recurrence, would get.
#[derive(Clone, Copy, Default)]
pub struct Numbers {
    pub run: u64,
    pub recurrence: u64,
}

/// All that is kept of one job, in order of run.
#[derive(Clone, Debug, Default)]
pub struct Records {
    pub job: String,
    pub runs: Vec<RunRecord>,
    pub epochs: Vec<EpochRecord>,
    pub windows: Vec<WindowRecord>,
    /// Empty unless they were asked for, since there may be very many.
    pub logs: Vec<LogRecord>,
    /// They come from files that do not say what the job would have done untuned.
    pub is_baseline_guessed: bool,
}

impl Profile {
    /// This profile, with what the latest of its task's `runs` have found, among those that had the batch size of `like`.
    pub fn with_choices_of(self, runs: &[RunRecord], like: &RunRecord) -> Profile {
        let alike = runs
            .iter()
            .filter(|run| run.batch_size == like.batch_size && !run.choices.settings.is_empty());
        let mut choices =
            Vec::from_iter(alike.rev().take(CHOICES_KEPT).map(|run| run.choices.clone()));
        choices.reverse();
        Profile { choices, ..self }
    }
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
