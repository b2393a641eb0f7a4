use super::common::{assert_says, column};
use super::trainer::{Plan, Training, rows};
use super::*;

fn limits_set(machine: &Machine) -> Vec<f64> {
    machine.calls("set").into_iter().map(|call| call.1).collect()
}

#[test]
fn the_search_ends_at_a_lower_limit_within_the_range_and_leaves_persistence_alone() {
    let machine = Machine::new(1);
    assert_eq!(Plan { epochs: 6, ..Plan::on(&[0]) }.train(&machine), "");
    assert!(rows(&machine, "runs")[0].number("power_limit_w") < 260.0);
    assert!(limits_set(&machine).iter().all(|limit| (100.0..=260.0).contains(limit)));
    assert_eq!((machine.get(0, "LIMIT"), machine.calls("persistence")), (260.0, vec![]));
}

#[test]
fn the_limit_never_goes_above_the_one_found_whatever_is_stored() {
    let machine = Machine::new(1);
    Plan::on(&[0]).train(&machine);
    let earlier = limits_set(&machine).len();
    machine.set(0, "LIMIT", 130.0);
    Plan::on(&[0]).train(&machine);
    let later = &limits_set(&machine)[earlier..];
    assert!(
        !later.is_empty() && later.iter().all(|limit| (100.0..=130.0).contains(limit)),
        "{later:?}"
    );
    assert_eq!(machine.get(0, "LIMIT"), 130.0);
}

#[test]
fn the_environment_turns_control_off_and_a_mistyped_value_is_refused() {
    let machine = Machine::new(1);
    let start = |value| {
        let mut command = Plan::on(&[0]).command(&machine);
        command.env("LEANBURN_POWER_CONTROL", value);
        Training::start(command, false)
    };
    assert_eq!(start("off").finish(), "");
    assert_says(start("of").end("").1, &["LEANBURN_POWER_CONTROL", "tune, observe, off"]);
    assert!(limits_set(&machine).is_empty() && !machine.path("state").exists());
    assert!(rows(&machine, "runs")[0].number("energy_j") > 0.0);
}

#[test]
fn a_limit_that_is_refused_or_ignored_warns_once_and_measuring_goes_on() {
    let cases = [
        ("SET_ERROR", 4.0, "Run as root"),
        ("SET_ERROR", 3.0, "does not support"),
        ("IGNORES", 1.0, "ignores it"),
        ("ENFORCED", 260.0, "ignores it"),
        ("IGNORES", 2.0, "draws as before"),
    ];
    for_each(cases, |(field, value, says)| {
        let machine = Machine::new(1).with(0, field, value);
        let plan = Plan { has_target: true, epochs: 2, ..Plan::on(&[0]) };
        let warnings = plan.train(&machine);
        assert_says(&warnings, &[says]);
        assert_eq!((warnings.lines().count(), machine.get(0, "LIMIT")), (1, 260.0));

        plan.train(&machine);
        let runs = rows(&machine, "runs");
        assert_eq!(column(&runs, "batch_size")[..2], ["32", "16"], "the batch size is still tuned");
        assert!(runs[0].number("energy_j") > 0.0 && runs[0].number("power_limit_w") == 260.0);
    });
}

#[test]
fn of_two_jobs_on_one_gpu_only_the_first_controls_the_limit() {
    let machine = Machine::new(1);
    let first = Plan::pausing().start(&machine);
    let so_far = limits_set(&machine);
    assert_says(Plan::on(&[0]).train(&machine), &["another leanburn job"]);
    assert_says(run(&mut leanburn(&machine, &["restore"])).1, &["a running job controls"]);
    assert_eq!(limits_set(&machine), so_far);
    let second = &rows(&machine, "runs")[0];
    assert_eq!((second.text("power_limit_w"), second.number("top_power_w")), ("", 260.0));
    first.finish();
    assert_eq!(machine.get(0, "LIMIT"), 260.0);
}

#[test]
fn a_limit_that_someone_sets_mid_run_stands() {
    for order in ["go on", "error"] {
        let machine = Machine::new(1);
        let training = Plan::pausing().start(&machine);
        machine.set(0, "LIMIT", 123.0);
        training.end(order);
        assert_eq!(machine.get(0, "LIMIT"), 123.0);
        if order == "go on" {
            assert_eq!(rows(&machine, "runs")[0].text("power_limit_w"), "");
        }
    }
}

#[test]
fn a_lost_gpu_ends_the_measuring_and_the_run_teaches_nothing() {
    let machine = Machine::new(1);
    let plan = Plan { has_target: true, ..Plan::pausing() };
    let training = plan.start(&machine);
    machine.set(0, "LOST", 1.0);
    assert_says(training.finish(), &["stopped answering", "leanburn restore"]);
    machine.set(0, "LOST", 0.0);
    plan.start(&machine).finish();
    let runs = rows(&machine, "runs");
    assert_eq!(
        [runs[0].text("outcome"), runs[0].text("energy_j"), runs[0].text("cost")],
        ["reached", "", ""]
    );
    assert_eq!(column(&runs, "batch_size"), ["32", "32"]);
    assert_eq!(machine.get(0, "LIMIT"), 260.0);
}
