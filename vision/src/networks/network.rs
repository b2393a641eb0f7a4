//! The networks of the CIFAR and ImageNet examples, and what one must know to use a trained one.

use burn::prelude::*;
use serde::{Deserialize, Serialize};

use super::layers::Classifier;
use super::quicknet::{NARROW, QuickNet, WIDE};
use super::resnet::{RESNET_8, RESNET_18, RESNET_50, ResNet, Stem};
use super::shufflenet::ShuffleNet;
use crate::data::images::Normalisation;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    Resnet8,
    Resnet18,
    Resnet50,
    Shufflenetv2,
    Resnet8gn,
    Resnet18gn,
    Resnet50gn,
    Quicknet,
    Quicknetwide,
}

/// What a model is and takes, which is saved with the weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelCard {
    pub architecture: Architecture,
    pub stem: Stem,
    /// The side of the images that it sees, in pixels.
    pub image_size: usize,
    pub normalisation: Normalisation,
    /// The name of each output.
    pub classes: Vec<String>,
}

#[derive(Module, Debug)]
#[allow(clippy::large_enum_variant)]
pub enum Network {
    ResNet(ResNet),
    ShuffleNet(ShuffleNet),
    QuickNet(QuickNet),
}

impl Network {
    /// The card's network with random weights.
    pub fn new(card: &ModelCard, device: &Device) -> Network {
        let resnet =
            |plan| Network::ResNet(ResNet::new(plan, card.stem, card.classes.len(), device));
        let quicknet =
            |widths| Network::QuickNet(QuickNet::new(widths, card.classes.len(), device));
        match card.architecture {
            Architecture::Quicknet => quicknet(NARROW),
            Architecture::Quicknetwide => quicknet(WIDE),
            Architecture::Resnet8 => resnet(RESNET_8),
            Architecture::Resnet18 => resnet(RESNET_18),
            Architecture::Resnet50 => resnet(RESNET_50),
            Architecture::Resnet8gn => resnet(RESNET_8.with_group_norm()),
            Architecture::Resnet18gn => resnet(RESNET_18.with_group_norm()),
            Architecture::Resnet50gn => resnet(RESNET_50.with_group_norm()),
            Architecture::Shufflenetv2 => {
                Network::ShuffleNet(ShuffleNet::new(card.classes.len(), device))
            }
        }
    }
}

impl Classifier for Network {
    fn logits(&self, images: Tensor<4>) -> Tensor<2> {
        match self {
            Network::ResNet(network) => network.logits(images),
            Network::ShuffleNet(network) => network.logits(images),
            Network::QuickNet(network) => network.logits(images),
        }
    }
}
