//! Parses the command line and runs a command.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use super::{doctor, history, measure, replay, restore};
use crate::data::text::printable;

const USAGE_ERROR: u8 = 2;
const TARGET_NOT_REACHED: u8 = 3;

/// Cuts the energy of GPU training.
#[derive(Parser)]
#[command(name = "leanburn", version)]
struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show each GPU, what can be measured and changed, and how to get what is missing
    Doctor(doctor::Args),
    /// Measure the time and energy of any command
    Measure(measure::Args),
    /// Put back the power limits that a killed job left changed
    Restore,
    /// Compare batch-size policies on recorded training runs
    Replay(replay::Args),
    /// List jobs and their runs, and say why the next batch size will be chosen
    History(history::Args),
}

/// Runs the `leanburn` command with this process's arguments.
pub fn main() -> ExitCode {
    let result = match Args::parse().command {
        Command::Doctor(args) => doctor::run(&args),
        Command::Measure(args) => measure::run(&args),
        Command::History(args) => history::run(&args),
        Command::Restore => restore::run(),
        Command::Replay(args) => replay::run(&args),
    };
    result.unwrap_or_else(|error| {
        complain(&error);
        match () {
            () if error.is_invalid_input() => USAGE_ERROR.into(),
            () if error.is_target_not_reached() => TARGET_NOT_REACHED.into(),
            () => ExitCode::FAILURE,
        }
    })
}

/// Prints a line, and carries on if nobody is reading.
pub(super) fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{}", printable(&line.to_string()));
}

pub(super) fn complain(error: impl Display) {
    let lines: Vec<String> = error.to_string().lines().map(printable).collect();
    let _ = writeln!(std::io::stderr(), "leanburn: error: {}", lines.join("\n"));
}

/// Lines up the rows' cells in columns.
pub(super) fn aligned(rows: &[Vec<String>]) -> String {
    let mut table = tabwriter::TabWriter::new(Vec::new());
    for row in rows {
        let cells: Vec<String> = row.iter().map(|cell| printable(cell)).collect();
        let _ = writeln!(table, "{}", cells.join("\t"));
    }
    let text = table.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&text).lines().flat_map(|line| [line.trim_end(), "\n"]).collect()
}
