//! What a script is told of its run.

use serde_json::{Value, json};

use super::protocol::VERSION;
use crate::tuner::run::Run;
use crate::types::job::Job;
use crate::types::record::RunRecord;

/// How a script can learn its batch size from the launcher.
#[derive(Clone, Copy, PartialEq)]
#[doc(hidden)]
pub enum SizeSource {
    /// The job has none.
    None,
    /// By asking for it.
    Protocol,
    /// From its arguments too.
    Arguments,
    /// Its arguments have the size of one batch on one device.
    LocalArguments,
}

impl SizeSource {
    pub(super) fn is_in_arguments(self) -> bool {
        matches!(self, SizeSource::Arguments | SizeSource::LocalArguments)
    }
}

/// The job and the batch size as they stand, which is after any correction by the script.
pub fn current(run: &Run) -> (Job, usize) {
    let now = run.handle().with(|driver| Some((driver.job().clone(), driver.record()?.batch_size)));
    now.flatten().unwrap_or_else(|| (run.job().clone(), run.batch_size()))
}

/// The answer to `hello`. `resumed_at` has the epochs and the steps that the run began from.
pub fn of(
    run: &Run,
    (has_batch_size, names_metric): (bool, bool),
    resumed_at: (usize, usize),
    micro_batch_size: Option<usize>,
) -> Value {
    let (job, size) = current(run);
    json!({
        "protocol": VERSION,
        "run": run.number(),
        "batch_size": has_batch_size.then_some(size),
        "start_batch_size": has_batch_size.then(|| job.starting_size()),
        "micro_batch_size": micro_batch_size,
        "learning_rate_factor": job.lr_scaling.factor(job.growth_at(size)),
        "steps_factor": 1.0 / job.growth_at(size),
        "metric": job.metric.filter(|_| names_metric),
        "seed": run.seed(),
        "max_epochs": run.max_epochs(),
        "has_default_epochs": run.job().has_default_epochs,
        "max_steps": run.max_steps(),
        "epochs_done": resumed_at.0,
        "steps_done": resumed_at.1,
        "goal": run.handle().with(|driver| goal(driver.record()?)).flatten(),
    })
}

/// Enough for a script that has lost the launcher to stop at its target, and to drop a worse model.
/// The two figures are of the metric times `sign`, so that higher is better.
fn goal(run: &RunRecord) -> Option<Value> {
    let quality = |metric| run.series.quality(metric);
    let reference = run.reference_metric.filter(|_| run.batch_size != run.start_size);
    (!run.series.goal.is_none()).then(|| {
        json!({
            "sign": quality(1.0),
            "target": run.series.goal.target().map(|target| quality(target.value)),
            "least": reference.zip(run.tolerance).map(|(metric, tolerance)| quality(metric) - tolerance),
        })
    })
}
