//! The burn integration. burn's types appear here and nowhere else in this crate.
//!
//! With it, [`Tuner::on`](crate::Tuner::on) takes a `&Device`, and
//! [`Epoch::batches`](crate::Epoch::batches) takes a reference to a `DataLoader`. Build the loader
//! with [`Run::batch_size`](crate::Run::batch_size): a loader does not tell its own.
//!
//! The feature `train` adds `TunedTraining`, which sets up burn's `SupervisedTraining`, as the example `learner` shows.
//! The features `cuda` and `vulkan` add a GPU backend, and `devices` to find its devices.

#[cfg(any(feature = "cuda", feature = "vulkan"))]
mod backend;
mod checkpointing;
mod device;
mod host_memory;
#[cfg(feature = "train")]
mod learner;
#[cfg(feature = "train")]
mod metrics;
#[cfg(feature = "train")]
mod outputs;
mod parts;
mod sameness;
#[cfg(feature = "train")]
mod strategy;
#[cfg(feature = "train")]
mod training;

use std::sync::Arc;

use ::burn::data::dataloader::{DataLoader, DataLoaderIterator};

#[cfg(any(feature = "cuda", feature = "vulkan"))]
pub use self::backend::devices;
pub use self::checkpointing::Checkpointing;
pub use self::parts::accumulate;
#[cfg(feature = "train")]
pub use self::{
    learner::{TunedStopping, tuned_loader},
    metrics::EnergyMetric,
    training::TunedTraining,
};
use crate::BatchSource;
use crate::tuner::batches::Opened;

mod kind {
    pub enum SharedLoader {}
    pub enum Loader {}
}

impl<'a, Batch> BatchSource<kind::Loader> for &'a (dyn DataLoader<Batch> + '_) {
    type Iter = Box<dyn DataLoaderIterator<Batch> + 'a>;

    fn open(self, batch_size: usize) -> Opened<Self::Iter> {
        let samples = self.num_items();
        Opened {
            iter: self.iter(),
            steps: Some(samples.div_ceil(batch_size)),
            // With several workers the short batch can come anywhere, so samples are counted.
            samples: Some((samples, |iter| iter.progress().items_processed)),
        }
    }
}

impl<'a, Batch> BatchSource<kind::SharedLoader> for &'a Arc<dyn DataLoader<Batch> + '_> {
    type Iter = Box<dyn DataLoaderIterator<Batch> + 'a>;

    fn open(self, batch_size: usize) -> Opened<Self::Iter> {
        BatchSource::<kind::Loader>::open(self.as_ref(), batch_size)
    }
}
