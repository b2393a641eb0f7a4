use leanburn::{LrScaling, Policy};

use super::common::{assert_says, column, table};
use super::*;

/// 64 is best, 32 and 128 are within reach, and the larger sizes are hopeless.
fn epochs_needed(size: usize) -> usize {
    match size {
        32 | 64 => 5,
        128 => 8,
        _ => 1000,
    }
}

#[test]
fn zeus_prunes_in_two_rounds_and_settles_on_the_best() {
    let results = results();
    for _ in 0..10 {
        // A new tuner each time: the policy has only the history to go by.
        let size = train_to_target(
            &mut simulated(&results, sized_job().policy(Policy::Zeus)),
            epochs_needed,
        );
        assert!(size.unwrap() <= 128);
    }
    let runs = table(&results, "runs");
    assert_eq!(
        column(&runs, "batch_size"),
        ["128", "64", "32", "256", "64", "32", "128", "64", "64", "64", "64"]
    );
    assert_eq!(runs[3].text("outcome"), "stopped_early");
    assert_eq!(runs[3].text("recurrence"), runs[4].text("recurrence"));
    let (ceiling, spent) = (2.0 * runs[1].number("cost"), runs[3].number("cost"));
    assert!(spent <= ceiling && spent > 0.85 * ceiling, "{spent} of {ceiling}");
}

#[test]
fn a_job_that_has_grown_past_beta_still_gives_a_model() {
    let results = results();
    let mut tuner = simulated(&results, sized_job().policy(Policy::Zeus));
    for _ in 0..8 {
        train_to_target(&mut tuner, epochs_needed).unwrap();
    }
    let mut runs_taken = || {
        let before = table(&results, "runs").len();
        train_to_target(&mut tuner, |size| 5 * epochs_needed(size)).unwrap();
        table(&results, "runs").len() - before
    };
    assert!((2..=7).contains(&runs_taken()));
    assert_eq!([runs_taken(), runs_taken()], [1, 1], "the old ceiling is forgotten");
}

#[test]
fn a_target_out_of_reach_ends_with_a_list_of_what_was_tried() {
    let results = results();
    let error =
        train_to_target(&mut simulated(&results, sized_job().max_epochs(3)), |_| 10).unwrap_err();
    assert!(error.is_target_not_reached());
    assert_says(
        &error,
        &[
            "batch size 32: out_of_epochs after 3 epochs, at 0.3",
            "batch size 512",
            "ease the target",
        ],
    );
    assert!(table(&results, "runs").len() <= 10);
}

#[test]
fn a_nan_metric_ends_the_run_as_diverged_and_another_follows() {
    let results = results();
    let size = simulated(&results, sized_job()).train(|run| {
        let metric = if run.number() == 1 { f64::NAN } else { 1.0 };
        while let Some(epoch) = run.next_epoch()? {
            epoch.batches(0..10).for_each(drop);
            epoch.report(metric)?;
        }
        Ok(run.number())
    });
    assert_eq!(size.unwrap(), 2);
    assert_eq!(column(&table(&results, "runs"), "outcome"), ["diverged", "reached"]);
}

#[test]
fn a_loss_target_is_reached_from_above() {
    let results = results();
    let trained = simulated(&results, sized_job().target(Target::at_most(0.25))).train(|run| {
        while let Some(epoch) = run.next_epoch()? {
            let loss = 1.0 / epoch.number() as f64;
            epoch.report(loss)?;
        }
        Ok(())
    });
    trained.unwrap();
    assert_eq!(table(&results, "runs")[0].whole("epochs"), 4);
}

#[test]
fn the_learning_rate_follows_the_batch_size() {
    for (scaling, power) in
        [(LrScaling::SquareRoot, 0.5), (LrScaling::Linear, 1.0), (LrScaling::None, 0.0)]
    {
        let results = results();
        let mut tuner = simulated(&results, sized_job().policy(Policy::Zeus).lr_scaling(scaling));
        train_to_target(&mut tuner, epochs_needed).unwrap();
        let (size, rate) =
            tuner.train(|run| Ok((run.batch_size(), run.learning_rate(0.1)))).unwrap();
        assert_eq!((size, rate), (64, 0.1 * 0.5_f64.powf(power)));
    }
}

#[test]
fn the_closures_error_and_panic_come_back_and_are_recorded() {
    let results = results();
    let mut tuner = simulated(&results, sized_job());
    let error =
        tuner.train::<()>(|_| Err(std::io::Error::other("disk on fire").into())).unwrap_err();
    assert!(error.training_error().unwrap().is::<std::io::Error>());
    assert_says(error, &["disk on fire"]);
    let panicking = std::panic::AssertUnwindSafe(|| {
        tuner.train::<()>(|run| {
            run.next_epoch()?.unwrap().batches(0..50).for_each(|step| assert!(step < 20));
            Ok(())
        })
    });
    assert!(std::panic::catch_unwind(panicking).is_err());
    let runs = table(&results, "runs");
    assert_eq!(column(&runs, "outcome"), ["failed", "failed"]);
    assert_eq!(column(&runs, "batch_size"), ["128", "128"], "a crash is not blamed on the size");
    assert!(runs[1].number("energy_j") > 0.0);
}

#[test]
fn a_closure_that_returns_in_its_last_epoch_keeps_its_model() {
    let results = results();
    let model = simulated(&results, sized_job().max_epochs(1))
        .train(|run| Ok(run.next_epoch()?.unwrap().batches(0..50).take(9).count()));
    assert_eq!(model.unwrap(), 9);
    assert_eq!(column(&table(&results, "runs"), "outcome"), ["abandoned"]);
}

#[test]
fn a_run_that_cost_nothing_does_not_stop_all_later_ones() {
    for policy in [Policy::Zeus, Policy::Leanburn] {
        let results = results();
        let mut tuner = simulated(&results, sized_job().policy(policy));
        tuner.train(|run| Ok(run.next_epoch()?.unwrap().report(1.0)?)).unwrap();
        train_to_target(&mut tuner, |_| 6).unwrap();
        assert!(table(&results, "runs").len() <= 8);
    }
}

#[test]
fn a_sweep_runs_every_size_to_its_end_at_every_limit_and_returns_the_cheapest() {
    let results = results();
    let mut tuner = simulated(&results, sized_job().policy(Policy::Sweep).max_epochs(30));
    assert_eq!(train_to_target(&mut tuner, epochs_needed).unwrap(), 64);
    let (runs, windows) = (table(&results, "runs"), table(&results, "windows"));
    assert_eq!(column(&runs, "batch_size"), ["32", "64", "128", "256", "512"]);
    assert_eq!(column(&runs, "epochs"), ["5", "5", "8", "30", "30"]);
    for (run, limit) in
        (1..=5).flat_map(|run| (100..=250).step_by(25).map(move |limit| (run, limit)))
    {
        assert!(
            windows
                .iter()
                .any(|window| (window.whole("run"), window.whole("power_limit_w")) == (run, limit))
        );
    }
    train_steps(
        &mut simulated(&results, power_job(1).batch_sizes([64, 128]).policy(Policy::Sweep)),
        10,
    );
    assert_eq!(column(&table(&results, "runs")[5..], "outcome"), ["completed"; 2]);
}

#[test]
fn an_infinite_metric_ends_only_a_job_with_a_target() {
    for (job, outcome) in [(power_job(3), "completed"), (sized_job(), "diverged")] {
        let results = results();
        let trained = simulated(&results, job).train(|run| {
            let metric = if run.number() == 1 { f64::INFINITY } else { 1.0 };
            while let Some(epoch) = run.next_epoch()? {
                epoch.report(metric)?;
            }
            Ok(())
        });
        trained.unwrap();
        assert_eq!(table(&results, "runs")[0].text("outcome"), outcome);
    }
}

#[test]
fn the_closures_error_is_the_source() {
    let results = results();
    let error =
        simulated(&results, power_job(1)).train::<()>(|_| Err(std::fmt::Error.into())).unwrap_err();
    assert!(std::error::Error::source(&error).unwrap().is::<std::fmt::Error>());
}
