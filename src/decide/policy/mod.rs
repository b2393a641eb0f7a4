//! Which batch size the next run takes. A policy is a function of the job, its history and a seed,
//! so it holds no state to lose.

mod bayes;
mod trial;
mod zeus;

use std::collections::BTreeMap;

use std::fmt::Write;

pub use trial::{Trial, Verdict};

use super::cost::CostModel;
use super::seeds::{self, Purpose};
use super::stopping::Standing;
use crate::data::error::{Error, Result};
use crate::data::job::Job;
use crate::data::record::{CANCELLED, Outcome, RunRecord, samples_seen};
use crate::data::settings::Policy;
use crate::data::text::count;
use crate::data::units::Seconds;

/// A size that has never reached the target may fail this often in one recurrence.
const FAILURES_PER_SIZE: usize = 2;

/// A recurrence ends in an error after this many failures.
const FAILURES_IN_ALL: usize = 12;
/// After this many early stops in a recurrence, the past is no guide, and runs go to their end.
const MOST_STOPS: usize = 6;
/// A size whose runs keep ending for reasons unknown is left for this many runs, doubled each time.
const REST_AFTER_CRASHES: usize = 4;
/// Until a probe has shown what one takes.
const USUAL_PROBE: Seconds = Seconds(2.0);

pub struct Question<'a> {
    pub job: &'a Job,
    pub cost_model: CostModel,
    /// The series so far, oldest first, with the runs in progress.
    pub runs: &'a [RunRecord],
    pub recurrence: u64,
    pub may_probe: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub batch_size: usize,
    /// Only measure the cost of a few steps.
    pub is_probe: bool,
    pub reason: String,
    pub stop: StopRule,
}

/// When to give up on a run that has not reached the target.
#[derive(Clone, Debug, Default)]
pub struct StopRule {
    /// The run stops before it would pass this cost.
    pub cost_ceiling: Option<f64>,
    pub outlook: Option<bayes::Outlook>,
}

impl StopRule {
    pub fn stops(&self, standing: &Standing) -> bool {
        let Some((spent, next_epoch)) = standing.costs else { return false };
        self.cost_ceiling.is_some_and(|ceiling| spent + next_epoch > ceiling)
            || self
                .outlook
                .as_ref()
                .is_some_and(|outlook| outlook.is_hopeless(standing, next_epoch))
    }
}

/// What each policy chooses from.
struct Choices<'a> {
    job: &'a Job,
    /// The candidates that fit in memory, smallest first.
    sizes: Vec<usize>,
    /// Those of `sizes` that this recurrence may still try. Never empty.
    open: Vec<usize>,
    trials: Vec<Trial<'a>>,
    recurrence: u64,
    /// `None` if there is no way to probe.
    probing: Option<Probing>,
}

struct Probing {
    cost: f64,
    /// The sizes that are not to be probed again, whatever came of it.
    done: Vec<usize>,
}

/// The next run, or an error that lists what was tried if nothing is left to try.
pub fn plan(question: &Question) -> Result<Plan> {
    let job = question.job;
    let choices = Choices::of(question).ok_or_else(|| give_up(question))?;
    if job.policy == Policy::Sweep {
        let ours = || question.runs.iter().filter(|run| run.recurrence == question.recurrence);
        let next = choices.sizes.iter().find(|&&size| ours().all(|run| run.batch_size != size));
        let batch_size = *next.ok_or_else(|| give_up(question))?;
        return Ok(Plan {
            batch_size,
            is_probe: false,
            reason: "the next in a sweep".into(),
            stop: StopRule::default(),
        });
    }
    if let [only] = choices.sizes[..] {
        let reason =
            if job.policy == Policy::Fixed { "the fixed size" } else { "the only candidate" };
        return Ok(Plan {
            batch_size: only,
            is_probe: false,
            reason: reason.into(),
            stop: StopRule::default(),
        });
    }

    let mut random = seeds::stream(job.seed, Purpose::Policy, question.runs.len() as u64);
    let mut plan = match job.policy {
        Policy::Zeus => zeus::plan(&choices, &mut random),
        _ => bayes::plan(&choices),
    };
    if choices.sizes.iter().map(|&size| choices.stops_of(size)).sum::<usize>() >= MOST_STOPS {
        plan.stop = StopRule::default();
    }
    Ok(plan)
}

/// What the runs so far say, whichever policy chose them.
#[derive(Default)]
pub struct Appraisal {
    /// Of the allowed sizes that have reached the target, the one with the lowest expected cost.
    pub best: Option<usize>,
    /// The expected epochs to the target, by size.
    pub epochs: BTreeMap<usize, f64>,
}

pub fn appraise(question: &Question, is_allowed: impl Fn(usize) -> bool) -> Appraisal {
    let Some(choices) = Choices::of(question) else { return Appraisal::default() };
    let model = bayes::Model::fit(&choices);
    let allowed: Vec<usize> =
        choices.sizes.iter().copied().filter(|&size| is_allowed(size)).collect();
    let sizes = question.job.batch_sizes.iter().flatten();
    Appraisal {
        best: model.best_proven(&allowed).or_else(|| model.best_proven(&choices.sizes)),
        epochs: sizes.filter_map(|&size| Some((size, model.epochs_at(size)?))).collect(),
    }
}

impl<'a> Choices<'a> {
    fn of(question: &Question<'a>) -> Option<Choices<'a>> {
        let (job, runs) = (question.job, question.runs);
        let mut sizes = match job.policy {
            Policy::Fixed => vec![job.starting_size()],
            _ => job.candidates(samples_seen(runs)),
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
            (question.may_probe && job.samples.or(samples_seen(runs)).is_some()).then(|| {
                let last = trials
                    .iter()
                    .rfind(|trial| trial.verdict == Verdict::Probed)
                    .map(|trial| trial.cost);
                let usual = question
                    .cost_model
                    .top_power
                    .map_or(USUAL_PROBE.0, |power| (power * USUAL_PROBE).0);
                // A probe that took the process down with it would do so at every start.
                let is_done = |run: &&RunRecord| {
                    run.recurrence == question.recurrence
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
        (has_hope && !open.is_empty()).then_some(Choices {
            probing,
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

/// A crash is not blamed on the size. But if the size is the cause, as when the host runs out of
/// memory, trying it every time would leave the job with no model at all.
fn is_resting(runs: &[RunRecord], size: usize) -> bool {
    let at_size = || {
        runs.iter().rev().enumerate().filter(|(_, run)| {
            run.batch_size == size && !run.is_probe && !run.warnings.contains(CANCELLED)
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

fn give_up(question: &Question) -> Error {
    let mut message = match question.job.target {
        Some(target) => format!("no run reached a metric of {target}. Tried:"),
        None => "no run finished. Tried:".to_owned(),
    };
    let ours = question.runs.iter().filter(|run| run.recurrence == question.recurrence);
    for (run, outcome) in ours
        .filter(|run| !run.is_probe || run.outcome == Some(Outcome::OutOfMemory))
        .filter_map(|run| Some((run, run.outcome?)))
    {
        let _ = write!(
            message,
            "\n  batch size {}: {outcome} after {}",
            run.batch_size,
            count(run.epochs, "epoch")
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
