//! The real NVML and CUDA code, in real processes, against stand-ins for NVIDIA's libraries.

mod commands;
#[path = "../common/mod.rs"]
mod common;
mod control;
mod drivers;
mod faults;
mod helper;
mod launcher;
mod measuring;
mod nodes;
mod rapl;
mod restoring;
mod self_test;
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

/// Runs the cases side by side, since they mostly wait.
fn for_each<T: Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            let test = &test;
            scope.spawn(move || test(case));
        }
    });
}

fn draw(row: &common::Row) -> f64 {
    row.number("energy_j") / row.number("time_s")
}

fn send(signal: i32, process: &std::process::Child) {
    // SAFETY: the child is ours and has not been reaped.
    assert_eq!(unsafe { libc::kill(process.id().cast_signed(), signal) }, 0);
}
