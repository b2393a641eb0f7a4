use burn::module::{ModuleVisitor, Param};
use burn::nn::{BatchNorm, BatchNormConfig};

use super::*;
use leanburn_vision::networks::batch_norm;
use leanburn_vision::networks::layers::Classifier;
use leanburn_vision::networks::resnet::{RESNET_18, RESNET_50, ResNet};
use leanburn_vision::networks::shufflenet::ShuffleNet;
use leanburn_vision::training::inference::{Accuracy, accuracy};
use leanburn_vision::training::trainee::Trainee;

/// Published counts leave out batch normalisation's running statistics, which burn's includes.
fn trained_parameters(model: &impl Module) -> usize {
    struct Count(usize);
    impl ModuleVisitor for Count {
        fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
            let tensor = parameter.val();
            self.0 += if tensor.is_require_grad() { tensor.shape().num_elements() } else { 0 };
        }
    }
    let mut count = Count(0);
    model.visit(&mut count);
    count.0
}

#[test]
fn parameter_counts_are_the_published_ones() {
    let count = |plan| trained_parameters(&ResNet::new(plan, Stem::ImageNet, 1000, &device()));
    assert_eq!((count(RESNET_18), count(RESNET_50)), (11_689_512, 25_557_032));
    assert_eq!(trained_parameters(&ShuffleNet::new(1000, &device())), 2_278_604);
}

#[test]
fn each_model_takes_a_training_step() {
    fn step(model: impl Classifier, side: usize) {
        let mut trainee = Trainee::new(model, &settings(&[]));
        trainee.step(None, vec![batch(&[0, 6], side)], 0.01).unwrap();
        assert!(trainee.take_loss().unwrap() > 0.0);
    }
    step(ShuffleNet::new(7, &device()), 32);
    step(ResNet::new(RESNET_50, Stem::ImageNet, 7, &device()), 33);
}

#[test]
fn our_batch_normalisation_gives_burns_outputs_gradients_and_statistics() {
    let results = |forward: fn(&BatchNorm, Tensor<4>) -> Tensor<4>| {
        let mut norm = BatchNormConfig::new(3).init(&device());
        norm.gamma = Param::from_tensor(Tensor::from_data([0.5, -2.0, 1.5], &device()));
        norm.beta = Param::from_tensor(Tensor::from_data([0.1, 0.2, -0.3], &device()));
        let images = (batch(&[0; 4], 5).images + 3.0).detach().require_grad();
        forward(&norm, images.clone() * 2.0);
        let output = forward(&norm, images.clone());
        let gradients = (output.clone().sin() * images.clone().detach()).sum().backward();
        let statistics = norm.valid();
        let all = [
            output.without_autodiff().flatten(0, 3),
            images.grad(&gradients).unwrap().flatten(0, 3),
            norm.gamma.grad(&gradients).unwrap(),
            norm.beta.grad(&gradients).unwrap(),
            statistics.running_mean.value(),
            statistics.running_var.value(),
        ];
        Vec::from_iter(Tensor::cat(all.to_vec(), 0).into_data().iter::<f32>())
    };
    let (ours, burns) = (results(batch_norm::forward), results(BatchNorm::forward));
    assert_eq!(ours.len(), 612);
    for (ours, burns) in ours.into_iter().zip(burns) {
        assert!((ours - burns).abs() < 1e-4 * burns.abs().max(1.0), "{ours} against {burns}");
    }
}

#[test]
fn top_1_and_top_5_count_the_labels_rank() {
    /// Scores class 0 highest, then class 1, and so on.
    #[derive(Module, Debug)]
    struct Descending {}
    impl Classifier for Descending {
        fn logits(&self, images: Tensor<4>) -> Tensor<2> {
            -Tensor::<1, Int>::arange(0..8, &images.device())
                .float()
                .unsqueeze::<2>()
                .expand([images.dims()[0], 8])
        }
    }
    let accuracy =
        accuracy(&Descending {}, [batch(&[0, 1, 4], 1), batch(&[5], 1)].map(Ok).into_iter());
    assert_eq!(accuracy.unwrap(), Accuracy { top_1: 0.25, top_5: 0.75 });
}

#[test]
fn the_learning_rate_warms_up_and_falls_to_zero() {
    let schedule = |progress| Recipe::CIFAR.schedule.factor(progress);
    assert!(
        schedule(0.01) < 0.25
            && schedule(0.05) > 0.99
            && (schedule(0.5) - 0.5).abs() < 1e-9
            && schedule(1.0) < 1e-9
    );
}
