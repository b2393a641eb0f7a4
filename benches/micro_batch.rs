//! A transformer on the CPU, tuned from micro-batches of 1, against the same training at fixed sizes.
//! They take turns of a few steps, so that all meet the same drift of the machine.

#[path = "../examples/common/language_model.rs"]
mod language_model;

use std::ops::Range;
use std::time::Instant;

use burn::module::{ModuleVisitor, Param};
use burn::optim::{GradientsAccumulator, GradientsParams, ModuleOptimizer, SgdConfig};
use burn::prelude::*;
use language_model::{Model, stream};
use leanburn::burn::accumulate;
use leanburn::{BoxError, Gpu, Job, Store, Tuner};

const TEXT: &[u8] = include_bytes!("../LICENSE-APACHE");
const BATCH: usize = 16;
const STEPS: usize = 2000;
const TURN: usize = 20;
const FIXED: [usize; 3] = [1, 8, 16];

type PartLoss<'a> = &'a dyn Fn(Range<usize>) -> Tensor<1>;

struct Weights(Vec<f32>);

impl ModuleVisitor for Weights {
    fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
        self.0.extend(parameter.val().into_data().iter::<f32>());
    }
}

/// With SGD, since Adam magnifies the rounding of gradients that are all but zero.
struct Training {
    model: Model,
    optimizer: ModuleOptimizer,
    seconds: f64,
}

impl Training {
    fn new(device: &Device) -> Training {
        device.seed(0);
        let training = Training {
            model: Model::new(device),
            optimizer: SgdConfig::new().init(),
            seconds: 0.0,
        };
        // They are drawn at their first use.
        training.weights();
        training
    }

    fn step(
        &mut self,
        batch: &Tensor<2, Int>,
        gradients: impl Fn(&Model, PartLoss) -> Result<GradientsParams, BoxError>,
    ) -> Result<(), BoxError> {
        let (start, model) = (Instant::now(), &self.model);
        let found =
            gradients(model, &|part| model.loss(batch.clone().narrow(0, part.start, part.len())))?;
        self.model = self.optimizer.step(0.02, model.clone(), found);
        self.seconds += start.elapsed().as_secs_f64();
        Ok(())
    }

    fn weights(&self) -> Vec<f32> {
        let mut weights = Weights(Vec::new());
        self.model.visit(&mut weights);
        weights.0
    }
}

fn in_parts_of(size: usize, model: &Model, loss: PartLoss) -> GradientsParams {
    let mut sum = GradientsAccumulator::new();
    for first in (0..BATCH).step_by(size) {
        let part = loss(first..first + size) * (size as f64 / BATCH as f64);
        sum.accumulate(model, GradientsParams::from_grads(part.backward(), model));
    }
    sum.grads()
}

fn main() -> Result<(), BoxError> {
    let (device, results) = (Device::flex().autodiff(), tempfile::tempdir()?);
    let batches = Vec::from_iter(stream(TEXT, BATCH, 0, &device).take(STEPS));
    let (mut tuned, mut fixed) = (Training::new(&device), FIXED.map(|_| Training::new(&device)));
    let job = Job::new("bench").start_at(BATCH).micro_batch_size(1).max_steps(STEPS);
    let start = Instant::now();
    let mut tuner =
        Tuner::open(&results, job.store(Store::Sqlite))?.on(&device).gpu(Gpu::None).quiet();
    tuner.train(|run| {
        for (step, batch) in (1..).zip(run.batches(batches.iter())) {
            tuned.step(batch, |model, loss| Ok(accumulate(run, model, &[1; BATCH], loss)?.0))?;
            if step % TURN == 0 {
                run.set_aside(|| {
                    fixed.iter_mut().zip(FIXED).try_for_each(|(training, size)| {
                        let turn = &batches[step - TURN..step];
                        turn.iter().try_for_each(|batch| {
                            training.step(batch, |model, loss| Ok(in_parts_of(size, model, loss)))
                        })
                    })
                })?;
            }
        }
        Ok(())
    })?;
    let times = fixed.each_ref().map(|training| training.seconds);
    let seconds = start.elapsed().as_secs_f64() - times.iter().sum::<f64>();

    let summary = tuner.summary().ok_or("no summary")?;
    let claim = summary.net_time_change().ok_or("no claim")?;
    let [least, most] = [claim.high(), claim.low()]
        .map(|change| summary.spent().time().0 * (1.0 / (1.0 + change) - 1.0));
    let pairs = tuned.weights().into_iter().zip(fixed[0].weights());
    let difference = pairs.map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    let saved = times[0] - seconds;
    let share = saved / (times[0] - times.into_iter().fold(f64::MAX, f64::min));
    println!(
        "micro-batches of {FIXED:?}: {times:.1?} s\ntuned: {seconds:.1} s, in micro-batches of {:?}",
        summary.micro_batch_size()
    );
    println!(
        "saved: {saved:.1} s, claimed as {least:.1} to {most:.1} s, and {share:.2} of the best gain"
    );
    println!("largest difference of a weight: {difference:.1e}");
    let is_met = share >= 0.9 && (least..=most).contains(&saved) && difference < 1e-3;
    if is_met { Ok(()) } else { Err("the tuner missed a target".into()) }
}
