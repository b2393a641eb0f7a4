//! `leanburn report`.

use std::path::Path;
use std::process::ExitCode;

use super::output::{self, complain, print};
use super::results::Results;
use crate::history::{FILE_NAME, History};
use crate::report::{Rates, Report, all_jobs, model_card};
use crate::results::result_files::{self, RUNS_FILE};
use crate::types::record::Records;
use crate::{Error, Result, Store};

#[derive(clap::Args)]
#[command(after_help = "With no history, it reads the CSV files in DIR/JOB, or in DIR \
                        itself.\n\nExample: leanburn report --job cifar10 --price 0.30 \
                        --carbon-intensity 380")]
pub struct Args {
    #[command(flatten)]
    results: Results,

    #[command(flatten)]
    rates: Rates,

    /// How to print the verdict
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    /// An array with one object for each job, hardware and target
    Json,
    /// The co2_eq_emissions block for a Hugging Face model card, of one job's latest model
    ModelCard,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut verdicts = Vec::new();
    let outcome = report(args, &mut verdicts);
    if args.format == Format::Json && (outcome.is_ok() || !verdicts.is_empty()) {
        print(format!("{:#}\n", serde_json::Value::from(verdicts)).as_bytes());
    }
    outcome
}

fn report(args: &Args, verdicts: &mut Vec<serde_json::Value>) -> Result<ExitCode> {
    let (results, dir, rates) = (&args.results, &args.results.dir, args.rates.or_of_site()?);
    let say = |line: &str| {
        if args.format == Format::Text {
            output::say(line)
        }
    };
    let mut totals = Vec::new();
    let mut show = |records: Records, folder: &Path| {
        if args.format == Format::ModelCard {
            return model_card::of(&records, rates).map(|block| print(block.as_bytes()));
        }
        let mut report = Report::of(&records, rates);
        verdicts.append(&mut report.json);
        totals.append(&mut report.totals);
        report.lines().iter().for_each(|line| say(line));
        report.write(folder).map(|path| say(&format!("Page: {}", path.display())))
    };
    let has_files = |folder: &Path| folder.join(RUNS_FILE).is_file();
    if has_files(dir) && !dir.join(FILE_NAME).exists() {
        let folder_name =
            || Some(dir.canonicalize().ok()?.file_name()?.to_string_lossy().into_owned());
        let job = results.job.clone().or_else(folder_name).unwrap_or_default();
        return show(result_files::read(dir, &job)?, dir).map(|()| ExitCode::SUCCESS);
    }

    let is_stored = !History::at(dir, &Store::Auto)?.is_absent();
    let history = is_stored.then(|| results.history()).transpose()?;
    let stored = history.as_ref().map(History::jobs).transpose()?.unwrap_or_default();
    let mut known = stored.clone();
    known.extend(results.folders().filter(|job| has_files(&dir.join(job))));
    if history.is_none() && known.is_empty() {
        return Err(Error::input(format!(
            "there is no {FILE_NAME} or {RUNS_FILE} in {}. Train a job first, or give its folder \
             with --dir.",
            dir.display()
        )));
    }
    let jobs = results.chosen(known)?;
    if args.format == Format::ModelCard && jobs.len() != 1 {
        return Err(Error::input("a model card is for one job. Name it with --job."));
    }
    if jobs.is_empty() {
        say("No job has run yet.");
    }
    let mut last_fault = None;
    for (index, job) in jobs.iter().enumerate() {
        if index > 0 {
            say("");
        }
        let records = match &history {
            Some(history) if stored.contains(job) => history.records(job),
            _ => result_files::read(&dir.join(job), job),
        };
        // One job's bad file does not keep the others from their reports.
        if let Err(error) = records.and_then(|records| show(records, &dir.join(job))) {
            last_fault.replace(error).into_iter().for_each(complain);
        }
    }
    if jobs.len() > 1 {
        say("");
        output::aligned(&all_jobs::table(&totals)).lines().for_each(say);
    }
    last_fault.map_or(Ok(ExitCode::SUCCESS), Err)
}
