//! The columns of each table, declared once for the history, the events and the result files.
//!
//! They stand in the order of the CSV files, so a new one goes last.

use super::column::{Column, Field, Form, field};
use super::event::{Event, Value, names};
use super::record::{EpochRecord, Kind, LogRecord, Profile, RunRecord, Series, WindowRecord};
use super::setting::{MICRO_BATCH_SIZE, Values};
use super::units::{Usage, Watts};

/// A count of samples is shown only if the run's batch size is known.
fn of_known_size(run: &RunRecord, count: impl Field, form: Form) -> Option<Value> {
    count.encode(form).filter(|_| form == Form::Stored || !run.is_size_unknown())
}

pub trait Table: Sized + 'static {
    const NAME: &'static str;
    /// The stored columns that tell its rows apart.
    const KEY: &'static [&'static str];

    /// The record that a row is read into.
    fn blank() -> Self;

    fn columns() -> &'static [Column<Self>];

    /// The columns of its events and files.
    fn header() -> Vec<&'static str> {
        Self::columns().iter().filter_map(|column| column.name).collect()
    }
}

/// Declares a table: its record, name, key, blank record and columns.
macro_rules! table {
    ($record:ty, $name:literal, $key:expr, $blank:expr, $columns:expr) => {
        impl Table for $record {
            const NAME: &'static str = $name;
            const KEY: &'static [&'static str] = &$key;

            fn blank() -> Self {
                $blank
            }

            fn columns() -> &'static [Column<Self>] {
                static COLUMNS: std::sync::OnceLock<Vec<Column<$record>>> =
                    std::sync::OnceLock::new();
                COLUMNS.get_or_init(|| $columns.into())
            }
        }
    };
}
pub(crate) use table;

/// The column of the micro-batch size, which is one of a record's values.
fn size_among<R: 'static>(
    name: &'static str,
    field: fn(&R) -> &Values,
    slot: fn(&mut R) -> &mut Values,
) -> Column<R> {
    let put = move |record: &mut R, size: Option<usize>| {
        *slot(record) = slot(record).clone().with(MICRO_BATCH_SIZE, size)
    };
    Column::derived(name, move |record, form| field(record).micro_batch_size().encode(form), put)
        .since(2)
}

/// The column of the values that have none of their own.
fn others_among<R: 'static>(
    name: &'static str,
    field: fn(&R) -> &Values,
    slot: fn(&mut R) -> &mut Values,
) -> Column<R> {
    let get = move |record: &R, form| {
        field(record).clone().with(MICRO_BATCH_SIZE, None::<usize>).encode(form)
    };
    Column::derived(name, get, move |record, others: Values| {
        *slot(record) = others.and(slot(record))
    })
    .since(3)
}

/// With no top power, there is no meter, and the cost is time alone.
pub fn cost_unit(top_power: Option<Watts>) -> &'static str {
    if top_power.is_some() { "J" } else { "s" }
}

table!(
    RunRecord,
    "runs",
    ["job", "run"],
    RunRecord::new(Series::default(), 0),
    [
        field!("job", series.job).stored_only(),
        field!("id", id).stored_only(),
        field!("is_probe", is_probe).stored_only(),
        field!("run", number),
        Column::<Self>::derived(
            "batch_size",
            |run, form| of_known_size(run, run.batch_size, form),
            |run, size| run.batch_size = size,
        ),
        field!("power_limit_w", power_limit).result(),
        field!("epochs", epochs).result(),
        field!("outcome", outcome).result(),
        field!("time_s", usage.time).result(),
        field!("energy_j", usage.energy).result(),
        field!("cost", cost).result(),
        field!("energy_source", energy_source),
        field!("recurrence", recurrence),
        Column::<Self>::derived(
            "kind",
            |run, _| Some(run.kind().name().into()),
            |run, kind: String| run.is_probe = matches!(kind.parse(), Ok(Kind::Probe)),
        )
        .shown_only(),
        field!("started_at", started_at),
        field!("hardware", series.hardware),
        field!("target", series.goal),
        field!("eta", eta),
        field!("top_power_w", top_power),
        field!("reason", reason),
        field!("start_batch_size", start_size),
        field!("max_epochs", max_epochs),
        field!("found_limit_w", found_limit),
        Column::<Self>::derived(
            "samples",
            |run, form| of_known_size(run, run.samples, form),
            |run, samples| run.samples = samples,
        )
        .result(),
        field!("epoch_time_s", time of epoch_usage).result(),
        field!("epoch_energy_j", energy of epoch_usage).result(),
        field!("untuned_epoch_time_s", time of untuned_epoch_usage).result(),
        field!("untuned_epoch_energy_j", energy of untuned_epoch_usage).result(),
        field!("sound", is_reliable).stored_as("is_sound").result(),
        field!("warnings", warnings).result(),
        field!("max_slowdown", max_slowdown),
        field!("candidates", candidates),
        field!("seed", seed),
        field!("start_up_time_s", time of start_up).result(),
        field!("start_up_energy_j", energy of start_up).result(),
        field!("wrap_up_time_s", time of wrap_up).result().since(2),
        field!("wrap_up_energy_j", energy of wrap_up).result().since(2),
        field!("untuned_time_s", time of untuned).result().since(2),
        field!("untuned_energy_j", energy of untuned).result().since(2),
        field!("untuned_time_sd_s", time of untuned_sd).result().since(2),
        field!("untuned_energy_sd_j", energy of untuned_sd).result().since(2),
        field!("untuned_epoch_time_sd_s", time of untuned_epoch_sd).result().since(2),
        field!("untuned_epoch_energy_sd_j", energy of untuned_epoch_sd).result().since(2),
        field!("final_metric", final_metric).signed().result().since(2),
        field!("best_metric", best_metric).signed().result().since(2),
        field!("tolerance", tolerance).since(2),
        field!("reference_metric", reference_metric).signed().since(2),
        field!("paused_time_s", time of paused).result().since(2),
        field!("paused_energy_j", energy of paused).result().since(2),
        field!("ranks", ranks).result().since(2),
        field!("steps", steps).result().since(2),
        field!("max_steps", max_steps).since(2),
        field!("by_steps", by_steps).result().since(2),
        size_among("micro_batch_size", |run: &Self| &run.settings, |run| &mut run.settings)
            .result(),
        size_among(
            "start_micro_batch_size",
            |run: &Self| &run.start_settings,
            |run| &mut run.start_settings
        ),
        others_among("settings", |run: &Self| &run.settings, |run| &mut run.settings).result(),
        others_among(
            "start_settings",
            |run: &Self| &run.start_settings,
            |run| &mut run.start_settings
        )
        .result(),
        field!("choices", choices).result().since(3),
        field!("gpus", gpus).since(3),
        field!("in_steps_time_s", time of in_steps).result().since(3),
        field!("in_steps_energy_j", energy of in_steps).result().since(3),
        field!("data_wait_s", data_wait).result().since(3),
        field!("evaluation_time_s", time of in_evaluation).result().since(3),
        field!("evaluation_energy_j", energy of in_evaluation).result().since(3),
        field!("checkpoint_time_s", time of in_checkpoints).result().since(3),
        field!("checkpoint_energy_j", energy of in_checkpoints).result().since(3),
        field!("padding_share", padding_share).result().since(3),
        field!("precision", precision).result().since(3),
        field!("trainer", trainer).result().since(3),
        field!("metric_name", metric).result().since(4),
        field!("local_batch_size", local_batch_size).result().since(4),
        field!("task", task).result().since(4),
        field!("generation_time_s", time of in_generation).result().since(4),
        field!("generation_energy_j", energy of in_generation).result().since(4),
        Column::<Self>::derived(
            "cost_unit",
            |run, _| run.cost.map(|_| cost_unit(run.top_power).into()),
            |_, _: String| {},
        )
        .shown_only()
        .result(),
        field!("logged", logged).stored_only().since(3),
    ]
);

table!(
    EpochRecord,
    "epochs",
    ["job", "run", "epoch"],
    EpochRecord::blank(0),
    [
        field!("run", run),
        field!("epoch", epoch),
        field!("steps", steps),
        field!("time_s", usage.time),
        field!("energy_j", usage.energy),
        field!("metric", metric).signed(),
        field!("energy_source", energy_source),
        field!("power_limit_w", power_limit),
        field!("steps_time_s", steps_usage.time),
        field!("steps_energy_j", steps_usage.energy),
        field!("device_energy_j", device_energy),
        field!("data_wait_s", data_wait),
    ]
);

table!(
    WindowRecord,
    "windows",
    ["job", "run", "epoch", "first_step"],
    WindowRecord::blank(0, 0),
    [
        field!("run", run),
        field!("epoch", epoch),
        field!("first_step", first_step),
        field!("warmup_steps", warmup_steps),
        field!("profile_steps", profile_steps),
        field!("power_limit_w", configuration.limit),
        field!("time_s", usage.time),
        field!("energy_j", usage.energy),
        field!("energy_source", energy_source),
        field!("batch_size", batch_size),
        field!("samples", samples),
        field!("weight", weight),
        field!("disturbance", disturbance),
        field!("start_s", start),
        field!("generation", generation),
        field!("block", block).since(2),
        field!("work", work).since(2),
        size_among(
            "micro_batch_size",
            |one: &Self| &one.configuration.values,
            |one| &mut one.configuration.values
        ),
        others_among(
            "settings",
            |one: &Self| &one.configuration.values,
            |one| &mut one.configuration.values
        ),
    ]
);

table!(
    LogRecord,
    "logs",
    ["job", "run", "number"],
    LogRecord {
        run: 0,
        number: 0,
        epoch: 0,
        step: 0,
        usage: Usage::ZERO,
        name: String::new(),
        value: None
    },
    [
        field!("run", run),
        field!("number", number).stored_only(),
        field!("epoch", epoch),
        field!("step", step),
        field!("time_s", usage.time),
        field!("energy_j", usage.energy),
        field!("name", name),
        field!("value", value).signed(),
    ]
);

table!(
    Profile,
    "profiles",
    ["job", "hardware", "batch_size", "found_limit_w"],
    Profile::default(),
    [field!("generation", generation),]
);

fn event_of<R: Table>(record: &R, name: &str, has_results: bool) -> Event {
    let columns = R::columns().iter().filter(|column| has_results || !column.is_result);
    let fields =
        columns.filter_map(|column| Some((column.name?, (column.get)(record, Form::Shown)?)));
    Event::with_fields(name, fields)
}

impl RunRecord {
    pub fn event(&self) -> Event {
        match self.outcome {
            Some(_) => event_of(self, names::RUN_ENDED, true),
            None => event_of(self, names::RUN_STARTED, false),
        }
    }
}

impl EpochRecord {
    pub fn event(&self) -> Event {
        event_of(self, names::EPOCH_ENDED, true)
    }
}

impl LogRecord {
    pub fn event(&self) -> Event {
        event_of(self, names::LOGGED, true)
    }
}

impl WindowRecord {
    pub fn event(&self) -> Event {
        event_of(self, names::WINDOW_ENDED, true)
    }
}
