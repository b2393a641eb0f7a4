//! ShuffleNet V2 at 1x width (Ma, Zhang, Zheng and Sun, 2018), with a stem for 32 by 32 images.

use burn::nn::{Linear, LinearConfig};
use burn::prelude::*;
use burn::tensor::activation::relu;

use super::layers::{Classifier, ConvNorm, pool_and_classify};

const STEM_CHANNELS: usize = 24;
/// Each stage's channels and units.
const STAGES: [(usize, usize); 3] = [(116, 4), (232, 8), (464, 4)];
const HEAD_CHANNELS: usize = 1024;

#[derive(Module, Debug)]
pub struct ShuffleNet {
    stem: ConvNorm,
    units: Vec<Unit>,
    head: ConvNorm,
    classifier: Linear,
}

#[derive(Module, Debug)]
struct Unit {
    /// In a unit that halves the image, both branches take all of the input.
    side: Option<Separable>,
    expand: ConvNorm,
    main: Separable,
}

#[derive(Module, Debug)]
struct Separable {
    depthwise: ConvNorm,
    pointwise: ConvNorm,
}

impl ShuffleNet {
    pub fn new(classes: usize, device: &Device) -> ShuffleNet {
        let separable = |input, output, stride| Separable {
            depthwise: ConvNorm::depthwise(input, stride, device),
            pointwise: ConvNorm::new([input, output], 1, 1, device),
        };
        let (mut channels, mut units) = (STEM_CHANNELS, Vec::new());
        for (out, count) in STAGES {
            let half = out / 2;
            for index in 0..count {
                let (input, stride) = if index == 0 { (channels, 2) } else { (half, 1) };
                units.push(Unit {
                    side: (index == 0).then(|| separable(input, half, stride)),
                    expand: ConvNorm::new([input, half], 1, 1, device),
                    main: separable(half, half, stride),
                });
            }
            channels = out;
        }
        ShuffleNet {
            stem: ConvNorm::new([3, STEM_CHANNELS], 3, 1, device),
            units,
            head: ConvNorm::new([channels, HEAD_CHANNELS], 1, 1, device),
            classifier: LinearConfig::new(HEAD_CHANNELS, classes).init(device),
        }
    }
}

impl Classifier for ShuffleNet {
    fn logits(&self, images: Tensor<4>) -> Tensor<2> {
        let features = self
            .units
            .iter()
            .fold(relu(self.stem.forward(images)), |features, unit| unit.forward(features));
        pool_and_classify(&self.classifier, relu(self.head.forward(features)))
    }
}

impl Unit {
    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let half = input.dims()[1] / 2;
        let (kept, worked) = match &self.side {
            Some(side) => (side.forward(input.clone()), input),
            None => (input.clone().narrow(1, 0, half), input.narrow(1, half, half)),
        };
        let worked = self.main.forward(relu(self.expand.forward(worked)));
        // Interleaving the two branches' channels is the shuffle.
        Tensor::stack::<5>(vec![kept, worked], 2).flatten(1, 2)
    }
}

impl Separable {
    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        relu(self.pointwise.forward(self.depthwise.forward(input)))
    }
}
