//! The handles that the user's training closure holds.

use std::fmt;
use std::iter::FusedIterator;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use super::batches::{BatchSource, Batches};
use super::driver::Driver;
use super::handle::Handle;
use super::steps::{self, Steps};
use crate::decisions::activities::Activity;
use crate::events::Events;
use crate::types::error::Result;
use crate::types::job::Job;
use crate::types::record::{Outcome, RunRecord};
use crate::types::units::Usage;

/// One training, at one batch size. [`Tuner::train`](crate::Tuner::train) hands it to your closure.
pub struct Run {
    pub(super) handle: Handle,
    job: Job,
    /// The micro-batch sizes by level, from their first use on.
    pub(super) micro_batch_sizes: OnceLock<(usize, Vec<usize>)>,
    /// What `burn::accumulate` has learnt of the model.
    #[cfg(feature = "burn")]
    pub(crate) checks: std::sync::Mutex<SplitChecks>,
    number: u64,
    seed: u64,
    folder: PathBuf,
    events: Events,
}

#[cfg(feature = "burn")]
#[derive(Default)]
pub struct SplitChecks {
    pub has_seen_layers: bool,
    /// The kinds of step whose gradients have been compared.
    pub compared: std::collections::BTreeSet<StepKind>,
    /// The steps that have been taken at another size than the user's.
    pub steps: u64,
    /// The largest size that has run, and the host's memory that each of its samples took, in bytes.
    pub largest: (usize, u64),
    /// The largest part that is taken, once memory has run out at the user's size.
    pub most: Option<usize>,
}

/// What a step has in common with those that one comparison vouches for.
#[cfg(feature = "burn")]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepKind {
    pub size: usize,
    pub has_empty_sample: bool,
    pub is_uneven: bool,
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
        self.handle.batch_size
    }

    /// `base`, the learning rate that suits the job's starting size, scaled to this run's size.
    /// The flag `--batch-size` does not change which size that is.
    pub fn learning_rate(&self, base: f64) -> f64 {
        base * self.job.lr_scaling.factor(self.job.growth_at(self.batch_size()))
    }

    /// `base`, a count of steps that suits the job's starting size, scaled so that it takes the same samples at this
    /// run's size. Use it for a warm-up, a decay or an interval. It is 0 only if `base` is.
    pub fn steps(&self, base: usize) -> usize {
        ((base as f64 / self.job.growth_at(self.batch_size())).round() as usize).max(base.min(1))
    }

    /// The run's number within its job, from 1, as in the CSV files.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The most epochs that the run may take, for a learning-rate schedule.
    pub fn max_epochs(&self) -> usize {
        self.job.max_epochs
    }

    /// The epochs that have ended. At the start it is 0, unless the run was
    /// [resumed](crate::Tuner::resume).
    pub fn epochs_done(&self) -> usize {
        self.handle.with(|driver| Some(driver.machine.record()?.epochs)).flatten().unwrap_or(0)
    }

    /// The job's folder among the results, where models and checkpoints can go too.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A seed for the weights and the shuffle, made from the job's seed and the run's number. It
    /// is below 2^32, which every framework accepts.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// How the run ended, or `None` while it goes on.
    pub fn outcome(&self) -> Option<Outcome> {
        self.handle.with(|driver| driver.machine.record()?.outcome)?
    }

    /// After the loop, whether to save the model. It is false if the model is below the job's
    /// [tolerance](Job::tolerance), or if the tuner gave the run up, unless
    /// the job has a [budget](Job::budget) and this model is the closest so far.
    pub fn keep_model(&self) -> bool {
        self.handle.with(|driver| driver.machine.keeps_model()).unwrap_or(false)
    }

    /// The tuner's events, for logging your own.
    pub fn events(&self) -> Events {
        self.events.clone()
    }

    /// The next epoch, or `None` when the run is over.
    ///
    /// # Errors
    ///
    /// If the loader holds fewer samples than a batch size of the job, or if a job with a target
    /// used up its epochs without reporting a metric.
    pub fn next_epoch(&mut self) -> Result<Option<Epoch<'_>>> {
        let number = self.handle.with(Driver::next_epoch).transpose()?.flatten();
        Ok(number.map(|number| Epoch { run: self, number }))
    }

    /// Wraps the batches of a loop that has no epochs. The source may be endless: the batches end with
    /// it, or when the run is over.
    ///
    /// ```
    /// # let results = tempfile::tempdir()?;
    /// # let job = leanburn::Job::new("demo").start_at(64).max_steps(300).store(leanburn::Store::Sqlite);
    /// # let mut tuner = leanburn::Tuner::open(&results, job)?.gpu(leanburn::Gpu::None);
    /// # let (stream, evaluate) = (|| std::iter::repeat(()), || 0.5);
    /// tuner.train(|run| {
    ///     for (step, _batch) in (1..).zip(run.batches(stream())) {
    ///         if step % 100 == 0 {
    ///             run.report(run.set_aside(evaluate))?;
    ///         }
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), leanburn::BoxError>(())
    /// ```
    pub fn batches<Kind, Source: BatchSource<Kind>>(
        &self,
        source: Source,
    ) -> impl FusedIterator<Item = <Source::Iter as Iterator>::Item> {
        Steps::new(&self.handle, source.open(self.batch_size()))
    }

    /// Gives the validation metric in a loop over [`Run::batches`], or after it. The run may end here,
    /// and its batches with it. A metric with no step since the last one is ignored.
    ///
    /// # Errors
    ///
    /// As [`Epoch::report`].
    pub fn report(&self, metric: impl Into<f64>) -> Result<()> {
        steps::report(&self.handle, metric.into())
    }

    /// The most steps that the run may take, if the job has a bound.
    pub fn max_steps(&self) -> Option<usize> {
        self.job.max_steps
    }

    /// The steps in the epochs that have ended, or up to the last report. At the start it is 0, unless
    /// the run was [resumed](crate::Tuner::resume).
    pub fn steps_done(&self) -> usize {
        self.handle.with(|driver| driver.machine.record()?.steps).flatten().unwrap_or(0)
    }

    /// The run's time and energy so far, with its mean power. It does not wait for the device.
    pub fn usage(&self) -> Usage {
        self.handle.with(Driver::usage_so_far).flatten().map_or(Usage::ZERO, |both| both.0)
    }

    /// Adds a row to the job's `logs.csv`, with the step, time and energy at this moment.
    pub fn log(&self, name: &str, value: impl Into<f64>) {
        let (value, step) = (value.into(), self.handle.step_count.done.load(Ordering::Relaxed));
        self.handle.with(|driver| driver.log(name, value, step));
    }

    /// Adds to the work of the current step, in any unit that its time follows, such as tokens.
    /// Windows are then compared by work, which is far less noisy where steps are uneven.
    pub fn add_work(&self, amount: u64) {
        self.handle.step_count.work.fetch_add(amount, Ordering::Relaxed);
    }

    /// Adds to the padding tokens that the current step computes beside its [work](Run::add_work), for the report.
    pub fn add_padding(&self, tokens: u64) {
        self.handle.step_count.padding.fetch_add(tokens, Ordering::Relaxed);
    }

    /// Runs `save`, among the steps or between them. It is [set aside](Run::set_aside), and the report counts it
    /// as a checkpoint.
    pub fn checkpoint<T>(&self, save: impl FnOnce() -> T) -> T {
        self.set_aside(|| {
            self.handle.with(|driver| driver.note_activity(Activity::Evaluation));
            let result = save();
            self.handle.with(|driver| driver.note_activity(Activity::Checkpoint));
            result
        })
    }

    /// Runs `work`, such as an evaluation among the steps, and keeps it out of the
    /// windows. The tuner finds most such pauses by itself, at the price of a few windows.
    pub fn set_aside<T>(&self, work: impl FnOnce() -> T) -> T {
        self.aside(self.handle.step_count.done.load(Ordering::Relaxed), false, work)
    }

    /// Keeps `work` out of the windows, after `step` steps. With `is_overhead`, it counts as spent on tuning.
    pub(super) fn aside<T>(&self, step: usize, is_overhead: bool, work: impl FnOnce() -> T) -> T {
        let has_begun = self.handle.with(|driver| driver.begin_aside(step)) == Some(true);
        let result = work();
        if has_begun {
            self.handle.with(|driver| driver.end_aside(is_overhead));
        }
        result
    }

    /// The job as it stood when the run began.
    pub(crate) fn job(&self) -> &Job {
        &self.job
    }

    pub(crate) fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// The same run, for a framework that keeps it beyond the closure's borrow.
    #[cfg(feature = "train")]
    pub(crate) fn share(&self) -> Run {
        Run {
            handle: self.handle(),
            job: self.job.clone(),
            micro_batch_sizes: OnceLock::new(),
            checks: Default::default(),
            folder: self.folder.clone(),
            events: self.events(),
            ..*self
        }
    }

    pub(super) fn new(driver: Driver, record: &RunRecord, folder: PathBuf) -> Run {
        let (job, events) = (driver.machine.job().clone(), driver.events.clone());
        let handle = Handle::new(driver, record.batch_size);
        Run {
            handle,
            micro_batch_sizes: OnceLock::new(),
            job,
            #[cfg(feature = "burn")]
            checks: Default::default(),
            number: record.number,
            seed: record.seed,
            folder,
            events,
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("batch_size", &self.batch_size()).finish_non_exhaustive()
    }
}

impl<'run> Epoch<'run> {
    /// The run that it is part of, for [`Run::log`], [`Run::set_aside`] and the like.
    pub fn run(&self) -> &'run Run {
        self.run
    }

    /// The epoch's number within its run, from 1.
    pub fn number(&self) -> usize {
        self.number
    }

    /// Wraps the training batches, once in each epoch. Iterate over validation batches directly.
    pub fn batches<Kind, Source: BatchSource<Kind>>(
        &self,
        source: Source,
    ) -> Batches<'_, Source::Iter> {
        Batches::new(&self.run.handle, source.open(self.run.batch_size()))
    }

    /// Ends the epoch with its validation metric. If the job has a target or a tolerance, NaN ends
    /// the run as [`Outcome::Diverged`], and so does infinity if it has a target.
    ///
    /// # Errors
    ///
    /// If the loader holds fewer samples than a batch size of the job.
    pub fn report(self, metric: impl Into<f64>) -> Result<()> {
        self.run.handle.with(|driver| driver.end_epoch(Some(metric.into()))).unwrap_or(Ok(()))
    }
}
