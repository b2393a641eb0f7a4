//! A small network that learns CIFAR in a few epochs, after Keller Jordan's airbench (arXiv 2404.00498).

use burn::module::Param;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig};
use burn::prelude::*;
use burn::tensor::FloatDType;
use burn::tensor::activation::relu;
use leanburn::BoxError;
use nalgebra::DMatrix;

use super::layers::{Classifier, padding};
use super::{batch_norm, cpu};

/// The channels of the three blocks, for a CPU.
pub const NARROW: [usize; 3] = [32, 64, 64];
/// The same, for a GPU.
pub const WIDE: [usize; 3] = [64, 256, 256];

/// The numbers in a patch of 2 by 2 pixels.
const PATCH: usize = 12;
/// Keeps the whitening from magnifying a direction that holds only noise.
const LEAST_VARIANCE: f32 = 5e-4;
/// A norm's bias is stored divided by this, so under SGD it learns the square of it times as fast.
const BIAS_GAIN: f64 = 2.0;
const LOGIT_GAIN: f64 = 0.3;
/// The running statistics have to keep up with a short training.
const NORM_MOMENTUM: f64 = 0.4;

#[derive(Module, Debug)]
pub struct QuickNet {
    /// It whitens each patch, with both signs, and is not trained.
    stem: Conv2d,
    layers: Vec<Layer>,
    classifier: Linear,
}

#[derive(Module, Debug)]
struct Layer {
    conv: Conv2d,
    norm: BatchNorm,
}

impl QuickNet {
    /// Its stem is random until [`QuickNet::whiten`] has seen the data.
    pub fn new(widths: [usize; 3], classes: usize, device: &Device) -> QuickNet {
        let stem =
            Conv2dConfig::new([3, 2 * PATCH], [2, 2]).with_bias(false).init(device).no_grad();
        let inputs = [2 * PATCH, widths[0], widths[1]];
        let channels = inputs.into_iter().zip(widths).flat_map(|(from, to)| [[from, to], [to, to]]);
        QuickNet {
            stem,
            layers: channels.map(|channels| Layer::new(channels, device)).collect(),
            classifier: LinearConfig::new(widths[2], classes).init(device),
        }
    }

    /// Sets the stem from some hundreds of training images, so that its outputs are uncorrelated.
    pub fn whiten(mut self, images: Tensor<4>) -> Result<QuickNet, BoxError> {
        let (side, images) = (images.dims()[2] - 1, images.without_autodiff());
        let shifted = |place: usize| {
            let channel = images.clone().narrow(1, place / 4, 1);
            channel.narrow(2, place / 2 % 2, side).narrow(3, place % 2, side).reshape([1, -1])
        };
        let patches = Tensor::<2>::cat((0..PATCH).map(shifted).collect(), 0);
        let products =
            patches.clone().matmul(patches.clone().transpose()) / patches.dims()[1] as f64;
        let eigen = DMatrix::from_iterator(PATCH, PATCH, products.try_into_data()?.iter::<f32>())
            .symmetric_eigen();
        let filters = [1.0, -1.0].into_iter().flat_map(|sign| {
            let pairs = eigen.eigenvectors.column_iter().zip(&eigen.eigenvalues);
            pairs.map(move |(vector, variance)| {
                vector * (sign / (variance.max(0.0) + LEAST_VARIANCE).sqrt())
            })
        });
        let values = Vec::from_iter(filters.flat_map(|filter| filter.as_slice().to_vec()));
        let data = TensorData::new(values, [2 * PATCH, 3, 2, 2]);
        self.stem.weight = self.stem.weight.map(|old| Tensor::from_data(data, &old.device()));
        Ok(self)
    }
}

impl Layer {
    /// It starts by passing its input on, in as many of its outputs as that fills.
    fn new([inputs, outputs]: [usize; 2], device: &Device) -> Layer {
        let config = Conv2dConfig::new([inputs, outputs], [3, 3]).with_padding(padding(1));
        let mut conv = config.with_bias(false).init(device);
        let is_centre = |place: usize| place % 9 == 4 && place / 9 % inputs == place / 9 / inputs;
        let identity = (0..inputs * inputs * 9).map(|place| f32::from(is_centre(place))).collect();
        let identity = Tensor::from_data(TensorData::new(identity, [inputs, inputs, 3, 3]), device);
        conv.weight =
            Param::from_tensor(conv.weight.val().slice_assign(0..inputs, identity).detach());
        let mut norm = BatchNormConfig::new(outputs).with_momentum(NORM_MOMENTUM).init(device);
        norm.gamma = norm.gamma.set_require_grad(false);
        Layer { conv, norm }
    }
}

impl Classifier for QuickNet {
    fn logits(&self, images: Tensor<4>) -> Tensor<2> {
        let dtype = images.dtype();
        let mut features = relu(cpu::convolve(&self.stem, images));
        for (index, Layer { conv, norm }) in self.layers.iter().enumerate() {
            let sums = cpu::convolve(conv, features);
            let sums = if index % 2 == 0 { cpu::max_pool(sums, [2, 2, 0]) } else { sums };
            let beta = Param::initialized(norm.beta.id, norm.beta.val() * BIAS_GAIN);
            let normalised = batch_norm::forward(
                &BatchNorm { beta, ..norm.clone() },
                sums.cast(FloatDType::F32),
            );
            features = relu(normalised).cast(dtype);
        }
        let strongest = features.cast(FloatDType::F32).flatten::<3>(2, 3).max_dim(2).flatten(1, 2);
        self.classifier.forward(strongest) * LOGIT_GAIN
    }
}
