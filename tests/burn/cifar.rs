use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use sha2::Digest;

use super::common::assert_says;
use super::*;
use leanburn_vision::data::cifar;
use leanburn_vision::data::download::Archive;
use leanburn_vision::data::images::{training_keys, validation_keys};

/// Red grows along each row, green down the rows, and blue is 255.
fn record(labels: &[u8]) -> Vec<u8> {
    let planes = [|place: usize| place % 32, |place: usize| place / 32, |_| 255];
    labels
        .iter()
        .copied()
        .chain(planes.into_iter().flat_map(|value| (0..1024).map(move |place| value(place) as u8)))
        .collect()
}

pub fn cifar_10() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    for name in
        (1..=5).map(|batch| format!("data_batch_{batch}.bin")).chain(["test_batch.bin".into()])
    {
        fs::write(dir.path().join(name), [record(&[3]), record(&[9])].concat()).unwrap();
    }
    dir
}

fn fault(dir: impl AsRef<Path>) -> String {
    cifar::open(dir.as_ref()).err().unwrap().to_string()
}

#[test]
fn the_two_datasets_are_told_apart_and_read_in_channel_order() {
    let (training, test) = cifar::open(cifar_10().path()).unwrap();
    assert_eq!((training.layout.classes, training.images(), test.images()), (10, 10, 2));
    let (pixels, labels) = &load(test, validation_keys(2), 0)[0];
    assert_eq!(labels, &[3, 9]);
    for (place, byte, mean, deviation) in [
        (5, 5.0, 0.4914, 0.2470),
        (1024 + 7 * 32, 7.0, 0.4822, 0.2435),
        (2048, 255.0, 0.4465, 0.2616),
    ] {
        assert!((pixels[place] - (byte / 255.0 - mean) / deviation).abs() < 1e-5);
    }

    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("cifar-100-binary")).unwrap();
    for name in ["train.bin", "test.bin"] {
        fs::write(dir.path().join("cifar-100-binary").join(name), record(&[19, 87])).unwrap();
    }
    let (training, _) = cifar::open(dir.path()).unwrap();
    assert_eq!(
        (training.layout.classes, load(training, validation_keys(1), 0)[0].1.clone()),
        (100, vec![87])
    );
}

#[test]
fn training_images_are_shifted_by_up_to_four_pixels_and_mirrored_half_the_time() {
    let (training, _) = cifar::open(cifar_10().path()).unwrap();
    let (mut rows, mut mirrored) = (std::collections::BTreeSet::new(), 0);
    for seed in 0..400 {
        let pixels =
            training.decode(Key { index: 0, seed: Some(seed) }, Ok(Vec::new())).unwrap().pixels;
        let centre = 3 * (16 * 32 + 16);
        rows.insert(pixels[centre + 1]);
        mirrored += usize::from(pixels[centre + 3] < pixels[centre]);
    }
    assert!(rows.into_iter().eq(12..=20) && (160..240).contains(&mirrored));
}

#[test]
fn an_epochs_order_depends_on_the_seed_and_the_epoch_alone() {
    let order = |seed, epoch| {
        training_keys(50, seed, epoch).map(|key| (key.index, key.seed)).collect::<Vec<_>>()
    };
    assert!(order(1, 2) == order(1, 2) && order(1, 2) != order(1, 3) && order(1, 2) != order(2, 2));
}

#[test]
fn a_cut_file_or_a_label_out_of_range_is_refused_by_name() {
    let cases = [
        (record(&[3])[..3000].to_vec(), "is cut off"),
        (record(&[3]), "shorter than the other batches"),
        (Vec::new(), "is cut off"),
        ([record(&[3]), record(&[10])].concat(), "label 10 at image 1"),
    ];
    for (bytes, says) in cases {
        let dir = cifar_10();
        fs::write(dir.path().join("data_batch_4.bin"), bytes).unwrap();
        assert_says(fault(&dir), &["data_batch_4.bin", says]);
    }
    assert_says(
        fault(tempfile::tempdir().unwrap()),
        &["neither data_batch_1.bin", "binary version"],
    );
}

#[test]
fn class_names_are_read_however_the_file_was_saved_and_a_wrong_count_is_refused() {
    let (dir, names) = (cifar_10(), "a b c d e f g h i é".split(' ').collect::<Vec<_>>());
    assert_eq!(cifar::open(dir.path()).unwrap().0.classes()[9], "class 9");
    let utf_16 = format!("\u{feff}{}", names.join("\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [(names.join("\n") + "\n\n").into_bytes(), names.join(" \r").into_bytes(), utf_16]
    {
        fs::write(dir.path().join("batches.meta.txt"), bytes).unwrap();
        assert_eq!(cifar::open(dir.path()).unwrap().1.classes(), names);
    }
    fs::write(dir.path().join("batches.meta.txt"), "a\nb").unwrap();
    assert_says(fault(&dir), &["batches.meta.txt", "names 2 classes"]);
}

/// Answers one request on the loopback, by way of a redirect.
fn serve(body: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = format!("http://{}", listener.local_addr().unwrap());
    let answers = [("302 Found\r\nLocation: /moved", Vec::new()), ("200 OK", body)];
    std::thread::spawn(move || {
        for ((status, body), stream) in answers.into_iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            // In one piece, since the client hangs up as soon as it sees a redirect's target.
            let head = format!(
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            stream.write_all(&[head.as_bytes(), &body].concat()).unwrap();
        }
    });
    site
}

#[test]
fn a_download_is_checked_and_unpacked_and_a_failed_one_says_what_to_put_where() {
    let mut tar =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    tar.append_dir_all("set", cifar_10()).unwrap();
    let packed = tar.into_inner().unwrap().finish().unwrap();
    let sha256: String =
        sha2::Sha256::digest(&packed).iter().map(|byte| format!("{byte:02x}")).collect();
    let archive =
        Archive { file: "set.tar.gz", folder: "set", bytes: packed.len() as u64, sha256: &sha256 };
    let dir = tempfile::tempdir().unwrap();

    let error = archive.ensure(&serve(packed[..100].to_vec()), dir.path()).unwrap_err();
    assert_says(
        error,
        &["SHA-256", "put it at", dir.path().join("set.tar.gz").to_str().unwrap(), "--data"],
    );
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);

    let folder = archive.ensure(&serve(packed), dir.path()).unwrap();
    assert_eq!(cifar::open(&folder).unwrap().0.images(), 10);
    fs::remove_dir_all(&folder).unwrap();
    assert_eq!(
        archive.ensure("", dir.path()).unwrap(),
        folder,
        "an archive put there by hand is used"
    );
}
