//! The gradients of a batch, computed in parts of the size that the tuner chooses.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use ::burn::module::Module;
use ::burn::optim::{GradientsAccumulator, GradientsParams};
use ::burn::tensor::Tensor;

use super::host_memory::{NO_ROOM, has_room, resident_bytes};
use super::sameness;
use crate::decisions::training::Exit;
use crate::os::mutex::lock;
use crate::tuner::failure;
use crate::tuner::run::StepKind;
use crate::types::setting::MICRO_BATCH_SIZE;
use crate::types::warning::{Warning, WarningKind};
use crate::{BoxError, Run};

/// A new size must leave room for this many times its forward pass, for the backward pass and for
/// longer batches.
const HEADROOM: u64 = 2;

/// Splits a batch into micro-batches of [the size of the moment](Run::micro_batch_size), and returns the whole
/// batch's gradients and mean loss.
///
/// `weights` has what each sample counts for in the loss: 1, or its tokens for a loss per token. `loss`
/// gives the mean loss of a range of the samples. It may be called again for the same ones, so it should
/// change nothing. At each new size, and now and then, the whole step's gradients are compared with those at your own
/// size. If they differ, or the model has batch normalisation or dropout, it stays at your own size. It goes below
/// that only after memory has run out.
///
/// # Errors
///
/// If the weights add up to 0, or the step fails at your own size.
pub fn accumulate<M: Module>(
    run: &Run,
    model: &M,
    weights: &[usize],
    mut loss: impl FnMut(Range<usize>) -> Tensor<1>,
) -> Result<(GradientsParams, Tensor<1>), BoxError> {
    let is_first = !std::mem::replace(&mut lock(&run.checks).has_seen_layers, true);
    if let Some(own) = run.job().micro_batch_size.filter(|_| is_first) {
        run.grow_micro_batches_from(own, 0);
        sameness::obstacle(model).into_iter().for_each(|cause| run.keep(MICRO_BATCH_SIZE, cause));
    }
    let mut measured_loss =
        |samples: Range<usize>| measured(run, samples.len(), resident_bytes, || loss(samples));
    step(run, model, weights, |size, _| gradients(model, weights, size, &mut measured_loss))
}

/// Takes a step at the size of the moment, if that gives the gradients of the user's own. `take` computes it in parts
/// of a size, and is told if that is only for a comparison.
pub(super) fn step<T>(
    run: &Run,
    model: &impl Module,
    weights: &[usize],
    mut take: impl FnMut(usize, bool) -> Result<(GradientsParams, T), BoxError>,
) -> Result<(GradientsParams, T), BoxError> {
    within_memory(run, |sizes| checked(run, model, weights, sizes, &mut take))
}

/// Calls `take` with the user's own size and that of the moment. Both are halved as long as memory runs out.
pub(super) fn within_memory<T>(
    run: &Run,
    mut take: impl FnMut([usize; 2]) -> Result<T, BoxError>,
) -> Result<T, BoxError> {
    loop {
        let most = lock(&run.checks).most.unwrap_or(usize::MAX);
        let own = run.own_micro_batch_size().min(most);
        let attempt = catch_unwind(AssertUnwindSafe(|| {
            run.with_micro_batch_size(|size| take([own, size.min(most).max(own)]))
        }));
        let is_too_large = matches!(failure::exit_of(&attempt), Exit::OutOfMemory);
        if !(is_too_large && own > 1 && run.tunes(MICRO_BATCH_SIZE)) {
            return attempt.unwrap_or_else(|panic| resume_unwind(panic));
        }
        lock(&run.checks).most = Some(own.div_ceil(2));
        let message =
            format!("memory has run out, so each step now takes parts of {}.", own.div_ceil(2));
        run.events().warn(Warning::new(WarningKind::MicroBatchKept, message));
    }
}

fn checked<T>(
    run: &Run,
    model: &impl Module,
    weights: &[usize],
    [own, size]: [usize; 2],
    take: &mut impl FnMut(usize, bool) -> Result<(GradientsParams, T), BoxError>,
) -> Result<(GradientsParams, T), BoxError> {
    if size.min(weights.len()) <= own {
        return take(own, false);
    }
    let (largest, bytes_per_sample) = lock(&run.checks).largest;
    if size > largest && !has_room(bytes_per_sample.saturating_mul(HEADROOM * size as u64)) {
        return Err(NO_ROOM.into());
    }
    let kind = StepKind {
        size,
        has_empty_sample: weights.contains(&0),
        is_uneven: weights.iter().any(|&weight| weight != weights[0]),
    };
    if sameness::holds(run, model, (own, kind), |size| Ok(take(size, true)?.0))? {
        let taken = take(size, false)?;
        if sameness::is_finite(model, &taken.0)? {
            return Ok(taken);
        }
    }
    take(own, false)
}

/// Does the `work` of a part. If it is the largest so far, it notes the host's memory that each sample has taken, by
/// the bytes that are `held` after it.
pub(super) fn measured<T>(
    run: &Run,
    samples: usize,
    held: fn() -> u64,
    work: impl FnOnce() -> T,
) -> T {
    let before = (samples > lock(&run.checks).largest.0).then(resident_bytes);
    let result = work();
    if let Some(before) = before {
        lock(&run.checks).largest = (samples, held().saturating_sub(before) / samples as u64);
    }
    result
}

/// The gradients and the mean loss of a batch, in parts of `size`. A part with no weight has no mean loss, and is left out.
fn gradients<M: Module>(
    model: &M,
    weights: &[usize],
    size: usize,
    loss: &mut impl FnMut(Range<usize>) -> Tensor<1>,
) -> Result<(GradientsParams, Tensor<1>), BoxError> {
    let weight = |part: &Range<usize>| weights[part.clone()].iter().sum::<usize>() as f64;
    let samples = 0..weights.len();
    let parts = samples.clone().step_by(size).map(|start| start..samples.end.min(start + size));
    let (mut summed, mut mean) = (GradientsAccumulator::new(), None::<Tensor<1>>);
    let total = weight(&samples);
    for part in parts.filter(|part| weight(part) > 0.0) {
        let share = weight(&part) / total;
        let part = if share < 1.0 { loss(part) * share } else { loss(part) };
        summed.accumulate(model, GradientsParams::from_grads(part.backward(), model));
        let part = part.without_autodiff();
        mean = Some(mean.map_or(part.clone(), |sum| sum + part));
    }
    Ok((summed.grads(), mean.ok_or("the batch's weights add up to 0")?))
}
