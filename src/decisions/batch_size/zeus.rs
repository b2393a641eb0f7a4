//! The policy of Zeus (You, Chung and Chowdhury, NSDI 2023, section 4): prune the sizes in two
//! rounds, then choose among the survivors by Gaussian Thompson sampling.

use rand::RngExt;
use rand_distr::StandardNormal;

use super::candidates::Candidates;
use super::constants::{ARM_MEMORY, PRUNING_ROUNDS};
use super::plan::{Plan, StopRule};
use super::trial::{Trial, TrialState};
use crate::decisions::seeds::Random;
use crate::types::reason::Reason;

enum Pruning {
    Try { size: usize, round: usize },
    Survivors(Vec<usize>),
}

pub fn plan(candidates: &Candidates, random: &mut Random) -> Plan {
    let (batch_size, reason) = match prune(candidates) {
        Pruning::Try { size, round } if candidates.open.contains(&size) => {
            (size, Reason::Pruning { round, rounds: PRUNING_ROUNDS })
        }
        Pruning::Try { .. } => least_tried(candidates),
        Pruning::Survivors(sizes) => match thompson(candidates, &sizes, random) {
            Some(size) => (size, Reason::ThompsonSampling),
            None => least_tried(candidates),
        },
    };
    // If the job has grown, every size passes the old ceiling. Each stop of a size raises it.
    let slack = candidates.job.beta.powi(1 + candidates.stops_of(batch_size) as i32);
    let best = cheapest_so_far(candidates);
    Plan {
        batch_size,
        is_probe: false,
        reason,
        stop: StopRule { cost_ceiling: best.map(|best| best * slack), ..StopRule::default() },
    }
}

/// A run that got through only under a raised ceiling shows that the cheaper ones are out of date.
fn cheapest_so_far(candidates: &Candidates) -> Option<f64> {
    let (mut best, mut stopped) = (None::<f64>, None);
    for trial in &candidates.trials {
        if trial.state == TrialState::Stopped {
            stopped = Some(trial.recurrence);
        } else if trial.reached() {
            let is_stale = |best: f64| {
                stopped == Some(trial.recurrence) && trial.cost > best * candidates.job.beta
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
fn prune(candidates: &Candidates) -> Pruning {
    let mut sizes = candidates.sizes.clone();
    let mut start = Candidates::nearest(&sizes, candidates.job.starting_size());
    for round in 0..PRUNING_ROUNDS {
        let (mut down, up): (Vec<usize>, Vec<usize>) =
            sizes.iter().partition(|&&size| size <= start);
        down.reverse();
        let mut passed: Vec<&Trial> = Vec::new();
        for side in [down, up] {
            for size in side {
                match trials_of(candidates, size).nth(round) {
                    None => return Pruning::Try { size, round: round + 1 },
                    Some(trial) if trial.reached() => passed.push(trial),
                    Some(trial) if trial.state == TrialState::Running => {}
                    Some(_) => break,
                }
            }
        }
        let Some(best) = passed.iter().min_by(|a, b| a.cost.total_cmp(&b.cost)) else {
            // Zeus ends with an error here. Any size that has ever reached the target will do.
            let proven = |&size: &usize| trials_of(candidates, size).any(Trial::reached);
            return Pruning::Survivors(candidates.sizes.iter().copied().filter(proven).collect());
        };
        start = best.batch_size;
        sizes = passed.iter().map(|trial| trial.batch_size).collect();
        sizes.sort_unstable();
    }
    Pruning::Survivors(sizes)
}

fn thompson(candidates: &Candidates, arms: &[usize], random: &mut Random) -> Option<usize> {
    let mut draw = |size: usize| {
        let ended =
            trials_of(candidates, size).rev().filter(|trial| trial.state != TrialState::Running);
        let costs: Vec<f64> = ended.take(ARM_MEMORY).map(|trial| trial.cost).collect();
        let count = costs.len() as f64;
        let mean = costs.iter().sum::<f64>() / count;
        let variance = costs.iter().map(|cost| (cost - mean).powi(2)).sum::<f64>() / count;
        mean + (variance / count).sqrt() * random.sample::<f64, _>(StandardNormal)
    };
    let open = arms.iter().filter(|size| candidates.open.contains(size));
    open.map(|&size| (size, draw(size))).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(size, _)| size)
}

fn least_tried(candidates: &Candidates) -> (usize, Reason) {
    let tries = |size: usize| trials_of(candidates, size).count();
    let fewest = candidates.open.iter().map(|&size| tries(size)).min();
    let sizes: Vec<usize> =
        candidates.open.iter().copied().filter(|&size| Some(tries(size)) == fewest).collect();
    let size = Candidates::nearest(&sizes, candidates.job.starting_size());
    (size, Reason::LeastTried)
}

fn trials_of<'a>(
    candidates: &'a Candidates,
    size: usize,
) -> impl DoubleEndedIterator<Item = &'a Trial<'a>> {
    candidates
        .trials
        .iter()
        .filter(move |trial| trial.batch_size == size && trial.state != TrialState::Probed)
}
