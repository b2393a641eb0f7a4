//! One PyTorch run over two pretend machines.

use std::fs;
use std::path::Path;

use super::common::site::wait_for;
use super::common::{assert_close, assert_says, column, free_port, table};
use super::helper::{AS_NOBODY, Running, cluster_node, helper};
use super::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// For `sh`, on the machine whose folder is in `$NODE`.
fn rank() -> String {
    let python = std::env::var("TORCH_PYTHON").unwrap();
    let folder = Path::new(env!("CARGO_BIN_EXE_leanburn")).parent().unwrap().display();
    format!(
        "env -C $NODE STAND_IN_DIR=$NODE LD_LIBRARY_PATH=$NODE TMPDIR=$NODE PATH={folder}:$PATH PYTHONPATH={ROOT}/python \
         GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1 MASTER_ADDR=127.0.0.1 MASTER_PORT={} {python} -B {ROOT}/tests/scripts/nodes.py",
        free_port()
    )
}

/// As torchrun would, with one on each node.
fn start(machines: &[Machine; 2]) -> [Running; 2] {
    let line = format!("exec {} 2> errors", rank());
    [0, 1].map(|node| {
        let mut command = machines[node].command("sh");
        command.args(["-c", &line]).env("NODE", machines[node].path("")).env("WORLD_SIZE", "2");
        Running(
            command
                .envs(["RANK", "GROUP_RANK"].map(|name| (name, node.to_string())))
                .spawn()
                .unwrap(),
        )
    })
}

#[test]
#[ignore = "needs Slurm, root and PyTorch"]
fn two_slurm_nodes_are_tuned_alike_without_root_and_their_energy_is_summed() {
    std::env::var("TEST_SLURM").expect("run this under .ci/with-slurm");
    let (rank, first, second) = (rank(), cluster_node(), cluster_node());
    let machines = [first, second.with(0, "DEMAND", 140.0)];
    let _helpers = machines.each_ref().map(|machine| helper(machine, &[]));
    let [first, second] = machines.each_ref().map(|machine| machine.path("").display().to_string());
    let line = format!(
        "NODE={first}; [ $SLURM_PROCID = 0 ] || NODE={second}; LEANBURN_HELPER=$NODE/helper.sock LEANBURN_STATE_DIR=$NODE/own exec {AS_NOBODY} {rank}"
    );
    let (code, text) =
        run(machines[0].command("srun").args(["--nodes=2", "--ntasks=2", "sh", "-c", &line]));
    assert_eq!(code, Some(0), "{text}");

    let (runs, results) = (table(machines[0].path("results"), "runs"), machines[0].path("results"));
    assert_eq!(
        (runs[0].text("hardware"), runs[0].text("warnings")),
        ("2 x (Stand-in 260 x1)", ""),
        "{text}"
    );
    assert!(runs[0].number("power_limit_w") < 260.0 && !machines[1].path("results").exists());
    assert_eq!(column(&table(results, "epochs"), "metric"), ["1", "2"]);
    assert_eq!(machines[0].calls("set"), machines[1].calls("set"));
    let truth = |machine: &Machine| {
        let text = fs::read_to_string(machine.path("truth")).unwrap();
        let told: Vec<f64> =
            text.split_whitespace().map(|number| number.parse().unwrap()).collect();
        assert_eq!(machine.get(0, "LIMIT"), 260.0);
        // The run began a moment before the script knew of it.
        told[3] - told[1]
            + machine.get(0, "DEMAND") * (runs[0].number("time_s") - (told[2] - told[0]))
    };
    let truth = machines.iter().map(truth).sum();
    println!("{} J for {truth} J", runs[0].number("energy_j"));
    assert_close(runs[0].number("energy_j"), truth, 0.02);
}

#[test]
#[ignore = "needs PyTorch"]
fn if_one_node_cannot_set_its_limit_none_does() {
    let machines = [Machine::new(1), Machine::new(1).with(0, "SET_ERROR", 4.0)];
    let ranks = start(&machines);
    let have_ended_well = ranks.map(|mut rank| rank.0.wait().unwrap().success());
    let errors =
        machines.each_ref().map(|machine| fs::read_to_string(machine.path("errors")).unwrap());
    assert_eq!(have_ended_well, [true; 2], "{errors:?}");
    assert_says(errors.concat(), &["not tuned on any node", "no permission"]);
    assert_eq!(
        Vec::from_iter(machines[0].calls("set").iter().map(|call| call.1 == 260.0)),
        [false, true]
    );
    let windows = table(machines[0].path("results"), "windows");
    assert!(
        windows.iter().all(|one| one.text("power_limit_w") == "260" || one.number("weight") == 0.0)
    );
}

#[test]
fn a_node_accepts_any_limit_if_the_gpu_is_simulated() {
    let machine = Machine::new(1);
    let line = format!(
        r#"echo '{{"type": "set", "limit_w": 150}}' | '{}' node --gpu sim --ranks 1"#,
        env!("CARGO_BIN_EXE_leanburn")
    );
    let (_, text) = run(machine.command("sh").args(["-c", &line]));
    assert_says(text, &[r#""not_set":0.0"#]);
    assert!(machine.calls("set").is_empty());
}

#[test]
#[ignore = "needs PyTorch"]
fn a_lost_node_leaves_no_limit_and_hangs_nobody() {
    let machines = [Machine::new(1), Machine::new(1)];
    let [mut first, second] = start(&machines);
    wait_for(|| machines[1].get(0, "LIMIT") < 260.0);
    drop(second);
    wait_for(|| first.0.try_wait().unwrap().is_some());
    wait_for(|| machines.iter().all(|machine| machine.get(0, "LIMIT") == 260.0));
    assert_eq!(column(&table(machines[0].path("results"), "runs"), "outcome"), ["failed"]);
}

#[test]
#[ignore = "needs PyTorch"]
fn running_out_of_memory_on_another_node_is_blamed_on_the_batch_size() {
    let machines = [Machine::new(1), Machine::new(1)];
    fs::write(machines[1].path("crowded"), "").unwrap();
    let ranks = start(&machines);
    assert_eq!(ranks.map(|mut rank| rank.0.wait().unwrap().success()), [false; 2]);
    assert_eq!(table(machines[0].path("results"), "runs")[0].text("outcome"), "out_of_memory");
}

#[test]
#[ignore = "needs PyTorch"]
fn one_command_on_each_node_is_one_tuned_run() {
    const UNEDITED: &str = "
import os, time, torch
torch.distributed.init_process_group('gloo')
print(os.getpid(), file=open('processes-0', 'w'), flush=True)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in torch.utils.data.DataLoader(torch.ones(4000, 4), 8):
    model(batch).sum().backward(); time.sleep(0.02); optimizer.step()
time.sleep(1)";
    let python = std::env::var("TORCH_PYTHON").unwrap();
    for_each(["Kubeflow", "torchrun"], |scheduler| {
        let (machines, port) = ([Machine::new(1), Machine::new(1)], free_port().to_string());
        for_each(0..2, |node: usize| {
            fs::write(machines[node].path("train.py"), UNEDITED).unwrap();
            let mut command = leanburn(
                &machines[node],
                &["run", "--job=job", "--eta", "1", "--gpu=0", "--", &python],
            );
            command.envs([
                ("GLOO_SOCKET_IFNAME", "lo"),
                ("OMP_NUM_THREADS", "1"),
                ("PYTHONDONTWRITEBYTECODE", "1"),
            ]);
            let torchrun = format!(
                "-m torch.distributed.run --nnodes 2 --node-rank {node} --master-addr 127.0.0.1 --master-port {port}"
            );
            match scheduler {
                "torchrun" => command.args(torchrun.split(' ')),
                // Each pod has a host name of its own, for which NODE_RANK stands here.
                _ => command
                    .envs([
                        ("MASTER_ADDR", "127.0.0.1"),
                        ("MASTER_PORT", &port),
                        ("WORLD_SIZE", "2"),
                    ])
                    .envs(["RANK", "NODE_RANK"].map(|name| (name, node.to_string()))),
            };
            let (code, text) = run(command.arg("train.py"));
            assert_eq!((code, text.contains("Report:")), (Some(0), node == 0), "{text}");
        });
        let runs = table(machines[0].path("results"), "runs");
        let fields = ["hardware", "outcome", "steps", "batch_size"]
            .map(|name| column(&runs, name).join(" "));
        assert_eq!(fields, ["2 x (Stand-in 260 x1)", "completed", "500", "16"]);
        assert!(!machines[1].path("results").exists() && !machines[1].calls("set").is_empty());
        assert_eq!(
            (machines[0].calls("set"), machines[1].get(0, "LIMIT")),
            (machines[1].calls("set"), 260.0)
        );
    });
}
