//! Messages name the command's flags. A program that does not take those is told of the library's methods.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A longer text comes before one that it begins with.
const METHODS: [(&str, &str); 9] = [
    ("--batch-size", "Job::start_at"),
    ("--budget", "Job::budget"),
    ("--dir", "the results folder"),
    ("--gpu none", "Tuner::gpu(Gpu::None)"),
    ("--gpu", "Tuner::gpu"),
    ("--lower-is-better", "Job::lower_is_better or Target::at_most"),
    ("--max-epochs", "Job::max_epochs"),
    ("--power-control off", "Tuner::power_control(PowerControl::Off)"),
    ("--tolerance", "Job::tolerance"),
];

static HAS_FLAGS: AtomicBool = AtomicBool::new(false);

/// This program takes the tuning flags.
pub fn take_flags() {
    HAS_FLAGS.store(true, Relaxed);
}

/// The message, in the terms that this program's user has.
pub fn for_user(message: String) -> String {
    if HAS_FLAGS.load(Relaxed) { message } else { with_methods(&message) }
}

fn with_methods(message: &str) -> String {
    let (mut done, mut rest) = (String::new(), message);
    while let Some(place) = rest.find("--") {
        done += &rest[..place];
        rest = &rest[place..];
        let is_whole =
            |after: &&str| !after.starts_with(|it: char| it.is_alphanumeric() || it == '-');
        let known = |(flag, method)| Some((method, rest.strip_prefix(flag).filter(is_whole)?));
        let (text, after) = METHODS.into_iter().find_map(known).unwrap_or(rest.split_at(2));
        done += text;
        rest = after;
    }
    done + rest
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_whole_flag_of_ours_is_replaced() {
        assert_eq!(
            super::with_methods("Use `--gpu none`, --gpu or --gpus all --"),
            "Use `Tuner::gpu(Gpu::None)`, Tuner::gpu or --gpus all --"
        );
    }
}
