//! What is kept of each epoch, window and logged value within a run.

use super::{Disturbance, EnergySource};
use crate::types::setting::Configuration;
use crate::types::units::{Joules, Seconds, Usage, Watts};

#[derive(Clone, Debug, PartialEq)]
pub struct EpochRecord {
    pub run: u64,
    /// From 1.
    pub epoch: usize,
    pub steps: usize,
    pub usage: Usage,
    /// The part of `usage` spent in the training steps.
    pub steps_usage: Usage,
    pub metric: Option<f64>,
    /// An estimate, by the host's clock.
    pub data_wait: Option<Seconds>,
    pub power_limit: Option<Watts>,
    pub energy_source: EnergySource,
    /// Energy by device, where there are several.
    pub device_energy: Vec<Joules>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WindowRecord {
    pub run: u64,
    pub epoch: usize,
    pub first_step: usize,
    pub warmup_steps: usize,
    pub profile_steps: usize,
    pub configuration: Configuration,
    /// When the profiled steps began, from the start of the run.
    pub start: Option<Seconds>,
    /// Of the profiled steps alone.
    pub usage: Usage,
    pub batch_size: usize,
    pub samples: usize,
    /// The share of a full reading that this window gives: 1, less if it was scaled down, and 0
    /// if it was set aside.
    pub weight: f64,
    pub disturbance: Option<Disturbance>,
    pub energy_source: EnergySource,
    /// Counts up each time that the batch size is profiled afresh.
    pub generation: u64,
    /// Windows of one block are compared with each other. It counts from 1 within the run.
    pub block: Option<u64>,
    /// What the user counted in its steps, such as tokens.
    pub work: Option<u64>,
}

/// A value that the training has logged.
#[derive(Clone, Debug, PartialEq)]
pub struct LogRecord {
    pub run: u64,
    /// From 1 within the run.
    pub number: u64,
    pub epoch: usize,
    pub step: usize,
    /// Of the run so far.
    pub usage: Usage,
    pub name: String,
    pub value: Option<f64>,
}

impl EpochRecord {
    /// An epoch of `run` with nothing measured yet.
    pub fn blank(run: u64) -> EpochRecord {
        EpochRecord {
            run,
            epoch: 0,
            steps: 0,
            usage: Usage::ZERO,
            steps_usage: Usage::ZERO,
            metric: None,
            data_wait: None,
            power_limit: None,
            energy_source: EnergySource::None,
            device_energy: Vec::new(),
        }
    }
}

impl WindowRecord {
    /// A window of `run` with nothing planned or measured yet.
    pub fn blank(run: u64, batch_size: usize) -> WindowRecord {
        WindowRecord {
            run,
            epoch: 0,
            first_step: 0,
            warmup_steps: 0,
            profile_steps: 0,
            configuration: Configuration::default(),
            start: None,
            usage: Usage::ZERO,
            batch_size,
            samples: 0,
            weight: 1.0,
            disturbance: None,
            energy_source: EnergySource::None,
            generation: 0,
            block: None,
            work: None,
        }
    }

    pub fn end_step(&self) -> usize {
        self.first_step.saturating_add(self.warmup_steps).saturating_add(self.profile_steps)
    }

    /// The window's work by the user's count, or else in samples.
    pub fn amount(&self) -> f64 {
        self.work.map_or(self.samples as f64, |work| work as f64).max(1.0)
    }
}
