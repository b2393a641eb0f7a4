//! A thread that reads one card's sensors, as seldom as it can.
//!
//! It reads the counter at each tick only for a moment after a mark, and else every two seconds.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::card::Card;
use super::counter_clock::CounterClock;
use super::fault::{self, Fault, Kind};
use super::sensors::{SILENCE, Sensors};
use super::{read_loss, signals, watchdog};
use crate::device::host;
use crate::os::mutex::lock;
use crate::types::record::Disturbance;
use crate::types::units::{Seconds, Watts};

/// Reads of the counter this far apart disturb no driver that is known.
const QUIET_SPACING: Seconds = Seconds(2.0);
/// How long a mark keeps the sampler attentive: enough for a short window to end.
const ATTENTION: Seconds = Seconds(1.2);
/// Of the power, as the source and as a check on the counter. Faster polling is said to give zeros.
const SOURCE_SPACING: Seconds = Seconds(0.05);
const SAMPLE_SPACING: Seconds = Seconds(0.2);
/// Of the checks for a disturbance, when attentive and when not.
const CHECK_SPACINGS: [Seconds; 2] = [Seconds(0.25), Seconds(1.0)];
/// The share of the time that slow calls to the counter may take, after a burst of this length.
const COUNTER_DUTY: f64 = 0.04;
const COUNTER_BURST: Seconds = Seconds(0.3);
/// The same for the power, and for the checks.
const CHORE_DUTY: f64 = 0.02;
/// How long a mark waits for a fresh value, and how long if the sampler has not run for a while.
const MARK_WAITS: [Seconds; 2] = [Seconds(0.005), Seconds(0.25)];
/// The first period is polled hard. If it counts less than this share of the power, reads may harm.
const SUSPICIOUS_SHARE: f64 = 0.9;
const LOSS_TRIALS: usize = 3;
const LONGEST_START: Seconds = Seconds(3.0);
/// For a card that does not tell its highest limit.
const HIGHEST_LIMIT: Watts = Watts(1500.0);

/// Says what is disturbing the card right now.
pub type Check = Arc<dyn Fn() -> Option<Disturbance> + Send + Sync>;

pub struct Sampler {
    shared: Arc<Shared>,
}

pub struct State {
    pub sensors: Sensors,
    /// A tick of the counter and its period, which is zero if it moves all the time.
    pub ticks: Option<(Seconds, Seconds)>,
    /// How long after a moment the next value may come.
    pub lag: Seconds,
    pub last_disturbance: Option<(Seconds, Disturbance)>,
    /// How long other processes have been seen to use the card.
    pub shared_time: Seconds,
    last_mark: Seconds,
    /// The thread has been waited for in vain, and has not been heard from since.
    is_hung: bool,
    is_started: bool,
    is_stopped: bool,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Sampler {
    pub fn start(card: &Card, check: Option<Check>) -> Result<Sampler, Fault> {
        let highest = card.limit_range().ok().map(|(_, highest)| Watts::from(highest));
        let now = host::now();
        let state = State {
            sensors: Sensors::new(highest.filter(|limit| limit.0 > 0.0).unwrap_or(HIGHEST_LIMIT)),
            ticks: None,
            lag: Seconds(0.0),
            last_disturbance: None,
            shared_time: Seconds(0.0),
            last_mark: now,
            is_hung: false,
            is_started: false,
            is_stopped: false,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let worker = Worker {
            shared: Arc::clone(&shared),
            card: card.clone(),
            averaging_time: card.averaging_time(),
            check,
            clock: CounterClock::new(now),
            last_value: now,
            failures: 0,
            paid_until: now - COUNTER_BURST * (1.0 / COUNTER_DUTY),
            next_read: None,
            sampling: Chore::default(),
            checking: Chore::default(),
        };
        // The thread inherits the mask, so that a signal never lands on it inside NVML.
        let _deferred = signals::Deferred::new();
        let thread = std::thread::Builder::new().name("leanburn-meter".into());
        thread.spawn(|| worker.run()).map_err(|error| {
            let cause = format!("there is no thread for the meter: {error}");
            Fault::new(Kind::Lasting, cause, "Raise the limit on threads")
        })?;
        Ok(Sampler { shared })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.shared.state)
    }

    /// Waits until it has chosen a sensor, or has found that neither works. Cards that `began`
    /// together share the patience.
    pub fn wait_for_start(&self, began: Seconds) {
        let patience = LONGEST_START * 2.0 + Seconds(fault::PATIENCE_AT_START.as_secs_f64());
        drop(self.shared.wait_while(began + patience - host::now(), |state| !state.is_started));
    }

    /// Has the ticks around `now` read.
    pub fn mark(&self, now: Seconds) {
        self.state().last_mark = now;
        self.shared.changed.notify_all();
    }

    /// Gives the sampler a moment to read the last tick before a mark.
    pub fn catch_up(&self, mark: Seconds) {
        let is_stale = self.state().sensors.count_after(mark - QUIET_SPACING * 2.0) == 0;
        let is_behind = |state: &mut State| {
            state.sensors.fault().is_none() && state.sensors.count_after(mark - state.lag) == 0
        };
        let mut state = self.shared.wait_while(MARK_WAITS[usize::from(is_stale)], |state| {
            !state.is_hung && is_behind(state)
        });
        state.is_hung = is_stale && is_behind(&mut state);
    }

    /// Waits until there are `steps` values after `moment`, or until none can be expected.
    pub fn wait_for(&self, steps: usize, moment: Seconds) {
        let patience = Seconds(fault::PATIENCE_AT_START.as_secs_f64());
        drop(self.shared.wait_while(patience, |state| state.sensors.count_after(moment) < steps));
    }
}

/// The thread is not joined: a driver call can hang for good on a card that has failed.
impl Drop for Sampler {
    fn drop(&mut self) {
        self.state().is_stopped = true;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn wait_while(
        &self,
        longest: Seconds,
        is_early: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'_, State> {
        let woken =
            self.changed.wait_timeout_while(lock(&self.state), host::duration(longest), is_early);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        state.is_hung = false;
        let result = change(&mut state);
        drop(state);
        self.changed.notify_all();
        result
    }
}

/// A call that is made again and again, less often if it is slow.
#[derive(Default)]
struct Chore {
    last: Option<Seconds>,
    cost: Seconds,
}

impl Chore {
    fn due(&self, spacing: Seconds, duty: f64) -> Seconds {
        self.last.map_or(Seconds(0.0), |last| last + spacing.max(self.cost * (1.0 / duty)))
    }

    fn run<T>(&mut self, call: impl FnOnce() -> T) -> T {
        let (began, result) = (host::now(), call());
        // The cost grows only by degrees, since one slow call may be the scheduler's doing.
        self.cost = (host::now() - began).min(self.cost * 2.0 + Seconds(0.001));
        self.last = Some(began);
        result
    }
}

struct Worker {
    shared: Arc<Shared>,
    card: Card,
    averaging_time: Seconds,
    check: Option<Check>,
    clock: CounterClock,
    /// When the counter last gave a value or failed, and how often in a row it has failed.
    last_value: Seconds,
    failures: usize,
    /// Each read moves this on by its cost over `COUNTER_DUTY`. The next waits for it.
    paid_until: Seconds,
    /// With the latest mark when it was planned.
    next_read: Option<(Seconds, Seconds)>,
    sampling: Chore,
    checking: Chore,
}

impl Worker {
    fn run(mut self) {
        watchdog::exempt_this_thread();
        self.choose_sensor();
        self.shared.update(|state| state.is_started = true);
        while self.step() {}
    }

    fn choose_sensor(&mut self) {
        let began = host::now();
        let has_power = |worker: &Worker| worker.sensors(|sensors| sensors.power_fault().is_none());
        let mut first_period = None;
        while self.step() {
            let (waited, fault) =
                (host::now() - began, self.sensors(|s| s.counter_fault().cloned()));
            if let Some(fault) = fault {
                let is_final = self.sensors(Sensors::is_counter_dismissed) || self.failures >= 3;
                let may_pass =
                    self.sensors(|s| s.fault().is_some_and(|f| f.kind == Kind::Transient));
                if is_final && (!may_pass || host::duration(waited) > fault::PATIENCE_AT_START) {
                    return self.reject_counter(fault);
                }
                continue;
            }
            if let Some((tick, period)) = self.ticks().filter(|_| first_period.is_none()) {
                first_period = Some((tick - period.max(SOURCE_SPACING), tick));
            }
            let draws = first_period.and_then(|(start, end)| self.sensors(|s| s.draws(start, end)));
            let is_plain = draws.map_or(!has_power(self), |(counted, sampled)| {
                counted >= sampled * SUSPICIOUS_SHARE
            });
            let has_rate = self.sensors(|sensors| sensors.count_after(began)) >= 2;
            if has_rate && is_plain {
                return;
            }
            if (self.clock.is_settled() && draws.is_some()) || waited > LONGEST_START {
                break;
            }
        }
        let (_, period) = self.ticks().unwrap_or_default();
        let shares =
            (0..2 * LOSS_TRIALS).filter_map(|_| read_loss::polled_share(&self.card, period));
        let losses = shares.take(LOSS_TRIALS).take_while(|&share| share < read_loss::LEAST_SHARE);
        if has_power(self) && losses.count() == LOSS_TRIALS {
            self.reject_counter(Fault::implausible("it loses energy when it is read"));
        }
    }

    /// Returns once the power has given a rate, if it does.
    fn reject_counter(&mut self, fault: Fault) {
        self.shared.update(|state| state.sensors.reject_counter(fault));
        let began = host::now();
        let is_early =
            |sensors: &Sensors| sensors.count_after(began) < 2 && host::now() - began < SILENCE;
        while self.sensors(is_early) && self.step() {}
    }

    /// Makes the call that is due next, or sleeps until it is. Returns whether to go on.
    fn step(&mut self) -> bool {
        let now = host::now();
        let state = lock(&self.shared.state);
        let (mark, is_dismissed) = (state.last_mark, state.sensors.is_counter_dismissed());
        let is_attentive = now < mark + ATTENTION || !state.is_started;
        let is_sampled = state.sensors.counter_fault().is_some();
        drop(state);

        let never = Seconds(f64::INFINITY);
        let read = if is_dismissed { never } else { self.plan_read(now, mark, is_attentive) };
        let sample = if is_sampled {
            self.sampling.due(SOURCE_SPACING, COUNTER_DUTY + CHORE_DUTY)
        } else {
            self.sampling.due(SAMPLE_SPACING, CHORE_DUTY)
        };
        let check = self.checking.due(CHECK_SPACINGS[usize::from(!is_attentive)], CHORE_DUTY);
        let [sample, check] =
            [sample, check].map(|due| match self.clock.is_timing() && !is_sampled {
                true => due + SAMPLE_SPACING,
                false => due,
            });
        let due = read.min(sample).min(check);
        if due > now {
            let is_early = |state: &mut State| !state.is_stopped && state.last_mark == mark;
            return !self.shared.wait_while(due - now, is_early).is_stopped;
        }
        if due == sample {
            self.sample_power(is_sampled);
        } else if due == read {
            self.read_counter();
        } else {
            self.check_for_disturbance(now);
        }
        !lock(&self.shared.state).is_stopped
    }

    fn check_for_disturbance(&mut self, now: Seconds) {
        let since = self.checking.last.unwrap_or(now);
        let Some(found) = self.checking.run(|| self.check.as_ref().and_then(|check| check()))
        else {
            return;
        };
        self.shared.update(|state| {
            state.last_disturbance = Some((host::now(), found));
            if found == Disturbance::Shared {
                state.shared_time += now - since;
            }
        });
    }

    fn plan_read(&mut self, now: Seconds, mark: Seconds, is_attentive: bool) -> Seconds {
        if let Some((at, _)) = self.next_read.filter(|&(_, planned_for)| planned_for == mark) {
            return at;
        }
        let wanted = if is_attentive { now } else { self.last_value + QUIET_SPACING };
        let at = match self.failures {
            0 if self.clock.is_settled() => self.clock.next_read(now, wanted.max(self.paid_until)),
            0 => self.clock.next_read(now, now),
            failures => {
                self.last_value + (SOURCE_SPACING * failures as f64).min(QUIET_SPACING * 0.5)
            }
        };
        self.next_read = Some((at, mark));
        at
    }

    fn read_counter(&mut self) {
        let (asked, value, now) = (host::now(), self.card.energy_counter(), host::now());
        let earliest = now - COUNTER_BURST * (1.0 / COUNTER_DUTY);
        self.paid_until =
            self.paid_until.max(earliest) + self.clock.call_time() * (1.0 / COUNTER_DUTY);
        self.next_read = None;
        // A busy driver may answer zero. A counter that restarts moves on from it soon enough.
        let value = value.map_err(Fault::from).and_then(|value| match value {
            0 => Err(Fault::implausible("it reads zero")),
            value => Ok(value),
        });
        let tick = value.as_ref().ok().and_then(|&value| self.clock.observe(asked, now, value));
        let stillness = self.clock.stillness();
        let is_still = value.is_ok() && stillness > SILENCE;
        self.failures = if value.is_err() || is_still { self.failures + 1 } else { 0 };
        if tick.is_some() || self.failures > 0 {
            self.last_value = now;
        }
        let ticks = self.clock.tick_after(now).or(Some(now)).zip(self.clock.period());
        let spacing = ticks.map_or(SOURCE_SPACING * 2.0, |(_, period)| period.max(SOURCE_SPACING));
        self.shared.update(|state| {
            match (value, tick) {
                (Err(fault), _) if fault.kind == Kind::Unsupported => {
                    state.sensors.dismiss_counter(fault)
                }
                (Err(fault), _) => state.sensors.counter_failed(now, fault),
                (Ok(value), Some(tick)) => state.sensors.count(tick, value),
                (Ok(_), None) if is_still => state.sensors.counter_stood_still(now - stillness),
                (Ok(_), None) => {}
            }
            state.ticks = ticks.map(|(next, period)| (next - period, period));
            state.lag = spacing * 1.2 + (self.paid_until - now).max(Seconds(0.0));
        });
    }

    /// Reading the instant power disturbs a counter too, so it serves only where there is none.
    fn sample_power(&mut self, is_source: bool) {
        let has_no_counter = self.sensors(|sensors| sensors.counter_values().is_empty());
        let mean = || self.card.mean_power().map(|power| (power, self.averaging_time));
        let instant = || self.card.instant_power().map(|power| (power, Seconds(0.0)));
        let sample = self.sampling.run(|| match (is_source, has_no_counter) {
            (false, _) => mean(),
            (true, true) => instant().or_else(|_| mean()),
            (true, false) => mean().or_else(|error| instant().map_err(|_| error)),
        });
        let averaging_time = sample.as_ref().map_or(Seconds(0.0), |&(_, time)| time);
        let power = sample.map(|(power, _)| power).map_err(Fault::from);
        // If the whole driver has gone, the counter should not be extrapolated until its next read.
        let is_new_fault =
            power.is_err() && self.sensors(|sensors| sensors.power_fault().is_none());
        self.shared.update(|state| state.sensors.sample(host::now(), power, averaging_time));
        if is_new_fault && !is_source {
            self.read_counter();
        }
    }

    fn sensors<T>(&self, look: impl FnOnce(&Sensors) -> T) -> T {
        look(&lock(&self.shared.state).sensors)
    }

    fn ticks(&self) -> Option<(Seconds, Seconds)> {
        lock(&self.shared.state).ticks
    }
}
