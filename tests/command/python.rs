//! The Python package with no launcher, loops by steps, and the trainers' callbacks.

use std::path::Path;
use std::process::Command;

use super::common::site::{Ran, Runs, Site};
use super::common::{assert_says, column, free_port};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// As after `pip install`: the package can be imported, and the command is on the path.
pub fn installed(site: &Site, python: &str) -> Command {
    let folder = Path::new(env!("CARGO_BIN_EXE_leanburn")).parent().unwrap().display();
    let mut command = site.program(python);
    command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    command.env("PYTHONPATH", format!("{ROOT}/python")).env("PYTHONDONTWRITEBYTECODE", "1");
    command
        .env("CUDA_VISIBLE_DEVICES", "")
        .env("GLOO_SOCKET_IFNAME", "lo")
        .env("OMP_NUM_THREADS", "1");
    command.env("MASTER_ADDR", "127.0.0.1").env("MASTER_PORT", free_port().to_string());
    command.env("HF_HUB_OFFLINE", "1");
    command
}

pub fn plain(site: &Site, source: &str) -> Ran {
    installed(site, "python3")
        .args(["-S", "-c", &format!("import itertools, leanburn, os\n{source}")])
        .ran()
}

#[test]
fn tune_trains_by_steps_on_an_endless_stream_and_logs_beside_its_own_figures() {
    let site = Site::new();
    let ran = plain(
        &site,
        "
with leanburn.tune('job', gpu='sim', batch_size=128, eta=1, max_steps=2500) as run:
    for step in run.batches(itertools.count(1)):
        if step % 1000 == 0:
            run.log('=loss', 1 / step)
            run.report(step)
    run.report(step)
print(step, run.outcome, run.usage().power_w < 250)",
    )
    .ok();
    assert_eq!(ran.output, "2500 completed True\n");
    assert_says(ran.errors, &["completed after 2500 steps", "net change"]);
    assert_eq!(column(&site.table("epochs"), "steps"), ["1000", "1000", "500"]);
    assert!(site.table("runs")[0].number("power_limit_w") < 250.0);
    let logs = site.table("logs");
    assert_eq!(
        [column(&logs, "step"), column(&logs, "name")],
        [["1000", "2000"], ["'=loss", "'=loss"]]
    );
}

#[test]
fn train_calls_its_function_again_until_there_is_a_model() {
    let site = Site::new();
    let source = "
def fit(run):
    for step in run.batches(itertools.count(1)):
        if run.batch_size > 128: raise RuntimeError('CUDA out of memory')
        if step * run.batch_size % 6400 == 0: run.report(step / 400 if run.batch_size == 64 else 0)
    return run.batch_size
print([leanburn.train('job', fit, gpu='sim', target=1, batch_size=64, max_steps=2000) for _ in range(4)])";
    let output = plain(&site, source).ok().output;
    let outcomes = column(&site.table("runs"), "outcome");
    assert_eq!(outcomes.iter().filter(|outcome| *outcome == "reached").count(), 4);
    assert!(outcomes.len() > 4 && output == "[64, 64, 64, 64]\n", "{outcomes:?} {output}");

    let unreachable = "leanburn.train('job', lambda run: [e.report(0) for e in run.epochs()], gpu='none', target=2, batch_size=8, batch_sizes=[8], max_epochs=1)";
    assert_says(
        plain(&site, unreachable).errors,
        &["Error: no run reached a metric of at least 2"],
    );
}

#[test]
fn a_bad_keyword_is_an_error_that_names_it() {
    let source = "try:\n with leanburn.tune('job', eta=7): pass\nexcept leanburn.Error as error: print(error)";
    assert_says(plain(&Site::new(), source).ok().output, &["eta is 7"]);
}

#[test]
fn a_second_training_in_one_process_is_a_second_run() {
    let by_epochs = "import leanburn\nfor _ in 1, 2: print(sum(1 for e in leanburn.connect().epochs() for _ in e.batches(iter(range(9)))))";
    let by_tune = "import leanburn\nfor _ in 1, 2:\n with leanburn.tune('other') as run: print(len(list(run.batches(range(18)))))";
    for source in [by_epochs, by_tune] {
        let site = Site::new();
        assert_eq!(site.python("--max-epochs 2", source).ok().output, "18\n18\n");
        assert_eq!(column(&site.table("runs"), "recurrence"), ["1", "2"]);
    }
}

#[test]
fn the_default_maximum_of_epochs_is_told_of_and_does_not_bound_steps() {
    let site = Site::new();
    let ran =
        site.python("", "import leanburn\nfor epoch in leanburn.connect().epochs(): pass").ok();
    assert_says(ran.errors, &["after 100 epochs", "--max-epochs"]);
    let source = "import leanburn\nrun = leanburn.connect()\nfor step in run.batches(range(150)): run.report(step)\nprint(step)";
    let ran = site.python("", source).ok();
    assert_eq!(ran.output, "149\n");
    assert_says(ran.errors, &["reported every step or two"]);
}

#[test]
fn a_run_that_a_scheduler_ended_is_resumed() {
    let site = Site::new();
    let source = "
import itertools, leanburn, os
run = leanburn.connect()
print(run.number, first := run.steps_done, flush=True)
for step in run.batches(itertools.count(first + 1)):
    if step % 100 == 0: run.report(step)
    assert (run.steps_done, run.epochs_done) == (step // 100 * 100, step // 100)
    if step == 250 and not first: os._exit(143)";
    let launch = || site.python("--max-steps 400 --resume", source).output;
    assert_eq!([launch(), launch()], ["1 0\n", "1 200\n"]);
    let runs = site.table("runs");
    assert_eq!([column(&runs, "outcome"), column(&runs, "steps")], [["completed"], ["400"]]);
}

#[test]
fn ranks_that_a_connected_parent_starts_train_and_stop_together() {
    let site = Site::new();
    site.write("train.py", "
import itertools, leanburn, multiprocessing, os, sys
leanburn.connect()
def work(rank):
    os.environ.update(RANK=str(rank), WORLD_SIZE='2')
    run = leanburn.connect()
    for step in run.batches(itertools.count(1)):
        if step % 10 == 0: run.report(step)
    os.write(1, f'{run.local_batch_size} {step}\\n'.encode())
if __name__ == '__main__':
    ranks = [multiprocessing.get_context(sys.argv[1]).Process(target=work, args=(rank,)) for rank in (0, 1)]
    [rank.start() for rank in ranks], [rank.join() for rank in ranks]");
    for method in ["fork", "spawn"] {
        let mut command = site.launcher("--target 30 --batch-size 8 --policy fixed");
        assert_eq!(command.args(["python3", "train.py", method]).ok().output, "4 30\n4 30\n");
    }
}

#[test]
fn it_waits_for_jax_and_survives_an_allocator_with_no_statistics() {
    let source = "
import sys, types
waits = []
array = types.SimpleNamespace(block_until_ready=lambda: waits.append('jax'))
sys.modules['jax'] = types.SimpleNamespace(live_arrays=lambda: [array])
def no_statistics(_): raise RuntimeError('CUDAPluggableAllocator does not yet support getDeviceStats')
sys.modules['torch'] = types.SimpleNamespace(cuda=types.SimpleNamespace(is_initialized=lambda: True,
    device_count=lambda: 2, current_device=lambda: 1, memory_reserved=no_statistics, synchronize=waits.append))
with leanburn.tune('job', gpu='none') as run: list(run.batches(range(9)))
print(waits[:2])";
    assert_eq!(plain(&Site::new(), source).ok().output, "[1, 'jax']\n");
}

#[test]
fn a_missed_target_is_an_error_only_without_a_budget() {
    let source = |call: &str| {
        format!(
            "
import leanburn
flags = dict(gpu='sim', batch_size=8, max_epochs=2, target=0.9)
def train(run):
    for epoch in run.epochs():
        list(epoch.batches(range(9)))
        epoch.report(0.5)
    return 'closest'
{call}"
        )
    };
    let kept = plain(
        &Site::new(),
        &source("print(leanburn.train('job', train, budget='2runs', **flags))"),
    );
    assert_eq!(kept.output, "closest\n");
    assert!(
        !kept.errors.contains("error") && !kept.errors.contains("One model"),
        "{}",
        kept.errors
    );
    let missed =
        plain(&Site::new(), &source("with leanburn.tune('job', **flags) as run: train(run)"));
    assert_says(missed.errors, &["within its maximum of epochs"]);
}

#[test]
fn a_loss_that_is_taken_for_an_accuracy_is_told_of() {
    let site = Site::new();
    let source = "
import leanburn
with leanburn.tune('job', gpu='sim', batch_size=8, target=0.1) as run:
    for epoch in run.epochs():
        list(epoch.batches(range(9)))
        epoch.report(1 / epoch.number)";
    assert_says(plain(&site, source).errors, &["over twice the target", "--lower-is-better"]);
    assert_says(site.leanburn("report").ok().output, &["seems to run the wrong way"]);
}
