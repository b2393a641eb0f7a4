//! Reads, decodes and resizes one JPEG or PNG.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use fast_image_resize::images::{Image, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};
use image::{DynamicImage, ImageDecoder, ImageReader, RgbImage};
use leanburn::BoxError;

const MOST_MEGAPIXELS: u64 = 100;
const MOST_MEGABYTES: u64 = 256;
/// The share of the short side in ImageNet's centre crop.
pub const CENTRE: f64 = 0.875;

/// Left, top, width and height, in pixels.
pub type Crop = [f64; 4];

pub fn read(path: &Path) -> Result<Vec<u8>, BoxError> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MOST_MEGABYTES << 20 {
        return Err(format!("it is not a file of up to {MOST_MEGABYTES} MB").into());
    }
    Ok(fs::read(path)?)
}

/// The square in the middle, with this share of the short side.
pub fn centre(image: &RgbImage, share: f64) -> Crop {
    let (width, height) = (f64::from(image.width()), f64::from(image.height()));
    let side = width.min(height) * share;
    [(width - side) / 2.0, (height - side) / 2.0, side, side]
}

/// The crop as rows of RGB bytes, `side` by `side`.
pub fn resize(
    image: &RgbImage,
    [left, top, wide, high]: Crop,
    side: usize,
) -> Result<Vec<u8>, BoxError> {
    let source = ImageRef::new(image.width(), image.height(), image, PixelType::U8x3)?;
    let mut resized = Image::new(side as u32, side as u32, PixelType::U8x3);
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
    Resizer::new().resize(&source, &mut resized, &options.crop(left, top, wide, high))?;
    Ok(resized.into_vec())
}

/// The format is told from the bytes, since ImageNet has a PNG named `.JPEG`.
/// Datasets are labelled as their pixels lie, so only a photo is turned upright by its EXIF data.
pub fn decode(bytes: &[u8], is_photo: bool) -> Result<RgbImage, BoxError> {
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    reader.no_limits();
    let mut decoder = reader.into_decoder()?;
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
    let orientation = is_photo.then(|| decoder.orientation().ok()).flatten();
    let mut image = DynamicImage::from_decoder(decoder)?;
    orientation.into_iter().for_each(|orientation| image.apply_orientation(orientation));
    Ok(image.into_rgb8())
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
