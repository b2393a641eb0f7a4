//! The micro-batch size, chosen within a run.

use leanburn::{BoxError, PowerControl};

use super::common::{assert_close, assert_says, column, table};
use super::*;

fn split_job() -> Job {
    Job::new("job").start_at(64).micro_batch_size(2).max_steps(3000)
}

/// Returns the size at which each step succeeded.
fn sizes_taken(
    tuner: &mut Tuner,
    gradients: impl Fn(usize, usize) -> Result<(), BoxError>,
) -> leanburn::Result<Vec<usize>> {
    tuner.train(|run| {
        let take = |step| run.with_micro_batch_size(|size| gradients(step, size).map(|()| size));
        run.batches(0..).map(take).collect()
    })
}

#[test]
fn the_first_run_saves_with_no_control_of_the_limit_and_its_claim_holds_the_truth() {
    let time_of = |results: &tempfile::TempDir| table(results, "runs")[0].number("time_s");
    let (tuned, untuned) = (results(), results());
    let mut tuner = simulated(&tuned, split_job()).power_control(PowerControl::Off);
    let sizes = sizes_taken(&mut tuner, |_, _| Ok(())).unwrap();
    let mut fixed = simulated(&untuned, split_job()).power_control(PowerControl::Off);
    let refuse = |_, size| if size == 2 { Ok(()) } else { Err("no".into()) };
    assert_eq!(sizes_taken(&mut fixed, refuse).unwrap(), [2; 3000]);

    let (truth, summary) = (time_of(&tuned) / time_of(&untuned) - 1.0, tuner.summary().unwrap());
    let claim = summary.net_time_change().unwrap();
    assert!(truth < -0.5 && (claim.low()..=claim.high()).contains(&truth), "{truth} {summary}");
    assert!(sizes[0] == 2 && summary.micro_batch_size() >= Some(32), "{summary}");
    assert!(std::collections::BTreeSet::from_iter(sizes).len() <= 6);
    assert_eq!(column(&table(&tuned, "runs"), "start_micro_batch_size"), ["2"]);
    assert_says(table(&untuned, "runs")[0].text("warnings"), &["micro_batch_kept"]);
}

#[test]
fn the_limit_is_tuned_at_the_best_size() {
    let results = results();
    sizes_taken(&mut simulated(&results, split_job().eta(1.0)), |_, _| Ok(())).unwrap();
    let run = &table(&results, "runs")[0];
    assert!(run.whole("micro_batch_size") >= 32 && run.number("power_limit_w") < 250.0);
}

#[test]
fn running_out_of_memory_late_costs_a_repeated_step_and_leaves_headroom() {
    let results = results();
    let fits = |step, size| match (step, size) {
        (1500, 17..) => panic!("CUDA out of memory"),
        _ => Ok(()),
    };
    let sizes = sizes_taken(&mut simulated(&results, split_job()), fits).unwrap();
    assert_eq!(
        (sizes.len(), column(&table(&results, "runs"), "outcome")),
        (3000, vec!["completed".into()])
    );
    assert!(sizes[1400..1500].iter().any(|&size| size > 16));
    assert!(
        sizes[1500..].iter().all(|&size| size <= 16) && sizes[1500..].iter().any(|&size| size > 2)
    );
}

#[test]
fn a_failure_at_the_users_own_size_is_theirs() {
    let fails = |step, _| if step == 900 { Err("bad sample".into()) } else { Ok(()) };
    let results = results();
    assert_says(
        sizes_taken(&mut simulated(&results, split_job()), fails).unwrap_err(),
        &["bad sample"],
    );
}

#[test]
fn without_a_size_of_ones_own_the_batch_is_one_part() {
    let job = Job::new("job").start_at(64).max_steps(300);
    let results = results();
    assert_eq!(sizes_taken(&mut simulated(&results, job), |_, _| Ok(())).unwrap(), [64; 300]);
}

#[test]
fn a_batch_size_that_ran_out_of_memory_whole_is_tried_again_in_parts() {
    let results = results();
    let sizes_of = |job: Job| {
        let mut tuner = simulated(&results, job.batch_sizes([128, 256]));
        let train = |_| {
            tuner.train(|run| {
                while let Some(epoch) = run.next_epoch()? {
                    for _ in epoch.batches(0..51_200 / epoch.run().batch_size()) {
                        let fits = |size| {
                            if size > 128 { Err("CUDA out of memory".into()) } else { Ok(()) }
                        };
                        epoch.run().with_micro_batch_size(fits)?;
                    }
                    epoch.report(1.0)?;
                }
                Ok(run.batch_size())
            })
        };
        (0..4).map(train).collect::<Result<Vec<_>, _>>().unwrap()
    };
    let job = || sized_job().policy(leanburn::Policy::Zeus);
    assert_eq!(sizes_of(job()), [128; 4]);
    assert!(column(&table(&results, "runs"), "outcome").contains(&"out_of_memory".into()));
    assert!(sizes_of(job().micro_batch_size(32)).contains(&256));
}

#[test]
fn a_span_that_is_set_aside_is_not_claimed_to_gain_from_the_split() {
    let (results, sleep) =
        (results(), |seconds| std::thread::sleep(std::time::Duration::from_secs_f64(seconds)));
    let job = Job::new("job").start_at(16).micro_batch_size(1).max_steps(200);
    let trained =
        simulated(&results, job).gpu(leanburn::Gpu::None).window_steps(1, 4).train(|run| {
            for step in run.batches(1..) {
                sleep(0.04 / run.micro_batch_size() as f64);
                (step == 190).then(|| run.set_aside(|| sleep(4.0)));
            }
            Ok(())
        });
    trained.unwrap();
    let run = &table(&results, "runs")[0];
    // The steps take 8 s at the user's size. Scaled like them, the span alone would add 4 s or more.
    assert!(run.whole("micro_batch_size") > 1, "{run:?}");
    assert_close(run.number("untuned_time_s"), 12.0, 0.25);
    assert_close(run.number("untuned_epoch_time_s"), 12.0, 0.25);
}
