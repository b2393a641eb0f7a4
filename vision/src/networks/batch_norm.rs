//! Batch normalisation for training, in fewer kernels than burn's own.
//!
//! burn's copies each tensor that it sums into channel-major order, and sums each gradient twice.

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Backend, Dispatch, TensorMetadata, backend_extension};
use burn::module::{ModuleMapper, Param};
use burn::nn::BatchNorm;
use burn::prelude::*;

/// The dimensions to sum over for one value in each channel.
const PER_CHANNEL: [usize; 3] = [0, 2, 3];

/// Does what `norm.forward(features)` does, and moves the running statistics as that would.
pub fn forward(norm: &BatchNorm, features: Tensor<4>) -> Tensor<4> {
    if !features.device().is_autodiff() || !norm.training.is_enabled() {
        return norm.forward(features);
    }
    let per_channel = |values: Tensor<1>| values.without_autodiff().reshape([1, -1, 1, 1]);
    let count = features.shape().num_elements() / features.dims()[1];
    let mean_of = |values: Tensor<4>| values.sum_dims(&PER_CHANNEL) / count as f64;
    let running = [&norm.running_mean, &norm.running_var];
    let [gamma, beta] = [&norm.gamma, &norm.beta].map(|weights| per_channel(weights.val()));
    let [old_mean, old_variance] =
        running.map(|state| per_channel(state.value().to_device(&features.device())));

    // burn fuses only neighbouring operations on one shape, so those on each shape stand together.
    let plain = features.clone().without_autodiff();
    let mean = mean_of(plain.clone());
    let centred = plain - mean.clone();
    let variance = mean_of(centred.clone() * centred.clone());
    let inverse_deviation = (variance.clone() + norm.epsilon).sqrt().recip();
    let scale = gamma * inverse_deviation.clone();
    let moved = [(old_mean, mean), (old_variance, variance)]
        .map(|(old, new)| old * (1.0 - norm.momentum) + new * norm.momentum);
    for (state, moved) in running.into_iter().zip(moved) {
        state.clone().map(&mut Overwrite(moved));
    }
    let output = centred.clone() * scale.clone() + beta;
    Tensor::from_dispatch(Dispatch::track(
        output.into_dispatch(),
        features.into_dispatch(),
        norm.gamma.val().into_dispatch(),
        norm.beta.val().into_dispatch(),
        centred.into_dispatch(),
        inverse_deviation.into_dispatch(),
        scale.into_dispatch(),
    ))
}

/// Sets a running statistic at once. `RunningState::update` would take another kernel, for a mean over threads.
struct Overwrite(Tensor<4>);

impl ModuleMapper for Overwrite {
    fn map_float<const D: usize>(&mut self, old: Param<Tensor<D>>) -> Param<Tensor<D>> {
        old.map(|old| self.0.clone().reshape(old.dims()))
    }
}

#[backend_extension(Autodiff, Flex, Cube: cfg(any(feature = "cuda", feature = "vulkan")))]
trait Tracking: Backend {
    /// Enters `output` in the graph as the normalisation of `features`. The last three are kept for the gradients.
    #[allow(unused_variables)]
    fn track(
        output: FloatTensor<Self>,
        features: FloatTensor<Self>,
        gamma: FloatTensor<Self>,
        beta: FloatTensor<Self>,
        centred: FloatTensor<Self>,
        inverse_deviation: FloatTensor<Self>,
        scale: FloatTensor<Self>,
    ) -> FloatTensor<Self> {
        output
    }
}

impl Tracking for burn::backend::Flex {}

#[cfg(any(feature = "cuda", feature = "vulkan"))]
impl Tracking for burn::backend::Cube {}

impl<B: Backend, C: CheckpointStrategy> Tracking for Autodiff<B, C> {
    fn track(
        output: FloatTensor<Self>,
        features: FloatTensor<Self>,
        gamma: FloatTensor<Self>,
        beta: FloatTensor<Self>,
        centred: FloatTensor<Self>,
        inverse_deviation: FloatTensor<Self>,
        scale: FloatTensor<Self>,
    ) -> FloatTensor<Self> {
        let parents = [features.node(), gamma.node(), beta.node()];
        let kept = [centred, inverse_deviation, scale].map(|tensor| tensor.into_primitive());
        match Normalisation.prepare::<C>(parents).compute_bound().stateful() {
            OpsKind::Tracked(step) => step.finish(kept, output.into_primitive()),
            OpsKind::UnTracked(step) => step.finish(output.into_primitive()),
        }
    }
}

#[derive(Debug)]
struct Normalisation;

impl<B: Backend> Backward<B, 3> for Normalisation {
    type State = [FloatTensor<B>; 3];

    fn backward(self, ops: Ops<Self::State, 3>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let [centred, inverse_deviation, scale] = ops.state;
        let of_output = gradients.consume::<B>(&ops.node);
        let channels = centred.shape()[1];
        let share = channels as f64 / centred.shape().num_elements() as f64;

        let of_beta = B::float_sum_dims(of_output.clone(), &PER_CHANNEL);
        let along =
            B::float_sum_dims(B::float_mul(of_output.clone(), centred.clone()), &PER_CHANNEL);
        let of_gamma = B::float_mul(along, inverse_deviation.clone());
        // The mean and the variance take these two parts out of the gradient.
        let shift = B::float_mul_scalar(of_beta.clone(), share.into());
        let slope =
            B::float_mul_scalar(B::float_mul(of_gamma.clone(), inverse_deviation), share.into());
        let taken = B::float_add(B::float_mul(centred, slope), shift);
        let of_features = B::float_mul(B::float_sub(of_output, taken), scale);

        let [of_gamma, of_beta] =
            [of_gamma, of_beta].map(|sums| B::float_reshape(sums, [channels].into()));
        for (parent, gradient) in ops.parents.into_iter().zip([of_features, of_gamma, of_beta]) {
            if let Some(parent) = parent {
                gradients.register::<B>(parent.id, gradient);
            }
        }
    }
}
