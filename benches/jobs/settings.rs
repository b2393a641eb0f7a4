//! A random job with up to four settings that interact, and that have cliffs, a limit of memory and prices
//! to start. The truth is the same steps in a fixed configuration.

use std::collections::BTreeSet;

use leanburn::unstable::{
    Candidate, Declaration, Machine, Past, declaration, drive, micro_batch_size,
};
use leanburn::{BoxError, Job, Joules, Seconds, Watts};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::{Dice, Ledger, Model};

/// The steps of a run, and the range of their seconds.
pub type Length = (usize, [f64; 2]);
pub const LONG: Length = (2000, [0.2, 4.0]);
pub const SHORT: Length = (200, [1.0, 15.0]);

/// The shares of the layers that may be checkpointed.
const CHECKPOINTED: [f64; 5] = [1.0, 0.75, 0.5, 0.25, 0.0];
/// The level of the micro-batch size, the checkpointing, the compiler and the backend.
type Levels = [usize; 4];

#[derive(Debug)]
struct Recipe {
    /// The settings that the job declares. The others stay at level 0.
    declared: Vec<usize>,
    has_root: bool,
    counts_work: bool,
    batch: usize,
    sizes: Vec<usize>,
    /// A part of n samples takes `hypot(n, knee)`, times its size's kink.
    knee: f64,
    kinks: Vec<f64>,
    /// Above this size a step takes this many times as long, which fades as the size grows.
    cliff: (f64, f64),
    /// The share of a step that recomputing lengthens.
    recomputed: f64,
    /// Compiling multiplies the knee by the first and the rest by the second.
    compiler: (f64, f64),
    /// The seconds to compile, as they are and as the user guesses them.
    compiling: (f64, f64),
    /// For each backend: its factor on the time, how that changes with each doubling, and its factor on the memory.
    backends: Vec<[f64; 3]>,
    /// In the samples that fit with no checkpointing.
    memory: f64,
    /// The steps that a new size takes to autotune.
    autotuning: f64,
}

impl Recipe {
    fn random(seed: u64) -> Recipe {
        let mut dice = Dice(Xoshiro256PlusPlus::seed_from_u64(!seed));
        let mut declared = Vec::from_iter((0..4).filter(|_| dice.between(1.0, 8.0) < 4.0));
        declared.extend(declared.is_empty().then_some(0));
        let (batch, own) =
            (dice.one_of(&[16, 24, 32, 64, 100, 128]), dice.one_of(&[1, 2, 2, 4, 8]));
        let compiling = dice.between(5.0, 90.0);
        let backend = |dice: &mut Dice| {
            [dice.between(0.7, 1.5), dice.between(0.95, 1.05), dice.between(0.7, 1.4)]
        };
        let others = Vec::from_iter((0..dice.one_of(&[1, 2, 3])).map(|_| backend(&mut dice)));
        Recipe {
            declared,
            has_root: dice.one_of(&[false, false, true]),
            counts_work: dice.one_of(&[false, true]),
            batch,
            sizes: micro_batch_size::around(own, batch),
            knee: dice.between(0.5, 40.0),
            kinks: (0..10).map(|_| dice.between(0.96, 1.04)).collect(),
            cliff: (dice.between(own as f64, 400.0), dice.between(1.2, 3.0)),
            recomputed: dice.between(0.6, 1.0),
            compiler: (dice.between(0.3, 1.0), dice.between(0.7, 1.1)),
            compiling: (compiling, compiling * dice.between(0.5, 2.0)),
            backends: [vec![[1.0; 3]], others].concat(),
            memory: own as f64 * dice.between(0.2, 40.0),
            autotuning: dice.between(0.01, 1.0),
        }
    }

    fn knee(&self, levels: Levels) -> f64 {
        self.knee * [1.0, self.compiler.0][levels[2]]
    }

    /// Against the user's own configuration.
    fn pace(&self, levels: Levels) -> f64 {
        let time = |levels @ [size, checkpointed, compiled, backend]: Levels| {
            let (size, [factor, slope, _]) = (self.sizes[size], self.backends[backend]);
            let part =
                |samples: usize| (samples as f64).hypot(self.knee(levels)) * f64::from(samples > 0);
            let beyond = size as f64 / self.cliff.0;
            ((self.batch / size) as f64 * part(size) + part(self.batch % size))
                * self.kinks[size.ilog2() as usize]
                * if beyond > 1.0 { 1.0 + (self.cliff.1 - 1.0) / beyond.sqrt() } else { 1.0 }
                * (1.0 + self.recomputed * CHECKPOINTED[checkpointed] / 3.0)
                * [1.0, self.compiler.1][compiled]
                * factor
                * slope.powf((size as f64 / self.sizes[0] as f64).log2())
        };
        time(levels) / time([0; 4])
    }

    fn fits(&self, levels @ [size, checkpointed, _, backend]: Levels) -> bool {
        let taken = self.sizes[size] as f64
            * (1.0 - 0.85 * CHECKPOINTED[checkpointed])
            * self.backends[backend][2];
        taken <= self.memory || levels == [0; 4]
    }

    fn declarations(&self) -> leanburn::Result<Vec<Declaration>> {
        let checkpointed = |&share: &f64| Candidate {
            label: share.to_string(),
            place: Some(2.0 * (share - 1.0)),
            log_time: ((3.0 + share) / 4.0).ln(),
            start_s: 0.0,
            memory: Some((1.0 + 5.0 * (1.0 - share)).log2()),
        };
        let mut compiler = declaration("compiled", vec!["false".into(), "true".into()])?;
        compiler.values[1].start_s = self.compiling.1;
        let all = [
            micro_batch_size::declaration(self.sizes[0], self.batch),
            Declaration {
                name: "checkpointing".into(),
                values: CHECKPOINTED.iter().map(checkpointed).collect(),
                settling_steps: 0,
            },
            compiler,
            declaration(
                "backend",
                (0..self.backends.len()).map(|index| format!("b{index}")).collect(),
            )?,
        ];
        Ok(self.declared.iter().map(|&setting| all[setting].clone()).collect())
    }

    fn configurations(&self) -> Vec<Levels> {
        let counts = [self.sizes.len(), CHECKPOINTED.len(), 2, self.backends.len()];
        let vary = |all: Vec<Levels>, &setting: &usize| {
            let with = |mut levels: Levels, level| {
                levels[setting] = level;
                levels
            };
            all.into_iter()
                .flat_map(|levels| (0..counts[setting]).map(move |level| with(levels, level)))
                .collect()
        };
        self.declared
            .iter()
            .fold(vec![[0; 4]], vary)
            .into_iter()
            .filter(|&levels| self.fits(levels))
            .collect()
    }
}

struct Training<'a> {
    recipe: &'a Recipe,
    model: Model,
    /// The sizes that have run, each with whether it was compiled.
    shapes: BTreeSet<[usize; 2]>,
    /// The configuration of each step.
    steps: Vec<Levels>,
}

impl<'a> Training<'a> {
    fn new(recipe: &'a Recipe, seed: u64, length: Length, run: u64) -> Training<'a> {
        let mut model = Model::of_length(seed, Some(length));
        model.reseed(seed << 8 | run);
        Training { recipe, model, shapes: [[0, 0]].into(), steps: Vec::new() }
    }

    fn set(&mut self, levels: Levels) -> bool {
        let (recipe, step_time) = (self.recipe, self.model.step_time());
        if !recipe.fits(levels) {
            self.model.idle(Seconds(step_time * recipe.pace(levels) / 2.0));
            return false;
        }
        let has_compiled = self.shapes.iter().any(|shape| shape[1] == 1);
        if self.shapes.insert([levels[0], levels[2]]) {
            // A further shape compiles again, in part, and nobody says so.
            let compiling =
                recipe.compiling.0 * levels[2] as f64 * if has_compiled { 0.2 } else { 1.0 };
            self.model.idle(Seconds(compiling + recipe.autotuning * step_time));
        }
        self.steps.push(levels);
        // Small parts are bound by their overhead, and so follow the work less.
        let size = recipe.sizes[levels[0]] as f64;
        (self.model.pace, self.model.exponent) =
            (recipe.pace(levels), 0.4 + 0.6 * size / size.hypot(recipe.knee(levels)));
        true
    }

    /// The whole run in one configuration, at each limit that may be set.
    fn fixed(mut self, levels: Levels) -> Vec<Ledger> {
        let limit = self.limits().1;
        for _ in 0..self.model.epochs {
            for _ in 0..self.model.steps {
                self.set(levels);
                self.step(limit);
            }
            self.validate(limit);
        }
        self.model.fixed.truncate(if self.recipe.has_root { usize::MAX } else { 1 });
        self.model.fixed
    }
}

impl Machine for Training<'_> {
    fn limits(&self) -> (Watts, Watts) {
        let (lowest, found) = self.model.limits();
        (if self.recipe.has_root { lowest } else { found }, found)
    }

    fn settings(&self) -> Vec<Declaration> {
        self.recipe.declarations().unwrap_or_default()
    }

    fn configure(&mut self, of_declared: &[u8]) -> bool {
        let mut levels = [0; 4];
        self.recipe
            .declared
            .iter()
            .zip(of_declared)
            .for_each(|(&setting, &level)| levels[setting] = level.into());
        self.set(levels)
    }

    fn work_done(&self) -> u64 {
        if self.recipe.counts_work { (1000.0 * self.model.work_done) as u64 } else { 0 }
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

/// Of one run.
pub struct Outcome {
    pub seed: u64,
    pub shapes: Vec<usize>,
    pub settings: usize,
    /// Changes of the cost against not tuning.
    pub cost: f64,
    pub best_cost: f64,
    /// How far the time is past the bound, if there is one.
    pub breach: Option<f64>,
    /// For energy and time: the low end of the claim, its high end, and the truth.
    pub claims: [[f64; 3]; 2],
    pub configurations: usize,
}

/// Trains the job twice, with one history. With `is_bounded`, it has a bound on the slowdown.
pub fn play(
    seed: u64,
    length: Length,
    is_bounded: bool,
    is_shown: bool,
) -> Result<[Outcome; 2], BoxError> {
    let (recipe, mut past) = (Recipe::random(seed), Past::default());
    let mut run = |number: u64| {
        let fresh = || Training::new(&recipe, seed, length, number);
        let mut training = fresh();
        let Model { steps, epochs, eta, bound, .. } = training.model;
        let (top, bound) = (training.limits().1.0, is_bounded.then(|| bound.unwrap_or(1.05)));
        let job = Job::new("bench").start_at(recipe.batch).max_epochs(epochs).eta(eta).seed(seed);
        let job = bound.map_or(job.clone(), |bound| job.max_slowdown(bound));
        let summary = drive(job, steps, &mut training, &mut past)?.ok_or("no summary")?;
        let (energy, time) =
            summary.net_energy_change().zip(summary.net_time_change()).ok_or("no claim")?;

        let (tuned, untuned) = (training.model.tuned, fresh().fixed([0; 4])[0]);
        let eta = if is_bounded { 1.0 } else { eta };
        let cost = |one: &Ledger| eta * one.joules + (1.0 - eta) * top * one.seconds;
        let breach = |one: &Ledger| bound.map(|bound| one.seconds / untuned.seconds - bound);
        // The best configuration is the quickest one, with the compiler or without.
        let all = recipe.configurations();
        let quickest = |compiled| {
            all.iter()
                .filter(|one| one[2] == compiled)
                .min_by(|a, b| recipe.pace(**a).total_cmp(&recipe.pace(**b)))
        };
        let best = [Some(&[0; 4]), quickest(0), quickest(1)]
            .into_iter()
            .flatten()
            .flat_map(|&levels| fresh().fixed(levels));
        let best = best
            .filter(|one| breach(one).is_none_or(|breach| breach <= 0.0))
            .map(|one| cost(&one))
            .fold(f64::MAX, f64::min);
        let claims = [
            [energy.low(), energy.high(), tuned.joules / untuned.joules - 1.0],
            [time.low(), time.high(), tuned.seconds / untuned.seconds - 1.0],
        ];
        let (cost, best_cost) = (cost(&tuned) / cost(&untuned) - 1.0, best / cost(&untuned) - 1.0);
        if is_shown {
            let taken = training.steps.chunk_by(|a, b| a == b);
            let taken = taken.map(|same| {
                format!(
                    " {}x{}={:.2}",
                    same.len(),
                    String::from_iter(same[0].map(|level| level.to_string())),
                    recipe.pace(same[0])
                )
            });
            let quickest = [0, 1]
                .map(|compiled| quickest(compiled).map(|&levels| (levels, recipe.pace(levels))));
            println!(
                "{recipe:.2?}\n{:.2?}\n{epochs} x {steps}:{}",
                training.model.shape,
                String::from_iter(taken)
            );
            println!("{quickest:.2?}\n{cost:.3} of {best_cost:.3}, claims {claims:.3?}\n");
        }
        Ok::<_, BoxError>(Outcome {
            seed,
            shapes: training.model.shape.kinds,
            settings: recipe.declared.len(),
            cost,
            best_cost,
            breach: breach(&tuned),
            claims,
            configurations: BTreeSet::from_iter(&training.steps).len(),
        })
    };
    Ok([run(1)?, run(2)?])
}
