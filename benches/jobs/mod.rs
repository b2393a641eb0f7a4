//! Random cards, and random jobs with the habits of real ones. All of it is a model.

pub mod limit;
pub mod settings;

use leanburn::unstable::Machine;
use leanburn::{Joules, Seconds, Watts};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

/// A job has up to three of these.
pub const SHAPES: [&str; 11] = [
    "uneven steps",
    "grouped",
    "sorted epochs",
    "evaluations",
    "checkpoints",
    "slow start",
    "bound by input",
    "changes",
    "drifts",
    "suspended",
    "long steps",
];

pub fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / f64::max(count, 1.0)
}

struct Dice(Xoshiro256PlusPlus);

impl Dice {
    /// Uniform in the log.
    fn between(&mut self, low: f64, high: f64) -> f64 {
        low * (high / low).powf(self.0.random())
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())]
    }

    /// Log-normal, with a mean of 1.
    fn jitter(&mut self, deviation: f64) -> f64 {
        (deviation * (self.0.sample::<f64, _>(StandardNormal) - deviation / 2.0)).exp()
    }
}

/// In watts, but for the last four.
#[derive(Debug)]
pub struct Card {
    idle: f64,
    lowest: f64,
    highest: f64,
    /// What kernels draw at the top clock, and what a hot card leaks on top.
    demand: f64,
    leak: f64,
    /// The share of the top clock below which the voltage stops falling.
    voltage_floor: f64,
    /// The share of kernel time that follows the clock.
    compute_share: f64,
    /// The relative sd of a second of measured energy.
    meter_noise: f64,
    /// The seconds that a new limit takes to come into force.
    settling: f64,
}

/// Times are in seconds at the top clock. Each pair is a period in steps and an amount.
#[derive(Debug, Default)]
pub struct Shape {
    pub kinds: Vec<usize>,
    kernels: f64,
    host: f64,
    spread: f64,
    sawtooth: (usize, f64),
    evaluation: (usize, f64),
    checkpoint: (usize, f64),
    slow_start: (usize, f64),
    /// From this step on, the kernels' and the host's times are these.
    change: Option<(usize, f64, f64)>,
    /// The sd of the log time's random walk, over the whole run.
    drift: f64,
    suspension: (usize, f64),
    validation: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Ledger {
    pub seconds: f64,
    pub joules: f64,
    heat: f64,
}

pub struct Model {
    pub card: Card,
    pub shape: Shape,
    pub steps: usize,
    pub epochs: usize,
    pub eta: f64,
    pub bound: Option<f64>,
    pub tuned: Ledger,
    /// At each limit of the grid.
    pub fixed: Vec<Ledger>,
    /// Prints each change of the limit.
    pub is_shown: bool,
    /// A factor on the steps' time.
    pub pace: f64,
    /// The power of a step's work that its time follows, and the sum of that work so far.
    pub exponent: f64,
    pub work_done: f64,
    grid: Vec<Watts>,
    dice: Dice,
    done: usize,
    level: f64,
    measured: f64,
    /// The limit before the last change, the one since, and when that was.
    limits: (f64, f64, f64),
}

impl Card {
    fn random(dice: &mut Dice) -> Card {
        let (lowest, highest) = dice.one_of(&[
            (100.0, 250.0),
            (100.0, 300.0),
            (100.0, 400.0),
            (150.0, 450.0),
            (200.0, 700.0),
            (125.0, 350.0),
        ]);
        Card {
            idle: (highest * dice.between(0.1, 0.25)).min(0.7 * lowest),
            lowest,
            highest,
            demand: highest * dice.between(0.55, 1.2),
            leak: highest * dice.between(0.005, 0.05),
            voltage_floor: dice.between(0.65, 0.85),
            compute_share: dice.between(0.5, 1.0),
            meter_noise: dice.between(0.002, 0.03),
            settling: dice.between(0.02, 0.3),
        }
    }

    /// Dynamic power is the clock times the voltage squared. The host's work overlaps the kernels.
    fn run(&self, ledger: &mut Ledger, limit: f64, kernels: f64, host: f64) {
        let (resting, dynamic) = (self.idle + self.leak * ledger.heat, self.demand - self.idle);
        let room = ((0.97 * limit - resting) / dynamic).clamp(0.02, 1.0);
        let clock = room.cbrt().min(room / self.voltage_floor.powi(2));
        let busy = kernels * (self.compute_share / clock + 1.0 - self.compute_share);
        let seconds = busy.max(host);
        let joules = resting * seconds + dynamic * room * busy;
        (ledger.seconds, ledger.joules) = (ledger.seconds + seconds, ledger.joules + joules);
        ledger.heat += (joules / seconds / self.highest - ledger.heat) * (seconds / 60.0).min(1.0);
    }
}

impl Model {
    pub fn random(seed: u64) -> Model {
        Model::of_length(seed, None)
    }

    /// `length` gives its steps in all, and the range of their seconds.
    pub fn of_length(seed: u64, length: Option<(usize, [f64; 2])>) -> Model {
        let mut dice = Dice(Xoshiro256PlusPlus::seed_from_u64(seed));
        let kinds: Vec<usize> = (0..dice.one_of(&[0, 1, 1, 1, 2, 2, 3]))
            .map(|_| dice.0.random_range(0..SHAPES.len()))
            .collect();
        let has = |name: &str| kinds.iter().any(|&kind| SHAPES[kind] == name);
        let [shortest, longest] =
            if has("long steps") { [2.0, 20.0] } else { length.map_or([0.04, 0.6], |one| one.1) };
        let kernels = dice.between(shortest, longest);
        let all_steps = (dice.between(400.0, 4000.0) / kernels).max(120.0);
        let all_steps = length.map_or(all_steps, |one| one.0 as f64);
        let steps = (all_steps / dice.one_of(&[1.0, 1.0, 3.0, 10.0, 40.0])).max(30.0) as usize;
        let epochs = (all_steps as usize).div_ceil(steps);
        let period = |dice: &mut Dice, share: (f64, f64)| {
            let period = dice.between(25.0, 600.0);
            (period as usize, period * kernels * dice.between(share.0, share.1))
        };
        let (evaluation, checkpoint) =
            (period(&mut dice, (0.05, 0.5)), period(&mut dice, (0.03, 0.4)));
        let somewhere = |dice: &mut Dice| (all_steps * dice.between(0.1, 0.7)) as usize;
        let host = if has("bound by input") { kernels * dice.between(1.2, 4.0) } else { 0.0 };
        let shape = Shape {
            kernels,
            host,
            spread: if has("uneven steps") {
                dice.between(0.15, 0.6)
            } else {
                dice.between(0.005, 0.08)
            },
            sawtooth: match (has("sorted epochs"), has("grouped")) {
                (true, _) => (steps, dice.between(0.2, 0.7)),
                (_, true) => (dice.between(10.0, 120.0) as usize, dice.between(0.3, 0.8)),
                _ => (1, 0.0),
            },
            evaluation: if has("evaluations") { evaluation } else { (1, 0.0) },
            checkpoint: if has("checkpoints") { checkpoint } else { (1, 0.0) },
            slow_start: if has("slow start") {
                (dice.between(10.0, 150.0) as usize, dice.between(0.5, 4.0))
            } else {
                (1, 0.0)
            },
            change: has("changes").then(|| {
                let new_host = if host > 0.0 { 0.0 } else { kernels * dice.between(0.5, 3.0) };
                (somewhere(&mut dice), kernels * dice.between(0.6, 1.6), new_host)
            }),
            drift: if has("drifts") { dice.between(0.1, 0.5) } else { 0.0 },
            suspension: if has("suspended") {
                (somewhere(&mut dice), dice.between(30.0, 2000.0))
            } else {
                (0, 0.0)
            },
            validation: steps as f64 * kernels * dice.one_of(&[0.0, 0.03, 0.1]),
            kinds,
        };
        let card = Card::random(&mut dice);
        let lower = (0..)
            .map(|step| card.highest - 25.0 * f64::from(step))
            .take_while(|&limit| limit >= card.lowest);
        let grid: Vec<Watts> = lower.map(Watts).collect();
        Model {
            eta: dice.one_of(&[0.2, 0.5, 0.5, 0.8, 1.0]),
            bound: dice.0.random_bool(0.33).then(|| dice.one_of(&[1.03, 1.05, 1.1, 1.2])),
            tuned: Ledger::default(),
            fixed: vec![Ledger::default(); grid.len()],
            is_shown: false,
            pace: 1.0,
            exponent: 1.0,
            work_done: 0.0,
            limits: (card.highest, card.highest, 0.0),
            card,
            shape,
            steps,
            epochs,
            grid,
            dice,
            done: 0,
            level: 1.0,
            measured: 0.0,
        }
    }

    pub fn grid(&self) -> Vec<Watts> {
        self.grid.clone()
    }

    /// Gives another run of the same job other noise.
    pub fn reseed(&mut self, seed: u64) {
        self.dice = Dice(Xoshiro256PlusPlus::seed_from_u64(seed));
    }

    /// The seconds of an untuned step's kernels.
    pub fn step_time(&self) -> f64 {
        self.shape.kernels
    }

    /// The card waits for the host. It draws no random number, so that the steps stay the same.
    pub fn idle(&mut self, time: Seconds) {
        let before = self.tuned.joules;
        self.card.run(&mut self.tuned, self.limits.1, 0.0, time.0);
        self.measured += self.tuned.joules - before;
        for (ledger, limit) in self.fixed.iter_mut().zip(&self.grid) {
            self.card.run(ledger, limit.0, 0.0, time.0);
        }
    }

    fn work(&mut self, limit: Watts, kernels: f64, host: f64) {
        if kernels + host == 0.0 {
            return;
        }
        if limit.0 != self.limits.1 {
            self.limits = (self.limits.1, limit.0, self.tuned.seconds);
            if self.is_shown {
                print!(" {}:{}", self.done, limit.0);
            }
        }
        let (before, unsettled) =
            (self.tuned, self.limits.2 + self.card.settling - self.tuned.seconds);
        let old_share = (unsettled / kernels.max(host)).clamp(0.0, 1.0);
        self.card.run(
            &mut self.tuned,
            limit.0 + old_share * (self.limits.0 - limit.0),
            kernels,
            host,
        );
        let noise = self.card.meter_noise / (self.tuned.seconds - before.seconds).sqrt();
        self.measured += (self.tuned.joules - before.joules) * self.dice.jitter(noise);
        for (ledger, limit) in self.fixed.iter_mut().zip(&self.grid) {
            self.card.run(ledger, limit.0, kernels, host);
        }
    }
}

impl Machine for Model {
    fn limits(&self) -> (Watts, Watts) {
        (Watts(self.card.lowest), Watts(self.card.highest))
    }

    fn step(&mut self, limit: Watts) {
        let Shape {
            sawtooth: (period, swing), slow_start, evaluation, checkpoint, suspension, ..
        } = self.shape;
        let changed = self.shape.change.filter(|change| self.done >= change.0);
        let (kernels, host) =
            changed.map_or((self.shape.kernels, self.shape.host), |change| (change.1, change.2));
        self.level *=
            self.dice.jitter(self.shape.drift / ((self.steps * self.epochs) as f64).sqrt());
        let phase = ((self.done % self.steps % period) as f64 + 0.5) / period as f64;
        let warming = 1.0 + slow_start.1 * (1.0 - self.done as f64 / slow_start.0 as f64).max(0.0);
        let work = (1.0 + swing * (1.0 - 2.0 * phase)) * self.dice.jitter(self.shape.spread);
        self.work_done += work;
        self.work(
            limit,
            kernels * self.level * warming * work.powf(self.exponent) * self.pace,
            host,
        );
        self.done += 1;
        let done = self.done;
        let due = |(period, seconds): (usize, f64)| {
            if done.is_multiple_of(period) { seconds } else { 0.0 }
        };
        self.work(limit, due(evaluation), 0.0);
        self.work(
            limit,
            0.0,
            due(checkpoint) + if done == suspension.0 { suspension.1 } else { 0.0 },
        );
    }

    fn validate(&mut self, limit: Watts) {
        self.work(limit, self.shape.validation, 0.0);
    }

    fn read(&mut self) -> (Seconds, Joules) {
        (Seconds(self.tuned.seconds), Joules(self.measured))
    }
}
