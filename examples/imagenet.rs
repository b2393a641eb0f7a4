//! Trains on ImageNet, or any folder of images laid out like it, under the tuner. The loop is in
//! `common/training.rs`.
//!
//! ```sh
//! cargo run --release --features cuda --example imagenet -- --data DIR --model resnet50
//! ```

mod common;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use common::image_folder;
use common::resnet::{RESNET_18, RESNET_50, ResNet, Stem};
use common::training::{self, Options, Recipe};
use leanburn::{BoxError, Pipeline};

/// Trains on a folder of images under the tuner. With a --target top-1 accuracy, from 0 to 1, it
/// tunes the batch size as well as the power limit.
#[derive(Parser)]
#[command(name = "imagenet")]
struct Args {
    /// The folder that holds train/CLASS/* and val/CLASS/*
    #[arg(long, value_name = "DIR")]
    data: PathBuf,

    /// The network to train
    #[arg(long, default_value = "resnet18")]
    model: Model,

    /// The side of the images that the network sees, in pixels
    #[arg(long, value_name = "N", default_value_t = 224, value_parser = clap::value_parser!(u16).range(32..=1024))]
    image_size: u16,

    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Model {
    Resnet18,
    Resnet50,
}

fn main() -> ExitCode {
    common::exit_code(train(&Args::parse()))
}

fn train(args: &Args) -> Result<(), BoxError> {
    let (device, runner) = (common::training_device(), args.options.runner()?);
    let (training, validation) = image_folder::open(&args.data, args.image_size.into(), &device)
        .map_err(common::BadInput)?;
    let classes = training.classes.len();
    common::say(format_args!(
        "{classes} classes: {} training and {} validation images",
        training.images(),
        validation.images()
    ));

    let splits = [training, validation].map(|split| {
        let images = split.images();
        (Pipeline::new(split, runner.clone()), images)
    });
    let recipe = Recipe {
        job: format!("imagenet-{:?}-{}", args.model, args.image_size).to_lowercase(),
        epochs: 90,
        batch_size: 256,
        learning_rate: 0.1,
        weight_decay: 1e-4,
    };
    let plan = match args.model {
        Model::Resnet18 => RESNET_18,
        Model::Resnet50 => RESNET_50,
    };
    let on = device.clone();
    let trained = training::train(
        &args.options,
        &recipe,
        &splits,
        move || ResNet::new(plan, Stem::ImageNet, classes, &on),
        &device,
    );

    if let skipped @ 1.. = splits.iter().map(|(pipeline, _)| pipeline.stages().skipped()).sum() {
        common::say(format_args!("Unreadable images, skipped and named above: {skipped}"));
    }
    trained
}
