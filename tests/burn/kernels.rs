//! Our kernels for the CPU, against burn's own.

use burn::module::Param;
use burn::nn::conv::Conv2dConfig;
use burn::nn::pool::MaxPool2dConfig;
use leanburn_vision::networks::cpu;
use leanburn_vision::networks::layers::padding;
use rand::{RngExt, SeedableRng};

use super::*;

type Random = rand::rngs::Xoshiro256PlusPlus;

fn drawn(shape: [usize; 4], random: &mut Random) -> Tensor<4> {
    let values = (0..shape.iter().product()).map(|_| random.random_range(-1.0_f32..1.0));
    Tensor::from_data(TensorData::new(values.collect(), shape), &device())
}

#[test]
fn convolutions_and_pooling_give_burns_outputs_and_gradients_in_any_shape() {
    for seed in 0..120 {
        let random = &mut Random::seed_from_u64(seed);
        let [images, inputs, outputs, kernel, stride] =
            [9, 21, 21, 4, 3].map(|most| random.random_range(1..=most));
        let pad = random.random_range(0..=kernel / 2);
        let [height, width] =
            [0; 2].map(|_| random.random_range(kernel..=if seed % 5 == 0 { 40 } else { 9 }));
        let (outputs, groups) = if seed % 3 == 1 { (inputs, inputs) } else { (outputs, 1) };
        let config =
            Conv2dConfig::new([inputs, outputs], [kernel; 2]).with_groups(groups).with_bias(false);
        let mut conv = config.with_stride([stride; 2]).with_padding(padding(pad)).init(&device());
        conv.weight = Param::from_tensor(drawn([outputs, inputs / groups, kernel, kernel], random));
        let pool = MaxPool2dConfig::new([kernel; 2])
            .with_strides([stride; 2])
            .with_padding(padding(pad))
            .init();
        // The input is a view with an offset, and for odd seeds is channels-last.
        let whole = match seed % 2 {
            0 => drawn([images + 1, inputs, height, width], random).require_grad(),
            _ => drawn([images + 1, height, width, inputs], random).require_grad(),
        };
        let [ours, burns] = [true, false].map(|is_ours| {
            let input = whole.clone().narrow(0, 1, images);
            let input = if seed % 2 == 0 { input } else { input.permute([0, 3, 1, 2]) };
            let output = match (seed % 3 == 2, is_ours) {
                (false, true) => cpu::convolve(&conv, input),
                (false, false) => conv.forward(input),
                (true, true) => cpu::max_pool(input, [kernel, stride, pad]),
                (true, false) => pool.forward(input),
            };
            let gradients = output.clone().sin().sum().backward();
            let all = [
                Some(output.without_autodiff()),
                whole.grad(&gradients),
                conv.weight.grad(&gradients),
            ];
            Vec::from_iter(all.into_iter().flatten())
        });
        assert!(ours.len() == burns.len() && ours.len() >= 2, "{seed}");
        for (ours, burns) in ours.into_iter().zip(burns) {
            assert_eq!(ours.dims(), burns.dims(), "{seed}");
            let [gap, size] =
                [ours - burns.clone(), burns].map(|one| one.abs().max().into_scalar::<f32>());
            assert!(gap <= 1e-4 * size.max(1.0), "seed {seed}: {gap} of {size}");
        }
    }
}
