use std::fs;
use std::path::Path;

use jpeg_encoder::{ColorType, Encoder};

use super::common::assert_says;
use super::*;
use leanburn_vision::data::image_folder::{self, ImageFolder};
use leanburn_vision::data::images::{training_keys, validation_keys};

const ORANGE: [u8; 3] = [255, 128, 0];

fn jpeg(
    pixel: &[u8],
    colour: ColorType,
    [width, height]: [u16; 2],
    is_progressive: bool,
) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = Encoder::new(&mut bytes, 95);
    encoder.set_progressive(is_progressive);
    encoder
        .encode(&pixel.repeat(usize::from(width) * usize::from(height)), width, height, colour)
        .unwrap();
    bytes
}

fn png(image: &image::RgbImage) -> Vec<u8> {
    let mut bytes = std::io::Cursor::new(Vec::new());
    image.write_to(&mut bytes, image::ImageFormat::Png).unwrap();
    bytes.into_inner()
}

fn orange() -> Vec<u8> {
    jpeg(&ORANGE, ColorType::Rgb, [40, 30], false)
}

fn folder(files: &[(&str, Vec<u8>)]) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    dir
}

fn list(dir: impl AsRef<Path>) -> ImageFolder {
    ImageFolder::list(dir.as_ref(), 16).unwrap()
}

fn pixels(images: &ImageFolder, key: Key) -> Option<Vec<u8>> {
    images.decode(key, images.read(key.index)).map(|sample| sample.pixels)
}

#[test]
fn every_kind_of_image_loads_in_its_right_colours() {
    let cmyk = [0, 127, 255, 0];
    let kinds = [
        ("grey", jpeg(&[90], ColorType::Luma, [40, 30], false), [90; 3]),
        ("cmyk", jpeg(&cmyk, ColorType::Cmyk, [40, 30], false), ORANGE),
        ("ycck", jpeg(&cmyk, ColorType::CmykAsYcck, [40, 30], false), ORANGE),
        ("progressive", jpeg(&ORANGE, ColorType::Rgb, [40, 30], true), ORANGE),
        ("large", jpeg(&ORANGE, ColorType::Rgb, [17_000, 900], false), ORANGE),
        ("tiny", jpeg(&ORANGE, ColorType::Rgb, [1, 1], false), ORANGE),
        ("png", png(&image::RgbImage::from_pixel(9, 70, ORANGE.into())), ORANGE),
    ];
    for (kind, bytes, colour) in kinds {
        let dir = folder(&[("class/image.JPEG", bytes)]);
        for seed in [None, Some(1), Some(2)] {
            let pixels = pixels(&list(&dir), Key { index: 0, seed }).expect(kind);
            assert_eq!(pixels.len(), 16 * 16 * 3);
            assert!(
                pixels.iter().zip(colour.iter().cycle()).all(|(a, b)| a.abs_diff(*b) <= 4),
                "{kind}: {:?}",
                &pixels[..3]
            );
        }
    }
}

#[test]
fn validation_takes_the_centre_and_training_varies_but_not_with_the_workers() {
    let ramp = png(&image::RgbImage::from_fn(256, 128, |x, y| [x as u8, y as u8, 0].into()));
    let dir = folder(
        &["a/1.png", "a/2.png", "a/3.png", "b/1.png", "b/2.png"].map(|name| (name, ramp.clone())),
    );
    // The centre is 112 pixels wide, from 72 and 8, and each output pixel covers 7.
    let centre = pixels(&list(&dir), Key { index: 0, seed: None }).unwrap();
    assert_eq!((&centre[..2], &centre[centre.len() - 3..][..2]), (&[75, 11][..], &[180, 116][..]));

    let epoch = |number, workers| load(list(&dir), training_keys(5, 7, number), workers);
    assert!(epoch(1, 0) == epoch(1, 1) && epoch(1, 0) == epoch(1, 4) && epoch(1, 0) != epoch(2, 0));
}

#[test]
fn stray_files_are_passed_over_and_unreadable_images_are_skipped_and_counted_once() {
    // A header that claims 60,000 by 60,000 pixels, with no data for them.
    let mut bomb = orange();
    let size = bomb.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap() + 5;
    bomb[size..size + 4].copy_from_slice(&[0xea, 0x60, 0xea, 0x60]);
    let strays = [
        ".DS_Store",
        "a/.DS_Store",
        "a/._good.jpg",
        "a/Thumbs.db",
        "notes.txt",
        "__MACOSX/x.txt",
        ".git/x.jpg",
    ]
    .map(|name| (name, vec![1]));
    let images = [
        ("a/bomb.jpg", bomb),
        ("a/empty.jpg", vec![]),
        ("a/good.jpg", orange()),
        ("b/good.JPG", orange()),
        ("b/text.jpeg", b"<html>".to_vec()),
    ];
    let dir = folder(&[&strays[..], &images].concat());
    let images = Arc::new(list(&dir));
    let pipeline = pipeline(images.clone(), 2);
    assert_eq!((images.images(), images.classes().concat()), (5, "ab".into()));
    for _ in 0..2 {
        let labels = pipeline
            .batches(validation_keys(5), 2)
            .flat_map(|batch| batch.unwrap()[0].labels.to_data().iter::<i32>().collect::<Vec<_>>());
        assert_eq!((labels.collect::<Vec<_>>(), images.skipped()), (vec![0, 1], 3));
    }
}

#[test]
fn splits_with_different_classes_or_no_images_are_refused_by_name() {
    let cases: [(&[&str], &str); 4] = [
        (&["train/a/1.jpg", "train/b/1.jpg", "val/a/1.jpg"], "train/b"),
        (&["train/a/1.jpg", "val/a/1.jpg", "val/z/1.jpg"], "val/z"),
        (&["train/a/1.jpg", "val/1.jpg"], "folder named for its class"),
        (&["train/a/1.jpg"], "val/CLASS"),
    ];
    for (names, says) in cases {
        let dir = folder(&names.iter().map(|&name| (name, orange())).collect::<Vec<_>>());
        assert_says(image_folder::open(dir.path(), 32).err().unwrap(), &[says]);
    }
}

#[test]
fn a_jpeg_that_is_cut_off_is_skipped_and_one_with_a_trailer_is_not() {
    // A comment that holds the marker of an end, as a thumbnail does.
    let plain = jpeg(&ORANGE, ColorType::Rgb, [400, 300], false);
    let whole = [&plain[..2], &[0xff, 0xfe, 0, 4, 0xff, 0xd9], &plain[2..]].concat();
    for (bytes, loads) in
        [(whole[..whole.len() - 200].to_vec(), false), ([&whole[..], b"trailer"].concat(), true)]
    {
        let dir = folder(&[("class/image.jpg", bytes)]);
        assert_eq!(pixels(&list(&dir), Key { index: 0, seed: None }).is_some(), loads);
    }
}
