//! Trains a small language model by steps on an endless stream of text, with evaluations and
//! checkpoints inside the loop.
//!
//! ```sh
//! cargo run --release --example transformer -- --text README.md
//! ```

mod common;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use burn::nn::attention::generate_autoregressive_mask;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::prelude::*;
use clap::Parser;
use leanburn::cli::Flags;
use leanburn::{BoxError, Job, Run};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const BYTES: usize = 256;
const CONTEXT: usize = 32;
const WIDTH: usize = 48;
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

#[derive(Module, Debug)]
struct Model {
    bytes: Embedding,
    places: Embedding,
    encoder: TransformerEncoder,
    head: Linear,
}

impl Model {
    fn new(device: &Device) -> Model {
        let encoder = TransformerEncoderConfig::new(WIDTH, 4 * WIDTH, 4, 2).with_dropout(0.0);
        Model {
            bytes: EmbeddingConfig::new(BYTES, WIDTH).init(device),
            places: EmbeddingConfig::new(CONTEXT, WIDTH).init(device),
            encoder: encoder.with_norm_first(true).init(device),
            head: LinearConfig::new(WIDTH, BYTES).init(device),
        }
    }

    /// Of predicting each byte of the spans from those before it.
    fn loss(&self, spans: Tensor<2, Int>) -> Tensor<1> {
        let (count, device) = (spans.dims()[0], spans.device());
        let places = Tensor::<1, Int>::arange(0..CONTEXT as i64, &device).reshape([1, CONTEXT]);
        let input =
            self.bytes.forward(spans.clone().narrow(1, 0, CONTEXT)) + self.places.forward(places);
        let mask = generate_autoregressive_mask(count, CONTEXT, &device);
        let logits = self
            .head
            .forward(self.encoder.forward(TransformerEncoderInput::new(input).mask_attn(mask)));
        let next = spans.narrow(1, 1, CONTEXT).reshape([count * CONTEXT]);
        CrossEntropyLossConfig::new()
            .init(&device)
            .forward(logits.reshape([count * CONTEXT, BYTES]), next)
    }
}

/// Endless batches of spans from random places.
fn stream<'a>(
    text: &'a [u8],
    batch_size: usize,
    seed: u64,
    device: &'a Device,
) -> impl Iterator<Item = Tensor<2, Int>> + 'a {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    std::iter::repeat_with(move || {
        let starts = (0..batch_size).map(|_| random.random_range(0..text.len() - CONTEXT));
        let bytes =
            starts.flat_map(|start| &text[start..=start + CONTEXT]).map(|&byte| i32::from(byte));
        Tensor::from_data(TensorData::new(bytes.collect(), [batch_size, CONTEXT + 1]), device)
    })
}

fn train_one(run: &Run, text: &[u8], device: &Device) -> Result<(), BoxError> {
    let (training, validation) = text.split_at(text.len() / 10 * 9);
    let held_out =
        stream(validation, VALIDATION_BATCH, 0, &device.clone().inner()).next().ok_or("no text")?;
    let checkpoint = run.folder().join(format!("model-{}.bpk", run.number()));
    device.seed(run.seed());
    let (mut model, mut optimizer) = (Model::new(device), AdamConfig::new().init());

    let batches = run.batches(stream(training, run.batch_size(), run.seed(), device));
    for (step, batch) in (1..).zip(batches) {
        let gradients = GradientsParams::from_grads(model.loss(batch).backward(), &model);
        model = optimizer.step(run.learning_rate(LEARNING_RATE), model, gradients);
        if step % EVALUATE_EVERY == 0 || Some(step) == run.max_steps() {
            let loss = run.set_aside(|| {
                fs::write(&checkpoint, &*model.clone().into_record().into_bytes()?)
                    .map_err(|error| format!("cannot write {}: {error}.", checkpoint.display()))?;
                Ok::<_, BoxError>(model.valid().loss(held_out.clone()).try_into_scalar::<f64>()?)
            })?;
            run.log("perplexity", loss.exp());
            run.report(loss)?;
            common::say(format_args!("step {step}: validation loss {loss:.4}"));
        }
    }
    Ok(())
}

fn train(Args { text: path, flags }: &Args) -> Result<(), BoxError> {
    let refuse = |cause: String| {
        common::bad_input(format!(
            "cannot train on {}: {cause}. Give another --text.",
            path.display()
        ))
    };
    let text = fs::read(path).map_err(|error| refuse(error.to_string()))?;
    if text.len() < SHORTEST_TEXT {
        return Err(refuse(format!("it has under {SHORTEST_TEXT} bytes")));
    }
    let Ok([device]) = <[Device; 1]>::try_from(common::training_devices(flags.gpu())?) else {
        return Err(common::bad_input("this example trains on one GPU. Name one with --gpu."));
    };
    let job = Job::new("transformer").start_at(16).max_steps(600);
    let mut tuner = common::open_tuner(flags, job, std::slice::from_ref(&device))?;
    for _ in 0..flags.recurrences().unwrap_or(1) {
        tuner.train(|run| train_one(run, &text, &device))?;
    }
    common::sum_up(&tuner);
    Ok(())
}

fn main() -> ExitCode {
    common::exit_code(train(&Args::parse()))
}
