//! The physics of the simulated GPU. `README.md` beside this file gives the equations.

use crate::types::error::{Error, Result};
use crate::types::units::{Seconds, Usage, Watts};

const SLOWEST_CLOCK: f64 = 0.3;
/// The voltage falls with the clock only this far, and below it slowing down saves little.
const LOWEST_VOLTAGE: f64 = 0.78;
/// The governor holds the mean draw a little under the limit.
const HEADROOM: f64 = 0.97;
/// The share of the dynamic power that a nearly empty kernel draws.
const EMPTY_KERNEL_DRAW: f64 = 0.4;

/// A model of a GPU and of a workload on it. It runs on a virtual clock, and every figure from it
/// is marked `simulated`.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct SimulatedGpu {
    pub(crate) name: &'static str,
    pub(crate) lowest_limit: Watts,
    pub(crate) highest_limit: Watts,
    pub(crate) noise: f64,
    idle: Watts,
    workload: Workload,
}

/// What the simulated training asks of the card.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Workload {
    /// Kernel time for one sample in a large batch, at the top clock.
    pub sample_time: Seconds,
    /// The host's time to launch one step.
    pub launch_time: Seconds,
    /// The batch size that half fills the card.
    pub half_full_batch: f64,
    /// The share of kernel time that follows the clock. The rest waits for memory.
    pub compute_share: f64,
    /// The draw of a full card at the top clock, as a share of the highest limit.
    pub intensity: f64,
}

impl SimulatedGpu {
    /// Like a V100 PCIe: limits from 100 to 250 W.
    pub fn v100() -> SimulatedGpu {
        SimulatedGpu::card("v100", [38.0, 100.0, 250.0], Seconds(1.0e-3), 24.0, [0.68, 0.64])
    }

    /// Like an A40: limits from 100 to 300 W.
    pub fn a40() -> SimulatedGpu {
        SimulatedGpu::card("a40", [82.0, 100.0, 300.0], Seconds(0.8e-3), 32.0, [0.62, 0.68])
    }

    /// Like an H100 SXM: limits from 200 to 700 W.
    pub fn h100() -> SimulatedGpu {
        SimulatedGpu::card("h100", [90.0, 200.0, 700.0], Seconds(0.3e-3), 64.0, [0.68, 0.64])
    }

    /// The relative standard deviation of each reading of time and of power, from 0 to 0.2. The
    /// default is 0.03. The time of a single step varies five times as much.
    pub fn noise(self, noise: f64) -> SimulatedGpu {
        SimulatedGpu { noise, ..self }
    }

    /// The time that one sample takes in a large batch at full power, up to a minute.
    pub fn sample_time(self, sample_time: Seconds) -> SimulatedGpu {
        SimulatedGpu { workload: Workload { sample_time, ..self.workload }, ..self }
    }

    fn card(
        name: &'static str,
        watts: [f64; 3],
        sample_time: Seconds,
        half_full_batch: f64,
        [compute_share, intensity]: [f64; 2],
    ) -> Self {
        let [idle, lowest_limit, highest_limit] = watts.map(Watts);
        let workload = Workload {
            sample_time,
            launch_time: Seconds(0.01),
            half_full_batch,
            compute_share,
            intensity,
        };
        SimulatedGpu { name, lowest_limit, highest_limit, noise: 0.03, idle, workload }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let sample_time = self.workload.sample_time.0;
        if (0.0..=0.2).contains(&self.noise) && sample_time > 0.0 && sample_time <= 60.0 {
            return Ok(());
        }
        Err(Error::input(format!(
            "the simulated GPU has noise {} and a sample time of {sample_time} s. Use noise from \
             0 to 0.2, and a time above 0 and up to 60 s.",
            self.noise
        )))
    }

    pub(crate) fn idle(&self) -> Watts {
        self.idle
    }

    fn step_at_clock(&self, batch_size: f64, clock: f64) -> (Seconds, Watts) {
        let load = &self.workload;
        let stretch = load.compute_share / clock + 1.0 - load.compute_share;
        let kernels = load.sample_time * ((batch_size + load.half_full_batch) * stretch);
        // Launching overlaps the kernels, so the longer of the two all but decides.
        let time = Seconds(kernels.0.hypot(load.launch_time.0));
        let fullness = batch_size / (batch_size + load.half_full_batch);
        let activity =
            (kernels / time) * (EMPTY_KERNEL_DRAW + (1.0 - EMPTY_KERNEL_DRAW) * fullness);
        let dynamic = (self.highest_limit * load.intensity - self.idle) * activity;
        (time, self.idle + dynamic * (clock * clock.max(LOWEST_VOLTAGE).powi(2)))
    }
}

/// `gpu` under another workload.
pub fn with_workload(gpu: SimulatedGpu, workload: Workload) -> SimulatedGpu {
    SimulatedGpu { workload, ..gpu }
}

/// One step without noise, at the fastest clock that the limit allows.
pub fn exact_step(gpu: &SimulatedGpu, batch_size: f64, limit: Watts) -> Usage {
    let fits = |clock: f64| gpu.step_at_clock(batch_size, clock).1 <= limit * HEADROOM;
    let (mut allowed, mut too_fast) = (if fits(1.0) { 1.0 } else { SLOWEST_CLOCK }, 1.0);
    while too_fast - allowed > 1e-6 {
        let middle = f64::midpoint(allowed, too_fast);
        *(if fits(middle) { &mut allowed } else { &mut too_fast }) = middle;
    }
    let (time, power) = gpu.step_at_clock(batch_size, allowed);
    Usage::at(power, time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_limit_is_slower_and_holds_the_draw() {
        let step = |limit| exact_step(&SimulatedGpu::v100(), 256.0, Watts(limit));
        for limit in [100.0, 125.0, 150.0] {
            assert!(step(limit).time > step(limit + 25.0).time);
            assert!(step(limit).power().unwrap() < Watts(limit));
        }
    }

    /// The figures are medians over the workloads in Zeus's power traces.
    #[test]
    fn the_cards_draw_and_slow_down_as_the_recorded_ones_do() {
        for (gpu, draw, slowdown) in
            [(SimulatedGpu::v100(), 149.0, 1.15), (SimulatedGpu::a40(), 188.0, 2.44)]
        {
            let [top, bottom] =
                [gpu.highest_limit, gpu.lowest_limit].map(|limit| exact_step(&gpu, 128.0, limit));
            assert!((top.power().unwrap().0 / draw - 1.0).abs() < 0.02);
            assert!((bottom.time / top.time / slowdown - 1.0).abs() < 0.02);
        }
    }

    #[test]
    fn larger_batches_are_cheaper_per_sample_with_diminishing_returns() {
        let per_sample =
            |size: f64| exact_step(&SimulatedGpu::a40(), size, Watts(300.0)).time.0 / size;
        assert!(per_sample(8.0) > 1.5 * per_sample(16.0));
        assert!(per_sample(1024.0) < 1.02 * per_sample(2048.0));
    }
}
