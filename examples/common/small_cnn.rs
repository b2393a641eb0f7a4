//! Two stride-2 convolutions and a linear layer: enough for Fashion-MNIST, and quick on a CPU.

use burn::data::dataloader::DataLoader;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{Linear, LinearConfig};
use burn::prelude::*;
use burn::tensor::activation::relu;
use burn::train::{ClassificationOutput, InferenceStep, TrainOutput, TrainStep};
use leanburn::BoxError;

use super::fashion_mnist::{Batch, CLASSES};

/// The side of the image after both convolutions: 28, then 13, then 6.
const FINAL_SIDE: usize = 6;

#[derive(Module, Debug)]
pub struct SmallCnn {
    first: Conv2d,
    second: Conv2d,
    classifier: Linear,
}

impl SmallCnn {
    pub fn new(device: &Device) -> SmallCnn {
        let halving =
            |channels| Conv2dConfig::new(channels, [3, 3]).with_stride([2, 2]).init(device);
        SmallCnn {
            first: halving([1, 8]),
            second: halving([8, 16]),
            classifier: LinearConfig::new(16 * FINAL_SIDE * FINAL_SIDE, CLASSES).init(device),
        }
    }

    pub fn loss(&self, batch: Batch) -> Tensor<1> {
        self.classify(batch).loss
    }

    fn classify(&self, batch: Batch) -> ClassificationOutput {
        let cross_entropy = CrossEntropyLossConfig::new().init(&batch.images.device());
        let logits = self.logits(batch.images);
        ClassificationOutput::new(
            cross_entropy.forward(logits.clone(), batch.labels.clone()),
            logits,
            batch.labels,
        )
    }

    /// The share of the loader's images that are classified rightly.
    pub fn accuracy(&self, loader: &dyn DataLoader<Batch>) -> Result<f64, BoxError> {
        let (model, mut right) = (self.valid(), 0);
        for batch in loader.iter() {
            let batch = batch?;
            let guesses = model.logits(batch.images).argmax(1).flatten::<1>(0, 1);
            right += guesses.equal(batch.labels).int().sum().into_scalar::<i32>();
        }
        Ok(f64::from(right) / loader.num_items() as f64)
    }

    fn logits(&self, images: Tensor<4>) -> Tensor<2> {
        let features = relu(self.second.forward(relu(self.first.forward(images))));
        self.classifier.forward(features.flatten(1, 3))
    }
}

impl TrainStep for SmallCnn {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> TrainOutput<ClassificationOutput> {
        let output = self.classify(batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

impl InferenceStep for SmallCnn {
    type Input = Batch;
    type Output = ClassificationOutput;

    fn step(&self, batch: Batch) -> ClassificationOutput {
        self.classify(batch)
    }
}
