//! The tuner inside burn's own `SupervisedTraining`, on Fashion-MNIST. The lines marked `// tuner`
//! are all that it takes.
//!
//! ```sh
//! cargo run --release --example learner -- --devices 2
//! ```

mod common;

use std::num::NonZeroUsize;
use std::process::ExitCode;

use burn::optim::AdamConfig;
use burn::train::metric::{AccuracyMetric, LossMetric};
use burn::train::{ExecutionStrategy, Learner, MultiDeviceOptim, SupervisedTraining};
use clap::Parser;
use common::fashion_mnist::{self, loader};
use common::silent::Silent;
use common::small_cnn::SmallCnn;
use leanburn::burn::{EnergyMetric, TunedStopping, tuned_loader};
use leanburn::cli::Flags;
use leanburn::{BoxError, Gpu, Job, Target};

/// Trains a small CNN on Fashion-MNIST with burn's Learner, under the tuner.
#[derive(Parser)]
#[command(name = "learner")]
struct Args {
    /// How many devices share each batch, if --gpu does not name them
    #[arg(long, value_name = "N", default_value = "1")]
    devices: NonZeroUsize,

    #[command(flatten)]
    flags: Flags,
}

fn main() -> ExitCode {
    common::exit_code(train(&Args::parse()))
}

fn train(args: &Args) -> Result<(), BoxError> {
    let first_few = Gpu::Ids((0..args.devices.get()).map(|index| index.to_string()).collect());
    let is_named = matches!(args.flags.gpu(), Some(Gpu::Ids(_))) || args.devices.get() == 1;
    let devices =
        common::training_devices(if is_named { args.flags.gpu() } else { Some(&first_few) })?;
    let (training_images, test_images) =
        (fashion_mnist::training_images()?, fashion_mnist::test_images()?);
    let job = Job::new("learner").target(Target::at_least(0.83)).start_at(64).max_epochs(20);
    let mut tuner = common::open_tuner(&args.flags, job, &devices)?;

    for _ in 0..args.flags.recurrences().unwrap_or(3) {
        let _model = tuner.train(|run| {
            devices[0].seed(run.seed());
            let each_device = (run.batch_size() / devices.len()).max(1); // tuner
            let training = loader(&training_images, each_device, run.seed(), &devices[0]);
            let validation = loader(&test_images, 500, 0, &devices[0]);
            let learner = Learner::new(
                SmallCnn::new(&devices[0]),
                AdamConfig::new().init(),
                run.learning_rate(5e-3),
            );
            let strategy = match &devices[..] {
                [device] => ExecutionStrategy::single(device.clone()),
                _ => ExecutionStrategy::multi(devices.clone(), MultiDeviceOptim::OptimMainDevice),
            };

            let logs = run.folder().join(format!("learner-{}", run.number()));
            let result = SupervisedTraining::new(logs, tuned_loader(run, training), validation) // tuner
                .metrics((AccuracyMetric::new(), LossMetric::new()))
                .metric_train_numeric(EnergyMetric::energy(run)) // tuner
                .metric_train_numeric(EnergyMetric::power(run)) // tuner
                .early_stopping(TunedStopping::new(run, &AccuracyMetric::new())) // tuner
                .num_epochs(run.max_epochs()) // tuner
                .with_training_strategy(strategy.into())
                .with_application_logger(None)
                .renderer(Box::new(Silent))
                .summary()
                .launch(learner);
            result.error.map_or(Ok(result.model), |error| Err(error.into()))
        })?;
    }
    common::sum_up(&tuner);
    Ok(())
}
