//! CIFAR's images as a pipeline's stages, with a random crop and flip.

use std::path::Path;

use burn::prelude::*;
use leanburn::{BoxError, Stages};
use rand::{RngExt, SeedableRng};

use super::buffers::Buffers;
use super::cifar_files::{self, Layout, PLANE, SIDE};
use super::images::{self, Batch, HostBatch, Key, Random, Sample};

/// The random crop is taken from the image with this many black pixels around it.
const PADDING: i32 = 4;

/// One split, held in memory as it is stored.
pub struct Cifar {
    pub layout: &'static Layout,
    records: Vec<u8>,
    device: Device,
    buffers: Buffers,
}

/// The training and test splits in `dir`, or in the folder that the archive makes there.
pub fn open(dir: &Path, device: &Device) -> Result<(Cifar, Cifar), BoxError> {
    let (layout, [training, test]) = cifar_files::read_splits(dir)?;
    Ok((
        Cifar { layout, records: training, device: device.clone(), buffers: Buffers::default() },
        Cifar {
            layout,
            records: test,
            device: device.clone().inner(),
            buffers: Buffers::default(),
        },
    ))
}

impl Cifar {
    pub fn images(&self) -> usize {
        self.records.len() / self.layout.record_length()
    }
}

impl Stages for Cifar {
    type Key = Key;
    type Raw = Key;
    type Sample = Sample;
    type Collated = HostBatch;
    type Batch = Batch;

    /// It is all in memory already.
    fn read(&self, key: Key) -> Result<Key, BoxError> {
        Ok(key)
    }

    fn decode(&self, key: Key) -> Result<Option<Sample>, BoxError> {
        let record = self
            .records
            .chunks_exact(self.layout.record_length())
            .nth(key.index)
            .ok_or("no such image")?;
        let (labels, planes) = record.split_at(self.layout.labels.len());
        let (down, right, is_mirrored) =
            key.seed.map(Random::seed_from_u64).map_or((0, 0, false), |mut random| {
                (
                    random.random_range(-PADDING..=PADDING),
                    random.random_range(-PADDING..=PADDING),
                    random.random(),
                )
            });
        let moved = |position: usize, by: i32| {
            position.checked_add_signed(by as isize).filter(|&position| position < SIDE)
        };
        let pixel = |place: usize| match moved(place / SIDE, down).zip(moved(place % SIDE, right)) {
            Some((row, column)) => {
                [0, 1, 2].map(|channel| planes[channel * PLANE + row * SIDE + column])
            }
            None => [0; 3],
        };
        let mut pixels: Vec<u8> = (0..PLANE).flat_map(pixel).collect();
        if is_mirrored {
            images::mirror(&mut pixels, SIDE);
        }
        Ok(Some(Sample { pixels, label: labels[labels.len() - 1].into() }))
    }

    fn collate(&self, samples: Vec<Sample>) -> Result<HostBatch, BoxError> {
        Ok(images::collate(&samples, SIDE, self.layout.normalisation, &self.buffers))
    }

    fn upload(&self, batch: HostBatch) -> Result<Batch, BoxError> {
        Ok(images::upload(batch, &self.device))
    }
}
