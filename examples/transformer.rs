//! Trains a small language model by steps on an endless stream of text, with evaluations and
//! checkpoints inside the loop.
//!
//! ```sh
//! cargo run --release --example transformer -- --text README.md --micro-batch-size 1
//! ```

mod common;

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;

use burn::optim::AdamConfig;
use burn::prelude::*;
use clap::Parser;
use common::language_model::{CONTEXT, Model, stream};
use leanburn::burn::accumulate;
use leanburn::cli::Flags;
use leanburn::{BoxError, Job, Run};
use leanburn_vision::program;

const LEARNING_RATE: f64 = 3e-3;
const EVALUATE_EVERY: usize = 100;
const VALIDATION_BATCH: usize = 64;
const SHORTEST_TEXT: usize = 20 * CONTEXT;

/// Trains a transformer on the bytes of a text. Its metric is a loss, so a --target or a --tolerance
/// needs --lower-is-better.
#[derive(Parser)]
#[command(name = "transformer")]
struct Args {
    /// The text, which is read into memory. Its last tenth is for validation
    #[arg(long, value_name = "FILE")]
    text: PathBuf,

    #[command(flatten)]
    flags: Flags,
}

fn train_one(run: &Run, text: &[u8], device: &Device) -> Result<(), BoxError> {
    let (training, validation) = text.split_at(text.len() / 10 * 9);
    let held_out =
        stream(validation, VALIDATION_BATCH, 0, &device.clone().inner()).next().ok_or("no text")?;
    let checkpoint = program::writable_folder(run)?.join(format!("model-{}.bpk", run.number()));
    device.seed(run.seed());
    let (mut model, mut optimizer) = (Model::new(device), AdamConfig::new().init());

    let batches = run.batches(stream(training, run.batch_size(), run.seed(), device));
    for (step, batch) in (1..).zip(batches) {
        let weights = vec![1; batch.dims()[0]];
        let part_loss =
            |part: Range<usize>| model.loss(batch.clone().narrow(0, part.start, part.len()));
        let (gradients, _) = accumulate(run, &model, &weights, part_loss)?;
        model = optimizer.step(run.learning_rate(LEARNING_RATE), model, gradients);
        if step % EVALUATE_EVERY == 0 || Some(step) == run.max_steps() {
            let loss = run.set_aside(|| {
                fs::write(&checkpoint, &*model.clone().into_record().into_bytes()?)
                    .map_err(|error| format!("cannot write {}: {error}.", checkpoint.display()))?;
                Ok::<_, BoxError>(model.valid().loss(held_out.clone()).try_into_scalar::<f64>()?)
            })?;
            run.log("perplexity", loss.exp());
            run.report(loss)?;
            program::say(format_args!("step {step}: validation loss {loss:.4}"));
        }
    }
    Ok(())
}

fn train(Args { text: path, flags }: &Args) -> Result<(), BoxError> {
    let refuse = |cause: String| {
        program::bad_input(format!(
            "cannot train on {}: {cause}. Give another --text.",
            path.display()
        ))
    };
    let text = fs::read(path).map_err(|error| refuse(error.to_string()))?;
    if text.len() < SHORTEST_TEXT {
        return Err(refuse(format!("it has under {SHORTEST_TEXT} bytes")));
    }
    let Ok([device]) = <[Device; 1]>::try_from(program::training_devices(flags.gpu())?) else {
        return Err(program::bad_input("this example trains on one GPU. Name one with --gpu."));
    };
    let job = Job::new("transformer").start_at(16).max_steps(600);
    let mut tuner = program::open_tuner(flags, job, std::slice::from_ref(&device))?;
    for _ in 0..flags.recurrences().unwrap_or(1) {
        tuner.train(|run| train_one(run, &text, &device))?;
    }
    program::sum_up(&tuner);
    Ok(())
}

fn main() -> ExitCode {
    program::exit_code(train(&Args::parse()))
}
