//! Takes a metric that the command prints, in place of one that it reports.
//!
//! A script that is attached to goes on as one loop of steps. Each printed metric ends an epoch at the next edge, and
//! the steps are counted from there. A command that never connects has one epoch for each metric.

use std::time::{Duration, Instant};

use super::{Conversation, position};
use crate::launcher::output::Output;
use crate::tuner::driver::Driver;
use crate::types::reading::Position;

/// A script comes back about this often, outside the windows.
const PERIOD: Duration = Duration::from_millis(250);
/// It also comes this many times between two metrics, unless that takes a stride below the second figure.
const VISITS_PER_EPOCH: usize = 8;
const LEAST_LONGEST_STRIDE: usize = 8;

pub(super) struct Printing {
    output: Output,
    /// The latest value that has ended no epoch yet.
    waiting: Option<f64>,
    /// The script's step at which the open epoch began.
    first_step: usize,
    /// Its step at the last edge, and when that was.
    last_edge: (usize, Instant),
    stride: usize,
    /// It keeps two metrics of a quick loop from coming between two edges.
    longest_stride: usize,
}

impl Conversation<'_> {
    pub(in crate::launcher) fn read(&mut self, output: Output) {
        let last_edge = (0, Instant::now());
        self.printing = Some(Printing {
            output,
            waiting: None,
            first_step: 0,
            last_edge,
            stride: 1,
            longest_stride: usize::MAX,
        });
    }

    /// Takes what a command has printed. One that has not connected is also held to its ceiling.
    pub(in crate::launcher) fn follow_output(&mut self) {
        if let Some(step) =
            self.step_reached().filter(|_| self.ending.is_attached && self.printing.is_some())
        {
            self.judge_at(step as usize);
            self.cut_off_if_rejected();
        }
        if self.has_connected() || !self.size_source.is_in_arguments() {
            return;
        }
        let Some(printing) = &self.printing else { return };
        for metric in printing.output.take_values() {
            self.active(|driver| driver.end_printed_epoch(metric));
        }
        self.active(Driver::check_ceiling);
        self.cut_off_if_rejected();
    }

    /// Takes the last metric, once the script has ended or left. Returns the other names, if it printed none.
    pub(in crate::launcher) fn finish_output(&mut self) -> Option<Vec<String>> {
        self.follow_output();
        if let Some(metric) = self.take_printed() {
            self.active(|driver| driver.end_printed_epoch(metric));
        }
        let names = self.printing.as_ref()?.output.other_names();
        names.is_none().then(|| self.active(Driver::conclude));
        names
    }

    /// Where the script's step is in the open epoch.
    pub(super) fn position(&self, step: u32) -> Position {
        let batch_size = self.active(|driver| Some(driver.record()?.batch_size)).flatten();
        let first = self.printing.as_ref().map_or(0, |printing| printing.first_step as u32);
        position(step.saturating_sub(first), batch_size.unwrap_or(1))
    }

    /// Ends the epoch at this edge if a metric has come, and begins the next.
    pub(super) fn turn_at(&mut self, step: u32, work: u64) {
        let at = Position { work, ..self.position(step) };
        if let Some(printing) = &mut self.printing {
            let (before, since) =
                std::mem::replace(&mut printing.last_edge, (step as usize, Instant::now()));
            let steps = (step as usize).saturating_sub(before) as f64;
            let fitting = steps / since.elapsed().as_secs_f64() * PERIOD.as_secs_f64();
            printing.stride =
                (fitting as usize).min(printing.longest_stride).clamp(1, 2 * printing.stride);
        }
        let Some(metric) = self.take_printed() else { return };
        if let Some(printing) = &mut self.printing {
            printing.first_step = step as usize;
            printing.longest_stride = (at.step / VISITS_PER_EPOCH).max(LEAST_LONGEST_STRIDE);
        }
        self.active(|driver| {
            driver.end_steps(at, true, None);
            driver.end_printed_epoch(metric);
            driver.next_epoch().ok()??;
            Some(driver.begin_steps(None, None))
        });
    }

    /// Ends a trial at this step, if the metric that has come is its last and too low.
    pub(super) fn judge_at(&mut self, step: usize) {
        let at = self.position(step as u32);
        let is_aside = self.steps().is_some_and(|steps| steps.is_aside);
        let Some(metric) = self.take_printed() else { return };
        if self.active(|driver| driver.would_end_below(at, metric)) == Some(true) {
            self.active(|driver| {
                is_aside.then(|| driver.end_aside(false));
                driver.end_steps(at, true, None);
                driver.end_printed_epoch(metric);
            });
        } else {
            self.printing.iter_mut().for_each(|printing| printing.waiting = Some(metric));
        }
    }

    /// The script's step at which it is to come back, given the driver's.
    pub(super) fn next_visit(&self, edge: usize, step: usize) -> usize {
        let Some(printing) = &self.printing else { return edge };
        let edge = edge.saturating_add(printing.first_step);
        let is_profiling = self.active(|driver| driver.is_profiling()) == Some(true);
        if is_profiling { edge } else { edge.min(step + printing.stride) }
    }

    /// The script begins to count its steps anew.
    pub(super) fn restart_count(&mut self) {
        if let Some(printing) = &mut self.printing {
            (printing.first_step, printing.last_edge) = (0, (0, Instant::now()));
        }
    }

    fn take_printed(&mut self) -> Option<f64> {
        let printing = self.printing.as_mut()?;
        printing
            .output
            .take_values()
            .pop()
            .or(printing.waiting.take())
            .inspect(|_| printing.waiting = None)
    }
}
