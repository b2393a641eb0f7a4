//! Images in the ImageNet layout, `train/CLASS/*` and `val/CLASS/*`, read as they are needed.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use leanburn::BoxError;
use rand::{RngExt, SeedableRng};

use super::image_file::{self, CENTRE};
use super::images::{self, ImageSource, Key, Normalisation, Random, Sample};

const EXTENSIONS: [&str; 3] = ["jpeg", "jpg", "png"];
pub const NORMALISATION: Normalisation = [(0.485, 0.229), (0.456, 0.224), (0.406, 0.225)];

/// One split.
pub struct ImageFolder {
    classes: Vec<String>,
    /// Each with its class.
    files: Vec<(PathBuf, usize)>,
    side: usize,
    skipped: Mutex<BTreeSet<usize>>,
}

/// The training and validation splits, as images of `side` by `side` pixels.
pub fn open(dir: &Path, side: usize) -> Result<(ImageFolder, ImageFolder), BoxError> {
    let training = ImageFolder::list(&dir.join("train"), side)?;
    let validation = ImageFolder::list(&dir.join("val"), side)?;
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
    pub fn list(dir: &Path, side: usize) -> Result<ImageFolder, BoxError> {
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
        Ok(ImageFolder { classes, files, side, skipped: Mutex::default() })
    }

    /// How many images have been found unreadable so far.
    pub fn skipped(&self) -> usize {
        self.skipped.lock().unwrap_or_else(PoisonError::into_inner).len()
    }

    fn sample(&self, key: Key, bytes: &[u8]) -> Result<Sample, BoxError> {
        let image = image_file::decode(bytes, false)?;
        let (width, height) = (f64::from(image.width()), f64::from(image.height()));
        let mut random = key.seed.map(Random::seed_from_u64);
        let crop = random.as_mut().and_then(|random| random_crop(width, height, random));
        let centre = || image_file::centre(&image, if key.seed.is_some() { 1.0 } else { CENTRE });
        let mut pixels = image_file::resize(&image, crop.unwrap_or_else(centre), self.side)?;
        if random.is_some_and(|mut random| random.random()) {
            images::mirror(&mut pixels, self.side);
        }
        Ok(Sample { pixels, label: self.files[key.index].1 })
    }
}

/// Draws a crop of 8% to all of the area, with sides from 3:4 to 4:3. `None` for a very long image.
fn random_crop(width: f64, height: f64, random: &mut Random) -> Option<image_file::Crop> {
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

impl ImageSource for ImageFolder {
    fn images(&self) -> usize {
        self.files.len()
    }

    fn classes(&self) -> &[String] {
        &self.classes
    }

    fn side(&self) -> usize {
        self.side
    }

    fn read(&self, index: usize) -> Result<Vec<u8>, BoxError> {
        image_file::read(&self.files.get(index).ok_or("no such image")?.0)
    }

    fn decode(&self, key: Key, bytes: Result<Vec<u8>, BoxError>) -> Option<Sample> {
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
        sample.inspect_err(name_once).ok()
    }
}
