//! burn's gradients in parts. Nothing here draws from burn's global generator.

use std::ops::Range;

use burn::module::Param;
use burn::nn::{BatchNorm, BatchNormConfig, Dropout, DropoutConfig};
use burn::prelude::*;
use leanburn::burn::accumulate;

use super::common::assert_says;
use super::*;

const SAMPLES: usize = 23;
const PLAIN: (bool, f64) = (false, 0.0);

#[derive(Module, Debug)]
struct Model {
    weight: Param<Tensor<1>>,
    norm: Option<BatchNorm>,
    dropout: Dropout,
}

/// Sample i has the input i, and i % 3 tokens.
fn tokens() -> Vec<usize> {
    (0..SAMPLES).map(|sample| sample % 3).collect()
}

fn inputs(model: &Model, part: Range<usize>) -> Tensor<1> {
    let values: Vec<f32> = part.flat_map(|sample| vec![sample as f32; sample % 3]).collect();
    Tensor::<1>::from_data(values.as_slice(), &model.weight.device()) * model.weight.val()
}

/// Returns each step's largest part, gradient and loss, and the warnings.
fn train(
    (has_norm, dropout): (bool, f64),
    loss: impl Fn(&Model, Range<usize>) -> Tensor<1>,
) -> (Vec<(usize, f32, f32)>, String) {
    let (device, results) = (Device::flex().autodiff(), results());
    let weight = Param::from_tensor(Tensor::from_data([0.5], &device));
    let norm = has_norm.then(|| BatchNormConfig::new(1).init(&device));
    let model = Model { weight, norm, dropout: DropoutConfig::new(dropout).init() };
    let mut tuner =
        simulated(&results, Job::new("job").start_at(SAMPLES).micro_batch_size(2).max_steps(150));
    let heard = Heard::from(&tuner);
    let steps = tuner.train(|run| {
        let take = |_| {
            let (gradients, mean) = accumulate(run, &model, &tokens(), |part| loss(&model, part))?;
            let gradient = gradients.get::<1>(model.weight.id).ok_or("no gradient")?;
            Ok((run.micro_batch_size(), gradient.into_scalar(), mean.into_scalar()))
        };
        run.batches(0..).map(take).collect()
    });
    (steps.unwrap(), heard.warnings().concat())
}

fn assert_whole_batch(steps: &[(usize, f32, f32)]) {
    let squares: usize = (0..SAMPLES).map(|sample| sample * sample * (sample % 3)).sum();
    let mean = squares as f32 / tokens().iter().sum::<usize>() as f32;
    for &(size, gradient, loss) in steps {
        assert!(
            (gradient / mean - 1.0).abs() < 1e-5 && (4.0 * loss / mean - 1.0).abs() < 1e-5,
            "{size}"
        );
    }
}

#[test]
fn every_split_gives_the_whole_batchs_gradient_of_a_loss_per_token() {
    let (steps, warnings) = train(PLAIN, |model, part| inputs(model, part).square().mean());
    assert_whole_batch(&steps);
    assert!(steps.iter().any(|step| step.0 > 8) && warnings.is_empty(), "{warnings}");
}

#[test]
fn a_part_that_runs_out_of_memory_after_others_leaves_no_trace() {
    let (steps, _) = train(PLAIN, |model, part| {
        assert!(part.start == 0 || part.len() < 7, "CUDA out of memory");
        inputs(model, part).square().mean()
    });
    assert_whole_batch(&steps);
    assert_eq!(steps.len(), 150);
}

#[test]
fn a_model_that_depends_on_the_split_is_left_alone() {
    let with_norm = train((true, 0.0), |model, part| inputs(model, part).square().mean());
    let comparing = train(PLAIN, |model, part| {
        let outputs = inputs(model, part);
        (outputs.clone() - outputs.mean()).square().mean()
    });
    let with_dropout = train((false, 0.1), |model, part| inputs(model, part).square().mean());
    // The term adds nothing to the loss, and a hundredth to the gradient.
    let only_in_the_gradient = train(PLAIN, |model, part| {
        let outputs = inputs(model, part);
        let term = outputs.clone().max() * 0.1;
        outputs.square().mean() + (term.clone() - term.detach())
    });
    let cases = [
        (with_norm, "batch normalisation"),
        (with_dropout, "random numbers"),
        (comparing, "changes with the split"),
        (only_in_the_gradient, "changes with the split"),
    ];
    for ((steps, warnings), cause) in cases {
        assert!(steps.iter().all(|step| *step == steps[0]) && steps[0].0 == 2);
        assert_says(warnings, &[cause]);
    }
}

#[test]
fn it_goes_below_the_users_size_only_after_memory_has_run_out() {
    let smallest = std::cell::Cell::new(usize::MAX);
    let (steps, _) = train(PLAIN, |model, part| inputs(model, part).square().mean());
    assert!(steps.iter().all(|step| step.0 >= 2));
    let (steps, warnings) = train(PLAIN, |model, part| {
        assert!(part.len() < 2, "CUDA out of memory");
        smallest.set(part.len());
        inputs(model, part).square().mean()
    });
    assert_whole_batch(&steps);
    assert!(smallest.get() == 1 && warnings.contains("parts of 1"), "{warnings}");
}

#[test]
fn a_term_that_shows_only_in_a_small_gradient_is_found() {
    #[derive(Module, Debug)]
    struct Two {
        large: Param<Tensor<1>>,
        small: Param<Tensor<1>>,
    }
    let (results, one) = (results(), || Param::from_tensor(Tensor::from_data([0.5], &device())));
    let model = Two { large: one(), small: one() };
    let mut tuner =
        simulated(&results, Job::new("job").start_at(8).micro_batch_size(2).max_steps(150));
    let heard = Heard::from(&tuner);
    let loss = |part: Range<usize>| {
        let inputs =
            Tensor::<1, Int>::arange(part.start as i64..part.end as i64, &device()).float();
        (inputs.clone() * model.large.val()).mean() + (inputs * model.small.val()).max() * 3e-5
    };
    tuner
        .train(|run| {
            run.batches(0..).try_for_each(|_| accumulate(run, &model, &[1; 8], loss).map(drop))
        })
        .unwrap();
    assert_says(heard.warnings().concat(), &["changes with the split"]);
}
