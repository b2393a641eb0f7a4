//! A classifier with its optimizer: steps, validation, and saving.

use std::fs;
use std::path::{Path, PathBuf};

use burn::nn::loss::CrossEntropyLossConfig;
use burn::optim::decay::WeightDecayConfig;
use burn::optim::momentum::MomentumConfig;
use burn::optim::{GradientsParams, ModuleOptimizer, SgdConfig};
use burn::prelude::*;
use leanburn::{BoxError, Outcome, Run};

use super::images::Batch;
use super::layers::Classifier;

/// The learning rate rises over this share of the training, and then falls along a cosine.
const WARM_UP: f64 = 0.05;

pub struct Trainee<Model> {
    pub model: Model,
    optimizer: ModuleOptimizer,
    /// The summed loss since it was last taken, on the device, and its steps.
    losses: Option<(Tensor<1>, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Accuracy {
    pub top_1: f64,
    pub top_5: f64,
}

/// The factor on the learning rate at `progress`, which runs from 0 to 1.
pub fn schedule(progress: f64) -> f64 {
    (progress / WARM_UP).min(1.0) * f64::midpoint(1.0, (std::f64::consts::PI * progress).cos())
}

impl<Model: Classifier> Trainee<Model> {
    /// With SGD and Nesterov momentum.
    pub fn new(model: Model, weight_decay: f32) -> Self {
        let momentum = MomentumConfig::new().with_dampening(0.0).with_nesterov(true);
        let sgd = SgdConfig::new().with_momentum(Some(momentum));
        Trainee {
            model,
            optimizer: sgd.with_weight_decay(Some(WeightDecayConfig::new(weight_decay))).init(),
            losses: None,
        }
    }

    pub fn step(&mut self, batch: Batch, learning_rate: f64) -> Result<(), BoxError> {
        let cross_entropy = CrossEntropyLossConfig::new().init(&batch.images.device());
        let loss = cross_entropy.forward(self.model.logits(batch.images), batch.labels);
        let gradients = GradientsParams::from_grads(loss.backward(), &self.model);
        self.model = self.optimizer.step(learning_rate, self.model.clone(), gradients);
        let loss = loss.without_autodiff();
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

    /// The mean training loss since the last call.
    pub fn take_loss(&mut self) -> Result<f64, BoxError> {
        let (sum, steps) = self.losses.take().ok_or("no training image could be read")?;
        Ok(sum.try_into_scalar::<f64>()? / steps as f64)
    }

    pub fn validate(
        &self,
        batches: impl Iterator<Item = Result<Batch, BoxError>>,
    ) -> Result<Accuracy, BoxError> {
        let model = self.model.valid();
        let (mut images, mut first, mut in_five) = (0.0, 0.0, 0.0);
        for batch in batches {
            let batch = batch?;
            let logits = model.logits(batch.images);
            let of_label =
                logits.clone().gather(1, batch.labels.unsqueeze_dim(1)).expand(logits.shape());
            // The label's rank. A tie or a NaN counts against it.
            let ranks = logits.lower(of_label).bool_not().int().sum_dim(1);
            for rank in ranks.try_into_data()?.iter::<i32>() {
                images += 1.0;
                first += f64::from(rank <= 1);
                in_five += f64::from(rank <= 5);
            }
        }
        if images == 0.0 {
            Err("no validation image could be read".into())
        } else {
            Ok(Accuracy { top_1: first / images, top_5: in_five / images })
        }
    }

    /// Call it before the epoch is reported. The checkpoint before it stays too, so that whichever
    /// epoch the history has last, there is one for it.
    pub fn save_checkpoint(&self, checkpoints: &Path, epoch: usize) -> Result<(), BoxError> {
        let folder = checkpoints.join(epoch.to_string());
        fs::create_dir_all(&folder)?;
        self.model.clone().save_file(folder.join("model.bpk"))?;
        self.optimizer.save(folder.join("optimizer.bpk"))?;
        if let Some(old) = epoch.checked_sub(2) {
            let _ = fs::remove_dir_all(checkpoints.join(old.to_string()));
        }
        Ok(())
    }

    /// As it was after `epochs`. With 0, as it is.
    pub fn restored(self, checkpoints: &Path, epochs: usize) -> Result<Self, BoxError> {
        if epochs == 0 {
            return Ok(self);
        }
        let folder = checkpoints.join(epochs.to_string());
        let fault = |error| {
            format!(
                "cannot resume from {}: {error}. Give the --model that it began with, or start \
                 again without --resume.",
                folder.display()
            )
        };
        let model = self.model.try_load_file(folder.join("model.bpk")).map_err(fault)?;
        Ok(Trainee {
            model,
            optimizer: self.optimizer.load(folder.join("optimizer.bpk")).map_err(fault)?,
            losses: None,
        })
    }

    /// Saves the model of a run that is over, unless it was given up, and drops its checkpoints.
    pub fn finish(self, run: &Run) -> Result<(), BoxError> {
        if matches!(
            run.outcome(),
            Some(Outcome::Reached | Outcome::Completed | Outcome::OutOfEpochs)
        ) {
            let path = run.folder().join(format!("model-{}.bpk", run.number()));
            self.model.save_file(&path)?;
            super::say(format_args!("saved {}", path.display()));
        }
        let _ = fs::remove_dir_all(checkpoints_of(run));
        Ok(())
    }
}

pub fn checkpoints_of(run: &Run) -> PathBuf {
    run.folder().join(format!("checkpoints-{}", run.number()))
}
