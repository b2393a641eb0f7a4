//! The shared flags that came after the first release.
//!
//! A program that flattens [`Flags`](super::Flags) may have a flag of the same name already. So
//! these are added only once its whole parser is known, and its own flag keeps the name.

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use crate::{Budget, Error, Result};

/// Each field's id starts with `leanburn_`, and each is optional.
#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
pub struct LaterFlags {
    /// Train the whole schedule, at the cheapest batch size whose final metric is within X of the starting size's
    #[arg(
        id = "leanburn_tolerance",
        long = "tolerance",
        value_name = "X",
        allow_negative_numbers = true
    )]
    pub tolerance: Option<f64>,

    /// The most steps that a run may take
    #[arg(id = "leanburn_max_steps", long = "max-steps", value_name = "N")]
    pub max_steps: Option<usize>,

    /// The part of a batch that you compute at once. The tuner then chooses it within the run
    #[arg(id = "leanburn_micro_batch_size", long = "micro-batch-size", value_name = "N")]
    pub micro_batch_size: Option<usize>,

    /// Leave these settings as they are: micro_batch_size, checkpointing, padding, workers, or your own
    #[arg(id = "leanburn_keep", long = "keep", value_name = "NAME,NAME", value_delimiter = ',')]
    pub keep: Vec<String>,

    /// Give up on the target after this much, and keep the closest model: 3runs, 12h or 2kWh
    #[arg(id = "leanburn_budget", long = "budget", value_name = "AMOUNT")]
    pub budget: Option<Budget>,

    /// Repeat the run that has this batch size and seed in runs.csv
    #[arg(id = "leanburn_repeat", long = "repeat", value_name = "SIZE,SEED", value_parser = parse_repeat)]
    pub repeat: Option<(usize, u64)>,
}

/// To flatten. It reads the flags, and leaves adding them to [`add`].
#[derive(Clone, Debug)]
pub struct Deferred(pub LaterFlags);

impl Args for Deferred {
    fn augment_args(command: Command) -> Command {
        command.defer(add)
    }

    fn augment_args_for_update(command: Command) -> Command {
        command.defer(add)
    }
}

impl FromArgMatches for Deferred {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Deferred, clap::Error> {
        // A parser that defers something of its own has displaced `add`.
        match matches.try_contains_id("leanburn_tolerance") {
            Ok(_) => LaterFlags::from_arg_matches(matches).map(Deferred),
            Err(_) => Ok(Deferred(LaterFlags::default())),
        }
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Deferred::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

fn parse_repeat(text: &str) -> Result<(usize, u64)> {
    let pair = text
        .split_once(',')
        .and_then(|(size, seed)| size.trim().parse().ok().zip(seed.trim().parse().ok()));
    pair.ok_or_else(|| {
        Error::input("give the run's batch_size and seed from runs.csv, as in 128,2718281828.")
    })
}

fn add(command: Command) -> Command {
    let later = LaterFlags::augment_args(Command::new("later"));
    later.get_arguments().cloned().fold(command, add_one)
}

/// `--NAME` becomes `--leanburn-NAME` if it is taken.
fn add_one(command: Command, flag: Arg) -> Command {
    let is_free = |name: &String| {
        command.get_arguments().all(|other| {
            let mut names = other.get_all_aliases().into_iter().flatten().chain(other.get_long());
            names.all(|taken| taken != name)
        })
    };
    let mut name = flag.get_long().unwrap_or_default().to_owned();
    while !is_free(&name) {
        name.insert_str(0, "leanburn-");
    }
    command.arg(flag.long(name).display_order(None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_own_flag_keeps_its_name_wherever_it_is_declared() {
        let ours = |command| add_one(command, Arg::new("leanburn_x").long("x"));
        let value = |command: Command, words: &str, id| {
            let matches = command.get_matches_from(words.split(' '));
            matches.get_one::<String>(id).cloned()
        };
        let plain = Command::new("train").defer(ours);
        let clashing = plain.clone().arg(Arg::new("own").long("x"));
        assert_eq!(value(plain, "train --x 1", "leanburn_x").unwrap(), "1");
        assert_eq!(value(clashing.clone(), "train --x 1 --leanburn-x 2", "own").unwrap(), "1");
        assert_eq!(value(clashing, "train --x 1 --leanburn-x 2", "leanburn_x").unwrap(), "2");
    }
}
