use leanburn::unstable::exact_step;
use leanburn::{Gpu, PowerControl, Seconds, Watts};

use super::common::{assert_close, column, table};
use super::*;

fn windows_of_run(results: &tempfile::TempDir, run: usize) -> usize {
    table(results, "windows").iter().filter(|window| window.whole("run") == run).count()
}

#[test]
fn windows_and_epochs_show_what_the_card_did() {
    let (results, gpu) = (results(), SimulatedGpu::v100().noise(0.0));
    train_steps(&mut simulated(&results, power_job(3)).gpu(gpu.clone()), 500);
    let (windows, epochs) = (table(&results, "windows"), table(&results, "epochs"));
    assert!(windows.len() >= 3);
    for (row, steps) in
        windows.iter().map(|row| (row, "profile_steps")).chain([(&epochs[2], "steps")])
    {
        let step = exact_step(&gpu, 128.0, Watts(row.number("power_limit_w")));
        assert_close(row.number("time_s"), step.time().0 * row.number(steps), 1e-9);
        assert_close(row.number("energy_j"), step.energy().unwrap().0 * row.number(steps), 0.002);
        assert_eq!(row.text("energy_source"), "simulated");
    }
    let run = &table(&results, "runs")[0];
    for figure in ["time_s", "energy_j"] {
        assert_close(
            epochs.iter().map(|epoch| epoch.number(figure)).sum(),
            run.number(figure),
            1e-9,
        );
    }
    assert_close(
        run.number("cost"),
        0.5 * run.number("energy_j") + 125.0 * run.number("time_s"),
        1e-9,
    );
    assert_eq!(run.text("outcome"), "completed");
}

#[test]
fn the_summary_estimates_what_an_untuned_run_takes() {
    let (tuned, untuned) = (results(), results());
    let mut tuner = simulated(&tuned, power_job(6).eta(1.0));
    train_steps(&mut tuner, 500);
    train_steps(&mut simulated(&untuned, power_job(6)).power_control(PowerControl::Off), 500);
    let (summary, untuned) = (tuner.summary().unwrap(), &table(&untuned, "runs")[0]);
    assert_close(
        summary.untuned_per_model().unwrap().energy().unwrap().0,
        untuned.number("energy_j"),
        0.04,
    );
    assert!(summary.spent().energy().unwrap().0 < 0.85 * untuned.number("energy_j"));
    assert!(summary.to_string().contains("SIMULATED"));
}

#[test]
fn a_later_run_starts_at_the_stored_limit() {
    let results = results();
    for _ in 0..2 {
        train_steps(&mut simulated(&results, power_job(3)), 500);
    }
    let best = table(&results, "runs")[0].number("power_limit_w");
    assert!(best < 250.0);
    assert_eq!(windows_of_run(&results, 2), 0);
    assert_eq!(table(&results, "epochs")[3].number("power_limit_w"), best);
}

#[test]
fn the_profile_is_kept_by_hardware_and_batch_size() {
    let results = results();
    train_steps(&mut simulated(&results, power_job(2)), 500);
    train_steps(&mut simulated(&results, power_job(2).start_at(64)), 500);
    train_steps(&mut simulated(&results, power_job(2)).gpu(SimulatedGpu::a40()), 500);
    assert!(windows_of_run(&results, 2) > 0 && windows_of_run(&results, 3) > 0);
}

#[test]
fn a_changed_workload_is_profiled_again_and_only_once() {
    let results = results();
    train_steps(&mut simulated(&results, power_job(3)), 500);
    for _ in 0..2 {
        let heavier = SimulatedGpu::v100().sample_time(Seconds(0.002));
        train_steps(&mut simulated(&results, power_job(6)).gpu(heavier), 500);
    }
    assert!(windows_of_run(&results, 2) > 0);
    assert_eq!(windows_of_run(&results, 3), 0);
}

#[test]
fn observe_profiles_and_returns_and_off_sets_nothing() {
    for (mode, tries_lower) in [(PowerControl::Observe, true), (PowerControl::Off, false)] {
        let results = results();
        train_steps(&mut simulated(&results, power_job(2)).power_control(mode), 500);
        let limits = column(&table(&results, "windows"), "power_limit_w");
        assert_eq!(limits.iter().any(|limit| limit != "250"), tries_lower);
        assert_eq!(table(&results, "epochs")[1].number("power_limit_w"), 250.0);
        assert_eq!(table(&results, "runs")[0].number("power_limit_w"), 250.0);
    }
}

#[test]
fn max_slowdown_bounds_the_step_time() {
    let (results, gpu) = (results(), SimulatedGpu::h100());
    train_steps(&mut simulated(&results, power_job(2).max_slowdown(1.1)).gpu(gpu.clone()), 1000);
    let limit = table(&results, "runs")[0].number("power_limit_w");
    let time = |limit| exact_step(&gpu, 128.0, Watts(limit)).time();
    assert!((1.03..=1.1).contains(&(time(limit) / time(700.0))), "{limit} W");
}

#[test]
fn with_no_gpu_energy_is_empty_and_cost_is_time() {
    let results = results();
    train_steps(&mut simulated(&results, power_job(2)).gpu(Gpu::None).window_steps(2, 5), 50);
    for name in ["runs", "epochs", "windows"] {
        let row = &table(&results, name)[0];
        assert_eq!(
            [row.text("energy_j"), row.text("power_limit_w"), row.text("energy_source")],
            ["", "", "none"]
        );
    }
    let run = &table(&results, "runs")[0];
    assert!(run.number("time_s") > 0.0 && run.number("cost") == run.number("time_s"));
}
