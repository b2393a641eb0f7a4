//! The iterator of a loop that counts steps and has no epochs. To the state machine, the steps
//! between two reports of a metric are an epoch of unknown length.

use std::iter::FusedIterator;
use std::sync::atomic::Ordering::Relaxed;

use super::batches::Opened;
use super::driver::{Driver, NO_EDGE};
use super::fetch_timer::FetchTimer;
use super::handle::Handle;
use crate::types::error::Result;
use crate::types::reading::Position;
use crate::types::record::Outcome;

pub struct Steps<'run, I> {
    /// `None` once they have ended.
    iter: Option<I>,
    run: &'run Handle,
    /// Since the last report.
    step: usize,
    next_edge: usize,
    steps_left: usize,
    timer: FetchTimer,
}

impl<'run, I> Steps<'run, I> {
    pub(super) fn new(run: &'run Handle, Opened { iter, steps: length, .. }: Opened<I>) -> Self {
        let steps_left = run.with(|driver| {
            let most = driver.machine.job().max_steps.unwrap_or(usize::MAX);
            driver.tell(|run, _| {
                run.count_by_steps(length);
                most.saturating_sub(run.steps())
            })
        });
        let steps_left = steps_left.flatten().unwrap_or(0);
        Steps {
            iter: Some(iter),
            run,
            step: 0,
            next_edge: NO_EDGE,
            steps_left,
            timer: FetchTimer::default(),
        }
    }

    #[cold]
    fn edge(&mut self) {
        let edge =
            |driver: &mut Driver| (driver.edge_of_loop(position(self.run)), driver.is_given_up());
        let (next_edge, is_given_up) = self.run.with(edge).unwrap_or((NO_EDGE, false));
        self.next_edge = next_edge;
        if is_given_up {
            self.end(false);
            self.run.with(|driver| driver.cut_short(Outcome::StoppedEarly));
        }
    }

    #[cold]
    fn end(&mut self, is_exhausted: bool) {
        if self.iter.take().is_some() && self.step > 0 {
            self.run.with(|driver| end_steps(driver, self.run, is_exhausted));
        }
    }
}

impl<I: Iterator> Steps<'_, I> {
    /// The batch is fetched first, so that a source that has ended leaves no empty epoch.
    #[cold]
    fn begin(&mut self) -> Option<I::Item> {
        self.run.with(|driver| {
            driver.machine.record().filter(|run| run.outcome.is_none()).map(drop)
        })??;
        let batch = self.iter.as_mut()?.next()?;
        self.next_edge = self.run.with(|driver| {
            driver.next_epoch().ok()??;
            driver.begin_steps(None, None);
            Some(driver.edge_of_loop(position(self.run)))
        })??;
        self.timer = FetchTimer::default();
        Some(batch)
    }
}

impl<I: Iterator> Iterator for Steps<'_, I> {
    type Item = I::Item;

    #[inline]
    fn next(&mut self) -> Option<I::Item> {
        let done = &self.run.step_count.done;
        // A report sets the count back.
        self.step = self.step.min(done.load(Relaxed));
        let batch = if self.steps_left == 0 {
            None
        } else if self.step == 0 {
            self.begin()
        } else {
            if self.step == self.next_edge {
                self.edge();
            }
            let iter = self.iter.as_mut()?;
            self.timer.fetch(Some(self.run), self.step, || iter.next())
        };
        if batch.is_some() {
            (self.step, self.steps_left) = (self.step + 1, self.steps_left - 1);
            done.store(self.step, Relaxed);
        } else {
            self.end(true);
        }
        batch
    }
}

impl<I: Iterator> FusedIterator for Steps<'_, I> {}

impl<I> Drop for Steps<'_, I> {
    fn drop(&mut self) {
        self.end(false);
    }
}

pub(super) fn report(run: &Handle, metric: f64) -> Result<()> {
    let reported = run.with(|driver| {
        end_steps(driver, run, true);
        driver.end_epoch(Some(metric))
    });
    run.step_count.done.store(0, Relaxed);
    reported.unwrap_or(Ok(()))
}

fn end_steps(driver: &mut Driver, run: &Handle, is_exhausted: bool) {
    if driver.is_among_steps {
        driver.end_steps(position(run), is_exhausted, run.step_count.padding());
    }
}

fn position(run: &Handle) -> Position {
    let step = run.step_count.done.load(Relaxed);
    Position {
        step,
        samples: step.saturating_mul(run.batch_size),
        work: run.step_count.work.load(Relaxed),
    }
}
