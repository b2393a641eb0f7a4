//! The examples' readers, models and loop, and the Learner integration, on small files made here.

mod cifar;
#[path = "../common/mod.rs"]
mod common;
#[path = "../../examples/common/mod.rs"]
mod examples;
mod image_folder;
mod learner;
mod model_files;
mod models;
mod training;

use std::sync::Arc;

use burn::prelude::*;
use clap::Parser;
use examples::feed::Feed;
use examples::images::{Batch, ImageSource, Key};
use examples::network::{Architecture, ModelCard};
use examples::options::Options;
use examples::resnet::Stem;
use examples::settings::Settings;
use leanburn::{Pipeline, Runner};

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
    options(flags).settings.or_defaults(0.1, 1e-4)
}

/// Of a ResNet-8 for CIFAR-10.
fn card() -> ModelCard {
    ModelCard {
        architecture: Architecture::Resnet8,
        stem: Stem::Cifar,
        image_size: 32,
        normalisation: examples::cifar_files::CIFAR_10.normalisation,
        classes: examples::images::numbered_classes(10),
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
