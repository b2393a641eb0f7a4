//! Which batch size the next run takes. A policy is a function of the job, its history and a seed,
//! so it holds no state to lose.

mod trial;
mod zeus;

use std::fmt::Write;

pub use trial::{Trial, Verdict};

use super::cost::CostModel;
use super::seeds::{self, Purpose};
use super::stopping::Standing;
use crate::data::error::{Error, Result};
use crate::data::job::Job;
use crate::data::record::{Outcome, RunRecord};
use crate::data::settings::Policy;

/// A size that fails this often in one recurrence is not tried again in it.
const FAILURES_PER_SIZE: usize = 2;
/// The same for a size that has reached the target before, whose failures are likelier bad luck.
const FAILURES_PER_PROVEN_SIZE: usize = 12;

pub struct Question<'a> {
    pub job: &'a Job,
    pub cost_model: CostModel,
    /// The series so far, oldest first, with the runs in progress.
    pub runs: &'a [RunRecord],
    pub recurrence: u64,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub batch_size: usize,
    pub reason: String,
    pub stop: StopRule,
}

/// When to give up on a run that has not reached the target.
#[derive(Clone, Debug, Default)]
pub struct StopRule {
    /// The run stops before it would pass this cost.
    pub cost_ceiling: Option<f64>,
}

impl StopRule {
    pub fn stops(&self, standing: &Standing) -> bool {
        let over = |(ceiling, (spent, next_epoch)): (f64, (f64, f64))| spent + next_epoch > ceiling;
        self.cost_ceiling.zip(standing.costs).is_some_and(over)
    }
}

/// What each policy chooses from.
struct Choices<'a> {
    job: &'a Job,
    /// The candidates that fit in memory, smallest first.
    sizes: Vec<usize>,
    /// Those of `sizes` that this recurrence may still try. Never empty.
    open: Vec<usize>,
    trials: Vec<Trial>,
    recurrence: u64,
}

/// The next run, or an error that lists what was tried if nothing is left to try.
pub fn plan(question: &Question) -> Result<Plan> {
    let job = question.job;
    let choices = Choices::of(question).ok_or_else(|| give_up(question))?;
    if let [only] = choices.sizes[..] {
        let reason =
            if job.policy == Policy::Fixed { "the fixed size" } else { "the only candidate" };
        return Ok(Plan { batch_size: only, reason: reason.into(), stop: StopRule::default() });
    }
    let mut random = seeds::stream(job.seed, Purpose::Policy, question.runs.len() as u64);
    Ok(zeus::plan(&choices, &mut random))
}

impl<'a> Choices<'a> {
    fn of(question: &Question<'a>) -> Option<Choices<'a>> {
        let (job, runs) = (question.job, question.runs);
        let mut sizes = match job.policy {
            Policy::Fixed => vec![job.starting_size()],
            _ => job.candidates(runs.iter().rev().find_map(|run| run.samples)),
        };
        let smallest = *sizes.first()?;
        let ours = || runs.iter().filter(|run| run.recurrence == question.recurrence);
        let too_large = smallest_too_large(runs);
        sizes.retain(|&size| size < too_large);
        // Memory may have been freed since, and there is nothing smaller to try.
        if sizes.is_empty() && ours().all(|run| run.outcome != Some(Outcome::OutOfMemory)) {
            sizes.push(smallest);
        }

        let trials: Vec<Trial> =
            runs.iter().filter_map(|run| Trial::of(run, question.cost_model)).collect();
        let is_open = |&size: &usize| {
            let failed = |run: &&RunRecord| {
                run.batch_size == size
                    && matches!(run.outcome, Some(Outcome::OutOfEpochs | Outcome::Diverged))
            };
            let proven = || trials.iter().any(|trial| trial.batch_size == size && trial.reached());
            let failures = ours().filter(failed).count();
            match job.target {
                // With nothing to aim at, a second run would only repeat the first.
                None => failures == 0,
                Some(_) => {
                    failures < FAILURES_PER_SIZE
                        || (failures < FAILURES_PER_PROVEN_SIZE && proven())
                }
            }
        };
        let open: Vec<usize> = sizes.iter().copied().filter(is_open).collect();
        (!open.is_empty()).then_some(Choices {
            job,
            sizes,
            open,
            trials,
            recurrence: question.recurrence,
        })
    }

    /// The size in `sizes` that is the fewest doublings from `size`.
    fn nearest(sizes: &[usize], size: usize) -> usize {
        let distance = |other: usize| (other as f64 / size as f64).ln().abs();
        sizes.iter().copied().min_by(|&a, &b| distance(a).total_cmp(&distance(b))).unwrap_or(size)
    }

    /// How often this recurrence has stopped a run of `size` early.
    fn stops_of(&self, size: usize) -> usize {
        let stopped = |trial: &&Trial| {
            trial.recurrence == self.recurrence
                && trial.batch_size == size
                && trial.verdict == Verdict::Stopped
        };
        self.trials.iter().filter(stopped).count()
    }
}

/// The smallest size that ran out of memory, unless one as large has trained since.
fn smallest_too_large(runs: &[RunRecord]) -> usize {
    runs.iter().fold(usize::MAX, |bound, run| match run.outcome {
        Some(Outcome::OutOfMemory) => bound.min(run.batch_size),
        Some(Outcome::Reached | Outcome::Completed) if run.batch_size >= bound => usize::MAX,
        _ => bound,
    })
}

fn give_up(question: &Question) -> Error {
    let mut message = match question.job.target {
        Some(target) => format!("no run reached a metric of {target}. Tried:"),
        None => "no run finished. Tried:".to_owned(),
    };
    let ours = question.runs.iter().filter(|run| run.recurrence == question.recurrence);
    for (run, outcome) in
        ours.filter(|run| !run.is_probe).filter_map(|run| Some((run, run.outcome?)))
    {
        let _ = write!(
            message,
            "\n  batch size {}: {outcome} after {} epochs",
            run.batch_size, run.epochs
        );
        if let Some((_, metric)) = run.curve.last() {
            let _ = write!(message, ", at {metric:.4}");
        }
    }
    message.push_str(
        "\nIf they ran out of epochs, allow more or ease the target. If they diverged, lower the \
         learning rate. If they ran out of memory, add smaller batch sizes.",
    );
    Error::not_reached(message)
}
