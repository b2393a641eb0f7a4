//! Images in the ImageNet layout, `train/CLASS/*` and `val/CLASS/*`, read as they are needed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use burn::prelude::*;
use fast_image_resize::images::{Image, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};
use image::{DynamicImage, ImageDecoder, ImageReader, RgbImage};
use leanburn::{BoxError, Stages};
use rand::{RngExt, SeedableRng};

use super::buffers::Buffers;
use super::images::{self, Batch, HostBatch, Key, Normalisation, Random, Sample};

const MOST_MEGAPIXELS: u64 = 100;
const MOST_MEGABYTES: u64 = 256;
const EXTENSIONS: [&str; 3] = ["jpeg", "jpg", "png"];
const NORMALISATION: Normalisation = [(0.485, 0.229), (0.456, 0.224), (0.406, 0.225)];
/// The centre crop's share of the short side.
const CENTRE: f64 = 0.875;

/// One split.
pub struct ImageFolder {
    pub classes: Vec<String>,
    /// Each with its class.
    files: Vec<(PathBuf, usize)>,
    side: usize,
    device: Device,
    buffers: Buffers,
    skipped: Mutex<BTreeSet<usize>>,
}

/// The training and validation splits, as images of `side` by `side` pixels.
pub fn open(
    dir: &Path,
    side: usize,
    device: &Device,
) -> Result<(ImageFolder, ImageFolder), BoxError> {
    let training = ImageFolder::list(&dir.join("train"), side, device.clone())?;
    let validation = ImageFolder::list(&dir.join("val"), side, device.clone().inner())?;
    for (has, name, lacks, other) in
        [(&training, "train", &validation, "val"), (&validation, "val", &training, "train")]
    {
        if let Some(class) =
            has.classes.iter().find(|class| lacks.classes.binary_search(class).is_err())
        {
            let (path, twin) = (dir.join(name).join(class), dir.join(other).join(class));
            return Err(format!(
                "the class {path:?} has no images in {twin:?}. Give both splits the same classes."
            )
            .into());
        }
    }
    Ok((training, validation))
}

/// The entries that are not hidden, in an order that is the same on every file system.
fn entries(dir: &Path) -> Result<Vec<PathBuf>, BoxError> {
    let listed = fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>());
    let mut paths = listed.map_err(|error| {
        format!("cannot list {dir:?}: {error}. --data needs train/CLASS/* and val/CLASS/*.")
    })?;
    paths.retain(|path| {
        path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
    });
    paths.sort();
    Ok(paths)
}

impl ImageFolder {
    pub fn list(dir: &Path, side: usize, device: Device) -> Result<ImageFolder, BoxError> {
        let is_image = |path: &PathBuf| {
            path.extension().is_some_and(|extension| {
                EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
            })
        };
        let (mut classes, mut files) = (Vec::new(), Vec::new());
        for folder in entries(dir)?.into_iter().filter(|path| path.is_dir()) {
            let before = files.len();
            files.extend(
                entries(&folder)?.into_iter().filter(is_image).map(|path| (path, classes.len())),
            );
            // A folder with no images, such as __MACOSX, is no class.
            if files.len() > before {
                classes.push(folder.file_name().unwrap_or_default().to_string_lossy().into_owned());
            }
        }
        if files.is_empty() {
            return Err(format!(
                "{dir:?} has no JPEG or PNG files in class folders. Put each image in a folder \
                 named for its class."
            )
            .into());
        }
        Ok(ImageFolder {
            classes,
            files,
            side,
            device,
            buffers: Buffers::default(),
            skipped: Mutex::default(),
        })
    }

    pub fn images(&self) -> usize {
        self.files.len()
    }

    /// How many images have been found unreadable so far.
    pub fn skipped(&self) -> usize {
        self.skipped.lock().unwrap_or_else(PoisonError::into_inner).len()
    }

    fn sample(&self, key: Key, bytes: &[u8]) -> Result<Sample, BoxError> {
        let image = decode(bytes)?;
        let (width, height) = (f64::from(image.width()), f64::from(image.height()));
        let mut random = key.seed.map(Random::seed_from_u64);
        let crop = random.as_mut().and_then(|random| random_crop(width, height, random));
        let [left, top, wide, high] = crop.unwrap_or_else(|| {
            let side = width.min(height) * if key.seed.is_some() { 1.0 } else { CENTRE };
            [(width - side) / 2.0, (height - side) / 2.0, side, side]
        });
        let source = ImageRef::new(image.width(), image.height(), &image, PixelType::U8x3)?;
        let mut resized = Image::new(self.side as u32, self.side as u32, PixelType::U8x3);
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
        Resizer::new().resize(&source, &mut resized, &options.crop(left, top, wide, high))?;
        let mut pixels = resized.into_vec();
        if random.is_some_and(|mut random| random.random()) {
            images::mirror(&mut pixels, self.side);
        }
        Ok(Sample { pixels, label: self.files[key.index].1 })
    }
}

/// The format is told from the bytes, since ImageNet has a PNG named `.JPEG`.
fn decode(bytes: &[u8]) -> Result<RgbImage, BoxError> {
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    reader.no_limits();
    let decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MOST_MEGAPIXELS * 1_000_000 {
        return Err(format!(
            "its {width} by {height} pixels are over the limit of {MOST_MEGAPIXELS} million"
        )
        .into());
    }
    if is_cut_off_jpeg(bytes) {
        return Err("it is cut off".into());
    }
    Ok(DynamicImage::from_decoder(decoder)?.into_rgb8())
}

/// The decoder would fill what is missing with grey.
fn is_cut_off_jpeg(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    let Some(mut rest) = bytes.strip_prefix(&[0xff, 0xd8]) else { return false };
    // The header may hold a thumbnail, with an end of its own.
    while let [0xff, marker @ 0xc0..=0xfe, high, low, ..] = *rest
        && marker != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.array_windows().rev().any(|pair| *pair == END_OF_IMAGE)
}

/// From 8% to all of the area, with sides from 3:4 to 4:3. `None` for a very long image.
fn random_crop(width: f64, height: f64, random: &mut Random) -> Option<[f64; 4]> {
    (0..10).find_map(|_| {
        let area = width * height * random.random_range(0.08..1.0);
        let shape = (4.0_f64 / 3.0).powf(random.random_range(-1.0..1.0));
        let (wide, high) =
            ((area * shape).sqrt().round().max(1.0), (area / shape).sqrt().round().max(1.0));
        let mut offset = |room: f64| (random.random::<f64>() * (room + 1.0)).floor();
        (wide <= width && high <= height)
            .then(|| [offset(width - wide), offset(height - high), wide, high])
    })
}

impl Stages for ImageFolder {
    type Key = Key;
    type Raw = (Key, Result<Vec<u8>, BoxError>);
    type Sample = Sample;
    type Collated = HostBatch;
    type Batch = Batch;

    fn read(&self, key: Key) -> Result<Self::Raw, BoxError> {
        let (path, _) = self.files.get(key.index).ok_or("no such image")?;
        let read = || {
            let metadata = fs::metadata(path)?;
            if !metadata.is_file() || metadata.len() > MOST_MEGABYTES << 20 {
                return Err(format!("it is not a file of up to {MOST_MEGABYTES} MB").into());
            }
            let mut bytes = Vec::with_capacity(metadata.len() as usize);
            File::open(path)?.read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        Ok((key, read()))
    }

    fn decode(&self, (key, bytes): Self::Raw) -> Result<Option<Sample>, BoxError> {
        // One bad file among a million must not end the training, even if it panics the decoder.
        let attempt = |bytes: Vec<u8>| {
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.sample(key, &bytes)))
        };
        let sample = bytes.and_then(|bytes| {
            attempt(bytes).unwrap_or_else(|_| Err("the decoder panicked".into()))
        });
        let name_once = |cause: &BoxError| {
            if self.skipped.lock().unwrap_or_else(PoisonError::into_inner).insert(key.index) {
                let _ = writeln!(
                    std::io::stderr(),
                    "warning: skipping {:?}: {}",
                    self.files[key.index].0,
                    cause.to_string().trim()
                );
            }
        };
        Ok(sample.inspect_err(name_once).ok())
    }

    fn collate(&self, samples: Vec<Sample>) -> Result<HostBatch, BoxError> {
        Ok(images::collate(&samples, self.side, NORMALISATION, &self.buffers))
    }

    fn upload(&self, batch: HostBatch) -> Result<Batch, BoxError> {
        Ok(images::upload(batch, &self.device))
    }
}
