//! Dynamic loss scaling, which keeps small gradients from vanishing in f16. All of it runs on the
//! device, so that no step waits for a read.

use burn::module::{ModuleVisitor, Param};
use burn::optim::GradientsParams;
use burn::prelude::*;

const FIRST_SCALE: f32 = 4096.0;
/// The scale doubles over this many steps, and halves at each overflow.
const STEPS_TO_DOUBLE: f64 = 2000.0;

pub struct LossScale(pub Tensor<1>);

impl LossScale {
    pub fn new(device: &Device) -> LossScale {
        LossScale::at(FIRST_SCALE, device)
    }

    pub fn at(scale: f32, device: &Device) -> LossScale {
        LossScale(Tensor::from_data([scale], &device.clone().inner()))
    }

    /// Divides the gradients by the scale. If any has overflowed, they all become zero.
    pub fn unscale(&mut self, gradients: &mut GradientsParams, model: &impl Module) {
        let mut total = Total { gradients, sum: self.0.zeros_like() };
        model.visit(&mut total);
        let has_overflowed = total.sum.is_finite().bool_not();
        model.visit(&mut Unscale { gradients, scale: &self.0, has_overflowed: &has_overflowed });
        let grown = self.0.clone() * 2.0_f64.powf(1.0 / STEPS_TO_DOUBLE);
        self.0 = grown.mask_where(has_overflowed, self.0.clone() * 0.5).clamp_min(1.0);
    }
}

struct Total<'a> {
    gradients: &'a GradientsParams,
    sum: Tensor<1>,
}

impl ModuleVisitor for Total<'_> {
    fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
        if let Some(gradient) = self.gradients.get::<D>(parameter.id) {
            self.sum = self.sum.clone() + gradient.sum();
        }
    }
}

struct Unscale<'a> {
    gradients: &'a mut GradientsParams,
    scale: &'a Tensor<1>,
    has_overflowed: &'a Tensor<1, Bool>,
}

impl ModuleVisitor for Unscale<'_> {
    fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
        if let Some(gradient) = self.gradients.remove::<D>(parameter.id) {
            let mask = self.has_overflowed.clone().unsqueeze::<D>().expand(gradient.shape());
            let unscaled = gradient / self.scale.clone().unsqueeze::<D>();
            self.gradients.register(parameter.id, unscaled.mask_fill(mask, 0.0));
        }
    }
}
