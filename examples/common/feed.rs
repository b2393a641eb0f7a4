//! The stages of the input pipeline, from a dataset's images to a batch on each device.

use std::sync::Arc;

use burn::prelude::*;
use leanburn::{BoxError, Stages};

use super::buffers::Buffers;
use super::images::{self, Batch, HostBatch, ImageSource, Key, Normalisation, Sample};

pub struct Feed {
    pub source: Arc<dyn ImageSource>,
    normalisation: Normalisation,
    devices: Vec<Device>,
    buffers: Buffers,
}

impl Feed {
    pub fn new(
        source: Arc<dyn ImageSource>,
        normalisation: Normalisation,
        devices: &[Device],
    ) -> Feed {
        Feed { source, normalisation, devices: devices.to_vec(), buffers: Buffers::default() }
    }
}

impl Stages for Feed {
    type Key = Key;
    type Raw = (Key, Result<Vec<u8>, BoxError>);
    type Sample = Sample;
    type Collated = Vec<HostBatch>;
    /// Each device's share of the batch. A very small batch leaves the last devices out.
    type Batch = Vec<Batch>;

    fn read(&self, key: Key) -> Result<Self::Raw, BoxError> {
        Ok((key, self.source.read(key.index)))
    }

    fn decode(&self, (key, bytes): Self::Raw) -> Result<Option<Sample>, BoxError> {
        Ok(self.source.decode(key, bytes))
    }

    fn collate(&self, samples: Vec<Sample>) -> Result<Vec<HostBatch>, BoxError> {
        let shares = samples.chunks(samples.len().div_ceil(self.devices.len()).max(1));
        let collate =
            |share| images::collate(share, self.source.side(), self.normalisation, &self.buffers);
        Ok(shares.map(collate).collect())
    }

    fn upload(&self, shares: Vec<HostBatch>) -> Result<Vec<Batch>, BoxError> {
        Ok(shares
            .into_iter()
            .zip(&self.devices)
            .map(|(share, on)| images::upload(share, on))
            .collect())
    }
}
