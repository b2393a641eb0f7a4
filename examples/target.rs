//! Trains a small CNN on Fashion-MNIST several times, as a job that recurs would, while the tuner
//! finds the batch size and the power limit. It needs no network and no GPU.
//!
//! ```sh
//! cargo run --release --example target
//! ```

mod common;

use std::process::ExitCode;

use burn::optim::{AdamConfig, GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use clap::Parser;
use common::fashion_mnist::{self, Batch, loader};
use common::small_cnn::SmallCnn;
use leanburn::cli::Flags;
use leanburn::{BoxError, Job, Target};
use leanburn_vision::program;

const RECURRENCES: usize = 12;
/// For the starting batch size. The tuner scales it to each run's.
const LEARNING_RATE: f64 = 2e-3;

/// Trains a small CNN on Fashion-MNIST to 83% accuracy, 12 times, under the tuner.
#[derive(Parser)]
#[command(name = "target")]
struct Args {
    #[command(flatten)]
    flags: Flags,
}

struct Trainee {
    model: SmallCnn,
    optimizer: ModuleOptimizer,
    learning_rate: f64,
    steps: usize,
}

impl Trainee {
    fn new(device: &Device, learning_rate: f64) -> Trainee {
        Trainee {
            model: SmallCnn::new(device),
            optimizer: AdamConfig::new().init(),
            learning_rate,
            steps: 0,
        }
    }

    fn step(&mut self, batch: Batch) -> Result<(), BoxError> {
        let loss = self.model.loss(batch);
        let gradients = GradientsParams::from_grads(loss.backward(), &self.model);
        self.model = self.optimizer.step(self.learning_rate, self.model.clone(), gradients);
        // burn tells of running out of memory only at a read. An early one lets the tuner see that
        // the batch size is the cause.
        self.steps += 1;
        if self.steps == 2 {
            loss.try_into_data()?;
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    program::exit_code(train(&Args::parse().flags))
}

fn train(flags: &Flags) -> Result<(), BoxError> {
    let Ok([device]) = <[Device; 1]>::try_from(program::training_devices(flags.gpu())?) else {
        return Err(program::bad_input("this example trains on one GPU. Name one with --gpu."));
    };
    let training_images = fashion_mnist::training_images()?;
    let test_loader = loader(&fashion_mnist::test_images()?, 500, 0, &device.clone().inner());

    let job = Job::new("fashion-mnist")
        .target(Target::at_least(0.83))
        .batch_sizes([8, 16, 32, 64, 128, 256, 512])
        .start_at(32)
        .max_epochs(20);
    let (probe_images, probe_device) = (training_images.clone(), device.clone());
    let mut tuner = program::open_tuner(flags, job, std::slice::from_ref(&device))?.probe_with(
        move |batch_size| {
            let batch = loader(&probe_images, batch_size, 0, &probe_device)
                .iter()
                .next()
                .ok_or("no images")??;
            let mut trainee = Trainee::new(&probe_device, LEARNING_RATE);
            Ok(move || trainee.step(batch.clone()))
        },
    );

    for _ in 0..flags.recurrences().unwrap_or(RECURRENCES) {
        let _model = tuner.train(|run| {
            device.seed(run.seed());
            let loader = loader(&training_images, run.batch_size(), run.seed(), &device);
            let mut trainee = Trainee::new(&device, run.learning_rate(LEARNING_RATE));

            while let Some(epoch) = run.next_epoch()? {
                for batch in epoch.batches(&loader) {
                    trainee.step(batch?)?;
                }
                epoch.report(trainee.model.accuracy(&*test_loader)?)?;
            }
            Ok(trainee.model)
        })?;
    }

    program::sum_up(&tuner);
    Ok(())
}
