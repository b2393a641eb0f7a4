//! What the examples share: data readers, models and the choice of device.

// Each example uses only some of it.
#![allow(dead_code)]

pub mod buffers;
pub mod cifar;
pub mod cifar_files;
pub mod download;
pub mod fashion_mnist;
pub mod image_folder;
pub mod images;
pub mod layers;
pub mod resnet;
pub mod shufflenet;
pub mod silent;
pub mod small_cnn;
pub mod trainee;
pub mod training;

use std::io::Write;
use std::process::ExitCode;

use burn::prelude::*;
use leanburn::cli::Flags;
use leanburn::{BoxError, Job, SimulatedGpu, Tuner};

/// The first CUDA device if the examples were built with `--features cuda`, and else the CPU.
pub fn training_device() -> Device {
    nth_device(0)
}

/// On the CPU, each of these is the same device.
#[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
pub fn nth_device(index: usize) -> Device {
    #[cfg(feature = "cuda")]
    let device = Device::cuda(index);
    #[cfg(not(feature = "cuda"))]
    let device = Device::flex();
    device.autodiff()
}

/// Opens the tuner. Where there is no GPU to train on, the default is the simulated one.
pub fn open_tuner(flags: &Flags, job: Job, device: &Device) -> leanburn::Result<Tuner> {
    let tuner = flags.open(job)?.on(device);
    if cfg!(feature = "cuda") || flags.gpu().is_some() {
        return Ok(tuner);
    }
    say("Training on the CPU, so time and energy come from a simulated GPU (a V100).");
    Ok(tuner.gpu(SimulatedGpu::v100()))
}

/// Prints what was chosen and saved, and writes the report. The models matter more than it does.
pub fn sum_up(tuner: &Tuner) {
    if let Some(summary) = tuner.summary() {
        say(format_args!("\n{summary}"));
    }
    match tuner.write_report() {
        Ok(path) => say(format_args!("Report: {}", path.display())),
        Err(error) => say(format_args!("There is no report: {error}")),
    }
}

/// Prints a line, and carries on if nobody is reading.
pub fn say(text: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

/// Data or a flag that was refused.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub BoxError);

/// The same codes as the `leanburn` command's.
pub fn exit_code(result: Result<(), BoxError>) -> ExitCode {
    result.map_or_else(
        |error| {
            let _ = writeln!(std::io::stderr(), "error: {error}");
            match error.downcast_ref::<leanburn::Error>() {
                None if error.is::<BadInput>() => 2.into(),
                Some(error) if error.is_invalid_input() => 2.into(),
                Some(error) if error.is_target_not_reached() => 3.into(),
                _ => ExitCode::FAILURE,
            }
        },
        |()| ExitCode::SUCCESS,
    )
}
