//! The gradients of a batch, computed in parts of the size that the tuner chooses.

use std::ops::Range;

use ::burn::module::Module;
use ::burn::optim::{GradientsAccumulator, GradientsParams};
use ::burn::tensor::Tensor;

use super::host_memory::{NO_ROOM, has_room, resident_bytes};
use super::sameness;
use crate::lock::lock;
use crate::types::setting::MICRO_BATCH_SIZE;
use crate::{BoxError, Run};

/// A new size must leave room for this many times its forward pass, for the backward pass and for
/// longer batches.
const HEADROOM: u64 = 2;

/// Splits a batch into micro-batches of [the size of the moment](Run::micro_batch_size), and returns the whole
/// batch's gradients and mean loss.
///
/// `weights` has what each sample counts for in the loss: 1, or its tokens for a loss per token. `loss`
/// gives the mean loss of a range of the samples. It may be called again for the same ones, so it should
/// change nothing. Now and then the gradients are compared with those at your own size. If they differ, or
/// the model has batch normalisation or dropout, it stays at your own size.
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
    if !std::mem::replace(&mut lock(&run.checks).has_seen_layers, true) {
        sameness::obstacle(model).into_iter().for_each(|cause| run.keep(MICRO_BATCH_SIZE, cause));
    }
    let (own, all) = (run.own_micro_batch_size(), 0..weights.len());
    let mut measured_loss = |samples: Range<usize>| {
        let size = samples.len();
        let before = (size > lock(&run.checks).largest.0).then(resident_bytes);
        let loss = loss(samples);
        if let Some(before) = before {
            lock(&run.checks).largest =
                (size, resident_bytes().saturating_sub(before) / size as u64);
        }
        loss
    };
    let mut gradients_of =
        |samples, size| gradients(model, weights, samples, size, &mut measured_loss);
    run.with_micro_batch_size(|size| {
        if size.min(all.end) == own.min(all.end) {
            return gradients_of(all.clone(), own);
        }
        let (largest, bytes_per_sample) = lock(&run.checks).largest;
        if size > largest && !has_room(bytes_per_sample.saturating_mul(HEADROOM * size as u64)) {
            return Err(NO_ROOM.into());
        }
        if !sameness::holds(run, model, weights, [own, size], &mut gradients_of)? {
            return gradients_of(all.clone(), own);
        }
        let (gradients, mean) = gradients_of(all.clone(), size)?;
        let is_finite = sameness::is_finite(model, &gradients, &mean)?;
        if is_finite { Ok((gradients, mean)) } else { gradients_of(all.clone(), own) }
    })
}

/// The gradients and the mean loss of `samples`, in parts of `size`. A part with no weight has no mean loss, and is left out.
fn gradients<M: Module>(
    model: &M,
    weights: &[usize],
    samples: Range<usize>,
    size: usize,
    loss: &mut impl FnMut(Range<usize>) -> Tensor<1>,
) -> Result<(GradientsParams, Tensor<1>), BoxError> {
    let weight = |part: &Range<usize>| weights[part.clone()].iter().sum::<usize>() as f64;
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
