//! Invented recordings, to test policies on far more tasks than have been measured.
//!
//! Their shapes are broader than the policy's prior on purpose, with cliffs, jumps and runs that
//! stall at random.

use rand::RngExt;

use leanburn::unstable::exact::{power_curve, run_of};
use leanburn::unstable::{
    Purpose, RecordedSize, Recording, Workload, random_stream, with_workload,
};
use leanburn::{Job, Seconds, SimulatedGpu, Target};

use super::dice::Dice;

const CLOSE_SIZES: [usize; 17] =
    [8, 12, 16, 24, 32, 40, 48, 56, 64, 72, 80, 96, 112, 128, 144, 156, 192];
const RUNS_PER_SIZE: usize = 5;

/// A random task, with a job that starts at a size that a user might have picked.
pub fn random(seed: u64) -> (Recording, Job) {
    draw(seed, 0.12)
}

/// A random task in which the runs of some sizes always have a chance to stall.
pub fn stalling(seed: u64) -> (Recording, Job) {
    draw(seed, 1.0)
}

fn draw(seed: u64, stall_chance: f64) -> (Recording, Job) {
    let mut dice = Dice(random_stream(seed, Purpose::Simulation, 0));
    loop {
        if let Some(task) = try_random(&mut dice, stall_chance) {
            return task;
        }
    }
}

fn try_random(dice: &mut Dice, stall_chance: f64) -> Option<(Recording, Job)> {
    let sizes: Vec<usize> = if dice.chance(0.5) {
        (0..dice.0.random_range(5..=13)).map(|doublings| 8 << doublings).collect()
    } else {
        CLOSE_SIZES[..dice.0.random_range(6..=CLOSE_SIZES.len())].to_vec()
    };
    let (smallest, largest) = (*sizes.first()? as f64, *sizes.last()? as f64);
    let need = Need::random(dice, smallest, largest, stall_chance);
    let workload = Workload {
        sample_time: Seconds(1e-3),
        launch_time: Seconds(1e-3 * dice.between(smallest / 4.0, largest / 3.0)),
        half_full_batch: dice.between(1.0, smallest.max(largest / 16.0)),
        compute_share: dice.between(0.5, 1.0),
        intensity: dice.between(0.7, 1.2),
    };
    let gpu = with_workload(
        if dice.chance(0.5) { SimulatedGpu::v100() } else { SimulatedGpu::a40() },
        workload,
    );
    let samples = dice.between(2e3, 5e6);
    let max_epochs = (need.fewest * dice.between(3.0, 20.0)).max(8.0) as usize;

    let mut size = |&batch_size: &usize| {
        let (usual, smooth) = need.at(batch_size as f64);
        let usual = usual * dice.jitter(need.quirk);
        let mut run = |_| {
            let stalls = need.stalls.contains(&(batch_size as f64)) && dice.chance(0.35);
            let epochs = usual * dice.jitter(need.spread) * if stalls { 3.0 } else { 1.0 };
            // The early part of a curve shows only some of what slows the run in the end.
            run_of(epochs, need.fewest.powf(0.3) * smooth.powf(0.7) * dice.jitter(0.15), need.bend)
        };
        let runs = (0..RUNS_PER_SIZE).map(&mut run).collect();
        RecordedSize {
            batch_size,
            epochs: power_curve(&gpu, batch_size, samples * dice.jitter(0.025)),
            runs,
        }
    };
    let sizes: Vec<RecordedSize> = sizes.iter().map(&mut size).collect();

    let cost = |size: &RecordedSize| {
        let epochs: Option<usize> =
            size.runs.iter().map(|run| run.epochs.filter(|&epochs| epochs <= max_epochs)).sum();
        Some(epochs? as f64 * size.epochs.last()?.1.time().0)
    };
    let best = sizes.iter().filter_map(cost).min_by(f64::total_cmp)?;
    let worst_start = best * dice.between(1.3, 12.0);
    let plausible: Vec<usize> = sizes
        .iter()
        .filter(|size| cost(size).is_some_and(|cost| cost <= worst_start))
        .map(|size| size.batch_size)
        .collect();
    let job = Job::new("generated")
        .start_at(plausible[dice.0.random_range(0..plausible.len())])
        .max_epochs(max_epochs)
        .eta(if dice.chance(0.5) { 0.5 } else { 1.0 });
    Some((
        Recording {
            target: Target::at_least(1.0),
            top_power: power_curve(&gpu, 1, 1.0).last()?.0,
            sizes: sizes.into(),
        },
        job,
    ))
}

/// How a task's epochs depend on the batch size.
struct Need {
    fewest: f64,
    large_knee: f64,
    steepness: f64,
    small_knee: f64,
    /// Sizes below this never converge.
    cliff: f64,
    /// Sizes to one side of the first figure need the second times as many epochs.
    jump: (f64, f64),
    /// Sizes at which some runs stall for a long time.
    stalls: std::ops::Range<f64>,
    quirk: f64,
    spread: f64,
    bend: f64,
}

impl Need {
    fn random(dice: &mut Dice, smallest: f64, largest: f64, stall_chance: f64) -> Need {
        let middle = (smallest * largest).sqrt();
        let stall_start =
            if dice.chance(stall_chance) { dice.between(smallest, largest) } else { f64::MAX };
        Need {
            fewest: dice.between(1.5, 30.0),
            large_knee: dice.between(3.0 * smallest, 20.0 * largest),
            steepness: dice.between(0.6, 1.8),
            small_knee: if dice.chance(0.45) { dice.between(smallest / 2.0, middle) } else { 0.0 },
            cliff: if dice.chance(0.2) { dice.between(smallest, middle) } else { 0.0 },
            jump: (
                dice.between(smallest, largest),
                if dice.chance(0.2) { dice.between(0.5, 2.0) } else { 1.0 },
            ),
            stalls: stall_start..stall_start * 2.0,
            quirk: dice.between(0.01, 0.08),
            spread: dice.between(0.02, 0.2),
            bend: dice.between(1.2, 3.0),
        }
    }

    /// The usual epochs, and what they would be with no cliff or jump.
    fn at(&self, size: f64) -> (f64, f64) {
        let smooth = self.fewest
            * (1.0 + (size / self.large_knee).powf(self.steepness))
            * (1.0 + (self.small_knee / size).powf(1.5));
        let jumped = if size > self.jump.0 { smooth * self.jump.1 } else { smooth };
        (if size < self.cliff { f64::INFINITY } else { jumped }, smooth)
    }
}
