//! Drivers that are old, slow, disturbed by reads, wrong, or away for a while.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::common::{assert_close, assert_says, column};
use super::trainer::{Plan, Training, rows};
use super::*;

const UNKNOWN_ERROR: f64 = 999.0;

fn measure(machine: &Machine, seconds: &str) -> serde_json::Value {
    let arguments = ["measure", "--format=json", "--output=-", "--", "sleep", seconds];
    serde_json::from_slice(&leanburn(machine, &arguments).output().unwrap().stdout).unwrap()
}

fn wait_until(is_so: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < Duration::from_secs(60), "it never happened");
        sleep(Duration::from_millis(5));
    }
}

#[test]
fn a_long_span_takes_few_reads_of_the_counter() {
    let machine = Machine::new(1);
    let mut child =
        leanburn(&machine, &["measure", "--output=out", "sh", "-c", "touch ready; sleep 11"])
            .spawn()
            .unwrap();
    wait_until(|| machine.path("ready").exists());
    sleep(Duration::from_secs(2));
    let before = machine.get(0, "COUNTER_READS");
    sleep(Duration::from_secs(8));
    let reads = machine.get(0, "COUNTER_READS") - before;
    assert!(
        child.wait().unwrap().success() && (1.0..80.0).contains(&reads),
        "{reads} reads in 8 s"
    );
}

#[test]
fn the_figure_is_right_when_the_counter_is_disturbed_slow_or_impossible() {
    let cases = [
        ("READ_LOSS", 0.01, "sampled"),
        ("READ_LOSS", 0.003, "sampled"),
        ("COUNTER_SCALE", 1000.0, "sampled"),
        ("COUNTER_SCALE", 0.001, "sampled"),
        ("COUNTER_SCALE", 0.5, "sampled"),
        ("CALL_TIME", 0.02, "counter"),
    ];
    for (field, value, source) in cases {
        let result = measure(&Machine::new(1).with(0, field, value), "3");
        assert_eq!(result["energy_source"], source, "{field} {value}");
        assert_close(result["power_w"].as_f64().unwrap(), 240.0, 0.02);
    }
}

#[test]
fn a_counter_that_repeats_another_cards_is_not_believed() {
    let result = measure(&Machine::new(2).with(1, "COUNTER_OF", 1.0).with(1, "DEMAND", 60.0), "1");
    assert_eq!(result["energy_source"], "sampled");
    assert_close(result["power_w"].as_f64().unwrap(), 300.0, 0.02);
}

#[test]
fn with_no_possible_reading_the_energy_is_unknown() {
    let result =
        measure(&Machine::new(1).with(0, "COUNTER_SCALE", 1e3).with(0, "POWER_SCALE", 1e3), "0.1");
    assert!(result["energy_j"].is_null() && result["energy_source"] == "none", "{result}");
}

#[test]
fn after_an_outage_the_energy_is_whole_and_the_tuning_goes_on_within_the_epoch() {
    let machine = Machine::new(1);
    let training = Plan { steps: Some(900), ..Plan::on(&[0]) }.start(&machine);
    wait_until(|| machine.get(0, "LIMIT") < 260.0);
    machine.set(0, "OUTAGE", UNKNOWN_ERROR);
    sleep(Duration::from_secs(3));
    let so_far = machine.calls("set").len();
    machine.set(0, "OUTAGE", 0.0);
    let warnings = training.finish();
    assert_says(&warnings, &["stopped answering", "Training goes on"]);
    assert_eq!((warnings.lines().count(), machine.get(0, "LIMIT")), (1, 260.0), "{warnings}");
    assert!(machine.calls("set").len() > so_far + 1);
    let run = &rows(&machine, "runs")[0];
    assert_eq!((run.text("energy_source"), run.text("sound")), ("counter", "1"));
    assert!((97.0..=241.0).contains(&draw(run)));
    assert!(rows(&machine, "windows").iter().all(|window| (90.0..=265.0).contains(&draw(window))));
}

#[test]
fn a_run_that_ends_in_an_outage_waits_to_put_the_limit_back() {
    for order in ["error", "exit"] {
        let machine = Machine::new(1);
        let training = Plan::pausing().start(&machine);
        assert!(machine.get(0, "LIMIT") < 260.0);
        machine.set(0, "OUTAGE", UNKNOWN_ERROR);
        std::thread::scope(|scope| {
            scope.spawn(|| training.end(order));
            sleep(Duration::from_secs(2));
            machine.set(0, "OUTAGE", 0.0);
        });
        assert_eq!(machine.get(0, "LIMIT"), 260.0, "{order}");
    }
}

#[test]
fn a_driver_that_fails_for_a_moment_at_the_start_is_waited_for() {
    let machine = Machine::new(1).with(0, "OUTAGE", UNKNOWN_ERROR);
    let training = Plan::on(&[0]).start(&machine);
    sleep(Duration::from_secs(2));
    machine.set(0, "OUTAGE", 0.0);
    assert_eq!(training.finish(), "");
    assert_close(draw(&rows(&machine, "windows")[0]), 240.0, 0.05);
}

#[test]
fn each_way_in_which_nvml_fails_to_start_has_its_own_cause_and_remedy() {
    let cases = [
        (18.0, ["does not match", "Reboot"]),
        (9.0, ["kernel driver is not loaded", "modprobe"]),
        (4.0, ["no permission", "/dev/nvidia"]),
        (17.0, ["operating system blocks", "cgroup"]),
        (8.0, ["power cables", "attach"]),
        (UNKNOWN_ERROR, ["unknown error", "dmesg"]),
    ];
    for_each(cases, |(code, says)| {
        let machine = Machine::new(1).with(0, "OUTAGE", code);
        let mut texts = [&["measure", "true"][..], &["measure", "--gpu=0", "true"], &["doctor"]]
            .map(|arguments| run(&mut leanburn(&machine, arguments)).1)
            .to_vec();
        texts.push(
            Training::start(Plan { hides_devices: true, ..Plan::on(&[]) }.command(&machine), false)
                .finish(),
        );
        for text in texts {
            assert!(!text.contains("no GPU is in use"), "{text}");
            assert_says(text, &says);
        }
    });
}

#[test]
fn an_old_driver_is_measured_and_its_other_processes_are_seen() {
    let machine =
        Machine::new(1).with_old_nvml().with(0, "COUNTER_ERROR", 13.0).with(0, "STRANGERS", 2.0);
    assert_says(Plan::on(&[0]).train(&machine), &["another process"]);
    assert_close(draw(&rows(&machine, "windows")[0]), 240.0, 0.05);
}

#[test]
fn a_cap_from_outside_is_the_limit_found_and_the_requested_limit_is_put_back() {
    let machine = Machine::new(1).with(0, "CAP", 180.0);
    assert_eq!(Plan { epochs: 3, ..Plan::on(&[0]) }.train(&machine), "");
    let run = &rows(&machine, "runs")[0];
    assert_eq!((run.number("top_power_w"), machine.get(0, "LIMIT")), (180.0, 260.0));
    let limits: Vec<f64> = machine.calls("set").iter().map(|call| call.1).collect();
    assert!(limits.len() > 2 && limits.iter().all(|&limit| limit < 180.0 || limit == 260.0));
}

#[test]
fn a_cap_that_comes_in_the_middle_of_a_run_marks_the_windows_under_it() {
    let machine = Machine::new(1);
    let training = Plan::pausing().start(&machine);
    machine.set(0, "CAP", 90.0);
    training.finish();
    assert!(column(&rows(&machine, "windows"), "disturbance").contains(&"throttled".to_owned()));
}
