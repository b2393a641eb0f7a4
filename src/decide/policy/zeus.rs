//! The policy of Zeus (You, Chung and Chowdhury, NSDI 2023, section 4): prune the sizes in two
//! rounds, then choose among the survivors by Gaussian Thompson sampling.

use rand::RngExt;
use rand_distr::StandardNormal;

use super::{Choices, Plan, StopRule, Trial, Verdict};
use crate::decide::seeds::Random;

const PRUNING_ROUNDS: usize = 2;
/// An arm remembers this many runs, so that it follows drift.
const ARM_MEMORY: usize = 10;

enum Pruning {
    Try { size: usize, round: usize },
    Survivors(Vec<usize>),
}

pub fn plan(choices: &Choices, random: &mut Random) -> Plan {
    let (batch_size, reason) = match prune(choices) {
        Pruning::Try { size, round } if choices.open.contains(&size) => {
            (size, format!("pruning round {round} of {PRUNING_ROUNDS}"))
        }
        Pruning::Try { .. } => least_tried(choices),
        Pruning::Survivors(sizes) => match thompson(choices, &sizes, random) {
            Some(size) => (size, "Thompson sampling drew it as the cheapest".to_owned()),
            None => least_tried(choices),
        },
    };
    // If the job has grown, every size passes the old ceiling. Each stop of a size raises it.
    let slack = choices.job.beta.powi(1 + choices.stops_of(batch_size) as i32);
    let best = cheapest_so_far(choices);
    Plan {
        batch_size,
        is_probe: false,
        reason,
        stop: StopRule { cost_ceiling: best.map(|best| best * slack), outlook: None },
    }
}

/// A run that got through only under a raised ceiling shows that the cheaper ones are out of date.
fn cheapest_so_far(choices: &Choices) -> Option<f64> {
    let (mut best, mut stopped) = (None::<f64>, None);
    for trial in &choices.trials {
        if trial.verdict == Verdict::Stopped {
            stopped = Some(trial.recurrence);
        } else if trial.reached() {
            let is_stale = |best: f64| {
                stopped == Some(trial.recurrence) && trial.cost > best * choices.job.beta
            };
            best = Some(
                best.filter(|&best| !is_stale(best))
                    .map_or(trial.cost, |best| best.min(trial.cost)),
            );
        }
    }
    best
}

/// Walks down from the start and then up, each way until a size fails.
fn prune(choices: &Choices) -> Pruning {
    let mut sizes = choices.sizes.clone();
    let mut start = Choices::nearest(&sizes, choices.job.starting_size());
    for round in 0..PRUNING_ROUNDS {
        let (mut down, up): (Vec<usize>, Vec<usize>) =
            sizes.iter().partition(|&&size| size <= start);
        down.reverse();
        let mut passed: Vec<&Trial> = Vec::new();
        for side in [down, up] {
            for size in side {
                match trials_of(choices, size).nth(round) {
                    None => return Pruning::Try { size, round: round + 1 },
                    Some(trial) if trial.reached() => passed.push(trial),
                    Some(trial) if trial.verdict == Verdict::Running => {}
                    Some(_) => break,
                }
            }
        }
        let Some(best) = passed.iter().min_by(|a, b| a.cost.total_cmp(&b.cost)) else {
            // Zeus ends with an error here. Any size that has ever reached the target will do.
            let proven = |&size: &usize| trials_of(choices, size).any(Trial::reached);
            return Pruning::Survivors(choices.sizes.iter().copied().filter(proven).collect());
        };
        start = best.batch_size;
        sizes = passed.iter().map(|trial| trial.batch_size).collect();
        sizes.sort_unstable();
    }
    Pruning::Survivors(sizes)
}

fn thompson(choices: &Choices, arms: &[usize], random: &mut Random) -> Option<usize> {
    let mut draw = |size: usize| {
        let ended =
            trials_of(choices, size).rev().filter(|trial| trial.verdict != Verdict::Running);
        let costs: Vec<f64> = ended.take(ARM_MEMORY).map(|trial| trial.cost).collect();
        let count = costs.len() as f64;
        let mean = costs.iter().sum::<f64>() / count;
        let variance = costs.iter().map(|cost| (cost - mean).powi(2)).sum::<f64>() / count;
        mean + (variance / count).sqrt() * random.sample::<f64, _>(StandardNormal)
    };
    let open = arms.iter().filter(|size| choices.open.contains(size));
    open.map(|&size| (size, draw(size))).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(size, _)| size)
}

fn least_tried(choices: &Choices) -> (usize, String) {
    let tries = |size: usize| trials_of(choices, size).count();
    let fewest = choices.open.iter().map(|&size| tries(size)).min();
    let sizes: Vec<usize> =
        choices.open.iter().copied().filter(|&size| Some(tries(size)) == fewest).collect();
    let size = Choices::nearest(&sizes, choices.job.starting_size());
    (size, "no size is known to reach the target, and this one is the least tried".to_owned())
}

fn trials_of<'a>(
    choices: &'a Choices,
    size: usize,
) -> impl DoubleEndedIterator<Item = &'a Trial<'a>> {
    choices
        .trials
        .iter()
        .filter(move |trial| trial.batch_size == size && trial.verdict != Verdict::Probed)
}
