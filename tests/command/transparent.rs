//! A command behind the launcher is still the user's: its arguments, output, files, signals and end.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::common::site::{Ran, Runs, Site, children_of, signal, wait_for};
use super::common::{assert_says, column, table};

const ARGUMENTS: [&str; 14] = [
    "${seed}",
    "out/${batch_size}",
    "${learning-rate}",
    "{{seed}}",
    "{epoch}-{val_loss:.2f}",
    "print(f\"{seed} {batch_size}\")",
    "{\"lr\": {\"max\": 1}}",
    "--help",
    "--",
    "--job",
    "",
    "a b\n'c'",
    "$HOME * ~",
    "größe=1",
];
const STATEMENTS: [&str; 12] = [
    r#"printf '<%s>' "$@""#,
    "for seed in 1 2 3; do echo ${seed}; done",
    "batch_size=16; echo ${batch_size} > size",
    "mkdir results || exit 9",
    "[ -e results ] && echo there",
    "rm -rf results",
    "mkdir -p results/sh; echo mine > results/sh/report.html; echo a,b > results/sh/runs.csv",
    "cat",
    "echo warning >&2",
    "printf 'no end of line'",
    "umask; pwd | grep -c /",
    // The C library ignores signals of its own, from 32 up.
    "grep SigIgn /proc/self/status | grep -o '.......$'",
];
const ENDS: [&str; 10] = [
    "true",
    "exit 1",
    "exit 130",
    "exit 143",
    "kill -INT $$",
    "kill -TERM $$",
    "kill -KILL $$",
    "kill -PIPE $$",
    "ulimit -c 0; kill -SEGV $$",
    "trap 'exit 0' TERM; kill -TERM $$",
];

fn files_in(folder: &Path, root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut found = BTreeMap::new();
    for path in paths.filter(|path| !path.ends_with("leanburn-results")) {
        found.extend(path.is_dir().then(|| files_in(&path, root)).into_iter().flatten());
        found.insert(path.strip_prefix(root).unwrap().into(), fs::read(path).unwrap_or_default());
    }
    found
}

#[test]
fn generated_commands_do_the_same_alone_and_launched() {
    for seed in 0..60 {
        let random = &mut rand::rngs::StdRng::seed_from_u64(seed);
        let mut some = |list: &[&'static str], most| {
            let count = random.random_range(0..=most);
            Vec::from_iter((0..count).map(|_| *list.choose(random).unwrap()))
        };
        let (arguments, statements) = (some(&ARGUMENTS, 5), some(&STATEMENTS, 6));
        let script = [&[STATEMENTS[0]], &statements[..], &[ENDS[seed as usize % ENDS.len()]]];
        let command = [&["sh", "-c", &script.concat().join("\n"), "sh"], &arguments[..]]
            .map(|words: &[&str]| Vec::from_iter(words.iter().map(|word| word.to_string())));
        let fronts =
            ["run --gpu none --", "run --gpu none --metric loss --", "measure --gpu none --"];
        let front = *fronts.choose(random).unwrap();
        let [alone, launched] = [None, Some(front)].map(|front| {
            let site = Site::new();
            site.write("input", "typed\n");
            let mut program = front.map_or(site.program("env"), |front| site.leanburn(front));
            program.args(command.concat()).env_remove("LEANBURN_DIR");
            let ran = program.stdin(fs::File::open(site.path("input")).unwrap()).ran();
            let warnings = ran.errors.lines().filter(|line| *line == "warning").count();
            (ran.code, ran.output, warnings, files_in(&site.path(""), &site.path("")))
        });
        assert_eq!(launched, alone, "seed {seed}: {front} {command:?}");
    }
}

#[test]
fn the_default_folder_is_results_only_if_that_holds_a_history() {
    let site = Site::new();
    let launch = || site.toy("--batch-size 64 --max-epochs 1").env_remove("LEANBURN_DIR").ok();
    site.write("results/job/runs.csv", "run,accuracy\n1,0.9\n");
    site.write("results/history.db", "the script's own");
    launch();
    assert_eq!(table(site.path("leanburn-results"), "runs").len(), 1);
    fs::remove_dir_all(site.path("results")).unwrap();
    fs::rename(site.path("leanburn-results"), site.path("results")).unwrap();
    launch();
    assert!(site.table("runs").len() == 2 && !site.path("leanburn-results").exists());
}

#[test]
fn no_file_of_the_users_is_written_over() {
    let site = Site::new();
    let names = "report.html estimates.csv runs.csv epochs.csv windows.csv logs.csv runs.json power_trace.csv";
    let each =
        || names.split(' ').flat_map(|name| ["results/job", "out"].map(|folder| (folder, name)));
    each().for_each(|(folder, name)| site.write(&format!("{folder}/{name}"), "run,mine\n"));
    for _ in 0..2 {
        let source =
            format!("exec(open({:?}).read()); run.log('loss', 1)", super::common::site::TOY);
        let ran = site.python("--batch-size 64 --max-epochs 2", &source).ok();
        assert_says(ran.errors, &["job/leanburn-report.html"]);
        for format in ["csv", "json", "trace"] {
            site.leanburn(&format!("export --format {format}")).ok();
            site.leanburn(&format!("export --format {format} --output out")).ok();
        }
    }
    for (folder, name) in each() {
        assert_eq!(site.read(&format!("{folder}/{name}")), "run,mine\n");
        assert_eq!(
            site.path(&format!("{folder}/leanburn-{name}")).exists(),
            (folder, name) != ("out", "report.html")
        );
        assert!(!site.path(&format!("{folder}/leanburn-leanburn-{name}")).exists());
    }
    assert_eq!(column(&site.table("leanburn-runs"), "run"), ["1", "2"]);
}

#[test]
fn a_history_that_the_script_deletes_is_told_of() {
    let site = Site::new();
    let ran = site.launcher("").args(["rm", "-r", "results"]).ok();
    assert_says(ran.errors, &["was deleted during the run"]);
}

#[test]
fn a_signal_that_the_script_handles_reaches_it_once() {
    let numbers = [libc::SIGXCPU, libc::SIGALRM, libc::SIGURG, libc::SIGUSR2, libc::SIGRTMIN() + 2];
    let source = format!(
        "import signal, time
got = []
for number in {numbers:?}: signal.signal(number, lambda number, _: (got.append(number), open(f'got-{{number}}', 'w')))
open('got-0', 'w')
while len(got) < 5: time.sleep(0.01)
print(got)"
    );
    let site = Site::new();
    let launcher = site.launcher("").args(["python3", "-S", "-c", &source]).spawn().unwrap();
    wait_for(|| site.path("got-0").exists());
    for number in numbers {
        signal(launcher.id().cast_signed(), number);
        wait_for(|| site.path(&format!("got-{number}")).exists());
    }
    let Ran { output, .. } = launcher.ok();
    assert_eq!(output.trim(), format!("{numbers:?}"));
}

#[test]
fn the_script_is_suspended_and_continued_with_its_launcher() {
    let site = Site::new();
    let script = "echo $$ > id; mv id script; while [ ! -e go ]; do sleep 0.05; done";
    let launcher = site.launcher("").args(["sh", "-c", script]).spawn().unwrap();
    wait_for(|| site.path("script").exists());
    let (ours, theirs) = (launcher.id().cast_signed(), site.read("script").trim().parse().unwrap());
    assert!(children_of(ours).contains(&theirs));
    let is_stopped =
        |id: i32| fs::read_to_string(format!("/proc/{id}/status")).unwrap().contains("(stopped)");
    std::thread::sleep(std::time::Duration::from_millis(300));
    signal(ours, libc::SIGTSTP);
    wait_for(|| is_stopped(ours) && is_stopped(theirs));
    signal(ours, libc::SIGCONT);
    site.write("go", "");
    launcher.ok();
}
