use leanburn::unstable::{Machine, Past, drive, exact_step};
use leanburn::{Gpu, Joules, PowerControl, Seconds, Watts};

use super::common::{assert_close, column, table};
use super::*;

fn windows_of_run(results: &tempfile::TempDir, run: usize) -> usize {
    table(results, "windows").iter().filter(|window| window.whole("run") == run).count()
}

#[test]
fn windows_and_epochs_show_what_the_card_did() {
    let (results, gpu) = (results(), SimulatedGpu::v100().noise(0.0));
    train_steps(&mut simulated(&results, power_job(12)).gpu(gpu.clone()), 500);
    let (windows, epochs) = (table(&results, "windows"), table(&results, "epochs"));
    assert!(windows.len() >= 3);
    let steady = epochs.iter().rfind(|epoch| !epoch.text("power_limit_w").is_empty()).unwrap();
    for (row, steps) in windows.iter().map(|row| (row, "profile_steps")).chain([(steady, "steps")])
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
fn later_runs_go_to_the_stored_limit_with_few_windows() {
    let results = results();
    for _ in 0..4 {
        train_steps(&mut simulated(&results, power_job(3).eta(1.0)), 500);
    }
    let runs = table(&results, "runs");
    assert!(runs[3].number("power_limit_w") < 150.0);
    assert!(2 * windows_of_run(&results, 4) < windows_of_run(&results, 1));
    assert!(runs[3].number("energy_j") < 0.85 * runs[3].number("untuned_energy_j"));
}

#[test]
fn the_profile_is_kept_by_hardware_and_batch_size() {
    let (results, job) = (results(), || power_job(2).eta(1.0));
    train_steps(&mut simulated(&results, job()), 500);
    train_steps(&mut simulated(&results, job().start_at(64)), 500);
    train_steps(&mut simulated(&results, job()).gpu(SimulatedGpu::a40()), 500);
    train_steps(&mut simulated(&results, job()), 500);
    // Only a run that knows nothing begins with a block at the original limit alone.
    let windows = table(&results, "windows");
    let limits_in_first_block = |run: usize| {
        let first = windows.iter().filter(|one| (one.whole("run"), one.whole("block")) == (run, 1));
        std::collections::BTreeSet::from_iter(first.map(|one| one.text("power_limit_w"))).len()
    };
    assert_eq!([1, 2, 3, 4].map(limits_in_first_block), [1, 1, 1, 2]);
}

#[test]
fn a_changed_workload_starts_the_experiment_afresh_and_only_once() {
    let (results, job) = (results(), || power_job(6).eta(1.0));
    train_steps(&mut simulated(&results, job()), 500);
    let light = SimulatedGpu::v100().sample_time(Seconds(0.00003));
    for _ in 0..2 {
        train_steps(&mut simulated(&results, job()).gpu(light.clone()), 5000);
    }
    let (windows, runs) = (table(&results, "windows"), table(&results, "runs"));
    assert_eq!(windows.last().unwrap().whole("generation"), 1);
    assert!(runs[2].number("time_s") < 1.03 * runs[2].number("untuned_time_s"));
}

#[test]
fn observe_profiles_and_returns_and_off_sets_nothing() {
    for (mode, tries_lower) in [(PowerControl::Observe, true), (PowerControl::Off, false)] {
        let results = results();
        train_steps(&mut simulated(&results, power_job(8)).power_control(mode), 500);
        let limits = column(&table(&results, "windows"), "power_limit_w");
        assert_eq!(limits.iter().any(|limit| limit != "250"), tries_lower);
        let limits = column(&table(&results, "epochs"), "power_limit_w");
        assert!(
            limits.contains(&"250".into())
                && limits.iter().all(|limit| ["250", ""].contains(&&**limit))
        );
        assert_eq!(table(&results, "runs")[0].number("power_limit_w"), 250.0);
    }
}

#[test]
fn max_slowdown_bounds_the_whole_run_and_the_claims_hold_the_truth() {
    let gpu = SimulatedGpu::h100().noise(0.0);
    let step = exact_step(&gpu, 128.0, Watts(700.0));
    for steps in [30, 300, 6000] {
        let results = results();
        let mut tuner = simulated(&results, power_job(1).max_slowdown(1.1)).gpu(gpu.clone());
        train_steps(&mut tuner, steps);
        let (summary, steps) = (tuner.summary().unwrap(), steps as f64);
        let time = summary.spent().time() / (step.time() * steps) - 1.0;
        let energy = summary.spent().energy().unwrap() / (step.energy().unwrap() * steps) - 1.0;
        assert!(time <= 0.1 && (steps < 1000.0 || time > 0.08), "{steps}: {time}");
        for (claim, truth) in
            [(summary.net_time_change(), time), (summary.net_energy_change(), energy)]
        {
            let claim = claim.unwrap();
            assert!(
                (claim.low() - 1e-3..claim.high() + 1e-3).contains(&truth),
                "{claim:?} {truth}"
            );
        }
    }
}

#[test]
fn a_run_in_which_nothing_is_tuned_claims_nothing_however_slow_its_first_epoch() {
    let (results, pause) =
        (results(), |ms| std::thread::sleep(std::time::Duration::from_millis(ms)));
    let mut tuner = simulated(&results, power_job(2)).gpu(Gpu::None);
    let trained = tuner.train(|run| {
        while let Some(epoch) = run.next_epoch()? {
            epoch.batches(0..20).for_each(|_| pause(u64::from(epoch.number() == 1) * 5));
        }
        pause(200);
        Ok(())
    });
    trained.unwrap();
    let (summary, run) = (tuner.summary().unwrap(), &table(&results, "runs")[0]);
    let change = summary.net_time_change().unwrap();
    assert_eq!([change.low(), change.estimate(), change.high()], [0.0; 3]);
    assert!(
        summary.to_string().contains("no saving shown yet") && run.number("wrap_up_time_s") >= 0.2
    );
    assert_close(
        summary.spent().time().0,
        run.number("time_s") + run.number("wrap_up_time_s"),
        1e-9,
    );
}

#[test]
fn a_week_of_training_takes_few_windows_and_few_steps_at_the_limit_found() {
    let (results, steps) = (results(), 4_000_000);
    train_steps(&mut simulated(&results, power_job(1).eta(1.0)), steps);
    let windows = table(&results, "windows");
    let at_found = windows.iter().filter(|window| window.text("power_limit_w") == "250");
    let at_found: usize = at_found.map(|window| window.whole("profile_steps")).sum();
    assert!(table(&results, "runs")[0].number("time_s") > 7.0 * 86_400.0);
    assert!(windows.len() < 5000 && at_found < steps / 100, "{} {at_found}", windows.len());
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

#[test]
fn a_bound_that_leaves_no_room_is_given_as_the_reason_in_every_run() {
    let results = results();
    let mut tuner = simulated(&results, power_job(12).max_slowdown(1.0));
    (0..2).for_each(|_| _ = train_steps(&mut tuner, 500));
    let runs = table(&results, "runs");
    assert!(runs.len() == 2 && runs.iter().all(|run| run.text("choices").contains("too_slow")));
}

/// It waits 0.4 s for each batch until step `change`, and from then on for none. A limit stretches its kernels.
struct QuickerInput {
    change: usize,
    steps: usize,
    seconds: f64,
    joules: f64,
}

impl Machine for QuickerInput {
    fn limits(&self) -> (Watts, Watts) {
        (Watts(100.0), Watts(400.0))
    }

    fn step(&mut self, limit: Watts) {
        let busy = 0.1 * (400.0 / limit.0).powf(0.9);
        let time = if self.steps < self.change { busy.max(0.4) } else { busy };
        self.joules += 0.97 * limit.0 * busy + 30.0 * (time - busy);
        (self.steps, self.seconds) = (self.steps + 1, self.seconds + time);
    }

    fn validate(&mut self, _: Watts) {}

    fn read(&mut self) -> (Seconds, Joules) {
        (Seconds(self.seconds), Joules(self.joules))
    }
}

#[test]
fn a_limit_that_has_become_too_slow_to_compare_again_is_not_the_one_reported() {
    for change in [1500, 2200, 3000] {
        let mut machine = QuickerInput { change, steps: 0, seconds: 0.0, joules: 0.0 };
        let job = Job::new("job").start_at(1).max_epochs(1).max_slowdown(1.05);
        let summary = drive(job, 6000, &mut machine, &mut Past::default()).unwrap().unwrap();
        let limit = summary.power_limit().unwrap();
        // The best is 100 W before the change. After it, the bound may leave room for few trials.
        assert!(limit >= Watts(350.0), "{limit:?} after a change at {change}");
        assert!(machine.seconds < 1.05 * (0.3 * change as f64 + 600.0), "{}", machine.seconds);
    }
}
