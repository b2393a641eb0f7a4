//! The rules that hold for every policy, around the choice of the job's own.

use super::bayes::{self, model::Model};
use super::candidates::{Candidates, Context};
use super::constants::MOST_STOPS;
use super::plan::{Plan, StopRule};
use super::zeus;
use crate::tuning::seeds::{self, Purpose};
use crate::types::options::Policy;
use crate::types::reason::Reason;
use crate::types::record::Outcome;
use crate::types::refusal::Refusal;

/// The next run, or an error that lists what was tried if nothing is left to try.
pub fn plan(context: &Context) -> Result<Plan, Refusal> {
    let job = context.job;
    let candidates = Candidates::of(context).ok_or_else(|| give_up(context))?;
    if job.policy == Policy::Sweep {
        let ours = || context.runs.iter().filter(|run| run.recurrence == context.recurrence);
        let next = candidates.sizes.iter().find(|&&size| ours().all(|run| run.batch_size != size));
        let batch_size = *next.ok_or_else(|| give_up(context))?;
        return Ok(Plan {
            batch_size,
            is_probe: false,
            reason: Reason::Sweep,
            stop: StopRule::default(),
        });
    }
    if let [only] = candidates.sizes[..] {
        let reason =
            if job.policy == Policy::Fixed { Reason::Fixed } else { Reason::OnlyCandidate };
        return Ok(Plan { batch_size: only, is_probe: false, reason, stop: StopRule::default() });
    }

    let mut random = seeds::stream(job.seed, Purpose::Policy, context.runs.len() as u64);
    let mut plan = match job.policy {
        Policy::Zeus => zeus::plan(&candidates, &mut random),
        _ => bayes::choose::plan(&candidates),
    };
    if candidates.sizes.iter().map(|&size| candidates.stops_of(size)).sum::<usize>() >= MOST_STOPS {
        plan.stop = StopRule::default();
    }
    Ok(plan)
}

/// Of the allowed sizes that have reached the target, the one with the lowest expected cost,
/// whichever policy chose the runs.
pub fn best_size(context: &Context, is_allowed: impl Fn(usize) -> bool) -> Option<usize> {
    let candidates = Candidates::of(context)?;
    let model = Model::fit(&candidates);
    let allowed: Vec<usize> =
        candidates.sizes.iter().copied().filter(|&size| is_allowed(size)).collect();
    model.best_proven(&allowed).or_else(|| model.best_proven(&candidates.sizes))
}

fn give_up(context: &Context) -> Refusal {
    let ours = context.runs.iter().filter(|run| run.recurrence == context.recurrence);
    let tried = ours.filter(|run| !run.is_probe || run.outcome == Some(Outcome::OutOfMemory));
    Refusal::NoSizeLeft { target: context.job.target, tried: tried.cloned().collect() }
}
