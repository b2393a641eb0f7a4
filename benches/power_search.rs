//! The limit's experiment on random job shapes and cards, beside Zeus's single scan. Each job is also
//! run at every fixed limit, with the very same steps, which gives the truth to score against.
//!
//! The optional arguments are the first job's seed and the number of jobs. One job is shown in full.
#[path = "jobs/mod.rs"]
mod jobs;

use jobs::{Ledger, Model, SHAPES};
use leanburn::unstable::{Machine, drive};
use leanburn::{BoxError, Interval, Job, Watts};
use rayon::prelude::*;

/// Zeus's window.
const ZEUS_STEPS: (usize, usize) = (10, 40);

/// Changes against not tuning, as shares.
struct Score {
    cost: f64,
    best_cost: f64,
    /// How far the time is past the bound, if there is one.
    breach: Option<f64>,
}

struct Outcome {
    shapes: Vec<usize>,
    ours: Score,
    zeus: Score,
    /// For energy and for time, each with the truth.
    claims: [(Interval, f64); 2],
    windows: usize,
}

fn score(model: &Model) -> Score {
    let (untuned, eta) = (model.fixed[0], if model.bound.is_some() { 1.0 } else { model.eta });
    let cost = |one: &Ledger| eta * one.joules + (1.0 - eta) * model.limits().1.0 * one.seconds;
    let breach = |one: &Ledger| model.bound.map(|bound| one.seconds / untuned.seconds - bound);
    let allowed = model.fixed.iter().filter(|one| breach(one).is_none_or(|breach| breach <= 0.0));
    Score {
        cost: cost(&model.tuned) / cost(&untuned) - 1.0,
        best_cost: allowed.map(cost).fold(f64::MAX, f64::min) / cost(&untuned) - 1.0,
        breach: breach(&model.tuned),
    }
}

/// One window at each limit from the top down, in the first steps, and then the best for good.
fn scan(mut model: Model) -> Score {
    let (mut best, mut readings) = (model.limits().1, Vec::<(Watts, f64, f64)>::new());
    let (limits, window) = (model.grid(), ZEUS_STEPS.0 + ZEUS_STEPS.1);
    let mut start = model.read();
    for step in 0..model.epochs * model.steps {
        let trying = limits.get(step / window).copied();
        if step % window == ZEUS_STEPS.0 && trying.is_some() {
            start = model.read();
        }
        model.step(trying.unwrap_or(best));
        if let Some(limit) = trying.filter(|_| step % window == window - 1) {
            let end = model.read();
            readings.push((limit, (end.0 - start.0).0, (end.1 - start.1).0));
            let eta = if model.bound.is_some() { 1.0 } else { model.eta };
            let cost = |one: &&(Watts, f64, f64)| eta * one.2 + (1.0 - eta) * limits[0].0 * one.1;
            let allowed = readings
                .iter()
                .filter(|one| model.bound.is_none_or(|bound| one.1 <= bound * readings[0].1));
            best = allowed.min_by(|a, b| cost(a).total_cmp(&cost(b))).map_or(best, |one| one.0);
        }
        if (step + 1) % model.steps == 0 {
            model.validate(trying.unwrap_or(best));
        }
    }
    score(&model)
}

fn play(seed: u64, is_shown: bool) -> Result<Outcome, BoxError> {
    let mut model = Model::random(seed);
    model.is_shown = is_shown;
    let job = Job::new("bench").start_at(1).max_epochs(model.epochs).eta(model.eta).seed(seed);
    let job = model.bound.map_or(job.clone(), |bound| job.max_slowdown(bound));
    let (summary, windows) = drive(job, model.steps, &mut model)?;
    let summary = summary.ok_or("no summary")?;
    let (energy, time) =
        summary.net_energy_change().zip(summary.net_time_change()).ok_or("no claim")?;
    let (tuned, untuned) = (model.tuned, model.fixed[0]);
    let claims = [
        (energy, tuned.joules / untuned.joules - 1.0),
        (time, tuned.seconds / untuned.seconds - 1.0),
    ];
    if is_shown {
        println!(
            "\n{:?}\n{:?}\neta {}, bound {:?}\n{claims:.3?}",
            model.card, model.shape, model.eta, model.bound
        );
    }
    let (ours, zeus) = (score(&model), scan(Model::random(seed)));
    Ok(Outcome { shapes: model.shape.kinds, ours, zeus, claims, windows })
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let values: Vec<f64> = values.collect();
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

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
