//! `leanburn doctor --self-test`: checks on one GPU that what leanburn relies on holds.

use std::fmt;
use std::time::Duration;

use crate::edge::device::host::{self, HostTimer};
use crate::edge::device::nvidia::card::Card;
use crate::edge::device::nvidia::cuda::Cuda;
use crate::edge::device::nvidia::cuda_timer::{self, CudaTimer};
use crate::edge::device::nvidia::sampler::Sampler;
use crate::edge::device::{Timer, Work};
use crate::{EnergySource, Seconds, Watts};

const WATCH_TIME: Duration = Duration::from_secs(2);
/// Windows of a second need several steps of the counter.
const LONGEST_PERIOD: Seconds = Seconds(0.25);
const ENERGY_TOLERANCE: f64 = 0.1;
const TIME_TOLERANCE: f64 = 0.02;
const TIMED_SPAN: Duration = Duration::from_millis(300);

pub struct Check {
    pub name: &'static str,
    /// `None` if it could not be judged.
    pub has_passed: Option<bool>,
    detail: String,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = self
            .has_passed
            .map_or("not judged", |has_passed| if has_passed { "passed" } else { "FAILED" });
        write!(f, "{verdict}: {}", self.detail)
    }
}

pub fn run(card: &Card, cuda: Option<Cuda>, index: usize) -> [Check; 3] {
    let [counter, sampled] = [EnergySource::Counter, EnergySource::Sampled]
        .map(|source| Sampler::start(card, source, None));
    counter.wait_for(2, host::now());
    let start = host::now();
    std::thread::sleep(WATCH_TIME);
    let end = host::now();
    let draw = |sampler: &Sampler, source| {
        sampler.wait_for(1, end);
        let trace = sampler.trace();
        let energy = trace.steps.energy_at(end)? - trace.steps.energy_at(start)?;
        (trace.source == source && trace.fault.is_none()).then(|| energy / (end - start))
    };
    let draws = draw(&counter, EnergySource::Counter).zip(draw(&sampled, EnergySource::Sampled));
    let named = |name, (has_passed, detail)| Check { name, has_passed, detail };
    [
        named("counter period", period(&counter)),
        named("counter/power", agreement(draws, card.processes().is_empty())),
        named("events/host", events(cuda, index)),
    ]
}

type Verdict = (Option<bool>, String);

fn period(counter: &Sampler) -> Verdict {
    let trace = counter.trace();
    match (&trace.fault, &trace.counter_fault, trace.period) {
        (Some(cause), ..) => (
            Some(false),
            format!("the card gives no energy ({cause}). Check it with `nvidia-smi`."),
        ),
        (_, Some(cause), _) => {
            (None, format!("the counter is not used ({cause}), so power is sampled."))
        }
        (_, _, Some(period)) if period <= LONGEST_PERIOD => {
            (Some(true), format!("it moves every {:.0} ms.", period.0 * 1e3))
        }
        (_, _, Some(period)) => (
            Some(false),
            format!(
                "it moves only every {period:.2}. Fix longer windows with `Tuner::window_steps`."
            ),
        ),
        _ => (
            Some(false),
            "its steps could not be timed. Try again when the machine is less busy.".to_owned(),
        ),
    }
}

fn agreement(draws: Option<(Watts, Watts)>, is_idle: bool) -> Verdict {
    let Some((counter, sampled)) = draws else {
        return (None, "the card does not give both.".to_owned());
    };
    let figures = format!("{counter:.1} by the counter, {sampled:.1} sampled.");
    match ((counter / sampled - 1.0).abs() <= ENERGY_TOLERANCE, is_idle) {
        (true, _) => (Some(true), figures),
        (false, true) => {
            (None, format!("{figures} They may differ at idle: run this again during a training."))
        }
        (false, false) => {
            (Some(false), format!("{figures} Do not trust this card's energy: update its driver."))
        }
    }
}

fn events(cuda: Option<Cuda>, index: usize) -> Verdict {
    let timer = cuda.ok_or("there is no CUDA driver".to_owned()).and_then(|cuda| {
        cuda_timer::check_events(cuda)?;
        CudaTimer::new(cuda, HostTimer { devices: Vec::new() }, &[index], &[])
    });
    let mut timer = match timer {
        Ok(timer) => timer,
        Err(cause) => return (None, format!("{cause}.")),
    };
    let mut mark = || (timer.mark(Work::default()), host::now());
    // The host may be slow to wake for one of them, so the best of three counts.
    let spans = (0..3).filter_map(|_| {
        let ((start, _), host_start) = mark();
        std::thread::sleep(TIMED_SPAN);
        let ((end, fault), host_end) = mark();
        fault.is_none().then_some((end - start, host_end - host_start))
    });
    let error = |&(by_events, by_host): &(Seconds, Seconds)| (by_events / by_host - 1.0).abs();
    match spans.min_by(|a, b| error(a).total_cmp(&error(b))).filter(|_| timer.has_events()) {
        Some(span) => {
            let has_passed = error(&span) <= TIME_TOLERANCE;
            let remedy =
                if has_passed { "" } else { " Do not trust this card's times: update its driver." };
            (
                Some(has_passed),
                format!("{:.4} by events, {:.4} by the host.{remedy}", span.0, span.1),
            )
        }
        None => (
            Some(false),
            "events cannot be recorded, so the host clock is used. Update the driver.".to_owned(),
        ),
    }
}
