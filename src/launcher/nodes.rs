//! A command that is one of several, one for each node or task of a job.
//!
//! None of them can choose for the others, so each only gives its script the Python package and the flags. Rank 0
//! then starts the one tuner, as `leanburn.tune` does.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;

use regex_lite::Regex;
use serde_json::{Map, Value, json};

use super::child::{self, Ended};
use super::folder::Folder;
use super::script::Script;
use crate::types::job::Job;

/// For the Python package: this program, and the flags as keywords.
const VARIABLE: &str = "LEANBURN_NODES";

/// Whether the scheduler's variables, or the command's own arguments, tell of others.
pub fn has_others(command: &[OsString]) -> bool {
    let is_over = |name: &str, least: u32| {
        let value = std::env::var(name).unwrap_or_default();
        value.rsplit(':').next().and_then(|most| most.parse().ok()) > Some(least)
    };
    let counts =
        ["WORLD_SIZE", "NNODES", "PET_NNODES", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"];
    let line = command.join(" ".as_ref());
    let says = |pattern| Regex::new(pattern).is_ok_and(|it| it.is_match(&line.to_string_lossy()));
    let has_nodes = says(r"--(nnodes|num[-_]machines)[ =]+(\d+:)?([2-9]|1\d)");
    // Those start the other nodes' processes themselves.
    let is_alone = says(r"(^|[\s/])(srun|mpirun|mpiexec)\s");
    !is_alone && (has_nodes || is_over("RANK", 0) || counts.iter().any(|name| is_over(name, 1)))
}

/// Runs the command once, at the job's starting size. Returns how it has ended, if that was badly.
pub fn run(script: &Script, job: &Job, keywords: Map<String, Value>) -> Option<Ended> {
    let folder = Folder::make().map(|(folder, _)| folder);
    let mut command =
        script.filled(job, job.starting_size(), job.seed, folder.as_ref().map(Folder::path));
    let program = std::env::current_exe().unwrap_or_default();
    command.env(
        VARIABLE,
        json!({ "program": program.to_string_lossy(), "flags": keywords }).to_string(),
    );
    match child::run_to_its_end(&mut command) {
        Ok(status) if status.success() => None,
        Ok(status) => {
            let code = child::exit_code(status);
            Some(Ended { code, signal: status.signal(), message: child::cause_of(code) })
        }
        Err(error) => Some(Ended::unstarted(&script.command[0], &error)),
    }
}
