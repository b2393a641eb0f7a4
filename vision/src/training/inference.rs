//! Uses a trained model: scores it on a dataset, or names the class of an image.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use burn::prelude::*;
use burn::tensor::activation::softmax;
use leanburn::{BoxError, Pipeline, Runner};

use crate::data::buffers::Buffers;
use crate::data::feed::Feed;
use crate::data::image_file;
use crate::data::images::{self, Batch, ImageSource, Sample, Uploader, validation_keys};
use crate::networks::layers::Classifier;
use crate::networks::network::{ModelCard, Network};
use crate::networks::resnet::Stem;
use crate::program::say;
use crate::weights::model_file::ModelFile;

/// Validation takes the same memory whatever size is being tried.
const VALIDATION_BATCH: usize = 64;
const GUESSES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Accuracy {
    pub top_1: f64,
    pub top_5: f64,
}

impl fmt::Display for Accuracy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "top-1 {:.1}%, top-5 {:.1}%", 100.0 * self.top_1, 100.0 * self.top_5)
    }
}

/// A model that is ready for use.
pub struct Trained {
    pub card: ModelCard,
    model: Network,
    device: Device,
}

impl Trained {
    /// `assumed` describes a file that has no card. Classes that it does not name are numbered.
    pub fn load(
        file: &ModelFile,
        mut assumed: ModelCard,
        device: &Device,
    ) -> Result<Trained, BoxError> {
        if let Some(count) = file.classes().filter(|&count| count != assumed.classes.len()) {
            assumed.classes = images::numbered_classes(count);
        }
        let (card, device) = (file.card.clone().unwrap_or(assumed), device.clone().inner());
        Ok(Trained { model: file.load(Network::new(&card, &device))?, card, device })
    }

    pub fn evaluate(
        &self,
        source: Arc<dyn ImageSource>,
        runner: Runner,
    ) -> Result<Accuracy, BoxError> {
        let (side, own) = (source.side(), self.card.image_size);
        if side != own {
            let cause = format!("the model is for images of {own} pixels, and these have {side}");
            return Err(format!("{cause}. Evaluate it with the trainer that made it.").into());
        }
        let outputs =
            Tensor::<1, Int>::from_data(&self.outputs_for(source.classes())?[..], &self.device);
        let feed = Feed::new(source, self.card.normalisation, std::slice::from_ref(&self.device));
        let relabel =
            |batch: Batch| Batch { labels: outputs.clone().select(0, batch.labels), ..batch };
        let pipeline = Pipeline::new(feed, runner);
        accuracy(&self.model, validation_batches(&pipeline).map(|batch| batch.map(relabel)))
    }

    /// Prints the likeliest classes of each image.
    pub fn predict(&self, paths: &[PathBuf]) -> Result<(), BoxError> {
        for path in paths {
            let guesses = self.guesses(path)?;
            let shown = guesses.iter().take(GUESSES).map(|(class, chance)| {
                format!("{} ({:.1}%)", class.escape_debug(), 100.0 * chance)
            });
            say(format_args!("{}: {}", path.display(), shown.collect::<Vec<_>>().join(", ")));
        }
        Ok(())
    }

    /// Each class with its probability, the likeliest first.
    pub fn guesses(&self, path: &Path) -> Result<Vec<(&str, f32)>, BoxError> {
        let side = self.card.image_size;
        let share = if self.card.stem == Stem::ImageNet { image_file::CENTRE } else { 1.0 };
        let pixels = image_file::read(path)
            .and_then(|bytes| image_file::decode(&bytes, true))
            .and_then(|image| image_file::resize(&image, image_file::centre(&image, share), side))
            .map_err(|error| {
                format!("cannot read the image {}: {error}. Give a JPEG or a PNG.", path.display())
            })?;
        let sample = [Sample { pixels, label: 0 }];
        let batch = Uploader::new(self.card.normalisation, side, &self.device)
            .upload(images::collate(&sample, side, &Buffers::default()));
        let chances = softmax(self.model.logits(batch.images), 1).try_into_data()?;
        let mut guesses: Vec<_> =
            self.card.classes.iter().map(String::as_str).zip(chances.iter::<f32>()).collect();
        guesses.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(guesses)
    }

    /// The model's output for each of a dataset's classes: by name, or by place where one has none.
    fn outputs_for(&self, classes: &[String]) -> Result<Vec<i32>, BoxError> {
        let (own, numbered) = (&self.card.classes[..], images::numbered_classes(classes.len()));
        let is_by_place = own.len() == classes.len() && (own == numbered) != (classes == numbered);
        let output = |(place, class): (usize, &String)| {
            let found = if is_by_place || own == classes {
                Some(place)
            } else {
                own.iter().position(|name| name == class)
            };
            found.map(|output| output as i32).ok_or_else(|| {
                format!("the model does not know the class {class:?}. Give the --data that it was trained on.").into()
            })
        };
        classes.iter().enumerate().map(output).collect()
    }
}

pub(crate) fn validation_batches(
    pipeline: &Pipeline<Feed>,
) -> impl Iterator<Item = Result<Batch, BoxError>> {
    let batches =
        pipeline.batches(validation_keys(pipeline.stages().source.images()), VALIDATION_BATCH);
    batches.map(|shares| shares?.pop().ok_or_else(|| "the batch is empty".into()))
}

pub fn accuracy(
    model: &impl Classifier,
    batches: impl Iterator<Item = Result<Batch, BoxError>>,
) -> Result<Accuracy, BoxError> {
    let (mut images, mut first, mut in_five) = (0.0, 0.0, 0.0);
    for batch in batches {
        let batch = batch?;
        let logits = model.logits(batch.images);
        let of_label =
            logits.clone().gather(1, batch.labels.unsqueeze_dim(1)).expand(logits.shape());
        // The label's rank. A tie or a NaN counts against it.
        let ranks = logits.lower(of_label).bool_not().int().sum_dim(1);
        for rank in ranks.try_into_data()?.iter::<i32>() {
            images += 1.0;
            first += f64::from(rank <= 1);
            in_five += f64::from(rank <= 5);
        }
    }
    if images == 0.0 {
        Err("no validation image could be read".into())
    } else {
        Ok(Accuracy { top_1: first / images, top_5: in_five / images })
    }
}
