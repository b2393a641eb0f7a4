//! burn's gradient checkpointing as a setting. Nothing here draws from burn's global generator.

use std::convert::identity;

use burn::module::Param;
use burn::nn::{BatchNorm, BatchNormConfig};
use burn::optim::{GradientsParams, SgdConfig};
use burn::prelude::*;
use burn::tensor::GradientCheckpointingStrategy as Strategy;
use leanburn::burn::Checkpointing;

use super::common::assert_says;
use super::*;

const STEPS: usize = 600;

#[derive(Module, Debug)]
struct Model {
    weight: Param<Tensor<2>>,
    /// A constant, as a positional encoding is.
    offset: Tensor<2>,
    norm: BatchNorm,
}

struct Trained {
    /// The weights, and then the running statistics.
    state: Vec<f32>,
    steps_without: usize,
    warnings: String,
}

/// `input` is given a step's input and strategy, and `after` the strategy once the statistics have moved.
fn train(
    keeps: bool,
    prepare: fn(BatchNorm) -> BatchNorm,
    input: impl Fn(Tensor<2>, Strategy) -> Tensor<2>,
    after: impl Fn(Strategy),
) -> Trained {
    let (device, results) = (Device::flex().autodiff().gradient_checkpointing(), results());
    let job = Job::new("job").start_at(4).max_steps(STEPS);
    let mut tuner = simulated(&results, if keeps { job.keep(["checkpointing"]) } else { job });
    let (heard, mut steps_without) = (Heard::from(&tuner), 0);
    let model = tuner.train(|run| {
        let mut model = Model {
            weight: Param::from_tensor(Tensor::from_data([[0.5, -0.3]], &device)),
            offset: Tensor::from_data([[0.1, 0.2]], &device),
            norm: prepare(BatchNormConfig::new(2).init(&device)),
        };
        let (checkpointing, mut optimizer) =
            (Checkpointing::new(run, &device), SgdConfig::new().init());
        for step in run.batches(0..) {
            let values = [1.0, 2.0, 3.0, 4.0].map(|row: f32| [(row * step as f32).sin()]);
            let (gradients, _) = checkpointing.step(&model, |model, strategy| {
                let inputs = input(Tensor::from_data(values, &device), strategy);
                let features = (inputs * model.weight.val() + model.offset.clone()).tanh();
                let loss = model.norm.forward(features).exp().mean();
                after(strategy);
                steps_without += usize::from(strategy == Strategy::Disabled);
                Ok((GradientsParams::from_grads(loss.backward(), model), loss))
            })?;
            model = optimizer.step(0.01, model, gradients);
        }
        Ok(model.valid())
    });
    let Model { weight, norm, .. } = model.unwrap();
    let parts = [weight.val().flatten(0, 1), norm.running_mean.value(), norm.running_var.value()];
    let state = Tensor::cat(parts.to_vec(), 0).into_data().iter().collect();
    Trained { state, steps_without, warnings: heard.warnings().concat() }
}

fn with_strategy(input: Tensor<2>, strategy: Strategy) -> Tensor<2> {
    input.with_gradient_checkpointing_strategy(strategy)
}

#[test]
fn steps_without_checkpointing_give_the_same_weights_and_statistics() {
    let [kept, tuned] = [true, false].map(|keeps| train(keeps, identity, with_strategy, drop));
    assert_eq!((kept.steps_without, &*tuned.warnings), (0, ""));
    assert!((10..STEPS).contains(&tuned.steps_without), "{}", tuned.steps_without);
    assert_eq!(tuned.state, kept.state);
}

#[test]
fn a_step_that_fails_without_checkpointing_leaves_no_trace() {
    let kept = train(true, identity, with_strategy, drop);
    let too_large = train(false, identity, with_strategy, |strategy| {
        assert!(strategy != Strategy::Disabled, "out of device memory");
    });
    let forgetful = train(false, identity, |input, _| input, drop);
    assert_says(&forgetful.warnings, &["checkpointing stays"]);
    for trained in [too_large, forgetful] {
        assert_eq!((trained.steps_without, &trained.state), (0, &kept.state));
    }
}

#[test]
fn a_frozen_layer_stays_frozen_however_it_was_frozen() {
    let ways: [fn(BatchNorm) -> BatchNorm; 2] = [|norm| norm.valid(), BatchNorm::freeze];
    for (freeze, is_tuned) in ways.into_iter().zip([false, true]) {
        let [kept, tuned] = [true, false].map(|keeps| train(keeps, freeze, with_strategy, drop));
        assert_eq!((tuned.steps_without > 0, tuned.state), (is_tuned, kept.state));
    }
}
