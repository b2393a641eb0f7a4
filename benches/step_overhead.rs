//! The time that the tuner adds to a step, and proof that a step away from a window's edges makes
//! no allocation and no system call.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use criterion::Criterion;
use leanburn::{Gpu, Job, Tuner};

const CHECKED_STEPS: usize = 1_000_000;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call is passed on unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the contract of `alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the contract of `dealloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Calls `body` with an endless epoch's batches, past the run's one window or inside it.
fn with_batches(
    dir: &std::path::Path,
    in_window: bool,
    mut body: impl FnMut(leanburn::Batches<std::ops::Range<usize>>),
) {
    let profile_steps = if in_window { usize::MAX / 4 } else { 10 };
    let tuner =
        Tuner::open(dir, Job::new("bench").start_at(1).max_epochs(1)).expect("a new folder");
    let trained = tuner.gpu(Gpu::None).window_steps(1, profile_steps).quiet().train(|run| {
        let epoch = run.next_epoch()?.ok_or("no epoch")?;
        let mut batches = epoch.batches(0..usize::MAX / 2);
        batches.nth(100);
        body(batches);
        Ok(())
    });
    trained.expect("an empty loop cannot fail");
}

/// From here on, any system call kills the calling thread.
fn forbid_system_calls() {
    let code = (libc::BPF_RET | libc::BPF_K) as u16;
    let mut kill = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_KILL_THREAD };
    let program = libc::sock_fprog { len: 1, filter: &raw mut kill };
    // SAFETY: both calls take plain values and a program that outlives them.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program),
            0
        );
    }
}

fn check_steps_are_silent(in_window: bool) {
    const NOT_DONE: usize = usize::MAX;
    static SEEN: AtomicUsize = AtomicUsize::new(NOT_DONE);
    SEEN.store(NOT_DONE, SeqCst);
    let dir = tempfile::tempdir().expect("a temporary folder");
    let path = dir.path().to_owned();
    std::thread::spawn(move || {
        with_batches(&path, in_window, |mut batches| {
            let before = ALLOCATIONS.get();
            forbid_system_calls();
            batches.by_ref().take(CHECKED_STEPS).for_each(|batch| _ = black_box(batch));
            SEEN.store(ALLOCATIONS.get() - before, SeqCst);
            // This call must be the thread's end, or the filter proved nothing.
            std::thread::yield_now();
            SEEN.store(NOT_DONE, SeqCst);
        });
    });
    std::thread::sleep(Duration::from_secs(2));
    assert_ne!(
        SEEN.load(SeqCst),
        NOT_DONE,
        "a step made a system call, or the filter did not work"
    );
    assert_eq!(SEEN.load(SeqCst), 0, "a step allocated");
    println!("{CHECKED_STEPS} steps, in a window: {in_window}: no allocation, no system call");
}

fn time_steps(mut batches: impl Iterator<Item = usize>, steps: u64) -> Duration {
    let start = Instant::now();
    for _ in 0..steps {
        // The iterator goes through memory, as it does around a real step.
        black_box(black_box(&mut batches).next());
    }
    start.elapsed()
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    criterion.bench_function("step/bare", |bencher| {
        bencher.iter_custom(|steps| time_steps(0..usize::MAX, steps))
    });
    for (name, in_window) in [("step/tuned", false), ("step/tuned, in a window", true)] {
        criterion.bench_function(name, |bencher| {
            bencher.iter_custom(|steps| {
                let (dir, mut time) =
                    (tempfile::tempdir().expect("a temporary folder"), Duration::ZERO);
                with_batches(dir.path(), in_window, |batches| time = time_steps(batches, steps));
                time
            });
        });
        check_steps_are_silent(in_window);
    }
    criterion.final_summary();
}
