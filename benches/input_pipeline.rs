//! The ImageNet example's input pipeline: its speed beside burn's loader and PyTorch's, how much of
//! it a step hides, and its memory.
//!
//! `JPEGS` names a folder of class folders to take the images from. Otherwise they are generated.
//! `TORCH_PYTHON` names a Python with torchvision. Otherwise PyTorch is left out.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use burn::data::dataloader::DataLoaderBuilder;
use burn::data::dataloader::batcher::Batcher;
use burn::data::dataset::{Dataset, DatasetError};
use burn::prelude::*;
use leanburn::{BoxError, Pipeline, Runner, Stages};
use leanburn_vision::data::feed::Feed;
use leanburn_vision::data::image_folder::{ImageFolder, NORMALISATION};
use leanburn_vision::data::images::{Batch, Key, Random, Sample, training_keys};
use rand::{RngExt, SeedableRng};

const IMAGES: usize = 2048;
const BATCH_SIZE: usize = 32;
const ROUNDS: usize = 7;

/// burn's loader on the same decoding code, so that only the loaders differ.
#[derive(Clone)]
struct ForBurn(Arc<Feed>);

impl Dataset<Sample> for ForBurn {
    fn get(&self, index: usize) -> Result<Sample, DatasetError> {
        let sample =
            self.0.read(Key { index, seed: Some(index as u64) }).and_then(|raw| self.0.decode(raw));
        sample.ok().flatten().ok_or_else(|| DatasetError::new(std::io::Error::other("unreadable")))
    }

    fn len(&self) -> usize {
        self.0.source.images()
    }
}

impl Batcher<Sample, Vec<Batch>> for ForBurn {
    fn batch(&self, samples: Vec<Sample>, _: &Device) -> Vec<Batch> {
        self.0.collate(samples).and_then(|batch| self.0.upload(batch)).expect("neither can fail")
    }
}

fn workers() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn images(folder: &Path) -> Result<Feed, BoxError> {
    Ok(Feed::new(Arc::new(ImageFolder::list(folder, 224)?), NORMALISATION, &[Device::flex()]))
}

/// One pass with a step of this length, which leaves the cores free as a GPU's does. In seconds.
fn pass(pipeline: &Pipeline<Feed>, step: Duration) -> Result<f64, BoxError> {
    let (start, mut owed) = (Instant::now(), 0.0);
    for batch in
        pipeline.batches(training_keys(pipeline.stages().source.images(), 1, 1), BATCH_SIZE)
    {
        let _in_use = batch?;
        // A sleep overshoots on busy cores, so the next one is that much shorter.
        let began = Instant::now();
        owed += step.as_secs_f64();
        std::thread::sleep(Duration::from_secs_f64(owed.max(0.0)));
        owed -= began.elapsed().as_secs_f64();
    }
    Ok(start.elapsed().as_secs_f64())
}

/// Copies of the source images in `dir`, or else ImageNet-sized ones of waves and noise.
fn sources(dir: &Path) -> Result<Vec<PathBuf>, BoxError> {
    let given = std::env::var_os("JPEGS").map(fs::read_dir).transpose()?.into_iter().flatten();
    let files =
        given.flatten().filter_map(|class| fs::read_dir(class.path()).ok()).flatten().flatten();
    let mut contents =
        files.take(IMAGES).map(|file| fs::read(file.path())).collect::<Result<Vec<_>, _>>()?;
    let mut random = Random::seed_from_u64(1);
    for _ in 0..if contents.is_empty() { 64 } else { 0 } {
        let (pace, mut bytes) = (random.random_range(0.01..0.2), Vec::new());
        let value = |place: u32| {
            (110.0 + 90.0 * (pace * f64::from(place % 1500 + place / 1500)).sin()) as u8
                + random.random_range(0..40)
        };
        let pixels: Vec<u8> = (0..500 * 375 * 3).map(value).collect();
        jpeg_encoder::Encoder::new(&mut bytes, 88).encode(
            &pixels,
            500,
            375,
            jpeg_encoder::ColorType::Rgb,
        )?;
        contents.push(bytes);
    }
    let write = |(index, bytes): (usize, &Vec<u8>)| {
        let path = dir.join(index.to_string());
        fs::write(&path, bytes).map(|()| path)
    };
    Ok(contents.iter().enumerate().map(write).collect::<Result<_, _>>()?)
}

fn fill(folder: &Path, sources: &[PathBuf], count: usize) -> std::io::Result<()> {
    fs::create_dir_all(folder.join("class"))?;
    (0..count).try_for_each(|index| {
        fs::hard_link(&sources[index % sources.len()], folder.join(format!("class/{index}.jpg")))
    })
}

fn median(mut figures: Vec<f64>) -> Option<f64> {
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied()
}

/// The loaders take turns, and the first round only warms them up.
fn speed(folder: &Path, pipeline: &Pipeline<Feed>) -> Result<bool, BoxError> {
    let theirs = ForBurn(Arc::new(images(folder)?));
    let builder = DataLoaderBuilder::new(theirs.clone())
        .batch_size(BATCH_SIZE)
        .shuffle(1)
        .num_workers(workers());
    let burns = builder.set_device(Device::flex()).build(theirs);
    let start_torch = |python| {
        let mut command = Command::new(python);
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../benches/torch_loader.py")).arg(folder);
        command
            .args([workers(), BATCH_SIZE].map(|number| number.to_string()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
    };
    let mut torch = std::env::var_os("TORCH_PYTHON").map(start_torch).transpose()?;
    let mut rates = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..=ROUNDS {
        rates[0].push(IMAGES as f64 / pass(pipeline, Duration::ZERO)?);
        let start = Instant::now();
        burns.iter().try_for_each(|batch| batch.map(drop))?;
        rates[1].push(IMAGES as f64 / start.elapsed().as_secs_f64());
        if let Some((input, output)) =
            torch.as_mut().and_then(|torch| torch.stdin.as_mut().zip(torch.stdout.as_mut()))
        {
            writeln!(input)?;
            rates[2].push(BufReader::new(output).lines().next().ok_or("PyTorch failed")??.parse()?);
        }
    }
    torch.map(std::process::Child::wait_with_output).transpose()?;
    let [ours, burns, torch] = rates.map(|rates| median(rates.into_iter().skip(1).collect()));
    let ours = ours.unwrap_or_default();
    println!("images a second, {} workers: leanburn {ours:.0}", workers());
    let against = |name: &str, rate: Option<f64>, least: f64| {
        println!(
            "  {name}: {}",
            rate.map_or("left out".to_owned(), |rate| format!(
                "{rate:.0}, so leanburn is {:.2} times as fast",
                ours / rate
            ))
        );
        rate.is_none_or(|rate| ours >= least * rate)
    };
    Ok(against("burn's loader", burns, 1.0) & against("PyTorch", torch, 1.5))
}

fn overlap(pipeline: &Pipeline<Feed>) -> Result<bool, BoxError> {
    let hidden = |_| {
        let loading = pass(pipeline, Duration::ZERO)?;
        let both =
            pass(pipeline, Duration::from_secs_f64(loading * BATCH_SIZE as f64 / IMAGES as f64))?;
        Ok(1.0 - (both - loading) / loading)
    };
    let hidden =
        median((0..ROUNDS).map(hidden).collect::<Result<_, BoxError>>()?).unwrap_or_default();
    println!("with a step as slow as the loading, {:.0}% of the loading is hidden", 100.0 * hidden);
    Ok(hidden >= 0.9)
}

fn peak_megabytes(folder: &Path) -> Result<f64, BoxError> {
    let status = String::from_utf8(
        Command::new(std::env::current_exe()?).env("ONE_PASS", folder).output()?.stdout,
    )?;
    let peak = status.lines().find_map(|line| {
        line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok()
    });
    Ok(peak.ok_or("no peak was printed")? / 1024.0)
}

fn main() -> Result<(), BoxError> {
    let runner = Runner::threads(workers())?;
    if let Some(folder) = std::env::var_os("ONE_PASS") {
        // A slow step keeps the queue full.
        pass(&Pipeline::new(images(folder.as_ref())?, runner), Duration::from_millis(30))?;
        print!("{}", fs::read_to_string("/proc/self/status")?);
        return Ok(());
    }
    let dir = tempfile::tempdir()?;
    let (sources, small, large) =
        (sources(dir.path())?, dir.path().join("small"), dir.path().join("large"));
    fill(&small, &sources, IMAGES)?;
    fill(&large, &sources, 10 * IMAGES)?;

    let pipeline = Pipeline::new(images(&small)?, runner);
    let is_met = speed(&small, &pipeline)? & overlap(&pipeline)?;
    let (small, large) = (peak_megabytes(&small)?, peak_megabytes(&large)?);
    println!("peak memory: {small:.0} MB for {IMAGES} images, {large:.0} MB for ten times as many");
    if is_met && large <= 1.25 * small {
        Ok(())
    } else {
        Err("the pipeline missed a target".into())
    }
}
