//! Trains on ImageNet, or any folder of images laid out like it, under the tuner.
//!
//! ```sh
//! cargo run --release --features cuda --example imagenet -- --data DIR --model resnet50
//! ```

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, ValueEnum};
use leanburn::BoxError;
use leanburn_vision::data::image_folder::{self, ImageFolder};
use leanburn_vision::data::images::ImageSource;
use leanburn_vision::networks::network::{Architecture, ModelCard};
use leanburn_vision::networks::resnet::Stem;
use leanburn_vision::program;
use leanburn_vision::program::bad_input;
use leanburn_vision::trainer;
use leanburn_vision::trainer::Options;
use leanburn_vision::training::recipe::Recipe;

/// Trains on a folder of images under the tuner. With a --target top-1 accuracy, from 0 to 1, it
/// tunes the batch size as well as the power limit.
#[derive(Parser)]
#[command(name = "imagenet")]
struct Args {
    /// The folder that holds train/CLASS/* and val/CLASS/*
    #[arg(long, value_name = "DIR", required_unless_present = "predict")]
    data: Option<PathBuf>,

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
    /// With group normalisation, so that --micro-batch-size can be tuned
    Resnet18gn,
    /// With group normalisation, so that --micro-batch-size can be tuned
    Resnet50gn,
}

/// The system's allocator hands each large tensor back to the kernel, and the next one's pages then fault.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    program::exit_code(run(&Args::parse()))
}

fn run(args: &Args) -> Result<(), BoxError> {
    let mut card = ModelCard {
        architecture: match args.model {
            Model::Resnet18 => Architecture::Resnet18,
            Model::Resnet50 => Architecture::Resnet50,
            Model::Resnet18gn => Architecture::Resnet18gn,
            Model::Resnet50gn => Architecture::Resnet50gn,
        },
        stem: Stem::ImageNet,
        image_size: args.image_size.into(),
        normalisation: image_folder::NORMALISATION,
        classes: Vec::new(),
    };
    if let Some(file) = args.options.saved_model()? {
        let side = file.card.as_ref().unwrap_or(&card).image_size;
        let list = |data: &PathBuf| ImageFolder::list(&data.join("val"), side).map(Arc::new);
        let images = args.data.as_ref().map(list).transpose().map_err(bad_input)?;
        card.classes.extend(images.iter().flat_map(|images| images.classes()).cloned());
        args.options.use_model(&file, card, images.clone().map(|images| images as _))?;
        tell_of_skipped(images.as_slice());
        return Ok(());
    }

    let data = args.data.as_ref().ok_or("there is no --data")?;
    let splits =
        <[_; 2]>::from(image_folder::open(data, card.image_size).map_err(bad_input)?).map(Arc::new);
    card.classes = splits[0].classes().to_vec();
    let [classes, training, validation] =
        [card.classes.len(), splits[0].images(), splits[1].images()];
    program::say(format_args!(
        "{classes} classes: {training} training and {validation} validation images"
    ));
    let job = format!("imagenet-{:?}-{}", args.model, args.image_size).to_lowercase();
    let sources = splits.clone().map(|split| split as _);
    let trained = trainer::train(&args.options, &job, &Recipe::IMAGENET, &card, sources);
    tell_of_skipped(&splits);
    trained
}

fn tell_of_skipped(splits: &[Arc<ImageFolder>]) {
    if let skipped @ 1.. = splits.iter().map(|split| split.skipped()).sum() {
        program::say(format_args!("Unreadable images, skipped and named above: {skipped}"));
    }
}
