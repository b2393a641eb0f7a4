use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use super::common::{assert_close, assert_says, parse_csv};
use super::stand_ins::Cuda;
use super::*;

fn measured(command: &mut Command) -> serde_json::Value {
    let output =
        command.args(["--format=json", "--output=-", "--", "sleep", "0.5"]).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[test]
fn measure_takes_the_gpus_that_cuda_would_show() {
    let cases = [
        (Cuda::Current, None, "auto", Some(350.0)),
        (Cuda::Current, None, "0", Some(200.0)),
        (Cuda::Current, Some("2,GPU-b0,9,0"), "auto", Some(150.0)),
        (Cuda::Current, Some(""), "auto", None),
        (Cuda::Current, None, "none", None),
        (Cuda::Missing, None, "0", Some(50.0)),
        (Cuda::Missing, Some("2,1"), "0", Some(200.0)),
        (Cuda::Missing, Some("1,x,2"), "auto", Some(100.0)),
        (Cuda::Missing, None, "GPU-c0c1,GPU-A0", Some(250.0)),
    ];
    for (cuda, visible, gpu, draw) in cases {
        let machine = Machine::new(3)
            .with_cuda(cuda)
            .with(0, "DEMAND", 50.0)
            .with(1, "DEMAND", 100.0)
            .with(2, "DEMAND", 200.0);
        let mut command = leanburn(&machine, &["measure", "--gpu", gpu]);
        let result = measured(command.envs(visible.map(|list| ("CUDA_VISIBLE_DEVICES", list))));
        let time = result["time_s"].as_f64().unwrap();
        assert!(
            time >= 0.5 && machine.calls("context").is_empty() && machine.calls("set").is_empty()
        );
        assert_eq!(result["energy_source"], if draw.is_some() { "counter" } else { "none" });
        match draw {
            Some(draw) => assert_close(result["energy_j"].as_f64().unwrap() / time, draw, 0.1),
            None => assert!(result["energy_j"].is_null()),
        }
    }
}

#[test]
fn measure_passes_on_output_and_status_and_writes_its_result_apart() {
    let machine = Machine::new(1);
    let script = ["--", "sh", "-c", "echo \"$0\"; echo err >&2; exit 3", "a $b"];
    let output = leanburn(&machine, &["measure", "--format=csv", "--output=out.csv"])
        .args(script)
        .output()
        .unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..], &output.stderr[..]),
        (Some(3), &b"a $b\n"[..], &b"err\n"[..])
    );
    let rows = parse_csv(&std::fs::read_to_string(machine.path("out.csv")).unwrap());
    assert!(rows[0].number("energy_j") > 0.0 && rows[0].text("energy_source") == "counter");

    let table = leanburn(&machine, &["measure", "true"]).output().unwrap();
    assert!(table.stdout.is_empty());
    assert_says(String::from_utf8(table.stderr).unwrap(), &["time_s", "energy_j", "counter"]);
}

#[test]
fn measure_passes_a_signal_on_and_still_reports() {
    let machine = Machine::new(1);
    let mut command =
        leanburn(&machine, &["measure", "--", "sh", "-c", "echo started; exec sleep 60"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next();
    send(libc::SIGTERM, &child);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGTERM));
    assert_says(String::from_utf8(output.stderr).unwrap(), &["energy_j"]);
}

#[test]
fn measure_refuses_before_it_runs_the_command() {
    let machine = Machine::new(2);
    let cases = [
        ("--gpu=5", "no GPU \"5\" among the 2"),
        ("--gpu=1,GPU-a0", "twice"),
        ("--gpu=sim", "simulated"),
        ("--output=no/such", "cannot write"),
    ];
    for (flag, says) in cases {
        let (code, text) = run(&mut leanburn(&machine, &["measure", flag, "--", "touch", "ran"]));
        assert_says(text, &[says]);
        assert!(code != Some(0) && !machine.path("ran").exists());
    }
    assert_eq!(run(&mut leanburn(&machine, &["measure", "--", "no-such-program"])).0, Some(127));
}

#[test]
fn doctor_tells_each_gpu_apart_and_changes_nothing() {
    let machine = Machine::new(4)
        .with(1, "COUNTER_ERROR", 27.0)
        .with(1, "ENFORCED", 200.0)
        .with(2, "MIG", 1.0)
        .with(3, "LOST", 1.0);
    let (code, text) = run(&mut leanburn(&machine, &["doctor"]));
    assert_says(
        text,
        &[
            "GPU-a0a1a2a3-",
            "by the counter",
            "100 W to 260 W",
            "instant power",
            "200 W enforced",
            "MIG",
            "does not answer",
        ],
    );
    assert!(code == Some(0) && !machine.path("calls").exists() && !machine.path("state").exists());
}

#[test]
fn doctor_says_how_to_get_a_missing_driver() {
    let machine = Machine::new(0).without_nvml().with_cuda(Cuda::Missing);
    let (code, text) = run(&mut leanburn(&machine, &["doctor"]));
    assert_says(text, &["Install the NVIDIA driver", "host clock", "--gpu sim", "\nNo GPU"]);
    assert_eq!(
        (code, run(&mut leanburn(&machine, &["doctor", "--self-test"])).0),
        (Some(0), Some(1))
    );
}
