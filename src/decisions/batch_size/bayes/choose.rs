//! Tries a size only where its expected improvement over the horizon outweighs the expected loss now.

use super::model::{Model, Prospect};
use super::stopping::{OptimalStopping, Payoff};
use crate::decisions::batch_size::candidates::{Candidates, Probing};
use crate::decisions::batch_size::constants::{
    HORIZON_PER_RUN, HORIZON_RANGE, LEAST_FIRST_SAVING, LEAST_NET_GAIN, OTHER_TASK_COST,
    PROBE_SAVES, REST_AFTER_A_FAILURE, RUNS_REMEMBERED, STRIDE_AFTER_A_MISS, TRUST_IN_A_RETRY,
    TRUST_IN_ONE_RUN,
};
use crate::decisions::batch_size::plan::{Outlook, Plan, StopRule};
use crate::decisions::batch_size::schedule::Schedule;
use crate::decisions::batch_size::trial::{Trial, TrialState};
use crate::types::reason::Reason;

pub fn plan(candidates: &Candidates, schedule: Option<&Schedule>) -> Plan {
    let model = Model::fit(candidates, schedule);
    let open = model.indices(&candidates.open);
    let is_running = |index: usize| {
        candidates.trials.iter().rev().take(RUNS_REMEMBERED).any(|trial| {
            trial.state == TrialState::Running && trial.batch_size == model.axis.sizes[index]
        })
    };
    let mut free: Vec<usize> = open.iter().copied().filter(|&index| !is_running(index)).collect();
    let proven = model.cheapest(open.iter().copied().filter(|&index| model.is_proven[index]));
    if free.is_empty() && proven.is_none() {
        free.clone_from(&open);
    }
    let start = model
        .axis
        .index_of(Candidates::nearest(&candidates.open, candidates.job.starting_size()))
        .unwrap_or(0);

    let against = proven.unwrap_or(start);
    let prospects: Vec<(usize, Prospect)> = free
        .iter()
        .filter(|&&index| index != against)
        .filter(|&&index| !is_resting(candidates, schedule, &model, index))
        .map(|&index| (index, model.prospect(index, against)))
        .collect();
    if let Some(probe) = candidates
        .probing
        .as_ref()
        .and_then(|probing| worth_probing(&model, probing, against, &prospects))
    {
        return probe;
    }
    let (index, reason) = match proven {
        Some(best) => explore_or_exploit(&model, candidates, best, &prospects),
        None => find_a_first_model(&model, start, &free),
    };
    let batch_size = model.axis.sizes[index];
    // With no cost known there is nothing to hold a run against.
    let stop = proven
        .filter(|_| model.epoch_cost.is_measured.contains(&true))
        .map_or_else(StopRule::default, |best| {
            stop_rule(&model, candidates, schedule, index, best)
        });
    Plan { batch_size, is_probe: false, reason, stop }
}

/// A size that is not proven is left alone after a trial that failed, and for twice as long after each further one.
fn is_resting(
    candidates: &Candidates,
    schedule: Option<&Schedule>,
    model: &Model,
    index: usize,
) -> bool {
    let size = model.axis.sizes[index];
    let has_failed =
        |trial: &&Trial| schedule.map_or(!trial.reached(), |one| one.has_failed(trial.run));
    let ended = |trial: &&Trial| !matches!(trial.state, TrialState::Running | TrialState::Probed);
    let at_size =
        candidates.trials.iter().rev().filter(|trial| trial.batch_size == size).filter(ended);
    let failures = Vec::from_iter(at_size.take_while(has_failed));
    let rest = REST_AFTER_A_FAILURE << (failures.len().max(1) - 1).min(16);
    let is_recent = |last: &&Trial| candidates.recurrence.saturating_sub(last.recurrence) <= rest;
    !model.is_proven[index] && model.tries[index] > 0 && failures.first().is_some_and(is_recent)
}

fn worth_probing(
    model: &Model,
    probing: &Probing,
    best: usize,
    prospects: &[(usize, Prospect)],
) -> Option<Plan> {
    let is_unknown = |index: usize| {
        !model.epoch_cost.is_measured[index] && !probing.done.contains(&model.axis.sizes[index])
    };
    let probe = |index: usize, reason| Plan {
        batch_size: model.axis.sizes[index],
        is_probe: true,
        reason,
        stop: StopRule::default(),
    };
    if !model.epoch_cost.is_measured.contains(&true) {
        return is_unknown(best).then(|| probe(best, Reason::FirstProbe));
    }
    let run_cost = (model.epochs.curve.mean(best) + model.epoch_cost.curve.mean(best)).exp();
    let worth = |(index, prospect): &(usize, Prospect)| {
        let deviation = model.epoch_cost.curve.deviation_between(*index, best);
        // What it may save is a share of the trial, which is cheap if the size is.
        (
            *index,
            PROBE_SAVES
                * deviation
                * prospect.chance_better.min(0.5)
                * run_cost
                * (1.0 + prospect.loss_now).min(1.0),
        )
    };
    let (index, worth) = prospects
        .iter()
        .filter(|(index, _)| is_unknown(*index))
        .map(worth)
        .max_by(|a, b| a.1.total_cmp(&b.1))?;
    (worth > probing.cost).then(|| probe(index, Reason::PromisingProbe))
}

fn horizon(candidates: &Candidates) -> f64 {
    let models = candidates.trials.iter().filter(|trial| trial.reached()).count();
    (models as f64 * HORIZON_PER_RUN).clamp(HORIZON_RANGE.0, HORIZON_RANGE.1)
}

fn explore_or_exploit(
    model: &Model,
    candidates: &Candidates,
    best: usize,
    prospects: &[(usize, Prospect)],
) -> (usize, Reason) {
    let horizon = horizon(candidates);
    let net_gain = |(index, prospect): &(usize, Prospect)| {
        let trust = if model.tries[*index] == 0 { 1.0 } else { TRUST_IN_A_RETRY };
        trust * horizon * prospect.gain_per_run - prospect.loss_now - LEAST_NET_GAIN
    };
    if candidates.has_lost_a_model {
        return (best, Reason::LowestExpectedCost);
    }
    // A size that was stopped on the way to this model has had its turn.
    let fresh =
        prospects.iter().filter(|(index, _)| candidates.stops_of(model.axis.sizes[*index]) == 0);
    let trial = fresh
        .max_by(|a, b| net_gain(a).total_cmp(&net_gain(b)))
        .filter(|trial| net_gain(trial) > 0.0);
    match trial {
        Some((index, prospect)) => {
            let reason = Reason::Exploration {
                best: model.axis.sizes[best],
                chance_better: prospect.chance_better,
                gain: horizon * prospect.gain_per_run,
                horizon,
                loss: prospect.loss_now.max(0.0),
            };
            (*index, reason)
        }
        None => (best, Reason::LowestExpectedCost),
    }
}

fn find_a_first_model(model: &Model, start: usize, free: &[usize]) -> (usize, Reason) {
    // Close neighbours of a size that failed would likely fail too, at the price of a whole run.
    let offsets = &model.axis.offsets;
    let room = |index: usize| {
        let failed = (0..offsets.len()).filter(|&other| model.tries[other] > 0);
        failed
            .map(|other| (offsets[index] - offsets[other]).abs())
            .fold(STRIDE_AFTER_A_MISS, f64::min)
    };
    let most_room = free.iter().map(|&index| room(index)).fold(0.0, f64::max);
    let free: Vec<usize> = free.iter().copied().filter(|&index| room(index) >= most_room).collect();
    let fewest = free.iter().map(|&index| model.tries[index]).min();
    let cheapest = model
        .cheapest(free.iter().copied().filter(|&index| Some(model.tries[index]) == fewest))
        .unwrap_or(start);
    if model.tries.iter().any(|&tries| tries > 0) {
        return (cheapest, Reason::LikeliestToReach);
    }
    if !free.contains(&start) {
        return (cheapest, Reason::StartIsTaken);
    }
    let saving = 1.0 - model.expected_cost(cheapest) / model.expected_cost(start);
    if model.epoch_cost.is_measured.contains(&true) && saving > LEAST_FIRST_SAVING {
        (cheapest, Reason::CheaperByProbes { saving })
    } else {
        (start, Reason::Start)
    }
}

fn stop_rule(
    model: &Model,
    candidates: &Candidates,
    schedule: Option<&Schedule>,
    index: usize,
    best: usize,
) -> StopRule {
    // If the best size itself has been stopped, the job may have grown. The bar rises each time.
    let slack = candidates.job.beta.powi(candidates.stops_of(model.axis.sizes[best]) as i32);
    let fresh_run = model.expected_cost(best) * slack;
    let later_runs = if index == best { 0.0 } else { TRUST_IN_ONE_RUN * horizon(candidates) };
    let outlook = match schedule {
        Some(_) if index == best => return StopRule::default(),
        Some(one) => {
            one.lagging().map(|it| Outlook::Schedule(it, one.epochs_at(model.axis.sizes[index])))
        }
        None if index == best && slack > 1.0 => None,
        None => Some(Outlook::Target(OptimalStopping::new(
            &model.epochs.curve,
            index,
            model.epochs.run_variance[index],
            ((candidates.max_epochs as f64 * model.report_epochs[index]) as usize).max(1),
            model.forecaster.clone(),
        ))),
    };
    let payoff = Payoff { fresh_run, overhead: model.overhead, later_runs };
    let epoch = model.epoch_cost.curve.mean(index).exp();
    StopRule {
        cost_ceiling: Some((fresh_run + model.overhead) * candidates.job.beta - model.overhead),
        outlook: outlook.map(|outlook| (outlook, payoff)),
        dearest_epoch: (index == best).then_some(OTHER_TASK_COST * epoch),
        unit: candidates.unit,
        pace: candidates.pace.clone(),
        ..StopRule::default()
    }
}
