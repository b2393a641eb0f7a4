//! Loops that count steps, and sources that do not know their length.

use leanburn::PowerControl;

use super::common::{assert_close, column, table};
use super::*;

fn by_steps() -> Job {
    Job::new("job").start_at(128).eta(1.0).max_steps(3000)
}

#[test]
fn an_endless_stream_is_tuned_however_early_its_only_report_comes() {
    let results = results();
    let trained = simulated(&results, by_steps()).train(|run| {
        let mut last = 0;
        for step in run.batches(1..) {
            if step == 4 {
                run.report(0.5)?;
                run.log("loss", 2);
            }
            last = step;
        }
        Ok((last, run.usage()))
    });
    let ((last, usage), run) = (trained.unwrap(), &table(&results, "runs")[0]);
    assert_eq!((last, run.whole("steps"), run.text("outcome")), (3000, 3000, "completed"));
    assert!(run.number("power_limit_w") < 250.0);
    assert_close(usage.time().0, run.number("time_s"), 1e-6);
    assert_eq!(column(&table(&results, "logs"), "step"), ["4"]);
}

#[test]
fn an_epoch_with_no_length_learns_it_and_its_windows_then_fit() {
    let results = results();
    let trained = simulated(&results, power_job(6).eta(1.0)).train(|run| {
        while let Some(epoch) = run.next_epoch()? {
            assert_eq!(epoch.batches((0..).take_while(|&step| step < 90)).count(), 90);
        }
        Ok(())
    });
    trained.unwrap();
    assert!(table(&results, "runs")[0].number("power_limit_w") < 250.0);
    for window in table(&results, "windows").iter().filter(|window| window.whole("epoch") > 1) {
        assert!(
            window.whole("first_step")
                + window.whole("warmup_steps")
                + window.whole("profile_steps")
                < 90
        );
    }
}

#[test]
fn a_target_ends_the_batches_and_a_run_that_uses_up_its_steps_is_tried_again() {
    let results = results();
    let job = by_steps().target(Target::at_least(1.0)).max_steps(450);
    let trained = simulated(&results, job).train(|run| {
        let pace = if run.number() == 1 { 1e4 } else { 300.0 };
        let mut last = 0;
        for step in run.batches(1..) {
            if step % 100 == 0 {
                run.report(f64::from(step) / pace)?;
            }
            last = step;
        }
        Ok(last)
    });
    assert_eq!(trained.unwrap(), 300);
    assert_eq!(column(&table(&results, "runs"), "outcome"), ["out_of_epochs", "reached"]);
}

#[test]
fn a_tolerance_by_steps_claims_what_it_saved_though_the_last_report_comes_early() {
    let results = results();
    let mut tuner = simulated(&results, by_steps().max_steps(210).tolerance(0.1))
        .power_control(PowerControl::Off);
    for _ in 0..8 {
        let trained = tuner.train(|run| {
            for step in run.batches(1..) {
                if step % 100 == 0 {
                    run.report(0.9)?;
                }
            }
            Ok(run.report(0.9)?)
        });
        trained.unwrap();
    }
    let summary = tuner.summary().unwrap();
    let truth =
        summary.spent().time().0 / (8.0 * table(&results, "runs")[0].number("time_s")) - 1.0;
    assert!(
        summary.batch_size() < 128
            && (summary.net_time_change().unwrap().estimate() - truth).abs() < 0.03,
        "{summary} {truth}"
    );
}
