//! CIFAR's images, with a random crop and flip.

use std::path::Path;

use leanburn::BoxError;
use rand::{RngExt, SeedableRng};

use super::cifar_files::{self, Layout, PLANE, SIDE};
use super::images::{self, ImageSource, Key, Random, Sample};

/// One split, held in memory as it is stored.
pub struct Cifar {
    pub layout: &'static Layout,
    /// A training image is moved by up to this many pixels each way, over black. It is 4 at first.
    pub shift: u8,
    records: Vec<u8>,
    classes: Vec<String>,
}

/// The training and test splits in `dir`, or in the folder that the archive makes there.
pub fn open(dir: &Path) -> Result<(Cifar, Cifar), BoxError> {
    let (layout, splits) = cifar_files::read_splits(dir)?;
    let classes = cifar_files::read_class_names(dir)?
        .unwrap_or_else(|| images::numbered_classes(layout.classes));
    Ok(splits.map(|records| Cifar { layout, shift: 4, records, classes: classes.clone() }).into())
}

impl ImageSource for Cifar {
    fn images(&self) -> usize {
        self.records.len() / self.layout.record_length()
    }

    fn classes(&self) -> &[String] {
        &self.classes
    }

    fn side(&self) -> usize {
        SIDE
    }

    /// Reads nothing. It is all in memory already.
    fn read(&self, _: usize) -> Result<Vec<u8>, BoxError> {
        Ok(Vec::new())
    }

    fn decode(&self, key: Key, _: Result<Vec<u8>, BoxError>) -> Option<Sample> {
        let record = self.records.chunks_exact(self.layout.record_length()).nth(key.index)?;
        let (labels, planes) = record.split_at(self.layout.labels.len());
        let shift = i32::from(self.shift);
        let (down, right, is_mirrored) =
            key.seed.map(Random::seed_from_u64).map_or((0, 0, false), |mut random| {
                (
                    random.random_range(-shift..=shift),
                    random.random_range(-shift..=shift),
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
        Some(Sample { pixels, label: labels[labels.len() - 1].into() })
    }
}
