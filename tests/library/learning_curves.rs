//! The batch size on generated learning curves, and what is claimed of it. No constant was chosen on these seeds.

#[path = "../../benches/jobs/curves.rs"]
#[allow(dead_code)]
mod curves;

use curves::Task;
use leanburn::unstable::{Player, Purpose, Stretch, random_stream};
use leanburn::{Interval, Seconds};

use super::common::table;
use super::dice::{self, Dice};
use super::*;

fn dice(seed: u64) -> Dice {
    Dice(random_stream(seed, Purpose::Simulation, 9))
}

fn flat(size: usize, time: f64, metric: impl Fn(f64) -> f64) -> Vec<Stretch> {
    let epoch = |number: u32| Stretch {
        steps: 1_000_000 / size,
        time: Seconds(time / 20.0),
        metric: metric(f64::from(number) / 20.0),
    };
    (1..=20).map(epoch).collect()
}

fn scheduled(sizes: &[usize]) -> Player {
    let job = Job::new("job").batch_sizes(sizes.to_vec()).start_at(sizes[0]);
    Player::new(job.max_epochs(20).tolerance(0.01), Seconds(1.0))
}

#[test]
fn a_size_that_costs_a_fiftieth_is_found_in_a_few_models() {
    let mut player = scheduled(&Vec::from_iter((0..8).map(|doublings| 256 << doublings)));
    let draw = |size| flat(size, 1e6 / size as f64, f64::sqrt);
    let sizes = Vec::from_iter((0..7).flat_map(|_| player.train(draw).unwrap().sizes));
    assert!(sizes[1] >= 1024 && sizes[6] == 32768, "{sizes:?}");
}

#[test]
fn a_trial_that_wiggles_and_trails_until_a_late_drop_is_not_stopped() {
    for seed in 0..20 {
        let (mut player, dice) = (scheduled(&[16, 64]), std::cell::RefCell::new(dice(seed)));
        let draw = |size: usize| {
            let wiggle = || 0.01 * dice.borrow_mut().jitter(1.0).ln();
            let early =
                |done: f64| 0.8 + 0.05 * done - if size > 16 { 0.02 } else { 0.0 } + wiggle();
            flat(
                size,
                1e4 / (size as f64).sqrt(),
                |done| if done > 0.7 { 0.9 } else { early(done) },
            )
        };
        let sizes = [(); 3].map(|()| player.train(draw).unwrap().sizes);
        assert_eq!(sizes, [[16], [64], [64]], "seed {seed}");
    }
}

#[test]
fn a_size_that_was_stopped_is_not_tried_again_and_again() {
    for seed in 20_000..20_040 {
        let (task, dice) = (Task::random(seed), &mut dice(seed));
        let mut player = Player::new(task.job(), task.start_up);
        let runs = (0..15).map(|_| player.train(|size| task.draw(size, dice)).unwrap().sizes.len());
        assert!(runs.sum::<usize>() <= 15 + task.sizes.len(), "seed {seed}");
    }
}

#[test]
fn reports_by_steps_are_judged_by_their_samples() {
    let job = Job::new("job").target(Target::at_least(1.0)).start_at(16).max_epochs(400);
    let mut player = Player::new(job, Seconds(1.0));
    let draw = |size: usize| {
        let time = Seconds(16.0 + size as f64 / 4.0);
        let report =
            |number: usize| Stretch { steps: 500, time, metric: (number * size) as f64 / 1280.0 };
        (1..=400).map(report).collect()
    };
    let sizes = Vec::from_iter((0..5).flat_map(|_| player.train(draw).unwrap().sizes));
    assert!(sizes.len() == 5 && sizes[4] == 128, "{sizes:?}");
}

#[test]
fn on_a_shared_machine_no_saving_is_claimed_that_is_not_there() {
    let (mut claims, mut false_claims) = (0, 0);
    for seed in 0..100 {
        let (mut player, dice) = (scheduled(&[16, 32, 64, 128]), &mut dice(seed));
        for _ in 0..14 {
            let mut slowdown =
                || if dice.chance(0.15) { dice.between(1.1, 1.8) } else { dice.jitter(0.02) };
            player.train(|size| flat(size, 1000.0 * slowdown(), f64::sqrt)).unwrap();
            let claim = player.summary().unwrap().net_time_change();
            claims += 1;
            false_claims +=
                usize::from(claim.as_ref().map(Interval::high).is_some_and(|high| high < 0.0));
        }
    }
    assert!(false_claims * 40 <= claims, "{false_claims} of {claims}");
}

#[test]
fn a_large_saving_is_shown_with_one_run_at_the_starting_size() {
    let mut player = scheduled(&[16, 64]);
    for _ in 0..4 {
        player.train(|size| flat(size, 1e4 / size as f64, f64::sqrt)).unwrap();
    }
    let claim = player.summary().unwrap().net_time_change().unwrap();
    assert!(claim.high() < -0.2 && (claim.estimate() + 0.56).abs() < 0.01, "{claim:?}");
}

#[test]
fn a_trial_is_held_to_its_bound_within_one_epoch() {
    for job in [
        Job::new("job").target(Target::at_least(1.0)),
        Job::new("job").tolerance(0.1).max_epochs(1),
    ] {
        let results = results();
        let mut tuner = simulated(&results, job.batch_sizes([16, 64]).start_at(16));
        for _ in 0..2 {
            let trained = tuner.train(|run| {
                // An epoch at the larger size has 20 times the steps.
                let (size, steps) =
                    (run.batch_size(), 50_000 * if run.batch_size() > 16 { 20 } else { 1 });
                while let Some(epoch) = run.next_epoch()? {
                    epoch.batches(0..steps).for_each(drop);
                    epoch.report(1.0)?;
                }
                Ok(size)
            });
            assert_eq!(trained.unwrap(), 16);
        }
        let runs = table(&results, "runs");
        assert_eq!((runs[1].text("batch_size"), runs[1].text("outcome")), ("64", "stopped_early"));
        assert!(runs[1].number("cost") < 2.0 * runs[0].number("cost"), "{runs:?}");
    }
}

#[test]
fn a_count_of_steps_keeps_its_share_of_the_data() {
    let results = results();
    let mut tuner = simulated(&results, Job::new("job").tolerance(0.1).start_at(16).repeat(64, 0));
    let counts = tuner.train(|run| Ok([0, 1, 10, 1000].map(|base| run.steps(base))));
    assert_eq!(counts.unwrap(), [0, 1, 3, 250]);
}
