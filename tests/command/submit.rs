use std::sync::{Mutex, MutexGuard, PoisonError};

use super::common::site::{Runs, Site, TOY, wait_for};
use super::common::{assert_says, column};

/// Only the cluster that `.ci/with-slurm` starts, never one that the machine belongs to. It has room
/// for one test at a time.
fn own_slurm() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    std::env::var("TEST_SLURM").expect("run this under .ci/with-slurm");
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn a_dry_run_prints_the_script_with_each_option_where_it_belongs() {
    let site = Site::new();
    let mut command = site.leanburn("submit --recurrences 20 --gres gpu:1 --parallel=4 --gpu sim -t5 --dry-run --batch-size 8 --comment");
    let ran =
        command.args(["a \"b\" #c", "--", "python3", "my train.py", "{batch_size}", "$(id)"]).ok();
    let directives = "#SBATCH --job-name=\"my train\"\n#SBATCH --array=1-20%4\n#SBATCH --gres gpu:1\n#SBATCH -t5\n#SBATCH --comment \"a \\\"b\\\" #c\"\n";
    assert_says(
        ran.output,
        &[
            directives,
            "leanburn run --gpu sim --batch-size 8 -- python3 'my train.py' '{batch_size}' '$(id)'\n",
        ],
    );
    assert_eq!(ran.errors, "");

    let direct = site
        .leanburn("submit --recurrences 2 --dry-run --no-launcher -w node1 -- ./trainer --eta 1")
        .ok();
    assert!(
        direct.output.ends_with("\nexec ./trainer --eta 1\n") && direct.errors.is_empty(),
        "{direct:?}"
    );
    for (words, remedy) in [
        ("-- true", "--recurrences"),
        ("--recurrences 2 --array 1-5 -- true", "set by submit"),
        ("--recurrences 2 --eta 7 -- true", "eta is 7"),
        ("--recurrences 2 --no-launcher --eta 1 -- true", "after the --"),
    ] {
        let ran = site.leanburn(&format!("submit --dry-run {words}")).ran();
        assert_eq!(ran.code, 2);
        assert_says(ran.errors, &[remedy]);
    }
}

#[test]
fn a_password_never_reaches_the_script() {
    let url = "postgresql://me:s3cr3t@127.0.0.1/runs";
    let site = Site::on(url);
    let ran = site.leanburn("submit --recurrences 2 --dry-run -- true").ok();
    assert!(
        ran.output.contains("${LEANBURN_STORE:?")
            && !ran.output.contains("s3cr3t")
            && ran.errors.is_empty()
    );
    for words in [
        format!("--export=LEANBURN_STORE={url} -- true"),
        format!("-- env LEANBURN_STORE={url} true"),
    ] {
        let ran = site.leanburn(&format!("submit --recurrences 2 --dry-run {words}")).ran();
        assert!(ran.code == 2 && !format!("{ran:?}").contains("s3cr3t"), "{ran:?}");
    }
}

#[test]
#[ignore = "needs PostgreSQL and Slurm"]
fn an_array_spreads_over_both_nodes_and_shares_one_server() {
    let _turn = own_slurm();
    let server = super::common::postgres::Postgres::start();
    let site = Site::on(&server.url());
    let mut command = site.leanburn("submit --recurrences 6 --parallel 2 --job job --gpu sim --target 1 --batch-size 32 --wait --comment");
    let script = format!(
        "echo $SLURMD_NODENAME >> nodes; scontrol show job $SLURM_JOB_ID > shown; exec python3 {TOY}"
    );
    command.args(["a \"b\" #c", "--", "sh", "-c", &script]).env("STEP_SECONDS", "0.0002").ok();
    assert_says(site.read("nodes"), &["node1", "node2"]);
    assert_says(site.read("shown"), &["Comment=a \"b\" #c", "ArrayTaskThrottle=2"]);
    assert_eq!(site.table("runs").iter().filter(|run| run.text("outcome") == "reached").count(), 6);
    assert_eq!(server.count("runs WHERE outcome = 'reached'"), 6);
    assert!(!site.path("results/history.db").exists());
}

#[test]
#[ignore = "needs Slurm"]
fn cancelling_or_requeueing_a_task_restores_its_gpu_and_blames_no_size() {
    let _turn = own_slurm();
    for stop in [&["scancel"][..], &["scontrol", "requeuehold"]] {
        let machine = super::stand_ins::Machine::new(2);
        let mut command = machine.command(env!("CARGO_BIN_EXE_leanburn"));
        let words = "submit --recurrences 1 --job job --batch-size 8 --eta 1 --gres gpu:1 --parsable --requeue -- python3";
        let submitted =
            command.args(words.split(' ')).arg(TOY).env("STEP_SECONDS", "0.01").output().unwrap();
        let id = String::from_utf8(submitted.stdout).unwrap();
        wait_for(|| !machine.calls("set").is_empty());
        let site = Site::new();
        site.program(stop[0]).args(&stop[1..]).arg(id.trim()).ok();
        let runs = || super::common::table(machine.path("results"), "runs");
        wait_for(|| !runs().is_empty());
        site.program("scancel").arg(id.trim()).ran();

        assert_eq!([machine.get(0, "LIMIT"), machine.get(1, "LIMIT")], [260.0; 2]);
        let given = machine.calls("set")[0].0;
        assert!(
            machine.calls("set").iter().all(|call| call.0 == given)
                && runs()[0].text("hardware").ends_with("x1")
        );
        assert_eq!(column(&runs(), "outcome"), ["abandoned"]);
        // The steps of the open epoch are kept, if it has any.
        assert_eq!(runs()[0].text("warnings").trim_start_matches("broken_epoch "), "cancelled");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_typed_option_beats_a_variable_and_a_requeued_task_resumes_its_own_run_after_its_signal() {
    let _turn = own_slurm();
    let site = Site::new();
    site.write(
        "train.py",
        "
import leanburn, os, signal, subprocess, time
run, job = leanburn.connect(), os.environ['SLURM_JOB_ID']
print(run.number, run.epochs_done, file=open('starts', 'a'), flush=True)
subprocess.run(['scontrol', 'show', 'job', job], stdout=open('shown', 'w'))
for epoch in run.epochs():
    list(epoch.batches(range(9)))
    epoch.report(0)
    if epoch.number == 2:
        signal.signal(signal.SIGUSR1, lambda *_: subprocess.run(['scontrol', 'requeue', job]))
        time.sleep(100)",
    );
    // Slurm may signal 30 s early, and the script needs a moment to set its handler.
    let mut command = site.leanburn("submit --recurrences 1 --job job --gpu sim --max-epochs 4 --resume --requeue --time 2 --signal USR1@80 --comment typed --parsable -- python3 train.py");
    let id = command.env("SBATCH_TIMELIMIT", "50").env("SBATCH_ARRAY_INX", "1-9").ok().output;
    wait_for(|| site.path("results/job/runs.csv").exists() && !site.table("runs").is_empty());
    // Another start of the job must not keep the task from its run.
    site.python("--max-epochs 4", "import leanburn; leanburn.connect()").ok();
    wait_for(|| {
        // Slurm kills a task that starts in the second in which it was requeued. Each update also puts the start off a little.
        std::thread::sleep(std::time::Duration::from_secs(5));
        site.program("scontrol")
            .args(["update", &format!("JobId={}", id.trim()), "StartTime=now"])
            .ran();
        site.table("runs")
            .iter()
            .any(|run| run.text("run") == "1" && run.text("outcome") == "completed")
    });
    assert_eq!(site.read("starts"), "1 0\n1 2\n");
    assert_says(site.read("shown"), &["TimeLimit=00:02:00"]);
}
