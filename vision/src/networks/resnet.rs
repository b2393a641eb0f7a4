//! Residual networks (He, Zhang, Ren and Sun, 2016).

use burn::nn::{Linear, LinearConfig};
use burn::prelude::*;
use burn::tensor::activation::relu;

use super::cpu;
use super::layers::{Classifier, ConvNorm, pool_and_classify};

#[derive(Clone, Copy)]
pub struct Stages {
    /// The first stage's channels. Each later one doubles them, and halves the image.
    width: usize,
    blocks: &'static [usize],
    has_bottlenecks: bool,
    has_group_norm: bool,
}

pub const RESNET_8: Stages =
    Stages { width: 16, blocks: &[1, 1, 1], has_bottlenecks: false, has_group_norm: false };
pub const RESNET_18: Stages =
    Stages { width: 64, blocks: &[2, 2, 2, 2], has_bottlenecks: false, has_group_norm: false };
pub const RESNET_50: Stages =
    Stages { width: 64, blocks: &[3, 4, 6, 3], has_bottlenecks: true, has_group_norm: false };

impl Stages {
    pub fn with_group_norm(self) -> Stages {
        Stages { has_group_norm: true, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stem {
    /// Keeps the size, for 32 by 32 images.
    Cifar,
    /// Quarters it.
    ImageNet,
}

#[derive(Module, Debug)]
pub struct ResNet {
    stem: ConvNorm,
    has_pool: bool,
    blocks: Vec<Block>,
    classifier: Linear,
}

#[derive(Module, Debug)]
struct Block {
    layers: Vec<ConvNorm>,
    /// Where the shape changes.
    shortcut: Option<ConvNorm>,
}

impl ResNet {
    pub fn new(plan: Stages, stem: Stem, classes: usize, device: &Device) -> ResNet {
        let conv = |channels, kernel, stride| {
            let layer = ConvNorm::new(channels, kernel, stride, device);
            if plan.has_group_norm { layer.with_group_norm(device) } else { layer }
        };
        let (mut channels, mut blocks) = (plan.width, Vec::new());
        for (stage, &count) in plan.blocks.iter().enumerate() {
            let width = plan.width << stage;
            let out = if plan.has_bottlenecks { 4 * width } else { width };
            for index in 0..count {
                let stride = if stage > 0 && index == 0 { 2 } else { 1 };
                let layers = if plan.has_bottlenecks {
                    vec![
                        conv([channels, width], 1, 1),
                        conv([width, width], 3, stride),
                        conv([width, out], 1, 1),
                    ]
                } else {
                    vec![conv([channels, width], 3, stride), conv([width, out], 3, 1)]
                };
                let shortcut =
                    (stride > 1 || channels != out).then(|| conv([channels, out], 1, stride));
                blocks.push(Block { layers, shortcut });
                channels = out;
            }
        }
        let (kernel, stride) = if stem == Stem::ImageNet { (7, 2) } else { (3, 1) };
        ResNet {
            stem: conv([3, plan.width], kernel, stride),
            has_pool: stem == Stem::ImageNet,
            blocks,
            classifier: LinearConfig::new(channels, classes).init(device),
        }
    }
}

impl Classifier for ResNet {
    fn logits(&self, images: Tensor<4>) -> Tensor<2> {
        let features = relu(self.stem.forward(images));
        let features = if self.has_pool { cpu::max_pool(features, [3, 2, 1]) } else { features };
        let features = self.blocks.iter().fold(features, |features, block| block.forward(features));
        pool_and_classify(&self.classifier, features)
    }
}

impl Block {
    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let first = self.layers[0].forward(input.clone());
        let change =
            self.layers[1..].iter().fold(first, |features, layer| layer.forward(relu(features)));
        relu(change + self.shortcut.iter().fold(input, |input, shortcut| shortcut.forward(input)))
    }
}
