//! A thread that follows one card's energy: by its counter where that works, and else by its power.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nvml_wrapper::error::NvmlError;

use super::card::Card;
use super::counter_watch::CounterWatch;
use super::signals;
use crate::data::record::{Disturbance, EnergySource};
use crate::data::units::{Joules, Seconds, Watts};
use crate::edge::device::counter::CounterSteps;
use crate::edge::device::host;
use crate::edge::lock;

/// Faster polling of the power is said to give zeros and errors.
pub const SAMPLE_PERIOD: Seconds = Seconds(0.05);
/// A source that gives nothing new for this long is given up.
const SILENCE: Seconds = Seconds(1.5);
const CHECK_PERIOD: Seconds = Seconds(0.2);
/// For a card that does not tell its highest limit.
const MOST_POWER: Watts = Watts(2500.0);

/// Says what is disturbing the card right now.
pub type Check = Arc<dyn Fn() -> Option<Disturbance> + Send + Sync>;

pub struct Sampler {
    shared: Arc<Shared>,
}

pub struct Trace {
    pub steps: CounterSteps,
    pub source: EnergySource,
    /// The time between steps.
    pub period: Option<Seconds>,
    /// Why the counter is not the source, where it is not.
    pub counter_fault: Option<String>,
    /// Why nothing more will come.
    pub fault: Option<String>,
    pub last_disturbance: Option<(Seconds, Disturbance)>,
    is_stopped: bool,
}

struct Shared {
    trace: Mutex<Trace>,
    changed: Condvar,
}

struct Worker {
    shared: Arc<Shared>,
    card: Card,
    check: Option<Check>,
    checked: Seconds,
}

/// Why a way of following the card ended.
enum End {
    Stopped,
    Refused(String),
    Lost(String),
}

impl Sampler {
    /// Starts with `source`, which is `Counter` or `Sampled`.
    pub fn start(card: &Card, source: EnergySource, check: Option<Check>) -> Sampler {
        let trace = Trace {
            steps: CounterSteps::default(),
            source,
            period: None,
            counter_fault: None,
            fault: None,
            last_disturbance: None,
            is_stopped: false,
        };
        let shared = Arc::new(Shared { trace: Mutex::new(trace), changed: Condvar::new() });
        let worker =
            Worker { shared: Arc::clone(&shared), card: card.clone(), check, checked: host::now() };
        // The thread inherits the mask, so that a signal never lands on it inside NVML.
        let _deferred = signals::Deferred::new();
        if let Err(error) =
            std::thread::Builder::new().name("leanburn-meter".into()).spawn(|| worker.run())
        {
            lock(&shared.trace).fault = Some(format!("no thread for the meter: {error}"));
        }
        Sampler { shared }
    }

    pub fn trace(&self) -> MutexGuard<'_, Trace> {
        lock(&self.shared.trace)
    }

    /// Waits until there are `steps` steps after `moment`, or until none can be expected.
    pub fn wait_for(&self, steps: usize, moment: Seconds) {
        let is_early =
            |trace: &mut Trace| trace.fault.is_none() && trace.steps.count_after(moment) < steps;
        drop(self.shared.changed.wait_timeout_while(
            self.trace(),
            Duration::from_secs_f64(3.0 * SILENCE.0),
            is_early,
        ));
    }
}

/// The thread is not joined: a driver call can hang for good on a card that has failed.
impl Drop for Sampler {
    fn drop(&mut self) {
        self.trace().is_stopped = true;
        self.shared.changed.notify_all();
    }
}

impl Worker {
    fn run(mut self) {
        let wants_counter = lock(&self.shared.trace).source == EnergySource::Counter;
        let end = match wants_counter.then(|| self.follow_counter()) {
            None => self.follow_power(),
            Some(End::Refused(cause)) => {
                self.update(|trace| {
                    (trace.source, trace.counter_fault) = (EnergySource::Sampled, Some(cause))
                });
                self.follow_power()
            }
            Some(end) => end,
        };
        if let End::Refused(cause) | End::Lost(cause) = end {
            self.update(|trace| trace.fault = Some(cause));
        }
    }

    fn follow_counter(&mut self) -> End {
        let highest = self.card.limit_range().map_or(MOST_POWER, |(_, highest)| highest.into());
        let mut watch = CounterWatch::new(highest * 2.0);
        let (mut heard, mut has_answered) = (host::now(), false);
        loop {
            let asked = host::now();
            let reading = self.card.energy_counter();
            let now = host::now();
            let rest = match reading {
                Ok(millijoules) => {
                    has_answered = true;
                    if let Some((at, total)) =
                        watch.observe((asked + now) * 0.5, now - asked, millijoules)
                    {
                        heard = now;
                        self.push(at, total, watch.period());
                    }
                    if now - heard > SILENCE {
                        return End::Refused("it does not move".to_owned());
                    }
                    watch.rest(host::now())
                }
                Err(error @ NvmlError::GpuLost) => return End::Lost(error.to_string()),
                Err(error) if !has_answered || now - heard > SILENCE => {
                    return End::Refused(error.to_string());
                }
                Err(_) => SAMPLE_PERIOD,
            };
            if !self.sleep(rest) {
                return End::Stopped;
            }
        }
    }

    fn follow_power(&mut self) -> End {
        let read =
            if self.card.instant_power().is_ok() { Card::instant_power } else { Card::mean_power };
        let mut last_power = None;
        let mut heard = host::now();
        loop {
            let reading = read(&self.card);
            let now = host::now();
            match reading {
                Ok(power) if power.0 > 0.0 && power <= MOST_POWER => {
                    // After a counter that gave out, this carries on from its last step.
                    let (before, total) =
                        lock(&self.shared.trace).steps.last().unwrap_or((now, Joules(0.0)));
                    let mean = (last_power.replace(power).unwrap_or(power) + power) * 0.5;
                    heard = now;
                    self.push(now, total + mean * (now - before), Some(SAMPLE_PERIOD));
                }
                Err(error @ NvmlError::GpuLost) => return End::Lost(error.to_string()),
                Err(error @ (NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_))) => {
                    return End::Refused(error.to_string());
                }
                Err(error) if now - heard > SILENCE => return End::Refused(error.to_string()),
                Ok(power) if now - heard > SILENCE => {
                    return End::Refused(format!("its power reads {power}"));
                }
                _ => {}
            }
            if !self.sleep(SAMPLE_PERIOD) {
                return End::Stopped;
            }
        }
    }

    /// Just after a step is also the time for slower questions, since no step is due.
    fn push(&mut self, at: Seconds, total: Joules, period: Option<Seconds>) {
        self.update(|trace| {
            trace.steps.push(at, total);
            trace.period = period;
        });
        if let Some(check) = self.check.as_ref().filter(|_| at - self.checked >= CHECK_PERIOD) {
            self.checked = at;
            if let Some(disturbance) = check() {
                self.update(|trace| trace.last_disturbance = Some((host::now(), disturbance)));
            }
        }
    }

    fn update(&self, change: impl FnOnce(&mut Trace)) {
        change(&mut lock(&self.shared.trace));
        self.shared.changed.notify_all();
    }

    /// Returns whether to go on.
    fn sleep(&self, time: Seconds) -> bool {
        let time = Duration::try_from_secs_f64(time.0).unwrap_or_default();
        let woken =
            self.shared
                .changed
                .wait_timeout_while(lock(&self.shared.trace), time, |trace| !trace.is_stopped);
        !woken.unwrap_or_else(PoisonError::into_inner).0.is_stopped
    }
}
