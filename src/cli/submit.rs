//! `leanburn submit`: sends recurrences to Slurm as a job array.

use std::ffi::OsString;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use clap::Args as _;

use super::run::{self, exit_as};
use crate::history::server::{self, Server};
use crate::launcher::child::{self, Ended};
use crate::types::store::VARIABLE;
use crate::{Error, Result, Store};

/// Slurm's highest setting of MaxArraySize.
const MOST_TASKS: usize = 4_000_000;

#[derive(clap::Args)]
#[command(
    override_usage = "leanburn submit --recurrences N --parallel K [OPTIONS] [SBATCH OPTIONS] -- \
                      COMMAND...",
    after_help = "\
Each task is one `leanburn run` of the command. Any option not listed here goes to sbatch.

Example:
  leanburn submit --recurrences 20 --parallel 4 --gres gpu:1 \\
    --target 0.9 --batch-size 128 -- python3 train.py"
)]
#[group(skip)]
pub struct Args {
    /// How many tasks may run at once
    #[arg(long, value_name = "K", default_value = "1")]
    parallel: NonZeroUsize,

    /// Print the job script, and submit nothing
    #[arg(long)]
    dry_run: bool,

    /// Run the command as it is, for a Rust program that has the tuner in it
    #[arg(long)]
    no_launcher: bool,

    #[command(flatten)]
    run: run::Args,
}

/// The words after `submit`, by whom they are for. clap cannot pass on options that it does not know.
#[derive(Default)]
pub struct Sorted {
    /// For clap: all but sbatch's.
    pub ours: Vec<OsString>,
    for_run: Vec<OsString>,
    for_sbatch: Vec<OsString>,
}

pub fn sort(words: &[OsString]) -> Sorted {
    let mut known = Args::augment_args(clap::Command::new("submit"));
    known.build();
    let (mut sorted, mut words) = (Sorted::default(), words.iter().cloned());
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        let name = text.strip_prefix("--").and_then(|option| option.split('=').next());
        match known.get_arguments().find(|argument| name.is_some() && argument.get_long() == name) {
            _ if text == "--" => sorted.ours.extend([word].into_iter().chain(words.by_ref())),
            _ if text == "--help" || text == "-h" => sorted.ours.push(word),
            Some(argument) => {
                let value = (argument.get_action().takes_values() && !text.contains('='))
                    .then(|| words.next())
                    .flatten();
                let option: Vec<OsString> = [word].into_iter().chain(value).collect();
                if !matches!(name, Some("recurrences" | "parallel" | "dry-run" | "no-launcher")) {
                    sorted.for_run.extend(option.clone());
                }
                sorted.ours.extend(option);
            }
            None => sorted.for_sbatch.push(word),
        }
    }
    sorted
}

pub fn run(args: &Args, sorted: &Sorted) -> Result<ExitCode> {
    let has_server = Store::Auto.url().map(|url| Server::at(&url, VARIABLE)).transpose()?.is_some();
    let for_sbatch = signalling_the_script(&sorted.for_sbatch);
    let options = sbatch_options(&for_sbatch)?;
    let script = script(args, sorted, &options, has_server)?;
    let mut words = [&sorted.for_run, &sorted.for_sbatch, &args.run.command].into_iter().flatten();
    if words.any(|word| server::shows_a_password(&word.to_string_lossy())) {
        return Err(Error::input(format!(
            "an argument holds a PostgreSQL password, and Slurm keeps job scripts where others \
             may read them. Export {VARIABLE} in this shell instead: the tasks inherit it."
        )));
    }
    if args.dry_run {
        super::output::print(script.as_bytes());
        return Ok(ExitCode::SUCCESS);
    }
    // On the command line they beat the SBATCH_ variables, which beat the script's lines.
    let mut sbatch = Command::new("sbatch");
    sbatch.args(&for_sbatch).arg(array(args)?);
    sbatch.envs(
        std::env::var("SBATCH_SIGNAL").map(|signal| ("SBATCH_SIGNAL", to_the_script(&signal))),
    );
    let status = sbatch.stdin(Stdio::piped()).spawn().and_then(|mut sbatch| {
        // If it stops reading, its status tells why.
        let _ = sbatch.stdin.take().map(|mut input| input.write_all(script.as_bytes()));
        sbatch.wait()
    });
    Ok(match status {
        Ok(status) => child::exit_code(status).into(),
        Err(error) => exit_as(&Ended {
            signal: None,
            message: format!(
                "cannot run sbatch: {error}. Submit from a machine with Slurm, or see the script \
                 with --dry-run."
            ),
            ..Ended::unstarted("sbatch".as_ref(), &error)
        }),
    })
}

fn array(args: &Args) -> Result<String> {
    match args.run.flags.recurrences() {
        Some(tasks @ ..=MOST_TASKS) => Ok(format!("--array=1-{tasks}%{}", args.parallel)),
        _ => Err(Error::input(format!(
            "give --recurrences the number of models to train, up to {MOST_TASKS}."
        ))),
    }
}

/// Without `B:`, Slurm sends a --signal only to steps that `srun` has started.
fn signalling_the_script(words: &[OsString]) -> Vec<OsString> {
    let is_signal = |name: &str| name.len() >= "--si".len() && "--signal".starts_with(name);
    let mut is_value = false;
    let mut rewrite = |text: &str| match text.split_once('=') {
        _ if std::mem::replace(&mut is_value, is_signal(text)) => to_the_script(text),
        Some((name, signal)) if is_signal(name) => format!("{name}={}", to_the_script(signal)),
        _ => text.to_owned(),
    };
    words
        .iter()
        .map(|word| word.to_str().map_or(word.clone(), |text| rewrite(text).into()))
        .collect()
}

fn to_the_script(signal: &str) -> String {
    match signal.split_once(':') {
        Some((flags, _)) if flags.contains(['B', 'b']) => signal.to_owned(),
        Some(_) => format!("B{signal}"),
        None => format!("B:{signal}"),
    }
}

fn script(args: &Args, sorted: &Sorted, options: &[String], has_server: bool) -> Result<String> {
    let array = array(args)?;
    let command = &args.run.command;
    let is_direct = args.no_launcher
        || Path::new(&command[0]).file_name().is_some_and(|name| name == "leanburn");
    if let Some(option) = sorted.for_run.first().filter(|_| is_direct) {
        return Err(Error::input(format!(
            "{option:?} is for the launcher, and this command has its own tuner. Put it after the \
             --."
        )));
    }
    let (mut words, mut name) = (Vec::new(), "leanburn".to_owned());
    if !is_direct {
        name = args.run.job()?.name;
        let program = std::env::current_exe().map_or("leanburn".into(), OsString::from);
        words = [&[program, "run".into()], &sorted.for_run[..], &["--".into()]].concat();
    }
    let words: Vec<&str> = words.iter().chain(command).map(text_of).collect::<Result<_>>()?;
    // A task's first start has no run of its own, and must not take another's.
    let ours = words.len() - command.len();
    let quote = |(place, word)| match word {
        "--resume" if place < ours => Ok("${SLURM_RESTART_COUNT:+--resume}".into()),
        _ => shlex::try_quote(word),
    };
    let line = words.into_iter().enumerate().map(quote).collect::<Result<Vec<_>, _>>().map_err(
        |error| {
            Error::input(format!("the command cannot be quoted: {error}. Remove that from it."))
        },
    )?;

    let mut script = format!("#!/bin/sh\n#SBATCH --job-name={}\n#SBATCH {array}\n", quoted(&name));
    script.extend(options.iter().map(|option| format!("#SBATCH {option}\n")));
    if has_server {
        // Otherwise a task with --export=NONE would quietly start a history of its own.
        script += &format!(
            ": \"${{{VARIABLE}:?is not set in the task. Add it, and any PGPASSWORD, to --export}}\"\n"
        );
    }
    Ok(script + &format!("exec {}\n", line.join(" ")))
}

/// Each option with its value, as the text of one `#SBATCH` line.
fn sbatch_options(words: &[OsString]) -> Result<Vec<String>> {
    let mut options: Vec<String> = Vec::new();
    for word in words {
        let word = text_of(word)?;
        // sbatch takes any start of an option's name that is unique.
        if ["--ar", "-a", "--wr"].iter().any(|own| word.starts_with(own)) {
            return Err(Error::input(format!(
                "{word:?} is set by submit itself. Use --recurrences, --parallel and the command."
            )));
        }
        match options.last_mut() {
            _ if word.contains(char::is_control) => {
                return Err(Error::input(
                    "an sbatch option has a line break or another control character. Remove it.",
                ));
            }
            _ if word.starts_with('-') => options.push(quoted(word)),
            Some(option) => *option += &format!(" {}", quoted(word)),
            None => {
                return Err(Error::input(
                    "a word before the -- is no option. Put the command after the --.",
                ));
            }
        }
    }
    Ok(options)
}

/// sbatch reads its lines by rules of its own, not a shell's.
fn quoted(word: &str) -> String {
    if !word.is_empty() && !word.contains([' ', '"', '\'', '#', '\\']) {
        return word.to_owned();
    }
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\""))
}

fn text_of(word: &OsString) -> Result<&str> {
    word.to_str().ok_or_else(|| {
        Error::input("an argument is not UTF-8, as a job script must be. Rename it.")
    })
}
