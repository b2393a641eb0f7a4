//! Helpers for all test programs.
#![allow(dead_code)]

#[cfg(feature = "cli")]
pub mod postgres;
#[cfg(feature = "cli")]
pub mod site;

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// The tests set limits only on simulated GPUs and stand-ins, and need to be free to. They
/// keep out of the user's own history too.
#[used]
#[unsafe(link_section = ".init_array")]
static CLEAR_ENVIRONMENT: extern "C" fn() = {
    extern "C" fn clear() {
        if ["STAND_IN_DIR", "STARTED_BY_A_TEST"].iter().any(|name| std::env::var_os(name).is_some())
        {
            return;
        }
        for name in [
            "LEANBURN_POWER_CONTROL",
            "LEANBURN_STORE",
            "LEANBURN_HELPER",
            "SLURM_JOB_ID",
            "RANK",
            "WORLD_SIZE",
        ] {
            // SAFETY: this runs before `main`, when there is one thread.
            unsafe { std::env::remove_var(name) };
        }
    }
    clear
};

#[derive(Clone, Debug, PartialEq)]
pub struct Row(pub HashMap<String, String>);

impl Row {
    pub fn text(&self, column: &str) -> &str {
        &self.0[column]
    }

    pub fn number(&self, column: &str) -> f64 {
        self.text(column).parse().unwrap_or_else(|_| panic!("{column} is no number in {self:?}"))
    }

    pub fn whole(&self, column: &str) -> usize {
        self.text(column).parse().unwrap()
    }
}

pub fn parse_csv(text: &str) -> Vec<Row> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(|row| Row(row.unwrap())).collect()
}

/// The rows of `runs`, `epochs` or `windows` for the job named "job".
pub fn table(results: impl AsRef<Path>, name: &str) -> Vec<Row> {
    parse_csv(&std::fs::read_to_string(results.as_ref().join(format!("job/{name}.csv"))).unwrap())
}

pub fn column(rows: &[Row], name: &str) -> Vec<String> {
    rows.iter().map(|row| row.text(name).to_owned()).collect()
}

#[track_caller]
pub fn assert_close(actual: f64, expected: f64, tolerance: f64) {
    assert!(
        (actual / expected - 1.0).abs() <= tolerance,
        "{actual} is not within {tolerance} of {expected}"
    );
}

#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}

/// Tests run in the background or under nohup would pass on signals as ignored.
pub fn with_default_signals(command: &mut Command) {
    let reset_signals = || {
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            // SAFETY: the default action runs no code of ours.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: `signal` may be called between fork and exec.
    unsafe { command.pre_exec(reset_signals) };
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Every epoch is synced to disk, which a memory file system makes quick.
pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}
