//! A random job whose limit is tuned. It is also run at every fixed limit, with the very same steps,
//! which gives the truth to score against.

use leanburn::unstable::{Machine, Past, drive};
use leanburn::{BoxError, Interval, Job, Watts};

use super::{Ledger, Model};

/// Zeus's window.
const ZEUS_STEPS: (usize, usize) = (10, 40);

/// Changes against not tuning, as shares.
pub struct Score {
    pub cost: f64,
    pub best_cost: f64,
    /// How far the time is past the bound, if there is one.
    pub breach: Option<f64>,
}

pub struct Outcome {
    pub shapes: Vec<usize>,
    pub ours: Score,
    pub zeus: Score,
    /// For energy and for time, each with the truth.
    pub claims: [(Interval, f64); 2],
    pub windows: usize,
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

pub fn play(seed: u64, is_shown: bool) -> Result<Outcome, BoxError> {
    let mut model = Model::random(seed);
    model.is_shown = is_shown;
    let job = Job::new("bench").start_at(1).max_epochs(model.epochs).eta(model.eta).seed(seed);
    let job = model.bound.map_or(job.clone(), |bound| job.max_slowdown(bound));
    let mut past = Past::default();
    let summary = drive(job, model.steps, &mut model, &mut past)?.ok_or("no summary")?;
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
    Ok(Outcome { shapes: model.shape.kinds, ours, zeus, claims, windows: past.windows() })
}
