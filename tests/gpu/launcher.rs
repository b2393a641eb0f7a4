use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};

use super::common::site::{Runs, TOY, children_of, signal, wait_for};
use super::common::{assert_says, column, table};
use super::stand_ins::Machine;
use super::{for_each, leanburn, run};

const TUNE: [&str; 5] = ["run", "--job=job", "--batch-size=64", "--eta=1", "--max-epochs=1"];
/// As much of torch as the module looks at, with memory on one GPU.
const FAKE_TORCH: &str = "import sys, types; sys.modules['torch'] = types.SimpleNamespace(cuda=types.SimpleNamespace(
    is_initialized=lambda: True, device_count=lambda: 1, memory_reserved=lambda _: 1, synchronize=lambda _: None))";

#[test]
fn the_limit_is_back_when_the_script_is_killed() {
    let machine = Machine::new(2).with(1, "STRANGERS", 1.0);
    let script = format!("echo $$ > script.pid; exec python3 {TOY}");
    let mut command = leanburn(&machine, &TUNE);
    let mut launcher = command
        .args(["--gpu=GPU-b0b1", "--", "sh", "-c", &script])
        .env("STEP_SECONDS", "0.05")
        .spawn()
        .unwrap();
    wait_for(|| machine.get(1, "LIMIT") < 260.0);
    signal(
        std::fs::read_to_string(machine.path("script.pid")).unwrap().trim().parse().unwrap(),
        libc::SIGKILL,
    );
    assert_eq!(
        (launcher.wait().unwrap().signal(), machine.get(1, "LIMIT")),
        (Some(libc::SIGKILL), 260.0)
    );
    assert!(
        machine.calls("set").iter().all(|call| call.0 == 1) && machine.calls("context").is_empty()
    );
    assert_eq!(table(machine.path("results"), "runs")[0].text("outcome"), "failed");
}

#[test]
fn only_gpus_that_the_script_is_known_to_use_are_changed() {
    for (gpus, prelude, is_changed) in
        [(1, FAKE_TORCH, true), (1, "", false), (2, FAKE_TORCH, false)]
    {
        let machine = Machine::new(gpus);
        let source = format!("{prelude}\nexec(open({TOY:?}).read())");
        let (code, text) = run(leanburn(&machine, &TUNE)
            .args(["--", "python3", "-c", &source])
            .env("STEP_SECONDS", "0.02"));
        assert_eq!(
            (code, !machine.calls("set").is_empty(), !text.contains("not known to use")),
            (Some(0), is_changed, is_changed),
            "{text}"
        );
        assert_eq!(table(machine.path("results"), "runs")[0].text("energy_source"), "counter");
    }
}

#[test]
fn a_slurm_task_measures_only_the_gpus_that_it_was_given() {
    let machine = Machine::new(3);
    for given in [Some("2,0"), None] {
        let mut command = leanburn(&machine, &["run", "--job=job", "--", "sleep", "0.3"]);
        run(command
            .env("SLURM_JOB_ID", "7")
            .envs(given.map(|given| ("CUDA_VISIBLE_DEVICES", given))));
    }
    let runs = table(machine.path("results"), "runs");
    assert!(
        runs[0].text("hardware").ends_with("x2")
            && runs[0].number("energy_j") > 0.0
            && machine.calls("set").is_empty()
    );
    assert_eq!(runs[1].text("energy_j"), "");
}

#[test]
fn the_report_tells_of_a_missing_permission() {
    let machine = Machine::new(1).with(0, "SET_ERROR", 4.0);
    run(leanburn(&machine, &TUNE)
        .args(["--gpu=0", "--", "python3", TOY])
        .env("STEP_SECONDS", "0.02"));
    assert_says(
        run(&mut leanburn(&machine, &["report"])).1,
        &["No permission to set the power limit", "Run as root"],
    );
}

/// Python with the package and the command, as after `pip install`.
fn python(machine: &Machine, source: &str) -> Command {
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_leanburn")).parent().unwrap().display();
    let mut command = machine.command("python3");
    command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    command.env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/python"));
    command.args(["-B", "-c", source]);
    command
}

const UNTIL_TOLD: &str = "
import itertools, leanburn, os, time
with leanburn.tune('job', gpu=0, eta=1) as run:
    for _ in run.batches(itertools.count()):
        time.sleep(0.02)
        if os.path.exists('stop'): break";

#[test]
fn the_limit_is_back_when_a_script_with_no_launcher_is_killed() {
    let machine = Machine::new(1);
    let mut script = python(&machine, UNTIL_TOLD).spawn().unwrap();
    wait_for(|| machine.get(0, "LIMIT") < 260.0);
    script.kill().and_then(|()| script.wait()).unwrap();
    wait_for(|| {
        machine.path("results/job/runs.csv").metadata().is_ok()
            && table(machine.path("results"), "runs").len() == 1
    });
    assert_eq!(machine.get(0, "LIMIT"), 260.0);
}

#[test]
fn the_limit_is_back_at_the_scripts_end_when_the_command_is_killed() {
    for_each([false, true], |is_launched| {
        let machine = Machine::new(1);
        let mut launcher =
            leanburn(&machine, &["run", "--gpu=0", "--eta=1", "--", "python3", "-c", UNTIL_TOLD]);
        let mut alone = python(&machine, UNTIL_TOLD);
        let process = if is_launched { &mut launcher } else { &mut alone }
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        wait_for(|| machine.get(0, "LIMIT") < 260.0);
        let id = process.id().cast_signed();
        signal(if is_launched { id } else { children_of(id)[0] }, libc::SIGKILL);
        std::fs::write(machine.path("stop"), "").unwrap();
        let errors = String::from_utf8(process.wait_with_output().unwrap().stderr).unwrap();
        assert_eq!(machine.get(0, "LIMIT"), 260.0);
        assert_says(errors, &["has gone"]);
    });
}

#[test]
fn a_driver_that_never_answers_again_holds_up_no_step() {
    let source = "
import leanburn, time
with leanburn.tune('job', gpu=0, eta=1, max_epochs=40) as run:
    print(sum(time.sleep(0.02) or 1 for epoch in run.epochs() for _ in epoch.batches(range(12))))";
    for_each([true, false], |is_from_the_start| {
        let machine = Machine::new(1).with(0, "HANGS", f64::from(is_from_the_start));
        let script =
            python(&machine, source).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        wait_for(|| is_from_the_start || machine.get(0, "LIMIT") < 260.0);
        machine.set(0, "HANGS", 1.0);
        let ran = script.ok();
        assert!(ran.output == "480\n" && !ran.errors.contains("unrecorded"), "{ran:?}");
        assert_says(
            ran.errors,
            &[if is_from_the_start { "NVML did not start" } else { "stopped answering" }],
        );
        machine.set(0, "HANGS", 0.0);
        run(&mut leanburn(&machine, &["restore"]));
        assert_eq!(machine.get(0, "LIMIT"), 260.0);
    });
}

#[test]
fn what_a_good_run_leaves_on_its_gpu_is_ended_before_the_next() {
    let machine = Machine::new(1);
    let line = "if [ -e processes-0 ]; then cat /proc/$(cat processes-0)/cmdline; \
                else sleep 60 >/dev/null 2>&1 & echo $! > processes-0; fi; true";
    let (_, text) = run(&mut leanburn(
        &machine,
        &["run", "--gpu=0", "--recurrences=2", "--", "sh", "-c", line],
    ));
    assert!(text.contains("left processes behind") && !text.contains("sleep"), "{text}");
}

#[test]
fn runs_beside_a_neighbour_are_no_baseline_for_a_saving() {
    // An epoch costs the same at every size.
    let source = "
import leanburn, time
run = leanburn.connect()
for epoch in run.epochs():
    for _ in epoch.batches(range(1280 // run.batch_size)): time.sleep(run.batch_size / 1280)
    epoch.report(0.9)";
    let machine = Machine::new(1).with(0, "STRANGERS", 2.0).with(0, "DEMAND", 250.0);
    let flags = "run --job=job --gpu=0 --power-control=off --tolerance=0.1 --max-epochs=3 --eta=1 --batch-size=32";
    let train = |more: &[&str]| {
        run(leanburn(&machine, &Vec::from_iter(flags.split(' ')))
            .args(more)
            .args(["--", "python3", "-c", source]))
    };
    assert_says(
        train(&["--recurrences=2", "--batch-sizes=32"]).1,
        &["another process is using the GPU"],
    );
    machine.set(0, "STRANGERS", 0.0);
    machine.set(0, "DEMAND", 120.0);
    machine.set(0, "COUNTER_START", -1.0);
    train(&["--recurrences=2", "--batch-sizes=32,64"]);
    let runs = table(machine.path("results"), "runs");
    assert_eq!(column(&runs, "warnings"), ["shared", "shared", "", ""]);
    assert!(
        runs[2].whole("batch_size") != 32
            && runs[2].number("energy_j") < 0.6 * runs[1].number("energy_j")
    );
    let report = run(&mut leanburn(&machine, &["report", "--format=json"])).1;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    for change in ["net_energy_change", "model_energy_change"] {
        assert!(report[0][change]["high"].as_f64().is_none_or(|high| high >= 0.0), "{report}");
    }
}

#[test]
fn a_measured_limit_is_advised_without_permission_and_carbon_reaches_a_model_card() {
    let machine = Machine::new(1);
    let train = || {
        run(leanburn(&machine, &TUNE)
            .args(["--gpu=0", "--", "python3", TOY])
            .env("STEP_SECONDS", "0.05"))
        .1
    };
    train();
    const NO_PERMISSION: f64 = 4.0;
    machine.set(0, "SET_ERROR", NO_PERMISSION);
    assert_says(train(), &["Advice: A limit of", "nvidia-smi -pl"]);

    let card = run(&mut leanburn(
        &machine,
        &["report", "--format=model-card", "--carbon-intensity=360", "--pue=2"],
    ))
    .1;
    let last = table(machine.path("results"), "runs").remove(1);
    let joules: f64 = ["energy_j", "wrap_up_energy_j"]
        .map(|name| last.text(name).parse::<f64>().unwrap())
        .iter()
        .sum();
    let grams: f64 = card
        .split("  emissions: ")
        .nth(1)
        .and_then(|rest| rest.lines().next()?.parse().ok())
        .expect(&card);
    assert!((grams / (joules * 2e-4) - 1.0).abs() < 1e-3, "{card}");
    assert_says(
        card,
        &["co2_eq_emissions:", "hardware_used: \"", "without the rest of the machine"],
    );
    let measured = run(&mut leanburn(
        &machine,
        &["measure", "--format=json", "--carbon-intensity=360", "--", "sleep", "0.3"],
    ))
    .1;
    let json: serde_json::Value = serde_json::from_str(&measured).unwrap();
    assert!(
        (json["emissions_g"].as_f64().unwrap() / json["energy_j"].as_f64().unwrap() - 1e-4).abs()
            < 1e-9
    );
}

#[test]
fn the_limit_is_back_while_the_job_is_suspended() {
    for_each(["Ctrl-Z", "the script alone"], |who| {
        let machine = Machine::new(1);
        let script = format!("echo $$ > script.pid; exec python3 {TOY}");
        let mut command = leanburn(&machine, &TUNE);
        command.args(["--gpu=0", "--", "sh", "-c", &script]).env("STEP_SECONDS", "0.05");
        let mut launcher = command.process_group(0).spawn().unwrap();
        wait_for(|| machine.get(0, "LIMIT") < 260.0);
        let script = std::fs::read_to_string(machine.path("script.pid")).unwrap();
        let (id, stop) = match who {
            "Ctrl-Z" => (-launcher.id().cast_signed(), libc::SIGTSTP),
            _ => (script.trim().parse().unwrap(), libc::SIGSTOP),
        };
        signal(id, stop);
        std::thread::sleep(std::time::Duration::from_secs(1));
        wait_for(|| machine.get(0, "LIMIT") == 260.0);
        signal(id, libc::SIGCONT);
        wait_for(|| machine.get(0, "LIMIT") < 260.0);
        signal(launcher.id().cast_signed(), libc::SIGTERM);
        launcher.wait().unwrap();
        assert_eq!(machine.get(0, "LIMIT"), 260.0, "{who}");
    });
}

#[test]
fn a_script_is_charged_only_for_the_gpus_that_it_uses() {
    // In a container the script is listed under another id, and so only empty cards are surely not its own.
    for_each([("os.getpid()", 1.0), ("1", 0.0)], |(id, strangers)| {
        let machine = Machine::new(4).with(2, "DEMAND", 100.0).with(0, "STRANGERS", strangers);
        let source = format!(
            "import os; print({id}, file=open('processes-2', 'w'), flush=True)\nexec(open({TOY:?}).read())"
        );
        let mut command = leanburn(&machine, &TUNE);
        let (code, text) =
            run(command.args(["--", "python3", "-c", &source]).env("STEP_SECONDS", "0.01"));
        let runs = table(machine.path("results"), "runs");
        assert_eq!(
            (code, runs[0].text("gpus"), runs[0].number("top_power_w")),
            (Some(0), "1", 260.0),
            "{text}"
        );
        assert!(
            (super::draw(&runs[0]) - 100.0).abs() < 5.0 && !text.contains("another process"),
            "{text}"
        );
        let card = run(&mut leanburn(
            &machine,
            &["report", "--format=model-card", "--carbon-intensity=400"],
        ));
        assert_says(card.1, &["\"1 of Stand-in"]);
    });
}
