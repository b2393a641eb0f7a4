//! The rules that hold for every policy, around the choice of the job's own.

use super::bayes::{self, model::Model};
use super::candidates::{Candidates, Context};
use super::constants::{MOST_STOPS, PLATEAUS};
use super::plan::Plan;
use super::precedent::Precedent;
use super::schedule::Schedule;
use super::{plateau, zeus};
use crate::tuning::seeds::{self, Purpose};
use crate::types::budget::Budget;
use crate::types::options::Policy;
use crate::types::reason::Reason;
use crate::types::record::{Outcome, RunRecord, of_latest_task};
use crate::types::refusal::Refusal;
use crate::types::units::Usage;
use crate::types::warning::WarningKind;

/// The next run, or an error that lists what was tried if nothing is left to try.
pub fn plan(context: &Context) -> Result<Plan, Refusal> {
    let budget = budget_left(context)?;
    let context = &Context { runs: of_latest_task(context.runs), ..*context };
    check_for_plateau(context)?;
    let mut plan = choose(context)
        .ok_or_else(|| Refusal::NoSizeLeft { target: context.job.target, tried: tried(context) })?;
    if budget == Some(Budget::Runs(1)) || context.job.has_one_try {
        plan.stop = plan.stop.without_experience();
    }
    (plan.stop.precedent, plan.stop.budget) = (Precedent::of(context.runs), budget);
    Ok(plan)
}

/// Of the allowed sizes that are known to meet the job's goal, the one with the lowest expected
/// cost, whichever policy chose the runs.
pub fn best_size(context: &Context, is_allowed: impl Fn(usize) -> bool) -> Option<usize> {
    let candidates = Candidates::of(context)?;
    let allowed: Vec<usize> =
        candidates.sizes.iter().copied().filter(|&size| is_allowed(size)).collect();
    if let Some(schedule) = Schedule::of(context, &candidates) {
        return schedule.best_of(&allowed);
    }
    let model = Model::fit(&candidates);
    model.best_proven(&allowed).or_else(|| model.best_proven(&candidates.sizes))
}

fn choose(context: &Context) -> Option<Plan> {
    let job = context.job;
    if let Some((size, _)) = job.repeat {
        return context.ours().next().is_none().then(|| Plan::unstopped(size, Reason::Repeat));
    }
    let candidates = Candidates::of(context)?;
    if job.policy == Policy::Sweep {
        let next =
            candidates.sizes.iter().find(|&&size| context.ours().all(|run| run.batch_size != size));
        return Some(Plan::unstopped(*next?, Reason::Sweep));
    }
    let has_failed = |run: &RunRecord| {
        run.outcome == Some(Outcome::Failed) && !run.warnings.contains(WarningKind::NoSteps)
    };
    if context.ours().rfind(|run| !run.is_probe).is_some_and(has_failed) {
        let size = Candidates::nearest(&candidates.open, job.starting_size());
        return Some(Plan::unstopped(size, Reason::AfterFailure));
    }
    if let [only] = candidates.sizes[..] {
        let reason =
            if job.policy == Policy::Fixed { Reason::Fixed } else { Reason::OnlyCandidate };
        return Some(Plan::unstopped(only, reason));
    }
    if let Some(schedule) = Schedule::of(context, &candidates) {
        return schedule.plan();
    }

    let mut random = seeds::stream(job.seed, Purpose::Policy, context.runs.len() as u64);
    let mut plan = match job.policy {
        Policy::Zeus => zeus::plan(&candidates, &mut random),
        _ => bayes::choose::plan(&candidates),
    };
    if candidates.sizes.iter().map(|&size| candidates.stops_of(size)).sum::<usize>() >= MOST_STOPS {
        plan.stop = plan.stop.without_experience();
    }
    Some(plan)
}

fn budget_left(context: &Context) -> Result<Option<Budget>, Refusal> {
    let Some(budget) = context.job.budget else { return Ok(None) };
    let runs = context.ours().filter(|run| !run.is_probe && run.epochs > 0).count();
    let energy = Some(context.ours().filter_map(|run| run.spent().energy).sum());
    let left =
        budget.less(runs, Usage { energy, ..Usage::total(context.ours().map(RunRecord::spent)) });
    if left.is_left() && context.ours().all(|run| !run.warnings.contains(WarningKind::BudgetSpent))
    {
        Ok(Some(left))
    } else {
        Err(Refusal::BudgetSpent { target: context.job.target, tried: tried(context) })
    }
}

fn check_for_plateau(context: &Context) -> Result<(), Refusal> {
    let Some(target) = context.job.target.filter(|_| context.job.policy == Policy::Leanburn) else {
        return Ok(());
    };
    if context.ours().filter(|run| plateau::has_levelled_off(run, target)).count() < PLATEAUS {
        return Ok(());
    }
    Err(Refusal::Plateau { target, tried: tried(context) })
}

fn tried(context: &Context) -> Vec<RunRecord> {
    context
        .ours()
        .filter(|run| !run.is_probe || run.outcome == Some(Outcome::OutOfMemory))
        .cloned()
        .collect()
}
