//! The sizes that the next run may take, and the trials that there are to learn from.

use super::constants::{FAILURES_IN_ALL, FAILURES_PER_SIZE, REST_AFTER_CRASHES, USUAL_PROBE};
use super::trial::{Trial, TrialState};
use crate::tuning::cost::CostModel;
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

/// What each policy chooses from.
pub struct Candidates<'a> {
    pub job: &'a Job,
    /// The candidates that fit in memory, smallest first.
    pub sizes: Vec<usize>,
    /// Those of `sizes` that this recurrence may still try. Never empty.
    pub open: Vec<usize>,
    pub trials: Vec<Trial<'a>>,
    pub recurrence: u64,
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
        let ours = || runs.iter().filter(|run| run.recurrence == context.recurrence);
        let too_large = smallest_too_large(runs);
        sizes.retain(|&size| size < too_large);
        // Memory may have been freed since, and there is nothing smaller to try.
        if sizes.is_empty() && ours().all(|run| run.outcome != Some(Outcome::OutOfMemory)) {
            sizes.push(smallest);
        }

        let trials: Vec<Trial> =
            runs.iter().filter_map(|run| Trial::of(run, context.cost_model)).collect();
        if trials.iter().any(|trial| trial.reached() && sizes.contains(&trial.batch_size)) {
            sizes.retain(|&size| !is_resting(runs, size));
        }
        let is_open = |&size: &usize| {
            let failed = |run: &&RunRecord| run.batch_size == size && run.has_missed();
            let proven = || trials.iter().any(|trial| trial.batch_size == size && trial.reached());
            let failures = ours().filter(failed).count();
            match job.target {
                // With nothing to aim at, a second run would only repeat the first.
                None => failures == 0,
                Some(_) => failures < FAILURES_PER_SIZE || proven(),
            }
        };
        let open: Vec<usize> = sizes.iter().copied().filter(is_open).collect();
        let probing =
            (context.may_probe && job.samples.or(samples_seen(runs)).is_some()).then(|| {
                let last = trials
                    .iter()
                    .rfind(|trial| trial.state == TrialState::Probed)
                    .map(|trial| trial.cost);
                let usual = context
                    .cost_model
                    .top_power
                    .map_or(USUAL_PROBE.0, |power| (power * USUAL_PROBE).0);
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
            || ours().filter(|run| run.has_missed()).count() < FAILURES_IN_ALL;
        (has_hope && !open.is_empty()).then_some(Candidates {
            probing,
            job,
            sizes,
            open,
            trials,
            recurrence: context.recurrence,
        })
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

/// A crash is not blamed on the size. But if the size is the cause, as when the host runs out of
/// memory, trying it every time would leave the job with no model at all.
fn is_resting(runs: &[RunRecord], size: usize) -> bool {
    let at_size = || {
        runs.iter().rev().enumerate().filter(|(_, run)| {
            run.batch_size == size
                && !run.is_probe
                && !run.warnings.contains(WarningKind::Cancelled)
        })
    };
    let has_crashed = |(_, run): &(usize, &RunRecord)| {
        matches!(run.outcome, Some(Outcome::Failed | Outcome::Abandoned))
    };
    let crashes = at_size().take_while(has_crashed).count();
    let rest = crashes.checked_sub(2).map_or(0, |more| REST_AFTER_CRASHES << more.min(16));
    at_size().next().is_some_and(|(runs_since, _)| runs_since < rest)
        && at_size().all(|(_, run)| !run.gave_a_model())
}

/// The smallest size that ran out of memory, unless one as large has trained since.
fn smallest_too_large(runs: &[RunRecord]) -> usize {
    runs.iter().fold(usize::MAX, |bound, run| match run.outcome {
        Some(Outcome::OutOfMemory) => bound.min(run.batch_size),
        Some(Outcome::Reached | Outcome::Completed) if run.batch_size >= bound => usize::MAX,
        _ => bound,
    })
}
