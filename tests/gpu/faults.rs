//! A random fault at a random moment, in a training through `tune`, the launcher or the Rust loop.
//!
//! `FAULT_SEEDS=0..1000 cargo test --release --test gpu random_fault -- --nocapture` tries more.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use leanburn::{Gpu, Job, Tuner};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::common::site::{children_of, signal, wait_for};
use super::stand_ins::Machine;

const EPOCHS: usize = 2;
const STEPS: usize = 150;
const STEP_TIME: Duration = Duration::from_millis(20);
const AT_ONCE: usize = 24;

/// The same training as `program`. Its handler lets it go on after SIGTERM.
const SCRIPT: &str = "
import leanburn, os, signal, sys, threading, time
signal.signal(signal.SIGTERM, lambda *_: None)
def write(name, value):
    with open('draft', 'w') as file: file.write(str(value))
    os.rename('draft', name)
write('ready', os.getpid())
steps = 0
with leanburn.tune('job', gpu=os.environ['GPU'], eta=1, max_epochs=2, batch_size=32, resume='RESUME' in os.environ) as run:
    def watch():
        while True: run.log('x' * 300 * os.path.exists('odd'), run.usage().time_s), time.sleep(0.2)
    threading.Thread(target=watch, daemon=True).start()
    for epoch in run.epochs():
        for _ in epoch.batches(range(150)):
            steps += 1
            time.sleep(0.02)
            if steps == 300: write('steps', steps)
        epoch.report(float('nan') if os.path.exists('odd') else 0.5)
write('saved', steps)";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Tune,
    Launcher,
    Rust,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    MissingGpu,
    DriverMismatch,
    OtherSettings,
    DriverHangs,
    SettingHangs,
    DriverAway,
    DamagedHistory,
    LockedHistory,
    HistoryBeingRead,
    LockOfADeadNode,
    ResultsRemoved,
    ResultsUnwritable,
    FoldersCleaned,
    /// The metric is NaN, and a name for `log` is too long.
    OddValues,
    CommandKilled,
    CommandStopped,
    SignalToAll,
}

use Fault::*;

/// The first three are there from the start, and the last three need a command.
const FAULTS: [Fault; 17] = [
    MissingGpu,
    DriverMismatch,
    OtherSettings,
    DriverHangs,
    SettingHangs,
    DriverAway,
    DamagedHistory,
    LockedHistory,
    HistoryBeingRead,
    LockOfADeadNode,
    ResultsRemoved,
    ResultsUnwritable,
    FoldersCleaned,
    OddValues,
    CommandKilled,
    CommandStopped,
    SignalToAll,
];

#[test]
#[ignore = "another test starts this as a program"]
fn program() {
    let Ok(gpu) = std::env::var("GPU") else { return };
    assert!(std::env::var_os("STAND_IN_DIR").is_some(), "this must never see a real GPU");
    let write = |name, value: usize| {
        fs::write("draft", value.to_string()).and_then(|()| fs::rename("draft", name))
    };
    write("ready", std::process::id() as usize).unwrap();
    let job = Job::new("job").start_at(32).max_epochs(EPOCHS).eta(1.0);
    let tuner = Tuner::open("results", job).unwrap().gpu(gpu.parse::<Gpu>().unwrap());
    let mut tuner = if std::env::var_os("RESUME").is_some() { tuner.resume() } else { tuner };
    let trained = tuner.train(|run| {
        let mut steps = 0;
        while let Some(epoch) = run.next_epoch()? {
            for _ in epoch.batches(0..STEPS) {
                steps += 1;
                std::thread::sleep(STEP_TIME);
                (steps == EPOCHS * STEPS).then(|| write("steps", steps)).transpose()?;
            }
            epoch.report(if Path::new("odd").exists() { f64::NAN } else { 0.5 })?;
        }
        Ok(steps)
    });
    write("saved", trained.unwrap()).unwrap();
}

fn command(machine: &Machine, way: Way, fault: Fault) -> Command {
    let (leanburn, gpu) =
        (Path::new(env!("CARGO_BIN_EXE_leanburn")), if fault == MissingGpu { "7" } else { "0" });
    let mut command = match way {
        Way::Tune => machine.command("python3"),
        Way::Launcher => machine.command(leanburn),
        Way::Rust => machine.command(std::env::current_exe().unwrap()),
    };
    match way {
        Way::Tune => command
            .env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/python"))
            .env(
                "PATH",
                format!(
                    "{}:{}",
                    leanburn.parent().unwrap().display(),
                    std::env::var("PATH").unwrap()
                ),
            )
            .args(["-BS", "-c", SCRIPT]),
        Way::Launcher => command
            .args([
                "run",
                "--job=job",
                "--eta=1",
                "--max-epochs=2",
                "--batch-size=32",
                "--gpu",
                gpu,
            ])
            .args((fault == OtherSettings).then_some("--resume"))
            .args(["--", "python3", "-BS", "-c", SCRIPT]),
        Way::Rust => command.args(["--exact", "faults::program", "--ignored", "--nocapture"]),
    };
    let log = fs::File::create(machine.path("printed")).unwrap();
    command
        .env("GPU", gpu)
        .env("TMPDIR", machine.path("tmp"))
        .envs((fault == OtherSettings).then_some(("RESUME", "1")));
    command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
    command
}

/// Leaves a history with one interrupted run, at another batch size.
fn train_earlier(machine: &Machine) {
    let job = Job::new("job").start_at(16).max_epochs(EPOCHS);
    let trained =
        Tuner::open(machine.path("results"), job).unwrap().gpu(Gpu::None).quiet().train(|run| {
            run.next_epoch()?.into_iter().try_for_each(|epoch| epoch.report(0.5))?;
            Err::<(), _>("an interrupt".into())
        });
    trained.unwrap_err();
}

/// Returns what has to be held for the fault to last. `processes` are the script's and the command's.
fn inject(
    machine: &Machine,
    fault: Fault,
    processes: Option<(i32, Vec<i32>)>,
) -> Option<rusqlite::Connection> {
    let (history, (script, commands)) =
        (machine.path("results/history.db"), processes.unwrap_or_default());
    let remove = |name| {
        wait_for(|| fs::remove_dir_all(machine.path(name)).is_ok() || !machine.path(name).exists())
    };
    match fault {
        MissingGpu | OtherSettings => {}
        DriverMismatch => machine.set(0, "OUTAGE", 18.0),
        DriverHangs => machine.set(0, "HANGS", 1.0),
        SettingHangs => machine.set(0, "HANGS", 2.0),
        DriverAway => machine.set(0, "OUTAGE", 999.0),
        DamagedHistory => {
            fs::File::options().write(true).open(history).unwrap().set_len(10_000).unwrap()
        }
        LockedHistory | HistoryBeingRead => {
            let other = rusqlite::Connection::open(history).unwrap();
            other.busy_timeout(Duration::from_secs(60)).unwrap();
            other
                .execute_batch(if fault == LockedHistory { "BEGIN EXCLUSIVE" } else { "BEGIN" })
                .unwrap();
            other.query_row("SELECT count(*) FROM runs", [], |_| Ok(())).unwrap();
            return Some(other);
        }
        LockOfADeadNode => {
            let lock = machine.path("results/history.db.lock");
            wait_for(|| std::os::unix::fs::symlink("another-boot pid:[1] 7 7 0", &lock).is_ok());
        }
        ResultsRemoved => remove("results"),
        ResultsUnwritable => wait_for(|| {
            remove("results");
            fs::write(machine.path("results"), "").is_ok()
        }),
        FoldersCleaned => ["tmp", "state"].into_iter().for_each(remove),
        OddValues => fs::write(machine.path("odd"), "").unwrap(),
        CommandKilled => commands.iter().for_each(|&id| signal(id, libc::SIGKILL)),
        CommandStopped => commands.iter().for_each(|&id| signal(id, libc::SIGSTOP)),
        SignalToAll => commands.iter().chain([&script]).for_each(|&id| signal(id, libc::SIGTERM)),
    }
    None
}

/// Returns whether the limit was ever lowered, and how long the training took.
fn train_with(seed: u64) -> (Way, Fault, bool, Duration) {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let way = [Way::Tune, Way::Launcher, Way::Rust][seed as usize % 3];
    let place = *Vec::from_iter(0..FAULTS.len() - 3 * usize::from(way == Way::Rust))
        .choose(&mut random)
        .unwrap();
    let (fault, needs_command) = (FAULTS[place], place >= FAULTS.len() - 3);
    let is_at_start = place < 3 || (!needs_command && random.random_bool(0.2));
    // Squared, so that many fall while the command starts.
    let moment =
        (STEP_TIME * (EPOCHS * STEPS) as u32).mul_f64(1.1 * random.random::<f64>().powi(2));

    let machine = Machine::new(1);
    fs::create_dir(machine.path("tmp")).unwrap();
    train_earlier(&machine);
    let held = is_at_start.then(|| inject(&machine, fault, None));
    let (began, mut process) = (Instant::now(), command(&machine, way, fault).spawn().unwrap());
    let read = |name| fs::read_to_string(machine.path(name)).unwrap_or_default();
    let case = || {
        format!(
            "seed {seed}: {fault:?} in {way:?} at {moment:?} (or {is_at_start}):\n{}",
            read("printed")
        )
    };
    let until = |name| {
        while read(name).is_empty() {
            assert!(began.elapsed() < Duration::from_secs(120), "no {name}, with {}", case());
            std::thread::sleep(Duration::from_millis(5));
        }
    };
    until("ready");
    let (script, id) = (read("ready").parse().unwrap(), process.id().cast_signed());
    let _held = held.unwrap_or_else(|| {
        std::thread::sleep(moment);
        let commands = if way == Way::Tune { children_of(id) } else { vec![id] };
        // A child is not yet the command before its `exec`, and one that is stopped there holds up any parent.
        let words = |id: i32| fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
        let is_forked = |&child: &i32| !words(child).is_empty() && words(child) == words(script);
        wait_for(|| !commands.iter().any(is_forked));
        inject(&machine, fault, Some((script, commands)))
    });
    until("steps");
    let took = began.elapsed();
    // No limit can be put back while the driver is away.
    ["HANGS", "OUTAGE"].into_iter().for_each(|field| machine.set(0, field, 0.0));
    until("saved");
    wait_for(|| fs::read(format!("/proc/{script}/cmdline")).unwrap_or_default().is_empty());
    if way == Way::Launcher {
        // It may have been stopped after the script's last request.
        signal(id, libc::SIGCONT);
    }
    let status = process.wait().unwrap();
    let is_launcher_hit = way == Way::Launcher && matches!(fault, CommandKilled | SignalToAll);
    assert!(status.success() || is_launcher_hit, "{status}, with {}", case());
    assert_eq!(
        (read("saved"), machine.get(0, "LIMIT")),
        ((EPOCHS * STEPS).to_string(), 260.0),
        "{}",
        case()
    );
    (way, fault, !machine.calls("set").is_empty(), took)
}

#[test]
fn with_a_random_fault_every_step_is_taken_and_the_limit_returns() {
    let range = std::env::var("FAULT_SEEDS").unwrap_or("0..18".into());
    let (first, end) = range.split_once("..").unwrap();
    let (seeds, done) =
        (Mutex::new(first.parse::<u64>().unwrap()..end.parse().unwrap()), Mutex::new(Vec::new()));
    let next = || seeds.lock().unwrap().next();
    super::for_each(0..AT_ONCE, |_| {
        while let Some(outcome) = next().map(train_with) {
            done.lock().unwrap().push(outcome);
        }
    });
    let done = done.into_inner().unwrap();
    let (lowered, slowest) =
        (done.iter().filter(|one| one.2).count(), done.iter().max_by_key(|one| one.3));
    println!(
        "{} trainings, {lowered} of which had their limit changed. The slowest: {slowest:?}",
        done.len()
    );
    assert!(3 * lowered > done.len(), "too few trainings had a limit to put back");
}
