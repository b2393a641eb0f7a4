//! Runs the real policies against recorded training runs.
//!
//! A policy gets here what it gets live: the records of the runs so far, and a run's figures as
//! each epoch ends. It lives in a layer that knows nothing of recordings.

#[doc(hidden)]
pub mod curves;
pub mod driver;
#[doc(hidden)]
pub mod exact;

use rand::seq::IndexedRandom;

use crate::decisions::batch_size::{self, Context, Plan, Progress};
use crate::decisions::cost::CostModel;
use crate::decisions::seeds::{self, Purpose, Random};
use crate::decisions::stopping::Stopping;
use crate::types::error::{Error, Result};
use crate::types::job::Job;
use crate::types::options::Policy;
use crate::types::record::{Outcome, RunRecord, Series};
use crate::types::recording::{RecordedSize, Recording};
use crate::types::units::{Seconds, Usage, Watts};

const PROBE_TIME: Seconds = Seconds(2.0);
/// When a policy gives up though the target can be reached, it is asked again this many times, as
/// a user would start the job again.
const RESTARTS: u64 = 50;

/// A job and the recording that stands in for its training.
pub struct Replay {
    job: Job,
    recording: Recording,
    may_probe: bool,
    runs: Vec<RunRecord>,
    models: u64,
}

impl Replay {
    /// The job's target and candidates are taken from the recording.
    pub fn new(recording: &Recording, job: Job, may_probe: bool) -> Result<Replay> {
        // Probes need a length for the dataset, though any that fills the sizes will do.
        let job = job
            .samples(usize::MAX)
            .target(recording.target)
            .batch_sizes(recording.sizes.iter().map(|size| size.batch_size));
        job.check()?;
        Ok(Replay { job, recording: recording.clone(), may_probe, runs: Vec::new(), models: 0 })
    }

    /// Replays this many more recurrences.
    pub fn recur(&mut self, recurrences: usize) -> Result<()> {
        for _ in 0..recurrences {
            let first = self.runs.len();
            let outcome = self.get_a_model();
            self.models += 1;
            let models = self.models;
            self.runs[first..].iter_mut().for_each(|run| run.recurrence = models);
            outcome?;
        }
        Ok(())
    }

    /// Carries on with the same history on another recording, as when the data changes.
    pub fn switch_to(&mut self, recording: &Recording) {
        self.recording = recording.clone();
        self.job.batch_sizes = Some(recording.sizes.iter().map(|size| size.batch_size).collect());
    }

    /// The cost of all runs and probes so far, in runs at the best size and limit, less one for
    /// each model.
    pub fn regret(&self) -> f64 {
        let best = self.best().map_or(f64::NAN, |(_, cost)| cost);
        self.runs.iter().filter_map(|run| run.cost).sum::<f64>() / best - self.models as f64
    }

    /// The best size, and the expected cost of one model there, retries included.
    pub fn best(&self) -> Option<(usize, f64)> {
        let costs = self
            .recording
            .sizes
            .iter()
            .filter_map(|size| Some((size.batch_size, self.expected_cost(size)?)));
        costs.min_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The batch size of each run so far, probes left out.
    pub fn batch_sizes(&self) -> Vec<usize> {
        self.runs.iter().filter(|run| !run.is_probe).map(|run| run.batch_size).collect()
    }

    /// The size that the policy would take next.
    pub fn next_size(&self) -> Result<usize> {
        Ok(self.plan(self.models + 1)?.batch_size)
    }

    pub(crate) fn runs(&self) -> &[RunRecord] {
        &self.runs
    }

    fn get_a_model(&mut self) -> Result<()> {
        let is_tried = |size: &&RecordedSize| {
            self.job.policy != Policy::Fixed || size.batch_size == self.job.starting_size()
        };
        let can_reach = self
            .recording
            .sizes
            .iter()
            .filter(is_tried)
            .any(|size| self.expected_cost(size).is_some());
        let mut restarts = 0;
        loop {
            let recurrence = self.models + 1 + restarts;
            let plan = match self.plan(recurrence) {
                Err(_) if can_reach && restarts < RESTARTS => {
                    restarts += 1;
                    continue;
                }
                plan => plan?,
            };
            let run = self.run(plan, recurrence)?;
            let has_reached = run.outcome == Some(Outcome::Reached);
            self.runs.push(run);
            if has_reached {
                return Ok(());
            }
        }
    }

    fn plan(&self, recurrence: u64) -> Result<Plan> {
        let (job, cost_model) = (&self.job, self.cost_model());
        Ok(batch_size::plan(&Context {
            job,
            cost_model,
            runs: &self.runs,
            recurrence,
            may_probe: self.may_probe,
        })?)
    }

    fn run(&self, plan: Plan, recurrence: u64) -> Result<RunRecord> {
        let missing =
            || Error::input(format!("the recording has no batch size {}.", plan.batch_size));
        let size = self
            .recording
            .sizes
            .iter()
            .find(|size| size.batch_size == plan.batch_size)
            .ok_or_else(missing)?;
        let highest = *size.epochs.last().ok_or_else(missing)?;
        let number = self.runs.len() as u64 + 1;
        let mut run = RunRecord {
            number,
            recurrence,
            is_probe: plan.is_probe,
            ..RunRecord::new(Series::default(), plan.batch_size)
        };
        let (limit, epoch) = if plan.is_probe || self.job.policy == Policy::Fixed {
            highest
        } else {
            self.best_limit(size).unwrap_or(highest)
        };
        (run.power_limit, run.epoch_usage) = (Some(limit), Some(epoch));
        if plan.is_probe {
            run.usage = Usage::at(epoch.power().unwrap_or_default(), PROBE_TIME);
            run.outcome = Some(Outcome::Completed);
        } else {
            self.train(&mut run, size, plan, epoch, self.luck_at(size.batch_size));
        }
        run.cost = self.cost_model().of(run.usage);
        Ok(run)
    }

    fn train(
        &self,
        run: &mut RunRecord,
        size: &RecordedSize,
        plan: Plan,
        epoch: Usage,
        mut random: Random,
    ) {
        let Some(recorded) = size.runs.choose(&mut random) else { return };
        let is_profiled = self.job.policy == Policy::Fixed
            || self.runs.iter().any(|run| run.batch_size == size.batch_size && run.epochs > 0);
        let all_limits: Vec<Usage> = size.epochs.iter().map(|&(_, usage)| usage).collect();
        let first_epoch = Usage::mean(&all_limits).filter(|_| !is_profiled).unwrap_or(epoch);
        let (target, cost_model) = (self.recording.target, self.cost_model());
        let stopping = Stopping {
            target: Some(target),
            has_goal: true,
            can_end: true,
            max_epochs: self.job.max_epochs,
            rule: plan.stop,
        };
        while run.outcome.is_none() {
            run.usage = run.usage.plus(if run.epochs == 0 { first_epoch } else { epoch });
            run.epochs += 1;
            let passed = recorded
                .milestones
                .iter()
                .filter(|milestone| milestone.0 <= run.epochs)
                .map(|milestone| milestone.1);
            let furthest =
                passed.min_by(|&a, &b| target.shortfall(a).total_cmp(&target.shortfall(b)));
            let metric =
                if recorded.epochs == Some(run.epochs) { Some(target.value) } else { furthest };
            run.curve.extend(metric.map(|metric| (run.epochs, metric)));
            let costs = cost_model.of(run.usage).zip(cost_model.of(epoch));
            run.outcome = stopping.judge(&Progress { run, costs });
        }
    }

    /// A size's nth run is the same whichever policy asks for it, which makes comparisons fairer.
    fn luck_at(&self, batch_size: usize) -> Random {
        let earlier =
            self.runs.iter().filter(|run| run.batch_size == batch_size && !run.is_probe).count();
        seeds::stream(self.job.seed, Purpose::Replay, ((batch_size as u64) << 32) ^ earlier as u64)
    }

    fn cost_model(&self) -> CostModel {
        CostModel { eta: self.job.eta, top_power: Some(self.recording.top_power) }
    }

    fn best_limit(&self, size: &RecordedSize) -> Option<(Watts, Usage)> {
        let cost = |epoch: &(Watts, Usage)| self.cost_model().of(epoch.1).unwrap_or(f64::MAX);
        size.epochs.iter().copied().min_by(|a, b| cost(a).total_cmp(&cost(b)))
    }

    fn expected_cost(&self, size: &RecordedSize) -> Option<f64> {
        let most = self.job.max_epochs;
        let reached =
            size.runs.iter().filter(|run| run.epochs.is_some_and(|epochs| epochs <= most)).count();
        let spent: f64 =
            size.runs.iter().map(|run| run.epochs.unwrap_or(most).min(most) as f64).sum();
        let epoch = self.cost_model().of(self.best_limit(size)?.1)?;
        (reached > 0).then(|| epoch * spent / reached as f64)
    }
}
