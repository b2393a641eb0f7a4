//! Prepares batches ahead of the training loop, so that the GPU does not wait for them.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::os::mutex::lock;
use crate::types::error::{BoxError, Error, Result};

/// The four tasks that make a batch. Each runs as soon as its inputs are ready.
///
/// For batches to be the same with any number of workers, put a sample's random seed in its key.
pub trait Stages: Send + Sync + 'static {
    /// Names one sample, such as its index with a seed.
    type Key: Send + 'static;
    /// A sample as it is stored.
    type Raw: Send + 'static;
    /// A sample ready to join a batch.
    type Sample: Send + 'static;
    /// A batch in the host's memory.
    type Collated: Send + 'static;
    /// A batch on the device.
    type Batch: Send + 'static;

    /// Fetches one sample.
    fn read(&self, key: Self::Key) -> Result<Self::Raw, BoxError>;

    /// Decodes and augments it. `None` leaves it out of its batch, and a batch with no sample left
    /// is passed over.
    fn decode(&self, raw: Self::Raw) -> Result<Option<Self::Sample>, BoxError>;

    /// Joins a batch's samples, which come in the order of their keys.
    fn collate(&self, samples: Vec<Self::Sample>) -> Result<Self::Collated, BoxError>;

    /// Starts the copy to the device. It need not wait for it to end.
    fn upload(&self, collated: Self::Collated) -> Result<Self::Batch, BoxError>;
}

/// Where a [`Pipeline`]'s tasks run. Clones share their threads.
///
/// Uploads have one further thread to themselves, since each thread that uses a GPU costs a stream and a memory
/// pool. So keep one runner for the whole program.
#[derive(Clone, Debug)]
pub struct Runner {
    workers: Option<Arc<ThreadPool>>,
    /// It is started at the first upload, and is `None` if the system refuses it.
    uploader: Arc<OnceLock<Option<ThreadPool>>>,
}

impl Runner {
    /// On the loop's own thread, when it asks for a batch.
    pub fn inline() -> Runner {
        Runner { workers: None, uploader: Arc::default() }
    }

    /// On a new rayon pool of `workers` threads, up to 1,024. With 0, inline.
    ///
    /// # Errors
    ///
    /// If there are too many, or the system refuses them.
    pub fn threads(workers: usize) -> Result<Runner> {
        let refuse = |cause: &dyn fmt::Display| {
            Error::input(format!("{workers} workers cannot be started: {cause}. Ask for fewer."))
        };
        match workers {
            0 => Ok(Runner::inline()),
            1025.. => Err(refuse(&"the most is 1024")),
            _ => {
                let builder = ThreadPoolBuilder::new()
                    .num_threads(workers)
                    .thread_name(|index| format!("leanburn-input-{index}"));
                Ok(Arc::new(builder.build().map_err(|error| refuse(&error))?).into())
            }
        }
    }

    /// Reads queue up behind those of earlier batches.
    fn start(&self, task: impl FnOnce() + Send + 'static) {
        match &self.workers {
            Some(pool) => pool.spawn_fifo(task),
            None => task(),
        }
    }

    /// What follows a task goes ahead of the queue, while its input is still in the cache.
    fn follow(&self, task: impl FnOnce() + Send + 'static) {
        match &self.workers {
            Some(pool) => pool.spawn(task),
            None => task(),
        }
    }

    fn upload(&self, task: impl FnOnce() + Send + 'static) {
        let start = || {
            ThreadPoolBuilder::new()
                .num_threads(1)
                .thread_name(|_| "leanburn-upload".into())
                .build()
                .ok()
        };
        match self.workers.as_ref().and_then(|_| self.uploader.get_or_init(start).as_ref()) {
            Some(pool) => pool.spawn_fifo(task),
            None => task(),
        }
    }

    pub(crate) fn workers(&self) -> usize {
        self.workers.as_ref().map_or(0, |pool| pool.current_num_threads())
    }

    /// A runner with that many workers of its own, and with this one's thread for uploads.
    pub(crate) fn with_workers(&self, workers: usize) -> Result<Runner> {
        Ok(Runner { uploader: Arc::clone(&self.uploader), ..Runner::threads(workers)? })
    }

    /// A loop that runs on the pool itself could wait for ever for its own thread.
    fn unless_this_thread(self) -> Runner {
        let is_on_pool =
            self.workers.as_ref().is_some_and(|pool| pool.current_thread_index().is_some());
        if is_on_pool { Runner::inline() } else { self }
    }
}

impl From<Arc<ThreadPool>> for Runner {
    fn from(pool: Arc<ThreadPool>) -> Runner {
        Runner { workers: Some(pool), uploader: Arc::default() }
    }
}

/// Turns keys into batches, in order and ahead of time.
///
/// ```
/// use leanburn::{BoxError, Pipeline, Runner, Stages};
///
/// struct Squares;
///
/// impl Stages for Squares {
///     type Key = u32;
///     type Raw = u32;
///     type Sample = u32;
///     type Collated = Vec<u32>;
///     type Batch = Vec<u32>;
///
///     fn read(&self, key: u32) -> Result<u32, BoxError> { Ok(key) }
///     fn decode(&self, raw: u32) -> Result<Option<u32>, BoxError> { Ok(Some(raw * raw)) }
///     fn collate(&self, samples: Vec<u32>) -> Result<Vec<u32>, BoxError> { Ok(samples) }
///     fn upload(&self, batch: Vec<u32>) -> Result<Vec<u32>, BoxError> { Ok(batch) }
/// }
///
/// let pipeline = Pipeline::new(Squares, Runner::threads(2)?);
/// let batches: Result<Vec<_>, _> = pipeline.batches(0..5, 2).collect();
/// assert_eq!(batches?, [vec![0, 1], vec![4, 9], vec![16]]);
/// # Ok::<(), BoxError>(())
/// ```
#[must_use]
pub struct Pipeline<S> {
    stages: Arc<S>,
    pub(crate) runner: Runner,
    /// Where the tuner chooses the workers, it gives the runner of the moment. It is called once in each step.
    pub(crate) chosen_runner: Option<ChosenRunner>,
    pub(crate) depth: usize,
}

pub type ChosenRunner = Arc<dyn Fn() -> Runner + Send + Sync>;

impl<S: Stages> Pipeline<S> {
    /// A pipeline that keeps four batches ahead of the loop.
    pub fn new(stages: S, runner: Runner) -> Pipeline<S> {
        Pipeline { stages: Arc::new(stages), runner, chosen_runner: None, depth: 4 }
    }

    /// How many batches are made ahead of the one that the loop has. This bounds the memory.
    pub fn depth(self, depth: usize) -> Pipeline<S> {
        Pipeline { depth, ..self }
    }

    /// The stages that it was made with.
    pub fn stages(&self) -> &S {
        &self.stages
    }

    /// One pass over `keys`. The last batch may be short, and a `batch_size` of 0 counts as 1.
    ///
    /// A task's error takes the place of its batch, and its panic is raised in the loop there.
    /// Dropping the iterator stops all tasks that have not begun.
    pub fn batches<Keys>(&self, keys: Keys, batch_size: usize) -> Prefetch<S, Keys::IntoIter>
    where
        Keys: IntoIterator<Item = S::Key, IntoIter: ExactSizeIterator>,
    {
        Prefetch {
            pass: Arc::new(Pass {
                stages: Arc::clone(&self.stages),
                is_dropped: AtomicBool::new(false),
            }),
            runner: self.runner.clone(),
            chosen_runner: self.chosen_runner.clone(),
            keys: keys.into_iter(),
            batch_size: batch_size.max(1),
            depth: self.depth,
            coming: VecDeque::new(),
        }
    }
}

impl<S> Clone for Pipeline<S> {
    fn clone(&self) -> Self {
        Pipeline {
            stages: Arc::clone(&self.stages),
            runner: self.runner.clone(),
            chosen_runner: self.chosen_runner.clone(),
            depth: self.depth,
        }
    }
}

impl<S> fmt::Debug for Pipeline<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("depth", &self.depth).finish_non_exhaustive()
    }
}

/// The batches of one pass of a [`Pipeline`].
#[must_use]
pub struct Prefetch<S: Stages, Keys> {
    pass: Arc<Pass<S>>,
    runner: Runner,
    chosen_runner: Option<ChosenRunner>,
    keys: Keys,
    batch_size: usize,
    depth: usize,
    coming: VecDeque<Receiver<Done<Option<S::Batch>>>>,
}

struct Pass<S> {
    stages: Arc<S>,
    is_dropped: AtomicBool,
}

enum Fault {
    Error(BoxError),
    Panic(Box<dyn std::any::Any + Send>),
}

type Done<T> = Result<T, Fault>;

/// One batch on its way.
struct Order<S: Stages> {
    pass: Arc<Pass<S>>,
    runner: Runner,
    slots: Mutex<Slots<S::Sample>>,
    sender: SyncSender<Done<Option<S::Batch>>>,
}

struct Slots<Sample> {
    samples: Vec<Done<Option<Sample>>>,
    missing: usize,
}

impl<S: Stages> Order<S> {
    /// Runs a task, unless nobody wants its result any more.
    fn attempt<T>(&self, task: impl FnOnce(&S) -> Result<T, BoxError>) -> Option<Done<T>> {
        (!self.pass.is_dropped.load(Ordering::Relaxed)).then(|| {
            let result = catch_unwind(AssertUnwindSafe(|| task(&self.pass.stages)));
            result.map_err(Fault::Panic)?.map_err(Fault::Error)
        })
    }

    fn then(self: &Arc<Self>, task: impl FnOnce(Arc<Self>) + Send + 'static) {
        let order = Arc::clone(self);
        self.runner.follow(move || task(order));
    }

    fn read(self: Arc<Self>, slot: usize, key: S::Key) {
        match self.attempt(|stages| stages.read(key)) {
            Some(Ok(raw)) => self.then(move |order| {
                if let Some(sample) = order.attempt(|stages| stages.decode(raw)) {
                    order.fill(slot, sample);
                }
            }),
            Some(Err(fault)) => self.fill(slot, Err(fault)),
            None => {}
        }
    }

    fn fill(self: Arc<Self>, slot: usize, sample: Done<Option<S::Sample>>) {
        let mut slots = lock(&self.slots);
        slots.samples[slot] = sample;
        slots.missing -= 1;
        if slots.missing > 0 {
            return;
        }
        // The first fault in the batch's order, so that it does not depend on the timing.
        let samples: Done<Vec<_>> =
            std::mem::take(&mut slots.samples).into_iter().filter_map(Result::transpose).collect();
        drop(slots);
        match samples {
            Ok(samples) if samples.is_empty() => self.deliver(Ok(None)),
            Ok(samples) => self.then(|order| order.collate(samples)),
            Err(fault) => self.deliver(Err(fault)),
        }
    }

    fn collate(self: Arc<Self>, samples: Vec<S::Sample>) {
        match self.attempt(|stages| stages.collate(samples)) {
            Some(Ok(collated)) => self.runner.clone().upload(move || {
                if let Some(batch) = self.attempt(|stages| stages.upload(collated)) {
                    self.deliver(batch.map(Some));
                }
            }),
            Some(Err(fault)) => self.deliver(Err(fault)),
            None => {}
        }
    }

    fn deliver(&self, batch: Done<Option<S::Batch>>) {
        // The loop may have gone.
        let _ = self.sender.send(batch);
    }
}

impl<S: Stages, Keys: ExactSizeIterator<Item = S::Key>> Prefetch<S, Keys> {
    fn order_up_to(&mut self, batches: usize) {
        let runner = self
            .chosen_runner
            .as_ref()
            .map_or_else(|| self.runner.clone(), |chosen| chosen())
            .unless_this_thread();
        while self.coming.len() < batches {
            let keys: Vec<S::Key> = self.keys.by_ref().take(self.batch_size).collect();
            if keys.is_empty() {
                return;
            }
            let (sender, receiver) = mpsc::sync_channel(1);
            let slots =
                Slots { samples: keys.iter().map(|_| Ok(None)).collect(), missing: keys.len() };
            let order = Arc::new(Order {
                pass: Arc::clone(&self.pass),
                runner: runner.clone(),
                slots: Mutex::new(slots),
                sender,
            });
            for (slot, key) in keys.into_iter().enumerate() {
                let order = Arc::clone(&order);
                runner.start(move || order.read(slot, key));
            }
            self.coming.push_back(receiver);
        }
    }
}

impl<S: Stages, Keys: ExactSizeIterator<Item = S::Key>> Iterator for Prefetch<S, Keys> {
    type Item = Result<S::Batch, BoxError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            self.order_up_to(self.depth.saturating_add(1));
            match self.coming.pop_front()?.recv() {
                Ok(Ok(None)) => {}
                Ok(Ok(Some(batch))) => return Some(Ok(batch)),
                Ok(Err(Fault::Error(error))) => return Some(Err(error)),
                Ok(Err(Fault::Panic(panic))) => resume_unwind(panic),
                Err(lost) => return Some(Err(lost.into())),
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.coming.len() + self.keys.len().div_ceil(self.batch_size);
        (left, Some(left))
    }
}

/// The length counts any batch that will turn out to have no sample left.
impl<S: Stages, Keys: ExactSizeIterator<Item = S::Key>> ExactSizeIterator for Prefetch<S, Keys> {}

impl<S: Stages, Keys> Drop for Prefetch<S, Keys> {
    fn drop(&mut self) {
        self.pass.is_dropped.store(true, Ordering::Relaxed);
    }
}

impl<S: Stages, Keys> fmt::Debug for Prefetch<S, Keys> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prefetch").field("batch_size", &self.batch_size).finish_non_exhaustive()
    }
}
