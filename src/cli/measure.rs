//! `leanburn measure`.

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use super::output::aligned;
use super::run::exit_as;
use crate::launcher::child::{self, Ended};
use crate::report::Rates;
use crate::results::tables;
use crate::tuner::command_meter::CommandMeter;
use crate::types::column::{Field, Form};
use crate::types::text::figure;
use crate::{Error, Event, Gpu, Joules, Result, Value};

const COLUMNS: [&str; 9] = [
    "time_s",
    "energy_j",
    "energy_source",
    "power_w",
    "hardware",
    "device_energy_j",
    "exit_code",
    "emissions_g",
    "electricity_cost",
];

#[derive(clap::Args)]
#[command(
    after_help = "Example: leanburn measure --format json --output cost.json -- python3 train.py"
)]
pub struct Args {
    /// auto (every visible GPU, or else the CPU), none, or CUDA indices or UUIDs
    #[arg(long, value_name = "ID", default_value = "auto")]
    gpu: Gpu,

    #[command(flatten)]
    rates: Rates,

    /// How to write the result
    #[arg(long, default_value = "table")]
    format: Format,

    /// Where to write it: a file, or - for standard output. The default is standard error
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The command and its arguments. Its output and exit status are passed on
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let rates = args.rates.or_of_site()?;
    let mut meter = CommandMeter::open(&args.gpu)?;
    // A long command must not run for a result that cannot be written.
    let file = args.output.as_ref().filter(|path| path.as_os_str() != "-");
    let unwritable = |error| {
        Error::storage(format!(
            "cannot write {:?}: {error}. Choose another --output.",
            file.cloned().unwrap_or_default()
        ))
    };
    file.map(|path| OpenOptions::new().append(true).create(true).open(path))
        .transpose()
        .map_err(unwritable)?;

    let (status, measured) = meter
        .measure(|| child::run_to_its_end(Command::new(&args.command[0]).args(&args.command[1..])));
    let status = match status {
        Ok(status) => status,
        Err(error) => return Ok(exit_as(&Ended::unstarted(&args.command[0], &error))),
    };
    let usage = measured.usage;
    let exit_code = child::exit_code(status);
    let result = Event::new("measured")
        .with("time_s", usage.time.0)
        .with_known("energy_j", usage.energy.map(|energy| energy.0))
        .with("energy_source", measured.source.name())
        .with_known("power_w", usage.power().map(|power| power.0))
        .with("hardware", measured.hardware)
        .with_known("device_energy_j", measured.device_energy.encode(Form::Shown))
        .with("exit_code", i32::from(exit_code))
        .with_known("emissions_g", rates.grams(usage.energy))
        .with_known("electricity_cost", rates.money(usage.energy));
    let text = render(&result, &measured.device_energy, args.format).map_err(unwritable)?;
    match (file, &args.output) {
        (Some(path), _) => std::fs::write(path, &text).map_err(|error| {
            let _ = io::stderr().write_all(&text);
            unwritable(error)
        })?,
        (None, Some(_)) => super::output::print(&text),
        (None, None) => _ = io::stderr().write_all(&text),
    }
    drop(meter);
    Ok(child::end_alike(exit_code, status.signal()))
}

fn render(result: &Event, device_energy: &[Joules], format: Format) -> io::Result<Vec<u8>> {
    Ok(match format {
        Format::Csv => tables::csv(&COLUMNS, true, [result.clone()])?,
        Format::Json => {
            let value = |column| match column {
                "device_energy_j" => device_energy.iter().map(|part| part.0).collect(),
                _ => tables::json_value(result.get(column)),
            };
            let object: serde_json::Value =
                COLUMNS.into_iter().map(|column| (column, value(column))).collect();
            format!("{object}\n").into_bytes()
        }
        Format::Table => {
            let row = |column: &str| match result.get(column) {
                Some(Value::Float(number))
                    if column.starts_with("emissions") || column.ends_with("cost") =>
                {
                    Some(vec![
                        column.to_owned(),
                        figure(*number, 3) + " (without the rest of the machine)",
                    ])
                }
                Some(Value::Float(number)) => Some(vec![column.to_owned(), format!("{number:.3}")]),
                Some(other) => Some(vec![column.to_owned(), other.to_string()]),
                None => {
                    (column == "energy_j").then(|| vec![column.to_owned(), "unknown".to_owned()])
                }
            };
            aligned(&COLUMNS.into_iter().filter_map(row).collect::<Vec<_>>()).into_bytes()
        }
    })
}
