//! Convolutions and pooling, with kernels of our own on the CPU, where burn's take several times as long to train.

mod convolution;
mod geometry;
mod matrices;
mod per_channel;

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Dispatch, Flex, TensorMetadata, backend_extension};
use burn::module::Param;
use burn::nn::PaddingConfig2d;
use burn::nn::conv::Conv2d;
use burn::nn::pool::MaxPool2dConfig;
use burn::prelude::*;
use burn::tensor::DType;

use self::geometry::Geometry;

/// Does what `conv.forward(input)` does, in the type of `input`.
pub fn convolve(conv: &Conv2d, input: Tensor<4>) -> Tensor<4> {
    let weight = conv.weight.val().cast(input.dtype());
    match layer_of(conv, &input) {
        Some(layer) => apply(layer, input, weight),
        None => Conv2d { weight: Param::initialized(conv.weight.id, weight), ..conv.clone() }
            .forward(input),
    }
}

/// Max pooling over square windows.
pub fn max_pool(input: Tensor<4>, [kernel, stride, padding]: [usize; 3]) -> Tensor<4> {
    if let Some(geometry) = geometry_of(&input, input.dims()[1], [kernel, stride, padding]) {
        let no_weight = Tensor::zeros([1; 4], &input.device());
        return apply(Layer::MaxPool(geometry), input, no_weight);
    }
    let padding = PaddingConfig2d::Explicit(padding, padding, padding, padding);
    MaxPool2dConfig::new([kernel; 2])
        .with_strides([stride; 2])
        .with_padding(padding)
        .init()
        .forward(input)
}

#[derive(Clone, Copy, Debug)]
enum Layer {
    Convolution(Geometry),
    Depthwise(Geometry),
    MaxPool(Geometry),
}

/// `None` if the convolution is left to burn.
fn layer_of(conv: &Conv2d, input: &Tensor<4>) -> Option<Layer> {
    let (inputs, [outputs, depth, kernel, _]) = (input.dims()[1], conv.weight.dims());
    let (stride, padding) = match conv.padding {
        PaddingConfig2d::Valid => (conv.stride[0], 0),
        PaddingConfig2d::Explicit(top, left, bottom, right)
            if [left, bottom, right] == [top; 3] =>
        {
            (conv.stride[0], top)
        }
        _ => return None,
    };
    let is_plain =
        [conv.kernel_size, conv.stride, conv.dilation] == [[kernel; 2], [stride; 2], [1; 2]];
    let geometry = geometry_of(input, outputs, [kernel, stride, padding])
        .filter(|_| is_plain && conv.bias.is_none())?;
    match [conv.groups, depth] {
        [1, depth] if depth == inputs => Some(Layer::Convolution(geometry)),
        [groups, 1] if [inputs, outputs] == [groups; 2] => Some(Layer::Depthwise(geometry)),
        _ => None,
    }
}

/// `None` if our kernels cannot take the input.
fn geometry_of(
    input: &Tensor<4>,
    outputs: usize,
    [kernel, stride, padding]: [usize; 3],
) -> Option<Geometry> {
    let [_, inputs, height, width] = input.dims();
    let is_on_cpu = input.dtype() == DType::F32 && input.device().inner() == Device::flex();
    let fits = height.min(width) + 2 * padding >= kernel
        && ![inputs, outputs, height, width, kernel, stride].contains(&0);
    (is_on_cpu && fits).then_some(Geometry {
        channels: [inputs, outputs],
        height,
        width,
        kernel,
        stride,
        padding,
    })
}

fn apply(layer: Layer, input: Tensor<4>, weight: Tensor<4>) -> Tensor<4> {
    Tensor::from_dispatch(Dispatch::slide(input.into_dispatch(), weight.into_dispatch(), layer))
}

#[backend_extension(Autodiff, Flex)]
trait Sliding: burn::backend::Backend {
    fn slide(
        input: FloatTensor<Self>,
        weight: FloatTensor<Self>,
        layer: Layer,
    ) -> FloatTensor<Self>;
}

impl Sliding for Flex {
    fn slide(
        input: FloatTensor<Self>,
        weight: FloatTensor<Self>,
        layer: Layer,
    ) -> FloatTensor<Self> {
        let (images, tensors) =
            (input.shape()[0], [input, weight].map(|tensor| tensor.to_contiguous()));
        let [input, weight] = tensors.each_ref().map(numbers);
        let (geometry, output) = match layer {
            Layer::Convolution(geometry) => (geometry, geometry.convolve(input, weight)),
            Layer::Depthwise(geometry) => (geometry, geometry.depthwise(input, weight)),
            Layer::MaxPool(geometry) => (geometry, geometry.max_pool(input)),
        };
        let [height, width] = geometry.output();
        FloatTensor::<Flex>::from_data(TensorData::new(
            output,
            [images, geometry.channels[1], height, width],
        ))
    }
}

impl<C: CheckpointStrategy> Sliding for Autodiff<Flex, C> {
    fn slide(
        input: FloatTensor<Self>,
        weight: FloatTensor<Self>,
        layer: Layer,
    ) -> FloatTensor<Self> {
        let parents = [input.node(), weight.node()];
        let kept = [input, weight].map(|tensor| tensor.into_primitive().to_contiguous());
        let output = Flex::slide(kept[0].clone(), kept[1].clone(), layer);
        match layer.prepare::<C>(parents).compute_bound().stateful() {
            OpsKind::Tracked(step) => step.finish(kept, output),
            OpsKind::UnTracked(step) => step.finish(output),
        }
    }
}

impl Backward<Flex, 2> for Layer {
    type State = [FloatTensor<Flex>; 2];

    fn backward(self, ops: Ops<Self::State, 2>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let (kept, of_output) = (ops.state, gradients.consume::<Flex>(&ops.node).to_contiguous());
        let all = [&kept[0], &kept[1], &of_output].map(numbers);
        let found = match self {
            Layer::Convolution(geometry) => {
                geometry.convolution_gradients(all, ops.parents[0].is_some())
            }
            Layer::Depthwise(geometry) => geometry.depthwise_gradients(all),
            Layer::MaxPool(geometry) => [geometry.max_pool_gradient(all[0], all[2]), Vec::new()],
        };
        for ((parent, values), like) in ops.parents.into_iter().zip(found).zip(&kept) {
            if let Some(parent) = parent {
                let gradient =
                    FloatTensor::<Flex>::from_data(TensorData::new(values, like.shape()));
                gradients.register::<Flex>(parent.id, gradient);
            }
        }
    }
}

/// Those of a contiguous tensor, which may be the start of a larger one.
fn numbers(tensor: &FloatTensor<Flex>) -> &[f32] {
    &tensor.storage()[tensor.layout().start_offset()..][..tensor.shape().num_elements()]
}
