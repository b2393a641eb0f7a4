//! What is to be measured, and what may be done to it.

use std::sync::Arc;

use super::node_reports::Node;
use super::selection::Gpu;
use super::training_device::TrainingDevice;
use crate::types::options::PowerControl;
use crate::types::warning::Warning;

pub type Warn = Arc<dyn Fn(Warning) + Send + Sync>;

pub struct Request<'a> {
    pub gpu: &'a Gpu,
    pub subject: Subject<'a>,
    pub mode: PowerControl,
    /// The job's seed, and a number that differs from one recurrence to the next.
    pub seed: (u64, u64),
    pub warn: Warn,
}

/// What is to be measured.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// Training in this process, on these devices if the user has said.
    Training(&'a [TrainingDevice]),
    /// Another program, which may use any visible GPU.
    Command,
    /// The same, which trains under the launcher, here and on these other nodes.
    Script(&'a [Node]),
}
