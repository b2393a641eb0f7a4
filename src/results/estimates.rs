//! `estimates.csv`: what one model would take at each batch size and limit that has been measured.

use std::io;
use std::path::{Path, PathBuf};

use super::{own_files, tables};
use crate::tuning::savings::findings::Findings;
use crate::tuning::savings::per_model::RunVariance;
use crate::tuning::savings::summary::Recipe;
use crate::types::event::Event;
use crate::types::units::Usage;

const COLUMNS: [&str; 20] = [
    "hardware",
    "target",
    "batch_size",
    "power_limit_w",
    "chosen",
    "untuned",
    "tied",
    "models",
    "final_metric",
    "time_s",
    "time_low_s",
    "time_high_s",
    "energy_j",
    "energy_low_j",
    "energy_high_j",
    "cost",
    "cost_low",
    "cost_high",
    "energy_source",
    "micro_batch_size",
];

pub fn path(folder: &Path) -> PathBuf {
    own_files::path(folder, "estimates.csv", &COLUMNS[..6])
}

pub fn csv(all: &[Findings]) -> io::Result<Vec<u8>> {
    let rows = all.iter().flat_map(|findings| {
        let variance = RunVariance::of(&findings.runs);
        findings.recipes().into_iter().filter_map(move |one| row(findings, &one, &variance))
    });
    tables::csv(&COLUMNS, true, rows)
}

fn row(findings: &Findings, one: &Recipe, variance: &RunVariance) -> Option<Event> {
    let (summary, latest) = (&findings.summary, findings.latest());

    let models = || {
        findings.runs.iter().filter(|run| run.batch_size == one.batch_size && run.gave_a_model())
    };
    let mut row = Event::new("estimate")
        .with("hardware", latest.series.hardware.as_str())
        .with("target", latest.series.goal.to_string())
        .with("batch_size", one.batch_size)
        .with_known("power_limit_w", one.limit.map(|limit| limit.0))
        .with_known("micro_batch_size", one.values.micro_batch_size())
        .with("chosen", i32::from(one.is(&summary.tuned)))
        .with("untuned", i32::from(one.is(&summary.untuned)))
        .with("tied", i32::from(summary.ties.contains(&one.batch_size)))
        .with("models", models().count())
        .with_known("final_metric", summary.final_metrics.get(&one.batch_size).map(|one| one.0))
        .with("energy_source", summary.source.name());
    let (usage, [of_time, of_energy]) = (one.per_model?, findings.half_widths(one, variance));
    for (end, side) in [("", 0.0), ("_low", -1.0), ("_high", 1.0)] {
        let energy = usage.energy.map(|energy| energy * (side * of_energy).exp());
        let usage = Usage { time: usage.time * (side * of_time).exp(), energy };
        row = row
            .with(format!("time{end}_s"), usage.time.0)
            .with_known(&format!("energy{end}_j"), energy.map(|energy| energy.0))
            .with_known(&format!("cost{end}"), findings.cost_model.of(usage));
    }
    Some(row)
}
