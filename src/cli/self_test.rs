//! `leanburn doctor --self-test`: checks on one GPU, under load, that what leanburn relies on holds.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Map, Value, json};

use crate::device::Meter;
use crate::device::host;
use crate::device::nvidia::card::Card;
use crate::device::nvidia::cuda::{Cuda, CudaError};
use crate::device::nvidia::cuda_load::{KERNEL_TIME, Load};
use crate::device::nvidia::cuda_timer::{self, CudaTimer};
use crate::device::nvidia::meter::NvmlMeter;
use crate::device::nvidia::sampler::Sampler;
use crate::device::nvidia::watchdog;
use crate::device::nvidia::{read_loss, sensors};
use crate::{Joules, Seconds, Watts};

/// The shares of the test's time that its longer parts take.
const READ_LOSS_SHARE: f64 = 0.1;
const AGREEMENT_SHARE: f64 = 0.12;
const NOISE_SHARE: f64 = 0.68;
/// For the clocks to rise and the power's mean to follow, while the counter's ticks are timed.
const WARM_UP: Seconds = Seconds(2.0);
/// Windows of a second need several ticks of the counter.
const LONGEST_PERIOD: Seconds = Seconds(0.25);
const SAMPLE_SPACING: Seconds = Seconds(0.07);
const TIME_TOLERANCE: f64 = 0.02;
const TIMED_SPAN: Seconds = Seconds(0.3);
const CALLS_TIMED: usize = 9;
const SHORTEST_WINDOW: Seconds = Seconds(0.5);
/// Each length of window, in shortest windows.
const WINDOWS: [usize; 5] = [1, 2, 4, 8, 16];

pub struct Check {
    pub name: &'static str,
    /// `None` if it only reports, or could not be judged.
    pub has_passed: Option<bool>,
    detail: String,
    figures: Value,
}

impl Check {
    fn new(name: &'static str, detail: impl Into<String>, figures: Value) -> Check {
        Check { name, has_passed: None, detail: detail.into(), figures }
    }

    fn skipped(name: &'static str, cause: impl fmt::Display) -> Check {
        Check::new(name, format!("not tested: {cause}."), json!({}))
    }

    fn judged(self, has_passed: bool, remedy: &str) -> Check {
        let detail = if has_passed { self.detail } else { format!("{} {remedy}", self.detail) };
        Check { has_passed: Some(has_passed), detail, ..self }
    }

    pub fn json(&self) -> Value {
        let mut all = self.figures.clone();
        (all["passed"], all["detail"]) = (self.has_passed.into(), self.detail.clone().into());
        all
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict =
            self.has_passed.map(|has_passed| if has_passed { "passed: " } else { "FAILED: " });
        write!(f, "{}{}", verdict.unwrap_or_default(), self.detail)
    }
}

/// A tick of the counter, and its period.
type Ticks = (Seconds, Seconds);

pub fn run(
    card: &Card,
    cuda: Result<Cuda, CudaError>,
    index: usize,
    length: Seconds,
    mut report: impl FnMut(Check),
) {
    // The calls are timed, and the watchdog's threads would add to that.
    watchdog::exempt_this_thread();
    let has_others = !card.processes().is_empty();
    let mut load = cuda.and_then(|cuda| Load::new(cuda, index));
    let (is_loaded, is_done) = (load.is_ok(), AtomicBool::new(false));
    report(match &load {
        Ok(_) => {
            Check::new("load", "a kernel of arithmetic on every core.", json!({"loaded": true}))
        }
        Err(error) => Check::new("load", format!("none: {error}."), json!({"loaded": false})),
    });
    std::thread::scope(|scope| {
        let (load, is_done) = (load.as_mut().ok(), &is_done);
        scope.spawn(move || {
            while !is_done.load(Relaxed) && load.as_ref().is_some_and(|load| load.run(5).is_ok()) {}
        });
        let (check, ticks) = period(card);
        report(check);
        report(disturbance(card, ticks, length * READ_LOSS_SHARE));
        report(agreement(card, ticks, length * AGREEMENT_SHARE, is_loaded || has_others));
        report(call_costs(card));
        is_done.store(true, Relaxed);
    });
    let work = |time: Seconds| match &load {
        Ok(load) => load.run((time / KERNEL_TIME).round() as usize),
        Err(_) => {
            host::sleep_until(host::now() + time);
            Ok(())
        }
    };
    report(events(cuda, index, work));
    report(noise(card, length * NOISE_SHARE, work));
}

fn period(card: &Card) -> (Check, Option<Ticks>) {
    const NAME: &str = "counter period";
    let sampler = match Sampler::start(card, None) {
        Ok(sampler) => sampler,
        Err(fault) => return (Check::skipped(NAME, fault), None),
    };
    let began = host::now();
    sampler.wait_for_start(host::now());
    for share in [0.5, 1.0] {
        sampler.mark(host::now());
        host::sleep_until(began + WARM_UP * share);
    }
    let state = sampler.state();
    let check = match (state.ticks, state.sensors.fault(), state.sensors.counter_fault()) {
        (_, Some(fault), _) => Check::new(NAME, "the card gives no energy:", json!({}))
            .judged(false, &format!("{fault}.")),
        (Some((_, period)), ..) => {
            let detail = match period.0 {
                0.0 => "it moves too often, or too unevenly, to be timed.".to_owned(),
                period => format!("it moves every {:.0} ms.", period * 1e3),
            };
            Check::new(NAME, detail, json!({"period_s": period.0}))
                .judged(period <= LONGEST_PERIOD, "Fix longer windows with `Tuner::window_steps`.")
        }
        (None, _, fault) => Check::skipped(
            NAME,
            fault.map_or("its ticks could not be timed".to_owned(), |fault| {
                format!("the counter is not used ({}), so power is sampled", fault.cause)
            }),
        ),
    };
    (check, state.ticks)
}

fn disturbance(card: &Card, ticks: Option<Ticks>, length: Seconds) -> Check {
    const NAME: &str = "reading";
    let Some((_, period)) = ticks else { return Check::skipped(NAME, "there is no counter") };
    let (end, mut shares) = (host::now() + length, Vec::new());
    for _ in (0..).take_while(|&trial| trial < 3 || host::now() < end) {
        shares.extend(read_loss::polled_share(card, period));
    }
    let Some(share) = median(shares) else {
        return Check::skipped(NAME, "the counter gave no values");
    };
    let detail = format!(
        "polled hard, the counter counts {:.0}% of what it does left alone.",
        100.0 * share
    );
    Check::new(NAME, detail, json!({"polled_share": share}))
        .judged(share >= read_loss::LEAST_SHARE, "Reads disturb it, so leanburn samples the power.")
}

/// Compares the counter with the power. It takes only two reads of the counter, so that they cannot be the cause of a
/// difference.
fn agreement(card: &Card, ticks: Option<Ticks>, length: Seconds, is_busy: bool) -> Check {
    const NAME: &str = "counter/power";
    let draws = ticks.and_then(|(tick, period)| {
        let period = period.max(Seconds(1e-3));
        let tick = read_loss::next_tick(card, period).unwrap_or(tick);
        let start = tick + period * (((host::now() - tick) / period).ceil() + 1.5);
        let read_at = |moment| {
            host::sleep_until(moment);
            let millijoules = card.energy_counter().ok()?;
            Some((
                Joules(millijoules as f64 / 1e3),
                period * ((host::now() - tick) / period).floor(),
            ))
        };
        let (end, first) = (start + period * (length / period).ceil(), read_at(start)?);
        let mut samples = Vec::new();
        while samples.is_empty() || host::now() + SAMPLE_SPACING < end {
            samples.push(card.mean_power().ok()?);
            host::sleep_until(host::now() + SAMPLE_SPACING);
        }
        let (last, weight) = (read_at(end)?, 1.0 / samples.len() as f64);
        Some(((last.0 - first.0) / (last.1 - first.1), samples.into_iter().sum::<Watts>() * weight))
    });
    let Some((counted, sampled)) = draws else {
        return Check::skipped(NAME, "the card does not give both");
    };
    let detail = format!("{counted:.1} by the counter, {sampled:.1} sampled.");
    let check = Check::new(NAME, detail, json!({"counter_w": counted.0, "sampled_w": sampled.0}));
    match (counted / sampled - 1.0).abs() <= sensors::AGREEMENT {
        false if counted > sampled && card.name.contains("GH200") => Check {
            detail: check.detail + " On this module the counter includes the CPU.",
            ..check
        },
        false if !is_busy => Check { detail: check.detail + " They may differ at idle.", ..check },
        agrees => check.judged(agrees, "Do not trust this card's energy: update its driver."),
    }
}

fn call_costs(card: &Card) -> Check {
    type Call = fn(&Card) -> bool;
    let calls: [(&str, Call); 6] = [
        ("counter", |card| card.energy_counter().is_ok()),
        ("power", |card| card.mean_power().is_ok()),
        ("instant_power", |card| card.instant_power().is_ok()),
        ("limit", |card| card.limit().is_ok()),
        ("throttling", |card| (card.is_throttled(), true).1),
        ("processes", |card| (card.processes(), true).1),
    ];
    let (mut parts, mut figures) = (Vec::new(), Map::new());
    for (name, call) in calls {
        let time = |_| {
            let began = host::now();
            call(card).then(|| (host::now() - began).0)
        };
        let cost = median((0..CALLS_TIMED).filter_map(time).collect());
        parts.extend(cost.map(|cost| format!("{} {:.2} ms", name.replace('_', " "), cost * 1e3)));
        figures.insert(format!("{name}_s"), cost.into());
    }
    Check::new("call costs", parts.join(", ") + ".", figures.into())
}

fn events(
    cuda: Result<Cuda, CudaError>,
    index: usize,
    work: impl Fn(Seconds) -> Result<(), CudaError>,
) -> Check {
    const NAME: &str = "events/host";
    let timer = cuda.and_then(|cuda| {
        cuda_timer::check_events(cuda)?;
        CudaTimer::new(cuda, &[index], &[])
    });
    let mut timer = match timer {
        Ok(timer) => timer,
        Err(error) => return Check::skipped(NAME, error),
    };
    let mut mark = || (timer.wait(), host::now());
    // The host may be slow to wake for one of them, so the best of three counts.
    let spans = (0..3).filter_map(|_| {
        let ((start, _), host_start) = mark();
        work(TIMED_SPAN).ok()?;
        let ((end, fault), host_end) = mark();
        fault.is_none().then_some((end - start, host_end - host_start))
    });
    let error = |&(by_events, by_host): &(Seconds, Seconds)| (by_events / by_host - 1.0).abs();
    match spans.min_by(|a, b| error(a).total_cmp(&error(b))).filter(|_| timer.has_events()) {
        Some(span @ (by_events, by_host)) => {
            let detail = format!("{by_events:.4} by events, {by_host:.4} by the host.");
            Check::new(NAME, detail, json!({"events_s": by_events.0, "host_s": by_host.0})).judged(
                error(&span) <= TIME_TOLERANCE,
                "Do not trust this card's times: update its driver.",
            )
        }
        None => {
            Check::new(NAME, "events cannot be recorded, so the host clock is used.", json!({}))
                .judged(false, "Update the driver.")
        }
    }
}

/// How much equal pieces of work differ, as the tuner's own meter sees them.
fn noise(card: &Card, length: Seconds, work: impl Fn(Seconds) -> Result<(), CudaError>) -> Check {
    const NAME: &str = "window noise";
    let meter = match NvmlMeter::start(&[(None, card.clone())], None, false, Default::default()) {
        Ok(meter) => meter,
        Err(fault) => return Check::skipped(NAME, fault),
    };
    let pieces = (length / SHORTEST_WINDOW).round() as usize;
    let marks = (0..=pieces).map(|_| work(SHORTEST_WINDOW).map(|()| meter.mark(true)));
    let marks: Vec<Seconds> = match marks.collect() {
        Ok(marks) => marks,
        Err(error) => {
            return Check::new(NAME, format!("the load failed: {error}."), json!({}))
                .judged(false, "Look for an Xid error in `dmesg`.");
        }
    };
    marks.last().into_iter().for_each(|&end| meter.wait_until_settled(end));
    let energy = |start, end| meter.energy_at(end)?.pop()?.since(meter.energy_at(start)?.pop()?);
    let (mut parts, mut windows) = (Vec::new(), Vec::new());
    for pieces in WINDOWS {
        let edges: Vec<Seconds> = marks.iter().copied().step_by(pieces).collect();
        let spans = || edges.array_windows().map(|&[start, end]| (start, end));
        let time = relative_deviation(spans().map(|(start, end)| (end - start).0).collect());
        let energy = relative_deviation(
            spans().filter_map(|(start, end)| Some(energy(start, end)?.0)).collect(),
        );
        let length = SHORTEST_WINDOW * pieces as f64;
        parts.extend(time.zip(energy).map(|(time, energy)| {
            format!("{length} {:.1}% and {:.1}%", 100.0 * time, 100.0 * energy)
        }));
        windows.push(
            json!({"length_s": length.0, "count": spans().count(), "time": time, "energy": energy}),
        );
    }
    let source = meter.source().name();
    let detail = format!("in time and in energy ({source}): {}.", parts.join(", "));
    Check::new(NAME, detail, json!({"energy_source": source, "windows": windows}))
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// The sample standard deviation over the mean, of at least three values.
fn relative_deviation(values: Vec<f64>) -> Option<f64> {
    let count = Some(values.len() as f64).filter(|&count| count >= 3.0)?;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    Some(variance.sqrt() / mean)
}
