//! Jobs with a tolerance.

use leanburn::PowerControl;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::common::{assert_says, column, table};
use super::*;

const EPOCHS: usize = 12;
const TOLERANCE: f64 = 0.01;

fn job() -> Job {
    Job::new("job").start_at(16).max_epochs(EPOCHS).tolerance(TOLERANCE)
}

fn open(results: &tempfile::TempDir, job: Job) -> Tuner {
    simulated(results, job).power_control(PowerControl::Off)
}

/// `metric` takes the doublings from the starting size and the share of the schedule. Returns each
/// model's size and final metric.
fn train(
    tuner: &mut Tuner,
    models: usize,
    mut metric: impl FnMut(f64, f64) -> f64,
) -> Vec<(usize, f64)> {
    let mut one = || {
        tuner.train(|run| {
            let (size, mut last) = (run.batch_size(), 0.0);
            while let Some(epoch) = run.next_epoch()? {
                epoch.batches(0..2048 / size).for_each(drop);
                last = metric((size as f64 / 16.0).log2(), epoch.number() as f64 / EPOCHS as f64);
                epoch.report(last)?;
            }
            Ok((size, last))
        })
    };
    (0..models).map(|_| one().unwrap()).collect()
}

fn rise(share: f64) -> f64 {
    0.9 * (1.0 - (-10.0 * share).exp())
}

#[test]
fn it_learns_the_start_tries_another_size_at_once_and_checks_the_start_again() {
    let results = results();
    let mut tuner = open(&results, job());
    // Larger sizes trail at first and catch up, but 128 never does.
    let models = train(&mut tuner, 15, |up, share| {
        rise(share.powf(1.0 + up / 4.0)) - if up > 2.5 { 0.08 } else { 0.0 }
    });
    let sizes: Vec<usize> = models.iter().map(|model| model.0).collect();
    assert_eq!(sizes[..5], [16, 32, 32, 64, 64]);
    assert!(
        sizes[5..].contains(&16) && sizes.iter().filter(|&&size| size == 64).count() >= 10,
        "{sizes:?}"
    );
    let runs = table(&results, "runs");
    let [stopped] =
        Vec::from_iter(runs.iter().filter(|run| run.text("outcome") != "completed"))[..]
    else {
        panic!("{runs:?}")
    };
    assert!(stopped.whole("batch_size") == 128 && stopped.whole("epochs") <= 7, "{stopped:?}");
    let summary = tuner.summary().unwrap();
    assert!(summary.batch_size() == 64 && summary.net_time_change().unwrap().high() < 0.0);
    assert_says(summary, &["Final metric: 0.9 tuned, and 0.9 not tuned"]);
}

#[test]
fn a_model_that_ends_below_is_trained_again_at_the_start_and_its_size_is_not_used_again() {
    let results = results();
    let mut tuner = open(&results, job().lower_is_better());
    let heard = Heard::from(&tuner);
    let models = train(&mut tuner, 15, |up, share| {
        1.0 - rise(share) + if up != 0.0 && share == 1.0 { 0.05 } else { 0.0 }
    });
    assert!(models.iter().all(|model| model.0 == 16 && model.1 < 0.11), "{models:?}");
    let runs = table(&results, "runs");
    assert_eq!(column(&runs, "outcome"), ["completed"; 16]);
    assert_eq!(column(&runs, "recurrence")[1..3], ["2", "2"]);
    assert_says(
        heard.warnings().concat(),
        &["batch size 32 is below the tolerance", "trained again"],
    );
    let summary = tuner.summary().unwrap();
    assert!(
        summary.models() == 15 && summary.net_time_change().unwrap().estimate() > 0.02,
        "{summary}"
    );
    assert_says(tuner.summary().unwrap(), &["1 model ended below the tolerance: run 2."]);
    assert_eq!(tuner.summary().unwrap().batch_size(), 16);
}

#[test]
fn a_loop_by_steps_that_ends_by_itself_is_told_not_to_keep_a_worse_model() {
    let results = results();
    let mut tuner = open(&results, Job::new("job").start_at(16).tolerance(TOLERANCE));
    let mut told = Vec::new();
    for _ in 0..3 {
        let trained = tuner.train(|run| {
            run.batches(0..8192 / run.batch_size()).for_each(drop);
            run.report(if run.batch_size() == 16 { 0.9 } else { 0.5 })?;
            told.push((run.batch_size(), run.keep_model()));
            Ok(run.batch_size())
        });
        assert_eq!(trained.unwrap(), 16);
    }
    assert_eq!(told, [(16, true), (32, false), (16, true), (16, true)]);
}

#[test]
fn over_fifteen_models_at_most_one_is_below_and_a_search_in_vain_costs_little() {
    for seed in 0..40 {
        let mut dice = Xoshiro256PlusPlus::seed_from_u64(seed);
        let is_hopeless = seed % 3 == 0;
        let first_loss = TOLERANCE
            * if is_hopeless { dice.random_range(2.0..10.0) } else { dice.random_range(0.0..0.6) };
        let (growth, noise) =
            (dice.random_range(1.0..3.0), TOLERANCE * dice.random_range(0.0..0.3));
        let results = results();
        let mut tuner = open(&results, job());
        let models = train(&mut tuner, 15, |up, share| {
            rise(share) * (1.0 - first_loss * up.abs().powf(growth))
                + noise * dice.sample::<f64, _>(StandardNormal)
        });
        let below =
            models.iter().filter(|model| model.0 != 16 && model.1 < 0.9 - TOLERANCE - noise);
        assert!(below.count() <= 1, "seed {seed}: {models:?}");
        let untuned = 15.0 * table(&results, "runs")[0].number("time_s");
        assert!(tuner.summary().unwrap().spent().time().0 < 1.1 * untuned, "seed {seed}");
    }
}

#[test]
fn a_goal_that_makes_no_sense_is_refused() {
    for (job, remedy) in [
        (job().target(Target::at_least(0.9)), "a target and a tolerance"),
        (job().tolerance(f64::NAN), "above 0"),
        (job().budget(leanburn::Budget::Runs(2)), "Add a target"),
        (sized_job().lower_is_better(), "Target::at_most"),
    ] {
        assert_says(Tuner::open(results(), job).unwrap_err(), &[remedy]);
    }
}

#[test]
fn a_change_of_the_data_is_not_blamed_on_a_size_nor_hides_its_loss() {
    for (shift, loss) in [(-0.03, 0.0), (0.03, 0.025)] {
        let results = results();
        let mut tuner = open(&results, job().batch_sizes([16, 32]));
        train(&mut tuner, 2, |_, share| rise(share));
        // Only at the end, so that no trial is stopped.
        let models =
            train(&mut tuner, 14, |up, share| rise(share) + (shift - loss * up) * share.floor());
        let summary = tuner.summary().unwrap().to_string();
        // One of the last two may be a check of the starting size.
        assert_eq!(models[12].0.max(models[13].0), if loss > 0.0 { 16 } else { 32 }, "{models:?}");
        assert_eq!(summary.contains("below the tolerance"), loss > 0.0, "{summary}");
    }
}

#[test]
fn a_script_that_stops_by_itself_is_charged_the_epochs_of_each_size() {
    let results = results();
    let mut tuner = open(&results, job().max_epochs(50));
    for _ in 0..8 {
        let trained = tuner.train(|run| {
            let size = run.batch_size();
            for _ in 0..if size == 16 { 4 } else { 16 } {
                let Some(epoch) = run.next_epoch()? else { break };
                epoch.batches(0..2048 / size).for_each(drop);
                epoch.report(0.9)?;
            }
            Ok(())
        });
        trained.unwrap();
    }
    let summary = tuner.summary().unwrap();
    assert!(
        summary.batch_size() == 16 && summary.net_time_change().unwrap().high() > 0.0,
        "{summary}"
    );
}

#[test]
fn runs_that_the_script_cuts_short_save_only_what_their_epochs_do() {
    let results = results();
    let mut tuner = open(&results, job().max_epochs(5));
    for epochs in [5, 5, 1, 1, 1] {
        let trained = tuner.train(|run| {
            let size = run.batch_size();
            for _ in 0..epochs {
                let Some(epoch) = run.next_epoch()? else { break };
                epoch.batches(0..2048 / size).for_each(drop);
                epoch.report(0.9)?;
            }
            Ok(())
        });
        trained.unwrap();
    }
    let (summary, runs) = (tuner.summary().unwrap(), super::common::table(&results, "runs"));
    let epoch_time = |run: usize| runs[run].number("time_s") / runs[run].number("epochs");
    let quickest = (2..runs.len()).map(epoch_time).fold(f64::MAX, f64::min) / epoch_time(0);
    let per_model =
        summary.per_model().unwrap().time() / summary.untuned_per_model().unwrap().time();
    assert!(quickest < 0.9 && per_model > 0.9 * quickest, "{quickest} {summary}");
    let untuned = 13.0 * epoch_time(0);
    let truth = summary.spent().time().0 / untuned - 1.0;
    assert!(summary.net_time_change().unwrap().estimate() > truth - 0.03, "{truth} {summary}");
}

#[test]
fn a_metric_that_runs_the_wrong_way_keeps_the_starting_size() {
    let results = results();
    let mut tuner = open(&results, job());
    let heard = Heard::from(&tuner);
    assert!(train(&mut tuner, 4, |_, share| 1.0 - share).iter().all(|model| model.0 == 16));
    assert_says(heard.warnings().concat(), &["Give Job::lower_is_better"]);
}

#[test]
fn it_says_why_it_tries_no_other_size() {
    let reasons = |metric: &mut dyn FnMut(f64, f64) -> f64| {
        let results = results();
        train(&mut open(&results, job()), 3, metric);
        column(&table(&results, "runs"), "reason").concat()
    };
    assert_says(reasons(&mut |_, share| 1.0 - share), &["--lower-is-better"]);
    let mut luck = 0.03;
    let mut noisy = |_, share: f64| {
        luck *= if share == 1.0 { -0.5 } else { 1.0 };
        rise(share) + luck
    };
    assert_says(reasons(&mut noisy), &["Raise the tolerance"]);
}
