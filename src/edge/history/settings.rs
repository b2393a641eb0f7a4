//! The settings that each series last ran with, so that its next run can be explained without the
//! program that trains it.

use super::rows;
use super::sql::{Fields, Row};
use crate::data::error::Result;
use crate::data::job::Job;
use crate::data::record::Series;

pub struct Settings {
    pub series: Series,
    pub job: Job,
    pub has_prober: bool,
}

pub fn fields(Settings { series, job, has_prober }: &Settings) -> Fields {
    vec![
        ("job", series.job.as_str().into()),
        ("hardware", series.hardware.as_str().into()),
        ("target", series.target.as_str().into()),
        ("batch_sizes", serde_json::Value::from(job.batch_sizes.clone()).to_string().into()),
        ("start", job.starting_size().into()),
        ("samples", job.samples.into()),
        ("max_epochs", job.max_epochs.into()),
        ("eta", job.eta.into()),
        ("beta", job.beta.into()),
        ("policy", job.policy.name().into()),
        ("seed", job.seed.into()),
        ("has_prober", (*has_prober).into()),
    ]
}

pub fn read(row: Row) -> Result<Settings> {
    let series = rows::series(row)?;
    let job = Job {
        target: series.parsed_target(),
        batch_sizes: row.json("batch_sizes")?,
        start: Some(row.whole("start")?),
        samples: row.whole_or_none("samples")?,
        max_epochs: row.whole("max_epochs")?,
        eta: row.real("eta")?,
        beta: row.real("beta")?,
        policy: row.parsed("policy")?,
        seed: row.whole::<i64>("seed")?.cast_unsigned(),
        ..Job::new(series.job.clone())
    };
    Ok(Settings { series, job, has_prober: row.truth("has_prober")? })
}
