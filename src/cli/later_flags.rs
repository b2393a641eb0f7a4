//! The shared flags that came after the first release.
//!
//! A program that flattens [`Flags`](super::Flags) may have a flag of the same name already. So
//! these are added only once its whole parser is known, and its own flag keeps the name.

use clap::{Arg, Args, Command};

/// Each field's id starts with `leanburn_`, and each is optional.
#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
pub struct LaterFlags {}

pub fn add(command: Command) -> Command {
    let later = LaterFlags::augment_args(Command::new("later"));
    later.get_arguments().cloned().fold(command, add_one)
}

/// `--NAME` becomes `--leanburn-NAME` if it is taken, and is left out if that is too.
fn add_one(command: Command, flag: Arg) -> Command {
    let is_free = |name: &String| {
        command.get_arguments().all(|other| {
            let mut names = other.get_all_aliases().into_iter().flatten().chain(other.get_long());
            names.all(|taken| taken != name)
        })
    };
    let own = flag.get_long().unwrap_or_default();
    match [own.to_owned(), format!("leanburn-{own}")].into_iter().find(is_free) {
        Some(name) => command.arg(flag.long(name)),
        None => command,
    }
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
