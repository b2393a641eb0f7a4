//! The README's snippet, compiled and run around a model that only counts its steps.

use std::path::Path;

use burn::prelude::*;
use leanburn::BoxError;

use super::examples::fashion_mnist::{self, Batch};

struct ResNet(u16);

impl ResNet {
    fn new(_: &Device) -> ResNet {
        ResNet(0)
    }
}

#[rustfmt::skip]
fn train(results_folder: &Path, device: Device) -> Result<ResNet, BoxError> {
    let images = fashion_mnist::test_images()?;
    let loader = |batch_size| fashion_mnist::loader(&images, batch_size, 0, &device);
    let step = |model: ResNet, _: Batch| ResNet(model.0 + 1);
    let accuracy = |model: &ResNet| f64::from(model.0) / 20.0;

    use leanburn::{Job, Target, Tuner};

    let job = Job::new("cifar10")
        .target(Target::at_least(0.90))
        .batch_sizes([64, 128, 256, 512])
        .start_at(128)
        .max_epochs(60);

    let model = Tuner::open(results_folder, job)?.on(&device).train(|run| {
        let loader = loader(run.batch_size());
        let mut model = ResNet::new(&device);
        while let Some(epoch) = run.next_epoch()? {
            for batch in epoch.batches(&loader) {
                model = step(model, batch?);
            }
            epoch.report(accuracy(&model))?;
        }
        Ok(model)
    })?;
    Ok(model)
}

#[test]
fn the_snippet_is_the_readmes_and_trains_to_its_target() {
    let lines = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let readme = include_str!("../../README.md");
    let snippet = readme.split_once("```rust\n").unwrap().1.split_once("```").unwrap().0;
    assert!(lines(include_str!("readme.rs")).contains(&lines(snippet)));
    assert_eq!(train(tempfile::tempdir().unwrap().path(), super::device()).unwrap().0, 24);
}
