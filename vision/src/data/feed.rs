//! The stages of the input pipeline, from a dataset's images to a batch on each device.

use std::sync::Arc;

use burn::prelude::*;
use leanburn::{BoxError, Stages};

use super::buffers::Buffers;
use super::images::{self, Batch, HostBatch, ImageSource, Key, Normalisation, Sample, Uploader};

pub struct Feed {
    pub source: Arc<dyn ImageSource>,
    /// One for each device.
    uploaders: Vec<Uploader>,
    buffers: Buffers,
}

impl Feed {
    pub fn new(
        source: Arc<dyn ImageSource>,
        normalisation: Normalisation,
        devices: &[Device],
    ) -> Feed {
        let uploader = |device| Uploader::new(normalisation, source.side(), device);
        Feed {
            uploaders: devices.iter().map(uploader).collect(),
            source,
            buffers: Buffers::default(),
        }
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
        let shares = samples.chunks(samples.len().div_ceil(self.uploaders.len()).max(1));
        Ok(shares.map(|share| images::collate(share, self.source.side(), &self.buffers)).collect())
    }

    fn upload(&self, shares: Vec<HostBatch>) -> Result<Vec<Batch>, BoxError> {
        Ok(shares.into_iter().zip(&self.uploaders).map(|(share, to)| to.upload(share)).collect())
    }
}
