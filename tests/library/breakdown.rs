//! Where a Rust loop's time goes.

use std::time::{Duration, Instant};

use leanburn::Gpu;

use super::common::table;
use super::*;

/// Sleeps, and adds the time that this really took to `spent`.
fn pause(spent: &mut Duration, milliseconds: u64) {
    let began = Instant::now();
    std::thread::sleep(Duration::from_millis(milliseconds));
    *spent += began.elapsed();
}

#[test]
fn steps_waiting_evaluation_and_checkpoints_are_told_apart_with_reports_among_the_steps() {
    let results = results();
    let mut tuner =
        Tuner::open(&results, Job::new("job").start_at(8)).unwrap().gpu(Gpu::None).quiet();
    let [mut steps, mut waiting, mut evaluation, mut checkpoints] = [Duration::ZERO; 4];
    let trained = tuner.train(|run| {
        let loader = (1..=120).inspect(|step| pause(&mut waiting, 24 * (step % 4 / 3)));
        for step in run.batches(loader) {
            pause(&mut steps, 10);
            run.add_work(30);
            run.add_padding(10);
            if step % 40 == 20 {
                run.checkpoint(|| pause(&mut checkpoints, 150));
            } else if step % 40 == 0 {
                run.set_aside(|| pause(&mut evaluation, 200));
                run.report(0.5)?;
                run.checkpoint(|| pause(&mut checkpoints, 100));
            }
        }
        Ok(())
    });
    trained.unwrap();
    let run = table(&results, "runs").remove(0);
    let number = |column| run.text(column).parse::<f64>().unwrap();
    let truth = [
        ("in_steps_time_s", steps + waiting),
        ("data_wait_s", waiting),
        ("evaluation_time_s", evaluation),
        ("checkpoint_time_s", checkpoints),
    ];
    for (column, spent) in truth {
        assert!(
            (number(column) - spent.as_secs_f64()).abs() < 0.03 * number("time_s"),
            "{column}: {spent:?}, {run:?}"
        );
    }
    assert_eq!(number("padding_share"), 0.25);
    let page = std::fs::read_to_string(tuner.write_report().unwrap()).unwrap();
    assert_eq!(page.matches("<b>Advice.</b>").count(), 3);
}
