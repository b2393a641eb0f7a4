//! A random job whose micro-batch size is tuned. The truth is the same steps at each size.

use std::collections::BTreeMap;

use leanburn::unstable::{Machine, drive};
use leanburn::{BoxError, Job, Joules, Seconds, Watts};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::Model;

struct SplitJob {
    model: Model,
    has_root: bool,
    batch: usize,
    own: usize,
    /// A micro-batch of n samples takes `hypot(n, knee)`, times its size's kink.
    knee: f64,
    kinks: Vec<f64>,
    /// Above this size, each doubling costs this share more.
    cache: (f64, f64),
    /// The largest size that fits, and the step from which half of it does.
    memory: (usize, usize),
    compiling: Seconds,
    /// The steps taken at each size.
    used: BTreeMap<usize, usize>,
}

impl SplitJob {
    fn random(seed: u64, has_root: bool) -> SplitJob {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(!seed);
        let mut between = |low: f64, high: f64| low * (high / low).powf(random.random());
        let model = Model::random(seed);
        let batch = [16, 24, 32, 64, 100, 128, 256][between(1.0, 8.0) as usize - 1];
        let own = 1 << (between(1.0, 5.0) as usize - 1);
        let steps = (model.steps * model.epochs) as f64;
        SplitJob {
            has_root,
            batch,
            own,
            knee: between(0.5, 40.0),
            kinks: (0..10).map(|_| between(0.96, 1.04)).collect(),
            cache: (between(8.0, 500.0), between(0.03, 0.3)),
            memory: (
                2 * own.max(between(4.0, 500.0) as usize),
                (steps * between(0.3, 5.0)) as usize,
            ),
            compiling: Seconds(between(0.02, 10.0)),
            used: BTreeMap::new(),
            model,
        }
    }

    fn time(&self, size: usize) -> f64 {
        let part = |samples: usize| (samples as f64).hypot(self.knee) * f64::from(samples > 0);
        let spill = 1.0 + self.cache.1 * (size as f64 / self.cache.0).log2().max(0.0);
        ((self.batch / size) as f64 * part(size) + part(self.batch % size))
            * spill
            * self.kinks[size.ilog2() as usize]
    }

    fn largest(&self, step: usize) -> usize {
        if step < self.memory.1 { self.memory.0 } else { self.memory.0 / 2 }
    }

    /// The cost, energy and time of the whole run at one size and the limit found.
    fn fixed(seed: u64, size: usize) -> [f64; 3] {
        let mut job = SplitJob::random(seed, false);
        let limit = job.limits().1;
        for _ in 0..job.model.epochs {
            for _ in 0..job.model.steps {
                job.model.pace = job.time(size) / job.time(job.own);
                job.step(limit);
            }
            job.validate(limit);
        }
        job.totals()
    }

    fn totals(&self) -> [f64; 3] {
        let (eta, ledger) = (self.model.eta, self.model.tuned);
        let cost = eta * ledger.joules + (1.0 - eta) * self.limits().1.0 * ledger.seconds;
        [cost, ledger.joules, ledger.seconds]
    }
}

impl Machine for SplitJob {
    fn limits(&self) -> (Watts, Watts) {
        let (lowest, found) = self.model.limits();
        (if self.has_root { lowest } else { found }, found)
    }

    fn split(&mut self, size: usize) -> bool {
        if size > self.largest(self.used.values().sum()) {
            return false;
        }
        if size != self.own && !self.used.contains_key(&size) {
            self.model.idle(self.compiling);
        }
        *self.used.entry(size).or_default() += 1;
        self.model.pace = self.time(size) / self.time(self.own);
        true
    }

    fn step(&mut self, limit: Watts) {
        self.model.step(limit);
    }

    fn validate(&mut self, limit: Watts) {
        self.model.validate(limit);
    }

    fn read(&mut self) -> (Seconds, Joules) {
        self.model.read()
    }
}

pub struct Outcome {
    pub shapes: Vec<usize>,
    /// Changes of the cost against not tuning.
    pub cost: f64,
    pub best_cost: f64,
    /// For energy and time: the low end of the claim, its high end, and the truth.
    pub claims: [[f64; 3]; 2],
    pub new_shapes: usize,
}

pub fn play(seed: u64, has_root: bool, is_shown: bool) -> Result<Outcome, BoxError> {
    let mut job = SplitJob::random(seed, has_root);
    let (steps, epochs, own) = (job.model.steps, job.model.epochs, job.own);
    let tuned = Job::new("bench").start_at(job.batch).micro_batch_size(own).max_epochs(epochs);
    let summary =
        drive(tuned.eta(job.model.eta).seed(seed), steps, &mut job)?.0.ok_or("no summary")?;
    let (energy, time) =
        summary.net_energy_change().zip(summary.net_time_change()).ok_or("no claim")?;
    let sizes = (1..=job.batch.min(job.largest(steps * epochs)))
        .filter(|&size| job.batch.is_multiple_of(size));
    let best =
        sizes.chain([own]).min_by(|&a, &b| job.time(a).total_cmp(&job.time(b))).unwrap_or(own);
    let (ours, untuned) = (job.totals(), SplitJob::fixed(seed, own));
    let change = |part: usize| ours[part] / untuned[part] - 1.0;
    let claims = [[energy.low(), energy.high(), change(1)], [time.low(), time.high(), change(2)]];
    if is_shown {
        let used =
            job.used.iter().map(|(&size, steps)| (size, steps, job.time(size) / job.time(own)));
        println!(
            "{:?}\nown {own}, best {best}: {:.2?}\n{claims:.3?}",
            job.model.shape,
            Vec::from_iter(used)
        );
    }
    Ok(Outcome {
        cost: change(0),
        best_cost: SplitJob::fixed(seed, best)[0] / untuned[0] - 1.0,
        claims,
        new_shapes: job.used.len() - 1,
        shapes: job.model.shape.kinds,
    })
}
