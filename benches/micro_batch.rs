//! A transformer on the CPU, tuned from parts of 1, against the same training at each fixed split.

#[path = "../examples/common/language_model.rs"]
mod language_model;

use std::ops::Range;
use std::time::Instant;

use burn::module::{ModuleVisitor, Param};
use burn::optim::{GradientsAccumulator, GradientsParams, SgdConfig};
use burn::prelude::*;
use language_model::{Model, stream};
use leanburn::burn::accumulate;
use leanburn::{BoxError, Gpu, Job, Store, Tuner};

const TEXT: &[u8] = include_bytes!("../LICENSE-APACHE");
const BATCH: usize = 16;
const STEPS: usize = 1000;

type PartLoss<'a> = &'a dyn Fn(Range<usize>) -> Tensor<1>;

struct Weights(Vec<f32>);

impl ModuleVisitor for Weights {
    fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
        self.0.extend(parameter.val().into_data().iter::<f32>());
    }
}

/// With SGD, since Adam magnifies the rounding of gradients that are all but zero.
fn train(
    device: &Device,
    batches: impl Iterator<Item = Tensor<2, Int>>,
    gradients: impl Fn(&Model, PartLoss) -> Result<GradientsParams, BoxError>,
) -> Result<Vec<f32>, BoxError> {
    device.seed(0);
    let (mut model, mut optimizer) = (Model::new(device), SgdConfig::new().init());
    model.visit(&mut Weights(Vec::new()));
    for batch in batches {
        let loss = |part: Range<usize>| model.loss(batch.clone().narrow(0, part.start, part.len()));
        let found = gradients(&model, &loss)?;
        model = optimizer.step(0.02, model, found);
    }
    let mut weights = Weights(Vec::new());
    model.visit(&mut weights);
    Ok(weights.0)
}

fn main() -> Result<(), BoxError> {
    let device = Device::flex().autodiff();
    let batches = || stream(TEXT, BATCH, 0, &device).take(STEPS);
    let fixed = |size: usize| {
        let start = Instant::now();
        let weights = train(&device, batches(), |model, loss| {
            let mut sum = GradientsAccumulator::new();
            for first in (0..BATCH).step_by(size) {
                let part = loss(first..first + size) * (size as f64 / BATCH as f64);
                sum.accumulate(model, GradientsParams::from_grads(part.backward(), model));
            }
            Ok(sum.grads())
        })?;
        println!("parts of {size}: {:.1?}", start.elapsed());
        Ok::<_, BoxError>((start.elapsed().as_secs_f64(), weights))
    };
    let (untuned, expected) = fixed(1)?;

    let (results, start) = (tempfile::tempdir()?, Instant::now());
    let job = Job::new("bench").start_at(BATCH).micro_batch_size(1).max_steps(STEPS);
    let mut tuner =
        Tuner::open(&results, job.store(Store::Sqlite))?.on(&device).gpu(Gpu::None).quiet();
    let weights = tuner.train(|run| {
        let run = &*run;
        train(&device, run.batches(batches()), |model, loss| {
            Ok(accumulate(run, model, &[1; BATCH], loss)?.0)
        })
    })?;
    let tuned = start.elapsed().as_secs_f64();

    let best = [16, 8, 4]
        .into_iter()
        .try_fold(untuned, |best, size| fixed(size).map(|run| best.min(run.0)))?;
    let summary = tuner.summary().ok_or("no summary")?;
    let claim = summary.net_time_change().ok_or("no claim")?;
    let difference = weights.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    let (change, share) = (tuned / untuned - 1.0, (untuned - tuned) / (untuned - best));
    println!(
        "tuned: {tuned:.1}s, in parts of {:?}\nshare of the best gain: {share:.3}\nchange of time: {change:.3}, \
         claimed as {:.3} to {:.3}\nlargest difference of a weight: {difference:.1e}",
        summary.micro_batch_size(),
        claim.low(),
        claim.high()
    );
    let is_met =
        share >= 0.9 && (claim.low()..=claim.high()).contains(&change) && difference < 1e-3;
    if is_met { Ok(()) } else { Err("the tuner missed a target".into()) }
}
