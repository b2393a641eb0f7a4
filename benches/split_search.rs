//! The experiment on the micro-batch size, on random jobs whose micro-batches have an overhead, a
//! price for each new shape, kinks and a limit of memory. The truth is the same steps at each size.
//!
//! The optional arguments are the first job's seed and the number of jobs. One job is shown in full.
#[allow(dead_code)]
#[path = "jobs/mod.rs"]
mod jobs;

use jobs::split::{Outcome, play};
use jobs::{SHAPES, mean};
use leanburn::BoxError;
use rayon::prelude::*;

/// Returns the share of the gain taken, and that of the claims that hold the truth.
fn report<'a>(name: &str, outcomes: impl Iterator<Item = &'a Outcome> + Clone) -> (f64, f64) {
    let (all, claims) = (|| outcomes.clone(), || outcomes.clone().flat_map(|one| one.claims));
    let shares = [
        mean(
            all().filter(|one| one.best_cost < -0.1).map(|one| (one.cost / one.best_cost).min(1.0)),
        ),
        mean(all().map(|one| f64::from(one.cost > 0.02))),
        mean(
            claims()
                .map(|[low, high, truth]| f64::from((low - 1e-9..=high + 1e-9).contains(&truth))),
        ),
        mean(claims().map(|[_, high, truth]| f64::from(truth > high + 0.03))),
        mean(claims().map(|[low, high, _]| high - low)),
    ];
    let cells: String = shares.iter().map(|share| format!("{:7.1}", 100.0 * share)).collect();
    println!(
        "{name:<16}{:5}{cells}{:7.1}",
        all().count(),
        mean(all().map(|one| one.new_shapes as f64))
    );
    (shares[0], shares[2])
}

fn main() -> Result<(), BoxError> {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    // The constants were chosen on the jobs from 0 to 999.
    let (first, count) = (numbers.next().unwrap_or(10_000), numbers.next().unwrap_or(1000));
    let play_all = |has_root| {
        let seeds = (first..first + count).into_par_iter();
        seeds.map(|seed| play(seed, has_root, count == 1)).collect::<Result<Vec<_>, _>>()
    };
    let outcomes = play_all(false)?;
    println!(
        "Simulated, in percent\njob              jobs   gain dearer covers  false  width shapes"
    );
    report("steady", outcomes.iter().filter(|one| one.shapes.is_empty()));
    for (kind, name) in SHAPES.iter().enumerate() {
        report(name, outcomes.iter().filter(|one| one.shapes.contains(&kind)));
    }
    let (gain, covered) = report("all", outcomes.iter());
    report("with the limit", play_all(true)?.iter());
    let worst = |name: &str, badness: fn(&Outcome) -> f64| {
        let mut all: Vec<_> = outcomes.iter().map(badness).zip(first..).collect();
        all.sort_by(|a, b| b.0.total_cmp(&a.0));
        println!("{name}, with the job: {:.3?}", &all[..all.len().min(6)]);
    };
    worst("most gain missed", |one| one.cost - one.best_cost);
    worst("most overclaimed", |one| one.claims[1][2] - one.claims[1][1]);
    if gain >= 0.9 && covered >= 0.9 {
        Ok(())
    } else {
        Err("the experiment missed a target".into())
    }
}
