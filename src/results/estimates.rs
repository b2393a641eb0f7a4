//! `estimates.csv`: what one model would take at each batch size and limit that has been measured. A size that has
//! trained and given no usable model has a row with no estimate.

use std::io;
use std::path::{Path, PathBuf};

use super::{own_files, tables};
use crate::decisions::savings::findings::Findings;
use crate::decisions::savings::per_model::RunVariance;
use crate::decisions::savings::summary::Recipe;
use crate::types::event::Event;
use crate::types::record::Kind;
use crate::types::setting::Values;
use crate::types::tables::cost_unit;
use crate::types::units::Usage;

const COLUMNS: [&str; 21] = [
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
    "cost_unit",
];

pub fn path(folder: &Path) -> PathBuf {
    own_files::path(folder, "estimates.csv", &COLUMNS[..6])
}

pub fn csv(all: &[Findings]) -> io::Result<Vec<u8>> {
    let rows = all.iter().flat_map(|findings| {
        let variance = RunVariance::of(&findings.runs);
        let mut recipes = findings.recipes();
        for run in findings.runs.iter().filter(|run| !run.is_probe && run.epochs > 0) {
            if recipes.iter().all(|one| one.batch_size != run.batch_size) {
                let (batch_size, values) = (run.batch_size, Values::default());
                recipes.push(Recipe { batch_size, limit: None, values, per_model: None });
            }
        }
        recipes.into_iter().map(move |one| row(findings, &one, &variance))
    });
    tables::csv(&COLUMNS, true, rows)
}

fn row(findings: &Findings, one: &Recipe, variance: &RunVariance) -> Event {
    let (summary, latest) = (&findings.summary, findings.latest());
    let models = || {
        findings
            .runs
            .iter()
            .filter(|run| run.batch_size == one.batch_size && run.kind() == Kind::Model)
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
    let Some(usage) = one.per_model else { return row };
    let [of_time, of_energy] = findings.half_widths(one, variance);
    for (end, side) in [("", 0.0), ("_low", -1.0), ("_high", 1.0)] {
        let energy = usage.energy.map(|energy| energy * (side * of_energy).exp());
        let usage = Usage { time: usage.time * (side * of_time).exp(), energy };
        row = row
            .with(format!("time{end}_s"), usage.time.0)
            .with_known(&format!("energy{end}_j"), energy.map(|energy| energy.0))
            .with_known(&format!("cost{end}"), findings.cost_model.of(usage));
    }
    row.with("cost_unit", cost_unit(latest.top_power))
}
