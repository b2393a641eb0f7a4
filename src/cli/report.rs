//! `leanburn report`.

use std::path::Path;
use std::process::ExitCode;

use super::output::{self, complain, print};
use super::results::Results;
use crate::history::{FILE_NAME, History};
use crate::report::{Rates, Report, all_jobs};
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

    /// The price of a kilowatt-hour, in any currency
    #[arg(long, value_name = "X", value_parser = parse_rate, allow_negative_numbers = true)]
    price: Option<f64>,

    /// The grams of CO2 emitted for a kilowatt-hour
    #[arg(long, value_name = "GRAMS", value_parser = parse_rate, allow_negative_numbers = true)]
    carbon_intensity: Option<f64>,

    /// How to print the verdict
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    /// An array with one object for each job, hardware and target
    Json,
}

fn parse_rate(text: &str) -> Result<f64> {
    let rate = text.trim().parse().ok().filter(|rate| (0.0..1e9).contains(rate));
    rate.ok_or_else(|| {
        Error::input("give a number from 0 to 10^9, with a decimal point and no unit, as in 0.30.")
    })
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
    let (results, dir) = (&args.results, &args.results.dir);
    let say = |line: &str| {
        if args.format == Format::Text {
            output::say(line)
        }
    };
    let mut totals = Vec::new();
    let mut show = |records: Records, folder: &Path| {
        let mut report = Report::of(
            &records,
            Rates { price: args.price, carbon_intensity: args.carbon_intensity },
        );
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
