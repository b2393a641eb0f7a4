//! The examples' readers, models and loop, and the Learner integration, on small files made here.

mod cifar;
#[path = "../common/mod.rs"]
mod common;
#[path = "../../examples/common/mod.rs"]
mod examples;
mod image_folder;
mod learner;
mod models;
mod readme;

use burn::prelude::*;
use examples::images::{Batch, Key};
use leanburn::{Pipeline, Runner, Stages};

fn device() -> Device {
    Device::flex().autodiff()
}

/// Each batch's pixel values and labels.
fn load<S: Stages<Key = Key, Batch = Batch>>(
    stages: S,
    keys: impl ExactSizeIterator<Item = Key>,
    workers: usize,
) -> Vec<(Vec<f32>, Vec<i32>)> {
    let numbers = |batch: Batch| {
        (batch.images.into_data().iter().collect(), batch.labels.into_data().iter().collect())
    };
    let pipeline = Pipeline::new(stages, Runner::threads(workers).unwrap());
    pipeline.batches(keys, 4).map(|batch| numbers(batch.unwrap())).collect()
}
