//! The tuner inside burn's `SupervisedTraining`, which owns the loop.

use std::fmt;
use std::sync::{Arc, Mutex};

use ::burn::data::dataloader::{DataLoader, DataLoaderIterator, Progress};
use ::burn::data::dataset::DatasetError;
use ::burn::tensor::Device;
use ::burn::train::EarlyStoppingStrategy;
use ::burn::train::metric::store::{Aggregate, EventStoreClient, Split};
use ::burn::train::metric::{Metric, MetricAttributes};

use crate::Run;
use crate::tuner::batches::{Batches, Opened};
use crate::tuner::driver::Driver;
use crate::tuner::handle::Handle;
use crate::types::refusal::Refusal;
use crate::types::setting::MICRO_BATCH_SIZE;

/// Wraps a `SupervisedTraining`'s training loader. Each pass over it is an epoch of `run`.
///
/// On one device, `TunedTraining` is simpler and tunes more. With several, build the loader with `run.batch_size() / devices`. The windows follow the
/// first device's share, and cover all of them. With `grads_accumulation`, divide by that too. The Learner
/// fixes its parts when it starts, so their size is not tuned.
pub fn tuned_loader<Batch: 'static>(
    run: &Run,
    loader: Arc<dyn DataLoader<Batch>>,
) -> Arc<dyn DataLoader<Batch>> {
    Arc::new(TunedLoader { run: run.handle(), all_items: loader.num_items(), inner: loader })
}

struct TunedLoader<Batch> {
    inner: Arc<dyn DataLoader<Batch>>,
    run: Handle,
    all_items: usize,
}

impl<Batch: 'static> TunedLoader<Batch> {
    fn around(&self, inner: Arc<dyn DataLoader<Batch>>) -> Arc<dyn DataLoader<Batch>> {
        Arc::new(TunedLoader { inner, run: self.run.clone(), all_items: self.all_items })
    }
}

impl<Batch: 'static> DataLoader<Batch> for TunedLoader<Batch> {
    fn iter<'a>(&'a self) -> Box<dyn DataLoaderIterator<Batch> + 'a> {
        self.run.with(check_for_report);
        // Past the run's end, the Learner trains on unmeasured.
        if let None | Some(Ok(None)) = self.run.with(|run| run.next_epoch()) {
            return self.inner.iter();
        }
        let items = self.inner.num_items();
        let devices = (self.all_items / items.max(1)).max(1);
        let (mut iter, step_items) = (self.inner.iter(), (self.run.batch_size / devices).max(1));
        // A loader does not tell its batch size, but its first batch does.
        let first = iter.next();
        let part = iter.progress().items_processed.max(1);
        let parts =
            if step_items.is_multiple_of(part) && part < items { step_items / part } else { 1 };
        let cause =
            "`tuned_loader` cannot change the Learner's micro-batches. Use `TunedTraining`.";
        self.run.with(|driver| {
            driver.keep(MICRO_BATCH_SIZE, cause, 0);
            if part < items {
                check_size(driver, part, step_items);
            }
        });
        let opened = Opened {
            iter: Share { iter, first, devices },
            steps: Some(items.div_ceil(step_items)),
            samples: Some((self.all_items, |share| share.items_given() * share.devices)),
        };
        let batches = Batches::new(&self.run, opened);
        let refusal = self.run.with(|run| run.check_refusal().err()).flatten();
        Box::new(TunedBatches { batches, items, parts, given: 0, refusal })
    }

    fn num_items(&self) -> usize {
        self.inner.num_items()
    }

    fn to_device(&self, device: &Device) -> Arc<dyn DataLoader<Batch>> {
        self.around(self.inner.to_device(device))
    }

    /// The Learner takes a batch from each share in turn, so the first marks every step.
    fn slice(&self, start: usize, end: usize) -> Arc<dyn DataLoader<Batch>> {
        let share = self.inner.slice(start, end);
        if start == 0 && end > 0 { self.around(share) } else { share }
    }
}

/// An epoch that is still open when the next begins has not met `TunedStopping`.
fn check_for_report(driver: &mut Driver) {
    let text = "the job has a target, and the Learner's epoch has ended with no `TunedStopping`. A later call of \
                `early_stopping` replaces an earlier one, so join yours to it with `TunedStopping::or`.";
    if driver.job().target.is_some() && driver.tell(|run, _| run.has_open_epoch()) == Some(true) {
        driver.refuse_set_up(text);
    }
}

/// Batches of `part` that do not fill a device's `step` are taken to be accumulated. That is not believed if they have
/// the same size as in a run at another batch size.
fn check_size(driver: &mut Driver, part: usize, step: usize) {
    let Some((size, start)) = driver.record().map(|run| (run.batch_size, run.start_size)) else {
        return;
    };
    let others = driver.runs().iter().rev().filter(|run| run.batch_size != size);
    let other_part = others.filter_map(|run| run.local_batch_size).next();
    let is_kept = other_part.unwrap_or(start * step / size) == part;
    let is_explained = part == step || size == start || driver.job().micro_batch_size == Some(part);
    driver.tell(|run, _| match is_kept && !is_explained {
        true => run.refuse(Refusal::SizeIgnored(size)),
        false => run.describe(None, None, Some(part)),
    });
}

/// One device's batches.
struct Share<'a, Batch> {
    iter: Box<dyn DataLoaderIterator<Batch> + 'a>,
    /// It has been fetched, and not yet given.
    first: Option<Result<Batch, DatasetError>>,
    devices: usize,
}

impl<Batch> Share<'_, Batch> {
    fn items_given(&self) -> usize {
        if self.first.is_some() { 0 } else { self.iter.progress().items_processed }
    }
}

impl<Batch> Iterator for Share<'_, Batch> {
    type Item = Result<Batch, DatasetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.first.take().or_else(|| self.iter.next())
    }
}

struct TunedBatches<'a, Batch> {
    batches: Batches<'a, Share<'a, Batch>>,
    items: usize,
    /// The batches in one step of the optimizer, and those given so far.
    parts: usize,
    given: usize,
    refusal: Option<crate::Error>,
}

impl<Batch> Iterator for TunedBatches<'_, Batch> {
    type Item = Result<Batch, DatasetError>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(refusal) = self.refusal.take() {
            return Some(Err(DatasetError::new(refusal)));
        }
        let is_mid_step = !self.given.is_multiple_of(self.parts);
        self.given += 1;
        let further = self.batches.source_mut().filter(|_| is_mid_step).and_then(Iterator::next);
        further.or_else(|| self.batches.next())
    }
}

impl<Batch> DataLoaderIterator<Batch> for TunedBatches<'_, Batch> {
    fn progress(&self) -> Progress {
        let ended = || Progress::new(self.items, self.items, Some("items".to_owned()));
        self.batches.source().map_or_else(ended, |share| share.iter.progress())
    }
}

/// An early-stopping strategy that reports a validation metric to the tuner after each epoch, and
/// stops when the run is over: at the target, at the last epoch, or for its cost.
#[derive(Clone)]
pub struct TunedStopping {
    run: Handle,
    metric: String,
    scale: f64,
    other: Option<Arc<Mutex<dyn EarlyStoppingStrategy>>>,
}

impl TunedStopping {
    /// `metric` must also be registered for validation. One in percent, such as accuracy, is
    /// reported as a share from 0 to 1, unless the job's target is above 1.
    pub fn new(run: &Run, metric: &impl Metric) -> TunedStopping {
        let is_percent = matches!(metric.attributes(), MetricAttributes::Numeric(numeric) if numeric.unit.as_deref() == Some("%"));
        let run = run.handle();
        let wants_percent = run
            .with(|driver| driver.job().target)
            .flatten()
            .is_some_and(|target| target.value > 1.0);
        let scale = if is_percent && !wants_percent { 0.01 } else { 1.0 };
        TunedStopping { run, metric: metric.name().to_string(), scale, other: None }
    }

    /// Also stops when `other` says so, since the Learner has room for only one strategy.
    #[must_use]
    pub fn or(self, other: impl EarlyStoppingStrategy + 'static) -> TunedStopping {
        TunedStopping { other: Some(Arc::new(Mutex::new(other))), ..self }
    }
}

impl EarlyStoppingStrategy for TunedStopping {
    fn should_stop(&mut self, epoch: usize, store: &EventStoreClient) -> bool {
        let metric = store.find_metric(&self.metric, epoch, Aggregate::Mean, &Split::Valid);
        let is_over = self.run.with(|run| {
            if metric.is_none() && run.job().target.is_some() {
                let text = format!(
                    "the Learner has no {} for validation. Register it with `metrics`.",
                    self.metric
                );
                run.refuse_set_up(text);
            }
            run.tell(|run, actions| run.note_epoch_number(epoch, actions));
            run.end_epoch(metric.map(|metric| metric * self.scale)).is_err()
                || run.record().is_none_or(|record| record.outcome.is_some())
        });
        is_over.unwrap_or(true)
            || self.other.as_ref().is_some_and(|other| {
                other.lock().is_ok_and(|mut other| other.should_stop(epoch, store))
            })
    }
}

impl fmt::Debug for TunedStopping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TunedStopping").field("metric", &self.metric).finish_non_exhaustive()
    }
}

impl Driver {
    /// Refuses the run for a Learner that is set up wrongly, with the cause and the remedy.
    pub(super) fn refuse_set_up(&mut self, text: impl Into<String>) {
        self.tell(|run, _| run.refuse(Refusal::SetUp(text.into())));
    }
}
