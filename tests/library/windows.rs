use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use leanburn::{Gpu, Seconds, SimulatedGpu, TrainingDevice};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::common::{assert_says, table};
use super::*;

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn windows_fit_batches_arrive_and_the_search_ends(
        // Each epoch's length, and the step at which the loop leaves it.
        epochs in prop::collection::vec((0..160_usize, prop::option::weighted(0.3, 0..160_usize)), 1..6),
        last_length in 3..160_usize,
        counts in prop::option::of((0..30_usize, 1..120_usize)),
        sample_time in 1e-5..1e-2_f64,
    ) {
        let plan: Vec<_> = epochs.iter().cycle().take(12).copied().chain([(last_length, None); 48]).collect();
        let results = results();
        let mut tuner = simulated(&results, power_job(plan.len()))
            .gpu(SimulatedGpu::h100().sample_time(Seconds(sample_time)));
        if let Some((warmup, profile)) = counts {
            tuner = tuner.window_steps(warmup, profile);
        }
        let heard = Heard::from(&tuner);
        let seen = tuner.train(|run| {
            let mut seen = Vec::new();
            while let Some(epoch) = run.next_epoch()? {
                let (length, stop) = plan[epoch.number() - 1];
                seen.push(epoch.batches(0..length).take(stop.unwrap_or(usize::MAX)).collect::<Vec<_>>());
            }
            Ok(seen)
        }).unwrap();

        let taken = |epoch: usize| plan[epoch].0.min(plan[epoch].1.unwrap_or(usize::MAX));
        prop_assert_eq!(seen.len(), plan.len());
        for (epoch, batches) in seen.iter().enumerate() {
            prop_assert_eq!(batches, &(0..taken(epoch)).collect::<Vec<_>>());
        }
        let mut last_end = (0, 0);
        for window in table(&results, "windows") {
            let (epoch, first) = (window.whole("epoch") - 1, window.whole("first_step"));
            let end = first + window.whole("warmup_steps") + window.whole("profile_steps");
            prop_assert!(end < plan[epoch].0 && end <= taken(epoch), "{window:?}");
            prop_assert!((epoch, first) >= last_end && window.whole("profile_steps") > 0);
            prop_assert!((0..epoch).map(taken).sum::<usize>() + first >= 5, "a window holds the first steps");
            last_end = (epoch, end);
        }
        prop_assert!(!heard.named("leanburn.limit_chosen").is_empty());
    }
}

#[test]
fn short_epochs_finish_tuning() {
    for steps in [7, 45, 50] {
        for fixed in [false, true] {
            let results = results();
            let tuner = simulated(&results, power_job(40).eta(1.0));
            let mut tuner = if fixed { tuner.window_steps(10, 40) } else { tuner };
            let heard = Heard::from(&tuner);
            assert_eq!(train_steps(&mut tuner, steps), 40 * steps);
            let chosen = heard.named("leanburn.limit_chosen");
            assert!(chosen[0].get("best_limit_w").unwrap().as_f64() < Some(250.0), "{steps} steps");
        }
    }
}

#[test]
fn brief_windows_are_pooled_over_epochs() {
    let results = results();
    train_steps(&mut simulated(&results, power_job(12).eta(1.0)).window_steps(10, 40), 7);
    let limits = common::column(&table(&results, "windows"), "power_limit_w");
    assert_eq!(limits[..3], ["250"; 3]);
    assert!(
        limits[3] != limits[6] && limits[..9].chunks(3).all(|visit| visit == [&*visit[0]; 3]),
        "{limits:?}"
    );
}

#[test]
fn the_order_and_the_lengths_of_windows_are_random() {
    let results = results();
    train_steps(&mut simulated(&results, power_job(1).eta(1.0)), 20_000);
    let windows = table(&results, "windows");
    let blocks = windows.chunk_by(|a, b| a.text("block") == b.text("block"));
    let change = |block: &[common::Row]| {
        block[block.len() - 1].number("power_limit_w") - block[0].number("power_limit_w")
    };
    let changes: Vec<f64> = blocks.map(change).collect();
    for sign in [-1.0, 1.0] {
        assert!(changes.iter().filter(|&change| change * sign > 0.0).count() > changes.len() / 4);
    }
    let lengths: std::collections::BTreeSet<_> =
        windows.iter().map(|window| window.whole("profile_steps")).collect();
    assert!(lengths.len() >= 3);
}

#[test]
fn a_window_has_the_work_counted_in_it_and_not_what_was_set_aside() {
    let results = results();
    let trained =
        simulated(&results, power_job(1)).gpu(Gpu::None).window_steps(1, 10).train(|run| {
            let epoch = run.next_epoch()?.unwrap();
            for step in epoch.batches(0..30_u32) {
                epoch.run().add_work(step.into());
                if step == 10 {
                    epoch.run().set_aside(|| {
                        epoch
                            .run()
                            .set_aside(|| std::thread::sleep(std::time::Duration::from_secs(1)))
                    });
                }
            }
            Ok(())
        });
    trained.unwrap();
    let (window, epoch) = (&table(&results, "windows")[0], &table(&results, "epochs")[0]);
    assert_eq!(window.whole("work"), (6..16).sum::<usize>());
    assert!(epoch.number("time_s") - window.number("time_s") >= 1.0);
}

#[test]
fn an_epoch_too_short_for_any_window_is_told_once() {
    let results = results();
    let mut tuner = simulated(&results, power_job(9));
    let heard = Heard::from(&tuner);
    assert_eq!(train_steps(&mut tuner, 2), 18);
    assert_eq!(heard.warnings().len(), 1);
    assert_says(&heard.warnings()[0], &["2 steps is too short", "smaller batch size"]);
    assert!(table(&results, "windows").is_empty());
}

#[test]
fn a_break_discards_the_open_window_and_later_windows_fit_before_it() {
    let results = results();
    let trained = simulated(&results, power_job(2)).window_steps(10, 40).train(|run| {
        while let Some(epoch) = run.next_epoch()? {
            epoch.batches(0..1000).take(30).for_each(drop);
        }
        Ok(())
    });
    trained.unwrap();
    let windows = table(&results, "windows");
    assert_eq!((windows.len(), windows[0].whole("epoch")), (1, 2));
}

#[test]
fn the_device_is_waited_for_at_both_edges_and_not_between() {
    let (results, step, waits) =
        (results(), Arc::new(AtomicUsize::new(0)), Arc::new(Mutex::new(Vec::new())));
    let (at, log) = (step.clone(), waits.clone());
    let device = TrainingDevice::cpu().wait_with(move || {
        log.lock().unwrap().push(at.load(SeqCst));
        Ok(())
    });
    let trained =
        simulated(&results, power_job(1)).gpu(Gpu::None).on(device).window_steps(10, 40).train(
            |run| {
                while let Some(epoch) = run.next_epoch()? {
                    epoch.batches(1..101).for_each(|done| step.store(done, SeqCst));
                }
                Ok(())
            },
        );
    trained.unwrap();
    waits.lock().unwrap().dedup();
    assert_eq!(*waits.lock().unwrap(), [0, 5, 15, 55, 100]);
}

#[test]
fn a_device_that_cannot_be_waited_for_does_not_end_training() {
    let results = results();
    let device = TrainingDevice::cpu().wait_with(|| panic!("driver gone"));
    let mut tuner = simulated(&results, power_job(2)).gpu(Gpu::None).on(device);
    let heard = Heard::from(&tuner);
    assert_eq!(train_steps(&mut tuner, 20), 40);
    assert_says(heard.warnings().join("|"), &["driver gone"]);
}
