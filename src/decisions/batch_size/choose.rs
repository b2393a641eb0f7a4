//! The rules that hold for every policy, around the choice of the job's own.

use super::bayes::{self, model::Model};
use super::candidates::{Candidates, Context};
use super::constants::{MOST_STOPS, PLATEAUS};
use super::plan::Plan;
use super::precedent::Precedent;
use super::schedule::Schedule;
use super::{plateau, zeus};
use crate::decisions::seeds::{self, Purpose};
use crate::types::budget::Budget;
use crate::types::options::Policy;
use crate::types::reason::Reason;
use crate::types::record::{Outcome, RunRecord};
use crate::types::refusal::Refusal;
use crate::types::tasks::of_latest_task;
use crate::types::units::Usage;
use crate::types::warning::WarningKind;

/// The next run, or an error that lists what was tried if nothing is left to try.
pub fn plan(context: &Context) -> Result<Plan, Refusal> {
    let budget = budget_left(context)?;
    let runs = of_latest_task(context.runs);
    let context = &Context { runs: &runs, ..*context };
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
    let model = Model::fit(&candidates, Schedule::of(context, &candidates).as_ref());
    model.best_proven(&allowed).or_else(|| model.best_proven(&candidates.sizes))
}

/// The size that is most worth a trial after these runs, and the least that its steps are likely to cost, as a share
/// of the starting size's.
pub fn next_trial(context: &Context) -> Option<(usize, f64)> {
    let candidates = Candidates::of(context)?;
    let schedule = Schedule::of(context, &candidates);
    let plan = bayes::choose::plan(&candidates, schedule.as_ref());
    let model = Model::fit(&candidates, schedule.as_ref());
    let (size, start) = (plan.batch_size, context.job.starting_size());
    let (trial, own) = model.axis.index_of(size).zip(model.axis.index_of(start))?;
    // A larger batch's step takes no less than a smaller one's.
    let least = model
        .epoch_cost
        .least_ratio(trial, own)
        .max((start as f64 / size as f64).min(1.0) * f64::from(size > start));
    matches!(plan.reason, Reason::Exploration { .. }).then_some((size, least))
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
    let schedule = Schedule::of(context, &candidates);
    if let Some(reason) = schedule.as_ref().and_then(Schedule::need_for_start) {
        let start = job.starting_size();
        if candidates.open.contains(&start) {
            return Some(Plan::unstopped(start, reason));
        }
        // The starting size has diverged or does not fit, and no other can be judged without it.
        let nearest = Some(Candidates::nearest(&candidates.open, start));
        let nearest = nearest.filter(|_| !candidates.sizes.contains(&start));
        let trusted = Model::fit(&candidates, schedule.as_ref()).best_proven(&candidates.open);
        return (trusted.map(|size| Plan::unstopped(size, Reason::LowestExpectedCost)))
            .or(nearest.map(|size| Plan::unstopped(size, Reason::Start)));
    }

    let mut random = seeds::stream(job.seed, Purpose::Policy, context.runs.len() as u64);
    let mut plan = match job.policy {
        Policy::Zeus => zeus::plan(&candidates, &mut random),
        _ => bayes::choose::plan(&candidates, schedule.as_ref()),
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
