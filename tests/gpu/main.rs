//! The real NVML and CUDA code, in real processes, against stand-ins for NVIDIA's libraries.

mod commands;
#[path = "../common/mod.rs"]
mod common;
mod control;
mod launcher;
mod measuring;
mod restoring;
#[path = "../stand_ins/mod.rs"]
mod stand_ins;
mod trainer;

use std::process::{Command, Output};

use stand_ins::Machine;

fn leanburn(machine: &Machine, arguments: &[&str]) -> Command {
    let mut command = machine.command(env!("CARGO_BIN_EXE_leanburn"));
    command.args(arguments);
    command
}

/// The exit code, and all that the command printed.
fn run(command: &mut Command) -> (Option<i32>, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

fn send(signal: i32, process: &std::process::Child) {
    // SAFETY: the child is ours and has not been reaped.
    assert_eq!(unsafe { libc::kill(process.id().cast_signed(), signal) }, 0);
}
