use super::common::site::{TOY, signal, wait_for};
use super::common::{assert_says, table};
use super::stand_ins::Machine;
use super::{leanburn, run};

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
    assert_eq!((launcher.wait().unwrap().code(), machine.get(1, "LIMIT")), (Some(137), 260.0));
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

#[test]
fn the_limit_is_back_when_a_script_with_no_launcher_is_killed() {
    let machine = Machine::new(1);
    let source = "
import itertools, leanburn, time
with leanburn.tune('job', gpu=0, eta=1) as run:
    for _ in run.batches(itertools.count()): time.sleep(0.02)";
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_leanburn")).parent().unwrap().display();
    let mut command = machine.command("python3");
    command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    command.env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/python"));
    let mut script = command.args(["-B", "-c", source]).spawn().unwrap();
    wait_for(|| machine.get(0, "LIMIT") < 260.0);
    script.kill().and_then(|()| script.wait()).unwrap();
    wait_for(|| {
        machine.path("results/job/runs.csv").metadata().is_ok()
            && table(machine.path("results"), "runs").len() == 1
    });
    assert_eq!(machine.get(0, "LIMIT"), 260.0);
}
