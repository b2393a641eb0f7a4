use super::common::assert_says;
use super::*;

#[test]
fn a_senseless_job_is_refused_before_anything_is_written() {
    let named = |name: &str| Job::new(name).start_at(8);
    let cases = [
        (sized_job().batch_sizes([]), ["empty", "at least one"]),
        (sized_job().batch_sizes([128, 64, 128]), ["128 is listed twice", "once"]),
        (sized_job().batch_sizes([0, 128]), ["is 0", "1 or more"]),
        (power_job(1).start_at(usize::MAX), ["a batch size is", "up to"]),
        (sized_job().batch_sizes(1..), ["over 64", "fewer"]),
        (sized_job().start_at(100), ["100 is not among", "Add it"]),
        (sized_job().samples(300), ["512 is above the dataset's 300", "300 or less"]),
        (sized_job().eta(1.5), ["eta is 1.5", "from 0"]),
        (sized_job().eta(f64::NAN), ["eta is NaN", "from 0"]),
        (sized_job().beta(1.0), ["beta is 1", "above 1"]),
        (sized_job().max_slowdown(0.1), ["slowdown is 0.1", "1.1 allows 10%"]),
        (sized_job().max_epochs(0), ["epochs is 0", "1 or more"]),
        (sized_job().target(Target::at_least(f64::NAN)), ["not a finite", "can reach"]),
        (Job::new("job"), ["no batch size", "start_at"]),
        (named("../up"), ["is a path", "plain name"]),
        (named("a/b"), ["is a path", "plain name"]),
        (named(".."), ["is a path", "plain name"]),
        (named(" "), ["is empty", "plain name"]),
        (named("a\nb"), ["control character", "plain name"]),
        (named("history.db"), ["history file", "plain name"]),
    ];
    let results = results();
    for (job, says) in cases {
        let error = Tuner::open(&results, job).unwrap_err();
        assert!(error.is_invalid_input());
        assert_says(error, &says);
    }
    assert_eq!(std::fs::read_dir(&results).unwrap().count(), 0);
}

#[test]
fn a_folder_that_cannot_be_written_costs_one_warning_and_no_step() {
    let results = results();
    std::fs::write(results.path().join("file"), "").unwrap();
    std::fs::create_dir_all(results.path().join("job/epochs.csv")).unwrap();
    for (folder, job, says) in [
        ("file/results", power_job(2), ["file/results", "is not recorded"]),
        (
            "file/results",
            power_job(2).max_steps(20).tolerance(1.0),
            ["file/results", "can write to"],
        ),
        ("", power_job(2), ["epochs.csv", "Make it writable"]),
    ] {
        let mut tuner = simulated(results.path().join(folder), job);
        let heard = Heard::from(&tuner);
        let trained = tuner.train(|run| {
            let steps = run.batches(0..20).count();
            Ok(run.report(0.5).map(|()| steps)?)
        });
        drop(tuner);
        let [warning] = &heard.warnings()[..] else { panic!("{:?}", heard.warnings()) };
        assert_says(warning, &says);
        assert_eq!(trained.unwrap(), 20);
    }
}

#[test]
fn an_empty_window_is_refused_before_training() {
    let results = results();
    let error = simulated(&results, power_job(1))
        .window_steps(5, 0)
        .train::<()>(|_| unreachable!())
        .unwrap_err();
    assert_says(error, &["0 steps to profile"]);
}

#[test]
fn a_target_with_no_metric_is_refused_after_one_run() {
    let results = results();
    let trained = simulated(&results, sized_job().max_epochs(2)).train(|run| {
        while run.next_epoch()?.is_some() {}
        Ok(())
    });
    assert_says(trained.unwrap_err(), &["reported no metric", "epoch.report"]);
    assert_eq!(common::table(&results, "runs").len(), 1);
}
