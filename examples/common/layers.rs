//! What the image models share.

use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Initializer, Linear, PaddingConfig2d};
use burn::prelude::*;

/// A model that gives each image a score for each class.
pub trait Classifier: Module {
    fn logits(&self, images: Tensor<4>) -> Tensor<2>;
}

/// A convolution that keeps the size but for its stride, and its batch normalisation.
#[derive(Module, Debug)]
pub struct ConvNorm {
    conv: Conv2d,
    norm: BatchNorm,
}

impl ConvNorm {
    pub fn new(channels: [usize; 2], kernel: usize, stride: usize, device: &Device) -> ConvNorm {
        ConvNorm::of(Conv2dConfig::new(channels, [kernel; 2]), stride, device)
    }

    /// 3 by 3, on each channel alone.
    pub fn depthwise(channels: usize, stride: usize, device: &Device) -> ConvNorm {
        ConvNorm::of(Conv2dConfig::new([channels; 2], [3; 2]).with_groups(channels), stride, device)
    }

    fn of(config: Conv2dConfig, stride: usize, device: &Device) -> ConvNorm {
        let norm = BatchNormConfig::new(config.channels[1]).init(device);
        let padding = padding(config.kernel_size[0] / 2);
        let he = Initializer::KaimingNormal { gain: std::f64::consts::SQRT_2, fan_out_only: true };
        let config = config
            .with_stride([stride; 2])
            .with_padding(padding)
            .with_bias(false)
            .with_initializer(he);
        ConvNorm { conv: config.init(device), norm }
    }

    pub fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        self.norm.forward(self.conv.forward(input))
    }
}

pub fn padding(pixels: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(pixels, pixels, pixels, pixels)
}

/// Averages each channel over the image, and classifies that.
pub fn pool_and_classify(classifier: &Linear, features: Tensor<4>) -> Tensor<2> {
    classifier.forward(features.flatten::<3>(2, 3).mean_dim(2).flatten(1, 2))
}
