//! The time to choose a batch size among 17, as the history grows: the decision alone, and a whole
//! start of a run, which also reads the history from disk.

use std::time::{Duration, Instant};

use leanburn::unstable::{Replay, exact};
use leanburn::{BoxError, Job, SimulatedGpu, Target, Tuner};

const HISTORIES: [usize; 3] = [100, 1000, 10_000];

fn epochs(size: usize) -> usize {
    10 + size / 16
}

fn median(mut work: impl FnMut() -> Result<Duration, BoxError>) -> Result<f64, BoxError> {
    let mut times = (0..21).map(|_| work()).collect::<Result<Vec<_>, _>>()?;
    times.sort();
    Ok(times[10].as_secs_f64() * 1e3)
}

/// Trains one model, and returns the time until its first run began.
fn train(tuner: &mut Tuner) -> Result<Duration, BoxError> {
    let (asked, mut waited) = (Instant::now(), None);
    tuner.train(|run| {
        waited.get_or_insert(asked.elapsed());
        let size = run.batch_size();
        while let Some(epoch) = run.next_epoch()? {
            epoch.batches(0..8192 / size).for_each(drop);
            let progress = epoch.number() as f64 / epochs(size) as f64;
            epoch.report(progress)?;
        }
        Ok(())
    })?;
    Ok(waited.unwrap_or_default())
}

fn main() -> Result<(), BoxError> {
    let sizes: Vec<usize> = (1..=17).map(|step| 16 * step).collect();
    let job = Job::new("bench").start_at(128);
    let mut replay =
        Replay::new(&exact::task(&sizes, |size| Some(epochs(size))), job.clone(), true)?;
    // In memory, so that the time is leanburn's and not that of the disk's sync.
    let results = tempfile::tempdir_in("/dev/shm")?;
    let job = job.target(Target::at_least(1.0)).batch_sizes(sizes);
    let mut tuner = Tuner::open(&results, job)?.gpu(SimulatedGpu::v100()).quiet();

    let (mut done, mut decisions) = (0, Vec::new());
    for runs in HISTORIES {
        replay.recur(runs - done)?;
        (done..runs).try_for_each(|_| train(&mut tuner).map(drop))?;
        done = runs;
        let decision = median(|| {
            let start = Instant::now();
            replay.next_size()?;
            Ok(start.elapsed())
        })?;
        println!(
            "{runs:>6} runs: decision {decision:.2} ms, start of a run {:.2} ms",
            median(|| train(&mut tuner))?
        );
        decisions.push(decision);
    }
    let is_met = decisions[1] < 10.0 && decisions[2] < 10.0 * decisions[1];
    if is_met { Ok(()) } else { Err("a decision missed its target".into()) }
}
