//! Records as rows of the history, and back. Values go in the order of `schema.sql`.

use std::str::FromStr;

use rusqlite::types::Type;
use rusqlite::{Connection, Result, Row, params};

use crate::data::error::Error;
use crate::data::record::{EpochRecord, Outcome, RunRecord, Series, WindowRecord};
use crate::data::units::{Joules, Seconds, Usage, Watts};

pub fn put_run(db: &Connection, number: u64, run: &RunRecord) -> Result<()> {
    let values = params![
        run.series.job,
        number as i64,
        run.series.hardware,
        run.series.target,
        run.recurrence as i64,
        run.is_probe,
        run.batch_size as i64,
        run.reason,
        run.started_at,
        run.eta,
        watts(run.top_power),
        run.energy_source.name(),
        run.outcome.map(Outcome::name),
        watts(run.power_limit),
        run.epochs as i64,
        run.usage.time.0,
        joules(Some(run.usage)),
        run.cost,
        seconds(run.epoch_usage),
        joules(run.epoch_usage),
        seconds(run.untuned_epoch_usage),
        joules(run.untuned_epoch_usage),
        run.samples.map(|samples| samples as i64),
        run.is_sound,
        watts(run.found_limit),
    ];
    put(db, "runs", values)
}

pub fn run(row: &Row) -> Result<RunRecord> {
    Ok(RunRecord {
        series: Series { job: row.get(0)?, hardware: row.get(2)?, target: row.get(3)? },
        number: whole(row, 1)? as u64,
        recurrence: whole(row, 4)? as u64,
        is_probe: row.get(5)?,
        batch_size: whole(row, 6)?,
        reason: row.get(7)?,
        started_at: row.get(8)?,
        eta: row.get(9)?,
        top_power: power(row, 10)?,
        energy_source: parsed(11, &row.get::<_, String>(11)?)?,
        outcome: row.get::<_, Option<String>>(12)?.map(|name| parsed(12, &name)).transpose()?,
        power_limit: power(row, 13)?,
        epochs: whole(row, 14)?,
        usage: usage(row, 15)?,
        cost: row.get(17)?,
        epoch_usage: usage_if_known(row, 18)?,
        untuned_epoch_usage: usage_if_known(row, 20)?,
        samples: row.get::<_, Option<i64>>(22)?.map(|_| whole(row, 22)).transpose()?,
        curve: Vec::new(),
        is_sound: row.get(23)?,
        found_limit: power(row, 24)?,
    })
}

pub fn put_epoch(db: &Connection, job: &str, run: u64, epoch: &EpochRecord) -> Result<()> {
    let device_energy: serde_json::Value = epoch.device_energy.iter().map(|part| part.0).collect();
    let values = params![
        job,
        run as i64,
        epoch.epoch as i64,
        epoch.steps as i64,
        epoch.usage.time.0,
        joules(Some(epoch.usage)),
        epoch.steps_usage.time.0,
        joules(Some(epoch.steps_usage)),
        epoch.metric,
        watts(epoch.power_limit),
        epoch.energy_source.name(),
        device_energy.to_string(),
        epoch.data_wait.map(|wait| wait.0),
    ];
    put(db, "epochs", values)
}

pub fn epoch(row: &Row) -> Result<EpochRecord> {
    let device_energy: Vec<f64> =
        serde_json::from_str(&row.get::<_, String>(11)?).map_err(|error| unreadable(11, error))?;
    Ok(EpochRecord {
        run: whole(row, 1)? as u64,
        epoch: whole(row, 2)?,
        steps: whole(row, 3)?,
        usage: usage(row, 4)?,
        steps_usage: usage(row, 6)?,
        metric: row.get(8)?,
        data_wait: row.get::<_, Option<f64>>(12)?.map(Seconds),
        power_limit: power(row, 9)?,
        energy_source: parsed(10, &row.get::<_, String>(10)?)?,
        device_energy: device_energy.into_iter().map(Joules).collect(),
    })
}

pub fn put_window(
    db: &Connection,
    job: &str,
    run: u64,
    profile: i64,
    window: &WindowRecord,
) -> Result<()> {
    let values = params![
        job,
        run as i64,
        window.epoch as i64,
        window.first_step as i64,
        window.warmup_steps as i64,
        window.profile_steps as i64,
        watts(window.power_limit),
        window.usage.time.0,
        joules(Some(window.usage)),
        window.batch_size as i64,
        window.samples as i64,
        window.weight,
        window.disturbance.map(|disturbance| disturbance.name()),
        window.energy_source.name(),
        profile,
        window.generation as i64,
    ];
    put(db, "windows", values)
}

pub fn window(row: &Row) -> Result<WindowRecord> {
    Ok(WindowRecord {
        run: whole(row, 1)? as u64,
        epoch: whole(row, 2)?,
        first_step: whole(row, 3)?,
        warmup_steps: whole(row, 4)?,
        profile_steps: whole(row, 5)?,
        power_limit: power(row, 6)?,
        usage: usage(row, 7)?,
        batch_size: whole(row, 9)?,
        samples: whole(row, 10)?,
        weight: row.get(11)?,
        disturbance: row.get::<_, Option<String>>(12)?.map(|name| parsed(12, &name)).transpose()?,
        energy_source: parsed(13, &row.get::<_, String>(13)?)?,
        generation: whole(row, 15)? as u64,
    })
}

pub fn put(db: &Connection, table: &str, values: &[&dyn rusqlite::ToSql]) -> Result<()> {
    let slots = vec!["?"; values.len()].join(", ");
    db.prepare_cached(&format!("INSERT OR REPLACE INTO {table} VALUES ({slots})"))?
        .execute(values)?;
    Ok(())
}

pub fn watts(power: Option<Watts>) -> Option<f64> {
    power.map(|power| power.0)
}

pub fn seconds(usage: Option<Usage>) -> Option<f64> {
    usage.map(|usage| usage.time.0)
}

pub fn joules(usage: Option<Usage>) -> Option<f64> {
    usage?.energy.map(|energy| energy.0)
}

pub fn whole(row: &Row, column: usize) -> Result<usize> {
    usize::try_from(row.get::<_, i64>(column)?).map_err(|error| unreadable(column, error))
}

pub fn power(row: &Row, column: usize) -> Result<Option<Watts>> {
    Ok(row.get::<_, Option<f64>>(column)?.map(Watts))
}

/// A time, and the energy in the next column.
fn usage(row: &Row, column: usize) -> Result<Usage> {
    let energy = row.get::<_, Option<f64>>(column + 1)?.map(Joules);
    Ok(Usage { time: Seconds(row.get(column)?), energy })
}

pub fn usage_if_known(row: &Row, column: usize) -> Result<Option<Usage>> {
    row.get::<_, Option<f64>>(column)?.map(|_| usage(row, column)).transpose()
}

pub fn parsed<T: FromStr<Err = Error>>(column: usize, name: &str) -> Result<T> {
    name.parse().map_err(|error| unreadable(column, error))
}

pub fn unreadable(
    column: usize,
    error: impl std::error::Error + Send + Sync + 'static,
) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, Type::Text, Box::new(error))
}
