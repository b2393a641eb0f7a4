//! Results folders that many jobs and machines share.

use std::process::Command;

use super::common::site::{Runs, Site, signal, wait_for};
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

/// Every lock is granted, and the process is on the machine that the file `$NODE` names.
const LOCKS_OF_ONE_NODE: &str = r#"
#define _GNU_SOURCE
#include <linux/fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
long syscall(long, ...);
int flock(int file, int kind) { return 0; }
int fcntl(int file, int command, long value) {
    if (command == F_GETLK || command == F_OFD_GETLK) return ((struct flock *)value)->l_type = F_UNLCK, 0;
    if (command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK || command == F_OFD_SETLKW) return 0;
    return syscall(SYS_fcntl, file, command, value);
}
int fcntl64(int file, int command, long value) { return fcntl(file, command, value); }
int open64(const char *path, int flags, int mode) {
    return syscall(SYS_openat, AT_FDCWD, strstr(path, "random/boot_id") ? getenv("NODE") : path, flags, mode);
}"#;

/// Gives the toy's command for a node's name and the launcher's flags.
fn cluster(site: &Site) -> impl Fn(usize, &str) -> Command {
    // A program cannot be loaded from every folder for scratch files.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    site.write("locks.c", LOCKS_OF_ONE_NODE);
    site.program("cc")
        .args(["-shared", "-fPIC", "locks.c", "-o"])
        .arg(folder.path().join("locks.so"))
        .ok();
    move |node, flags| {
        let name = format!("node-{node}");
        if !site.path(&name).exists() {
            site.write(&name, &name);
        }
        let mut command = site.toy(flags);
        command.env("LD_PRELOAD", folder.path().join("locks.so")).env("NODE", site.path(&name));
        command
    }
}

#[test]
fn jobs_on_nodes_that_cannot_see_each_others_locks_lose_and_double_nothing() {
    let site = Site::new();
    let on = cluster(&site);
    let start =
        |node| on(node, "--batch-size 512 --max-epochs 25 --recurrences 4").spawn().unwrap();
    for job in Vec::from_iter((0..6).map(start)) {
        assert!(!job.ok().errors.contains("warning"));
    }
    let history = rusqlite::Connection::open(site.path("results/history.db")).unwrap();
    let answer = |query| history.query_row(query, [], |row| row.get::<_, String>(0)).unwrap();
    assert_eq!(
        [answer("PRAGMA integrity_check"), answer("SELECT '' || count(*) FROM epochs")],
        ["ok", "600"]
    );
    assert_eq!(
        (column(&site.table("runs"), "outcome"), site.table("epochs").len()),
        (vec!["completed".into(); 24], 600)
    );
}

#[test]
fn a_node_that_freezes_or_dies_with_the_lock_blocks_and_damages_nothing() {
    let site = Site::new();
    let on = cluster(&site);
    let flags = "--target 1 --batch-size 512 --policy fixed";
    let frozen = on(0, flags).env("EPOCHS", "99").spawn().unwrap();
    let (id, mut tries) = (frozen.id().cast_signed(), 0);
    let is_stopped =
        || std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap().contains(") T ");
    // It is caught in the middle of a transaction, as far as that can be done.
    while !{
        wait_for(|| site.path("results/job/epochs.csv").exists());
        signal(id, libc::SIGSTOP);
        wait_for(is_stopped);
        site.path("results/history.db-journal").exists()
    } {
        tries += 1;
        assert!(tries < 10_000, "it was never caught with the lock");
        signal(id, libc::SIGCONT);
        std::thread::sleep(std::time::Duration::from_micros(300));
    }
    on(1, flags).env("EPOCHS", "5").ok();
    signal(id, libc::SIGCONT);
    frozen.ok();
    site.leanburn("export").ok();
    assert_eq!(
        (column(&site.table("runs"), "outcome"), site.table("epochs").len()),
        (vec!["reached".into(); 2], 104)
    );
}

#[test]
fn a_run_on_another_node_is_left_alone_while_it_lives_and_resumed_once_it_has_died() {
    let site = Site::new();
    let on = cluster(&site);
    let flags = "--batch-size 256 --max-epochs 3 --resume";
    let first = on(0, flags).env("PAUSE_AFTER", "1").spawn().unwrap();
    wait_for(|| site.path("paused-1").exists());
    assert_eq!(on(1, flags).ok().output, "2 1\n2 2\n2 3\n");
    signal(-first.id().cast_signed(), libc::SIGKILL);
    first.ran();
    assert_eq!(on(1, flags).ok().output, "1 2\n1 3\n");
}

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
