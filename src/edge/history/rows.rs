//! Records as rows of the history, and back. Each row starts with its table's key.

use super::sql::{Cell, Fields, Row};
use crate::data::error::Result;
use crate::data::record::{
    Disturbance, EpochRecord, Outcome, Profile, RunRecord, Series, WindowRecord,
};
use crate::data::units::{Joules, Seconds, Usage, Watts};

pub fn of_run(run: &RunRecord) -> Fields {
    vec![
        ("job", run.series.job.as_str().into()),
        ("run", run.number.into()),
        ("id", run.id.as_str().into()),
        ("hardware", run.series.hardware.as_str().into()),
        ("target", run.series.target.as_str().into()),
        ("recurrence", run.recurrence.into()),
        ("is_probe", run.is_probe.into()),
        ("batch_size", run.batch_size.into()),
        ("start_batch_size", run.start_size.into()),
        ("candidates", serde_json::Value::from(run.candidates.clone()).to_string().into()),
        ("seed", run.seed.into()),
        ("start_up_time_s", seconds(run.start_up)),
        ("start_up_energy_j", joules(run.start_up)),
        ("max_epochs", run.max_epochs.into()),
        ("reason", run.reason.as_str().into()),
        ("started_at", run.started_at.as_str().into()),
        ("eta", run.eta.into()),
        ("max_slowdown", run.max_slowdown.into()),
        ("top_power_w", watts(run.top_power)),
        ("found_limit_w", watts(run.found_limit)),
        ("energy_source", run.energy_source.name().into()),
        ("outcome", run.outcome.map(Outcome::name).into()),
        ("power_limit_w", watts(run.power_limit)),
        ("epochs", run.epochs.into()),
        ("time_s", seconds(Some(run.usage))),
        ("energy_j", joules(Some(run.usage))),
        ("cost", run.cost.into()),
        ("epoch_time_s", seconds(run.epoch_usage)),
        ("epoch_energy_j", joules(run.epoch_usage)),
        ("untuned_epoch_time_s", seconds(run.untuned_epoch_usage)),
        ("untuned_epoch_energy_j", joules(run.untuned_epoch_usage)),
        ("samples", run.samples.into()),
        ("is_sound", run.is_sound.into()),
        ("warnings", run.warning_list().into()),
    ]
}

pub fn run(row: Row) -> Result<RunRecord> {
    Ok(RunRecord {
        series: series(row)?,
        number: row.whole("run")?,
        id: row.parsed("id")?,
        recurrence: row.whole("recurrence")?,
        is_probe: row.truth("is_probe")?,
        batch_size: row.whole("batch_size")?,
        start_size: row.whole("start_batch_size")?,
        max_epochs: row.whole("max_epochs")?,
        candidates: row.json("candidates")?,
        seed: row.whole("seed")?,
        start_up: usage_if_known(row, "start_up_time_s", "start_up_energy_j")?,
        reason: row.parsed("reason")?,
        started_at: row.parsed("started_at")?,
        eta: row.real("eta")?,
        max_slowdown: row.real_or_none("max_slowdown")?,
        top_power: power(row, "top_power_w")?,
        found_limit: power(row, "found_limit_w")?,
        energy_source: row.parsed("energy_source")?,
        outcome: row.parsed_or_none("outcome")?,
        power_limit: power(row, "power_limit_w")?,
        epochs: row.whole("epochs")?,
        usage: usage(row, "time_s", "energy_j")?,
        cost: row.real_or_none("cost")?,
        epoch_usage: usage_if_known(row, "epoch_time_s", "epoch_energy_j")?,
        untuned_epoch_usage: usage_if_known(row, "untuned_epoch_time_s", "untuned_epoch_energy_j")?,
        samples: row.whole_or_none("samples")?,
        curve: Vec::new(),
        is_sound: row.truth("is_sound")?,
        warnings: row.text("warnings")?.split_whitespace().map(String::from).collect(),
    })
}

pub fn series(row: Row) -> Result<Series> {
    Ok(Series {
        job: row.parsed("job")?,
        hardware: row.parsed("hardware")?,
        target: row.parsed("target")?,
    })
}

pub fn of_epoch(run: &RunRecord, epoch: &EpochRecord) -> Fields {
    let device_energy: serde_json::Value = epoch.device_energy.iter().map(|part| part.0).collect();
    vec![
        ("job", run.series.job.as_str().into()),
        ("run", run.number.into()),
        ("epoch", epoch.epoch.into()),
        ("steps", epoch.steps.into()),
        ("time_s", seconds(Some(epoch.usage))),
        ("energy_j", joules(Some(epoch.usage))),
        ("steps_time_s", seconds(Some(epoch.steps_usage))),
        ("steps_energy_j", joules(Some(epoch.steps_usage))),
        ("metric", epoch.metric.filter(|metric| metric.is_finite()).into()),
        ("power_limit_w", watts(epoch.power_limit)),
        ("energy_source", epoch.energy_source.name().into()),
        ("device_energy_j", device_energy.to_string().into()),
        ("data_wait_s", epoch.data_wait.map(|wait| wait.0).into()),
    ]
}

pub fn epoch(row: Row) -> Result<EpochRecord> {
    Ok(EpochRecord {
        run: row.whole("run")?,
        epoch: row.whole("epoch")?,
        steps: row.whole("steps")?,
        usage: usage(row, "time_s", "energy_j")?,
        steps_usage: usage(row, "steps_time_s", "steps_energy_j")?,
        metric: row.real_or_none("metric")?,
        data_wait: row.real_or_none("data_wait_s")?.map(Seconds),
        power_limit: power(row, "power_limit_w")?,
        energy_source: row.parsed("energy_source")?,
        device_energy: row.json::<Vec<f64>>("device_energy_j")?.into_iter().map(Joules).collect(),
    })
}

pub fn of_window(run: &RunRecord, window: &WindowRecord) -> Fields {
    vec![
        ("job", run.series.job.as_str().into()),
        ("run", run.number.into()),
        ("epoch", window.epoch.into()),
        ("first_step", window.first_step.into()),
        ("warmup_steps", window.warmup_steps.into()),
        ("profile_steps", window.profile_steps.into()),
        ("power_limit_w", watts(window.power_limit)),
        ("start_s", window.start.map(|start| start.0).into()),
        ("time_s", seconds(Some(window.usage))),
        ("energy_j", joules(Some(window.usage))),
        ("batch_size", window.batch_size.into()),
        ("samples", window.samples.into()),
        ("weight", window.weight.into()),
        ("disturbance", window.disturbance.map(Disturbance::name).into()),
        ("energy_source", window.energy_source.name().into()),
        ("generation", window.generation.into()),
    ]
}

pub fn window(row: Row) -> Result<WindowRecord> {
    Ok(WindowRecord {
        run: row.whole("run")?,
        epoch: row.whole("epoch")?,
        first_step: row.whole("first_step")?,
        warmup_steps: row.whole("warmup_steps")?,
        profile_steps: row.whole("profile_steps")?,
        power_limit: power(row, "power_limit_w")?,
        start: row.real_or_none("start_s")?.map(Seconds),
        usage: usage(row, "time_s", "energy_j")?,
        batch_size: row.whole("batch_size")?,
        samples: row.whole("samples")?,
        weight: row.real("weight")?,
        disturbance: row.parsed_or_none("disturbance")?,
        energy_source: row.parsed("energy_source")?,
        generation: row.whole("generation")?,
    })
}

pub fn profile_key(run: &RunRecord) -> Fields {
    vec![
        ("job", run.series.job.as_str().into()),
        ("hardware", run.series.hardware.as_str().into()),
        ("batch_size", run.batch_size.into()),
        ("found_limit_w", run.found_limit.unwrap_or_default().0.into()),
    ]
}

pub fn of_profile(run: &RunRecord, profile: &Profile) -> Fields {
    let (limit, sample) = profile.pace.unzip();
    let mut fields = profile_key(run);
    fields.extend([
        ("generation", profile.generation.into()),
        ("pace_limit_w", watts(limit)),
        ("pace_sample_time_s", seconds(sample)),
        ("pace_sample_energy_j", joules(sample)),
    ]);
    fields
}

/// Without its windows.
pub fn profile(row: Row) -> Result<Profile> {
    let sample = usage_if_known(row, "pace_sample_time_s", "pace_sample_energy_j")?;
    let pace = power(row, "pace_limit_w")?.zip(sample);
    Ok(Profile { generation: row.whole("generation")?, windows: Vec::new(), pace })
}

fn watts(power: Option<Watts>) -> Cell {
    power.map(|power| power.0).into()
}

fn seconds(usage: Option<Usage>) -> Cell {
    usage.map(|usage| usage.time.0).into()
}

fn joules(usage: Option<Usage>) -> Cell {
    usage.and_then(|usage| usage.energy).map(|energy| energy.0).into()
}

fn power(row: Row, column: &str) -> Result<Option<Watts>> {
    Ok(row.real_or_none(column)?.map(Watts))
}

fn usage(row: Row, time: &str, energy: &str) -> Result<Usage> {
    Ok(Usage { time: Seconds(row.real(time)?), energy: row.real_or_none(energy)?.map(Joules) })
}

fn usage_if_known(row: Row, time: &str, energy: &str) -> Result<Option<Usage>> {
    row.real_or_none(time)?.map(|_| usage(row, time, energy)).transpose()
}
