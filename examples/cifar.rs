//! Trains on CIFAR-10 or CIFAR-100 under the tuner. The loop is in `common/training.rs`.
//!
//! ```sh
//! cargo run --release --example cifar -- --model resnet8 --target 0.8
//! ```

mod common;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use common::resnet::{RESNET_8, RESNET_18, ResNet, Stem};
use common::shufflenet::ShuffleNet;
use common::training::{self, Options, Recipe};
use common::{cifar, download};
use leanburn::{BoxError, Pipeline};

/// Trains on CIFAR under the tuner. With a --target accuracy, from 0 to 1, it tunes the batch size
/// as well as the power limit.
#[derive(Parser)]
#[command(name = "cifar")]
struct Args {
    /// CIFAR-10 or CIFAR-100 in the binary layout. Without this, it is downloaded into datasets/
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,

    /// Download CIFAR-100, not CIFAR-10
    #[arg(long, conflicts_with = "data")]
    cifar100: bool,

    /// Where to download from
    #[arg(long, value_name = "URL", default_value = download::CIFAR_SITE)]
    mirror: String,

    /// The network to train
    #[arg(long, default_value = "resnet8")]
    model: Model,

    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Model {
    Resnet8,
    Resnet18,
    Shufflenetv2,
}

fn main() -> ExitCode {
    common::exit_code(train(&Args::parse()))
}

fn train(args: &Args) -> Result<(), BoxError> {
    let archive = if args.cifar100 { download::CIFAR_100 } else { download::CIFAR_10 };
    let dir = args
        .data
        .clone()
        .map_or_else(|| archive.ensure(&args.mirror, Path::new("datasets")), Ok)?;
    let (device, runner) = (common::training_device(), args.options.runner()?);
    let (training, test) = cifar::open(&dir, &device).map_err(common::BadInput)?;
    let (name, classes) = (training.layout.name, training.layout.classes);
    common::say(format_args!(
        "{name}: {} training and {} test images",
        training.images(),
        test.images()
    ));

    let splits = [training, test].map(|split| {
        let images = split.images();
        (Pipeline::new(split, runner.clone()), images)
    });
    let recipe = Recipe {
        job: format!("{name}-{:?}", args.model).to_lowercase(),
        epochs: 60,
        batch_size: 128,
        learning_rate: 0.1,
        weight_decay: 5e-4,
    };
    let on = device.clone();
    let plan = match args.model {
        Model::Resnet8 => RESNET_8,
        Model::Resnet18 => RESNET_18,
        Model::Shufflenetv2 => {
            return training::train(
                &args.options,
                &recipe,
                &splits,
                move || ShuffleNet::new(classes, &on),
                &device,
            );
        }
    };
    training::train(
        &args.options,
        &recipe,
        &splits,
        move || ResNet::new(plan, Stem::Cifar, classes, &on),
        &device,
    )
}
