//! Decides which run comes next: a new one that the policy chooses, or an interrupted one.

use rand::RngExt;

use super::batch_size::{self, Context, StopRule};
use super::cost::CostModel;
use super::seeds::{self, Purpose};
use super::training::Setup;
use crate::types::reading::DeviceState;
use crate::types::record::{Numbers, RunRecord, Series, samples_seen};
use crate::types::refusal::{Difference, Refusal};
use crate::types::setting::{MICRO_BATCH_SIZE, Values};
use crate::types::tasks;
use crate::types::units::Usage;

/// Plans a recurrence's next run. It owns all that it needs, so that it can be used on the thread that has the history
/// locked.
#[derive(Clone)]
pub struct Planner {
    pub setup: Setup,
    pub has_prober: bool,
    /// The id of the recurrence's latest run.
    pub(super) last_run: Option<String>,
}

impl Planner {
    pub fn series(&self) -> Series {
        self.setup.job.series(&self.setup.hardware.name)
    }

    /// The next run, given the series so far. The driver adds its id and its starting time.
    pub fn choose(
        &self,
        runs: &[RunRecord],
        next: Numbers,
        device: &DeviceState,
    ) -> Result<(RunRecord, StopRule), Refusal> {
        let Setup { job, hardware, .. } = &self.setup;
        let last = self.last_run.as_ref().and_then(|id| runs.iter().rfind(|run| run.id == *id));
        let recurrence = last.map_or(next.recurrence, |run| run.recurrence);
        let cost_model = CostModel { eta: job.eta, top_power: hardware.top_power };
        let seen = samples_seen(&tasks::of_latest_task(runs));
        let samples = job.samples.or(seen);
        // A probe is too short to find a micro-batch size, so its cost would mislead.
        let may_probe = self.has_prober
            && job.micro_batch_size.is_none()
            && device.is_reliable
            && (samples.is_some() || self.setup.probes_count_steps);
        let plan = batch_size::plan(&Context { job, cost_model, runs, recurrence, may_probe })?;
        let drawn_seed: u32 = seeds::stream(job.seed, Purpose::Model, next.run).random();
        let run = RunRecord {
            number: next.run,
            recurrence,
            is_probe: plan.is_probe,
            samples,
            tolerance: job.tolerance,
            metric: job.metric.clone(),
            task: tasks::latest(runs).map(String::from),
            // The size of a repeat is the user's own choice, so its model is not judged.
            reference_metric: batch_size::reference_metric(job, runs)
                .filter(|_| job.repeat.is_none()),
            start_size: job.starting_size(),
            start_settings: Values::default()
                .with(MICRO_BATCH_SIZE, job.micro_batch_size.map(|size| size.min(plan.batch_size))),
            max_epochs: job.max_epochs,
            max_steps: job.max_steps,
            candidates: job.candidates(seen),
            seed: job.repeat.map_or(drawn_seed.into(), |(_, seed)| seed),
            reason: plan.reason,
            eta: job.eta,
            max_slowdown: job.max_slowdown,
            gpus: Some(hardware.devices),
            top_power: hardware.top_power,
            found_limit: hardware.found_limit,
            energy_source: device.source,
            // Unknown, not zero, if the process dies before anything is saved.
            usage: Usage { energy: None, ..Usage::ZERO },
            ..RunRecord::new(self.series(), plan.batch_size)
        };
        Ok((run, plan.stop))
    }

    /// What would make `run` a different training if it were resumed. `None` if nothing would.
    pub fn difference(&self, run: &RunRecord) -> Option<Difference> {
        let (job, series) = (&self.setup.job, self.series());
        if run.series.hardware != series.hardware {
            Some(Difference::Hardware(run.series.hardware.clone()))
        } else if run.series.goal != series.goal {
            Some(Difference::Goal(run.series.goal))
        } else if run.start_size != job.starting_size() && !job.takes_scripts_size {
            Some(Difference::StartingSize(run.start_size))
        } else {
            (run.max_epochs != job.max_epochs).then_some(Difference::MaxEpochs(run.max_epochs))
        }
    }
}
