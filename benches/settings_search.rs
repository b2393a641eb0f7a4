//! The experiment on random jobs with up to four settings, each of which is trained twice.
//!
//! The optional arguments are the first job's seed and the number of jobs. One job is shown in full.
#[allow(dead_code)]
#[path = "jobs/mod.rs"]
mod jobs;

use jobs::settings::{LONG, Outcome, SHORT, play};
use jobs::{SHAPES, mean};
use leanburn::BoxError;
use rayon::prelude::*;

/// Prints a row. Returns the shares of the gain taken, of the jobs over 2% dearer, and of the claims that hold.
fn report<'a>(name: &str, outcomes: impl Iterator<Item = &'a Outcome> + Clone) -> [f64; 3] {
    let (all, claims) = (|| outcomes.clone(), || outcomes.clone().flat_map(|one| one.claims));
    let mut widths = Vec::from_iter(claims().map(|[low, high, _]| high - low));
    widths.sort_by(f64::total_cmp);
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
        widths.get(widths.len() / 2).copied().unwrap_or(0.0),
    ];
    let cells: String = shares.iter().map(|share| format!("{:7.1}", 100.0 * share)).collect();
    println!(
        "{name:<18}{:5}{cells}{:7.1}",
        all().count(),
        mean(all().map(|one| one.configurations as f64))
    );
    [shares[0], shares[1], shares[2]]
}

fn main() -> Result<(), BoxError> {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    // The constants were chosen on the jobs from 0 to 2,499, and checked once on those from 10,000.
    let (first, count) = (numbers.next().unwrap_or(20_000), numbers.next().unwrap_or(1000));
    let mut misses = Vec::new();
    for (length, least_gains) in [(LONG, [0.9, 0.95]), (SHORT, [0.75, 0.75])] {
        let seeds = (first..first + count).into_par_iter();
        let runs: Vec<_> =
            seeds.map(|seed| play(seed, length, false, count == 1)).collect::<Result<_, _>>()?;
        let firsts = || runs.iter().map(|both| &both[0]);
        println!("Simulated runs of {} steps, in percent", length.0);
        println!("job                jobs   gain dearer covers  false  width  tried");
        report("steady", firsts().filter(|one| one.shapes.is_empty()));
        for (kind, name) in SHAPES.iter().enumerate() {
            let [.., covered] = report(name, firsts().filter(|one| one.shapes.contains(&kind)));
            misses.extend(
                (*name == "changes" && covered < 0.95).then_some("claims where the pace changes"),
            );
        }
        for settings in 1..=4 {
            report(&format!("with {settings}"), firsts().filter(|one| one.settings == settings));
        }
        for (run, name) in ["first runs", "second runs"].into_iter().enumerate() {
            let [gain, dearer, covered] = report(name, runs.iter().map(|both| &both[run]));
            let targets = [
                (gain >= least_gains[run], "gain"),
                (dearer < 0.01, "dearer jobs"),
                (covered >= 0.95, "claims"),
            ];
            misses.extend(targets.into_iter().filter(|target| !target.0).map(|target| target.1));
        }
        let worst = |name: &str, run: usize, badness: fn(&Outcome) -> f64| {
            let mut all =
                Vec::from_iter(runs.iter().map(|both| (badness(&both[run]), both[run].seed)));
            all.sort_by(|a, b| b.0.total_cmp(&a.0));
            println!("{name}, with the job: {:.2?}", &all[..all.len().min(8)]);
        };
        worst("dearest", 0, |one| one.cost);
        worst("most gain missed", 0, |one| one.cost - one.best_cost);
        worst("the same in a second run", 1, |one| one.cost - one.best_cost);
        worst("most overclaimed", 0, |one| one.claims[1][2] - one.claims[1][1]);
        worst("most underclaimed", 0, |one| {
            one.claims.iter().map(|[low, _, truth]| low - truth).fold(-1.0, f64::max)
        });
    }
    if misses.is_empty() {
        Ok(())
    } else {
        Err(format!("targets missed: {}", misses.join(", ")).into())
    }
}
