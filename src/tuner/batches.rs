//! The iterator that the user's loop runs over. Between edges it only counts, and now and then
//! reads the clock.

use std::fmt;
use std::iter::FusedIterator;

use std::sync::atomic::{AtomicUsize, Ordering};

use super::driver::{Driver, NO_EDGE};
use super::fetch_timer::FetchTimer;
use super::handle::Handle;
use crate::decisions::training::StepsMode;
use crate::types::reading::Position;

/// What [`Epoch::batches`](crate::Epoch::batches) takes: any iterator, or a reference to a burn `DataLoader`.
///
/// `Kind` only keeps those two apart, and is always inferred. The trait cannot be implemented
/// outside this crate: implement `Iterator` for a loader of your own.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a source of batches",
    note = "pass an iterator, or `&loader` for a burn loader"
)]
pub trait BatchSource<Kind> {
    /// The iterator over one epoch's batches.
    type Iter: Iterator;

    #[doc(hidden)]
    fn open(self, batch_size: usize) -> Opened<Self::Iter>;
}

pub struct Opened<I> {
    pub(crate) iter: I,
    /// `None` if the source does not tell.
    pub(crate) steps: Option<usize>,
    /// For a source that counts samples: how many it holds, and how to ask how many it has given.
    pub(crate) samples: Option<(usize, SamplesGiven<I>)>,
}

type SamplesGiven<I> = fn(&I) -> usize;

pub enum AnyIterator {}

impl<S: IntoIterator> BatchSource<AnyIterator> for S {
    type Iter = S::IntoIter;

    fn open(self, _batch_size: usize) -> Opened<S::IntoIter> {
        let iter = self.into_iter();
        let (fewest, most) = iter.size_hint();
        Opened { steps: most.filter(|&most| most == fewest), iter, samples: None }
    }
}

/// One epoch's batches, each given once and in order. Dropping it early discards the open window.
///
/// They end early only in a trial of a batch size that would pass [its bound](crate::Job::beta).
#[must_use]
pub struct Batches<'epoch, I> {
    /// `None` once it has ended.
    iter: Option<I>,
    step: usize,
    next_edge: usize,
    shown_step: &'epoch AtomicUsize,
    /// `None` if these batches are not measured.
    run: Option<&'epoch Handle>,
    batch_size: usize,
    samples_given: Option<SamplesGiven<I>>,
    timer: FetchTimer,
}

impl<'epoch, I> Batches<'epoch, I> {
    pub(crate) fn new(handle: &'epoch Handle, opened: Opened<I>) -> Self {
        let (samples, samples_given) = opened.samples.unzip();
        let begun =
            handle.with(|driver| (driver.begin_steps(opened.steps, samples), driver.next_edge()));
        let (iter, run, next_edge) = match begun {
            Some((StepsMode::Measure, edge)) => (Some(opened.iter), Some(handle), edge),
            Some((StepsMode::PassThrough, _)) | None => (Some(opened.iter), None, NO_EDGE),
            Some((StepsMode::Refuse, _)) => (None, None, NO_EDGE),
        };
        let (shown_step, batch_size) = (&handle.step_count.done, handle.batch_size);
        Batches {
            iter,
            step: 0,
            next_edge,
            shown_step,
            run,
            batch_size,
            samples_given,
            timer: FetchTimer::default(),
        }
    }

    /// The iterator inside, or `None` once the batches have ended.
    pub(crate) fn source(&self) -> Option<&I> {
        self.iter.as_ref()
    }

    /// The iterator inside, for taking the further parts of a step, which are no steps of their own.
    pub(crate) fn source_mut(&mut self) -> Option<&mut I> {
        self.iter.as_mut()
    }

    fn position(&self) -> Position {
        let counted = self.samples_given.zip(self.iter.as_ref()).map(|(given, iter)| given(iter));
        Position {
            step: self.step,
            samples: counted.unwrap_or(self.step.saturating_mul(self.batch_size)),
            work: self.run.map_or(0, |run| run.step_count.work.load(Ordering::Relaxed)),
        }
    }

    #[cold]
    fn edge(&mut self) {
        let edge =
            |driver: &mut Driver| (driver.edge_of_loop(self.position()), driver.is_given_up());
        let (next_edge, is_given_up) =
            self.run.and_then(|run| run.with(edge)).unwrap_or((NO_EDGE, false));
        self.next_edge = next_edge;
        if is_given_up {
            self.end(false);
        }
    }

    #[cold]
    fn end(&mut self, is_exhausted: bool) {
        if let Some(run) = self.run.take() {
            run.with(|driver| {
                driver.end_steps(self.position(), is_exhausted, run.step_count.padding())
            });
        }
        self.iter = None;
    }
}

impl<I: Iterator> Iterator for Batches<'_, I> {
    type Item = I::Item;

    #[inline]
    fn next(&mut self) -> Option<I::Item> {
        if self.step == self.next_edge {
            self.edge();
        }
        let iter = self.iter.as_mut()?;
        let batch = self.timer.fetch(self.run, self.step, || iter.next());
        if batch.is_some() {
            self.step += 1;
            self.shown_step.store(self.step, Ordering::Relaxed);
        } else {
            self.end(true);
        }
        batch
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.iter.as_ref().map_or((0, Some(0)), Iterator::size_hint)
    }
}

impl<I: ExactSizeIterator> ExactSizeIterator for Batches<'_, I> {}

impl<I: Iterator> FusedIterator for Batches<'_, I> {}

impl<I> Drop for Batches<'_, I> {
    fn drop(&mut self) {
        self.end(false);
    }
}

impl<I> fmt::Debug for Batches<'_, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").field("step", &self.step).finish_non_exhaustive()
    }
}
