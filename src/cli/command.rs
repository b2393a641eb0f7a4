//! Parses the command line and runs a command.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use super::output::{self, complain};
use super::{doctor, export, helper, history, measure, node, replay, report, restore, run, submit};

const USAGE_ERROR: u8 = 2;
const TARGET_NOT_REACHED: u8 = 3;

/// Cuts the energy of GPU training, by tuning how each step is computed, the power limit and the batch size.
#[derive(Parser)]
#[command(
    name = "leanburn",
    version,
    after_help = "\
Examples:
  leanburn doctor
  leanburn measure -- python3 train.py
  leanburn run --target 0.9 --batch-size 128 -- python3 train.py
  leanburn report

Exit codes: 0 done, 1 a fault, 2 a usage error or bad input, 3 the target was not reached. \
measure and run pass on the code of a command that fails."
)]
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
    /// Tune any training script
    Run(run::Args),
    /// Send a script's recurrences to Slurm as a job array
    Submit(submit::Args),
    /// Say what was chosen and what it saved, and write report.html
    Report(report::Args),
    /// List jobs and their runs, and say why the next batch size will be chosen
    History(history::Args),
    /// Write the history's results again, as CSV, JSON or traces
    Export(export::Args),
    /// Compare batch-size policies on recorded training runs
    Replay(replay::Args),
    /// Put back the power limits that a killed job left changed
    #[command(after_help = "Example: sudo leanburn restore")]
    Restore,
    /// Let users without root lower the limit of their own GPUs. An administrator starts it on each node
    Helper(helper::Args),
    /// For the Python package: measure and limit this node's GPUs for a run that another node leads
    #[command(hide = true)]
    Node(node::Args),
    /// Print a shell's completion script
    #[command(
        after_help = "Example: leanburn completions bash > ~/.local/share/bash-completion/completions/leanburn"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs the `leanburn` command with this process's arguments.
pub fn main() -> ExitCode {
    crate::types::flag_names::take_flags();
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let mut sorted = submit::Sorted::default();
    if words.get(1).is_some_and(|word| word == "submit") {
        sorted = submit::sort(&words.split_off(2));
        words.append(&mut sorted.ours);
    }
    let result = match Args::parse_from(words).command {
        Command::Doctor(args) => doctor::run(&args),
        Command::Measure(args) => measure::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Submit(args) => submit::run(&args, &sorted),
        Command::Report(args) => report::run(&args),
        Command::History(args) => history::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Replay(args) => replay::run(&args),
        Command::Helper(args) => helper::run(&args),
        Command::Node(args) => node::run(&args),
        Command::Restore => restore::run(),
        Command::Completions { shell } => {
            // It would panic on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "leanburn", &mut script);
            output::print(&script);
            Ok(ExitCode::SUCCESS)
        }
    };
    if let Some(error) = output::fault() {
        complain(format_args!("cannot write the output: {error}. Send it somewhere else."));
        return ExitCode::FAILURE;
    }
    result.unwrap_or_else(|error| {
        complain(&error);
        match () {
            () if error.is_invalid_input() => USAGE_ERROR.into(),
            () if error.is_target_not_reached() => TARGET_NOT_REACHED.into(),
            () => ExitCode::FAILURE,
        }
    })
}
