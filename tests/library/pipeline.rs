use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::Duration;

use leanburn::{BoxError, Gpu, Pipeline, Runner, Stages};

use super::common::{assert_says, table};
use super::*;

type Hook = Box<dyn Fn(&str, usize) -> Result<(), BoxError> + Send + Sync>;

/// Numbers that pass a hook at each stage. Those from 1000 up are left out.
struct Numbers(Hook);

impl Stages for Numbers {
    type Key = usize;
    type Raw = usize;
    type Sample = usize;
    type Collated = Vec<usize>;
    type Batch = Vec<usize>;

    fn read(&self, key: usize) -> Result<usize, BoxError> {
        self.0("read", key).map(|()| key)
    }

    fn decode(&self, raw: usize) -> Result<Option<usize>, BoxError> {
        self.0("decode", raw).map(|()| (raw < 1000).then_some(raw))
    }

    fn collate(&self, samples: Vec<usize>) -> Result<Vec<usize>, BoxError> {
        self.0("collate", samples[0]).map(|()| samples)
    }

    fn upload(&self, batch: Vec<usize>) -> Result<Vec<usize>, BoxError> {
        self.0("upload", batch[0]).map(|()| batch)
    }
}

fn pipeline(
    workers: usize,
    hook: impl Fn(&str, usize) -> Result<(), BoxError> + Send + Sync + 'static,
) -> Pipeline<Numbers> {
    Pipeline::new(Numbers(Box::new(hook)), Runner::threads(workers).unwrap())
}

#[test]
fn batches_come_in_order_for_any_workers_and_depth() {
    let keys: Vec<usize> = (0..50).chain(1000..1016).chain(50..61).collect();
    let kept = keys
        .chunks(8)
        .map(|keys| keys.iter().copied().filter(|&key| key < 1000).collect::<Vec<_>>());
    let expected: Vec<_> = kept.filter(|batch| !batch.is_empty()).collect();
    for (workers, depth) in [(0, 0), (0, 3), (1, 1), (3, 2), (8, 100)] {
        let uneven = |_: &str, key: usize| {
            std::thread::sleep(Duration::from_micros((key * 37 % 200) as u64));
            Ok(())
        };
        let batches = pipeline(workers, uneven).depth(depth).batches(keys.clone(), 8);
        assert_eq!(batches.len(), 10);
        assert_eq!(batches.collect::<Result<Vec<_>, _>>().unwrap(), expected);
    }
}

#[test]
fn the_next_batches_are_uploaded_during_a_step_and_no_more_than_the_depth() {
    let (sender, uploads) = mpsc::channel();
    let pipeline = pipeline(2, move |stage, key| {
        assert!(key < 12, "read beyond the depth");
        if stage == "upload" { Ok(sender.send(key)?) } else { Ok(()) }
    });
    let mut batches = pipeline.batches(0..100, 4);
    batches.next().unwrap().unwrap();
    let mut uploaded: Vec<usize> = uploads.iter().take(3).collect();
    uploaded.sort_unstable();
    assert_eq!((uploaded, batches.len()), (vec![0, 4, 8], 24));
    assert!(uploads.recv_timeout(Duration::from_millis(50)).is_err());
}

#[test]
fn an_error_or_a_panic_in_any_task_reaches_the_loop_at_its_batch() {
    for (workers, failing) in [0, 3]
        .into_iter()
        .flat_map(|workers| ["read", "decode", "collate", "upload"].map(|stage| (workers, stage)))
    {
        let pipeline = pipeline(workers, move |stage, key| match (stage == failing, key) {
            (true, 2) => Err("an error".into()),
            (true, 6) => panic!("a panic"),
            _ => Ok(()),
        });
        let mut batches = pipeline.batches(0..8, 2);
        assert_eq!(batches.next().unwrap().unwrap(), [0, 1]);
        assert_eq!(batches.next().unwrap().unwrap_err().to_string(), "an error");
        assert_eq!(batches.next().unwrap().unwrap(), [4, 5]);
        let panic =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| batches.next())).unwrap_err();
        assert_eq!(panic.downcast_ref::<&str>(), Some(&"a panic"));
    }
}

#[test]
fn dropping_the_iterator_stops_the_work() {
    let (reads, (release, gate)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel::<()>());
    let (counted, gate) = (reads.clone(), Mutex::new(gate));
    let pipeline = pipeline(1, move |stage, key| {
        if stage == "read" && key >= 10 {
            counted.fetch_add(1, SeqCst);
            let _ = gate.lock().unwrap().recv();
        }
        Ok(())
    });
    pipeline.batches(0..500, 10).next().unwrap().unwrap();
    drop(release);
    // This pass queues behind whatever the first one left.
    assert_eq!(pipeline.batches(0..10, 10).count(), 1);
    assert!(reads.load(SeqCst) <= 1);
}

#[test]
fn a_loop_that_runs_on_the_pool_itself_does_not_hang() {
    let pool = Arc::new(rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap());
    let pipeline = Pipeline::new(Numbers(Box::new(|_, _| Ok(()))), pool.clone().into());
    assert_eq!(pool.install(|| pipeline.batches(0..9, 2).count()), 5);
}

#[test]
fn the_wait_for_data_is_recorded_and_a_job_bound_by_it_is_told() {
    let pause = |milliseconds| std::thread::sleep(Duration::from_millis(milliseconds));
    for is_bound in [true, false] {
        let results = results();
        let mut tuner = simulated(&results, power_job(1)).gpu(Gpu::None);
        let heard = Heard::from(&tuner);
        let (loading, step) = if is_bound { (20, 0) } else { (0, 20) };
        let trained = tuner.train(|run| {
            run.next_epoch()?
                .unwrap()
                .batches((0..40).map(|_| pause(loading)))
                .for_each(|()| pause(step));
            Ok(())
        });
        trained.unwrap();
        assert_eq!(table(&results, "epochs")[0].number("data_wait_s") >= 0.8, is_bound);
        assert_eq!(heard.warnings().len(), usize::from(is_bound));
        heard.warnings().iter().for_each(|warning| {
            assert_says(warning, &["bound by its input", "Add loader workers"])
        });
    }
}

#[test]
fn one_thread_uploads_whatever_the_tuner_makes_of_the_workers() {
    let (sender, threads) = mpsc::channel();
    let pipeline = pipeline(1, move |stage, _| {
        Ok(sender.send((stage == "upload", std::thread::current().id()))?)
    });
    let results = results();
    let mut tuner = simulated(&results, Job::new("job").start_at(4).max_epochs(1));
    let batches = tuner.train(|run| {
        let batches = pipeline.tuned(run).batches((0..12_000).map(|key| key % 1000), 4);
        Ok(run.batches(batches).collect::<Result<Vec<_>, _>>()?.concat())
    });
    assert!(batches.unwrap().into_iter().eq((0..12_000).map(|key| key % 1000)));
    let threads = std::collections::HashSet::<_>::from_iter(threads.try_iter());
    let uploading = threads.iter().filter(|thread| thread.0).count();
    assert!(uploading == 1 && threads.len() > 2, "{threads:?}");
    assert!(tuner.summary().unwrap().setting("workers").is_some());
}
