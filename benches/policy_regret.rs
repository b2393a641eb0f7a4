//! The regret of each policy over 30 recurrences, on generated tasks. Fails if leanburn's is over a
//! third of Zeus's. Takes the first task's seed and the number of tasks as optional arguments.

#[path = "jobs/dice.rs"]
mod dice;
#[path = "jobs/tasks.rs"]
mod tasks;

use leanburn::unstable::Replay;
use leanburn::{BoxError, Policy};
use rayon::prelude::*;

const RECURRENCES: usize = 30;
const SEEDS: u64 = 4;
const RIVALS: [(&str, Policy, bool); 4] = [
    ("leanburn", Policy::Leanburn, true),
    ("leanburn, no probes", Policy::Leanburn, false),
    ("zeus", Policy::Zeus, false),
    ("not tuned", Policy::Fixed, false),
];

fn regrets(task: u64, has_stalls: bool) -> leanburn::Result<[f64; 4]> {
    let (recording, job) = if has_stalls { tasks::stalling(task) } else { tasks::random(task) };
    let mut regrets = [0.0; 4];
    for (regret, (_, policy, may_probe)) in regrets.iter_mut().zip(RIVALS) {
        for seed in 0..SEEDS {
            let mut replay = Replay::new(
                &recording,
                job.clone().policy(policy).seed(task * SEEDS + seed),
                may_probe,
            )?;
            replay.recur(RECURRENCES)?;
            *regret += replay.regret() / SEEDS as f64;
        }
    }
    Ok(regrets)
}

fn main() -> Result<(), BoxError> {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    // The policy's constants were chosen on the tasks from 0 to 999.
    let (first, count) = (numbers.next().unwrap_or(10_000), numbers.next().unwrap_or(600));
    compare(first..first + count, true)?;
    if compare(first..first + count, false)? <= 1.0 / 3.0 {
        Ok(())
    } else {
        Err("the policy missed its target".into())
    }
}

/// Returns leanburn's regret over Zeus's.
fn compare(seeds: std::ops::Range<u64>, has_stalls: bool) -> leanburn::Result<f64> {
    let tasks: Vec<[f64; 4]> =
        seeds.into_par_iter().map(|task| regrets(task, has_stalls)).collect::<Result<_, _>>()?;
    let mean =
        |rival: usize| tasks.iter().map(|task| task[rival]).sum::<f64>() / tasks.len() as f64;
    println!("{} generated tasks{}", tasks.len(), if has_stalls { " with stalls" } else { "" });
    for (rival, (name, ..)) in RIVALS.into_iter().enumerate() {
        let behind = tasks.iter().filter(|task| task[rival] > task[2].min(task[3]) + 1.0).count();
        println!(
            "{name:<20} wasted runs {:6.2}   {:.3} of Zeus's   over a run behind the better of Zeus and not tuning: {:.1}%",
            mean(rival),
            mean(rival) / mean(2),
            100.0 * behind as f64 / tasks.len() as f64
        );
    }
    Ok(mean(0) / mean(2))
}
