//! The tuner inside burn's own `SupervisedTraining`, on Fashion-MNIST. The lines marked `// tuner` differ from a
//! program without it.
//!
//! ```sh
//! cargo run --release --example learner
//! ```

mod common;

use std::process::ExitCode;

use burn::data::dataset::InMemDataset;
use burn::optim::AdamConfig;
use burn::train::Learner;
use burn::train::metric::{AccuracyMetric, LossMetric};
use clap::Parser;
use common::fashion_mnist::{self, Collate, loader};
use common::silent::Silent;
use common::small_cnn::SmallCnn;
use leanburn::burn::TunedTraining;
use leanburn::cli::Flags;
use leanburn::{BoxError, Job};
use leanburn_vision::program;

/// Trains a small CNN on Fashion-MNIST with burn's Learner, under the tuner.
#[derive(Parser)]
#[command(name = "learner")]
struct Args {
    #[command(flatten)]
    flags: Flags,
}

fn main() -> ExitCode {
    program::exit_code(train(&Args::parse().flags))
}

fn train(flags: &Flags) -> Result<(), BoxError> {
    let device = program::training_devices(flags.gpu())?.remove(0);
    let (images, test_images) = (fashion_mnist::training_images()?, fashion_mnist::test_images()?);
    let job = Job::new("learner").start_at(2 * 32).max_epochs(30); // tuner
    let mut tuner = flags.open(job)?.on(&device); // tuner

    for _ in 0..flags.recurrences().unwrap_or(1) {
        let _model = tuner.train(|run| {
            device.seed(run.seed());
            let logs = run.folder().join(format!("learner-{}", run.number()));
            let dataset = InMemDataset::new(images.clone());
            let validation = loader(&test_images, 500, 0, &device);
            let rate = run.learning_rate(2e-3);

            let result = TunedTraining::new(run, Collate) // tuner
                .batch_size(2)
                .shuffle(run.seed())
                .metric(&AccuracyMetric::new()) // tuner
                .build(logs, dataset, validation) // tuner
                .grads_accumulation(32)
                .metrics((AccuracyMetric::new(), LossMetric::new()))
                .with_application_logger(None)
                .renderer(Box::new(Silent))
                .summary()
                .launch(Learner::new(SmallCnn::new(&device), AdamConfig::new().init(), rate));
            result.error.map_or(Ok(result.model), |error| Err(error.into()))
        })?;
    }
    program::sum_up(&tuner);
    Ok(())
}
