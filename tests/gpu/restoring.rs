use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use super::common::{assert_says, column};
use super::trainer::{Handler, Plan, Training, rows};
use super::*;

/// Below the card's highest, so that restoring to that would show.
const FOUND: f64 = 250.0;

fn lowered(plan: &Plan) -> (Machine, Training) {
    let machine = Machine::new(1).with(0, "LIMIT", FOUND);
    let training = plan.start(&machine);
    assert!(machine.get(0, "LIMIT") < FOUND);
    (machine, training)
}

fn killed() -> Machine {
    let (machine, mut training) = lowered(&Plan::pausing());
    training.child.kill().unwrap();
    training.end("");
    assert!(machine.get(0, "LIMIT") < FOUND);
    machine
}

fn record(machine: &Machine) -> PathBuf {
    machine.path("state/GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf.json")
}

#[test]
fn the_limit_returns_after_every_end_that_the_program_makes() {
    for (order, code) in [
        ("go on", Some(0)),
        ("error", Some(101)),
        ("panic", Some(101)),
        ("exit", Some(7)),
        ("abort", None),
    ] {
        let (machine, training) = lowered(&Plan::pausing());
        assert_eq!(
            (training.end(order).0.code(), machine.get(0, "LIMIT")),
            (code, FOUND),
            "{order}"
        );
        assert!(!record(&machine).exists());
    }
}

#[test]
fn the_limit_returns_at_a_signal_which_still_ends_the_program() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let (machine, training) = lowered(&Plan { epochs: 100, ..Plan::pausing() });
        send(signal, &training.child);
        assert_eq!(
            (training.end("go on").0.signal(), machine.get(0, "LIMIT")),
            (Some(signal), FOUND)
        );
    }
}

#[test]
fn the_programs_own_signal_handling_is_kept() {
    let cases = [
        (Handler::BeforeTuner, 0),
        (Handler::AfterTuner, 0),
        (Handler::Ignores, 0),
        (Handler::ExitsAtOnce, 42),
    ];
    for (handler, code) in cases {
        let (machine, training) =
            lowered(&Plan { handler: Some(handler), epochs: 3, ..Plan::pausing() });
        send(libc::SIGTERM, &training.child);
        // The signal lands on a thread of its own choosing, in its own time.
        let is_due = |_: &u32| handler != Handler::Ignores && machine.get(0, "LIMIT") != FOUND;
        (0..3000)
            .take_while(is_due)
            .for_each(|_| std::thread::sleep(std::time::Duration::from_millis(10)));
        assert_eq!(
            (training.end("go on").0.code(), machine.get(0, "LIMIT")),
            (Some(code), FOUND),
            "{handler:?}"
        );
        if code == 0 && handler != Handler::Ignores {
            let windows = rows(&machine, "windows");
            let is_tuned = |window: &common::Row| {
                window.whole("epoch") > 1 && window.number("power_limit_w") < FOUND
            };
            assert!(
                !windows.iter().any(is_tuned),
                "a program that is tidying up keeps the limit found"
            );
            assert_eq!(rows(&machine, "epochs")[2].number("power_limit_w"), FOUND);
        }
    }
}

#[test]
fn after_a_kill_restore_puts_the_limit_back() {
    let machine = killed();
    assert_says(
        run(&mut leanburn(&machine, &["doctor"])).1,
        &["lowered it from 250 W", "leanburn restore"],
    );
    let (code, text) = run(leanburn(&machine, &["restore"]).env("LEANBURN_POWER_CONTROL", "off"));
    assert!(code == Some(1) && text.contains("is off") && machine.get(0, "LIMIT") < FOUND);

    let (code, text) = run(&mut leanburn(&machine, &["restore"]));
    assert_says(text, &["to 250 W"]);
    assert_eq!((code, machine.get(0, "LIMIT")), (Some(0), FOUND));
    assert_says(run(&mut leanburn(&machine, &["restore"])).1, &["Nothing to restore"]);
}

#[test]
fn after_a_kill_the_next_start_puts_the_limit_back_and_keeps_the_finished_epoch() {
    let machine = killed();
    assert_says(Plan::on(&[0]).train(&machine), &["killed", "back at 250 W"]);
    assert_eq!(machine.get(0, "LIMIT"), FOUND);
    let runs = rows(&machine, "runs");
    assert_eq!(column(&runs, "outcome"), ["abandoned", "completed"]);
    assert_eq!((runs[0].whole("epochs"), runs[1].number("top_power_w")), (1, FOUND));
}

#[test]
fn a_limit_set_since_the_kill_stands() {
    let machine = killed();
    machine.set(0, "LIMIT", 177.0);
    assert_says(run(&mut leanburn(&machine, &["restore"])).1, &["left at 177 W"]);
    assert_eq!(machine.get(0, "LIMIT"), 177.0);
}

#[test]
fn a_restore_without_permission_keeps_the_record() {
    let machine = killed().with(0, "SET_ERROR", 4.0);
    let (code, text) = run(&mut leanburn(&machine, &["restore"]));
    assert_says(text, &["Run as root"]);
    assert!(code == Some(1) && record(&machine).exists());
}

#[test]
fn a_record_that_another_user_could_have_written_or_that_is_damaged_is_not_obeyed() {
    let machine = killed();
    let left = machine.get(0, "LIMIT");
    let refused = |says| {
        let (code, text) = run(&mut leanburn(&machine, &["restore"]));
        assert_says(text, &[says]);
        assert_eq!((code, machine.get(0, "LIMIT")), (Some(1), left));
    };
    for (path, open, closed) in [
        (machine.path("state"), 0o1777, 0o700),
        (machine.path(""), 0o777, 0o700),
        (record(&machine), 0o666, 0o600),
    ] {
        fs::set_permissions(&path, Permissions::from_mode(open)).unwrap();
        refused("another user");
        fs::set_permissions(&path, Permissions::from_mode(closed)).unwrap();
    }
    fs::write(record(&machine), "{\"format\":1,").unwrap();
    refused("damaged");
}

#[test]
fn with_nowhere_safe_for_the_record_the_limit_is_not_changed() {
    let machine = Machine::new(1);
    fs::create_dir(machine.path("state")).unwrap();
    fs::set_permissions(machine.path("state"), Permissions::from_mode(0o777)).unwrap();
    assert_says(Plan::on(&[0]).train(&machine), &["LEANBURN_STATE_DIR"]);
    assert!(machine.calls("set").is_empty());
}

#[test]
fn the_report_tells_of_a_limit_that_could_not_be_put_back() {
    let (machine, training) = lowered(&Plan::pausing());
    machine.set(0, "SET_ERROR", 4.0);
    training.end("error");
    assert_says(
        run(&mut leanburn(&machine, &["report"])).1,
        &["was not put back", "leanburn restore"],
    );
}
