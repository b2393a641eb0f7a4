//! Writes a series as the two trace files that `replay` reads.

use std::io;

use super::tables::csv;
use crate::decisions::savings::findings::Findings;
use crate::types::event::Event;
use crate::types::record::{Outcome, RunRecord};

const TRAIN_COLUMNS: [&str; 7] =
    ["dataset", "network", "optimizer", "batch_size", "run", "target_metric", "target_epoch"];
const POWER_COLUMNS: [&str; 7] = [
    "dataset",
    "network",
    "optimizer",
    "batch_size",
    "power_limit",
    "time_per_epoch",
    "average_power",
];

pub struct Traces {
    pub train: Vec<u8>,
    pub power: Vec<u8>,
    /// Runs that ended before they could show how many epochs their size takes.
    pub left_out: usize,
}

/// The traces of a series, or `None` if no run has both an end and energy figures.
pub fn of(findings: &Findings) -> io::Result<Option<Traces>> {
    let latest = findings.latest();
    let row = |batch_size: usize| {
        let task = Event::new("row").with("dataset", latest.series.job.as_str());
        task.with("network", latest.series.hardware.as_str())
            .with("optimizer", "any")
            .with("batch_size", batch_size)
    };
    // With no target, a run is done when it is complete.
    let target = latest.series.goal.target().map_or(1.0, |target| target.value);
    let trainings = findings.runs.iter().filter(|run| !run.is_probe);
    let asked_for = trainings.clone().rfind(|run| run.gave_a_model()).map(|run| run.epochs);
    let ending = |run: &RunRecord| {
        let row = row(run.batch_size).with("run", run.number).with("target_metric", target);
        match run.outcome? {
            _ if run.was_cut_short(latest.max_epochs) => None,
            Outcome::Completed if Some(run.epochs) != asked_for => None,
            Outcome::Reached | Outcome::Completed if run.epochs > 0 => {
                Some(row.with("target_epoch", run.epochs))
            }
            Outcome::OutOfEpochs | Outcome::Diverged => Some(row.with("target_epoch", "nan")),
            _ => None,
        }
    };
    let train: Vec<Event> = trainings.clone().filter_map(ending).collect();

    let mut power = Vec::new();
    for (&size, curve) in &findings.curves {
        let devices = curve.run.devices() as f64;
        let limits = curve.limits.iter().rev().map(|&limit| (Some(limit), limit * devices));
        let as_found = curve
            .run
            .top_power
            .filter(|_| curve.limits.is_empty())
            .map(|top_power| (curve.run.power_limit, top_power));
        power.extend(limits.chain(as_found).filter_map(|(limit, summed)| {
            let epoch = curve.epoch_at(limit)?.scaled(1.0 / curve.run.share_of(latest));
            Some(
                row(size)
                    .with("power_limit", summed.0)
                    .with("time_per_epoch", epoch.time.0)
                    .with("average_power", epoch.power()?.0),
            )
        }));
    }
    if train.is_empty() || power.is_empty() {
        return Ok(None);
    }
    let left_out = trainings.count() - train.len();
    Ok(Some(Traces {
        train: csv(&TRAIN_COLUMNS, true, train)?,
        power: csv(&POWER_COLUMNS, true, power)?,
        left_out,
    }))
}
