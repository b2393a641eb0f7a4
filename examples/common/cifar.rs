//! CIFAR-10 and CIFAR-100, in the official binary layout.

use std::io::Read;
use std::path::{Path, PathBuf};

use burn::prelude::*;
use leanburn::{BoxError, Stages};
use rand::{RngExt, SeedableRng};

use super::images::{self, Batch, HostBatch, Key, Normalisation, Random, Sample};

pub const SIDE: usize = 32;
const PLANE: usize = SIDE * SIDE;
/// The random crop is taken from the image with this many black pixels around it.
const PADDING: i32 = 4;
/// The official files are up to 154 MB.
const MOST_MEGABYTES: u64 = 1024;

pub struct Layout {
    pub name: &'static str,
    pub folder: &'static str,
    pub classes: usize,
    training_files: &'static [&'static str],
    test_file: &'static str,
    /// The number of classes for each label byte before an image. The last is the one used.
    labels: &'static [usize],
    normalisation: Normalisation,
}

pub const CIFAR_10: Layout = Layout {
    name: "cifar10",
    folder: "cifar-10-batches-bin",
    classes: 10,
    training_files: &[
        "data_batch_1.bin",
        "data_batch_2.bin",
        "data_batch_3.bin",
        "data_batch_4.bin",
        "data_batch_5.bin",
    ],
    test_file: "test_batch.bin",
    labels: &[10],
    normalisation: [(0.4914, 0.2470), (0.4822, 0.2435), (0.4465, 0.2616)],
};

pub const CIFAR_100: Layout = Layout {
    name: "cifar100",
    folder: "cifar-100-binary",
    classes: 100,
    training_files: &["train.bin"],
    test_file: "test.bin",
    labels: &[20, 100],
    normalisation: [(0.5071, 0.2673), (0.4865, 0.2564), (0.4409, 0.2762)],
};

/// One split, held in memory as it is stored.
pub struct Cifar {
    pub layout: &'static Layout,
    records: Vec<u8>,
    device: Device,
}

/// The training and test splits in `dir`, or in the folder that the archive makes there.
pub fn open(dir: &Path, device: &Device) -> Result<(Cifar, Cifar), BoxError> {
    let (layout, dir) = find(dir)?;
    let split = |files: &[&str], device: Device| {
        let files: Vec<(PathBuf, Vec<u8>)> = files
            .iter()
            .map(|file| dir.join(file))
            .map(|path| Ok((path.clone(), read(&path, layout)?)))
            .collect::<Result<_, BoxError>>()?;
        let longest = files.iter().map(|(_, records)| records.len()).max();
        if let Some((path, _)) = files.iter().find(|(_, records)| Some(records.len()) != longest) {
            return Err(format!(
                "{} is shorter than the other batches, so it is cut off. Unpack it again.",
                path.display()
            )
            .into());
        }
        Ok::<_, BoxError>(Cifar {
            layout,
            records: files.into_iter().flat_map(|(_, records)| records).collect(),
            device,
        })
    };
    Ok((
        split(layout.training_files, device.clone())?,
        split(&[layout.test_file], device.clone().inner())?,
    ))
}

fn find(dir: &Path) -> Result<(&'static Layout, PathBuf), BoxError> {
    let holds = |layout: &Layout, dir: &Path| {
        layout.training_files.iter().chain([&layout.test_file]).any(|file| dir.join(file).exists())
    };
    let place = |layout: &'static Layout| {
        Some((
            layout,
            [dir.to_owned(), dir.join(layout.folder)].into_iter().find(|dir| holds(layout, dir))?,
        ))
    };
    match (place(&CIFAR_10), place(&CIFAR_100)) {
        (Some(found), None) | (None, Some(found)) => Ok(found),
        (Some(_), Some(_)) => Err(format!("{} holds both CIFAR-10 and CIFAR-100. Give the folder of one.", dir.display()).into()),
        (None, None) => Err(format!(
            "{} holds neither data_batch_1.bin (CIFAR-10) nor train.bin (CIFAR-100). Give the folder of \
             the binary version, not the Python one.",
            dir.display()
        )
        .into()),
    }
}

fn read(path: &Path, layout: &Layout) -> Result<Vec<u8>, BoxError> {
    let fault = |cause: String| {
        format!("{} {cause}. Unpack it again from the official archive.", path.display())
    };
    let unreadable = |error| fault(format!("cannot be read: {error}"));
    let (file, most) = (std::fs::File::open(path).map_err(unreadable)?, MOST_MEGABYTES << 20);
    if file.metadata().map_err(unreadable)?.len() > most {
        return Err(fault(format!("is over {MOST_MEGABYTES} MB")).into());
    }
    let mut records = Vec::new();
    file.take(most).read_to_end(&mut records).map_err(unreadable)?;
    let length = layout.record_length();
    if records.is_empty() || records.len() % length != 0 {
        return Err(fault(format!(
            "is cut off: its {} bytes are not whole images of {length}",
            records.len()
        ))
        .into());
    }
    for (index, record) in records.chunks_exact(length).enumerate() {
        if let Some((label, classes)) = record
            .iter()
            .zip(layout.labels)
            .find(|&(&label, &classes)| usize::from(label) >= classes)
        {
            return Err(fault(format!(
                "has the label {label} at image {index}, where there are {classes} classes"
            ))
            .into());
        }
    }
    Ok(records)
}

impl Layout {
    fn record_length(&self) -> usize {
        self.labels.len() + 3 * PLANE
    }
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
        Ok(images::collate(&samples, SIDE, self.layout.normalisation))
    }

    fn upload(&self, batch: HostBatch) -> Result<Batch, BoxError> {
        Ok(images::upload(batch, &self.device))
    }
}
