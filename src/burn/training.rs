//! Sets up burn's `SupervisedTraining` with a loader and a loop that the tuner can change.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use ::burn::data::dataloader::batcher::Batcher;
use ::burn::data::dataloader::{DataLoader, DataLoaderIterator, Progress};
use ::burn::data::dataset::{Dataset, DatasetError};
use ::burn::tensor::Device;
use ::burn::train::metric::{Adaptor, Metric};
use ::burn::train::{LearnerModel, SupervisedTraining, TrainStep, TrainingStrategy, ValidLoader};

use super::strategy::Strategy;
use super::{EnergyMetric, TunedStopping};
use crate::tuner::handle::Handle;
use crate::{EnergySource, Run};

/// Takes the place of the training's `DataLoaderBuilder` and of `SupervisedTraining::new`, on one device.
///
/// The run's batch size is then always applied, and your own early stopping and checkpoints are respected. The loader's
/// workers are tuned, and with `grads_accumulation` so is the micro-batch size.
///
/// It sets the training strategy, and trains on the model's device. burn does not pass
/// `SupervisedTraining::gradient_checkpointing` on to a strategy, so turn that on in the device.
#[must_use]
pub struct TunedTraining<Item, Batch> {
    pub(super) run: Run,
    pub(super) batcher: Arc<dyn Batcher<Item, Batch>>,
    pub(super) batch_size: usize,
    pub(super) seed: Option<u64>,
    pub(super) workers: usize,
    pub(super) goal: Option<TunedStopping>,
}

impl<Item: Clone + Send + 'static, Batch: Send + 'static> TunedTraining<Item, Batch> {
    /// As with `DataLoaderBuilder`, the defaults are batches of 1, no shuffle and no workers.
    pub fn new(run: &Run, batcher: impl Batcher<Item, Batch> + 'static) -> Self {
        let (run, batcher) = (run.share(), Arc::new(batcher));
        TunedTraining { run, batcher, batch_size: 1, seed: None, workers: 0, goal: None }
    }

    /// Your own size of one batch. Times `grads_accumulation`, it must be the job's starting size.
    pub fn batch_size(self, batch_size: usize) -> Self {
        TunedTraining { batch_size, ..self }
    }

    /// Shuffles each epoch. The order depends on the seed and the epoch alone.
    pub fn shuffle(self, seed: u64) -> Self {
        TunedTraining { seed: Some(seed), ..self }
    }

    /// Your own number of workers. The tuner may try more.
    pub fn num_workers(self, workers: usize) -> Self {
        TunedTraining { workers, ..self }
    }

    /// The metric of the job's target or tolerance, as for [`TunedStopping::new`].
    pub fn metric(self, metric: &impl Metric) -> Self {
        TunedTraining { goal: Some(TunedStopping::new(&self.run, metric)), ..self }
    }

    /// The training, with any bound of the job's on the epochs, and with its energy among the metrics. Go on as you would with burn's own.
    pub fn build<M>(
        self,
        directory: impl AsRef<Path>,
        dataset: impl Dataset<Item> + 'static,
        validation: ValidLoader<M>,
    ) -> SupervisedTraining<M>
    where
        M: LearnerModel + TrainStep<Input = Batch>,
        <M as TrainStep>::Output: Adaptor<()>,
    {
        let run = &self.run;
        let mut training =
            SupervisedTraining::new(directory, Arc::new(Bypassed(run.handle())), validation);
        if !run.job().has_default_epochs || run.job().target.is_some() {
            training = training.num_epochs(run.max_epochs());
        }
        if run.handle().with(|driver| driver.device().source) != Some(EnergySource::None) {
            training = training
                .metric_train_numeric(EnergyMetric::energy(run))
                .metric_train_numeric(EnergyMetric::power(run));
        }
        let strategy = Strategy { setup: self, dataset: Arc::new(dataset) };
        training.with_training_strategy(TrainingStrategy::Custom(Arc::new(strategy)))
    }
}

impl<Item, Batch> fmt::Debug for TunedTraining<Item, Batch> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TunedTraining")
            .field("batch_size", &self.batch_size)
            .finish_non_exhaustive()
    }
}

/// The loader that burn is given. Only a strategy that has replaced ours reads it, and gets an error.
struct Bypassed(Handle);

impl<Batch: 'static> DataLoader<Batch> for Bypassed {
    fn iter<'a>(&'a self) -> Box<dyn DataLoaderIterator<Batch> + 'a> {
        let text = "`with_training_strategy` has replaced the strategy of `TunedTraining`. Leave it out, or for \
                    several devices use `tuned_loader`.";
        self.0.with(|driver| driver.refuse_set_up(text));
        Box::new(Failing(Some(Err(DatasetError::new(crate::Error::input(text))))))
    }

    fn num_items(&self) -> usize {
        1
    }

    fn to_device(&self, _: &Device) -> Arc<dyn DataLoader<Batch>> {
        Arc::new(Bypassed(self.0.clone()))
    }

    fn slice(&self, _: usize, _: usize) -> Arc<dyn DataLoader<Batch>> {
        Arc::new(Bypassed(self.0.clone()))
    }
}

struct Failing<Batch>(Option<Result<Batch, DatasetError>>);

impl<Batch> Iterator for Failing<Batch> {
    type Item = Result<Batch, DatasetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take()
    }
}

impl<Batch> DataLoaderIterator<Batch> for Failing<Batch> {
    fn progress(&self) -> Progress {
        Progress::new(0, 1, None)
    }
}
