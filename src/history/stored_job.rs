//! The job that each series last ran with, so that its next run can be explained without the
//! program that trains it.

use crate::types::column::{Column, Field, field};
use crate::types::job::Job;
use crate::types::record::Series;
use crate::types::tables::{Table, table};

pub struct StoredJob {
    pub series: Series,
    pub job: Job,
    pub has_prober: bool,
}

table!(
    StoredJob,
    "settings",
    ["job", "hardware", "target"],
    StoredJob { series: Series::default(), job: Job::new(""), has_prober: false },
    [
        Column::<Self>::derived(
            "job",
            |stored, form| stored.series.job.encode(form),
            |stored, name: String| (stored.series.job, stored.job.name) = (name.clone(), name),
        ),
        field!("hardware", series.hardware),
        Column::<Self>::derived(
            "target",
            |stored, form| stored.series.target.encode(form),
            |stored, target: String| {
                stored.series.target = target;
                stored.job.target = stored.series.parsed_target();
                stored.job.lower_is_better = stored.series.target == Series::SCHEDULES[1];
            },
        ),
        Column::<Self>::derived(
            "batch_sizes",
            |stored, _| Some(serde_json::json!(stored.job.batch_sizes).to_string().into()),
            |stored, list: String| stored.job.batch_sizes = serde_json::from_str(&list).ok(),
        ),
        Column::<Self>::derived(
            "start",
            |stored, form| stored.job.starting_size().encode(form),
            |stored, start| stored.job.start = Some(start),
        ),
        field!("samples", job.samples),
        field!("max_epochs", job.max_epochs),
        field!("eta", job.eta),
        field!("beta", job.beta),
        field!("policy", job.policy),
        field!("seed", job.seed),
        field!("has_prober", has_prober),
        field!("tolerance", job.tolerance).since(2),
        field!("max_steps", job.max_steps).since(2),
    ]
);
