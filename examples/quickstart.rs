//! Trains a small CNN on Fashion-MNIST with and without the tuner, so that its claim can be checked on the
//! spot. It needs no network and no GPU.
//!
//! ```sh
//! cargo run --release --example quickstart
//! ```

mod common;

use std::ops::Range;
use std::process::ExitCode;
use std::time::Instant;

use burn::optim::{GradientsAccumulator, GradientsParams, ModuleOptimizer, SgdConfig};
use burn::prelude::*;
use clap::Parser;
use common::fashion_mnist::{self, Batch, loader};
use common::small_cnn::SmallCnn;
use leanburn::burn::accumulate;
use leanburn::cli::Flags;
use leanburn::{BoxError, Gpu, Job, Run, SimulatedGpu, Tuner};
use leanburn_vision::program;
use leanburn_vision::program::say;

const STEPS: usize = 2000;
const BATCH_SIZE: usize = 64;
const LEARNING_RATE: f64 = 0.05;
/// For the simulated GPU, whose power limit is to save energy within this slowdown.
const MAX_SLOWDOWN: f64 = 1.1;

/// Trains a small CNN on Fashion-MNIST in micro-batches of 1, as written and under the tuner.
#[derive(Parser)]
#[command(name = "quickstart")]
struct Args {
    #[command(flatten)]
    flags: Flags,
}

struct Trainee {
    model: SmallCnn,
    optimizer: ModuleOptimizer,
}

impl Trainee {
    fn new(model: &SmallCnn) -> Trainee {
        Trainee { model: model.clone(), optimizer: SgdConfig::new().init() }
    }

    /// One image at a time, with nothing of leanburn's.
    fn step_as_written(&mut self, batch: &Batch) {
        let (mut summed, images) = (GradientsAccumulator::new(), batch.labels.dims()[0]);
        for image in 0..images {
            let loss = self.loss(batch, image..image + 1) / images as f64;
            summed
                .accumulate(&self.model, GradientsParams::from_grads(loss.backward(), &self.model));
        }
        self.update(summed.grads());
    }

    /// Takes the update of `step_as_written` in parts of the size that the tuner chooses.
    fn step_tuned(&mut self, run: &Run, batch: &Batch) -> Result<(), BoxError> {
        let weights = vec![1; batch.labels.dims()[0]];
        let (gradients, _) =
            accumulate(run, &self.model, &weights, |images| self.loss(batch, images))?;
        self.update(gradients);
        Ok(())
    }

    fn loss(&self, batch: &Batch, images: Range<usize>) -> Tensor<1> {
        self.model.loss(Batch {
            images: batch.images.clone().narrow(0, images.start, images.len()),
            labels: batch.labels.clone().narrow(0, images.start, images.len()),
        })
    }

    fn update(&mut self, gradients: GradientsParams) {
        self.model = self.optimizer.step(LEARNING_RATE, self.model.clone(), gradients);
    }
}

fn main() -> ExitCode {
    let flags = Args::parse().flags;
    program::exit_code((0..flags.recurrences().unwrap_or(1)).try_for_each(|_| compare(&flags)))
}

fn compare(flags: &Flags) -> Result<(), BoxError> {
    let Ok([device]) = <[Device; 1]>::try_from(program::training_devices(flags.gpu())?) else {
        return Err(program::bad_input("the quickstart trains on one GPU. Name one with --gpu."));
    };
    let size = flags.batch_size().unwrap_or(BATCH_SIZE);
    let job = Job::new("quickstart").start_at(size);
    let has_gpu = program::HAS_GPU_BACKEND || flags.gpu().is_some();
    let tuner = flags.open(job.clone().micro_batch_size(1))?.on(&device);
    let mut tuner = if has_gpu { tuner } else { tuner.gpu(Gpu::None) };
    let epoch: Vec<Batch> = loader(&fashion_mnist::training_images()?, size, 0, &device)
        .iter()
        .collect::<Result<_, _>>()?;
    let batches = |steps: Range<usize>| steps.map(|step| &epoch[step % epoch.len()]);
    let test_loader = loader(&fashion_mnist::test_images()?, 500, 0, &device.clone().inner());

    // Weights are drawn at their first use, and both trainings are to start from the same ones.
    let start = SmallCnn::new(&device);
    Trainee::new(&start).step_as_written(&epoch[0]);
    let train = |tuner: &mut Tuner| {
        tuner.train(|run| {
            let mut trainee = Trainee::new(&start);
            run.batches(batches(0..STEPS)).try_for_each(|batch| trainee.step_tuned(run, batch))?;
            Ok(trainee.model)
        })
    };
    let mut untuned = Trainee::new(&start);
    let mut train_untuned =
        |steps| timed(&device, || batches(steps).for_each(|batch| untuned.step_as_written(batch)));

    say(format_args!(
        "This job leaves room on purpose. It computes each batch of {size} one image at a time, as a recipe for a small GPU would.\n\
         It trains {STEPS} steps as written, half before and half after the same steps under the tuner."
    ));
    let first_half = train_untuned(0..STEPS / 2)?.1;
    let (tuned, tuned_time) = timed(&device, || train(&mut tuner))?;
    let (tuned, untuned_time) = (tuned?, first_half + train_untuned(STEPS / 2..STEPS)?.1);
    program::sum_up(&tuner);
    say(format_args!(
        "\nMeasured: {untuned_time:.1} s as written, and {tuned_time:.1} s tuned. That is {:+.0}%.\n\
         Test accuracy: {:.1}% as written, and {:.1}% tuned.",
        100.0 * (tuned_time / untuned_time - 1.0),
        100.0 * untuned.model.accuracy(&*test_loader)?,
        100.0 * tuned.accuracy(&*test_loader)?
    ));

    if !has_gpu {
        say(
            "\nThis machine trains on its CPU, so a simulated V100 shows the power limit and the joules, on whole batches.",
        );
        let mut simulated = flags.open(job.max_slowdown(MAX_SLOWDOWN))?.gpu(SimulatedGpu::v100());
        train(&mut simulated)?;
        program::sum_up(&simulated);
    }
    Ok(())
}

/// The result of `work`, and its seconds by the host's clock.
fn timed<T>(device: &Device, work: impl FnOnce() -> T) -> Result<(T, f64), BoxError> {
    let began = Instant::now();
    let result = work();
    device.sync()?;
    Ok((result, began.elapsed().as_secs_f64()))
}
