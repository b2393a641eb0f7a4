//! The power search on simulated workloads, on the 200-700 W card with 2% noise, beside Zeus's scan
//! of every limit. Fails if the search tries over 8 limits or is over 1% from the best on average.

use std::collections::BTreeSet;
use std::sync::mpsc;

use leanburn::unstable::{Workload, exact_step, with_workload};
use leanburn::{BoxError, Job, Seconds, SimulatedGpu, Tuner, Watts};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

const WORKLOADS: u64 = 600;
const NOISE: f64 = 0.02;
const TOP: Watts = Watts(700.0);
/// Zeus's window: 10 steps to warm up and 40 to profile.
const ZEUS_STEPS: usize = 50;

struct Case {
    gpu: SimulatedGpu,
    batch_size: usize,
    eta: f64,
}

/// What one search did, and how far its choice is above the best cost.
struct Score {
    limits: usize,
    steps: usize,
    excess: f64,
}

impl Case {
    fn random(random: &mut Xoshiro256PlusPlus) -> Case {
        let mut spread = |low: f64, high: f64| random.random_range(low.ln()..high.ln()).exp();
        let workload = Workload {
            sample_time: Seconds(spread(1e-4, 3e-3)),
            launch_time: Seconds(spread(2e-3, 5e-2)),
            half_full_batch: spread(8.0, 128.0),
            compute_share: spread(0.4, 1.0),
            intensity: spread(0.6, 1.3),
        };
        Case {
            gpu: with_workload(SimulatedGpu::h100().noise(NOISE), workload),
            batch_size: 1 << random.random_range(5..=10),
            eta: [0.25, 0.5, 0.75, 1.0][random.random_range(0..4)],
        }
    }

    fn cost(&self, limit: Watts, [time_error, power_error]: [f64; 2]) -> f64 {
        let step = exact_step(&self.gpu, self.batch_size as f64, limit);
        let energy = step.energy().unwrap_or_default().0 * power_error;
        time_error * (self.eta * energy + (1.0 - self.eta) * (TOP * step.time()).0)
    }

    fn excess(&self, limit: Watts) -> f64 {
        let best = all_limits().map(|limit| self.cost(limit, [1.0; 2])).fold(f64::MAX, f64::min);
        self.cost(limit, [1.0; 2]) / best - 1.0
    }

    fn search(&self, seed: u64) -> Result<Score, BoxError> {
        let results = tempfile::tempdir()?;
        let job =
            Job::new("bench").start_at(self.batch_size).eta(self.eta).max_epochs(1).seed(seed);
        let mut tuner = Tuner::open(&results, job)?.gpu(self.gpu.clone()).quiet();
        let (sender, events) = mpsc::channel();
        tuner.events().add_handler(move |event| drop(sender.send(event.clone())));
        tuner.train(|run| Ok(run.next_epoch()?.map(|epoch| epoch.batches(0..20_000).count())))?;

        let (mut limits, mut steps, mut chosen) = (BTreeSet::new(), 0, None);
        for event in events.try_iter() {
            let number = |field| event.get(field).and_then(|value| value.as_f64());
            chosen = chosen.or(number("best_limit_w"));
            if let Some((warmup, profile)) = number("warmup_steps").zip(number("profile_steps")) {
                limits.insert(number("power_limit_w").map(f64::to_bits));
                steps += (warmup + profile) as usize;
            }
        }
        let chosen = chosen.ok_or("the search did not end")?;
        Ok(Score { limits: limits.len(), steps, excess: self.excess(Watts(chosen)) })
    }

    fn scan(&self, random: &mut Xoshiro256PlusPlus) -> Score {
        let mut error = || (NOISE * random.sample::<f64, _>(StandardNormal)).exp();
        let readings = all_limits().map(|limit| (self.cost(limit, [error(), error()]), limit));
        let chosen = readings.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(TOP, |(_, limit)| limit);
        let limits = all_limits().count();
        Score { limits, steps: limits * ZEUS_STEPS, excess: self.excess(chosen) }
    }
}

fn all_limits() -> impl Iterator<Item = Watts> {
    (200..=700).step_by(25).map(|watts| Watts(f64::from(watts)))
}

/// Prints a row, and returns the most limits tried and the mean excess.
fn report(name: &str, scores: &[Score]) -> (usize, f64) {
    let mean =
        |figure: fn(&Score) -> f64| scores.iter().map(figure).sum::<f64>() / scores.len() as f64;
    let most = scores.iter().map(|score| score.limits).max().unwrap_or(0);
    let worst = scores.iter().map(|score| score.excess).fold(0.0, f64::max);
    let excess = mean(|score| score.excess);
    println!(
        "{name:<10} limits: mean {:4.1}, most {most:2}   steps: mean {:4.0}   above best cost: mean {:.2}%, worst {:.1}%",
        mean(|score| score.limits as f64),
        mean(|score| score.steps as f64),
        100.0 * excess,
        100.0 * worst
    );
    (most, excess)
}

fn main() -> Result<(), BoxError> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let cases: Vec<Case> = (0..WORKLOADS).map(|_| Case::random(&mut random)).collect();
    let searches: Vec<Score> =
        cases.iter().zip(0..).map(|(case, seed)| case.search(seed)).collect::<Result<_, _>>()?;
    let scans: Vec<Score> = cases.iter().map(|case| case.scan(&mut random)).collect();
    let untuned: Vec<Score> =
        cases.iter().map(|case| Score { limits: 0, steps: 0, excess: case.excess(TOP) }).collect();

    println!("{WORKLOADS} simulated workloads");
    let (most, excess) = report("leanburn", &searches);
    report("full scan", &scans);
    report("not tuned", &untuned);
    if most > 8 || excess > 0.01 { Err("the search missed its target".into()) } else { Ok(()) }
}
