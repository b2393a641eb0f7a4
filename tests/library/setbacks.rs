//! What happens to real jobs with a target.

use leanburn::{Budget, PowerControl, Seconds};

use super::common::{assert_says, column, table};
use super::*;

/// `metric` takes the size and the epoch. An error is raised among the steps.
fn train(
    tuner: &mut Tuner,
    steps: impl Fn(usize) -> usize,
    metric: impl Fn(usize, usize) -> Result<f64, &'static str>,
) -> leanburn::Result<usize> {
    tuner.train(|run| {
        let size = run.batch_size();
        while let Some(epoch) = run.next_epoch()? {
            let value = metric(size, epoch.number());
            epoch.batches(0..steps(size)).try_for_each(|_| value.map(drop))?;
            epoch.report(value?)?;
        }
        Ok(size)
    })
}

fn usual_steps(size: usize) -> usize {
    8192 / size
}

fn in_five(_: usize, epoch: usize) -> Result<f64, &'static str> {
    Ok(epoch as f64 / 5.0)
}

fn open(results: &tempfile::TempDir, job: Job) -> Tuner {
    simulated(results, job).power_control(PowerControl::Off)
}

#[test]
fn a_crowded_gpu_is_not_for_ever() {
    let results = results();
    let mut tuner = open(&results, sized_job());
    let best = (0..6).map(|_| train(&mut tuner, usual_steps, in_five).unwrap()).last().unwrap();
    let crowded =
        |size, epoch| if size > 32 { Err("RESOURCE_EXHAUSTED") } else { in_five(size, epoch) };
    assert_eq!(train(&mut tuner, usual_steps, crowded).unwrap(), 32);
    assert!(best > 32 && train(&mut tuner, usual_steps, in_five).unwrap() == best);
}

#[test]
fn a_size_with_no_steps_gives_way_to_a_smaller_one() {
    let results = results();
    assert_eq!(train(&mut open(&results, sized_job()), |size| 100 / size, in_five).unwrap(), 64);
    assert_eq!(column(&table(&results, "runs"), "epochs"), ["0", "5"]);
}

#[test]
fn a_fixed_number_of_steps_makes_small_sizes_cheap() {
    let results = results();
    let mut tuner = open(&results, sized_job());
    (0..12).for_each(|_| _ = train(&mut tuner, |_| 50, in_five).unwrap());
    let (summary, runs) = (tuner.summary().unwrap(), table(&results, "runs"));
    let truth = summary.spent().time().0 / (12.0 * runs[0].number("time_s")) - 1.0;
    let claim = summary.net_time_change().unwrap();
    assert!(
        summary.batch_size() == 32 && (claim.estimate() - truth).abs() < 0.03,
        "{claim:?} {truth}"
    );
}

#[test]
fn another_task_under_the_same_name_is_noticed_and_not_stopped() {
    let results = results();
    let mut tuner = open(&results, sized_job());
    let heard = Heard::from(&tuner);
    (0..4).for_each(|_| _ = train(&mut tuner, usual_steps, in_five).unwrap());
    train(&mut tuner, |size| 5 * usual_steps(size), |_, epoch| Ok(epoch as f64 / 20.0)).unwrap();
    assert_eq!(column(&table(&results, "runs"), "outcome"), ["reached"; 5]);
    assert_says(heard.warnings().concat(), &["5 times the samples", "own job name"]);
    assert_eq!(tuner.summary().unwrap().models(), 1);
}

#[test]
fn the_flat_part_of_a_step_schedule_is_not_taken_for_the_end() {
    let stepped = |_, epoch| Ok([0.7, 0.85, 1.0][epoch / 45]);
    assert_eq!(train(&mut open(&results(), sized_job()), usual_steps, stepped).unwrap(), 128);
}

#[test]
fn a_budget_ends_the_search_and_keeps_the_closest_model() {
    let short = |size, epoch| Ok(epoch as f64 * if size == 128 { 0.01 } else { 0.009 });
    let results = results();
    let mut tuner = open(&results, sized_job().max_epochs(90).budget(Budget::Runs(2)));
    let heard = Heard::from(&tuner);
    assert_eq!(train(&mut tuner, usual_steps, short).unwrap(), 128);
    assert_says(heard.warnings().concat(), &["the budget is spent"]);
    let runs = table(&results, "runs");
    assert_eq!(runs.len(), 2);

    let (most, results) = (1.5 * runs[0].number("time_s"), super::results());
    let job = sized_job().max_epochs(90).budget(Budget::Time(Seconds(most)));
    assert_eq!(train(&mut open(&results, job), usual_steps, short).unwrap(), 128);
    let spent: f64 = table(&results, "runs").iter().map(|run| run.number("time_s")).sum();
    assert!((0.95 * most..1.005 * most).contains(&spent), "{spent} of {most}");
}

#[test]
fn a_run_is_repeated_from_its_size_and_seed() {
    let results = results();
    let settings = |job| {
        open(&results, job).train(|run| Ok((run.batch_size(), run.seed(), run.learning_rate(0.1))))
    };
    assert_eq!(settings(sized_job().repeat(512, 77)).unwrap(), (512, 77, 0.2));
}

#[test]
fn a_failure_after_the_last_epoch_at_a_chosen_size_does_not_cost_the_model() {
    let results = results();
    let mut tuner = open(&results, sized_job().start_at(32));
    for _ in 0..6 {
        let trained = tuner.train(|run| {
            let size = run.batch_size();
            while let Some(epoch) = run.next_epoch()? {
                epoch.batches(0..usual_steps(size)).for_each(drop);
                let metric = in_five(size, epoch.number())?;
                epoch.report(metric)?;
            }
            if size > 32 { Err("cannot save".into()) } else { Ok(()) }
        });
        trained.unwrap();
    }
    assert!(column(&table(&results, "runs"), "outcome").iter().any(|outcome| outcome == "failed"));
    assert_eq!(tuner.summary().unwrap().batch_size(), 32);
}
