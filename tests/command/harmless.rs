//! A Python training that works without leanburn works with it, and loses nothing.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use super::common::site::{Runs, Site, children_of, signal, wait_for};
use super::common::{assert_says, column};
use super::python::{installed, plain};

/// Under `tune` or the launcher. It waits in its second epoch for the file "go", and prints its steps.
const PATIENT: &str = "
import leanburn, os, signal, time
signalled, steps = [], 0
signal.signal(signal.SIGTERM, lambda *_: signalled.append(1))
with leanburn.tune('job', gpu='sim', max_epochs=4) as run:
    for epoch in run.epochs():
        for _ in epoch.batches(range(50)):
            steps += 1
            if steps == 60: open('paused', 'w').close()
            while steps == 60 and not os.path.exists('go'): time.sleep(0.01)
        epoch.report(0.5)
        if signalled: break
    print(steps)";

fn alone(site: &Site, source: &str) -> Command {
    let mut command = installed(site, "python3");
    command.args(["-S", "-c", source]);
    command
}

fn launched(site: &Site, flags: &str, source: &str) -> Command {
    let mut command = site.launcher(flags);
    command.args(["python3", "-S", "-c", source]);
    command
}

fn paused(site: &Site, mut command: Command) -> Child {
    let process = command.spawn().unwrap();
    wait_for(|| site.path("paused").exists());
    process
}

fn temporary_folders(site: &Site) -> Vec<std::path::PathBuf> {
    let entries = fs::read_dir(site.path("")).unwrap().map(|entry| entry.unwrap());
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("leanburn-"));
    ours.map(|entry| entry.path()).collect()
}

#[test]
fn what_keeps_a_run_from_starting_costs_one_warning_and_no_step() {
    let train = |flags: &str| {
        format!(
            "with leanburn.tune('job', batch_size=8, {flags}) as run: print(len(list(run.batches(range(99)))), run.batch_size)"
        )
    };
    for (prelude, flags, cause) in [
        ("", "gpu='7'", "GPU \"7\""),
        ("os.environ['PATH'] = '/nowhere'\n", "gpu='none'", "command is missing"),
        ("open('file', 'w')\n", "gpu='none', dir='file/results'", "cannot make the folder"),
        (
            "os.mkdir('results'); open('results/history.db', 'w').write('x' * 9999)\n",
            "gpu='none'",
            "is damaged",
        ),
        ("os.environ.update(RANK='0', WORLD_SIZE='2')\n", "gpu='none'", "init_process_group"),
    ] {
        let ran = plain(&Site::new(), &format!("{prelude}{}", train(flags))).ok();
        assert_eq!(
            (ran.output.as_str(), ran.errors.matches("leanburn: ").count()),
            ("99 8\n", 1),
            "{ran:?}"
        );
        assert_says(ran.errors, &["warning", cause]);
    }
}

#[test]
fn a_wrong_argument_and_the_damaged_history_of_a_goal_are_errors() {
    for (prelude, flags, cause) in [
        ("", "batch_size=0", "batch size is 0"),
        ("", "no_such_flag=1", "no-such-flag"),
        (
            "os.mkdir('results'); open('results/history.db', 'w').write('x' * 9999)\n",
            "target=1, batch_size=8",
            "is damaged",
        ),
    ] {
        let source = format!("{prelude}with leanburn.tune('job', {flags}): print('trains')");
        let ran = plain(&Site::new(), &source);
        assert_eq!((ran.code, ran.output.as_str()), (1, ""));
        assert_says(ran.errors, &["leanburn._client.errors.Error", cause]);
    }
}

#[test]
fn a_training_that_is_resumed_at_another_size_is_a_new_run() {
    let site = Site::new();
    let train = |size: usize| {
        let source = format!(
            "
with leanburn.tune('job', gpu='none', max_epochs=4, batch_size={size}, resume={size} != 16) as run:
    for epoch in run.epochs():
        list(epoch.batches(range(5)))
        epoch.report(0.5)
        if run.batch_size == 16 and epoch.number == 2: raise KeyboardInterrupt"
        );
        plain(&site, &source)
    };
    train(16);
    assert_says(train(8).ok().errors, &["run 1 cannot be resumed", "starting batch size 16"]);
    let runs = site.table("runs");
    assert_eq!(
        [column(&runs, "outcome"), column(&runs, "steps")],
        [["abandoned", "completed"], ["10", "20"]]
    );
}

#[test]
fn a_command_that_stops_answering_is_left_behind_and_its_run_is_ended() {
    std::thread::scope(|scope| {
        for is_launched in [false, true] {
            scope.spawn(move || {
                let site = Site::new();
                let start = if is_launched {
                    launched(&site, "--max-epochs 4", PATIENT)
                } else {
                    alone(&site, PATIENT)
                };
                let process = paused(&site, start);
                let id = process.id().cast_signed();
                signal(if is_launched { id } else { children_of(id)[0] }, libc::SIGSTOP);
                site.write("go", "");
                let ran = process.ok();
                assert_eq!(ran.output, "200\n");
                assert_says(ran.errors, &["has not answered for 15 s", "goes on untuned"]);
                assert_eq!(column(&site.table("runs"), "outcome"), ["abandoned"]);
            });
        }
    });
}

#[test]
fn a_script_that_has_lost_the_command_still_stops_at_its_target() {
    let source = "
import signal
def fit(run):
    for step in run.batches(itertools.count(1)):
        if step == 5: os.kill(int(open(f'/proc/self/task/{os.getpid()}/children').read()), signal.SIGKILL)
        if step % 10 == 0: run.report(1 / step)
    return step, run.outcome
print(leanburn.train('job', fit, gpu='none', batch_size=8, target=0.02, lower_is_better=True))";
    assert_eq!(plain(&Site::new(), source).ok().output, "(50, 'reached')\n");
}

#[test]
fn a_signal_to_every_process_lets_the_script_finish_and_save() {
    let site = Site::new();
    let process = paused(&site, alone(&site, PATIENT));
    let id = process.id().cast_signed();
    children_of(id).into_iter().chain([id]).for_each(|one| signal(one, libc::SIGTERM));
    site.write("go", "");
    let ran = process.ok();
    assert!(ran.output == "100\n" && !ran.errors.contains("untuned"), "{ran:?}");
    let runs = site.table("runs");
    assert_eq!([column(&runs, "outcome"), column(&runs, "steps")], [["abandoned"], ["100"]]);
}

#[test]
fn a_launched_script_gets_each_signal_once_and_keeps_its_exit_code() {
    let source = format!("{PATIENT}\ntime.sleep(0.5)\nprint(len(signalled))");
    for reaches_the_group in [true, false] {
        let site = Site::new();
        let mut command = launched(&site, "", &source);
        command.process_group(0);
        let launcher = paused(&site, command);
        let id = launcher.id().cast_signed();
        signal(if reaches_the_group { -id } else { id }, libc::SIGTERM);
        std::thread::sleep(std::time::Duration::from_secs(1));
        site.write("go", "");
        assert_eq!(launcher.ok().output, "100\n1\n");
    }
}

#[test]
fn under_the_launcher_a_script_keeps_its_own_bounds_and_sizes_and_may_nest_its_blocks() {
    let source = "
import itertools, leanburn
with leanburn.tune('job', batch_size=8, max_steps=200) as outer:
    for step, _ in enumerate(outer.batches(itertools.count()), 1):
        if step == 30:
            with leanburn.tune('inner', gpu='none', max_epochs=2) as inner: print(len(list(inner.epochs())))
    print(step, outer.batch_size)
with leanburn.tune('job', max_epochs=3) as run: print(len(list(run.epochs())))";
    let site = Site::new();
    let mut command = installed(&site, "leanburn");
    command.args(["run", "--gpu", "sim", "--", "python3", "-S", "-c", source]);
    assert_eq!(command.ok().output, "2\n200 8\n3\n");
}

#[test]
fn an_error_that_a_signals_handler_raises_is_never_swallowed() {
    let source = "
import leanburn, signal
def ring(*_): raise TimeoutError
signal.signal(signal.SIGALRM, ring)
with leanburn.tune('job', gpu='none') as run:
    for _ in range(200):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            for _ in range(100_000): run.usage()
            raise SystemExit('swallowed')
        except TimeoutError: pass
    print(len(list(run.batches(range(50)))))";
    assert_eq!(alone(&Site::new(), source).ok().output, "50\n");
}

#[test]
fn a_script_that_is_killed_at_any_moment_leaves_no_process_folder_or_model() {
    for delay in [0, 2, 5, 10, 20, 40, 80, 300] {
        let site = Site::new();
        let source =
            "import leanburn, time\nwith leanburn.tune('job', gpu='sim') as run: time.sleep(60)";
        let mut script = alone(&site, source).spawn().unwrap();
        // A wrapper around Python has children too, and a child has no arguments until it has started.
        let is_command = |id: &i32| {
            fs::read_to_string(format!("/proc/{id}/cmdline"))
                .is_ok_and(|it| it.contains("--parent="))
        };
        let mut command = None;
        wait_for(|| {
            command = children_of(script.id().cast_signed()).into_iter().find(is_command);
            command.is_some()
        });
        std::thread::sleep(std::time::Duration::from_millis(delay));
        script.kill().and_then(|()| script.wait()).unwrap();
        wait_for(|| !command.iter().any(is_command));
        let listed = site.leanburn("history").ran().output;
        assert!(
            ["running", "interrupted", "completed"].iter().all(|word| !listed.contains(word)),
            "{listed}"
        );
        assert_eq!(temporary_folders(&site).len(), 0);
    }
}

#[test]
fn a_launched_run_survives_the_cleaning_of_its_folder_and_a_killed_launcher_leaves_none() {
    let site = Site::new();
    let source = format!(
        "{PATIENT}\nimport subprocess, sys\nsubprocess.run([sys.executable, '-S', '-c', 'import leanburn'], check=True)"
    );
    let launcher = paused(&site, launched(&site, "--max-epochs 4 --recurrences 2", &source));
    let folder = temporary_folders(&site).remove(0);
    wait_for(|| fs::remove_dir_all(&folder).is_ok());
    site.write("go", "");
    assert_eq!(launcher.ok().output, "200\n200\n");
    assert_eq!(column(&site.table("runs"), "outcome"), ["completed"; 2]);

    let site = Site::new();
    let mut launcher = paused(&site, launched(&site, "--max-epochs 4", PATIENT));
    launcher.kill().and_then(|()| launcher.wait()).unwrap();
    site.write("go", "");
    assert_eq!((launcher.ran().output.as_str(), temporary_folders(&site).len()), ("200\n", 0));
}

#[test]
fn a_second_training_process_of_one_command_trains_too() {
    let site = Site::new();
    site.write(
        "train.py",
        "import leanburn\nprint(len(list(leanburn.connect().batches(range(30)))))",
    );
    let ran = site.launcher("").args(["sh", "-c", "python3 train.py && python3 train.py"]).ok();
    assert_eq!(ran.output, "30\n30\n");
    assert_says(ran.errors, &["only the first is tuned"]);
}

#[test]
fn threads_and_signal_handlers_may_log_and_a_thread_may_fetch() {
    let source = "
import queue, signal, threading, time
def ahead(batches):
    ready = queue.Queue(4)
    threading.Thread(target=lambda: ([ready.put(one) for one in batches], ready.put(None)), daemon=True).start()
    return iter(ready.get, None)
with leanburn.tune('job', gpu='sim', batch_size=32, micro_batch_size=2, max_steps=3000) as run:
    def watch():
        while True: run.log('memory', 1), run.usage(), time.sleep(0.001)
    threading.Thread(target=watch, daemon=True).start()
    def ring(*_):
        run.log('alarm', run.usage().time_s)
        signal.setitimer(signal.ITIMER_REAL, 0.003)
    signal.signal(signal.SIGALRM, ring), ring()
    sizes = set()
    for step in ahead(run.batches(itertools.count(1))):
        sizes.add(run.micro_batch_size)
        if step % 7 == 0:
            with run.set_aside(): pass
        if step % 100 == 0: run.report(0.5)
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
print(step, sizes)";
    let site = Site::new();
    let ran = plain(&site, source).ok();
    assert!(ran.output == "3000 {2}\n" && !ran.errors.contains("untuned"), "{ran:?}");
    assert_says(ran.errors, &["does not read `micro_batch_size`"]);
    assert_eq!(column(&site.table("runs"), "outcome"), ["completed"]);
    assert!(site.table("logs").len() > 2);
}

#[test]
fn nothing_that_is_logged_ends_a_training_and_a_pause_has_its_step() {
    let site = Site::new();
    let source = r"
with leanburn.tune('job', gpu='none') as run:
    logs = [('x' * 5000, 1), ('\ud800', 2), (7, 3), ('\U0001f525' * 200, 4), ('a\nb,\0', None), ('', [1, 2])]
    for step, (name, value) in enumerate(run.batches(logs), 1):
        with run.set_aside(): run.log(name, value)";
    assert!(!plain(&site, source).ok().errors.contains("untuned"));
    let logs = site.table("logs");
    assert_eq!(column(&logs, "step"), ["1", "2", "3", "4", "5", "6"]);
    assert_eq!(column(&logs, "value"), ["1", "2", "3", "4", "", ""]);
    assert_eq!((logs[0].text("name").len(), logs[2].text("name")), (200, "7"));
}

#[test]
fn memory_that_runs_out_in_the_last_step_or_under_another_hook_moves_to_a_smaller_size() {
    for (hook, last) in [("None", 19), ("sys.exit(1)", 2), ("None", 2)] {
        let source = format!(
            "
import leanburn, sys
run = leanburn.connect()
sys.excepthook = lambda *_: {hook}
for epoch in run.epochs():
    held = iter(epoch.batches(range(20)))
    for _ in range(20):
        if next(held) == {last} and run.batch_size > 16: raise RuntimeError('CUDA out of memory')
    epoch.report(1)"
        );
        let site = Site::new();
        site.python("--target 1 --batch-size 32", &source).ok();
        assert_eq!(column(&site.table("runs"), "outcome"), ["out_of_memory", "reached"]);
    }
}

#[test]
fn a_model_below_the_tolerance_is_never_saved_over_a_good_one() {
    let fit = "
import leanburn
def fit(run):
    for epoch in run.epochs():
        list(epoch.batches(range(6400 // run.batch_size)))
        metric = 0.5 + 0.04 * epoch.number - 0.25 * (run.batch_size != 16 and epoch.number > 9)
        epoch.report(metric)
        if epoch.number == 10: break
    if run.keep_model: print(f'{metric:.2f}')
flags = dict(gpu='sim', tolerance=0.03, batch_size=16, max_epochs=10)
";
    let site = Site::new();
    let flags = "--tolerance 0.03 --batch-size 16 --max-epochs 10 --recurrences 3";
    let by_launcher = site.python(flags, &format!("{fit}fit(leanburn.connect())")).ok();
    assert_eq!(column(&site.table("runs"), "batch_size"), ["16", "32", "16", "16"]);
    let by_train = plain(
        &Site::new(),
        &format!("{fit}for _ in range(3): leanburn.train('job', fit, **flags)"),
    );
    for ran in [by_launcher, by_train] {
        assert_eq!(ran.output, "0.90\n".repeat(3));
        assert_says(ran.errors, &["below the tolerance", "trained again"]);
    }
    let by_tune =
        format!("{fit}for _ in range(3):\n with leanburn.tune('job', **flags) as run: fit(run)");
    let ran = plain(&Site::new(), &by_tune).ok();
    assert_eq!(ran.output, "0.90\n".repeat(2));
    assert_says(ran.errors, &["below the tolerance", "there is no model: run it again"]);
}

#[test]
fn an_interrupted_run_does_not_make_the_next_model_free_and_an_unread_size_saves_nothing() {
    let train = |site: &Site, step: &str| {
        plain(
            site,
            &format!(
                "
with leanburn.tune('job', batch_size=32, micro_batch_size=2, gpu='sim', power_control='off') as run:
    for step in run.batches(range(100)):
        {step}"
            ),
        );
        let report = site.leanburn("report --format json").ok().output;
        serde_json::from_str::<serde_json::Value>(&report).unwrap()[0].clone()
    };
    let site = Site::new();
    let whole = train(&site, "run.micro_batch_size");
    let interrupted =
        train(&site, "if run.micro_batch_size and step == 50: raise KeyboardInterrupt");
    assert!(whole["net_energy_change"]["high"].as_f64().unwrap() < 0.0);
    assert_eq!(interrupted["chosen"], whole["chosen"]);
    assert_eq!(interrupted["model_energy_change"], whole["model_energy_change"]);
    assert_says(site.leanburn("history").ok().output, &["51 steps", "abandoned"]);

    let unread = train(&Site::new(), "pass");
    assert_eq!(
        (
            unread["net_energy_change"]["low"].as_f64(),
            unread["chosen"]["micro_batch_size"].as_u64()
        ),
        (Some(0.0), Some(2))
    );
}
