//! What a training program needs around its loop: its devices, its tuner, its output and its exit code.

use std::io::Write;
use std::process::ExitCode;

use burn::prelude::*;
use leanburn::cli::Flags;
use leanburn::{BoxError, Gpu, Job, Tuner};

pub const HAS_GPU_BACKEND: bool = cfg!(any(feature = "cuda", feature = "vulkan"));

/// The devices of the GPUs that `gpu` names, or else the default one. There is at least one.
pub fn training_devices(gpu: Option<&Gpu>) -> leanburn::Result<Vec<Device>> {
    #[cfg(any(feature = "cuda", feature = "vulkan"))]
    let devices = leanburn::burn::devices(gpu.unwrap_or(&Gpu::Auto))?;
    // With no GPU backend the CPU stands in for each, and the tuner warns that it does.
    #[cfg(not(any(feature = "cuda", feature = "vulkan")))]
    let devices = match gpu {
        Some(Gpu::Ids(ids)) => vec![Device::flex(); ids.len()],
        _ => vec![Device::flex()],
    };
    Ok(devices.into_iter().map(Device::autodiff).collect())
}

/// Opens the tuner on the devices.
pub fn open_tuner(flags: &Flags, job: Job, devices: &[Device]) -> leanburn::Result<Tuner> {
    Ok(devices.iter().fold(flags.open(job)?, Tuner::on))
}

/// The job's folder, once it is known to take files. The tuner trains on without it, but a model must be saved.
pub fn writable_folder(run: &leanburn::Run) -> Result<&std::path::Path, BoxError> {
    let folder = run.folder();
    tempfile::tempfile_in(folder).map_err(|error| {
        format!("cannot save a model in {}: {error}. Give another --dir.", folder.display())
    })?;
    Ok(folder)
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
struct BadInput(BoxError);

pub fn bad_input(error: impl Into<BoxError>) -> BoxError {
    BadInput(error.into()).into()
}

/// Prints any error, and returns an exit code like the `leanburn` command's.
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
