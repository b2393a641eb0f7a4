//! Sizes that are left out for a while, since they ran out of memory, failed or met a time limit.
//! None is left out for ever, because the cause may have passed.

use std::collections::{BTreeMap, BTreeSet};

use super::constants::{OVERRUN, REST_IF_AT_FAULT, REST_IF_IN_DOUBT, REST_IF_TOO_LARGE};
use crate::types::job::Job;
use crate::types::record::{Outcome, RunRecord};
use crate::types::units::Seconds;
use crate::types::warning::WarningKind;

pub struct Setbacks {
    start: usize,
    /// The recurrence that is being planned.
    now: u64,
    /// The sizes that have given a model.
    proven: BTreeSet<usize>,
    too_large: BTreeMap<usize, Streak>,
    crashes: BTreeMap<usize, Streak>,
}

/// The setbacks since a size last worked.
#[derive(Clone, Copy, Default)]
struct Streak {
    count: u32,
    last_recurrence: u64,
    /// Whether one of them is known to be the size's own doing.
    is_at_fault: bool,
}

impl Setbacks {
    pub fn of(runs: &[RunRecord], job: &Job, recurrence: u64) -> Setbacks {
        let start = job.starting_size();
        let now = runs.iter().map(|run| run.recurrence).fold(recurrence, u64::max);
        let (too_large, crashes) = Default::default();
        let mut all = Setbacks { start, now, proven: BTreeSet::new(), too_large, crashes };
        let mut usual_time: Option<Seconds> = None;
        for (place, run) in runs.iter().enumerate() {
            let size = run.batch_size;
            let add = |streaks: &mut BTreeMap<usize, Streak>, is_at_fault| {
                let streak = streaks.entry(size).or_default();
                (streak.count, streak.last_recurrence) = (streak.count + 1, run.recurrence);
                streak.is_at_fault |= is_at_fault;
            };
            match run.outcome {
                // That was of a batch computed at once, and the job now takes smaller parts.
                Some(Outcome::OutOfMemory)
                    if job.micro_batch_size.is_some_and(|part| {
                        part < run.start_settings.micro_batch_size().unwrap_or(size)
                    }) => {}
                Some(Outcome::OutOfMemory) => add(&mut all.too_large, true),
                _ if run.warnings.contains(WarningKind::NoSteps) => add(&mut all.too_large, true),
                Some(Outcome::Reached | Outcome::Completed) => {
                    all.too_large.retain(|&other, _| other > size);
                    if !run.is_probe {
                        all.crashes.remove(&size);
                        all.proven.insert(size);
                        usual_time =
                            Some(run.usage.time).filter(|_| run.is_from_scratch()).or(usual_time);
                    }
                }
                Some(Outcome::Failed | Outcome::Abandoned) if !run.is_probe => {
                    let was_replaced = runs[place..]
                        .iter()
                        .take(64)
                        .any(|later| later.recurrence == run.recurrence && later.gave_a_model());
                    let has_overrun =
                        usual_time.is_some_and(|usual| run.usage.time > usual * OVERRUN);
                    if has_overrun || !run.warnings.contains(WarningKind::Cancelled) {
                        add(&mut all.crashes, was_replaced || has_overrun);
                    }
                }
                _ => {}
            }
        }
        all
    }

    /// Whether this size, or a smaller one, has lately run out of memory or of samples.
    pub fn is_too_large(&self, size: usize) -> bool {
        self.too_large.range(..=size).any(|(&failed, streak)| {
            let rest = if self.proven.range(failed..).next().is_some() {
                // It used to fit, so the GPU was most likely crowded.
                doubled(1, streak.count - 1) - 1
            } else {
                doubled(
                    if failed <= self.start { REST_IF_IN_DOUBT } else { REST_IF_TOO_LARGE },
                    streak.count - 1,
                )
            };
            self.is_within(streak, rest)
        })
    }

    /// One crash may be anything's fault. A size that is at fault takes with it the untried ones
    /// that lie further from the starting size.
    pub fn has_crashed(&self, size: usize) -> bool {
        self.crashes.iter().any(|(&failed, streak)| {
            if streak.is_at_fault && !self.proven.contains(&failed) && failed != self.start {
                let is_beyond = if failed > self.start { size >= failed } else { size <= failed };
                is_beyond
                    && !self.proven.contains(&size)
                    && self.is_within(streak, doubled(REST_IF_AT_FAULT, streak.count - 1))
            } else {
                let is_suspect = streak.is_at_fault || !self.proven.contains(&failed);
                size == failed
                    && is_suspect
                    && streak.count >= 2
                    && self.is_within(streak, doubled(REST_IF_IN_DOUBT, streak.count - 2))
            }
        })
    }

    fn is_within(&self, streak: &Streak, rest: u64) -> bool {
        self.now - streak.last_recurrence <= rest
    }
}

fn doubled(rest: u64, times: u32) -> u64 {
    rest << times.min(16)
}
