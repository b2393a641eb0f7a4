//! A recording with no noise, for the command's demonstration.

use crate::device::simulated::SimulatedGpu;
use crate::device::simulated::model::exact_step;
use crate::types::recording::{RecordedRun, RecordedSize, Recording};
use crate::types::target::Target;
use crate::types::units::Watts;

const MILESTONES: u32 = 10;

/// A recording of `sizes` on the simulated V100, in which a run of each takes `epochs(size)`.
pub fn task(sizes: &[usize], epochs: impl Fn(usize) -> Option<usize>) -> Recording {
    let size = |&batch_size: &usize| RecordedSize {
        batch_size,
        epochs: power_curve(&SimulatedGpu::v100(), batch_size, 50_000.0),
        runs: vec![run_of(
            epochs(batch_size).map_or(f64::INFINITY, |epochs| epochs as f64),
            1000.0,
            1.5,
        )],
    };
    Recording {
        target: Target::at_least(1.0),
        top_power: Watts(250.0),
        sizes: sizes.iter().map(size).collect(),
    }
}

/// A run that ends after `epochs`, and starts out like one that would end after `early_pace`.
pub fn run_of(epochs: f64, early_pace: f64, bend: f64) -> RecordedRun {
    let whole = |epochs: f64| epochs.is_finite().then(|| epochs.ceil().max(1.0) as usize);
    let milestone = |step: u32| {
        let metric = f64::from(step) / f64::from(MILESTONES);
        let pace = if epochs.is_finite() {
            early_pace.min(2.0 * epochs).powf(1.0 - metric) * epochs.powf(metric)
        } else {
            early_pace / (1.0 - metric)
        };
        Some((whole(pace * metric.powf(bend))?, metric))
    };
    RecordedRun {
        epochs: whole(epochs),
        milestones: (1..MILESTONES).filter_map(milestone).collect(),
    }
}

/// One epoch of `samples` at each of the card's limits.
pub fn power_curve(
    gpu: &SimulatedGpu,
    batch_size: usize,
    samples: f64,
) -> Vec<(Watts, crate::Usage)> {
    let limits = (0..)
        .map(|steps| gpu.lowest_limit + Watts(25.0) * f64::from(steps))
        .take_while(|&limit| limit <= gpu.highest_limit);
    limits
        .map(|limit| {
            (limit, exact_step(gpu, batch_size as f64, limit).scaled(samples / batch_size as f64))
        })
        .collect()
}
