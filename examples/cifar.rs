//! Trains on CIFAR-10 or CIFAR-100 under the tuner.
//!
//! ```sh
//! cargo run --release --example cifar -- --target 0.8
//! ```

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, ValueEnum};
use leanburn::BoxError;
use leanburn_vision::data::images::ImageSource;
use leanburn_vision::data::{cifar, cifar_files, download};
use leanburn_vision::networks::network::{Architecture, ModelCard};
use leanburn_vision::networks::resnet::Stem;
use leanburn_vision::program;
use leanburn_vision::program::bad_input;
use leanburn_vision::trainer;
use leanburn_vision::trainer::Options;
use leanburn_vision::training::recipe::Recipe;

/// Trains on CIFAR under the tuner. With a --target accuracy, from 0 to 1, or a --tolerance, it tunes the batch size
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
    #[arg(long, default_value = if program::HAS_GPU_BACKEND { "quicknetwide" } else { "quicknet" })]
    model: Model,

    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Model {
    /// Learns in a few epochs, and suits a CPU
    Quicknet,
    /// The same, with the width for a GPU
    Quicknetwide,
    Resnet8,
    Resnet18,
    Resnet50,
    /// With group normalisation, so that --micro-batch-size can be tuned
    Resnet8gn,
    /// With group normalisation, so that --micro-batch-size can be tuned
    Resnet18gn,
    Shufflenetv2,
}

/// The system's allocator hands each large tensor back to the kernel, and the next one's pages then fault.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    program::exit_code(run(&Args::parse()))
}

fn run(args: &Args) -> Result<(), BoxError> {
    let layout = if args.cifar100 { &cifar_files::CIFAR_100 } else { &cifar_files::CIFAR_10 };
    let mut card = ModelCard {
        architecture: match args.model {
            Model::Quicknet => Architecture::Quicknet,
            Model::Quicknetwide => Architecture::Quicknetwide,
            Model::Resnet8 => Architecture::Resnet8,
            Model::Resnet18 => Architecture::Resnet18,
            Model::Resnet50 => Architecture::Resnet50,
            Model::Resnet8gn => Architecture::Resnet8gn,
            Model::Resnet18gn => Architecture::Resnet18gn,
            Model::Shufflenetv2 => Architecture::Shufflenetv2,
        },
        stem: Stem::Cifar,
        image_size: cifar_files::SIDE,
        normalisation: layout.normalisation,
        classes: Vec::new(),
    };
    let saved = args.options.saved_model()?;
    if let Some(file) = saved.as_ref().filter(|_| args.data.is_none() && args.options.predicts()) {
        return args.options.use_model(file, card, None);
    }

    let archive = if args.cifar100 { download::CIFAR_100 } else { download::CIFAR_10 };
    let download = || archive.ensure(&args.mirror, Path::new("datasets"));
    let (mut training, test) =
        cifar::open(&args.data.clone().map_or_else(download, Ok)?).map_err(bad_input)?;
    (card.normalisation, card.classes) =
        (training.layout.normalisation, training.classes().to_vec());
    if let Some(file) = &saved {
        return args.options.use_model(file, card, Some(Arc::new(test)));
    }

    let name = training.layout.name;
    program::say(format_args!(
        "{name}: {} training and {} test images",
        training.images(),
        test.images()
    ));
    let recipe = match args.model {
        Model::Quicknet => Recipe::QUICK,
        Model::Quicknetwide => Recipe { batch_size: 1024, learning_rate: 0.7, ..Recipe::QUICK },
        _ => Recipe::CIFAR,
    };
    if matches!(args.model, Model::Quicknet | Model::Quicknetwide) {
        training.shift = 2;
    }
    let job = format!("{name}-{:?}", args.model).to_lowercase();
    trainer::train(&args.options, &job, &recipe, &card, [Arc::new(training), Arc::new(test)])
}
