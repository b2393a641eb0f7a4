//! What the CIFAR and ImageNet readers share: the order of an epoch, and batches of RGB images.

use std::ops::Range;

use burn::prelude::*;
use burn::tensor::DType;
use leanburn::BoxError;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::buffers::Buffers;

pub type Random = Xoshiro256PlusPlus;

/// One split of a dataset.
pub trait ImageSource: Send + Sync {
    fn images(&self) -> usize;

    fn classes(&self) -> &[String];

    /// The side of its square samples, in pixels.
    fn side(&self) -> usize;

    /// The part of the loading that may wait for a disk.
    fn read(&self, index: usize) -> Result<Vec<u8>, BoxError>;

    /// Decodes and augments one image. `None` for an image that is to be skipped.
    fn decode(&self, key: Key, bytes: Result<Vec<u8>, BoxError>) -> Option<Sample>;
}

/// Names for classes that have none.
pub fn numbered_classes(count: usize) -> Vec<String> {
    (0..count).map(|class| format!("class {class}")).collect()
}

/// Which image to load, and the seed of its augmentation. With no seed it is for validation.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub index: usize,
    pub seed: Option<u64>,
}

/// A shuffle that depends on the seed and the epoch alone, so that a resumed run repeats it.
pub fn training_keys(images: usize, seed: u64, epoch: usize) -> impl ExactSizeIterator<Item = Key> {
    let mut random = Random::seed_from_u64(seed ^ ((epoch as u64) << 32));
    let mut order: Vec<usize> = (0..images).collect();
    order.shuffle(&mut random);
    order.into_iter().map(move |index| Key { index, seed: Some(random.next_u64()) })
}

pub fn validation_keys(images: usize) -> impl ExactSizeIterator<Item = Key> {
    (0..images).map(|index| Key { index, seed: None })
}

/// A square image, as rows of RGB bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub pixels: Vec<u8>,
    pub label: usize,
}

pub struct HostBatch {
    /// `[images, side, side * 3]`, in bytes.
    pub pixels: TensorData,
    pub labels: TensorData,
}

#[derive(Clone, Debug)]
pub struct Batch {
    /// `[images, channels, side, side]`.
    pub images: Tensor<4>,
    pub labels: Tensor<1, Int>,
}

impl Batch {
    /// The batch of some of its images. A slice is a copy, so the whole is not sliced.
    pub fn part(&self, images: Range<usize>) -> Batch {
        if images.len() == self.labels.dims()[0] {
            return self.clone();
        }
        Batch {
            images: self.images.clone().narrow(0, images.start, images.len()),
            labels: self.labels.clone().narrow(0, images.start, images.len()),
        }
    }
}

/// Each channel's mean and standard deviation, for pixels from 0 to 1.
pub type Normalisation = [(f32, f32); 3];

pub(crate) fn collate(samples: &[Sample], side: usize, buffers: &Buffers) -> HostBatch {
    let pixels = buffers.lend(samples.len() * side * side * 3, |pixels| {
        samples.iter().for_each(|sample| pixels.extend_from_slice(&sample.pixels));
    });
    let labels: Vec<i32> = samples.iter().map(|sample| sample.label as i32).collect();
    HostBatch {
        pixels: TensorData::from_bytes(pixels, [samples.len(), side, side * 3], DType::U8),
        labels: TensorData::new(labels, [samples.len()]),
    }
}

/// Takes batches of bytes to one device, and normalises them there.
pub(crate) struct Uploader {
    device: Device,
    /// For a whole row of pixels, so that the arithmetic runs along contiguous memory.
    scale: Tensor<3>,
    shift: Tensor<3>,
}

impl Uploader {
    pub fn new(normalisation: Normalisation, side: usize, device: &Device) -> Uploader {
        let row = |of_channel: fn((f32, f32)) -> f32| {
            let values = normalisation.map(of_channel).repeat(side);
            Tensor::from_data(TensorData::new(values, [1, 1, side * 3]), device)
        };
        Uploader {
            device: device.clone(),
            scale: row(|(_, deviation)| 1.0 / (255.0 * deviation)),
            shift: row(|(mean, deviation)| -mean / deviation),
        }
    }

    /// On a GPU this only queues the work, on the calling thread's stream. The images stay channels-last in memory,
    /// which is how burn's convolutions want them there.
    pub fn upload(&self, batch: HostBatch) -> Batch {
        let pixels = Tensor::<3, Int>::from_data(batch.pixels, (&self.device, DType::U8));
        let [images, side, _] = pixels.dims();
        let rows = pixels.float() * self.scale.clone() + self.shift.clone();
        Batch {
            images: rows.reshape([images, side, side, 3]).permute([0, 3, 1, 2]),
            labels: Tensor::from_data(batch.labels, &self.device),
        }
    }
}

pub(crate) fn mirror(pixels: &mut [u8], side: usize) {
    pixels.as_chunks_mut::<3>().0.chunks_exact_mut(side).for_each(<[_]>::reverse);
}
