//! Trains a small CNN on Fashion-MNIST several times, as a job that recurs would, while the tuner
//! finds the batch size and the power limit. It needs no network and no GPU.
//!
//! ```sh
//! cargo run --release --example quickstart
//! ```

mod common;

use std::process::ExitCode;

use burn::optim::{AdamConfig, GradientsParams};
use clap::Parser;
use common::fashion_mnist::{self, loader};
use common::small_cnn::SmallCnn;
use leanburn::cli::Flags;
use leanburn::{BoxError, Job, Target};

const RECURRENCES: usize = 12;
/// For the starting batch size. The tuner scales it to each run's.
const LEARNING_RATE: f64 = 2e-3;

/// Trains a small CNN on Fashion-MNIST to 83% accuracy, 12 times, under the tuner.
#[derive(Parser)]
#[command(name = "quickstart")]
struct Args {
    #[command(flatten)]
    flags: Flags,
}

fn main() -> ExitCode {
    common::exit_code(train(&Args::parse().flags))
}

fn train(flags: &Flags) -> Result<(), BoxError> {
    let device = common::training_device();
    let training_images = fashion_mnist::training_images()?;
    let test_loader = loader(&fashion_mnist::test_images()?, 500, 0, &device.clone().inner());

    let job = Job::new("quickstart")
        .target(Target::at_least(0.83))
        .batch_sizes([8, 16, 32, 64, 128, 256, 512])
        .start_at(8)
        .samples(training_images.len())
        .max_epochs(20);
    let mut tuner = common::open_tuner(flags, job, &device)?;

    for _ in 0..flags.recurrences().unwrap_or(RECURRENCES) {
        let _model = tuner.train(|run| {
            device.seed(run.seed());
            let loader = loader(&training_images, run.batch_size(), run.seed(), &device);
            let learning_rate = run.learning_rate(LEARNING_RATE);
            let mut model = SmallCnn::new(&device);
            let mut optimizer = AdamConfig::new().init();

            while let Some(epoch) = run.next_epoch()? {
                for batch in epoch.batches(&loader) {
                    let gradients =
                        GradientsParams::from_grads(model.loss(batch?).backward(), &model);
                    model = optimizer.step(learning_rate, model, gradients);
                }
                epoch.report(model.accuracy(&*test_loader)?)?;
            }
            Ok(model)
        })?;
    }

    if let Some(summary) = tuner.summary() {
        common::say(format_args!("\n{summary}"));
    }
    Ok(())
}
