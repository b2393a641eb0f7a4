use burn::module::{ModuleVisitor, Param};
use burn::tensor::Distribution;

use super::examples::layers::Classifier;
use super::examples::resnet::{RESNET_8, RESNET_18, RESNET_50, ResNet, Stem};
use super::examples::shufflenet::ShuffleNet;
use super::examples::trainee::{Accuracy, Trainee, schedule};
use super::*;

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

fn batch(labels: &[i32], side: usize) -> Batch {
    let images = Tensor::random([labels.len(), 3, side, side], Distribution::Default, &device());
    Batch { images, labels: Tensor::from_data(labels, &device()) }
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
        let mut trainee = Trainee::new(model, 0.0);
        trainee.step(batch(&[0, 6], side), 0.01).unwrap();
        assert!(trainee.take_loss().unwrap() > 0.0);
    }
    step(ShuffleNet::new(7, &device()), 32);
    step(ResNet::new(RESNET_50, Stem::ImageNet, 7, &device()), 33);
}

#[test]
fn a_restored_trainee_goes_on_exactly_as_the_saved_one() {
    let (dir, batch) = (tempfile::tempdir().unwrap(), batch(&[1, 2, 3], 32));
    let new = || Trainee::new(ResNet::new(RESNET_8, Stem::Cifar, 10, &device()), 1e-4);
    let epoch = |trainee: &mut Trainee<ResNet>| {
        (0..3).for_each(|_| trainee.step(batch.clone(), 0.05).unwrap());
        trainee.take_loss().unwrap()
    };
    let mut first = new();
    let early = epoch(&mut first);
    first.save_checkpoint(dir.path(), 1).unwrap();
    let mut second = new().restored(dir.path(), 1).unwrap();
    let later = epoch(&mut first);
    assert!(epoch(&mut second) == later && later < early);
    common::assert_says(new().restored(dir.path(), 2).err().unwrap(), &["without --resume"]);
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
    let accuracy = Trainee::new(Descending {}, 0.0)
        .validate([batch(&[0, 1, 4], 1), batch(&[5], 1)].map(Ok).into_iter());
    assert_eq!(accuracy.unwrap(), Accuracy { top_1: 0.25, top_5: 0.75 });
}

#[test]
fn the_learning_rate_warms_up_and_falls_to_zero() {
    assert!(
        schedule(0.01) < 0.25
            && schedule(0.05) > 0.99
            && (schedule(0.5) - 0.5).abs() < 1e-9
            && schedule(1.0) < 1e-9
    );
}
