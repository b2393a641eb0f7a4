use leanburn::BoxError;

use super::common::{assert_close, assert_says, column, table};
use super::*;

fn probing(
    results: &tempfile::TempDir,
    job: Job,
    step: fn(usize) -> Result<(), BoxError>,
) -> Tuner {
    simulated(results, job).probe_with(move |size| Ok(move || step(size)))
}

fn probes(results: &tempfile::TempDir) -> Vec<common::Row> {
    table(results, "runs").into_iter().filter(|run| run.text("kind") == "probe").collect()
}

#[test]
fn probes_spare_a_run_at_a_very_poor_start_and_count_against_the_savings() {
    let results = results();
    let job = sized_job().batch_sizes([2, 8, 32, 128]).start_at(2).samples(51_200);
    let mut tuner = probing(&results, job, |_| Ok(()));
    assert!(train_to_target(&mut tuner, |_| 10).unwrap() > 2);
    let probes = probes(&results);
    assert!(
        probes.len() >= 2
            && probes
                .iter()
                .all(|probe| probe.whole("epochs") == 0 && probe.number("energy_j") > 0.0)
    );

    let summary = tuner.summary().unwrap();
    assert_close(
        summary.spent().energy().unwrap().0,
        table(&results, "runs").iter().map(|run| run.number("energy_j")).sum(),
        1e-9,
    );
    assert!(summary.untuned_per_model().is_none() && summary.net_energy_change().is_none());
    assert_says(summary, &["1 model, in 1 run", "Batch size 2 has given no model"]);
}

#[test]
fn probes_wait_until_the_datasets_length_is_known() {
    let results = results();
    let mut tuner = probing(&results, sized_job(), |_| Ok(()));
    for _ in 0..2 {
        train_to_target(&mut tuner, |_| 10).unwrap();
    }
    assert_eq!(column(&table(&results, "runs"), "kind")[..2], ["model", "probe"]);
}

#[test]
fn a_probe_that_fails_warns_once_and_training_goes_on() {
    let results = results();
    let mut tuner = probing(&results, sized_job().samples(51_200), |_| panic!("bad shape"));
    let heard = Heard::from(&tuner);
    assert_eq!(train_to_target(&mut tuner, |_| 3).unwrap(), 128);
    assert_eq!((probes(&results).len(), heard.warnings().len()), (1, 1));
    assert_says(&heard.warnings()[0], &["bad shape", "probe_with"]);
}

#[test]
fn a_probe_that_runs_out_of_memory_rules_the_size_out() {
    let results = results();
    let mut tuner = probing(&results, sized_job().samples(51_200), |size| {
        if size > 64 { Err("out of device memory".into()) } else { Ok(()) }
    });
    for _ in 0..4 {
        assert!(train_to_target(&mut tuner, |_| 10).unwrap() <= 64);
    }
    assert_eq!(probes(&results)[0].text("outcome"), "out_of_memory");
}

#[test]
fn a_probe_that_took_the_process_down_is_not_repeated() {
    let (results, job) = (results(), || sized_job().samples(51_200));
    drop(probing(&results, job(), |_| Err("about to die".into())).train(|_| Ok(())));
    let history = rusqlite::Connection::open(results.path().join("history.db")).unwrap();
    history
        .execute_batch("DELETE FROM runs WHERE NOT is_probe; UPDATE runs SET outcome = NULL")
        .unwrap();
    let mut tuner =
        probing(&results, job(), |size| if size == 128 { unreachable!() } else { Ok(()) });
    let heard = Heard::from(&tuner);
    train_to_target(&mut tuner, |_| 3).unwrap();
    assert_eq!(heard.warnings(), [""; 0]);
}
