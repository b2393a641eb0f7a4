//! Finds, reads and checks the files of CIFAR-10 and CIFAR-100, in the official binary layout.

use std::io::Read;
use std::path::{Path, PathBuf};

use leanburn::BoxError;

pub const SIDE: usize = 32;
pub(crate) const PLANE: usize = SIDE * SIDE;
/// The official files are up to 154 MB.
const MOST_MEGABYTES: u64 = 1024;
const MOST_NAME_BYTES: u64 = 65_536;

pub struct Layout {
    pub name: &'static str,
    pub folder: &'static str,
    pub classes: usize,
    training_files: &'static [&'static str],
    test_file: &'static str,
    names_file: &'static str,
    /// The number of classes for each label byte before an image. The last is the one used.
    pub labels: &'static [usize],
    /// Each channel's mean and standard deviation.
    pub normalisation: [(f32, f32); 3],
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
    names_file: "batches.meta.txt",
    labels: &[10],
    normalisation: [(0.4914, 0.2470), (0.4822, 0.2435), (0.4465, 0.2616)],
};

pub const CIFAR_100: Layout = Layout {
    name: "cifar100",
    folder: "cifar-100-binary",
    classes: 100,
    training_files: &["train.bin"],
    test_file: "test.bin",
    names_file: "fine_label_names.txt",
    labels: &[20, 100],
    normalisation: [(0.5071, 0.2673), (0.4865, 0.2564), (0.4409, 0.2762)],
};

/// The layout of the files in `dir`, or in the folder that the archive makes there, with the
/// training and the test records.
pub fn read_splits(dir: &Path) -> Result<(&'static Layout, [Vec<u8>; 2]), BoxError> {
    let (layout, dir) = find(dir)?;
    let split = |files: &[&str]| {
        let paths: Vec<PathBuf> = files.iter().map(|file| dir.join(file)).collect();
        let parts: Vec<Vec<u8>> =
            paths.iter().map(|path| read(path, layout)).collect::<Result<_, _>>()?;
        let longest = parts.iter().map(Vec::len).max();
        match parts.iter().position(|records| Some(records.len()) != longest) {
            Some(place) => Err(BoxError::from(format!(
                "{} is shorter than the other batches, so it is cut off. Unpack it again.",
                paths[place].display()
            ))),
            None => Ok(parts.concat()),
        }
    };
    Ok((layout, [split(layout.training_files)?, split(&[layout.test_file])?]))
}

/// One on each line. `None` if the file is not there.
pub fn read_class_names(dir: &Path) -> Result<Option<Vec<String>>, BoxError> {
    let (layout, dir) = find(dir)?;
    let (path, mut bytes) = (dir.join(layout.names_file), Vec::new());
    let fault = |cause: String| {
        format!(
            "{} {cause}. Unpack it again, or delete it to have the classes numbered.",
            path.display()
        )
    };
    match std::fs::File::open(&path)
        .and_then(|file| file.take(MOST_NAME_BYTES + 1).read_to_end(&mut bytes))
    {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(fault(format!("cannot be read: {error}")).into()),
        Ok(_) => {}
    }
    let (text, _, has_bad_bytes) = encoding_rs::UTF_8.decode(&bytes);
    let names: Vec<String> = text
        .split(['\n', '\r'])
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(String::from)
        .collect();
    let cause = match names.len() {
        _ if bytes.len() as u64 > MOST_NAME_BYTES => format!("is over {MOST_NAME_BYTES} bytes"),
        _ if has_bad_bytes || text.contains('\0') => "is not UTF-8 text".to_owned(),
        count if count != layout.classes => {
            format!("names {count} classes, not {}", layout.classes)
        }
        _ => return Ok(Some(names)),
    };
    Err(fault(cause).into())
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
        (Some(_), Some(_)) => Err(format!(
            "{} holds both CIFAR-10 and CIFAR-100. Give the folder of one.",
            dir.display()
        )
        .into()),
        (None, None) if !dir.is_dir() => {
            Err(format!("there is no folder {}. Check --data.", dir.display()).into())
        }
        (None, None) => Err(format!(
            "{} holds neither data_batch_1.bin (CIFAR-10) nor train.bin (CIFAR-100). Give the \
             folder of the binary version, not the Python one.",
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
    pub fn record_length(&self) -> usize {
        self.labels.len() + 3 * PLANE
    }
}
