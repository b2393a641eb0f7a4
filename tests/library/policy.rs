//! The default policy, live and in replay.

#[path = "../../benches/jobs/tasks.rs"]
#[allow(dead_code)]
mod tasks;

use leanburn::unstable::{Replay, exact};
use leanburn::{Policy, Run};

use super::common::{assert_says, column, table};
use super::*;

const SIZES: [usize; 7] = [16, 32, 64, 128, 256, 512, 1024];

fn replay(start: usize, epochs: impl Fn(usize) -> Option<usize>) -> Replay {
    Replay::new(&exact::task(&SIZES, epochs), Job::new("job").start_at(start), false).unwrap()
}

fn last_sizes(replay: &Replay, count: usize) -> Vec<usize> {
    replay.batch_sizes().into_iter().rev().take(count).collect()
}

/// Trains for 5 epochs, calling `fault` in the middle of each epoch's steps and after them.
fn train_with(
    tuner: &mut Tuner,
    fault: impl Fn(usize, bool) -> Result<(), &'static str>,
) -> leanburn::Result<usize> {
    tuner.train(|run: &mut Run| {
        let size = run.batch_size();
        while let Some(epoch) = run.next_epoch()? {
            for _ in epoch.batches(0..51_200 / size) {
                fault(size, true)?;
            }
            fault(size, false)?;
            let progress = epoch.number() as f64 / 5.0;
            epoch.report(progress)?;
        }
        Ok(size)
    })
}

#[test]
fn on_generated_tasks_it_wastes_far_less_than_zeus_with_probes_or_without() {
    let waste = |policy, may_probe| {
        let regret = |task| {
            let (recording, job) = tasks::random(task);
            let mut replay =
                Replay::new(&recording, job.policy(policy).seed(task), may_probe).unwrap();
            replay.recur(30).unwrap();
            replay.regret()
        };
        (5000..5080).map(regret).sum::<f64>()
    };
    let zeus = waste(Policy::Zeus, false);
    assert!(
        waste(Policy::Leanburn, true) < 0.45 * zeus && waste(Policy::Leanburn, false) < 0.45 * zeus
    );
}

#[test]
fn from_a_start_that_never_converges_it_looks_on_both_sides() {
    for converging in [16..=32, 512..=1024] {
        let mut replay = replay(128, |size| converging.contains(&size).then_some(10));
        replay.recur(10).unwrap();
        assert!(replay.batch_sizes().len() <= 18, "{:?}", replay.batch_sizes());
        assert!(last_sizes(&replay, 3).iter().all(|size| converging.contains(size)));
    }
}

#[test]
fn among_close_sizes_it_strides_away_from_failures() {
    let sizes: Vec<usize> = (1..=24).map(|step| 8 * step).collect();
    for (start, converging) in [(192, 8..=16), (8, 144..=192)] {
        let task = exact::task(&sizes, |size| converging.contains(&size).then_some(10));
        let mut replay = Replay::new(&task, Job::new("job").start_at(start), true).unwrap();
        replay.recur(1).unwrap();
        assert!(replay.batch_sizes().len() <= 7, "{:?}", replay.batch_sizes());
    }
}

#[test]
fn a_target_out_of_reach_takes_three_runs_that_level_off_or_twelve_that_do_not() {
    let sizes: Vec<usize> = (1..=40).map(|step| 8 * step).collect();
    for (needed, runs) in [(None, 3), (Some(101), 12)] {
        let mut replay =
            Replay::new(&exact::task(&sizes, |_| needed), Job::new("job").start_at(64), true)
                .unwrap();
        let error = replay.recur(1).unwrap_err();
        assert!(error.is_target_not_reached());
        assert_eq!(
            (
                replay.batch_sizes().len(),
                error.to_string().matches("out_of_epochs after 100").count()
            ),
            (runs, runs)
        );
    }
}

#[test]
fn the_metric_ends_a_losing_run_well_before_beta_would() {
    let results = results();
    let mut tuner = simulated(&results, sized_job().batch_sizes([32, 128]).start_at(32));
    for _ in 0..3 {
        train_to_target(&mut tuner, |size| if size == 32 { 20 } else { 200 }).unwrap();
    }
    let runs = table(&results, "runs");
    assert_eq!((runs[1].text("batch_size"), runs[1].text("outcome")), ("128", "stopped_early"));
    assert!(runs[1].number("cost") < 0.5 * runs[0].number("cost"), "{:?}", runs[1]);
}

#[test]
fn it_follows_the_best_size_when_the_data_changes() {
    type Epochs = fn(usize) -> Option<usize>;
    let favours_small: Epochs = |size| Some(10 + size / 6);
    let favours_large: Epochs = |size| Some(10 + 2000 / size);
    for (before, after) in [(favours_small, favours_large), (favours_large, favours_small)] {
        let mut replay = replay(128, before);
        replay.recur(40).unwrap();
        let was_best = replay.best().unwrap().0;
        replay.switch_to(&exact::task(&SIZES, after));
        replay.recur(20).unwrap();
        let best = replay.best().unwrap().0;
        let is_near = |size: &usize| (best / 2..=best * 2).contains(size);
        assert!(
            !is_near(&was_best) && last_sizes(&replay, 5).iter().all(is_near),
            "{best}: {:?}",
            replay.batch_sizes()
        );
    }
}

#[test]
fn it_finds_a_size_that_has_become_better_while_its_own_stayed_the_same() {
    let mut replay = replay(32, |size| Some(if size > 32 { 28 } else { 20 }));
    replay.recur(20).unwrap();
    replay.switch_to(&exact::task(&SIZES, |size| Some(if size > 32 { 14 } else { 20 })));
    replay.recur(150).unwrap();
    assert!(last_sizes(&replay, 5).iter().all(|&size| size > 32), "{:?}", replay.batch_sizes());
}

#[test]
fn other_candidates_and_another_eta_reuse_the_history() {
    let results = results();
    let epochs = |size| if size == 32 { 30 } else { 10 + size / 16 };
    let train = |job| train_to_target(&mut simulated(&results, job), epochs).unwrap();
    let job = || sized_job().start_at(512);
    let sizes: Vec<usize> = (0..10).map(|_| train(job())).collect();
    assert_eq!(sizes[9], 64);
    assert_eq!(train(job().eta(0.9)), 64);
    assert_eq!(train(job().batch_sizes([64, 512, 2048])), 64);
    assert_eq!(train(job().batch_sizes([32, 128, 256, 512])), 128);
}

#[test]
fn with_no_candidates_it_takes_doublings_of_the_start_that_the_dataset_can_fill() {
    let results = results();
    let job = Job::new("job")
        .target(Target::at_least(1.0))
        .start_at(16)
        .samples(100)
        .policy(Policy::Zeus);
    let mut tuner = simulated(&results, job.max_epochs(1));
    train_to_target(&mut tuner, |_| 5).unwrap_err();
    let mut sizes: Vec<usize> =
        table(&results, "runs").iter().map(|run| run.whole("batch_size")).collect();
    sizes.sort_unstable();
    sizes.dedup();
    assert_eq!(sizes, [2, 4, 8, 16, 32, 64]);
}

#[test]
fn out_of_memory_in_training_rules_out_that_size_and_larger_ones_on_this_hardware() {
    let (results, job) = (results(), || sized_job().start_at(256));
    let too_large = |size, in_steps| {
        if in_steps && size >= 128 { panic!("can't allocate buffer") } else { Ok(()) }
    };
    let mut tuner = simulated(&results, job());
    for _ in 0..5 {
        assert!(train_with(&mut tuner, too_large).unwrap() < 128);
    }
    let runs = table(&results, "runs");
    assert_eq!(column(&runs, "batch_size")[..3], ["256", "128", "64"]);
    assert_eq!(runs.iter().filter(|run| run.text("outcome") == "out_of_memory").count(), 2);
    let mut elsewhere = simulated(&results, job()).gpu(SimulatedGpu::a40());
    assert_eq!(train_with(&mut elsewhere, |_, _| Ok(())).unwrap(), 256);
}

#[test]
fn out_of_memory_at_the_smallest_size_is_an_error_and_is_tried_again_next_time() {
    let results = results();
    let mut tuner = simulated(&results, sized_job());
    let error = train_with(&mut tuner, |_, _| Err("out of device memory")).unwrap_err();
    assert_says(error, &["batch size 32: out_of_memory", "add smaller batch sizes"]);
    assert_eq!(column(&table(&results, "runs"), "batch_size"), ["128", "64", "32"]);
    assert_eq!(train_with(&mut tuner, |_, _| Ok(())).unwrap(), 32);
}

#[test]
fn out_of_memory_in_validation_is_not_blamed_on_the_size() {
    let results = results();
    let mut tuner = simulated(&results, sized_job());
    train_with(
        &mut tuner,
        |_, in_steps| if in_steps { Ok(()) } else { Err("out of device memory") },
    )
    .unwrap_err();
    assert_eq!(table(&results, "runs")[0].text("outcome"), "failed");
    assert_eq!(train_with(&mut tuner, |_, _| Ok(())).unwrap(), 128);
}

#[test]
fn a_trial_size_that_always_crashes_does_not_leave_the_job_without_models() {
    for policy in [Policy::Leanburn, Policy::Zeus] {
        let results = results();
        let mut tuner =
            simulated(&results, sized_job().batch_sizes([32, 128]).start_at(32).policy(policy));
        let crash = |size, _| if size == 128 { Err("killed") } else { Ok(()) };
        let models = (0..20).filter(|_| train_with(&mut tuner, crash).is_ok()).count();
        assert_eq!(models, 20);
        assert!(table(&results, "runs").len() <= 22);
    }
}

#[test]
fn runs_at_the_same_time_try_different_sizes() {
    let results = results();
    fn nest(results: &tempfile::TempDir, depth: usize) -> Vec<usize> {
        let inner =
            |size| [vec![size], if depth > 1 { nest(results, depth - 1) } else { vec![] }].concat();
        simulated(results, sized_job()).train(|run| Ok(inner(run.batch_size()))).unwrap()
    }
    let mut sizes = nest(&results, 4);
    assert_eq!(sizes[0], 128);
    sizes.sort_unstable();
    sizes.dedup();
    assert_eq!(sizes.len(), 4);
    assert_eq!(nest(&results, 1), [128], "runs that are over block nothing");
}
