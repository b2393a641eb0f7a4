//! Finds out whether a burn model's gradients depend on how its batch is split.

use std::ops::Range;

use ::burn::module::{Flag, Module, ModuleVisitor, Param};
use ::burn::optim::GradientsParams;
use ::burn::tensor::{DType, FloatDType, Tensor};
use rand::RngExt;

use super::device::location;
use crate::device::training_device::Location;
use crate::lock::lock;
use crate::tuner::settings::micro_batch_size::{BATCH_NORM, OTHER_LOSS};
use crate::tuning::seeds::{self, Purpose};
use crate::types::setting::MICRO_BATCH_SIZE;
use crate::{BoxError, Run};

/// The share by which rounding may set two gradients apart: on a CPU, on a GPU's tensor cores, and in 16 bits.
const ROUNDING: [f64; 3] = [1e-4, 5e-3, 3e-2];
/// Checks at random steps compute this share of the run's samples again.
const RECHECKED_SHARE: f64 = 0.01;

const RANDOM: &str = "the loss draws random numbers, as dropout does, so two splits cannot be compared. If you know \
                      that they give the same model, split the batch yourself in `Run::with_micro_batch_size`.";

/// A cause for keeping the size that the layers show.
pub fn obstacle(model: &impl Module) -> Option<&'static str> {
    let mut layers = Layers::default();
    model.visit(&mut layers);
    // A visitor is not shown a layer's probability. A parameter prints no values.
    let described = format!("{model:?}");
    let drops = described.split("Dropout { prob: ").skip(1).any(|rest| !rest.starts_with("0.0,"));
    let is_random = drops && layers.has_dropout;
    layers.has_batch_norm.then_some(BATCH_NORM).or(is_random.then_some(RANDOM))
}

/// Whether this step may be taken at the second of the sizes, in place of the user's own. It compares some
/// gradients in each new kind of step, and at random. If they differ, the size is kept from then on.
pub fn holds(
    run: &Run,
    model: &impl Module,
    weights: &[usize],
    [own, size]: [usize; 2],
    gradients_of: &mut impl FnMut(Range<usize>, usize) -> Result<(GradientsParams, Tensor<1>), BoxError>,
) -> Result<bool, BoxError> {
    let span = own.max(size);
    let spans =
        (0..weights.len()).step_by(span).map(|start| start..weights.len().min(start + span));
    let is_telling = |samples: &Range<usize>| {
        samples.len() > own.min(size) && weights[samples.clone()].iter().any(|&weight| weight > 0)
    };
    let spans = Vec::from_iter(spans.filter(is_telling));
    let kind = |samples: &Range<usize>| {
        let weights = &weights[samples.clone()];
        [
            size > own,
            weights.len() < span,
            weights.contains(&0),
            weights.iter().any(|&weight| weight != weights[0]),
        ]
    };
    let (at_random, mut kinds) = {
        let mut checks = lock(&run.checks);
        checks.steps += 1;
        let mut random = seeds::stream(run.seed(), Purpose::Checks, checks.steps);
        let chance = RECHECKED_SHARE * spans.len() as f64 / 2.0;
        (
            (random.random::<f64>() < chance).then(|| random.random_range(0..spans.len())),
            checks.compared.clone(),
        )
    };
    for (index, samples) in spans.into_iter().enumerate() {
        if !kinds.insert(kind(&samples)) && at_random != Some(index) {
            continue;
        }
        let mut compare = |sizes: [usize; 2]| {
            let [reference, other] = sizes.map(|size| gradients_of(samples.clone(), size));
            let ((reference, loss), (other, _)) = (reference?, other?);
            let (norm, distance) = norms(model, &reference, Some(&other))?;
            let is_same = reference.len() == other.len() && distance <= rounding(&loss) * norm;
            Ok::<_, BoxError>(norm.is_finite().then_some(is_same))
        };
        match run.check(|| compare([own, size]))? {
            Some(true) => _ = lock(&run.checks).compared.insert(kind(&samples)),
            // A gradient that is not finite shows nothing.
            None => return Ok(false),
            Some(false) => {
                let repeats = run.check(|| compare([own, own]))? == Some(true);
                run.keep(MICRO_BATCH_SIZE, if repeats { OTHER_LOSS } else { RANDOM });
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Reads a step's results. burn tells of running out of memory only when something that it spoilt is read.
pub fn is_finite(
    model: &impl Module,
    gradients: &GradientsParams,
    loss: &Tensor<1>,
) -> Result<bool, BoxError> {
    Ok((norms(model, gradients, None)?.0 + loss.clone().try_into_scalar::<f64>()?).is_finite())
}

/// The norm of `gradients`, and their distance from `others`.
fn norms(
    model: &impl Module,
    gradients: &GradientsParams,
    others: Option<&GradientsParams>,
) -> Result<(f64, f64), BoxError> {
    let mut squares = Squares { gradients, others, sums: [None, None] };
    model.visit(&mut squares);
    let [norm, distance] =
        squares.sums.map(|sum| sum.map_or(Ok(0.0), |sum| sum.try_into_scalar::<f64>()));
    Ok((norm?.sqrt(), distance?.sqrt()))
}

fn rounding(loss: &Tensor<1>) -> f64 {
    match loss.dtype() {
        DType::F16 | DType::BF16 => ROUNDING[2],
        _ => ROUNDING[usize::from(location(&loss.device()) != Location::Cpu)],
    }
}

#[derive(Default)]
struct Layers {
    has_batch_norm: bool,
    has_dropout: bool,
    is_in_dropout: bool,
}

impl ModuleVisitor for Layers {
    fn enter_module(&mut self, _name: &str, container_type: &str) {
        self.has_batch_norm |= container_type.contains("BatchNorm");
        self.is_in_dropout = container_type.contains("Dropout");
    }

    fn visit_flag(&mut self, flag: &Param<Flag>) {
        self.has_dropout |= self.is_in_dropout && flag.is_enabled();
    }

    /// Weights are made at their first use, and must not count as a sample's memory.
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        param.val();
    }
}

struct Squares<'a> {
    gradients: &'a GradientsParams,
    others: Option<&'a GradientsParams>,
    /// Of the gradients, and of their differences from the others.
    sums: [Option<Tensor<1>>; 2],
}

impl ModuleVisitor for Squares<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let Some(gradient) = self.gradients.get::<D>(param.id) else { return };
        let other = self.others.and_then(|others| others.get::<D>(param.id));
        let difference = other.map(|other| gradient.clone() - other);
        for (sum, tensor) in self.sums.iter_mut().zip([Some(gradient), difference]) {
            let Some(square) = tensor.map(|tensor| tensor.cast(FloatDType::F32).square().sum())
            else {
                continue;
            };
            *sum = Some(
                sum.take().map_or(square.clone(), |sum| square.to_device(&sum.device()) + sum),
            );
        }
    }
}
