//! What the CIFAR and ImageNet readers share: the order of an epoch, and batches of RGB images.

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

    /// Of its samples, in pixels.
    fn side(&self) -> usize;

    /// The part of the loading that may wait for a disk.
    fn read(&self, index: usize) -> Result<Vec<u8>, BoxError>;

    /// `None` for an image that is to be skipped.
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
    pub images: TensorData,
    pub labels: TensorData,
}

#[derive(Clone, Debug)]
pub struct Batch {
    /// `[images, channels, side, side]`.
    pub images: Tensor<4>,
    pub labels: Tensor<1, Int>,
}

/// Each channel's mean and standard deviation, for pixels from 0 to 1.
pub type Normalisation = [(f32, f32); 3];

pub fn collate(
    samples: &[Sample],
    side: usize,
    normalisation: Normalisation,
    buffers: &Buffers,
) -> HostBatch {
    let values = buffers.lend(samples.len() * 3 * side * side, |values| {
        for sample in samples {
            let (pixels, _) = sample.pixels.as_chunks::<3>();
            for (channel, (mean, deviation)) in normalisation.into_iter().enumerate() {
                let (scale, shift) = (1.0 / (255.0 * deviation), -mean / deviation);
                values.extend(pixels.iter().map(|pixel| f32::from(pixel[channel]) * scale + shift));
            }
        }
    });
    let labels: Vec<i32> = samples.iter().map(|sample| sample.label as i32).collect();
    HostBatch {
        images: TensorData::from_bytes(values, [samples.len(), 3, side, side], DType::F32),
        labels: TensorData::new(labels, [samples.len()]),
    }
}

/// On a GPU this only queues the copy, on the calling thread's stream.
pub fn upload(batch: HostBatch, device: &Device) -> Batch {
    Batch {
        images: Tensor::from_data(batch.images, device),
        labels: Tensor::from_data(batch.labels, device),
    }
}

pub fn mirror(pixels: &mut [u8], side: usize) {
    pixels.as_chunks_mut::<3>().0.chunks_exact_mut(side).for_each(<[_]>::reverse);
}
