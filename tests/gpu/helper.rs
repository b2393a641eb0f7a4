//! `leanburn helper`, with real users and real processes.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use rand::{RngExt, SeedableRng};

use super::common::postgres::is_root;
use super::common::site::{TOY, wait_for};
use super::common::{assert_says, table};
use super::*;

const UUID: &str = "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf";
/// Runs a command as nobody, who may still read the checkout and its tools.
pub const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups --securebits=+no_setuid_fixup --inh-caps=+dac_read_search --ambient-caps=+dac_read_search";

/// Killed when it is dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn helper(machine: &Machine, flags: &[&str]) -> Running {
    let log = File::options().append(true).create(true).open(machine.path("log")).unwrap();
    let mut command = leanburn(machine, &["helper", "--socket=helper.sock"]);
    let running = Running(command.args(flags).stderr(log).spawn().unwrap());
    wait_for(|| UnixStream::connect(machine.path("helper.sock")).is_ok());
    running
}

/// One on which every user may work, and only root may set a limit.
pub fn cluster_node() -> Machine {
    assert!(is_root(), "run this as root");
    let machine = Machine::new(1).with(0, "NEEDS_ROOT", 1.0);
    fs::write(machine.path("processes-0"), "").unwrap();
    for (name, mode) in [("", 0o1777), ("gpus", 0o666), ("processes-0", 0o666)] {
        fs::set_permissions(machine.path(name), Permissions::from_mode(mode)).unwrap();
    }
    machine
}

fn as_nobody(machine: &Machine, line: &str) -> Command {
    let mut command = machine.command("sh");
    command.args(["-c", &format!("exec {AS_NOBODY} {} {line}", env!("CARGO_BIN_EXE_leanburn"))]);
    command
        .env("LEANBURN_HELPER", machine.path("helper.sock"))
        .env("LEANBURN_STATE_DIR", machine.path("own"));
    command
}

fn training(machine: &Machine) -> Command {
    let script = format!("sh -c 'echo $$ >> processes-0; exec python3 -B {TOY}'");
    let mut command = as_nobody(
        machine,
        &format!("run --job=job --gpu=0 --batch-size=64 --eta=1 --max-epochs=1 -- {script}"),
    );
    command.env("STEP_SECONDS", "0.025");
    command
}

fn compute_on(machine: &Machine, process: u32) {
    let file = File::options().append(true).create(true).open(machine.path("processes-0"));
    writeln!(file.unwrap(), "{process}").unwrap();
}

struct Caller(BufReader<UnixStream>);

impl Caller {
    fn new(machine: &Machine) -> Caller {
        Caller(BufReader::new(UnixStream::connect(machine.path("helper.sock")).unwrap()))
    }

    fn say(&mut self, text: &str) -> String {
        let (_, mut answer) = (self.0.get_mut().write_all(text.as_bytes()), String::new());
        self.0.read_line(&mut answer).map_or(String::new(), |_| answer)
    }

    fn set(&mut self, watts: u32) -> String {
        self.say(&format!("{{\"type\":\"set\",\"gpu\":\"{UUID}\",\"limit_mw\":{watts}000}}\n"))
    }
}

#[test]
#[ignore = "needs root"]
fn a_user_without_root_tunes_through_it_down_to_its_lowest_limit() {
    let machine = cluster_node();
    assert_says(
        run(as_nobody(&machine, "doctor").env_remove("LEANBURN_HELPER")).1,
        &["`leanburn helper`"],
    );
    let _helper = helper(&machine, &["--lowest-limit=180"]);
    assert_says(run(&mut as_nobody(&machine, "doctor")).1, &["through the helper, down to 180 W"]);
    let (code, text) = run(&mut training(&machine));
    let tuned = &table(machine.path("results"), "runs")[0];
    assert_eq!(
        (code, tuned.text("warnings"), machine.get(0, "LIMIT")),
        (Some(0), "", 260.0),
        "{text}"
    );
    assert!(tuned.number("power_limit_w") < 260.0, "{text}");
    assert!(machine.calls("set").iter().all(|call| (180.0..=260.0).contains(&call.1)));
    assert_says(
        fs::read_to_string(machine.path("log")).unwrap(),
        &["user 65534: Stand-in", "is at 260 W"],
    );
}

#[test]
#[ignore = "needs root"]
fn training_goes_on_with_one_warning_on_another_users_gpu_outside_the_group_and_after_a_kill() {
    for_each(["another user", "its group", "does not answer"], |cause| {
        let machine = cluster_node();
        let running = helper(&machine, if cause == "its group" { &["--group=root"] } else { &[] });
        if cause == "another user" {
            // It runs no kernel, so the tuner does not mind it.
            machine.set(0, "IDLE_STRANGERS", 1.0);
            compute_on(&machine, std::process::id());
        }
        let script =
            training(&machine).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        if cause == "does not answer" {
            wait_for(|| machine.get(0, "LIMIT") < 260.0);
            drop(running);
        }
        let ended = script.wait_with_output().unwrap();
        let text = String::from_utf8(ended.stderr).unwrap();
        assert!(
            ended.status.success() && text.matches("limit is not tuned").count() == 1,
            "{text}"
        );
        assert_says(text, &[cause]);
        assert_eq!(machine.calls("set").is_empty(), cause != "does not answer");
    });
}

#[test]
fn a_lease_is_one_connections_never_above_the_limit_found_and_ends_when_another_user_starts() {
    let machine = Machine::new(1).with(0, "LIMIT", 220.0);
    let _helper = helper(&machine, &["--lowest-limit=150", "--metrics=gpus.prom"]);
    let mut caller = Caller::new(&machine);
    assert_says(caller.set(200), &["has no process"]);
    compute_on(&machine, std::process::id());
    assert_says(caller.set(120), &["lowest limit is 150 W"]);
    let limits = [200, 260, 160].map(|watts| (caller.set(watts), machine.get(0, "LIMIT")).1);
    assert_eq!(limits, [200.0, 220.0, 160.0]);
    assert_says(Caller::new(&machine).set(180), &["taken"]);
    let line = format!("leanburn_gpu_power_limit_watts{{uuid=\"{UUID}\"}} 160\n");
    wait_for(|| fs::read_to_string(machine.path("gpus.prom")).unwrap().contains(&line));

    machine.set(0, "STRANGERS", 1.0);
    wait_for(|| machine.get(0, "LIMIT") == 220.0);
    assert_says(caller.set(160), &["another user"]);
}

#[test]
fn slow_and_malformed_callers_hold_up_no_other_and_a_second_helper_is_refused() {
    let machine = Machine::new(1);
    let _helper = helper(&machine, &[]);
    compute_on(&machine, std::process::id());
    let mut slow = Caller::new(&machine);
    slow.0.get_mut().write_all(b"{\"type\":").unwrap();
    for line in ["[]\n", "{\"type\":\"reset\"}\n", &"x".repeat(300)] {
        let mut caller = Caller::new(&machine);
        assert_says(caller.say(line), &["no request"]);
        assert_eq!(caller.set(200), "");
    }
    assert_says(slow.say("\"energy\"}\n"), &["does not pass on"]);
    assert_says(
        run(&mut leanburn(&machine, &["helper", "--socket=helper.sock"])).1,
        &["Run one helper"],
    );
    assert_says(Caller::new(&machine).set(200), &["done"]);
    let mut crowd: Vec<Caller> = (0..40).map(|_| Caller::new(&machine)).collect();
    assert_eq!(crowd[39].set(200), "");
}

#[test]
fn no_limit_is_left_changed_by_200_kills_of_clients_and_of_the_helper() {
    let source = format!(
        "
import itertools, socket
link = socket.socket(socket.AF_UNIX)
link.connect('helper.sock')
for watts in itertools.cycle([200, 150, 260, 100]):
    link.sendall(b'{{\"type\":\"set\",\"gpu\":\"{UUID}\",\"limit_mw\":%d000}}\\n' % watts)
    link.recv(999)"
    );
    for_each(0..2, |seed| {
        let (machine, mut random) =
            (Machine::new(1), rand::rngs::Xoshiro256PlusPlus::seed_from_u64(seed));
        let mut running = helper(&machine, &[]);
        compute_on(&machine, std::process::id());
        for _ in 0..100 {
            let sets = machine.calls("set").len();
            let client = Running(
                machine
                    .command("python3")
                    .args(["-S", "-c", &source])
                    .stderr(Stdio::null())
                    .spawn()
                    .unwrap(),
            );
            wait_for(|| machine.calls("set").len() > sets);
            std::thread::sleep(Duration::from_micros(random.random_range(0..40_000)));
            if random.random() {
                drop(running);
                drop(client);
                running = helper(&machine, &[]);
            } else {
                drop(client);
            }
            let range = format!("{{\"type\":\"range\",\"gpu\":\"{UUID}\"}}\n");
            wait_for(|| Caller::new(&machine).say(&range).contains("lowest_mw"));
            assert_eq!(machine.get(0, "LIMIT"), 260.0);
        }
    });
}

#[test]
fn it_passes_on_the_cpus_energy() {
    let machine = Machine::new(0);
    let zone = machine.path("powercap/intel-rapl:0");
    fs::create_dir_all(&zone).unwrap();
    fs::write(zone.join("name"), "package-0").unwrap();
    fs::write(zone.join("max_energy_range_uj"), "262000000000").unwrap();
    let source = "
import os, time
file, start = os.open('powercap/intel-rapl:0/energy_uj', os.O_WRONLY | os.O_CREAT), time.monotonic()
while True: os.pwrite(file, b'%015d' % (80e6 * (time.monotonic() - start)), 0); time.sleep(0.003)";
    let _counter = Running(machine.command("python3").args(["-S", "-c", source]).spawn().unwrap());
    wait_for(|| zone.join("energy_uj").metadata().is_ok_and(|file| file.len() > 0));
    let _helper = helper(&machine, &["--rapl"]);
    let mut command =
        leanburn(&machine, &["measure", "--format=csv", "--output=-", "--", "sleep", "3"]);
    command.env("LEANBURN_HELPER", "helper.sock").env("LEANBURN_POWERCAP_DIR", "nowhere");
    let measured = &common::parse_csv(&run(&mut command).1)[0];
    assert_eq!(measured.text("energy_source"), "rapl");
    common::assert_close(draw(measured), 80.0, 0.05);
}

#[test]
fn it_finds_a_driver_that_comes_late_and_does_not_hold_it_while_idle() {
    const DRIVER_NOT_LOADED: f64 = 9.0;
    let machine = Machine::new(1).with(0, "OUTAGE", DRIVER_NOT_LOADED);
    let helper = helper(&machine, &[]);
    let machine = machine.with(0, "OUTAGE", 0.0);
    let doctor = leanburn(&machine, &["doctor"])
        .env("LEANBURN_HELPER", machine.path("helper.sock"))
        .output();
    assert_says(String::from_utf8(doctor.unwrap().stdout).unwrap(), &["yes, through the helper"]);
    let libraries = || fs::read_to_string(format!("/proc/{}/maps", helper.0.id())).unwrap();
    wait_for(|| !libraries().contains("libnvidia-ml"));
}

#[test]
#[ignore = "needs root"]
fn root_in_a_container_uses_a_socket_that_is_mounted() {
    let machine = cluster_node();
    let _helper = helper(&machine, &[]);
    let script = format!(
        "mount -t tmpfs none /run && mkdir /run/leanburn-helper && ln -s \"$PWD/helper.sock\" /run/leanburn-helper/socket && \
         exec setpriv --bounding-set=-sys_admin --inh-caps=-sys_admin {} doctor",
        env!("CARGO_BIN_EXE_leanburn")
    );
    let doctor = machine
        .command("unshare")
        .args(["--mount", "sh", "-c", &script])
        .env_remove("LEANBURN_HELPER")
        .output();
    assert_says(String::from_utf8(doctor.unwrap().stdout).unwrap(), &["yes, through the helper"]);
}
