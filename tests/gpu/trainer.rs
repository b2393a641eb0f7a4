//! A training program that tests run in a process of its own: this test program, started again.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use leanburn::unstable::{Location, PciAddress, located};
use leanburn::{Job, Target, TrainingDevice, Tuner};
use serde::{Deserialize, Serialize};

use super::common::{Row, table};
use super::stand_ins::{self, Machine};

pub const STEP_TIME: f64 = 0.01;
pub const PROFILE_STEPS: usize = 25;
pub const STEPS: usize = 200;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The CUDA indices to train on. With none, the CPU.
    pub on: Vec<usize>,
    /// In their place, devices under Vulkan, each with its PCI bus if it tells that.
    pub vulkan_bus: Vec<Option<u32>>,
    pub hides_devices: bool,
    pub gpu: Option<String>,
    pub has_target: bool,
    pub epochs: usize,
    /// In each epoch, if not `STEPS`.
    pub steps: Option<usize>,
    /// After the first epoch, wait for a line that says how to go on.
    pub pauses: bool,
    pub handler: Option<Handler>,
}

/// The program's own handling of SIGTERM, which lets the loop end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Handler {
    BeforeTuner,
    AfterTuner,
    ExitsAtOnce,
    Ignores,
}

impl Plan {
    pub fn on(devices: &[usize]) -> Plan {
        Plan { on: devices.to_vec(), epochs: 1, ..Plan::default() }
    }

    pub fn pausing() -> Plan {
        Plan { pauses: true, epochs: 2, ..Plan::on(&[0]) }
    }

    pub fn command(&self, machine: &Machine) -> Command {
        let mut command = machine.command(std::env::current_exe().unwrap());
        command.args(["--exact", "trainer::program", "--ignored", "--nocapture"]);
        command.env("PLAN", serde_json::to_string(self).unwrap());
        command
    }

    pub fn start(&self, machine: &Machine) -> Training {
        Training::start(self.command(machine), self.pauses)
    }

    pub fn train(&self, machine: &Machine) -> String {
        self.start(machine).finish()
    }
}

pub struct Training {
    pub child: Child,
    output: BufReader<ChildStdout>,
}

impl Training {
    /// Returns once the program has paused, if it is going to.
    pub fn start(mut command: Command, pauses: bool) -> Training {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut training = Training { child, output };
        if pauses && !training.output.by_ref().lines().any(|line| line.unwrap().ends_with("paused"))
        {
            panic!("it never paused: {:?}", training.end(""));
        }
        training
    }

    /// Sends `order`, and returns the status and standard error.
    pub fn end(mut self, order: &str) -> (ExitStatus, String) {
        let _ = writeln!(self.child.stdin.as_mut().unwrap(), "{order}");
        let output = self.child.wait_with_output().unwrap();
        (output.status, String::from_utf8(output.stderr).unwrap())
    }

    /// Lets it train to its end, and returns its warnings.
    #[track_caller]
    pub fn finish(self) -> String {
        let (status, errors) = self.end("go on");
        assert!(status.success(), "{status}: {errors}");
        errors
            .lines()
            .filter(|line| line.contains("warning"))
            .flat_map(|line| [line, "\n"])
            .collect()
    }
}

pub fn rows(machine: &Machine, name: &str) -> Vec<Row> {
    table(machine.path("results"), name)
}

#[test]
#[ignore = "the other tests start this as a program"]
fn program() {
    let Ok(plan) = std::env::var("PLAN") else { return };
    assert!(std::env::var_os("STAND_IN_DIR").is_some(), "this must never see a real GPU");
    let plan: Plan = serde_json::from_str(&plan).unwrap();
    let is_told = Arc::new(AtomicBool::new(false));
    let listen = || signal_hook::flag::register(libc::SIGTERM, Arc::clone(&is_told)).unwrap();
    match plan.handler {
        Some(Handler::BeforeTuner) => _ = listen(),
        Some(Handler::ExitsAtOnce) => {
            signal_hook::flag::register_conditional_shutdown(
                libc::SIGTERM,
                42,
                Arc::new(true.into()),
            )
            .unwrap();
        }
        // SAFETY: ignoring a signal runs no code.
        Some(Handler::Ignores) => _ = unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) },
        _ => {}
    }

    let job = Job::new("job").start_at(32).max_epochs(plan.epochs).eta(1.0);
    let job = if plan.has_target {
        job.target(Target::at_least(plan.epochs as f64)).policy(leanburn::Policy::Zeus)
    } else {
        job
    };
    let mut tuner = Tuner::open("results", job).unwrap().window_steps(5, PROFILE_STEPS);
    tuner = tuner.gpu(plan.gpu.as_deref().unwrap_or("auto").parse::<leanburn::Gpu>().unwrap());
    let framework = Framework::new(&plan.on);
    if !plan.hides_devices {
        let devices = plan.on.iter().map(|&index| TrainingDevice::cuda(index));
        let on_bus = |bus| PciAddress { domain: 0, bus, device: 0 };
        let vulkan =
            plan.vulkan_bus.iter().map(|&bus| located(move || Location::Vulkan(bus.map(on_bus))));
        let is_on_cpu = plan.on.is_empty() && plan.vulkan_bus.is_empty();
        for device in devices.chain(vulkan).chain(is_on_cpu.then(TrainingDevice::cpu)) {
            let framework = framework.clone();
            tuner = tuner.on(device.wait_with(move || {
                framework.flush();
                Ok(())
            }));
        }
    }

    let trained = tuner.train(|run| {
        if plan.handler == Some(Handler::AfterTuner) {
            listen();
        }
        while let Some(epoch) = run.next_epoch()? {
            let steps = plan.steps.unwrap_or(STEPS);
            assert_eq!(
                epoch.batches(0..steps).inspect(|_| framework.step(plan.hides_devices)).count(),
                steps
            );
            let number = epoch.number();
            epoch.report(number as f64)?;
            if plan.pauses && number == 1 {
                obey()?;
            }
        }
        Ok(())
    });
    trained.unwrap();
    assert_eq!(
        is_told.load(SeqCst),
        matches!(plan.handler, Some(Handler::BeforeTuner | Handler::AfterTuner))
    );
}

fn obey() -> Result<(), leanburn::BoxError> {
    println!("paused");
    match std::io::stdin().lines().next().unwrap()?.as_str() {
        "error" => Err("an error".into()),
        "panic" => panic!("a panic"),
        "exit" => std::process::exit(7),
        "abort" => std::process::abort(),
        _ => Ok(()),
    }
}

/// Like burn with fusion: it keeps steps to itself until it is asked to flush, and flushing only
/// queues them on the device.
#[derive(Clone)]
struct Framework {
    launch: Option<extern "C" fn(i32, f64)>,
    devices: Vec<usize>,
    kept: Arc<AtomicUsize>,
}

impl Framework {
    fn new(devices: &[usize]) -> Framework {
        // SAFETY: cuda.c gives the function this type.
        let launch = devices
            .first()
            .and_then(|_| unsafe { stand_ins::function(c"libcuda.so", c"stand_in_launch") });
        let framework = Framework { launch, devices: devices.to_vec(), kept: Arc::default() };
        framework.flush();
        framework
    }

    fn step(&self, is_eager: bool) {
        if self.launch.is_none() {
            return std::thread::sleep(Duration::from_secs_f64(STEP_TIME));
        }
        self.kept.fetch_add(1, SeqCst);
        if is_eager {
            self.flush();
        }
    }

    /// Each device is given more work than the one before it.
    fn flush(&self) {
        let Some(launch) = self.launch else { return };
        let time = self.kept.swap(0, SeqCst) as f64 * STEP_TIME;
        self.devices
            .iter()
            .zip(1..)
            .for_each(|(&device, times)| launch(device as i32, time * f64::from(times)));
    }
}
