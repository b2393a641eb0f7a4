//! A model's file: burn's own format, with the model's card and its score as metadata.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use burn::prelude::*;
use burn::store::{ModuleRecord, RecordError};
use burn_pack::{Reader, Writer};
use leanburn::BoxError;
use serde::{Deserialize, Serialize};

use super::torch_weights;
use crate::networks::network::{ModelCard, Network};

const CARD: &str = "card";
const SCORE: &str = "score";
const MOST_MEGABYTES: u64 = 4096;
const LARGEST_IMAGE: usize = 1024;

/// How a model did on the validation images when it was saved.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score {
    pub epoch: usize,
    pub top_1: f64,
}

pub struct ModelFile {
    path: PathBuf,
    /// A file from elsewhere, or from leanburn 0.1, has neither.
    pub card: Option<ModelCard>,
    pub score: Option<Score>,
    tensors: Vec<burn_pack::Tensor>,
}

/// Replaces the file in one step.
pub fn save(path: &Path, model: &Network, card: &ModelCard, score: Score) -> Result<(), BoxError> {
    let write = || {
        let writer = Writer::new(tensors_of(model)?)
            .with_metadata(CARD, &serde_json::to_string(card)?)
            .with_metadata(SCORE, &serde_json::to_string(&score)?);
        Ok(writer.write_to_file(path)?)
    };
    write().map_err(|error: BoxError| unwritable(path, error))
}

pub(crate) fn unwritable(path: &Path, error: impl std::fmt::Display) -> BoxError {
    let remedy = "Free some space or mend the permissions, and carry on with --resume";
    format!("cannot write {}: {error}. {remedy}.", path.display()).into()
}

impl ModelFile {
    /// Reads a model file, or a ResNet of torchvision or timm as `.safetensors`, `.pth`, `.pt` or `.bin`.
    pub fn read(path: &Path) -> Result<ModelFile, BoxError> {
        let read = || {
            let metadata = std::fs::metadata(path)?;
            if !metadata.is_file() || metadata.len() > MOST_MEGABYTES << 20 {
                return Err(format!("it is not a file of up to {MOST_MEGABYTES} MB").into());
            }
            let bare =
                |tensors| ModelFile { path: path.to_owned(), card: None, score: None, tensors };
            if let Some(tensors) = torch_weights::resnet(path) {
                return Ok(bare(tensors?));
            }
            let reader = Reader::from_file_exact(path)?;
            let text = |key| reader.metadata().get(key);
            let card: Option<ModelCard> =
                text(CARD).map(|text| serde_json::from_str(text)).transpose()?;
            let score = text(SCORE).map(|text| serde_json::from_str(text)).transpose()?;
            let is_sane = |card: &ModelCard| {
                (1..=LARGEST_IMAGE).contains(&card.image_size) && !card.classes.is_empty()
            };
            if !card.as_ref().is_none_or(is_sane) {
                return Err("its card is damaged".into());
            }
            Ok(ModelFile { card, score, ..bare(reader.into_tensors()?) })
        };
        read().map_err(|error: BoxError| {
            let remedy =
                "Give a .bpk file that a trainer saved, or a ResNet's .safetensors or .pth";
            format!("cannot read the model {}: {error}. {remedy}.", path.display()).into()
        })
    }

    /// The number of its outputs.
    pub fn classes(&self) -> Option<usize> {
        self.tensors
            .iter()
            .find(|tensor| tensor.name == "classifier.bias")
            .map(|bias| bias.shape.num_elements())
    }

    /// Puts all of its weights into `model`.
    pub fn load(&self, model: Network) -> Result<Network, BoxError> {
        self.load_except(model, &[])
    }

    /// A network to train on from these weights. Returns the layers that start afresh, too: the
    /// classifier if the classes differ, and the stem if it is for images of another size.
    pub fn start(
        &self,
        card: &ModelCard,
        device: &Device,
    ) -> Result<(Network, Vec<&'static str>), BoxError> {
        let model = Network::new(card, device);
        let shapes: BTreeMap<_, _> =
            tensors_of(&model)?.into_iter().map(|own| (own.name, own.shape)).collect();
        let has_other_classes = self.card.as_ref().is_some_and(|own| own.classes != card.classes);
        let is_fresh = |layer: &&str| {
            let mut tensors = self.tensors.iter().filter(|tensor| tensor.name.starts_with(layer));
            (*layer == "classifier" && has_other_classes)
                || tensors.any(|tensor| shapes.get(&tensor.name) != Some(&tensor.shape))
        };
        let fresh: Vec<&str> = ["stem", "classifier"].into_iter().filter(is_fresh).collect();
        Ok((self.load_except(model, &fresh)?, fresh))
    }

    fn load_except(&self, model: Network, layers: &[&str]) -> Result<Network, BoxError> {
        let is_left =
            |tensor: &burn_pack::Tensor| layers.iter().any(|layer| tensor.name.starts_with(layer));
        let load = || {
            let mut tensors = if layers.is_empty() { Vec::new() } else { tensors_of(&model)? };
            tensors.retain(is_left);
            tensors.extend(self.tensors.iter().filter(|tensor| !is_left(tensor)).cloned());
            let record = ModuleRecord::from_bytes(Writer::new(tensors).into_bytes()?)?
                .cast_to_module_dtype();
            Ok(match model {
                Network::ResNet(network) => Network::ResNet(network.try_load_record(record)?),
                Network::QuickNet(network) => Network::QuickNet(network.try_load_record(record)?),
                Network::ShuffleNet(network) => {
                    Network::ShuffleNet(network.try_load_record(record)?)
                }
            })
        };
        load().map_err(|error| match error {
            RecordError::Io(cause) => {
                format!("cannot read the model {}: {cause}. Copy it again.", self.path.display())
                    .into()
            }
            RecordError::Validation(_) => {
                let is = self
                    .card
                    .as_ref()
                    .map(|card| format!(": it is a {:?}", card.architecture).to_lowercase());
                let (path, is) = (self.path.display(), is.unwrap_or_default());
                format!(
                    "{path} does not fit the network{is}. Give the --model that it was trained as."
                )
                .into()
            }
        })
    }
}

/// Named as in the network inside, so that the file loads into a bare `ResNet` too.
fn tensors_of(model: &Network) -> Result<Vec<burn_pack::Tensor>, RecordError> {
    let record = match model.clone() {
        Network::ResNet(network) => network.into_record(),
        Network::ShuffleNet(network) => network.into_record(),
        Network::QuickNet(network) => network.into_record(),
    };
    Ok(Reader::from_bytes(record.into_bytes()?)?.into_tensors()?)
}
