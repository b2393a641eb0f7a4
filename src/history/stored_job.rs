//! The job that each series last ran with, so that its next run can be explained without the
//! program that trains it.

use crate::types::column::{Column, Field, field};
use crate::types::goal::Goal;
use crate::types::job::Job;
use crate::types::record::Series;
use crate::types::tables::{Table, table};

#[derive(Clone)]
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
            |stored, form| stored.series.goal.encode(form),
            |stored, goal: Goal| {
                (stored.series.goal, stored.job.target) = (goal, goal.target());
                stored.job.lower_is_better = goal.is_schedule() && goal.lower_is_better();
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
        field!("micro_batch_size", job.micro_batch_size).since(3),
    ]
);
