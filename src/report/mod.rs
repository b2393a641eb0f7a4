//! A job's report: a few lines of text, and one page that needs no network.

mod advice;
pub mod all_jobs;
mod breakdown;
mod cautions;
mod chart;
mod choices;
mod json;
pub mod model_card;
mod plots;
pub mod quality;
mod rates;
mod recipe;
mod summary_table;
mod timeline;
mod verdict;
mod wording;

use std::path::{Path, PathBuf};

use advice::Advice;
use breakdown::Breakdown;
use cautions::Caution;
use minijinja::value::Serde;
use plots::Plot;
pub use rates::Rates;
use serde::Serialize;
use verdict::{Figures, Verdict};

use crate::decisions::savings::findings::Findings;
use crate::decisions::savings::summary::Recipe;
use crate::os::whole_file;
use crate::results::{estimates, own_files};
use crate::types::error::{Error, Result};
use crate::types::record::{EnergySource, Outcome, Records, RunRecord};
use crate::types::text::{amounts, count, figure, limit_or_dash, or_dash};

const FILE_NAME: &str = "report.html";
/// These two bound the size of the page.
const RUNS_LISTED: usize = 200;
const SERIES_SHOWN: usize = 8;
pub const SIMULATED: &str = "SIMULATED GPU: no time or energy here was measured.";

#[derive(Serialize)]
#[doc(hidden)]
pub struct Report {
    job: String,
    notes: Vec<String>,
    columns: Vec<&'static str>,
    pue: Option<f64>,
    sections: Vec<Section>,
    #[serde(skip)]
    pub(crate) json: Vec<serde_json::Value>,
    #[serde(skip)]
    pub(crate) totals: Vec<all_jobs::Row>,
    #[serde(skip)]
    estimates: Vec<u8>,
}

#[derive(Serialize)]
struct Section {
    subject: String,
    banner: Option<&'static str>,
    verdict: Verdict,
    figures: Vec<Figures>,
    sources: String,
    /// Where the latest run's time went, as a sentence and as rows.
    breakdown: Option<(String, Vec<[String; 4]>)>,
    advice: Vec<Advice>,
    cautions: Vec<Caution>,
    plots: Vec<Plot>,
    /// Each with whether it is the job's own.
    what_if: Vec<(bool, [String; 6])>,
    runs: Vec<[String; 10]>,
    runs_in_all: usize,
}

impl Report {
    pub fn of(records: &Records, rates: Rates) -> Report {
        let (all, mut notes) = (Findings::of(records), Vec::new());
        let unfinished = || records.runs.iter().filter(|run| run.outcome.is_none());
        if let runs @ 1.. = unfinished().count() {
            let epochs = count(unfinished().map(|run| run.epochs).sum(), "epoch");
            notes.push(format!(
                "Not counted yet: {} in progress or interrupted, with {epochs} so far. The job's \
                 next start abandons an interrupted run, unless it resumes.",
                count(runs, "run")
            ));
        } else if all.is_empty() {
            notes.push("No run has ended yet. Train the job, and ask again.".to_owned());
        }
        if all.len() > SERIES_SHOWN {
            notes.push(format!(
                "Left out: {} of hardware and target. The CSV files have them.",
                count(all.len() - SERIES_SHOWN, "earlier pair")
            ));
        }
        let sections =
            all.iter().take(SERIES_SHOWN).map(|findings| Section::of(findings, rates)).collect();
        let json = all.iter().map(|findings| json::of(findings, rates)).collect();
        let estimates = estimates::csv(&all).unwrap_or_default();
        Report {
            job: records.job.clone(),
            notes,
            columns: verdict::columns(rates),
            pue: rates.pue,
            sections,
            json,
            totals: all.iter().map(all_jobs::Row::of).collect(),
            estimates,
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for section in &self.sections {
            lines.push(format!("{}: {}", self.job, section.subject));
            lines.extend(section.banner.map(String::from));
            lines.push(section.verdict.headline.clone());
            lines.extend(
                section.verdict.points.iter().map(|(label, text)| format!("{label}: {text}")),
            );
            lines.extend(section.breakdown.iter().map(|(sentence, _)| format!("Time: {sentence}")));
            lines.extend(section.advice_lines());
            lines.extend(
                section
                    .cautions
                    .iter()
                    .map(|caution| format!("Warning: {}. {}", caution.title, caution.remedy)),
            );
        }
        lines.extend(self.notes.iter().map(|note| format!("{}: {note}", self.job)));
        lines
    }

    /// What to print after a training's summary.
    pub(crate) fn advice(&self) -> Vec<String> {
        self.sections.first().map_or(Vec::new(), Section::advice_lines)
    }

    /// Writes the page and `estimates.csv` into the job's folder, and returns the page's path.
    pub fn write(&self, job_folder: &Path) -> Result<PathBuf> {
        // The name's ending turns on escaping.
        let page = minijinja::Environment::new()
            .render_named_str(FILE_NAME, include_str!("page.html"), Serde(self))
            .map_err(|error| {
                Error::storage(format!(
                    "the page cannot be made: {error}. This is a fault of leanburn's."
                ))
            })?;
        let path = own_files::path(job_folder, FILE_NAME, &["· leanburn report</title>"]);
        std::fs::create_dir_all(job_folder)
            .and_then(|()| whole_file::write(&estimates::path(job_folder), &self.estimates))
            .and_then(|()| whole_file::write(&path, page.as_bytes()))
            .map_err(|error| whole_file::unwritable(&path, &error))?;
        Ok(path)
    }
}

impl Section {
    fn advice_lines(&self) -> Vec<String> {
        self.advice.iter().map(|advice| format!("Advice: {}", advice.text)).collect()
    }

    fn of(findings: &Findings, rates: Rates) -> Section {
        let breakdown = Breakdown::of_latest(findings);
        let mut sources: Vec<&str> =
            findings.runs.iter().map(|run| source_of(run.energy_source)).collect();
        sources.sort_unstable();
        sources.dedup();
        let choice = |(eta, one): (f64, Recipe)| {
            let [energy, time] = amounts(one.per_model);
            let limit = limit_or_dash(one.limit);
            (
                eta == findings.cost_model.eta,
                [
                    figure(eta, 3),
                    one.batch_size.to_string(),
                    limit,
                    energy,
                    time,
                    or_dash(quality::final_metric(&findings.summary, one.batch_size)),
                ],
            )
        };
        Section {
            subject: quality::subject(findings.latest()),
            banner: findings
                .runs
                .iter()
                .any(|run| run.energy_source == EnergySource::Simulated)
                .then_some(SIMULATED),
            verdict: verdict::of(findings, rates),
            figures: verdict::figures(findings, rates),
            sources: sources.join("; "),
            advice: advice::of(findings, breakdown.as_ref()),
            breakdown: breakdown.map(|one| (one.sentence(), one.rows())),
            cautions: cautions::of(findings),
            plots: plots::all(findings),
            what_if: findings.what_if().into_iter().map(choice).collect(),
            runs: findings.runs.iter().rev().take(RUNS_LISTED).map(run_row).collect(),
            runs_in_all: findings.runs.len(),
        }
    }
}

/// A run's number, start, batch size, limit, epochs, outcome, energy, time, final metric and reason.
pub fn run_row(run: &RunRecord) -> [String; 10] {
    let [energy, time] = amounts(Some(run.spent()));
    let outcome = match run.outcome {
        Some(Outcome::Completed) if run.is_probe => "probe".to_owned(),
        Some(outcome) if run.is_probe => format!("probe: {outcome}"),
        Some(_) if run.is_untrained() => "no training".to_owned(),
        Some(outcome) if run.gave_a_model() && run.is_short_of_tolerance() => {
            format!("{outcome}, below the tolerance")
        }
        Some(outcome) => outcome.to_string(),
        None => "running".to_owned(),
    };
    let limit = limit_or_dash(run.power_limit);
    let steps = run.steps.filter(|_| run.is_by_steps());
    let (size, epochs) = (
        or_dash((!run.is_size_unknown()).then(|| run.batch_size.to_string())),
        steps.map_or(run.epochs.to_string(), |steps| count(steps, "step")),
    );
    [
        run.number.to_string(),
        run.started_at.clone(),
        size,
        limit,
        epochs,
        outcome,
        energy,
        time,
        or_dash(
            run.final_metric
                .or(run.curve.last().map(|point| point.1))
                .map(|metric| figure(metric, 4)),
        ),
        run.reason.to_string(),
    ]
}

pub(crate) fn source_of(source: EnergySource) -> &'static str {
    match source {
        EnergySource::Counter => "the GPUs' own counters, without the rest of the machine",
        EnergySource::Sampled => "the GPUs' sampled power, without the rest of the machine",
        EnergySource::Rapl => "the CPUs' counters, without the rest of the machine",
        EnergySource::Simulated => "a simulated GPU",
        EnergySource::None => "none",
    }
}
