//! The Fashion-MNIST subset in `datasets/`, built into the program so that it runs from anywhere.

use std::io::Read;
use std::sync::Arc;

use burn::data::dataloader::batcher::Batcher;
use burn::data::dataloader::{DataLoader, DataLoaderBuilder};
use burn::data::dataset::InMemDataset;
use burn::prelude::*;
use flate2::read::GzDecoder;

pub const SIDE: usize = 28;
pub const CLASSES: usize = 10;
const IMAGE_HEADER_BYTES: usize = 16;
const LABEL_HEADER_BYTES: usize = 8;

macro_rules! packed {
    ($name:literal) => {
        include_bytes!(concat!("../../datasets/fashion-mnist/", $name, "-ubyte.gz"))
    };
}

#[derive(Clone, Debug)]
pub struct Image {
    pixels: Vec<u8>,
    label: u8,
}

#[derive(Clone, Debug)]
pub struct Batch {
    /// `[images, 1, SIDE, SIDE]`, from -1 to 1.
    pub images: Tensor<4>,
    pub labels: Tensor<1, Int>,
}

pub fn training_images() -> std::io::Result<Vec<Image>> {
    unpack(packed!("train-images-idx3"), packed!("train-labels-idx1"))
}

pub fn test_images() -> std::io::Result<Vec<Image>> {
    unpack(packed!("t10k-images-idx3"), packed!("t10k-labels-idx1"))
}

pub fn loader(
    images: &[Image],
    batch_size: usize,
    seed: u64,
    device: &Device,
) -> Arc<dyn DataLoader<Batch>> {
    DataLoaderBuilder::new(Collate)
        .batch_size(batch_size)
        .shuffle(seed)
        .set_device(device.clone())
        .build(InMemDataset::new(images.to_vec()))
}

fn unpack(images: &[u8], labels: &[u8]) -> std::io::Result<Vec<Image>> {
    let inflate = |packed: &[u8], header: usize| {
        let mut bytes = Vec::new();
        GzDecoder::new(packed).read_to_end(&mut bytes).map(|_| bytes.split_off(header))
    };
    let (images, labels) =
        (inflate(images, IMAGE_HEADER_BYTES)?, inflate(labels, LABEL_HEADER_BYTES)?);
    let pairs = images.chunks_exact(SIDE * SIDE).zip(labels);
    Ok(pairs.map(|(pixels, label)| Image { pixels: pixels.to_vec(), label }).collect())
}

pub struct Collate;

impl Batcher<Image, Batch> for Collate {
    fn batch(&self, images: Vec<Image>, device: &Device) -> Batch {
        let pixels = images.iter().flat_map(|image| &image.pixels);
        let scaled: Vec<f32> = pixels.map(|&pixel| f32::from(pixel) / 127.5 - 1.0).collect();
        let labels: Vec<i32> = images.iter().map(|image| image.label.into()).collect();
        Batch {
            images: Tensor::from_data(
                TensorData::new(scaled, [images.len(), 1, SIDE, SIDE]),
                device,
            ),
            labels: Tensor::from_data(TensorData::new(labels, [images.len()]), device),
        }
    }
}
