use std::collections::BTreeSet;
use std::time::Duration;

use leanburn::{Job, SimulatedGpu, Tuner};
use rand::{RngExt, SeedableRng};

use crate::common::site::{Runs, Site, signal, wait_for};
use crate::common::{assert_says, column, parse_csv};

pub const FLAGS: &str = "--target 1 --batch-size 32";

/// The (run, epoch) of each line that the toy script has printed.
pub fn finished(output: &str) -> impl Iterator<Item = (usize, usize)> {
    output.lines().map(|line| {
        line.split_once(' ')
            .map(|(run, epoch)| (run.parse().unwrap(), epoch.parse().unwrap()))
            .unwrap()
    })
}

pub fn stored_epochs(site: &Site) -> Vec<(usize, usize)> {
    site.leanburn("export --job job --output stored").ok();
    parse_csv(&site.read("stored/epochs.csv"))
        .iter()
        .map(|epoch| (epoch.whole("run"), epoch.whole("epoch")))
        .collect()
}

/// The files that grew row by row hold just what the history does.
pub fn assert_files_match_the_history(site: &Site) {
    site.leanburn("export --job job --output stored").ok();
    for name in ["runs", "epochs", "windows"] {
        let [live, stored] = ["results/job", "stored"].map(|folder| {
            let mut lines: Vec<String> =
                site.read(&format!("{folder}/{name}.csv")).lines().map(String::from).collect();
            lines.sort();
            lines
        });
        assert_eq!(live, stored);
    }
}

pub fn what_is_stored_is_read_back_and_learnt_from(site: &Site) {
    let in_one_process = Site::new();
    in_one_process.toy(&format!("{FLAGS} --recurrences 6")).ok();
    (0..6).for_each(|_| drop(site.toy(FLAGS).ok()));
    assert_eq!(site.table("windows"), in_one_process.table("windows"));
    assert_eq!(site.leanburn("report").ok().output, in_one_process.leanburn("report").ok().output);
    assert_says(
        site.leanburn("history").ok().output,
        &["6 models from 6 runs", "Next, by the leanburn policy"],
    );
    assert_files_match_the_history(site);
    assert_eq!(site.path("results/history.db").exists(), site.store.is_empty());
}

/// Not a test: the program that the next one starts.
#[test]
#[ignore = "another test runs it"]
fn rust_program() {
    if std::env::var_os("STARTED_BY_A_TEST").is_none() {
        return;
    }
    let tuner = Tuner::open("results", Job::new("job").start_at(64).max_epochs(5)).unwrap();
    let trained = tuner.gpu(SimulatedGpu::v100()).resume().train(|run| {
        let is_resumed = run.epochs_done() > 0;
        while let Some(epoch) = run.next_epoch()? {
            if epoch.number() == 3 && !is_resumed {
                signal(std::process::id().cast_signed(), libc::SIGKILL);
            }
            epoch.batches(0..300).for_each(drop);
        }
        Ok(())
    });
    trained.unwrap();
}

pub fn a_rust_program_is_resumed_after_a_kill(site: &Site) {
    let program = || {
        site.program(std::env::current_exe().unwrap())
            .args(["--exact", "suite::rust_program", "--ignored"])
            .env("STARTED_BY_A_TEST", "1")
            .ran()
    };
    assert_eq!([program().code, program().code], [-libc::SIGKILL, 0]);
    assert_eq!(stored_epochs(site), [(1, 1), (1, 2), (1, 3), (1, 4), (1, 5)]);
    assert_files_match_the_history(site);
}

pub fn sixteen_processes_lose_double_and_tear_nothing(site: &Site) {
    let processes: Vec<_> =
        (0..16).map(|_| site.toy(&format!("{FLAGS} --recurrences 3")).spawn().unwrap()).collect();
    let output: String = processes.into_iter().map(|process| process.ok().output).collect();
    let mut printed: Vec<_> = finished(&output).collect();
    printed.sort_unstable();
    assert_eq!(stored_epochs(site), printed);
    assert_files_match_the_history(site);

    let runs = site.table("runs");
    let models: BTreeSet<usize> = runs
        .iter()
        .filter(|run| run.text("outcome") == "reached")
        .map(|run| run.whole("recurrence"))
        .collect();
    assert_eq!(models, (1..=48).collect());
    assert_eq!(
        runs.iter().map(|run| run.whole("run")).collect::<BTreeSet<_>>(),
        (1..=runs.len()).collect()
    );
}

pub fn a_hundred_kills_lose_no_finished_epoch(site: &Site) {
    let (mut random, mut printed) =
        (rand::rngs::Xoshiro256PlusPlus::seed_from_u64(7), BTreeSet::new());
    // Kills fall anywhere in the life of a process, from its start to a few runs in.
    let began = std::time::Instant::now();
    site.toy(&format!("{FLAGS} --recurrences 2")).env("EPOCHS", "20").ok();
    let life = began.elapsed().min(Duration::from_millis(600));
    for _ in 0..100 {
        let process =
            site.toy(&format!("{FLAGS} --recurrences 1000")).env("EPOCHS", "20").spawn().unwrap();
        std::thread::sleep(life.mul_f64(random.random()));
        signal(-process.id().cast_signed(), libc::SIGKILL);
        let ran = process.ran();
        assert_eq!(ran.code, -libc::SIGKILL, "{ran:?}");
        printed.extend(finished(&ran.output));
        let stored: BTreeSet<_> = stored_epochs(site).into_iter().collect();
        assert!(printed.is_subset(&stored), "{:?}", printed.difference(&stored));
    }
    site.toy(FLAGS).ok();
    assert_files_match_the_history(site);
    let abandoned = column(&site.table("runs"), "outcome")
        .iter()
        .filter(|outcome| *outcome == "abandoned")
        .count();
    assert!(abandoned > 10 && printed.len() > 20, "the kills missed the runs");
}

pub fn names_stay_text(site: &Site) {
    let job = "x'); DROP TABLE runs; -- ?1 $1 \"数据\"";
    site.leanburn("run --gpu none --job").args([job, "--", "true"]).ok();
    assert_says(site.leanburn("history --job").arg(job).ok().output, &[job, "from 1 run"]);
}

pub fn a_suspended_job_blocks_no_other(site: &Site) {
    let mut busy =
        site.toy(&format!("{FLAGS} --recurrences 1000")).env("EPOCHS", "90").spawn().unwrap();
    let id = busy.id().cast_signed();
    // The main thread may be waiting in vfork for a child that was stopped too.
    let is_stopped = || {
        let threads = std::fs::read_dir(format!("/proc/{id}/task")).unwrap().flatten();
        threads
            .filter_map(|thread| std::fs::read_to_string(thread.path().join("stat")).ok())
            .any(|stat| stat.contains(") T "))
    };
    for round in 0..20 {
        std::thread::sleep(Duration::from_millis(10 + 7 * round));
        signal(-id, libc::SIGTSTP);
        wait_for(is_stopped);
        let other = site.toy(FLAGS).ran();
        signal(-id, if other.code == 0 { libc::SIGCONT } else { libc::SIGKILL });
        assert!(!other.ok().errors.contains("warning"));
    }
    signal(-id, libc::SIGKILL);
    busy.wait().unwrap();
}
