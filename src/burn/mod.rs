//! The burn integration. burn's types appear here and nowhere else in this crate.
//!
//! With it, [`Tuner::on`](crate::Tuner::on) takes a `&Device`, and
//! [`Epoch::batches`](crate::Epoch::batches) takes a reference to a `DataLoader`. Build the loader
//! with [`Run::batch_size`](crate::Run::batch_size): a loader does not tell its own.
//!
//! The feature `train` adds what burn's `SupervisedTraining` needs, as the example `learner` shows.

#[cfg(feature = "train")]
mod learner;
#[cfg(feature = "train")]
mod metrics;

use std::sync::Arc;

use ::burn::data::dataloader::{DataLoader, DataLoaderIterator};
use ::burn::tensor::Device;

#[cfg(feature = "train")]
pub use self::{
    learner::{TunedStopping, tuned_loader},
    metrics::EnergyMetric,
};
use crate::driver::batches::Opened;
use crate::{BatchSource, TrainingDevice};

mod kind {
    pub enum SharedLoader {}
    pub enum Loader {}
}

impl From<&Device> for TrainingDevice {
    fn from(device: &Device) -> TrainingDevice {
        let debug = format!("{device:?}");
        let is_cpu = ["Flex(", "NdArray(", "Cube(Cpu", "LibTorch(Cpu"]
            .iter()
            .any(|sign| debug.contains(sign));
        let elsewhere = if is_cpu { TrainingDevice::cpu } else { TrainingDevice::other };
        let place = cuda_index(&debug).map_or_else(elsewhere, TrainingDevice::cuda);
        let device = device.clone();
        place.wait_with(move || Ok(device.sync()?))
    }
}

impl<'a, Batch> BatchSource<kind::Loader> for &'a (dyn DataLoader<Batch> + '_) {
    type Iter = Box<dyn DataLoaderIterator<Batch> + 'a>;

    fn open(self, batch_size: usize) -> Opened<Self::Iter> {
        let samples = self.num_items();
        Opened {
            iter: self.iter(),
            steps: samples.div_ceil(batch_size),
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

/// burn tells a device's index only to crates built with its backend, and this one has none. Its
/// debug form is the one view that every build has.
fn cuda_index(debug: &str) -> Option<usize> {
    if debug.contains("Remote(") {
        return None;
    }
    debug.rsplit_once("Cuda(")?.1.split(')').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_cuda_index_in_burns_debug_forms() {
        assert_eq!(cuda_index("Device<Cube(Cuda(Cuda(3)))>"), Some(3));
        assert_eq!(
            cuda_index("Device<Autodiff { device: Cube(Cuda(Cuda(12))), checkpointing: None }>"),
            Some(12)
        );
        assert_eq!(cuda_index("Device<LibTorch(Cuda(1))>"), Some(1));
        assert_eq!(cuda_index("Device<Remote(Cuda(0))>"), None);
        assert!(TrainingDevice::from(&Device::flex().autodiff()).is_cpu);
    }
}
