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

#[test]
fn a_schedule_of_fixed_data_claims_what_it_saved_however_many_reports_it_has() {
    for jitter in [0, 37] {
        let results = results();
        let job = Job::new("job").batch_sizes([16, 64]).start_at(16).tolerance(0.1);
        let mut tuner = simulated(&results, job).power_control(PowerControl::Off);
        for model in 0..5 {
            let trained = tuner.train(|run| {
                for step in run.batches(1..=192_000 / run.batch_size()) {
                    if step % (500 + model * jitter) == 0 {
                        run.report(0.9)?;
                    }
                }
                Ok(run.report(0.9)?)
            });
            trained.unwrap();
        }
        let (summary, runs) = (tuner.summary().unwrap(), table(&results, "runs"));
        let (own, tuned) = (runs[0].number("time_s"), runs[4].number("time_s"));
        let (claim, truth) =
            (summary.net_time_change().unwrap(), summary.spent().time().0 / own / 5.0 - 1.0);
        assert!(
            claim.high() < -0.2 && (claim.estimate() - truth).abs() < 0.03,
            "{truth} {summary}"
        );
        assert!(
            (summary.per_model().unwrap().time().0 / tuned - 1.0).abs() < 0.03,
            "{tuned} {summary}"
        );
    }
}

#[test]
fn a_trial_that_reports_only_at_its_end_is_not_stopped_there() {
    let results = results();
    let job = Job::new("job").batch_sizes([512, 1024]).start_at(512).tolerance(0.1).beta(1.5);
    let mut tuner = simulated(&results, job).power_control(PowerControl::Off);
    for _ in 0..2 {
        let trained = tuner.train(|run| {
            run.batches(0..10_240_000 / run.batch_size()).for_each(drop);
            Ok(run.report(0.9)?)
        });
        trained.unwrap();
    }
    let runs = table(&results, "runs");
    assert_eq!(column(&runs, "batch_size"), ["512", "1024"]);
    assert_eq!(column(&runs, "outcome"), ["completed"; 2]);
}
