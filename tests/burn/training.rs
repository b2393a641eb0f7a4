use std::fs;
use std::path::Path;

use burn::module::{ModuleVisitor, Param};
use burn::optim::GradientsParams;

use super::cifar::cifar_10;
use super::common::{assert_close, assert_says, column, table};
use super::*;
use leanburn_vision::data::cifar;
use leanburn_vision::networks::layers::Classifier;
use leanburn_vision::networks::network::Network;
use leanburn_vision::trainer;
use leanburn_vision::training::checkpoints::Checkpoints;
use leanburn_vision::training::loss_scale::LossScale;
use leanburn_vision::training::trainee::Trainee;
use leanburn_vision::weights::model_file::{ModelFile, Score};

fn train(results: &Path, flags: &[&str]) -> Result<(), leanburn::BoxError> {
    train_as(&card(), results, flags)
}

fn train_as(card: &ModelCard, results: &Path, flags: &[&str]) -> Result<(), leanburn::BoxError> {
    let options = options(&[&["--gpu=sim", "--dir", results.to_str().unwrap()], flags].concat());
    let (training, test) = cifar::open(cifar_10().path()).unwrap();
    trainer::train(&options, "job", &Recipe::CIFAR, card, [Arc::new(training), Arc::new(test)])
}

pub fn weights(model: &impl Module) -> Vec<f32> {
    struct All(Vec<f32>);
    impl ModuleVisitor for All {
        fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
            self.0.extend(parameter.val().into_data().iter::<f32>());
        }
    }
    let mut all = All(Vec::new());
    model.visit(&mut all);
    all.0
}

/// One linear layer on each channel's mean. With no batch normalisation, a split changes nothing.
#[derive(Module, Debug)]
struct Plain {
    weight: Param<Tensor<2>>,
}

impl Plain {
    fn new() -> Plain {
        let weight = Tensor::from_data([[0.1, -0.2], [0.3, 0.1], [-0.4, 0.2]], &device());
        Plain { weight: Param::from_tensor(weight) }
    }
}

impl Classifier for Plain {
    fn logits(&self, images: Tensor<4>) -> Tensor<2> {
        let means = images.flatten::<3>(2, 3).mean_dim(2).flatten::<2>(1, 2);
        means.cast(burn::tensor::FloatDType::F32).matmul(self.weight.val())
    }
}

fn after_steps(flags: &[&str], shares: &[Batch]) -> (Vec<f32>, f64) {
    let mut trainee = Trainee::new(Plain::new(), &settings(flags));
    (0..3).for_each(|_| trainee.step(None, shares.to_vec(), 0.5).unwrap());
    (weights(&trainee.model), trainee.take_loss().unwrap())
}

pub fn distance(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
}

#[test]
fn uneven_shares_on_several_devices_give_the_update_of_the_whole_batch() {
    let whole = batch(&[0, 1, 1, 0, 1], 8);
    let share = |from, count| Batch {
        images: whole.images.clone().narrow(0, from, count),
        labels: whole.labels.clone().narrow(0, from, count),
    };
    let (one, two) =
        (after_steps(&[], &[share(0, 5)]), after_steps(&[], &[share(0, 3), share(3, 2)]));
    assert!(distance(&one.0, &two.0) < 1e-6 && distance(&one.0, &weights(&Plain::new())) > 0.01);
    assert_close(one.1, two.1, 1e-5);
}

#[test]
fn each_setting_changes_the_update_and_a_lower_precision_hardly_does() {
    let shares = [batch(&[0, 1, 1], 8)];
    let usual = after_steps(&[], &shares).0;
    for flag in [
        "--optimizer=adam",
        "--optimizer=adamw",
        "--momentum=0",
        "--weight-decay=0.1",
        "--label-smoothing=0.3",
    ] {
        assert!(distance(&usual, &after_steps(&[flag], &shares).0) > 0.01, "{flag}");
    }
    for flag in ["--precision=f16", "--precision=bf16"] {
        assert!(
            (1e-9..0.01).contains(&distance(&usual, &after_steps(&[flag], &shares).0)),
            "{flag}"
        );
    }
}

#[test]
fn a_network_learns_in_each_precision_and_on_two_devices() {
    for (flag, devices) in [("--precision=f16", 1), ("--precision=bf16", 1), ("--precision=f32", 2)]
    {
        let mut trainee = Trainee::new(Network::new(&card(), &device()), &settings(&[flag]));
        let mut epoch = || {
            (0..4).for_each(|_| {
                trainee.step(None, vec![batch(&[1, 2, 3], 16); devices], 0.05).unwrap()
            });
            trainee.take_loss().unwrap()
        };
        assert!(0.8 * epoch() > epoch(), "{flag}");
    }
}

#[test]
fn an_overflow_drops_the_steps_gradients_and_halves_the_loss_scale() {
    let (model, mut scale) = (Plain::new(), LossScale::new(&device()));
    for (value, expected, next_scale) in [(f32::INFINITY, 0.0, 2048.0), (2048.0, 1.0, 2048.7)] {
        let mut gradients = GradientsParams::new();
        gradients.register(model.weight.id, Tensor::<2>::full([3, 2], value, &device().inner()));
        scale.unscale(&mut gradients, &model);
        assert_eq!(
            gradients.get::<2>(model.weight.id).unwrap().max().into_scalar::<f32>(),
            expected
        );
        assert_close(scale.0.clone().into_scalar(), next_scale, 1e-4);
    }
}

#[test]
fn a_restored_trainee_goes_on_exactly_as_the_saved_one_and_the_best_epoch_is_kept() {
    let (dir, card) = (tempfile::tempdir().unwrap(), card());
    let checkpoints =
        |flags: &str| Checkpoints::new(dir.path().join("run"), &card, [flags; 2].map(String::from));
    let new = || Trainee::new(Network::new(&card, &device()), &settings(&[]));
    let epoch = |trainee: &mut Trainee<Network>| {
        (0..3).for_each(|_| trainee.step(None, vec![batch(&[1, 2, 3], 32)], 0.05).unwrap());
        trainee.take_loss().unwrap()
    };
    let (mut first, mut resumed) = (new(), checkpoints("--lr 1"));
    let early = epoch(&mut first);
    checkpoints("--lr 1").save(&first, Score { epoch: 1, top_1: 0.6 }).unwrap();
    let best = weights(&first.model);
    let mut second = resumed.restore(new(), 1).unwrap();
    let later = epoch(&mut first);
    assert!(epoch(&mut second) == later && later < early);
    assert_says(resumed.restore(new(), 2).err().unwrap(), &["run/2/model.bpk", "without --resume"]);
    assert_says(checkpoints("--lr 2").restore(new(), 1).err().unwrap(), &["Give --lr 1"]);

    resumed.save(&second, Score { epoch: 2, top_1: 0.5 }).unwrap();
    let path = dir.path().join("model.bpk");
    assert_eq!(resumed.keep_best(&path).unwrap(), Some(Score { epoch: 1, top_1: 0.6 }));
    assert_eq!(weights(&ModelFile::read(&path).unwrap().load(new().model).unwrap()), best);
}

#[test]
fn the_loop_trains_saves_the_model_and_clears_its_checkpoints() {
    let results = tempfile::tempdir().unwrap();
    train(results.path(), &["--max-epochs=2", "--sweep", "--batch-sizes=2,3"]).unwrap();
    assert_eq!(column(&table(&results, "epochs"), "steps"), ["5", "5", "4", "4"]);
    assert_eq!(
        ModelFile::read(&results.path().join("job/model-2.bpk")).unwrap().card,
        Some(card())
    );
    assert!(!results.path().join("job/checkpoints-2").exists());
}

#[test]
fn a_checkpoint_that_cannot_be_written_is_named_and_the_run_can_be_resumed() {
    let results = tempfile::tempdir().unwrap();
    let obstacle = results.path().join("job/checkpoints-1/3/optimizer.bpk");
    fs::create_dir_all(&obstacle).unwrap();
    let flags = ["--max-epochs=4", "--batch-size=5", "--resume"];
    assert_says(
        train(results.path(), &flags[..2]).unwrap_err(),
        &[obstacle.to_str().unwrap(), "--resume"],
    );
    fs::remove_dir(&obstacle).unwrap();
    train(results.path(), &flags).unwrap();
    assert_eq!(column(&table(&results, "runs"), "outcome"), ["completed"]);
    assert_eq!(column(&table(&results, "epochs"), "epoch"), ["1", "2", "3", "4"]);
}

#[test]
fn a_resume_with_other_settings_is_refused_with_flags_that_work_as_typed() {
    let results = tempfile::tempdir().unwrap();
    let obstacle = results.path().join("job/checkpoints-1/2/optimizer.bpk");
    fs::create_dir_all(&obstacle).unwrap();
    train(results.path(), &["--max-epochs=2", "--batch-size=5"]).unwrap_err();
    fs::remove_dir(&obstacle).unwrap();
    let resume =
        |flags: &[&str]| train(results.path(), &[&["--max-epochs=2", "--resume"], flags].concat());
    let refusal = resume(&["--batch-size=5", "--lr=0.3"]).unwrap_err().to_string();
    let hint = refusal.split("Give ").nth(1).and_then(|rest| rest.split(". ").next()).unwrap();
    resume(&hint.split(' ').collect::<Vec<_>>()).unwrap();
    assert_eq!(column(&table(&results, "epochs"), "epoch"), ["1", "2"]);
}

#[test]
fn the_schedule_of_the_rate_ends_where_a_bound_on_the_steps_ends_the_run() {
    let [by_steps, by_epochs] = ["--max-steps=4", "--max-epochs=2"].map(|bound| {
        let results = tempfile::tempdir().unwrap();
        train(results.path(), &["--batch-size=5", bound]).unwrap();
        let logs = table(&results, "logs");
        let rates = logs.iter().filter(|row| row.text("name") == "learning_rate");
        rates.map(|row| row.text("value").to_owned()).collect::<Vec<_>>()
    });
    assert_eq!((by_steps.len(), by_steps), (2, by_epochs));
}

#[test]
fn the_micro_batch_size_is_tuned_with_group_normalisation_and_kept_with_batch_normalisation() {
    let trained = |architecture| {
        let results = tempfile::tempdir().unwrap();
        let flags = ["--batch-size=2", "--micro-batch-size=1", "--max-epochs=12"];
        train_as(&ModelCard { architecture, ..card() }, results.path(), &flags).unwrap();
        let windows = column(&table(&results, "windows"), "micro_batch_size");
        (
            windows.iter().any(|size| size != "1"),
            table(&results, "runs")[0].text("warnings").contains("micro_batch_kept"),
        )
    };
    assert_eq!(trained(Architecture::Resnet8gn), (true, false));
    assert_eq!(trained(Architecture::Resnet8), (false, true));
}

#[test]
fn a_restored_trainee_has_the_loss_scale_that_it_was_saved_with() {
    let (dir, card) = (tempfile::tempdir().unwrap(), card());
    let mut checkpoints = Checkpoints::new(dir.path().into(), &card, Default::default());
    let new = || Trainee::new(Network::new(&card, &device()), &settings(&["--precision=f16"]));
    let mut saved = new();
    saved.loss_scale = Some(LossScale::at(17.5, &device()));
    checkpoints.save(&saved, Score { epoch: 1, top_1: 0.5 }).unwrap();
    let scale = checkpoints.restore(new(), 1).unwrap().loss_scale.unwrap();
    assert_eq!(scale.0.into_scalar::<f32>(), 17.5);
}

#[test]
fn a_quicknet_is_whitened_by_the_data_and_its_stem_is_never_trained() {
    let card = ModelCard { architecture: Architecture::Quicknet, ..card() };
    let Network::QuickNet(fresh) = Network::new(&card, &device()) else { panic!() };
    let noise = batch(&[0; 8], 32).images;
    let images = noise.clone() + noise.roll(&[1], &[3]);
    let model = Network::QuickNet(fresh.whiten(images.clone()).unwrap());
    let stem = weights(&model)[..24 * 12].to_vec();
    let filters = Tensor::<4>::from_data(TensorData::new(stem.clone(), [24, 3, 2, 2]), &device());
    let options = burn::tensor::ops::ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
    let outputs = burn::tensor::module::conv2d(images, filters, None, options);
    let rows = outputs.swap_dims(0, 1).flatten::<2>(1, 3).narrow(0, 0, 12);
    let products = rows.clone().matmul(rows.clone().transpose()) / rows.dims()[1] as f64;
    assert!((products - Tensor::eye(12, &device())).abs().max().into_scalar::<f32>() < 0.02);

    let dir = tempfile::tempdir().unwrap();
    let mut checkpoints = Checkpoints::new(dir.path().into(), &card, Default::default());
    checkpoints.save(&Trainee::new(model, &settings(&[])), Score { epoch: 1, top_1: 0.5 }).unwrap();
    let new = Trainee::new(Network::new(&card, &device()), &settings(&[]));
    let mut trainee = checkpoints.restore(new, 1).unwrap();
    let mut epoch = || {
        (0..4).for_each(|_| trainee.step(None, vec![batch(&[1, 2, 3], 32); 2], 0.05).unwrap());
        trainee.take_loss().unwrap()
    };
    assert!(0.8 * epoch() > epoch());
    assert_eq!(weights(&trainee.model)[..stem.len()], stem);
}
