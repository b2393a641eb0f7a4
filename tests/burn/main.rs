//! All that needs burn: its integration and the vision crate, on small files made here.

mod accumulate;
mod burn_loop;
mod checkpointing;
mod cifar;
#[path = "../common/mod.rs"]
mod common;
#[path = "../../examples/common/mod.rs"]
mod examples;
#[allow(dead_code)]
#[path = "../library/helpers.rs"]
mod helpers;
mod image_folder;
mod kernels;
mod learner;
mod model_files;
mod models;
mod snippets;
mod training;
mod tuned_training;

use burn::prelude::*;
use clap::Parser;
use helpers::*;
use leanburn::{Pipeline, Runner};
use leanburn_vision::data::feed::Feed;
use leanburn_vision::data::images::{Batch, ImageSource, Key};
use leanburn_vision::networks::network::{Architecture, ModelCard};
use leanburn_vision::networks::resnet::Stem;
use leanburn_vision::trainer::Options;
use leanburn_vision::training::recipe::Recipe;
use leanburn_vision::training::settings::Settings;

fn device() -> Device {
    Device::flex().autodiff()
}

fn options(flags: &[&str]) -> Options {
    #[derive(Parser)]
    struct Args {
        #[command(flatten)]
        options: Options,
    }
    Args::parse_from([&[""], flags].concat()).options
}

fn settings(flags: &[&str]) -> Settings {
    options(flags).settings.or_defaults(&Recipe::IMAGENET, 256)
}

/// Of a ResNet-8 for CIFAR-10.
fn card() -> ModelCard {
    ModelCard {
        architecture: Architecture::Resnet8,
        stem: Stem::Cifar,
        image_size: 32,
        normalisation: leanburn_vision::data::cifar_files::CIFAR_10.normalisation,
        classes: leanburn_vision::data::images::numbered_classes(10),
    }
}

fn batch(labels: &[i32], side: usize) -> Batch {
    let values = (0..labels.len() * 3 * side * side).map(|at| (at as f32 * at as f32 * 1e-4).sin());
    let images = TensorData::new(values.collect(), [labels.len(), 3, side, side]);
    Batch {
        images: Tensor::from_data(images, &device()),
        labels: Tensor::from_data(labels, &device()),
    }
}

fn pipeline(source: Arc<dyn ImageSource>, workers: usize) -> Pipeline<Feed> {
    Pipeline::new(
        Feed::new(source, card().normalisation, &[device()]),
        Runner::threads(workers).unwrap(),
    )
}

/// Each batch's pixel values and labels.
fn load(
    source: impl ImageSource + 'static,
    keys: impl ExactSizeIterator<Item = Key>,
    workers: usize,
) -> Vec<(Vec<f32>, Vec<i32>)> {
    let numbers = |batch: Batch| {
        (batch.images.into_data().iter().collect(), batch.labels.into_data().iter().collect())
    };
    pipeline(Arc::new(source), workers)
        .batches(keys, 4)
        .map(|batch| numbers(batch.unwrap().remove(0)))
        .collect()
}
