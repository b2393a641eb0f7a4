//! What the image models share.

use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{
    BatchNorm, BatchNormConfig, GroupNorm, GroupNormConfig, Initializer, Linear, PaddingConfig2d,
};
use burn::prelude::*;
use burn::tensor::FloatDType;

use super::{batch_norm, cpu};

const GROUPS: usize = 8;

/// A model that gives each image a score for each class. Its convolutions run in the type of the
/// images, and all else in f32.
pub trait Classifier: Module {
    fn logits(&self, images: Tensor<4>) -> Tensor<2>;
}

/// A convolution that keeps the size but for its stride, and its normalisation of either kind.
#[derive(Module, Debug)]
pub struct ConvNorm {
    conv: Conv2d,
    norm: Option<BatchNorm>,
    group_norm: Option<GroupNorm>,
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
        ConvNorm { conv: config.init(device), norm: Some(norm), group_norm: None }
    }

    /// Group normalisation (Wu and He, 2018) does not depend on how a batch is split.
    pub fn with_group_norm(self, device: &Device) -> ConvNorm {
        let group_norm = GroupNormConfig::new(GROUPS, self.conv.weight.dims()[0]).init(device);
        ConvNorm { norm: None, group_norm: Some(group_norm), ..self }
    }

    pub fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let dtype = input.dtype();
        let features = cpu::convolve(&self.conv, input).cast(FloatDType::F32);
        let features =
            self.norm.iter().fold(features, |features, norm| batch_norm::forward(norm, features));
        self.group_norm.iter().fold(features, |features, norm| norm.forward(features)).cast(dtype)
    }
}

pub fn padding(pixels: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(pixels, pixels, pixels, pixels)
}

/// Averages each channel over the image, and classifies that.
pub(crate) fn pool_and_classify(classifier: &Linear, features: Tensor<4>) -> Tensor<2> {
    classifier.forward(features.cast(FloatDType::F32).flatten::<3>(2, 3).mean_dim(2).flatten(1, 2))
}
