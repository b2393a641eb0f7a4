//! Invented tasks whose learning curves have the shapes of real ones: wiggles, a late drop of the learning
//! rate, and epochs that cost more at a larger size.

use leanburn::unstable::{Purpose, Stretch, random_stream};
use leanburn::{Job, Seconds, Target};
use rand::RngExt;

use super::dice::Dice;

#[derive(Clone)]
pub struct Task {
    pub sizes: Vec<usize>,
    pub start: usize,
    pub start_up: Seconds,
    /// `None` for a fixed schedule. The metric is in units of the tolerance, and higher is better.
    pub target: Option<f64>,
    epochs: usize,
    most_epochs: usize,
    samples: f64,
    /// Whether it reports after the same number of steps at every size.
    is_by_steps: bool,
    need: Need,
    curve: Curve,
    /// The sizes at which a step's overhead, and its crowding of the device, double the cost of a sample.
    costs: (f64, f64),
    quirks: Vec<f64>,
}

/// How many more samples a batch size needs for the same progress.
#[derive(Clone)]
struct Need {
    large_knee: f64,
    steepness: f64,
    small_knee: f64,
    /// Whether the script lengthens its epochs to make up for that, most of all the first ones.
    is_made_up: bool,
}

#[derive(Clone)]
struct Curve {
    level: f64,
    /// What is left to learn at the end of the schedule, and the power by which that has fallen.
    rest: f64,
    power: f64,
    /// What the full learning rate keeps the metric from.
    floor: f64,
    /// The share of the schedule at which the rate drops, or `None` for a steady decay.
    drop: Option<f64>,
    /// The power of the size by which a larger one's progress trails at first. It has caught up by the end.
    lag: f64,
    wiggle: f64,
    spread: f64,
}

impl Task {
    pub fn random(seed: u64) -> Task {
        let dice = &mut Dice(random_stream(seed, Purpose::Simulation, 1));
        let sizes = Vec::from_iter((0..dice.0.random_range(5..=9)).map(|doublings| 8 << doublings));
        // People more often start too low than too high.
        let place = (sizes.len() as f64 * dice.0.random::<f64>().powf(1.5)) as usize;
        let (start, epochs) = (sizes[place], dice.between(3.0, 120.0) as usize);
        let (own, steps) = (start as f64, dice.between(600.0, 300_000.0).max(20.0 * epochs as f64));
        let power = dice.between(0.3, 1.2);
        let rest = 1.0 / (power * dice.between(0.3, 1.5)).exp_m1();
        let mut task = Task {
            start,
            start_up: Seconds(3600.0 * dice.between(0.002, 0.05)),
            target: None,
            epochs,
            most_epochs: epochs,
            samples: steps * own / epochs as f64,
            is_by_steps: false,
            need: Need {
                large_knee: own * steps / dice.between(500.0, 20_000.0) * dice.jitter(0.8),
                steepness: dice.between(0.7, 1.6),
                small_knee: if dice.chance(0.3) { own * dice.between(0.05, 1.0) } else { 0.0 },
                is_made_up: dice.chance(0.3),
            },
            curve: Curve {
                level: 0.0,
                rest,
                power,
                floor: if dice.chance(0.7) { dice.between(1.0, 8.0) } else { 0.0 },
                drop: dice.chance(0.5).then(|| dice.between(0.5, 0.85)),
                lag: if dice.chance(0.6) { dice.between(0.1, 0.6) } else { 0.0 },
                wiggle: dice.between(0.05, 0.4),
                spread: dice.between(0.05, 0.3),
            },
            costs: (
                own * dice.between(0.05, 100.0),
                if dice.chance(0.25) { own * dice.between(0.5, 30.0) } else { f64::INFINITY },
            ),
            quirks: sizes.iter().map(|_| dice.jitter(0.03)).collect(),
            sizes,
        };
        if dice.chance(0.5) {
            task.target = Some(task.usual_metric() - dice.between(0.7, 3.0));
            task.most_epochs = (epochs as f64 * dice.between(1.5, 6.0)) as usize;
            task.is_by_steps = dice.chance(0.3);
        }
        task
    }

    /// The task after its data has changed, which moves the metric and the largest size that does well.
    pub fn drifted(&self, dice: &mut Dice) -> Task {
        let mut task = self.clone();
        task.curve.level += 2.0 * dice.jitter(1.0).ln();
        task.need.large_knee *= dice.jitter(0.7);
        task
    }

    pub fn job(&self) -> Job {
        let job = Job::new("generated").batch_sizes(self.sizes.clone()).start_at(self.start);
        match self.target {
            Some(target) => job.target(Target::at_least(target)),
            None => job.tolerance(1.0),
        }
        .max_epochs(self.most_epochs)
    }

    /// The mean final metric at the starting size.
    pub fn usual_metric(&self) -> f64 {
        self.trend(self.start as f64, 1.0)
    }

    pub fn draw(&self, size: usize, dice: &mut Dice) -> Vec<Stretch> {
        let quirk =
            self.sizes.iter().position(|&one| one == size).map_or(1.0, |at| self.quirks[at]);
        let (size, own) = (size as f64, self.start as f64);
        let steps = (self.samples / if self.is_by_steps { own } else { size }).ceil();
        let share = steps * size / self.samples / self.epochs as f64;
        let price = |size: f64| 1.0 + self.costs.0 / size + size / self.costs.1;
        let shift = self.curve.spread * dice.jitter(1.0).ln();
        let stretch = |number: usize| {
            let done = number as f64 * share;
            let extra = |size: f64| {
                let early = 0.5 / (done - share / 2.0).min(1.0).sqrt();
                if self.need.is_made_up { 1.0 + (self.need.at(size) - 1.0) * early } else { 1.0 }
            };
            let time = 3600.0 * share * quirk * price(size) / price(own) * extra(size);
            let roughness = 1.0 + 2.0 * self.rate(done) + 0.3 / done.sqrt();
            let wiggle = self.curve.wiggle * roughness / 1.3 * dice.jitter(1.0).ln();
            let metric = self.trend(size, done) + shift + wiggle;
            Stretch { steps: steps as usize, time: Seconds(time), metric }
        };
        (1..=self.most_epochs).map(stretch).collect()
    }

    fn trend(&self, size: f64, done: f64) -> f64 {
        let Curve { level, rest, power, floor, lag, .. } = self.curve;
        let slowness = self.need.at(size) / self.need.at(self.start as f64);
        let progress = done / if self.need.is_made_up { 1.0 } else { slowness };
        let trail = (size / self.start as f64).powf(lag * (1.0 - done).max(0.0));
        level - rest * ((progress / trail + 0.02) / 1.02).powf(-power) - floor * self.rate(done)
    }

    fn rate(&self, done: f64) -> f64 {
        match self.curve.drop {
            Some(drop) => f64::from(done < drop),
            None => (1.0 - done).max(0.0),
        }
    }
}

impl Need {
    fn at(&self, size: f64) -> f64 {
        (1.0 + (size / self.large_knee).powf(self.steepness))
            * (1.0 + (self.small_knee / size).powf(1.5))
    }
}
