//! Results folders that many jobs and machines share.

use std::process::Command;

use super::common::site::{Runs, Site, wait_for};
use super::common::{assert_says, column};

/// As on DVS, and on Lustre with no option for locks, but for the byte ranges that SQLite locks.
const NO_LOCKS: &str = r#"
#define _GNU_SOURCE
#include <errno.h>
#include <linux/fcntl.h>
#include <sys/syscall.h>
long syscall(long, ...);
int flock(int file, int kind) { return errno = 524, -1; }
int fcntl(int file, int command, long value) {
    return command == F_OFD_SETLK || command == F_OFD_SETLKW ? (errno = ENOSYS, -1) : syscall(SYS_fcntl, file, command, value);
}"#;

#[test]
fn with_no_locks_a_living_run_is_left_alone_and_a_dead_one_is_abandoned() {
    let site = Site::new();
    let library = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-locks.so");
    site.write("no_locks.c", NO_LOCKS);
    site.program("cc").args(["-shared", "-fPIC", "no_locks.c", "-o"]).arg(&library).ok();
    let toy = |pause: &str| -> Command {
        let mut command = site.toy("--batch-size 256 --max-epochs 2");
        command.env("LD_PRELOAD", &library).env("PAUSE_AFTER", pause);
        command
    };
    let mut first = toy("1").spawn().unwrap();
    wait_for(|| site.path("paused-1").exists());
    toy("0").ok();
    assert_eq!(column(&site.table("runs"), "outcome"), ["completed"]);
    first.kill().and_then(|()| first.wait()).unwrap();
    site.write("go", "");
    toy("0").ok();
    assert_eq!(column(&site.table("runs"), "outcome"), ["completed", "abandoned", "completed"]);
}

#[test]
fn the_report_of_several_jobs_ends_with_one_table_whose_total_leaves_out_what_was_simulated() {
    let site = Site::new();
    let source = "import leanburn\nfor _ in leanburn.connect().batches(range(3000)): pass";
    for job in ["job", "other"] {
        site.leanburn(&format!("run --job {job} --gpu sim --batch-size 128 --eta 1 -- python3 -c"))
            .arg(source)
            .ok();
    }
    let output = site.leanburn("report").ok().output;
    let lines: Vec<Vec<&str>> =
        output.lines().rev().take(3).map(|line| line.split_whitespace().collect()).collect();
    let number = |from_end: usize| lines[2][lines[2].len() - from_end].parse::<f64>().unwrap();
    let run = &site.table("runs")[0];
    assert!((number(5) - run.number("energy_j") / 1e3).abs() < 0.02, "{output}");
    assert!(
        (number(4) - (run.number("untuned_energy_j") / 1e3 - number(5))).abs() < 0.05,
        "{output}"
    );
    assert!(0.0 < number(3) && number(3) < number(4) && number(4) < number(1), "{output}");
    assert_says(lines[0].join(" "), &["all that were measured - - -"]);
}
