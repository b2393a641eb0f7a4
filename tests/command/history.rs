use leanburn::{Job, SimulatedGpu, Target, Tuner};

use super::common::assert_says;
use super::leanburn;

fn train(dir: &tempfile::TempDir, name: &str) -> usize {
    let job = Job::new(name).target(Target::at_least(1.0)).start_at(16).seed(u64::MAX);
    let mut tuner =
        Tuner::open(dir.path().join("results"), job).unwrap().gpu(SimulatedGpu::v100()).quiet();
    let trained = tuner.train(|run| {
        let size = run.batch_size();
        while let Some(epoch) = run.next_epoch()? {
            epoch.batches(0..8192 / size).for_each(drop);
            let progress = epoch.number() as f64 / 3.0;
            epoch.report(progress)?;
        }
        Ok(size)
    });
    trained.unwrap()
}

#[test]
fn it_lists_jobs_and_runs_and_foretells_the_next_size() {
    let dir = tempfile::tempdir().unwrap();
    train(&dir, "other '<job>'");
    train(&dir, "job");
    for _ in 0..4 {
        let (code, text, _) = leanburn(&dir, &["history", "--job", "job"]);
        let next = format!("leanburn policy: batch size {}.", train(&dir, "job"));
        assert_says(&text, &["job on simulated v100 x1", "SIMULATED", "reached", "Why: ", &next]);
        assert!(code == 0 && !text.contains("other '"));
    }
    assert_says(
        leanburn(&dir, &["history", "--last=2"]).1,
        &["other '<job>' on", "5 models from 5 runs", "--last 5 shows all"],
    );
    assert_says(
        leanburn(&dir, &["history", "--job=jbo"]).2,
        &["no job \"jbo\"", "one of: job, other"],
    );
}

#[test]
fn it_foretells_no_size_for_a_job_that_chooses_none() {
    let dir = tempfile::tempdir().unwrap();
    let tuner = Tuner::open(dir.path().join("results"), Job::new("job").start_at(8).max_steps(5));
    let mut tuner = tuner.unwrap().gpu(SimulatedGpu::v100()).quiet();
    tuner.train(|run| Ok(run.batches(0..).count())).unwrap();
    let (_, text, _) = leanburn(&dir, &["history"]);
    assert!(text.contains("1 model from 1 run") && !text.contains("Next"), "{text}");
}

#[test]
fn with_no_history_it_says_so_and_makes_none() {
    let dir = tempfile::tempdir().unwrap();
    let (code, _, errors) = leanburn(&dir, &["history"]);
    assert_says(errors, &["no history.db in leanburn-results", "--dir"]);
    assert_eq!((code, std::fs::read_dir(&dir).unwrap().count()), (2, 0));
}
