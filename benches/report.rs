//! The time, memory and page size of `leanburn report`, from a history and from its CSV files alone.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use leanburn::{BoxError, Job, SimulatedGpu, Target, Tuner};

const RUNS: usize = 1000;
const EPOCHS: usize = 100;

#[derive(Clone, Copy)]
struct Taken {
    seconds: f64,
    megabytes: f64,
}

fn train(results: &Path, models: usize) -> Result<(), BoxError> {
    let job = Job::new("job").target(Target::at_least(1.0)).start_at(64).max_epochs(EPOCHS);
    let mut tuner = Tuner::open(results, job)?.gpu(SimulatedGpu::v100()).quiet();
    (0..models).try_for_each(|_| {
        Ok(tuner.train(|run| {
            let steps = 16_384 / run.batch_size();
            while let Some(epoch) = run.next_epoch()? {
                epoch.batches(0..steps).for_each(drop);
                let progress = epoch.number() as f64 / EPOCHS as f64;
                epoch.report(progress)?;
            }
            Ok(())
        })?)
    })
}

/// By copies, since training them would take minutes.
fn multiply_by_ten(results: &Path) -> Result<(), BoxError> {
    let history = rusqlite::Connection::open(results.join("history.db"))?;
    let last: i64 = history.query_row("SELECT max(run) FROM runs", [], |row| row.get(0))?;
    for (table, more) in [
        ("runs", ", id = id || '+', recurrence = recurrence + 1000"),
        ("epochs", ""),
        ("windows", ""),
    ] {
        let again = format!(
            "UPDATE copy SET run = run + {last}{more}; INSERT INTO {table} SELECT * FROM copy;"
        );
        history.execute_batch(&format!(
            "CREATE TEMP TABLE copy AS SELECT * FROM {table}; {} DROP TABLE copy;",
            again.repeat(9)
        ))?;
    }
    let mut export = Command::new(env!("CARGO_BIN_EXE_leanburn"));
    let status = export.args(["export", "--dir"]).arg(results).stdout(Stdio::null()).status()?;
    if status.success() { Ok(()) } else { Err("the export failed".into()) }
}

/// The median of three, each in a process of its own.
fn report(dir: &Path) -> Result<Taken, BoxError> {
    let once = |_| {
        let start = Instant::now();
        let mut command = Command::new("/usr/bin/time");
        command.args(["--format=%M", env!("CARGO_BIN_EXE_leanburn"), "report", "--dir"]).arg(dir);
        let errors = String::from_utf8(command.stdout(Stdio::null()).output()?.stderr)?;
        let kilobytes: f64 = errors.trim().parse().map_err(|_| errors)?;
        Ok(Taken { seconds: start.elapsed().as_secs_f64(), megabytes: kilobytes / 1024.0 })
    };
    let mut all: Vec<Taken> = (0..3).map(once).collect::<Result<_, BoxError>>()?;
    all.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Ok(all[1])
}

fn measure(results: &Path, runs: usize) -> Result<([Taken; 2], f64), BoxError> {
    let taken = [report(results)?, report(&results.join("job"))?];
    let page = std::fs::metadata(results.join("job/report.html"))?.len() as f64 / 1e6;
    for (source, Taken { seconds, megabytes }) in ["the history", "CSV files"].iter().zip(taken) {
        println!(
            "{runs} runs from {source}: {seconds:.2} s, {megabytes:.0} MB, a page of {page:.2} MB"
        );
    }
    Ok((taken, page))
}

fn main() -> Result<(), BoxError> {
    // SAFETY: no other thread has started.
    unsafe { std::env::remove_var("LEANBURN_STORE") };
    // In memory, or making the history would take 100,000 syncs of the disk.
    let results = tempfile::tempdir_in("/dev/shm")?;
    train(results.path(), RUNS)?;
    let (small, page) = measure(results.path(), RUNS)?;
    multiply_by_ten(results.path())?;
    let (large, _) = measure(results.path(), 10 * RUNS)?;
    let is_met = |(small, large): (&Taken, Taken)| {
        small.seconds < 2.0 && small.megabytes < 200.0 && large.seconds < 13.0 * small.seconds
    };
    if page < 5.0 && small.iter().zip(large).all(is_met) {
        Ok(())
    } else {
        Err("the report missed a target".into())
    }
}
