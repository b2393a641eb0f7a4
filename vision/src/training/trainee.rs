//! A network with its optimizer, and the training step.

use std::ops::Range;

use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::{GradientsAccumulator, GradientsParams, ModuleOptimizer};
use burn::prelude::*;
use leanburn::burn::accumulate;
use leanburn::{BoxError, Run};

use super::loss_scale::LossScale;
use super::settings::{Precision, Settings};
use crate::data::images::Batch;
use crate::networks::layers::Classifier;

pub struct Trainee<Model> {
    pub model: Model,
    pub optimizer: ModuleOptimizer,
    settings: Settings,
    /// In f16, it is made at the first step.
    pub loss_scale: Option<LossScale>,
    /// The summed loss since it was last taken, on the device, and its steps.
    losses: Option<(Tensor<1>, usize)>,
}

impl<Model: Classifier> Trainee<Model> {
    pub fn new(model: Model, settings: &Settings) -> Self {
        let (optimizer, settings) = (settings.new_optimizer(), settings.clone());
        Trainee { model, optimizer, settings, loss_scale: None, losses: None }
    }

    /// The first share of the batch is on the model's device. Each other device gets a copy of the
    /// model for its share, and the gradients are summed. Devices queue their work, so they overlap.
    /// In a `run`, each share is computed in parts of its micro-batch size.
    pub fn step(
        &mut self,
        run: Option<&Run>,
        shares: Vec<Batch>,
        learning_rate: f64,
    ) -> Result<(), BoxError> {
        let home = shares.first().ok_or("the batch is empty")?.images.device().inner();
        if self.settings.precision == Precision::F16 && self.loss_scale.is_none() {
            self.loss_scale = Some(LossScale::new(&home));
        }
        let images: usize = shares.iter().map(|share| share.images.dims()[0]).sum();
        // A plain clone would share the running statistics of batch normalisation.
        let copy = |share: &Batch| self.model.valid().train().fork(&share.images.device());
        let copies: Vec<Model> = shares[1..].iter().map(copy).collect();
        let models = std::iter::once(&self.model).chain(&copies);
        let parts =
            models.zip(&shares).map(|(model, share)| self.backward(run, model, share, images));
        let parts = parts.collect::<Result<Vec<_>, _>>()?;

        let (mut summed, mut losses) = (GradientsAccumulator::new(), Vec::new());
        for (gradients, loss) in parts {
            summed.accumulate(&self.model, gradients.to_device(&home, &self.model));
            losses.push(loss.to_device(&home));
        }
        let mut gradients = summed.grads();
        if let Some(scale) = &mut self.loss_scale {
            scale.unscale(&mut gradients, &self.model);
        }
        self.model = self.optimizer.step(learning_rate, self.model.clone(), gradients);
        self.note(losses.into_iter().reduce(Tensor::add).ok_or("the batch is empty")?)
    }

    /// The mean training loss since the last call.
    pub fn take_loss(&mut self) -> Result<f64, BoxError> {
        let (sum, steps) = self.losses.take().ok_or("no training image could be read")?;
        Ok(sum.try_into_scalar::<f64>()? / steps as f64)
    }

    /// A share's part of the gradients and of the loss of a batch of `images`.
    fn backward(
        &self,
        run: Option<&Run>,
        model: &Model,
        share: &Batch,
        images: usize,
    ) -> Result<(GradientsParams, Tensor<1>), BoxError> {
        let (device, count) = (share.images.device(), share.images.dims()[0]);
        let smoothing =
            self.settings.label_smoothing.map(|share| share as f32).filter(|&share| share > 0.0);
        let cross_entropy = CrossEntropyLossConfig::new().with_smoothing(smoothing).init(&device);
        let scale = self
            .loss_scale
            .as_ref()
            .map(|scale| scale.0.clone().to_device(&device.clone().inner()));
        let scaled_loss = |part: Range<usize>| {
            let Batch { images: inputs, labels } = share.part(part);
            let logits = model.logits(inputs.cast(self.settings.precision.dtype()));
            let loss = cross_entropy.forward(logits, labels);
            let loss = if count < images { loss * (count as f64 / images as f64) } else { loss };
            scale.iter().fold(loss, |loss, scale| loss * Tensor::from_inner(scale.clone()))
        };
        let (gradients, loss) = match run {
            Some(run) => accumulate(run, model, &vec![1; count], scaled_loss)?,
            None => {
                let loss = scaled_loss(0..count);
                (GradientsParams::from_grads(loss.backward(), model), loss.without_autodiff())
            }
        };
        Ok((gradients, scale.into_iter().fold(loss, |loss, scale| loss / scale)))
    }

    fn note(&mut self, loss: Tensor<1>) -> Result<(), BoxError> {
        let (sum, steps) = match self.losses.take() {
            Some((sum, steps)) => (sum + loss, steps + 1),
            None => (loss, 1),
        };
        // burn tells of running out of memory only at a read. An early one lets the tuner see that
        // the batch size is the cause.
        if steps == 2 {
            sum.clone().try_into_data()?;
        }
        self.losses = Some((sum, steps));
        Ok(())
    }
}
