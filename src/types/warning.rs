//! Faults that training outlives.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use super::error::Error;
use super::options::named;
use super::text::figure;

/// Each kind is told once, and is stored with the run that met it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WarningKind {
    BelowTolerance,
    /// An error cut the run's last epoch short. It only marks the run.
    BrokenEpoch,
    BudgetSpent,
    /// The run was ended from outside, by no fault of its batch size. It only marks the run.
    Cancelled,
    Csv,
    DefaultCap,
    DeviceWait,
    DriverAway,
    /// Format 1 has this for `DriverAway`.
    GpuLost,
    HandlerBehind,
    HandlerPanic,
    HandlerThread,
    History,
    HistoryAway,
    HistoryIncomplete,
    HostClock,
    InputBound,
    Leftovers,
    /// The limit cannot be set, for a cause that has no kind of its own.
    Limit,
    LimitIgnored,
    LimitNotRestored,
    LimitOverridden,
    LimitRecovered,
    LoaderLength,
    MicroBatchKept,
    NeverConnected,
    NoDevice,
    NoDraw,
    NoEnergy,
    NoMetric,
    NoPermission,
    NoSteps,
    NothingToResume,
    OtherGpu,
    OtherJob,
    OtherTask,
    Probe,
    RaplLost,
    RefusedConnection,
    ResumedByScript,
    SecondLoader,
    SensorsDisagree,
    /// The run has failed at a value that the tuner chose. It only marks the run.
    SettingFailed,
    SettingKept,
    Shared,
    ShortEpoch,
    SizeFailed,
    Throttled,
    UnconfirmedGpu,
    UnknownSetting,
    Unsent,
    /// The command has ended well with no training step. It only marks the run.
    Untrained,
    UnusedSizes,
    WrongDirection,
}

named!(WarningKind, "a kind of warning", {
    BelowTolerance => "below_tolerance",
    BrokenEpoch => "broken_epoch",
    BudgetSpent => "budget_spent",
    Cancelled => "cancelled",
    Csv => "csv",
    DefaultCap => "default_cap",
    DeviceWait => "device_wait",
    DriverAway => "driver_away",
    GpuLost => "gpu_lost",
    HandlerBehind => "handler_behind",
    HandlerPanic => "handler_panic",
    HandlerThread => "handler_thread",
    History => "history",
    HistoryAway => "history_away",
    HistoryIncomplete => "history_incomplete",
    HostClock => "host_clock",
    InputBound => "input_bound",
    Leftovers => "leftovers",
    Limit => "limit",
    LimitIgnored => "limit_ignored",
    LimitNotRestored => "limit_not_restored",
    LimitOverridden => "limit_overridden",
    LimitRecovered => "limit_recovered",
    LoaderLength => "loader_length",
    MicroBatchKept => "micro_batch_kept",
    NeverConnected => "never_connected",
    NoDevice => "no_device",
    NoDraw => "no_draw",
    NoEnergy => "no_energy",
    NoMetric => "no_metric",
    NoPermission => "no_permission",
    NoSteps => "no_steps",
    NothingToResume => "nothing_to_resume",
    OtherGpu => "other_gpu",
    OtherJob => "other_job",
    OtherTask => "other_task",
    Probe => "probe",
    RaplLost => "rapl_lost",
    RefusedConnection => "refused_connection",
    ResumedByScript => "resumed_by_script",
    SecondLoader => "second_loader",
    SensorsDisagree => "sensors_disagree",
    SettingFailed => "setting_failed",
    SettingKept => "setting_kept",
    Shared => "shared",
    ShortEpoch => "short_epoch",
    SizeFailed => "size_failed",
    Throttled => "throttled",
    UnconfirmedGpu => "unconfirmed_gpu",
    UnknownSetting => "unknown_setting",
    Unsent => "unsent",
    Untrained => "untrained",
    UnusedSizes => "unused_sizes",
    WrongDirection => "wrong_direction",
});

#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    pub kind: WarningKind,
    /// The cause and the remedy.
    pub message: String,
}

impl Warning {
    pub fn new(kind: WarningKind, message: impl Into<String>) -> Warning {
        Warning { kind, message: message.into() }
    }
}

/// The kinds that a run has met. They are kept by name, so that a later release's survive.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WarningKinds(pub(super) BTreeSet<String>);

impl WarningKinds {
    pub fn contains(&self, kind: WarningKind) -> bool {
        self.0.contains(kind.name())
    }

    /// Returns whether it is new.
    pub fn insert(&mut self, kind: WarningKind) -> bool {
        self.0.insert(kind.name().to_owned())
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, kind: WarningKind) -> bool {
        self.0.remove(kind.name())
    }
}

/// A fault that the state machine finds.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    SecondLoader,
    LoaderLength {
        given: usize,
        expected: usize,
        batch_size: usize,
    },
    ShortEpoch {
        steps: usize,
        fewest: usize,
    },
    Throttled,
    Shared,
    NoDraw,
    LimitIgnored,
    BelowTolerance {
        name: Option<String>,
        batch_size: usize,
        metric: f64,
        reference: f64,
        is_last_run: bool,
    },
    BudgetSpent {
        run: u64,
        batch_size: usize,
        metric: f64,
    },
    DefaultCap {
        epochs: usize,
    },
    FrequentReports,
    NoMetric {
        name: Option<String>,
    },
    NoSteps {
        batch_size: usize,
    },
    OtherTask {
        share: f64,
    },
    ResumedByScript,
    FarPastTarget {
        metric: f64,
    },
    WrongDirection,
}

impl From<Notice> for Warning {
    fn from(notice: Notice) -> Warning {
        match notice {
            Notice::BelowTolerance { name, batch_size, metric, reference, is_last_run } => {
                let next_step = match is_last_run {
                    true => {
                        "This script cannot be started again from here, so there is no model: run it again, and it trains at a size that is trusted."
                    }
                    false => "It is trained again at a size that is trusted.",
                };
                let message = format!(
                    "the model at batch size {batch_size} is below the tolerance, and is not one to \
                     keep: its {} ended at {}, against {} at the starting size. {next_step}",
                    name.as_deref().unwrap_or("metric"),
                    figure(metric, 4),
                    figure(reference, 4)
                );
                Warning::new(WarningKind::BelowTolerance, message)
            }
            Notice::BudgetSpent { run, batch_size, metric } => Warning::new(
                WarningKind::BudgetSpent,
                format!(
                    "the budget is spent, and no model has met the target. The closest is that of \
                     run {run}, at batch size {batch_size}, with a metric of {}. Raise the budget, \
                     or ease the target.",
                    figure(metric, 4)
                ),
            ),
            Notice::WrongDirection => Warning::new(
                WarningKind::WrongDirection,
                "the metric only got worse as the model trained, so the batch size stays. Give \
                 --lower-is-better for a loss, and leave it out for an accuracy.",
            ),
            Notice::FarPastTarget { metric } => Warning::new(
                WarningKind::WrongDirection,
                format!(
                    "the first metric, {}, is over twice the target, so the run has ended. If it \
                     is a loss, give --lower-is-better.",
                    figure(metric, 4)
                ),
            ),
            Notice::DefaultCap { epochs } => Warning::new(
                WarningKind::DefaultCap,
                format!(
                    "the run was ended after {epochs} epochs, which is the default maximum. Give \
                     --max-epochs the number that you want."
                ),
            ),
            Notice::FrequentReports => Warning::new(
                WarningKind::ShortEpoch,
                "a metric is reported every step or two, which leaves no room for a window, so the \
                 power limit is not tuned. Report only evaluations, and give other figures to \
                 `run.log`.",
            ),
            Notice::NoMetric { name } => Warning::new(
                WarningKind::NoMetric,
                format!(
                    "the job has a tolerance, but the run reported no {}, so the batch size stays. \
                     Evaluate as it trains or after that. With `leanburn run`, --metric names one that it prints.",
                    name.as_deref().unwrap_or("metric")
                ),
            ),
            Notice::NoSteps { batch_size } => Warning::new(
                WarningKind::NoSteps,
                format!(
                    "an epoch at batch size {batch_size} has no steps, so smaller sizes are tried. \
                     Check that the dataset fills a batch."
                ),
            ),
            Notice::OtherTask { share } => Warning::new(
                WarningKind::OtherTask,
                format!(
                    "an epoch has {} times the samples of the job's last run, so this is taken for \
                     another task, and earlier runs no longer guide it. Give each task its own job \
                     name.",
                    figure(share, 2)
                ),
            ),
            Notice::ResumedByScript => Warning::new(
                WarningKind::ResumedByScript,
                "the training seems to go on from a checkpoint of its own. Its epochs will not \
                 stand for a whole model's, or guide the choice of a batch size.",
            ),
            Notice::SecondLoader => Warning::new(
                WarningKind::SecondLoader,
                "`batches` was called twice in one epoch, and only the first call is profiled. \
                 Wrap the training loader alone.",
            ),
            Notice::LoaderLength { given, expected, batch_size } => Warning::new(
                WarningKind::LoaderLength,
                format!(
                    "the loader gave {given} batches where {expected} were expected at batch size \
                     {batch_size}. Build it with `run.batch_size`, and check that none of its \
                     workers failed."
                ),
            ),
            Notice::ShortEpoch { steps, fewest } => Warning::new(
                WarningKind::ShortEpoch,
                format!(
                    "an epoch of {steps} steps is too short for any window, so the power limit is \
                     not tuned. Use a smaller batch size or more data, for at least {fewest} steps."
                ),
            ),
            Notice::Throttled => Warning::new(
                WarningKind::Throttled,
                "the GPU keeps slowing down for heat or power, so its profile is that of a hot \
                 card. Check its cooling and its power supply.",
            ),
            Notice::Shared => Warning::new(
                WarningKind::Shared,
                "another process is using the GPU, so its energy is counted with this run's. \
                 Tuning waits for it, and no other run is compared with this one. Give the job a GPU of its own.",
            ),
            Notice::NoDraw => Warning::new(
                WarningKind::NoDraw,
                "the meter shows no energy in the windows, so tuning waits. Use \
                 longer windows, and check the meter with `leanburn doctor --self-test`.",
            ),
            Notice::LimitIgnored => Warning::new(
                WarningKind::LimitIgnored,
                "the power limit is not tuned: the GPU accepts a limit and draws as before, as \
                 laptops may. Use `--power-control off` to stop trying. Measuring goes on.",
            ),
        }
    }
}
