//! The limit's experiment on random job shapes and cards, beside Zeus's single scan.
//!
//! The optional arguments are the first job's seed and the number of jobs. One job is shown in full.
#[allow(dead_code)]
#[path = "jobs/mod.rs"]
mod jobs;

use jobs::limit::{Outcome, Score, play};
use jobs::{SHAPES, mean};
use leanburn::BoxError;
use rayon::prelude::*;

/// The share of the gain taken, of the jobs over 1% dearer than untuned, and of the bounds passed by
/// over a point. A job that passes its bound gains nothing.
fn figures<'a>(scores: impl Iterator<Item = &'a Score> + Clone) -> [f64; 3] {
    let is_breached = |score: &Score| score.breach.is_some_and(|breach| breach > 0.01);
    let gain = |score: &Score| {
        if is_breached(score) { 0.0 } else { (score.cost / score.best_cost).min(1.0) }
    };
    [
        mean(scores.clone().filter(|score| score.best_cost < -0.02).map(gain)),
        mean(scores.clone().map(|score| f64::from(score.cost > 0.01))),
        mean(
            scores
                .filter(|score| score.breach.is_some())
                .map(|score| f64::from(is_breached(score))),
        ),
    ]
}

/// Returns leanburn's figures, and the share of its claims that hold the truth.
fn report(name: &str, outcomes: &[&Outcome]) -> ([f64; 3], f64) {
    let (ours, zeus) = (
        figures(outcomes.iter().map(|one| &one.ours)),
        figures(outcomes.iter().map(|one| &one.zeus)),
    );
    let claims = || outcomes.iter().flat_map(|one| one.claims);
    let covered = mean(claims().map(|(claim, truth)| {
        f64::from((claim.low() - 1e-9..=claim.high() + 1e-9).contains(&truth))
    }));
    let percents = |shares: &[f64]| {
        shares.iter().map(|share| format!("{:7.1}", 100.0 * share)).collect::<String>()
    };
    let width = mean(claims().map(|(claim, _)| claim.high() - claim.low()));
    let bias = mean(outcomes.iter().map(|one| one.claims[0].0.estimate() - one.claims[0].1));
    let windows = mean(outcomes.iter().map(|one| one.windows as f64));
    let (count, claims) = (outcomes.len(), percents(&[covered, width, bias]));
    println!("{name:<16}{count:5} |{}{claims}{windows:8.0} |{}", percents(&ours), percents(&zeus));
    (ours, covered)
}

fn main() -> Result<(), BoxError> {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    // The constants were chosen on the jobs from 0 to 999.
    let (first, count) = (numbers.next().unwrap_or(10_000), numbers.next().unwrap_or(1000));
    let outcomes: Vec<Outcome> = (first..first + count)
        .into_par_iter()
        .map(|seed| play(seed, count == 1))
        .collect::<Result<_, _>>()?;
    println!("Simulated, in percent | leanburn{:42}| Zeus's scan", "");
    println!(
        "job              jobs |   gain dearer breach covers  width   bias windows |   gain dearer breach"
    );
    let among = |is_kept: &dyn Fn(&Outcome) -> bool| {
        outcomes.iter().filter(|one| is_kept(one)).collect::<Vec<_>>()
    };
    report("steady", &among(&|one| one.shapes.is_empty()));
    for (kind, name) in SHAPES.iter().enumerate() {
        report(name, &among(&|one| one.shapes.contains(&kind)));
    }
    report("with a bound", &among(&|one| one.ours.breach.is_some()));
    report("without", &among(&|one| one.ours.breach.is_none()));
    let ([gain, dearer, breached], covered) = report("all", &among(&|_| true));
    let worst = |name: &str, badness: &dyn Fn(&Outcome) -> f64| {
        let mut all: Vec<_> = outcomes.iter().map(badness).zip(first..).collect();
        all.sort_by(|a, b| b.0.total_cmp(&a.0));
        let shown =
            all.iter().take(6).map(|(share, seed)| format!(" {:+.1} (job {seed})", 100.0 * share));
        println!("{name}:{}", shown.collect::<String>());
    };
    worst("dearest", &|one| one.ours.cost);
    worst("furthest past a bound", &|one| one.ours.breach.unwrap_or(-1.0));
    worst("most overclaimed", &|one| {
        one.claims.iter().map(|(claim, truth)| truth - claim.high()).fold(-1.0, f64::max)
    });
    worst("most gain missed", &|one| one.ours.cost - one.ours.best_cost);
    let is_met = gain >= 0.7 && dearer <= 0.02 && breached <= 0.05 && covered >= 0.9;
    if is_met { Ok(()) } else { Err("the experiment missed a target".into()) }
}
