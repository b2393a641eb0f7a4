//! Finds out whether a burn model's gradients depend on how its batch is split.

use ::burn::module::{Flag, Module, ModuleMapper, ModuleVisitor, Param};
use ::burn::optim::GradientsParams;
use ::burn::tensor::{DType, FloatDType, Tensor};
use rand::RngExt;

use super::device::location;
use crate::decisions::seeds::{self, Purpose};
use crate::device::training_device::Location;
use crate::os::mutex::lock;
use crate::tuner::run::StepKind;
use crate::tuner::settings::micro_batch_size::{BATCH_NORM, OTHER_LOSS, RECHECKED_SHARE};
use crate::types::setting::MICRO_BATCH_SIZE;
use crate::{BoxError, Run};

/// The share by which rounding may set two gradients apart: on a CPU, on a GPU's tensor cores, and in 16 bits.
const ROUNDING: [f64; 3] = [1e-4, 5e-3, 3e-2];
/// A gradient may cancel to nearly nothing, so it counts as at least this share of the median parameter's.
const LEAST_GRADIENT: f64 = 0.03;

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

/// A copy that shares the weights, and whose steps can be compared.
pub fn without_dropout<M: Module>(model: &M) -> M {
    model.clone().map(&mut Layers::default())
}

/// Whether this step may be taken at the size of its `kind`, in place of the user's `own`. It compares the whole step
/// for each new kind, and at random. If the gradients differ, the size is kept from then on.
pub fn holds(
    run: &Run,
    model: &impl Module,
    (own, kind): (usize, StepKind),
    mut gradients_at: impl FnMut(usize) -> Result<GradientsParams, BoxError>,
) -> Result<bool, BoxError> {
    let is_due = {
        let mut checks = lock(&run.checks);
        checks.steps += 1;
        let mut random = seeds::stream(run.seed(), Purpose::Checks, checks.steps);
        !checks.compared.contains(&kind) || random.random::<f64>() < RECHECKED_SHARE
    };
    if !is_due {
        return Ok(true);
    }
    let mut agree_with =
        |size| run.check(|| agree(model, &gradients_at(own)?, &gradients_at(size)?));
    match agree_with(kind.size)? {
        Some(true) => {
            lock(&run.checks).compared.insert(kind);
            Ok(true)
        }
        Some(false) => {
            let repeats = agree_with(own)? == Some(true);
            run.keep(MICRO_BATCH_SIZE, if repeats { OTHER_LOSS } else { RANDOM });
            Ok(false)
        }
        None => Ok(false),
    }
}

/// Reads a step's gradients. burn tells of running out of memory only when something that it spoilt is read.
pub fn is_finite(model: &impl Module, gradients: &GradientsParams) -> Result<bool, BoxError> {
    Ok(gaps(model, gradients, None)?.iter().all(|gap| gap.size.is_finite()))
}

/// Whether each parameter's gradient is the same up to rounding. `None` if one is not finite, which shows nothing.
fn agree(
    model: &impl Module,
    reference: &GradientsParams,
    other: &GradientsParams,
) -> Result<Option<bool>, BoxError> {
    let mut gaps = gaps(model, reference, Some(other))?;
    gaps.sort_by(|a, b| a.size.total_cmp(&b.size));
    let least = gaps.get(gaps.len() / 2).map_or(0.0, |median| LEAST_GRADIENT * median.size);
    let is_close = |gap: &Gap| gap.distance <= gap.rounding * gap.size.max(least);
    let is_same = reference.len() == other.len() && gaps.iter().all(is_close);
    Ok(gaps.iter().all(|gap| gap.size.is_finite()).then_some(is_same))
}

/// One parameter's gradient and its distance from another, each as a root mean square.
struct Gap {
    size: f64,
    distance: f64,
    rounding: f64,
}

fn gaps(
    model: &impl Module,
    gradients: &GradientsParams,
    others: Option<&GradientsParams>,
) -> Result<Vec<Gap>, BoxError> {
    let mut squares = Squares { gradients, others, means: Vec::new(), roundings: Vec::new() };
    model.visit(&mut squares);
    let Some(home) = squares.means.first().map(Tensor::device) else { return Ok(Vec::new()) };
    let means = squares.means.into_iter().map(|mean| mean.to_device(&home)).collect();
    let roots = Vec::from_iter(Tensor::cat(means, 0).try_into_data()?.iter::<f64>().map(f64::sqrt));
    let gap = |(roots, rounding): (&[f64], f64)| Gap {
        size: roots[0],
        distance: roots[roots.len() - 1],
        rounding,
    };
    Ok(roots.chunks(1 + usize::from(others.is_some())).zip(squares.roundings).map(gap).collect())
}

#[derive(Default)]
struct Layers {
    has_batch_norm: bool,
    has_dropout: bool,
    is_in_batch_norm: bool,
    is_in_dropout: bool,
}

impl ModuleVisitor for Layers {
    fn enter_module(&mut self, _name: &str, container_type: &str) {
        self.is_in_batch_norm = container_type.contains("BatchNorm");
        self.is_in_dropout = container_type.contains("Dropout");
        // A layer of the user's own may have no flag.
        self.has_batch_norm |= self.is_in_batch_norm && container_type != "Struct:BatchNorm";
    }

    fn visit_flag(&mut self, flag: &Param<Flag>) {
        self.has_batch_norm |= self.is_in_batch_norm && flag.is_enabled();
        self.has_dropout |= self.is_in_dropout && flag.is_enabled();
    }

    /// Weights are made at their first use, and must not count as a sample's memory.
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        param.val();
    }
}

impl ModuleMapper for Layers {
    fn enter_module(&mut self, name: &str, container_type: &str) {
        ModuleVisitor::enter_module(self, name, container_type);
    }

    fn map_flag(&mut self, flag: Param<Flag>) -> Param<Flag> {
        if self.is_in_dropout { flag.with_value(false) } else { flag }
    }

    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param
    }
}

struct Squares<'a> {
    gradients: &'a GradientsParams,
    others: Option<&'a GradientsParams>,
    /// For each parameter, that of its gradient and then that of any difference from the other.
    means: Vec<Tensor<1>>,
    roundings: Vec<f64>,
}

impl ModuleVisitor for Squares<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let Some(gradient) = self.gradients.get::<D>(param.id) else { return };
        self.roundings.push(match gradient.dtype() {
            DType::F16 | DType::BF16 => ROUNDING[2],
            _ => ROUNDING[usize::from(location(&gradient.device()) != Location::Cpu)],
        });
        let difference = self.others.map(|others| {
            others.get::<D>(param.id).map_or(gradient.clone(), |other| gradient.clone() - other)
        });
        let mean_square = |tensor: Tensor<D>| tensor.cast(FloatDType::F32).square().mean();
        self.means.extend([gradient].into_iter().chain(difference).map(mean_square));
    }
}
