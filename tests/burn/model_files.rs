use std::fs;

use safetensors::tensor::TensorView;

use super::cifar::cifar_10;
use super::common::assert_says;
use super::*;
use leanburn_vision::data::cifar;
use leanburn_vision::networks::layers::Classifier;
use leanburn_vision::networks::network::Network;
use leanburn_vision::networks::resnet::{RESNET_8, ResNet};
use leanburn_vision::training::inference::Trained;
use leanburn_vision::weights::model_file::{self, ModelFile, Score};

const SCORE: Score = Score { epoch: 1, top_1: 0.5 };

fn logits(model: &impl Classifier) -> Vec<f32> {
    model.valid().logits(batch(&[0], 32).images.without_autodiff()).into_data().iter().collect()
}

fn named(classes: &str) -> ModelCard {
    ModelCard { classes: classes.split(' ').map(String::from).collect(), ..card() }
}

/// A ResNet-8 as PyTorch would save it. Every feature is 1, and only the first counts, for class 3.
fn torch_file() -> Vec<u8> {
    let mut tensors =
        vec![("fc.weight".to_owned(), vec![10, 64], 0.0), ("fc.bias".to_owned(), vec![10], 0.0)];
    let mut layer = |conv: String, norm: String, shape: [usize; 4], bias: f32| {
        tensors.push((format!("{conv}.weight"), shape.to_vec(), 0.0));
        for (field, value) in
            [("weight", 1.0), ("bias", bias), ("running_mean", 0.0), ("running_var", 1.0)]
        {
            tensors.push((format!("{norm}.{field}"), vec![shape[0]], value));
        }
    };
    layer("conv1".into(), "bn1".into(), [16, 3, 3, 3], 0.0);
    for (stage, inputs, outputs) in [(1, 16, 16), (2, 16, 32), (3, 32, 64)] {
        let name = |part: &str| format!("layer{stage}.0.{part}");
        layer(name("conv1"), name("bn1"), [outputs, inputs, 3, 3], 0.0);
        layer(name("conv2"), name("bn2"), [outputs, outputs, 3, 3], 1.0);
        if stage > 1 {
            layer(name("downsample.0"), name("downsample.1"), [outputs, inputs, 1, 1], 0.0);
        }
    }
    let mut values: Vec<Vec<f32>> =
        tensors.iter().map(|(_, shape, value)| vec![*value; shape.iter().product()]).collect();
    values[0][3 * 64] = 5.0;
    let views = tensors.iter().zip(&values).map(|((name, shape, _), values)| {
        (
            name,
            TensorView::new(safetensors::Dtype::F32, shape.clone(), bytemuck::cast_slice(values))
                .unwrap(),
        )
    });
    safetensors::serialize(views, None).unwrap()
}

#[test]
fn a_file_with_a_card_and_one_without_load_into_each_others_networks() {
    let dir = tempfile::tempdir().unwrap();
    let (bare, carded) = (dir.path().join("bare.bpk"), dir.path().join("carded.bpk"));
    let new = || ResNet::new(RESNET_8, Stem::Cifar, 10, &device());
    let first = new();
    let expected = logits(&first);
    first.save_file(&bare).unwrap();
    let second = ModelFile::read(&bare).unwrap().load(Network::ResNet(new())).unwrap();
    model_file::save(&carded, &second, &card(), SCORE).unwrap();
    assert_eq!(
        (logits(&second), logits(&new().try_load_file(&carded).unwrap())),
        (expected.clone(), expected)
    );
}

#[test]
fn pytorchs_weights_load_and_the_model_scores_and_predicts_by_class_name() {
    let (data, names) = (cifar_10(), named("a b c cat e f g h i truck"));
    let path = |name| data.path().join(name);
    fs::write(path("torch.safetensors"), torch_file()).unwrap();
    let (model, fresh) =
        ModelFile::read(&path("torch.safetensors")).unwrap().start(&names, &device()).unwrap();
    assert_eq!((logits(&model)[2..5].to_vec(), fresh), (vec![0.0, 5.0, 0.0], vec![]));

    model_file::save(&path("model.bpk"), &model, &names, SCORE).unwrap();
    let other = ModelCard { architecture: Architecture::Shufflenetv2, ..card() };
    let trained =
        Trained::load(&ModelFile::read(&path("model.bpk")).unwrap(), other, &device()).unwrap();
    image::RgbImage::new(50, 40).save(path("image.png")).unwrap();
    assert_eq!(trained.guesses(&path("image.png")).unwrap()[0].0, "cat");
    assert_says(trained.guesses(&path("model.bpk")).unwrap_err(), &["model.bpk", "JPEG"]);

    // The test images have the labels 3 and 9.
    let top_1 = |names: &str| {
        fs::write(path("batches.meta.txt"), names.replace(' ', "\n")).unwrap();
        let images = Arc::new(cifar::open(data.path()).unwrap().1);
        trained.evaluate(images, Runner::inline()).map(|accuracy| accuracy.top_1)
    };
    assert_eq!(top_1("a b c cat e f g h i truck").unwrap(), 0.5);
    assert_eq!(top_1("cat b c a e f g h i truck").unwrap(), 0.0);
    assert_says(top_1("a b c dog e f g h i truck").unwrap_err(), &["\"dog\""]);
}

#[test]
fn initial_weights_get_a_new_classifier_for_other_classes_and_must_fit_otherwise() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("model.bpk");
    model_file::save(&path, &Network::new(&named("a b"), &device()), &named("a b"), SCORE).unwrap();
    let file = ModelFile::read(&path).unwrap();
    for (classes, fresh) in
        [("a b", vec![]), ("x y", vec!["classifier"]), ("a b c", vec!["classifier"])]
    {
        assert_eq!(file.start(&named(classes), &device()).unwrap().1, fresh);
    }
    let other = ModelCard { architecture: Architecture::Shufflenetv2, ..card() };
    assert_says(file.start(&other, &device()).err().unwrap(), &["model.bpk", "resnet8", "--model"]);
}

#[test]
fn a_model_that_is_missing_cut_off_or_something_else_is_refused_by_name() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("model.bpk");
    let load =
        || ModelFile::read(&path).and_then(|file| file.load(Network::new(&card(), &device())));
    assert_says(load().err().unwrap(), &["model.bpk"]);
    model_file::save(&path, &Network::new(&card(), &device()), &card(), SCORE).unwrap();
    let whole = fs::read(&path).unwrap();
    for bytes in [&whole[..whole.len() / 2], &whole[..20], b"", b"PK\x03\x04 a PyTorch file"] {
        fs::write(&path, bytes).unwrap();
        assert_says(load().err().unwrap(), &["cannot read the model", "model.bpk"]);
    }
}
