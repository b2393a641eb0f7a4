//! The sizes that the next run may take, and the trials that there are to learn from.

use super::constants::{FAILURES_IN_ALL, FAILURES_PER_SIZE, UNBOUNDED_EPOCHS, USUAL_PROBE};
use super::pace::Pace;
use super::setbacks::Setbacks;
use super::trial::{Trial, TrialState};
use super::unit::Unit;
use crate::decisions::cost::CostModel;
use crate::types::job::Job;
use crate::types::options::Policy;
use crate::types::record::{Outcome, RunRecord, samples_seen};
use crate::types::warning::WarningKind;

/// All that a policy may go by.
pub struct Context<'a> {
    pub job: &'a Job,
    pub cost_model: CostModel,
    /// The series so far, oldest first, with the runs in progress.
    pub runs: &'a [RunRecord],
    pub recurrence: u64,
    pub may_probe: bool,
}

impl<'a> Context<'a> {
    /// The runs of this recurrence.
    pub fn ours(&self) -> impl DoubleEndedIterator<Item = &'a RunRecord> {
        self.runs.iter().filter(|run| run.recurrence == self.recurrence)
    }
}

/// What each policy chooses from.
pub struct Candidates<'a> {
    pub job: &'a Job,
    /// The candidates that fit in memory, smallest first.
    pub sizes: Vec<usize>,
    /// Those of `sizes` that this recurrence may still try. Never empty.
    pub open: Vec<usize>,
    pub trials: Vec<Trial<'a>>,
    pub recurrence: u64,
    /// Whether a run of this recurrence has ended below the tolerance. No trial follows that.
    pub has_lost_a_model: bool,
    pub unit: Unit,
    pub pace: Pace,
    /// For a job by steps, the reports of a metric that a run has room for.
    pub max_epochs: usize,
    /// `None` if there is no way to probe.
    pub probing: Option<Probing>,
}

pub struct Probing {
    pub cost: f64,
    /// The sizes that are not to be probed again, whatever came of it.
    pub done: Vec<usize>,
}

impl<'a> Candidates<'a> {
    pub fn of(context: &Context<'a>) -> Option<Candidates<'a>> {
        let (job, runs) = (context.job, context.runs);
        let mut sizes = match job.policy {
            Policy::Fixed => vec![job.starting_size()],
            _ => job.candidates(samples_seen(runs)),
        };
        let smallest = *sizes.first()?;

        let setbacks = Setbacks::of(runs, job, context.recurrence);
        let ranks = runs.iter().rev().find_map(|run| run.ranks).unwrap_or(1).max(job.parts);
        sizes.retain(|&size| {
            !setbacks.is_too_large(size) && (size % ranks == 0 || size == job.starting_size())
        });
        // Memory may have been freed since, and there is nothing smaller to try.
        if sizes.is_empty() && context.ours().next().is_none() {
            sizes.push(smallest);
        }

        // A neighbour's load is no part of a size's cost, unless the job has never been without one.
        let is_shared = |run: &RunRecord| run.warnings.contains(WarningKind::Shared);
        let has_run_alone = runs.iter().any(|run| run.epoch_usage.is_some() && !is_shared(run));
        let unit = Unit::of(runs, job.starting_size());
        let pace = Pace::of(runs, job.starting_size(), unit);
        let trial = |run| {
            let trial = Trial::of(run, context.cost_model, unit)?;
            let epoch_cost = trial.epoch_cost.filter(|_| !(has_run_alone && is_shared(run)));
            Some(Trial { epoch_cost, ..trial })
        };
        let trials: Vec<Trial> = runs.iter().filter_map(trial).collect();
        let is_fallback = |trial: &Trial| {
            trial.reached()
                && sizes.contains(&trial.batch_size)
                && !setbacks.has_crashed(trial.batch_size)
        };
        if trials.iter().any(is_fallback) {
            sizes.retain(|&size| !setbacks.has_crashed(size));
        }
        let is_open = |&size: &usize| {
            let failed = |run: &&RunRecord| run.batch_size == size && run.has_missed();
            let proven = || trials.iter().any(|trial| trial.batch_size == size && trial.reached());
            let failures = context.ours().filter(failed).count();
            match job.target {
                // With nothing to aim at, a second run would only repeat the first.
                None => failures == 0,
                Some(_) => failures < FAILURES_PER_SIZE || proven(),
            }
        };
        let open: Vec<usize> = sizes.iter().copied().filter(is_open).collect();
        let probing = context.may_probe.then(|| {
            let last = trials
                .iter()
                .rfind(|trial| trial.state == TrialState::Probed)
                .map(|trial| trial.cost);
            let usual =
                context.cost_model.top_power.map_or(USUAL_PROBE.0, |power| (power * USUAL_PROBE).0);
            // A probe that took the process down with it would do so at every start.
            let is_done = |run: &&RunRecord| {
                run.recurrence == context.recurrence
                    || matches!(run.outcome, None | Some(Outcome::Abandoned))
            };
            let done = runs
                .iter()
                .filter(|run| run.is_probe)
                .filter(is_done)
                .map(|run| run.batch_size)
                .collect();
            Probing { cost: last.unwrap_or(usual), done }
        });
        let has_hope = job.policy == Policy::Sweep
            || context.ours().filter(|run| run.has_missed()).count() < FAILURES_IN_ALL;
        (has_hope && !open.is_empty()).then_some(Candidates {
            max_epochs: max_epochs(job, runs),
            probing,
            has_lost_a_model: context
                .ours()
                .any(|run| run.gave_a_model() && run.is_short_of_tolerance()),
            unit,
            pace,
            job,
            sizes,
            open,
            trials,
            recurrence: context.recurrence,
        })
    }

    /// What a run costs apart from its epochs: the lower median of the latest.
    pub fn overhead(&self) -> f64 {
        let mut latest: Vec<f64> =
            self.trials.iter().rev().filter_map(|trial| trial.overhead).take(5).collect();
        latest.sort_by(f64::total_cmp);
        latest.get(latest.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
    }

    /// The size in `sizes` that is the fewest doublings from `size`.
    pub fn nearest(sizes: &[usize], size: usize) -> usize {
        let distance = |other: usize| (other as f64 / size as f64).ln().abs();
        sizes.iter().copied().min_by(|&a, &b| distance(a).total_cmp(&distance(b))).unwrap_or(size)
    }

    /// How often this recurrence has stopped a run of `size` early.
    pub fn stops_of(&self, size: usize) -> usize {
        let stopped = |trial: &&Trial| {
            trial.recurrence == self.recurrence
                && trial.batch_size == size
                && trial.state == TrialState::Stopped
        };
        self.trials.iter().filter(stopped).count()
    }
}

fn max_epochs(job: &Job, runs: &[RunRecord]) -> usize {
    let Some(run) = runs.iter().rfind(|run| run.epochs > 0).filter(|run| run.is_by_steps()) else {
        return job.max_epochs;
    };
    let interval = (run.steps.unwrap_or(0) / run.epochs).max(1);
    let by_steps = job.max_steps.map_or(UNBOUNDED_EPOCHS, |steps| steps.div_ceil(interval));
    if job.has_default_epochs { by_steps } else { by_steps.min(job.max_epochs) }
}
