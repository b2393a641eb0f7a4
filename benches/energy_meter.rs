//! The energy meter on the NVML stand-in, beside two bare readings of the same counter, with a draw
//! that varies. Fails if it errs by over 3% in 0.25 s or 1% in 1 s, or uses 1% of a core.

#[path = "../tests/common/mod.rs"]
mod common;
#[path = "../tests/stand_ins/mod.rs"]
mod stand_ins;

use std::thread::sleep;
use std::time::Duration;

use leanburn::unstable::CommandMeter;
use leanburn::{BoxError, Gpu};
use stand_ins::Machine;

/// Seconds, trials, and the error allowed in the worst of them.
const SPANS: [(f64, u32, f64); 3] = [(0.25, 30, 0.03), (1.0, 12, 0.01), (3.0, 3, 0.01)];
const IDLE: f64 = 60.0;
const BUSY: f64 = 180.0;
/// A name, the wave on top of the draw, and whether the card idles outside the span.
type Pattern = (&'static str, &'static [(&'static str, f64)], bool);
const PATTERNS: [Pattern; 3] = [
    ("sine, 120-240 W, 1.3 s", &[("SWING", 60.0), ("SWING_PERIOD", 1.3)], false),
    (
        "square, 120-240 W, 0.9 s",
        &[("SWING", 60.0), ("SWING_PERIOD", 0.9), ("SWING_IS_SQUARE", 1.0)],
        false,
    ),
    ("burst from 60 to 180 W", &[], true),
];

fn seconds_on(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn measure((name, _, is_burst): Pattern) -> Result<(), BoxError> {
    let library = c"libnvidia-ml.so.1";
    // SAFETY: nvml.c gives these functions these types.
    let (truth, set_demand) = unsafe {
        let truth =
            stand_ins::function::<extern "C" fn(i32, f64) -> f64>(library, c"stand_in_energy");
        truth
            .zip(stand_ins::function::<extern "C" fn(i32, f64)>(library, c"stand_in_set_demand"))
            .ok_or("no stand-in")?
    };
    let nvml = nvml_wrapper::Nvml::init()?;
    let card = nvml.device_by_index(0)?;
    let read = || {
        card.total_energy_consumption()
            .map(|bare| (truth(0, seconds_on(libc::CLOCK_MONOTONIC)), bare as f64 / 1e3))
    };
    let mut meter = CommandMeter::open(&Gpu::Auto)?;

    let mut is_met = true;
    for (span, trials, allowed) in SPANS {
        let (mut ours, mut bare) = (Vec::new(), Vec::new());
        for trial in 0..trials {
            // Spread the starts over the counter's period.
            sleep(Duration::from_secs_f64(0.1 * f64::from(trial) / f64::from(trials)));
            let (readings, measured) = meter.measure(|| {
                let before = read();
                set_demand(0, BUSY);
                sleep(Duration::from_secs_f64(span));
                set_demand(0, if is_burst { IDLE } else { BUSY });
                (before, read())
            });
            let (before, after) = (readings.0?, readings.1?);
            let error = |energy: f64| (energy / (after.0 - before.0) - 1.0).abs();
            ours.push(error(measured.usage.energy().ok_or("no energy")?.0));
            bare.push(error(after.1 - before.1));
        }
        let worst = |errors: &[f64]| errors.iter().copied().fold(0.0, f64::max);
        let describe = |errors: &[f64]| {
            format!(
                "mean {:5.2}%, worst {:5.2}%",
                100.0 * errors.iter().sum::<f64>() / f64::from(trials),
                100.0 * worst(errors)
            )
        };
        println!(
            "{name:<26}{span:>5} s   leanburn: {}   two readings: {}",
            describe(&ours),
            describe(&bare)
        );
        is_met &= worst(&ours) <= allowed;
    }

    let before = seconds_on(libc::CLOCK_PROCESS_CPUTIME_ID);
    sleep(Duration::from_secs(5));
    let share = (seconds_on(libc::CLOCK_PROCESS_CPUTIME_ID) - before) / 5.0;
    println!("{name:<26}the meter uses {:.2}% of a core", 100.0 * share);
    if is_met && share < 0.01 { Ok(()) } else { Err("the meter missed its target".into()) }
}

fn main() -> Result<(), BoxError> {
    if let Ok(index) = std::env::var("PATTERN") {
        return measure(PATTERNS[index.parse::<usize>()?]);
    }
    let mut is_met = true;
    for (index, (_, settings, is_burst)) in PATTERNS.into_iter().enumerate() {
        let machine = Machine::new(1).with(0, "DEMAND", if is_burst { IDLE } else { BUSY });
        settings.iter().for_each(|&(field, value)| machine.set(0, field, value));
        is_met &= machine
            .command(std::env::current_exe()?)
            .env("PATTERN", index.to_string())
            .status()?
            .success();
    }
    if is_met { Ok(()) } else { Err("the meter missed its target".into()) }
}
