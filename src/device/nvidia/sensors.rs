//! One card's energy, from what its counter and its power sensor have said. No driver is called here.
//!
//! The counter is the better sensor, and is believed while its values are possible and agree with
//! the power. Sampled power covers whatever the counter does not.

use std::collections::VecDeque;

use super::counter_clock::Estimate;
use super::fault::{Fault, Kind};
use crate::device::energy_log::EnergyLog;
use crate::types::reading::EnergyTotal;
use crate::types::record::EnergySource;
use crate::types::units::{Joules, Seconds, Watts};

/// No card that is on draws less.
const LEAST_POWER: Watts = Watts(1.0);
/// A card can pass its highest limit for a moment, but not by this factor.
const MOST_OVERSHOOT: f64 = 1.5;
/// How far past its last value a sensor is extrapolated, when it fails or the other has newer news.
const REACH: Seconds = Seconds(0.35);
/// A driver call that has not returned for this long has hung.
const LONGEST_EXTRAPOLATION: Seconds = Seconds(10.0);
/// A counter that gives nothing new for this long is no longer the source.
pub const SILENCE: Seconds = Seconds(1.5);
const MOST_IMPOSSIBLE_IN_A_ROW: usize = 3;
const VALUES_KEPT: usize = 8;

/// The sensors may differ by this share, which is twice the accuracy that NVIDIA states.
pub const AGREEMENT: f64 = 0.1;
/// They are compared only above this share of the highest limit, since at idle they differ widely.
const LEAST_LOAD: f64 = 0.45;
/// The power sensor trails the counter by up to this much.
const POWER_DELAY: Seconds = Seconds(0.5);
const LONGEST_COMPARISON: Seconds = Seconds(30.0);

pub struct Sensors {
    highest_limit: Watts,
    counter: EnergyLog,
    /// The counter's latest values. The next is compared with the last, unless `is_rebased`.
    values: VecDeque<u64>,
    is_rebased: bool,
    impossible_in_a_row: usize,
    /// Since when the counter has been failing, and why.
    counter_fault: Option<(Seconds, Fault)>,
    is_dismissed: bool,
    power: EnergyLog,
    last_power: Option<Watts>,
    power_fault: Option<Fault>,
    /// The start of the span over which the sensors are compared, and the sampling variance in it.
    comparison: Option<(Seconds, f64)>,
    /// The counter's draw and the sampled one, once they have been found to differ.
    pub disagreement: Option<(Watts, Watts)>,
}

impl Sensors {
    pub fn new(highest_limit: Watts) -> Sensors {
        Sensors {
            highest_limit,
            counter: EnergyLog::default(),
            values: VecDeque::new(),
            is_rebased: false,
            impossible_in_a_row: 0,
            counter_fault: None,
            is_dismissed: false,
            power: EnergyLog::default(),
            last_power: None,
            power_fault: None,
            comparison: None,
            disagreement: None,
        }
    }

    /// The counter took this value at `tick`.
    pub fn count(&mut self, tick: Estimate, millijoules: u64) {
        let (at, end) = (tick.value, self.counter.end().unwrap_or(tick.value));
        if self.is_dismissed || (at <= end && !self.values.is_empty()) {
            return;
        }
        let earlier = self.values.back().copied().filter(|_| !std::mem::take(&mut self.is_rebased));
        self.values.push_back(millijoules);
        self.values.drain(..self.values.len().saturating_sub(VALUES_KEPT));
        let earlier_fault = self.counter_fault.take();
        let Some(earlier) = earlier else { return self.fill_counter(at) };

        let slack = tick.error * 2.0 + Seconds(0.01);
        let possible = LEAST_POWER * (at - end - slack)..=self.most_power() * (at - end + slack);
        match millijoules.checked_sub(earlier).map(|rise| Joules(rise as f64 / 1e3)) {
            Some(rise) if possible.contains(&rise) => {
                self.impossible_in_a_row = 0;
                self.counter.add(at, rise);
                self.compare(at);
            }
            _ => {
                self.impossible_in_a_row += 1;
                self.fill_counter(at);
                self.counter_fault = earlier_fault;
                self.counter_failed(at, Fault::implausible("its values are impossible"));
                self.is_dismissed = self.impossible_in_a_row >= MOST_IMPOSSIBLE_IN_A_ROW;
            }
        }
    }

    /// The counter goes on counting meanwhile, so nothing is lost if it answers again.
    pub fn counter_failed(&mut self, at: Seconds, fault: Fault) {
        if !self.is_dismissed {
            let since = self.counter_fault.take().map_or(at, |(since, _)| since);
            self.counter_fault = Some((since, fault));
        }
    }

    /// Stops using a counter that has stood still. It may have stopped well before the moment that its last value was
    /// put at.
    pub fn counter_stood_still(&mut self, since: Seconds) {
        if let Some(end) = self.counter.end().filter(|_| !self.is_rebased && !self.is_dismissed) {
            self.counter.forget_after(end - Seconds(1e-6));
        }
        self.is_rebased = true;
        self.counter_failed(since, Fault::implausible("it stands still"));
    }

    /// Sampled power takes over for good.
    pub fn dismiss_counter(&mut self, fault: Fault) {
        self.counter_failed(Seconds(0.0), fault);
        self.is_dismissed = true;
    }

    /// Stops using the counter, from the very start. No reading may have been given out yet.
    pub fn reject_counter(&mut self, fault: Fault) {
        self.dismiss_counter(fault);
        self.counter = EnergyLog::default();
    }

    /// Takes a sample of the power, which is a mean over the last `averaging_time`.
    pub fn sample(&mut self, at: Seconds, power: Result<Watts, Fault>, averaging_time: Seconds) {
        let power = match power {
            Ok(power) if (LEAST_POWER..=self.most_power()).contains(&power) => power,
            Ok(power) => {
                let fault = Fault::implausible(format!("its power reads {power:.1}"));
                return self.power_fault = Some(fault);
            }
            Err(fault) => return self.power_fault = Some(fault),
        };
        let earlier = self.last_power.replace(power).unwrap_or(power);
        let (mean, span) = ((earlier + power) * 0.5, at - self.power.end().unwrap_or(at));
        if self.power_fault.take().is_some() {
            // The draw across a gap is a guess, which must not be held against the counter.
            self.comparison = None;
            return self.power.bridge(at, Some(mean));
        }
        // The integral of a moving mean trails the energy by half the averaging time.
        self.power.add(at, mean * span + (power - earlier) * (averaging_time * 0.5));
        if let Some((_, variance)) = &mut self.comparison {
            *variance += ((power - earlier) * span).0.powi(2) / 2.0;
        }
    }

    pub fn reading_at(&self, at: Seconds) -> Option<EnergyTotal> {
        let Some(end) = self.counter.end() else { return self.sampled_at(at) };
        let reach =
            if self.is_dismissed || self.impossible_in_a_row > 0 { Seconds(0.0) } else { REACH };
        if at <= end + reach {
            return self.counter.reading_at(at);
        }
        let by_power = || {
            let (from, to) = (self.power.reading_at(end)?, self.sampled_at(at)?);
            let last = self.counter.last()?;
            Some(EnergyTotal::new(
                last.energy + (to.energy - from.energy),
                last.gaps + to.gaps - from.gaps,
            ))
        };
        let is_healthy = self.counter_fault.is_none() && at <= end + LONGEST_EXTRAPOLATION;
        by_power().or_else(|| self.counter.reading_at(at).filter(|_| is_healthy))
    }

    pub fn source(&self, now: Seconds) -> EnergySource {
        let has_given_way = self.counter_fault.as_ref().is_some_and(|&(since, _)| {
            self.is_dismissed || (now - since > SILENCE && self.power_fault.is_none())
        });
        if has_given_way { EnergySource::Sampled } else { EnergySource::Counter }
    }

    /// How many values from after `moment` the sensor in use has given.
    pub fn count_after(&self, moment: Seconds) -> usize {
        let log = if self.counter_fault.is_some() { &self.power } else { &self.counter };
        log.steps.count_after(moment)
    }

    /// The mean draw over a span by the counter, and by sampled power.
    pub fn draws(&self, start: Seconds, end: Seconds) -> Option<(Watts, Watts)> {
        let draw = |log: &EnergyLog| Some(log.between(start, end)? / (end - start));
        draw(&self.counter).zip(draw(&self.power))
    }

    pub fn counter_fault(&self) -> Option<&Fault> {
        self.counter_fault.as_ref().map(|(_, fault)| fault)
    }

    pub fn power_fault(&self) -> Option<&Fault> {
        self.power_fault.as_ref()
    }

    /// Why neither sensor gives anything, if neither does.
    pub fn fault(&self) -> Option<&Fault> {
        let (counter, power) = (self.counter_fault()?, self.power_fault()?);
        Some(if power.kind == Kind::Unsupported { counter } else { power })
    }

    pub fn is_counter_dismissed(&self) -> bool {
        self.is_dismissed
    }

    pub fn counter_values(&self) -> Vec<u64> {
        self.values.iter().copied().collect()
    }

    fn most_power(&self) -> Watts {
        self.highest_limit * MOST_OVERSHOOT
    }

    fn sampled_at(&self, at: Seconds) -> Option<EnergyTotal> {
        let reach = if self.power_fault.is_some() { REACH } else { LONGEST_EXTRAPOLATION };
        self.power.reading_at(at).filter(|_| self.power.end().is_some_and(|end| at <= end + reach))
    }

    /// Covers a span that the counter's values do not, as when it has restarted.
    fn fill_counter(&mut self, at: Seconds) {
        let end = self.counter.end().unwrap_or(at);
        let sampled = || self.sampled_at(at)?.since(self.power.reading_at(end)?);
        let draw = self.counter.steps.recent_power().filter(|_| self.impossible_in_a_row <= 1);
        match sampled() {
            Some(rise) => self.counter.add(at, rise),
            None => self.counter.bridge(at, draw),
        }
        self.comparison = None;
    }

    /// Holds the counter against the sampled power. They disagree if |counter - sampled| > AGREEMENT * sampled + 4
    /// standard errors + the delay.
    fn compare(&mut self, now: Seconds) {
        let (start, variance) = *self.comparison.get_or_insert((now, 0.0));
        let span = now - start;
        if span > LONGEST_COMPARISON || self.power_fault.is_some() {
            self.comparison = None;
        }
        let is_sampled = span.0 > 0.0 && self.power_fault.is_none();
        let Some((counted, sampled)) = self.draws(start, now).filter(|_| is_sampled) else {
            return;
        };
        let noise = (Joules(4.0 * variance.sqrt()) + self.highest_limit * POWER_DELAY) / span;
        let is_loaded = counted.0.max(sampled.0) >= LEAST_LOAD * self.highest_limit.0;
        if !is_loaded || (counted - sampled).0.abs() <= (sampled * AGREEMENT + noise).0 {
            return;
        }
        self.disagreement = Some((counted, sampled));
        // A counter is known to lose energy, and no card stays above its highest limit.
        let is_possible = |draw| draw <= self.highest_limit * (1.0 + AGREEMENT);
        if is_possible(sampled) && (counted < sampled || !is_possible(counted)) {
            self.counter.forget_after(start);
            self.dismiss_counter(Fault::implausible("it disagrees with the power"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timeout() -> Fault {
        nvml_wrapper::error::NvmlError::Timeout.into()
    }

    /// Feeds both sensors of a 260 W card ten times a second. `None` is a call that fails.
    fn watch(
        seconds: u32,
        joules: impl Fn(f64) -> Option<f64>,
        watts: impl Fn(f64) -> Option<f64>,
    ) -> Sensors {
        let mut sensors = Sensors::new(Watts(260.0));
        for at in (1..=10 * seconds).map(|tick| Seconds(f64::from(tick) / 10.0)) {
            sensors.sample(at, watts(at.0).map(Watts).ok_or_else(timeout), Seconds(0.0));
            match joules(at.0) {
                Some(joules) => sensors
                    .count(Estimate { value: at, error: Seconds(0.0) }, (1e3 * joules) as u64),
                None => sensors.counter_failed(at, timeout()),
            }
        }
        sensors
    }

    /// The mean draw from the first second up to `end`, in whole watts.
    fn draw(sensors: &Sensors, end: f64) -> Option<f64> {
        let energy = sensors.reading_at(Seconds(end))?.since(sensors.reading_at(Seconds(1.0))?)?;
        Some((energy.0 / (end - 1.0)).round())
    }

    #[test]
    fn a_counter_that_comes_back_gives_the_energy_of_the_outage() {
        let is_up = |time: f64| !(5.0..25.0).contains(&time);
        let joules = |time| is_up(time).then_some(200.0 * time);
        let watts = |time| is_up(time).then_some(200.0);
        let during = watch(20, joules, watts);
        assert!(draw(&during, 20.0).is_none() && during.fault().is_some());
        assert_eq!(draw(&watch(30, joules, watts), 30.0), Some(200.0));
    }

    #[test]
    fn a_gap_in_the_power_is_not_held_against_the_counter() {
        let is_up = |time: f64| !(2.0..6.0).contains(&time);
        let joules = |time: f64| is_up(time).then_some(100.0 * time + 150.0 * time.min(2.0));
        let watts = |time| is_up(time).then_some(if time < 2.0 { 250.0 } else { 100.0 });
        assert!(watch(10, joules, watts).disagreement.is_none());
    }

    #[test]
    fn a_restart_is_bridged_after_a_short_outage_and_unknown_after_a_long_one() {
        for (back_at, expected) in [(23.0, Some(200.0)), (28.0, None)] {
            let is_up = |time: f64| !(20.0..back_at).contains(&time);
            let joules = |time| is_up(time).then_some(200.0 * (time % 21.0));
            let sensors = watch(40, joules, |time| is_up(time).then_some(200.0));
            assert_eq!(draw(&sensors, 40.0), expected);
        }
    }

    #[test]
    fn a_counter_that_is_impossible_or_low_gives_way_to_the_power() {
        for counted in [2e5, 380.0, 150.0, 0.1] {
            let joules = |time: f64| Some(200.0 * time.min(2.0) + counted * (time - 2.0).max(0.0));
            let sensors = watch(60, joules, |_| Some(200.0));
            assert_eq!(sensors.source(Seconds(60.0)), EnergySource::Sampled, "{counted}");
            assert_eq!(draw(&sensors, 60.0), Some(200.0), "{counted}");
        }
    }

    #[test]
    fn with_no_sensor_that_can_be_believed_the_energy_is_unknown() {
        for watts in [0.0, 5000.0] {
            assert_eq!(draw(&watch(10, |time| Some(2e5 * time), |_| Some(watts)), 10.0), None);
        }
    }

    #[test]
    fn the_counter_is_kept_at_idle_and_when_the_power_is_only_noisy() {
        let idle = watch(100, |time| Some(20.0 * time), |_| Some(60.0));
        let flicker = |time: f64| Some(if (time * time * 7.0).sin() > 0.0 { 250.0 } else { 50.0 });
        let noisy = watch(3000, |time| Some(150.0 * time), flicker);
        assert_eq!((draw(&idle, 100.0), draw(&noisy, 3000.0)), (Some(20.0), Some(150.0)));
        assert!(idle.disagreement.is_none() && noisy.disagreement.is_none());
    }

    #[test]
    fn a_mean_over_a_second_is_put_back_in_its_place() {
        let mut sensors = Sensors::new(Watts(260.0));
        sensors.reject_counter(timeout());
        // The draw rises from 50 W to 250 W at 3 s.
        for at in (0..=100).map(|sample| f64::from(sample) / 20.0) {
            let mean = 50.0 + 200.0 * (at - 3.0).clamp(0.0, 1.0);
            sensors.sample(Seconds(at), Ok(Watts(mean)), Seconds(1.0));
        }
        assert_eq!(draw(&sensors, 5.0), Some(150.0));
    }
}
