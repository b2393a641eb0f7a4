use super::common::site::{Runs, Site, signal, wait_for};
use super::common::{assert_says, column};

const RAW: &str = "
import json, os, socket, sys
def connect():
    link = socket.socket(socket.AF_UNIX); link.connect(os.environ['LEANBURN_SOCKET'])
    answers = link.makefile('rb')
    def ask(line):
        link.sendall((line if isinstance(line, bytes) else json.dumps(line).encode()) + b'\\n')
        return json.loads(answers.readline())
    return ask
HELLO = {'type': 'hello', 'protocol': 1, 'token': os.environ['LEANBURN_TOKEN']}
ask = connect()
";

#[test]
fn a_script_is_tuned_exactly_as_the_same_loop_in_rust() {
    let (script, library) = (Site::new(), Site::new());
    let ran = script.toy("--target 1 --batch-size 32 --recurrences 6").ok();
    assert_says(ran.errors, &["One model, tuned", "report.html"]);
    let job = leanburn::Job::new("job").target(leanburn::Target::at_least(1.0)).start_at(32);
    let mut tuner = leanburn::Tuner::open(library.path("results"), job)
        .unwrap()
        .gpu(leanburn::SimulatedGpu::v100())
        .quiet();
    for _ in 0..6 {
        let trained = tuner.train(|run| {
            let size = run.batch_size();
            while let Some(epoch) = run.next_epoch()? {
                epoch.batches(0..25_600 / size).for_each(drop);
                let progress = epoch.number() as f64 / (3 + size / 256) as f64;
                epoch.report(progress)?;
            }
            Ok(())
        });
        trained.unwrap();
    }
    assert_eq!(script.table("windows"), library.table("windows"));
    for name in ["batch_size", "power_limit_w", "outcome", "energy_j"] {
        assert_eq!(column(&script.table("runs"), name), column(&library.table("runs"), name));
    }
    assert!(
        script
            .table("runs")
            .iter()
            .any(|run| run.whole("batch_size") > 32 && run.number("power_limit_w") < 250.0)
    );
}

#[test]
fn a_run_that_is_stopped_early_is_launched_again() {
    let site = Site::new();
    let source = "
import leanburn
run = leanburn.connect()
for epoch in run.epochs():
    for _ in epoch.batches(range(6400 // run.batch_size)): pass
    epoch.report(epoch.number / 3 if run.batch_size == 32 else 0)
print(run.outcome)";
    let ran = site
        .python(
            "--target 1 --batch-size 32 --batch-sizes 32,64 --recurrences 2 --policy zeus",
            source,
        )
        .ok();
    assert_eq!(ran.output, "reached\nstopped_early\nreached\n");
}

#[test]
fn placeholders_are_filled_and_no_shell_reads_the_arguments() {
    let site = Site::new();
    let mut command =
        site.launcher("--batch-size 16 --batch-sizes 16,64 --policy sweep --learning-rate 0.5");
    let ran = command
        .args(["printf", "%s|", "--size={batch_size}", "{learning_rate}", "$HOME; `id` {x} *"])
        .ok();
    assert_eq!(ran.output, "--size=16|0.5|$HOME; `id` {x} *|--size=64|1|$HOME; `id` {x} *|");
    let source = "import leanburn, sys; assert leanburn.connect().seed == int(sys.argv[1])";
    site.launcher("").args(["python3", "-c", source, "{seed}"]).ok();
    for (argument, remedy) in [
        ("{learning_rate}", "--learning-rate"),
        ("{batch_size}", "--batch-size"),
        ("{batch-size}", "{batch_size}"),
    ] {
        let ran = site.launcher("").args(["echo", argument]).ran();
        assert_eq!(ran.code, 2);
        assert_says(ran.errors, &[remedy]);
    }
}

#[test]
fn a_script_that_never_connects_is_measured_and_its_exit_code_passed_on() {
    let site = Site::new();
    let run = |words: &str| site.leanburn(&format!("run --job job --gpu none {words}")).ran();
    assert_says(run("-- sleep 0.3").ok().errors, &["never connected"]);
    assert!(site.table("runs")[0].number("time_s") >= 0.3);
    assert_eq!(
        [run("-- false").code, run("-- no-such-program").code, run("--target 1 -- true").code],
        [1, 127, 3]
    );
    assert_eq!(column(&site.table("runs"), "outcome"), ["completed", "failed", "abandoned"]);
    assert_says(site.leanburn("report").ok().output, &["The script did not connect"]);
}

#[test]
fn running_out_of_memory_in_a_step_moves_to_a_smaller_size() {
    let source = "
import leanburn, sys
class OutOfMemoryError(RuntimeError): pass
run = leanburn.connect()
for epoch in run.epochs():
    for _, step in zip(range(50), epoch.batches(range(50))):
        if step == 2 and run.batch_size > 64:
            try: raise OutOfMemoryError()
            except RuntimeError as error: raise ValueError('in a step') from error
    if run.max_epochs == 7: raise RuntimeError('CUDA out of memory. Tried to allocate 2 GiB')
    epoch.report(1)";
    let site = Site::new();
    site.python("--target 1 --batch-size 128 --batch-sizes 64,128", source).ok();
    assert_eq!(
        site.python("--target 1 --batch-size 64 --policy fixed --max-epochs 7", source).code,
        1
    );
    assert_eq!(column(&site.table("runs"), "outcome"), ["out_of_memory", "reached", "failed"]);
    assert_eq!(site.table("runs")[1].whole("samples"), 50 * 64);
}

#[test]
fn it_waits_for_cuda_only_at_edges_and_only_on_gpus_in_use() {
    let source = "
import leanburn, sys, types
waits = []
sys.modules['torch'] = types.SimpleNamespace(cuda=types.SimpleNamespace(
    is_initialized=lambda: True, device_count=lambda: 2, memory_reserved=lambda gpu: gpu,
    synchronize=lambda gpu: waits.append((gpu, steps))))
steps = 0
for epoch in leanburn.connect().epochs():
    for _ in epoch.batches(range(5000)): steps += 1
assert {gpu for gpu, _ in waits} == {1}
print(*[step for _, step in waits])";
    let site = Site::new();
    let waits: Vec<usize> = site
        .python("--batch-size 64 --max-epochs 1", source)
        .ok()
        .output
        .split_whitespace()
        .map(|step| step.parse().unwrap())
        .collect();
    let windows = site.table("windows");
    for window in &windows {
        let start = window.whole("first_step") + window.whole("warmup_steps");
        assert!(waits.contains(&start) && waits.contains(&(start + window.whole("profile_steps"))));
    }
    assert!(windows.len() > 2 && waits.len() <= 3 * windows.len() + 6, "{waits:?}");
}

#[test]
fn breaks_second_loaders_forks_and_nan_are_handled() {
    let source = "
import leanburn, os, sys
run = leanburn.connect()
for epoch in run.epochs():
    batches = epoch.batches(range(100))
    assert len(batches) == 100
    held = iter(batches)
    for step in held:
        if step == 3 and epoch.number == 1:
            if os.fork() == 0: sys.exit()
            os.wait()
        if step == 39: break
    assert list(epoch.batches('abc')) == ['a', 'b', 'c']
    epoch.report(0.5 if epoch.number < 3 else float('nan'))";
    let site = Site::new();
    let ran = site.python("--batch-size 8 --tolerance 0.1", source);
    assert_says(&ran.errors, &["called twice", "diverged after 3 epochs"]);
    assert_eq!((ran.code, column(&site.table("epochs"), "steps").concat()), (3, "404040".into()));
}

#[test]
fn a_slow_loader_is_told_of() {
    let source = "
import leanburn, time
class Slow:
    def __len__(self): return 60
    def __iter__(self): return (time.sleep(0.01) for _ in range(60))
for epoch in leanburn.connect().epochs():
    for _ in epoch.batches(Slow()): pass";
    let site = Site::new();
    assert_says(site.python("--max-epochs 1", source).ok().errors, &["bound by its input"]);
    assert!(site.table("epochs")[0].number("data_wait_s") > 0.5);
    assert_says(site.leanburn("report").ok().output, &["Bound by input", "Add loader workers"]);
}

#[test]
fn a_bad_line_gets_an_error_and_the_history_stays_whole() {
    let site = Site::new();
    let cases = [
        ("b'not json'", "not a JSON object"),
        ("b'{' + b' ' * 3_000_000", "over 4096 bytes"),
        ("{'type': 'edge', 'step': 5}", "out of turn"),
        ("{'type': 'report', 'metric': 1}", "out of turn"),
        ("{'type': 'steps', 'steps': 1e30}", "malformed"),
        ("HELLO", "first line"),
    ];
    for (line, cause) in cases {
        let start = "ask(HELLO); ask({'type': 'epoch'}); ask({'type': 'report', 'metric': 0.5})";
        let ran = site.python("", &format!("{RAW}{start}\nprint(ask({line})['error'])"));
        assert_says(&ran.output, &[cause]);
        assert_says(&ran.errors, &["the script was refused", cause]);
        assert_eq!(ran.code, 1);
    }
    assert_says(
        site.python("", &format!("{RAW}ask({{**HELLO, 'protocol': 2}})")).errors,
        &["speaks protocol 2"],
    );
    site.leanburn("export").ok();
    assert_eq!(
        (column(&site.table("runs"), "outcome"), site.table("epochs").len()),
        (vec!["failed".to_owned(); 7], 6)
    );
}

#[test]
fn a_process_without_the_token_is_refused_and_harms_nothing() {
    let source = format!(
        "{RAW}
assert os.stat(os.path.dirname(os.environ['LEANBURN_SOCKET'])).st_mode & 0o077 == 0
assert 'token' in ask({{**HELLO, 'token': 'guess'}})['error']
assert 'hello' in connect()({{'type': 'epoch'}})['error']
import leanburn
for epoch in leanburn.connect().epochs(): pass"
    );
    let site = Site::new();
    site.python("--max-epochs 2", &source).ok();
    assert_eq!(column(&site.table("runs"), "epochs"), ["2"]);
}

#[test]
fn all_ranks_stop_at_rank_0s_epoch_whatever_their_own_metric_and_pace() {
    let source = "
import os, time
rank = next((rank for rank in (1, 2) if os.fork() == 0), 0)
os.environ.update(RANK=str(rank), WORLD_SIZE='3')
import leanburn
time.sleep(0.1 * rank)
run = leanburn.connect()
for epoch in run.epochs():
    for _ in epoch.batches(range(20 + rank)): time.sleep([0.001, 0, 0.003][rank])
    if rank < 2: epoch.report([epoch.number / 4, 1][rank])
os.write(1, f'{epoch.number} {run.outcome} {run.local_batch_size};'.encode())
if rank == 0: os.wait(), os.wait()";
    assert_eq!(
        Site::new().python("--target 1 --batch-size 96", source).ok().output,
        "4 reached 32;".repeat(3)
    );
}

#[test]
fn a_signal_is_passed_on_and_cancelled_runs_do_not_count_against_their_size() {
    let site = Site::new();
    let flags = "--target 1 --batch-size 32 --batch-sizes 32,64";
    site.toy(flags).ok();
    for number in 2..5 {
        let launcher = site.toy(flags).env("PAUSE_AFTER", "1").spawn().unwrap();
        wait_for(|| site.path(&format!("paused-{number}")).exists());
        signal(launcher.id().cast_signed(), libc::SIGTERM);
        let ran = launcher.ran();
        assert_eq!(ran.code, -libc::SIGTERM);
        assert_says(ran.errors, &["cancelled by SIGTERM"]);
    }
    site.toy(flags).ok();
    let runs = site.table("runs");
    assert_eq!(column(&runs, "batch_size"), ["32", "64", "64", "64", "64"]);
    assert_eq!(
        (runs[3].text("outcome"), runs[3].text("warnings"), runs[3].whole("epochs")),
        ("abandoned", "cancelled", 1)
    );
}

#[test]
fn a_script_outlives_its_launcher() {
    let site = Site::new();
    let mut launcher =
        site.toy("--batch-size 64 --max-epochs 3").env("PAUSE_AFTER", "1").spawn().unwrap();
    wait_for(|| site.path("paused-1").exists());
    launcher.kill().unwrap();
    launcher.wait().unwrap();
    site.write("go", "");
    let ran = launcher.ran();
    assert_eq!(
        (ran.output.as_str(), ran.errors.matches("the launcher has gone").count()),
        ("1 1\n1 2\n1 3\n", 1)
    );
}

#[test]
fn every_batch_arrives_however_the_loop_is_written() {
    let source = "
import leanburn
for epoch in leanburn.connect().epochs():
    if epoch.number == 1:
        taken = list(zip(epoch.batches(range(90)), epoch.batches(range(90))))
    else:
        taken = []
        for step in epoch.batches(range(90)):
            taken.append(step)
            if step == 30 and epoch.number == 2: assert len(list(epoch.batches('abc'))) == 3
            if step == 30 and epoch.number == 3: epoch.report(0.5)
    assert len(taken) == 90
try: epoch.report(1)
except leanburn.Error as error: print(error)";
    let site = Site::new();
    assert_says(
        site.python("--batch-size 64 --max-epochs 3", source).ok().output,
        &["Call `report` once"],
    );
    assert_eq!(column(&site.table("epochs"), "steps"), ["90", "90", "31"]);
}

#[test]
fn a_pipe_or_a_handler_does_not_hide_a_failure() {
    let source = "
import leanburn, os, sys
run = leanburn.connect()
try:
    for epoch in run.epochs():
        for _ in epoch.batches(range(9)):
            if run.batch_size > 64: raise MemoryError('CUDA out of memory')
            os._exit(0) if sys.argv[1] == 'vanish' else 1 / 0
except MemoryError as error:
    run.fail(error)";
    let site = Site::new();
    site.write("train.py", source);
    for (flags, how) in [
        ("--target 1 --batch-size 128 --batch-sizes 64,128", "raise"),
        ("--batch-size 64", "vanish"),
    ] {
        let ran =
            site.launcher(flags).args(["sh", "-c", &format!("python3 train.py {how} | cat")]).ran();
        assert_eq!(ran.code, 1, "{ran:?}");
    }
    assert_eq!(column(&site.table("runs"), "outcome"), ["out_of_memory", "failed", "failed"]);
    assert_says(
        site.launcher("").args(["sh", "-c", "kill -KILL $$"]).ran().errors,
        &["ended by SIGKILL"],
    );
}

#[test]
fn a_spawned_worker_that_imports_the_script_again_gets_the_settings() {
    let source = "
import leanburn, multiprocessing
run = leanburn.connect()
def size(): return run.batch_size
if __name__ == '__main__':
    for epoch in run.epochs():
        with multiprocessing.get_context('spawn').Pool(1) as pool: print(pool.apply(size))
    assert run.keep_model";
    let site = Site::new();
    site.write("train.py", source);
    assert_eq!(
        site.launcher("--batch-size 48 --max-epochs 1").args(["python3", "train.py"]).ok().output,
        "48\n"
    );
}

#[test]
fn an_infinite_metric_does_not_end_a_job_with_no_target() {
    let source = "import leanburn\nfor epoch in leanburn.connect().epochs(): epoch.report(1e999)";
    assert_says(Site::new().python("--max-epochs 3", source).ok().errors, &["completed after 3"]);
}

#[test]
fn a_script_counts_its_work_and_sets_spans_aside() {
    let source = "
import leanburn, time
run = leanburn.connect()
for epoch in run.epochs():
    for step in epoch.batches(range(150)):
        run.add_work(7)
        time.sleep(0.01)
        with run.set_aside(), run.set_aside(): time.sleep(step == 50)
    with run.set_aside(): pass";
    let site = Site::new();
    site.leanburn("run --job job --gpu none --max-epochs 1 -- python3 -c").arg(source).ok();
    let window = &site.table("windows")[0];
    assert_eq!(window.whole("work"), 7 * window.whole("profile_steps"));
    let in_windows: f64 = site.table("windows").iter().map(|window| window.number("time_s")).sum();
    assert!(site.table("epochs")[0].number("steps_time_s") - in_windows >= 1.0);
}
