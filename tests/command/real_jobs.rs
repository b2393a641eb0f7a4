//! Scripts that fail, are cut off, or leave things behind.

use super::common::site::{Runs, Site};
use super::common::{assert_says, column};

const JOB: &str = "--target 1 --batch-size 32 --power-control off";

#[test]
fn memory_that_runs_out_is_known_however_the_error_is_caught() {
    let source = "
import contextlib, leanburn, sys
def train():
    run = leanburn.connect()
    for epoch in run.epochs():
        for step in epoch.batches(range(20)):
            if run.batch_size > 16 and step == 19: raise RuntimeError('HIP out of memory')
        epoch.report(1)
";
    let in_place = "
run = leanburn.connect()
try:
    for epoch in run.epochs():
        for _ in epoch.batches(range(20)):
            if run.batch_size > 16: raise RuntimeError('CUDA out of memory')
        epoch.report(1)
except RuntimeError: sys.exit(3)";
    for caller in ["with contextlib.suppress(RuntimeError): train()", in_place] {
        let site = Site::new();
        site.python(JOB, &format!("{source}{caller}")).ok();
        assert_eq!(column(&site.table("runs"), "outcome"), ["out_of_memory", "reached"]);
    }
}

#[test]
fn a_script_that_recovers_from_running_out_of_memory_trains_on() {
    let site = Site::new();
    let source = "
import leanburn, sys
for epoch in leanburn.connect().epochs():
    try:
        for _ in epoch.batches(range(20)):
            if epoch.number == 1: raise RuntimeError('CUDA out of memory')
    except RuntimeError: pass
    assert sys.gettrace() is None
    epoch.report(epoch.number / 2)";
    site.python(JOB, source).ok();
    assert_eq!(column(&site.table("runs"), "outcome"), ["reached"]);
}

#[test]
fn what_a_good_run_leaves_lives_on_and_what_a_failed_one_leaves_is_ended() {
    let site = Site::new();
    let source = "
import leanburn, subprocess, sys
run = leanburn.connect()
def is_alive(number):
    try: return bool(open(f'/proc/{open(f\"pid-{number}\").read()}/environ').read())
    except OSError: return False
print([is_alive(number) for number in range(1, run.number)])
if run.number < 3:
    upload = ['sh', '-c', 'while [ -e pid-1 ]; do sleep 0.1; done']
    with open(f'pid-{run.number}', 'w') as file:
        file.write(str(subprocess.Popen(upload, start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid))
for epoch in run.epochs():
    list(epoch.batches(range(6400 // run.batch_size)))
    assert run.number != 2
    epoch.report(1)";
    let ran = site.python(&format!("{JOB} --recurrences 2"), source).ok();
    assert_eq!(ran.output, "[]\n[True]\n[True, False]\n");
    assert_says(ran.errors, &["left processes behind"]);
}

#[test]
fn sizes_that_the_ranks_cannot_share_are_not_offered() {
    let site = Site::new();
    let source = "
import leanburn, os
os.environ['WORLD_SIZE'] = '3'
run = leanburn.connect()
for epoch in run.epochs():
    list(epoch.batches(range(2400 // run.local_batch_size)))
    epoch.report(epoch.number / 4)";
    site.python("--target 1 --batch-size 12 --batch-sizes 12,32,48,64 --recurrences 5", source)
        .ok();
    assert_eq!(column(&site.table("runs"), "outcome"), ["reached"; 5]);
}

#[test]
fn a_run_that_its_script_resumed_is_not_taken_for_a_quick_one() {
    let site = Site::new();
    let source = "
import leanburn, os
run = leanburn.connect()
for epoch in run.epochs():
    list(epoch.batches(range(6400 // run.batch_size)))
    epoch.report((epoch.number + 14 * (run.number == 2)) / 16)
    if (run.number, epoch.number) == (1, 14): os._exit(143)";
    site.python(JOB, source);
    site.python(&format!("{JOB} --recurrences 4"), source).ok();
    let runs = site.table("runs");
    assert_eq!(column(&runs, "outcome")[1..], ["reached"; 4]);
    assert_eq!(column(&runs, "warnings")[1..3], ["resumed_by_script", ""]);
}

#[test]
fn probes_are_short_launches_that_are_cut_off() {
    let site = Site::new();
    let output = site.toy(&format!("{JOB} --probes --recurrences 3")).ok().output;
    let runs = site.table("runs");
    let probes = Vec::from_iter(runs.iter().filter(|run| run.text("kind") == "probe"));
    assert!(probes.len() >= 2 && runs.len() == probes.len() + 3, "{runs:?}");
    for probe in probes {
        assert!(
            probe.text("outcome") == "completed"
                && probe.number("time_s") < probe.number("epoch_time_s")
        );
        assert!(!output.contains(&format!("{} 1\n", probe.text("run"))));
    }
}

#[test]
fn under_a_budget_the_script_is_told_which_model_to_keep() {
    let site = Site::new();
    let source = "
import leanburn
run = leanburn.connect()
for epoch in run.epochs():
    list(epoch.batches(range(9)))
    epoch.report([0.5, 0.4, 0.6][run.number - 1])
print(run.keep_model)";
    let ran = site.python(&format!("{JOB} --max-epochs 2 --budget 3runs"), source);
    assert_eq!((ran.code, ran.output.as_str()), (3, "True\nFalse\nTrue\n"));
}

#[test]
fn the_report_of_a_fixed_schedule_has_quality_beside_cost_and_survives_as_csv() {
    let site = Site::new();
    site.toy("--tolerance 0.5 --batch-size 32 --max-epochs 3 --recurrences 8").ok();
    let report = site.leanburn("report").ok().output;
    assert_says(
        &report,
        &[
            "on a fixed schedule",
            "Quality: the final metric is 1 at batch size 128",
            "The tolerance is 0.5",
        ],
    );
    assert_says(
        site.leanburn("history").ok().output,
        &["final metric", "Next, by the leanburn policy"],
    );
    std::fs::remove_file(site.path("results/history.db")).unwrap();
    assert_eq!(site.leanburn("report").ok().output, report);
}
