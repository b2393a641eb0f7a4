//! The handles that the user's training closure holds.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use rand::RngExt;

use super::active_run::ActiveRun;
use super::batches::{BatchSource, Batches};
use crate::data::error::Result;
use crate::data::record::Outcome;
use crate::decide::seeds::{self, Purpose};
use crate::edge::events::Events;
use crate::edge::handlers::console::StepCount;
use crate::edge::lock;

/// One training, at one batch size. [`Tuner::train`](crate::Tuner::train) hands it to your closure.
pub struct Run {
    active: Mutex<ActiveRun>,
    step_count: Arc<StepCount>,
    batch_size: usize,
}

/// One pass over the data. It ends at [`report`](Epoch::report), or else when the next one is asked
/// for.
#[derive(Debug)]
pub struct Epoch<'run> {
    run: &'run Run,
    number: usize,
}

impl Run {
    /// The global batch size to train with.
    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// `base`, the learning rate that suits the job's starting size, scaled to this run's size.
    pub fn learning_rate(&self, base: f64) -> f64 {
        let job = &lock(&self.active).session.job;
        base * job.lr_scaling.factor(self.batch_size as f64 / job.starting_size() as f64)
    }

    /// The run's number within its job, from 1, as in the CSV files.
    pub fn number(&self) -> u64 {
        lock(&self.active).record.number
    }

    /// A seed for the weights and the shuffle, made from the job's seed and the run's number. It
    /// is below 2^32, which every framework accepts.
    pub fn seed(&self) -> u64 {
        let active = lock(&self.active);
        seeds::stream(active.session.job.seed, Purpose::Model, active.record.number)
            .random::<u32>()
            .into()
    }

    /// How the run ended, or `None` while it goes on.
    pub fn outcome(&self) -> Option<Outcome> {
        lock(&self.active).record.outcome
    }

    /// The tuner's events, for logging your own.
    pub fn events(&self) -> Events {
        lock(&self.active).session.events.clone()
    }

    /// The next epoch, or `None` when the run is over.
    ///
    /// # Errors
    ///
    /// If the loader holds fewer samples than a batch size of the job, or if a job with a target
    /// used up its epochs without reporting a metric.
    pub fn next_epoch(&mut self) -> Result<Option<Epoch<'_>>> {
        let number = lock(&self.active).next_epoch()?;
        Ok(number.map(|number| Epoch { run: self, number }))
    }

    pub(super) fn new(active: ActiveRun) -> Run {
        let (step_count, batch_size) =
            (Arc::clone(&active.session.step_count), active.record.batch_size);
        Run { active: Mutex::new(active), step_count, batch_size }
    }

    pub(super) fn into_active(self) -> ActiveRun {
        self.active.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("batch_size", &self.batch_size).finish_non_exhaustive()
    }
}

impl Epoch<'_> {
    /// The epoch's number within its run, from 1.
    pub fn number(&self) -> usize {
        self.number
    }

    /// Wraps the training batches, once in each epoch. Iterate over validation batches directly.
    pub fn batches<Kind, Source: BatchSource<Kind>>(
        &self,
        source: Source,
    ) -> Batches<'_, Source::Iter> {
        let run = self.run;
        Batches::new(&run.active, &run.step_count.done, run.batch_size, source.open(run.batch_size))
    }

    /// Ends the epoch with its validation metric. NaN or infinity ends the run as
    /// [`Outcome::Diverged`].
    ///
    /// # Errors
    ///
    /// If the loader holds fewer samples than a batch size of the job.
    pub fn report(self, metric: impl Into<f64>) -> Result<()> {
        lock(&self.run.active).end_epoch(Some(metric.into()))
    }
}
