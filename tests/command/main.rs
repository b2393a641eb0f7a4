//! The commands that need no GPU.

mod attached;
mod browser;
mod clusters;
#[path = "../common/mod.rs"]
mod common;
mod export;
mod harmless;
mod history;
mod launcher;
mod manners;
mod python;
mod real_jobs;
mod records;
mod replay;
mod report;
mod savings;
mod settings;
#[path = "../stand_ins/mod.rs"]
mod stand_ins;
mod submit;
mod transparent;

use std::path::Path;
use std::process::Command;

/// The exit code, standard output and standard error.
fn leanburn(dir: impl AsRef<Path>, arguments: &[&str]) -> (i32, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_leanburn"))
        .current_dir(dir)
        .args(arguments)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}
