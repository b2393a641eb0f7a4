//! The gradients of a batch, computed in parts of the size that the tuner chooses.

use std::ops::Range;

use ::burn::module::{Module, ModuleVisitor, Param};
use ::burn::optim::{GradientsAccumulator, GradientsParams};
use ::burn::tensor::{FloatDType, Tensor};
use procfs_core::process::Status;
use procfs_core::{FromRead, Meminfo};

use crate::lock::lock;
use crate::tuner::settings::micro_batch_size::{BATCH_NORM, OTHER_LOSS};
use crate::types::setting::MICRO_BATCH_SIZE;
use crate::{BoxError, Run};

/// A new size must leave room for this many times its forward pass, for the backward pass and for
/// longer batches.
const HEADROOM: u64 = 2;
/// Two splits agree if their losses differ by less than this share. The second is for a random loss.
const TOLERANCES: (f64, f64) = (2e-3, 0.1);

/// Splits a batch into micro-batches of [the size of the moment](Run::micro_batch_size), and returns the whole
/// batch's gradients and mean loss.
///
/// `weights` has what each sample counts for in the loss: 1, or its tokens for a loss per token. `loss`
/// gives the mean loss of a range of the samples. It may be called again for the same ones, so it should
/// change nothing. A model with batch normalisation, or whose loss is seen to depend on the split, stays
/// at your own size.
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
    let total = weights.iter().sum::<usize>() as f64;
    if !std::mem::replace(&mut lock(&run.checks).has_seen_layers, true) {
        let mut layers = Layers::default();
        model.visit(&mut layers);
        layers.has_batch_norm.then(|| run.keep(MICRO_BATCH_SIZE, BATCH_NORM));
    }
    let own = run.own_micro_batch_size();
    run.with_micro_batch_size(|mut size| {
        let checks = *lock(&run.checks);
        let is_new = size > checks.largest.0;
        if is_new && size != own && !has_room(checks.largest.1.saturating_mul(size as u64)) {
            return Err("the host would run out of memory".into());
        }
        if size != own && !checks.has_compared_losses {
            let sample = &weights[..size.max(own).min(weights.len())];
            if !is_same_when_split(sample, size.min(own), &mut loss)? {
                run.keep(MICRO_BATCH_SIZE, OTHER_LOSS);
                size = own;
            }
            lock(&run.checks).has_compared_losses = sample.len() > size.min(own);
        }
        let (mut summed, mut mean) = (GradientsAccumulator::new(), None::<Tensor<1>>);
        for (range, weight) in parts(weights, size) {
            let before = (is_new && mean.is_none()).then(resident_bytes);
            let part = loss(range) * (weight / total);
            if let Some(before) = before {
                lock(&run.checks).largest =
                    (size, resident_bytes().saturating_sub(before) / size as u64);
            }
            summed.accumulate(model, GradientsParams::from_grads(part.backward(), model));
            let part = part.without_autodiff();
            mean = Some(mean.map_or(part.clone(), |sum| sum + part));
        }
        let (gradients, mean) = (summed.grads(), mean.ok_or("the batch's weights add up to 0")?);
        if size != own {
            // burn tells of running out of memory only when something that it spoilt is read.
            let mut sum = Sum { gradients: &gradients, sum: mean.clone().cast(FloatDType::F32) };
            model.visit(&mut sum);
            sum.sum.try_into_data()?;
        }
        Ok((gradients, mean))
    })
}

/// Each with its weight. One with no weight has no mean loss, and is left out.
fn parts(weights: &[usize], size: usize) -> impl Iterator<Item = (Range<usize>, f64)> {
    let part = move |(index, part): (usize, &[usize])| {
        (index * size..index * size + part.len(), part.iter().sum::<usize>() as f64)
    };
    weights.chunks(size).enumerate().map(part).filter(|part| part.1 > 0.0)
}

fn is_same_when_split(
    weights: &[usize],
    size: usize,
    loss: &mut impl FnMut(Range<usize>) -> Tensor<1>,
) -> Result<bool, BoxError> {
    let mut at = |size| {
        parts(weights, size).try_fold(0.0, |sum, (range, weight)| {
            Ok::<_, BoxError>(sum + weight * loss(range).try_into_scalar::<f64>()?)
        })
    };
    let (whole, again, split) = (at(weights.len().max(1))?, at(weights.len().max(1))?, at(size)?);
    let noise = (whole - again).abs();
    let tolerance = if noise > 0.0 { TOLERANCES.1 } else { TOLERANCES.0 };
    // A loss that is not finite shows nothing.
    Ok(!(whole + split).is_finite()
        || (whole - split).abs() <= tolerance * whole.abs() + 10.0 * noise)
}

/// A host that runs out of memory kills the process, so it cannot be left to a failed step to tell.
fn has_room(bytes: u64) -> bool {
    let available =
        Meminfo::from_file("/proc/meminfo").ok().and_then(|memory| memory.mem_available);
    available.is_none_or(|available| bytes.saturating_mul(HEADROOM) <= available)
}

fn resident_bytes() -> u64 {
    let status = Status::from_file("/proc/self/status").ok();
    1024 * status.and_then(|status| status.vmrss).unwrap_or(0)
}

#[derive(Default)]
struct Layers {
    has_batch_norm: bool,
}

impl ModuleVisitor for Layers {
    fn enter_module(&mut self, _name: &str, container_type: &str) {
        self.has_batch_norm |= container_type.contains("BatchNorm");
    }

    /// Weights are made at their first use, and must not count as a sample's memory.
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        param.val();
    }
}

struct Sum<'a> {
    gradients: &'a GradientsParams,
    sum: Tensor<1>,
}

impl ModuleVisitor for Sum<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        if let Some(gradient) = self.gradients.get::<D>(param.id) {
            let part = gradient.sum().cast(FloatDType::F32).to_device(&self.sum.device());
            self.sum = self.sum.clone() + part;
        }
    }
}
