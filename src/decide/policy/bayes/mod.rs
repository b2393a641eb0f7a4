//! leanburn's own policy. A run costs its epochs times the cost of one. Each is modelled as a curve
//! over all sizes, and a size is tried only where the gain expected over the coming runs outweighs
//! the loss expected on this one. `docs/method.md` explains it.

mod change;
mod epoch_cost;
mod epochs;
mod mixture;
mod model;
mod outlook;
mod pacer;

pub use model::Model;
use model::{Axis, Prospect};
pub use outlook::Outlook;
use outlook::Stakes;

use super::{Choices, Plan, StopRule, Verdict};

/// Runs older than this many are forgotten.
const MEMORY: usize = 400;
/// The runs still to come that a trial is to pay off in: a share of those so far, within bounds.
const HORIZON_PER_RUN: f64 = 0.5;
const HORIZON: (f64, f64) = (18.0, 100.0);
/// A trial has to promise this share of a run, which pays for profiling a new size.
const LEAST_PROMISE: f64 = 0.05;
/// Nothing can stop the first run early, so it leaves the starting size only to save this much.
const LEAST_FIRST_SAVING: f64 = 0.1;
/// Until a run has ended, probes are priced against one of no more epochs than this.
const SHORT_RUN_EPOCHS: f64 = 15.0;
/// The share of the doubt about a size's cost that a probe saves, by steering a trial.
const PROBE_SAVES: f64 = 0.5;
/// In the log of the size: nearly a doubling.
const STRIDE_AFTER_A_MISS: f64 = 0.65;
/// One lucky run proves little, so a trial in progress counts on this share of the horizon.
const TRUST_IN_ONE_RUN: f64 = 0.25;

pub(super) fn plan(choices: &Choices) -> Plan {
    let model = Model::fit(choices);
    let open = model.indices(&choices.open);
    let is_running = |index: usize| {
        choices.trials.iter().rev().take(MEMORY).any(|trial| {
            trial.verdict == Verdict::Running && trial.batch_size == model.axis.sizes[index]
        })
    };
    let mut free: Vec<usize> = open.iter().copied().filter(|&index| !is_running(index)).collect();
    let proven = model.cheapest(open.iter().copied().filter(|&index| model.successes[index] > 0));
    if free.is_empty() && proven.is_none() {
        free.clone_from(&open);
    }
    let start = model
        .axis
        .index_of(Choices::nearest(&choices.open, choices.job.starting_size()))
        .unwrap_or(0);

    let against = proven.unwrap_or(start);
    let prospects: Vec<(usize, Prospect)> = free
        .iter()
        .filter(|&&index| index != against)
        .map(|&index| (index, model.prospect(index, against)))
        .collect();
    if let Some(probe) = choices
        .probing
        .as_ref()
        .and_then(|probing| worth_probing(&model, probing, against, &prospects))
    {
        return probe;
    }
    let (index, reason) = match proven {
        Some(best) => explore_or_exploit(&model, choices, best, &prospects),
        None => find_a_first_model(&model, start, &free),
    };
    let batch_size = model.axis.sizes[index];
    // With no cost known there is nothing to hold a run against.
    let stop = proven
        .filter(|_| model.epoch_cost.is_measured.contains(&true))
        .map_or_else(StopRule::default, |best| stop_rule(&model, choices, index, best));
    Plan { batch_size, is_probe: false, reason, stop }
}

fn worth_probing(
    model: &Model,
    probing: &super::Probing,
    best: usize,
    prospects: &[(usize, Prospect)],
) -> Option<Plan> {
    let is_unknown = |index: usize| {
        !model.epoch_cost.is_measured[index] && !probing.done.contains(&model.axis.sizes[index])
    };
    let probe = |index: usize, reason: &str| Plan {
        batch_size: model.axis.sizes[index],
        is_probe: true,
        reason: reason.to_owned(),
        stop: StopRule::default(),
    };
    if !model.epoch_cost.is_measured.contains(&true) {
        return is_unknown(best).then(|| probe(best, "the cost of an epoch is unknown"));
    }
    let epochs = model.epochs.curve.mean(best).exp();
    let epochs = if model.tries.iter().any(|&tries| tries > 0) {
        epochs
    } else {
        epochs.min(SHORT_RUN_EPOCHS)
    };
    let run_cost = epochs * model.epoch_cost.curve.mean(best).exp();
    let worth = |(index, prospect): &(usize, Prospect)| {
        let doubt = model.epoch_cost.curve.deviation_between(*index, best);
        // What it may save is a share of the trial, which is cheap if the size is.
        (
            *index,
            PROBE_SAVES
                * doubt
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
    (worth > probing.cost)
        .then(|| probe(index, "it may be cheaper, and a probe costs less than a wrong guess"))
}

fn horizon(choices: &Choices) -> f64 {
    let models = choices.trials.iter().filter(|trial| trial.reached()).count();
    (models as f64 * HORIZON_PER_RUN).clamp(HORIZON.0, HORIZON.1)
}

fn explore_or_exploit(
    model: &Model,
    choices: &Choices,
    best: usize,
    prospects: &[(usize, Prospect)],
) -> (usize, String) {
    let horizon = horizon(choices);
    let promise = |(index, prospect): &(usize, Prospect)| {
        let profiling = if model.tries[*index] == 0 { LEAST_PROMISE } else { 0.0 };
        horizon * prospect.gain_per_run - prospect.loss_now - profiling
    };
    // A size that was stopped on the way to this model has had its turn.
    let fresh =
        prospects.iter().filter(|(index, _)| choices.stops_of(model.axis.sizes[*index]) == 0);
    let trial =
        fresh.max_by(|a, b| promise(a).total_cmp(&promise(b))).filter(|trial| promise(trial) > 0.0);
    match trial {
        Some((index, prospect)) => {
            let reason = format!(
                "a trial: it has a {:.0}% chance to beat {}, for an expected gain of {:.2} runs \
                 over the next {horizon:.0} and a loss of {:.2} now",
                100.0 * prospect.chance_better,
                model.axis.sizes[best],
                horizon * prospect.gain_per_run,
                prospect.loss_now.max(0.0),
            );
            (*index, reason)
        }
        None => {
            (best, "it has the lowest expected cost, and no other size is worth a trial".to_owned())
        }
    }
}

fn find_a_first_model(model: &Model, start: usize, free: &[usize]) -> (usize, String) {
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
        return (
            cheapest,
            "no size has reached the target yet, and this one is the likeliest to do so cheaply"
                .to_owned(),
        );
    }
    if !free.contains(&start) {
        return (cheapest, "the starting size is being tried by another run".to_owned());
    }
    let saving = 1.0 - model.expected_cost(cheapest) / model.expected_cost(start);
    if model.epoch_cost.is_measured.contains(&true) && saving > LEAST_FIRST_SAVING {
        (
            cheapest,
            format!(
                "the probes suggest that it costs {:.0}% less than the starting size",
                100.0 * saving
            ),
        )
    } else {
        (start, "the starting size, or the nearest that can run".to_owned())
    }
}

fn stop_rule(model: &Model, choices: &Choices, index: usize, best: usize) -> StopRule {
    // If the best size itself has been stopped, the job may have grown. The bar rises each time.
    let slack = choices.job.beta.powi(choices.stops_of(model.axis.sizes[best]) as i32);
    let fresh_run = model.expected_cost(best) * slack;
    let is_patient = index == best && slack > 1.0;
    let outlook = (!is_patient).then(|| {
        let later_runs = if index == best { 0.0 } else { TRUST_IN_ONE_RUN * horizon(choices) };
        Outlook::new(
            &model.epochs.curve,
            index,
            model.epochs.spread[index],
            choices.job.max_epochs,
            Stakes { fresh_run, later_runs },
            model.pacer.clone(),
        )
    });
    StopRule { cost_ceiling: Some(fresh_run * choices.job.beta), outlook }
}
