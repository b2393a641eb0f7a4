//! `leanburn export`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::output::{say, warn};
use super::results::Results;
use crate::decisions::savings::findings::Findings;
use crate::os::whole_file::{self, unwritable};
use crate::results::csv_files::CsvFiles;
use crate::results::tables::{FILES, LOGS};
use crate::results::{estimates, own_files, result_files, trace_export};
use crate::types::record::{EnergySource, Records};
use crate::types::text::count;
use crate::{Error, Result};

#[derive(clap::Args)]
#[command(after_help = "Example: leanburn export --job cifar10 --format trace --output traces")]
pub struct Args {
    #[command(flatten)]
    results: Results,

    /// What to write
    #[arg(long, default_value = "csv")]
    format: Format,

    /// The folder for one job's files. The default is the job's own
    #[arg(long, value_name = "PATH")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// runs.csv, epochs.csv, windows.csv, estimates.csv and any logs.csv
    Csv,
    /// runs.json, epochs.json, windows.json and any logs.json
    Json,
    /// train_trace.csv and power_trace.csv, for `leanburn replay`
    Trace,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let history = args.results.history()?;
    let jobs = args.results.chosen(history.jobs()?)?;
    match (jobs.len(), &args.output) {
        (0, _) => say("No job has run yet."),
        (2.., Some(_)) => {
            return Err(Error::input("--output holds one job's files. Name the job with --job."));
        }
        _ => {}
    }
    for job in &jobs {
        let folder = args.output.clone().unwrap_or_else(|| args.results.dir.join(job));
        std::fs::create_dir_all(&folder).map_err(|error| unwritable(&folder, &error))?;
        let with_logs = || -> Result<Records> {
            let mut records = history.records_with_logs(job)?;
            result_files::add_earlier_logs(&args.results.dir.join(job), &mut records)
                .unwrap_or_else(warn);
            Ok(records)
        };
        match args.format {
            Format::Csv => {
                CsvFiles::new(&folder).rebuild(&history, job)?;
                FILES.iter().for_each(|table| say(table.path(&folder, "csv").display()));
                let (records, logs) = (with_logs()?, LOGS.path(&folder, "csv"));
                // The job's own file may have rows from before the history kept any.
                let is_own_file = logs.canonicalize().is_ok_and(|logs| {
                    LOGS.path(&args.results.dir.join(job), "csv")
                        .canonicalize()
                        .is_ok_and(|own| own == logs)
                });
                if !records.logs.is_empty() && !is_own_file {
                    write(&logs, LOGS.csv(&records))?;
                }
                write(&estimates::path(&folder), estimates::csv(&Findings::of(&records)))?;
            }
            Format::Json => {
                let records = with_logs()?;
                FILES.iter().chain((!records.logs.is_empty()).then_some(&LOGS)).try_for_each(
                    |table| write(&table.path(&folder, "json"), table.json(&records)),
                )?;
            }
            Format::Trace => match write_traces(&history.records(job)?, &folder) {
                Err(error) if error.is_invalid_input() && jobs.len() > 1 => warn(error),
                result => result?,
            },
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// One pair for each hardware and target. All but the latest are numbered.
fn write_traces(records: &Records, folder: &Path) -> Result<()> {
    let mut pairs = 0;
    for findings in Findings::of(records) {
        let Some(traces) =
            trace_export::of(&findings).map_err(|error| unwritable(folder, &error))?
        else {
            continue;
        };
        pairs += 1;
        let ending = if pairs == 1 { String::new() } else { format!("-{pairs}") };
        for (name, rows) in [("train", traces.train), ("power", traces.power)] {
            // Zeus's own traces have these columns too, and name another dataset.
            let text = String::from_utf8_lossy(&rows).into_owned();
            let marks = [text.lines().next().unwrap_or_default(), &records.job];
            let name = format!("{name}_trace{ending}.csv");
            write(&own_files::path(folder, &name, &marks), Ok(rows))?;
        }
        if traces.left_out > 0 {
            warn(format_args!(
                "the traces leave out {} that stopped early, failed or had other epochs. A sweep \
                 runs every size to its end.",
                count(traces.left_out, "run")
            ));
        }
        if findings.latest().energy_source == EnergySource::Simulated {
            warn("these traces are SIMULATED: no time or power in them was measured.");
        }
    }
    if pairs == 0 {
        return Err(Error::input(format!(
            "the job {:?} has no finished run with epochs and energy, so it has no traces. Train \
             it with --policy sweep on a GPU.",
            records.job
        )));
    }
    Ok(())
}

fn write(path: &Path, contents: io::Result<Vec<u8>>) -> Result<()> {
    contents
        .and_then(|contents| whole_file::write(path, &contents))
        .map_err(|error| unwritable(path, &error))?;
    say(path.display());
    Ok(())
}
