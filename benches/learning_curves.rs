//! The batch size over 30 models of generated tasks with real-shaped learning curves. Takes the first task's
//! seed and the number of tasks as optional arguments.

#[path = "jobs/curves.rs"]
mod curves;
#[path = "jobs/dice.rs"]
mod dice;

use curves::Task;
use dice::Dice;
use leanburn::BoxError;
use leanburn::unstable::{Player, Purpose, random_stream};
use rayon::prelude::*;

const HORIZONS: [usize; 3] = [3, 10, 30];
/// What may be lost over 10 models where the user's size is within 5% of the best, in models.
const MOST_LOST: f64 = 0.5;

struct Score {
    has_target: bool,
    /// The time of the first models and that of the best size, as shares of not tuning.
    shares: [f64; 3],
    best: f64,
    /// The models from another size that were kept below the tolerance: of all 30, and of 30 with new data.
    unnoticed: [usize; 2],
}

/// The mean time of a model at a fixed size, with the runs that miss the goal trained again.
fn time_at(task: &Task, size: usize) -> f64 {
    let dice = &mut Dice(random_stream(0, Purpose::Simulation, 2));
    let (mut time, mut models) = (0.0, 0.0);
    for _ in 0..40 {
        let run = task.draw(size, dice);
        let end = task.target.and_then(|target| run.iter().position(|one| one.metric >= target));
        let taken = &run[..end.map_or(run.len(), |end| end + 1)];
        time += task.start_up.0 + taken.iter().map(|one| one.time.0).sum::<f64>();
        let is_within =
            size == task.start || run[run.len() - 1].metric >= task.usual_metric() - 1.0;
        models += f64::from(if task.target.is_some() { end.is_some() } else { is_within });
    }
    time / models
}

/// The time of each model, and the number of those that are below the tolerance with no word of it.
fn play(task: &Task, seed: u64, drifts: bool) -> leanburn::Result<(Vec<f64>, usize)> {
    let dice = &mut Dice(random_stream(seed, Purpose::Simulation, 3));
    let (later, change) = (task.drifted(dice), if drifts { 2 + seed as usize % 20 } else { 99 });
    let (mut player, mut times, mut below) =
        (Player::new(task.job(), task.start_up), vec![], vec![]);
    for number in 0..HORIZONS[2] {
        let task = if number < change { task } else { &later };
        let model = player.train(|size| task.draw(size, dice))?;
        let is_ours = task.target.is_none() && model.sizes.last() != Some(&task.start);
        below.extend(
            (is_ours && model.metric < task.usual_metric() - 1.0).then_some(number as u64 + 1),
        );
        times.push(model.time.0);
    }
    let doubted = player.doubted();
    Ok((times, below.iter().filter(|model| !doubted.contains(model)).count()))
}

fn score(seed: u64) -> leanburn::Result<Score> {
    let task = Task::random(seed);
    let (own, (times, below)) = (time_at(&task, task.start), play(&task, seed, false)?);
    let with_drift = if task.target.is_none() { play(&task, seed, true)?.1 } else { 0 };
    Ok(Score {
        has_target: task.target.is_some(),
        shares: HORIZONS.map(|count| times[..count].iter().sum::<f64>() / count as f64 / own),
        best: task.sizes.iter().map(|&size| time_at(&task, size) / own).fold(1.0, f64::min),
        unnoticed: [below, with_drift],
    })
}

fn main() -> Result<(), BoxError> {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    // The policy's constants were chosen on the tasks from 0 to 999.
    let (first, count) = (numbers.next().unwrap_or(10_000), numbers.next().unwrap_or(1000));
    let all: Vec<Score> =
        (first..first + count).into_par_iter().map(score).collect::<Result<_, _>>()?;
    let mut has_passed = true;
    for (goal, has_target) in [("tolerance", false), ("target", true)] {
        let scores = || all.iter().filter(|one| one.has_target == has_target);
        let sum = |figure: &dyn Fn(&Score) -> f64| scores().map(figure).sum::<f64>();
        let taken = [0, 1, 2]
            .map(|at| 100.0 * sum(&|one| 1.0 - one.shares[at]) / sum(&|one| 1.0 - one.best));
        let lost = sum(&|one| f64::from(one.best > 0.95) * 10.0 * (one.shares[1] - 1.0))
            / sum(&|one| f64::from(one.best > 0.95));
        let [steady, drifting] = [0, 1]
            .map(|at| 100.0 * sum(&|one| one.unnoticed[at] as f64) / sum(&|_| HORIZONS[2] as f64));
        println!("{goal}: {taken:.0?}% of the best size's gain over {HORIZONS:?} models.");
        println!("  {lost:.2} models are lost in 10 where the starting size is the best.");
        if !has_target {
            println!(
                "  {steady:.2}% are below the tolerance unnoticed, and {drifting:.2}% if the data changes."
            );
        }
        has_passed &= lost <= MOST_LOST;
    }
    if has_passed { Ok(()) } else { Err("the policy missed its target".into()) }
}
