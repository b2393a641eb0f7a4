//! The settings that each series last ran with, so that its next run can be explained without the
//! program that trains it.

use rusqlite::{Connection, Result, Row, params};

use super::rows::{parsed, put, unreadable, whole};
use crate::data::job::Job;
use crate::data::record::Series;
use crate::data::target::Target;

pub struct Settings {
    pub series: Series,
    pub job: Job,
    pub has_prober: bool,
}

pub fn store(db: &Connection, Settings { series, job, has_prober }: &Settings) -> Result<()> {
    let values = params![
        series.job,
        series.hardware,
        series.target,
        job.target.map(|target| target.value),
        job.target.is_some_and(|target| target.lower_is_better),
        serde_json::Value::from(job.batch_sizes.clone()).to_string(),
        job.starting_size() as i64,
        job.samples.map(|samples| i64::try_from(samples).unwrap_or(i64::MAX)),
        i64::try_from(job.max_epochs).unwrap_or(i64::MAX),
        job.eta,
        job.beta,
        job.policy.name(),
        job.seed.cast_signed(),
        has_prober,
    ];
    put(db, "settings", values)
}

pub fn read(row: &Row) -> Result<Settings> {
    let series = Series { job: row.get(0)?, hardware: row.get(1)?, target: row.get(2)? };
    let lower_is_better = row.get(4)?;
    let job = Job {
        target: row.get::<_, Option<f64>>(3)?.map(|value| Target { value, lower_is_better }),
        batch_sizes: serde_json::from_str(&row.get::<_, String>(5)?)
            .map_err(|error| unreadable(5, error))?,
        start: Some(whole(row, 6)?),
        samples: row.get::<_, Option<i64>>(7)?.map(|_| whole(row, 7)).transpose()?,
        max_epochs: whole(row, 8)?,
        eta: row.get(9)?,
        beta: row.get(10)?,
        policy: parsed(11, &row.get::<_, String>(11)?)?,
        seed: row.get::<_, i64>(12)?.cast_unsigned(),
        ..Job::new(series.job.clone())
    };
    Ok(Settings { series, job, has_prober: row.get(13)? })
}
