//! A training that works without the tuner works with it, and what is claimed of it is true.

use leanburn::{BoxError, Outcome, Policy, Run};

use super::common::{assert_close, assert_says, column, table};
use super::*;

/// Takes `steps` steps of a loop that reads its micro-batch size, and then fails if `error` is given.
fn split_run(run: &Run, steps: usize, error: Option<&str>) -> Result<(), BoxError> {
    for step in run.batches(1..=300) {
        run.micro_batch_size();
        if let Some(error) = error.filter(|_| step == steps) {
            return Err(error.into());
        }
    }
    Ok(())
}

fn split_job() -> Job {
    Job::new("job").start_at(32).micro_batch_size(2).eta(0.0)
}

#[test]
fn a_metric_that_is_no_number_stops_only_a_job_with_a_goal() {
    let sweep = power_job(5).policy(Policy::Sweep).batch_sizes([64, 128]);
    let goal = power_job(5).tolerance(0.1);
    for (job, epochs, outcomes) in [
        (power_job(5), "5", vec!["completed"]),
        (sweep, "5", vec!["completed", "diverged"]),
        (goal, "2", vec!["diverged"]),
    ] {
        let results = results();
        let trained = simulated(&results, job).train(|run| {
            let is_lost = run.batch_size() == 128;
            while let Some(epoch) = run.next_epoch()? {
                epoch.batches(0..20).for_each(drop);
                let metric = if is_lost && epoch.number() > 1 { f64::NAN } else { 0.5 };
                epoch.report(metric)?;
            }
            Ok(run.outcome())
        });
        let runs = table(&results, "runs");
        assert_eq!(column(&runs, "outcome"), outcomes);
        assert!(runs.iter().all(|run| run.text("epochs") == epochs));
        assert_eq!(trained.ok().flatten(), (epochs == "5").then_some(Outcome::Completed));
    }
}

#[test]
fn memory_that_runs_out_in_the_last_step_moves_to_a_smaller_size() {
    for by_steps in [false, true] {
        let results = results();
        let job = sized_job().max_steps(20).batch_sizes([64, 128]);
        let trained = simulated(&results, job).train(|run| {
            let size = run.batch_size();
            let take =
                |step| if step == 19 && size > 64 { Err("CUDA out of memory") } else { Ok(()) };
            if by_steps {
                run.batches(0..).try_for_each(take)?;
                run.report(1.0)?;
            } else if let Some(epoch) = run.next_epoch()? {
                epoch.batches(0..20).try_for_each(take)?;
                epoch.report(1.0)?;
            }
            Ok(size)
        });
        assert_eq!(trained.unwrap(), 64);
        assert_eq!(column(&table(&results, "runs"), "outcome"), ["out_of_memory", "reached"]);
    }
}

#[test]
fn a_run_that_was_cut_short_keeps_its_steps_and_does_not_change_the_next_model() {
    let results = results();
    let mut tuner = simulated(&results, split_job());
    tuner.train(|run| split_run(run, 0, None)).unwrap();
    let before = tuner.summary().unwrap().per_model().unwrap();
    tuner.train(|run| split_run(run, 150, Some("a bug"))).unwrap_err();
    assert_eq!(column(&table(&results, "runs"), "steps"), ["300", "150"]);
    tuner.write_report().unwrap();
    let estimates = table(&results, "estimates");
    let chosen = estimates.iter().find(|row| row.text("chosen") == "1").unwrap();
    assert_close(chosen.number("time_s"), before.time().0, 1e-6);
}

#[test]
fn the_users_own_crash_is_not_charged_to_tuning_and_ours_is() {
    let net_after = |error: Option<&str>| {
        let results = results();
        let mut tuner = simulated(&results, split_job());
        (0..3).for_each(|_| _ = tuner.train(|run| split_run(run, 299, error)));
        tuner.train(|run| split_run(run, 0, None)).unwrap();
        tuner.summary().unwrap().net_time_change().unwrap().estimate()
    };
    let (whole, crashed) = (net_after(None), net_after(Some("a bug")));
    assert!(whole < -0.3 && (crashed - whole).abs() < 0.03, "{whole} {crashed}");
    // That is at a larger micro-batch size than the user's.
    assert!(net_after(Some("CUDA out of memory")) > whole + 0.2);
}

#[test]
fn a_micro_batch_size_that_the_loop_does_not_read_is_not_tuned() {
    for is_read_once in [false, true] {
        let results = results();
        let mut tuner = simulated(&results, split_job());
        let heard = Heard::from(&tuner);
        let trained = tuner.train(|run| {
            is_read_once.then(|| run.micro_batch_size());
            Ok(run.batches(0..300).count())
        });
        trained.unwrap();
        let summary = tuner.summary().unwrap();
        assert_eq!(summary.micro_batch_size(), Some(2));
        assert_eq!(summary.net_time_change().unwrap().estimate(), 0.0);
        assert_says(heard.warnings().concat(), &["does not read `micro_batch_size`"]);
    }
}

#[test]
fn a_log_in_a_pause_has_its_step() {
    let results = results();
    let trained = simulated(&results, power_job(1)).train(|run| {
        for step in run.batches(1..=30).filter(|step| step % 10 == 0) {
            run.set_aside(|| run.log("loss", step));
        }
        run.log("loss", 30);
        Ok(())
    });
    trained.unwrap();
    assert_eq!(column(&table(&results, "logs"), "step"), ["10", "20", "30", "30"]);
}
