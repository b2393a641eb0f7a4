//! Times the steps of an energy counter with few polls: it learns the period, sleeps through most
//! of it, and polls closely only when a step is due.

use std::collections::VecDeque;

use crate::data::units::{Joules, Seconds, Watts};

const CLOSE_POLL: Seconds = Seconds(0.001);
/// For a counter that is overdue, or that moves too often for its steps to matter.
const LOOSE_POLL: Seconds = Seconds(0.02);
/// A step is well timed if it fell between polls no further apart than this.
const WELL_TIMED: Seconds = Seconds(0.005);
const LEAST_LEAD: Seconds = Seconds(0.002);
/// A badly timed step is left out, unless that would leave a gap of this length.
const LONGEST_GAP: Seconds = Seconds(0.35);
const PERIODS_KEPT: usize = 7;

pub struct CounterWatch {
    /// More than the card can draw. A faster rise is a fault of the counter.
    ceiling: Watts,
    last_poll: Option<(Seconds, u64)>,
    /// When the counter last moved, as well as is known, and whether that was well timed.
    last_move: Option<(Seconds, bool)>,
    last_given: Option<Seconds>,
    total: Joules,
    power: Watts,
    /// The counter restarted or jumped at its last move, which need not have been at a step.
    was_broken: bool,
    periods: VecDeque<Seconds>,
    /// How long before a step is due the close polling starts.
    lead: Seconds,
}

impl CounterWatch {
    pub fn new(ceiling: Watts) -> CounterWatch {
        CounterWatch {
            ceiling,
            last_poll: None,
            last_move: None,
            last_given: None,
            total: Joules(0.0),
            power: Watts(0.0),
            was_broken: false,
            periods: VecDeque::new(),
            lead: LEAST_LEAD * 2.0,
        }
    }

    pub fn period(&self) -> Option<Seconds> {
        let mut periods = Vec::from(self.periods.clone());
        periods.sort_by(|a, b| a.0.total_cmp(&b.0));
        periods.get(periods.len().saturating_sub(1) / 2).copied()
    }

    /// Takes a reading made at `at`, by a call that took `call_time`. Returns a step of the counter
    /// as (moment, energy since the first reading), if it shows one.
    pub fn observe(
        &mut self,
        at: Seconds,
        call_time: Seconds,
        millijoules: u64,
    ) -> Option<(Seconds, Joules)> {
        // A busy driver may answer zero. A counter that restarts moves on from it soon enough.
        if millijoules == 0 {
            return None;
        }
        let (polled, before) = self.last_poll.replace((at, millijoules))?;
        if millijoules == before {
            return None;
        }
        let is_well_timed = at - polled <= WELL_TIMED + Seconds(call_time.0.min(LOOSE_POLL.0));
        let moved =
            if is_well_timed { (polled + at) * 0.5 } else { self.likely_moment(polled, at) };
        let since_move = self.last_move.map(|(last, _)| moved - last);
        self.add_rise(millijoules.checked_sub(before), since_move);
        self.learn_period(since_move, is_well_timed);
        self.last_move = Some((moved, is_well_timed));

        let is_overdue = moved - *self.last_given.get_or_insert(moved) >= LONGEST_GAP;
        (is_well_timed || is_overdue || self.is_continuous()).then(|| {
            self.last_given = Some(moved);
            (moved, self.total)
        })
    }

    /// How long to sleep before the next poll.
    pub fn rest(&self, now: Seconds) -> Seconds {
        let Some((period, (moved, _))) = self.period().zip(self.last_move) else {
            return CLOSE_POLL;
        };
        if self.is_continuous() || now - moved > period * 4.0 {
            return LOOSE_POLL;
        }
        let until_due = if self.was_broken { 0.0 } else { (moved + period - self.lead - now).0 };
        Seconds(until_due.max(CLOSE_POLL.0))
    }

    fn is_continuous(&self) -> bool {
        self.periods.len() == PERIODS_KEPT
            && self.period().is_some_and(|period| period <= WELL_TIMED)
    }

    /// For a step somewhere between two polls far apart: the last moment that was due, if any was.
    fn likely_moment(&self, polled: Seconds, at: Seconds) -> Seconds {
        let Some((period, (moved, _))) = self.period().zip(self.last_move) else {
            return (polled + at) * 0.5;
        };
        let due = moved + period * ((at - moved) / period).floor();
        if due > polled { due } else { at }
    }

    fn add_rise(&mut self, millijoules: Option<u64>, span: Option<Seconds>) {
        let Some(span) = span.filter(|span| span.0 > 0.0) else { return };
        let rise = millijoules.map(|millijoules| Joules(millijoules as f64 / 1e3));
        let rise = rise.filter(|&rise| rise <= self.ceiling * (span + LONGEST_GAP));
        let was_broken = std::mem::replace(&mut self.was_broken, rise.is_none());
        match rise.filter(|_| !was_broken) {
            Some(rise) => {
                (self.total, self.power) =
                    (self.total + rise, Watts((rise / span).0.min(self.ceiling.0)))
            }
            // The draw before the break stands in for the spans on both sides of it.
            None => self.total += self.power * span,
        }
    }

    fn learn_period(&mut self, since_move: Option<Seconds>, is_well_timed: bool) {
        if self.is_continuous() {
            return;
        }
        let lead =
            if is_well_timed { (self.lead.0 * 0.85).max(LEAST_LEAD.0) } else { self.lead.0 * 2.0 };
        self.lead = Seconds(lead.min(self.period().map_or(lead, |period| period.0)));
        if is_well_timed && self.last_move.is_some_and(|(_, was_well_timed)| was_well_timed) {
            self.periods.extend(since_move.filter(|span| span.0 > 0.0));
            self.periods.drain(..self.periods.len().saturating_sub(PERIODS_KEPT));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Watches `counter` for ten virtual seconds. Returns the steps and the number of polls.
    fn watch(
        counter: impl Fn(f64) -> u64,
        lateness: impl Fn(usize) -> f64,
    ) -> (Vec<(Seconds, Joules)>, usize) {
        let (mut watch, mut now, mut steps, mut polls) =
            (CounterWatch::new(Watts(1000.0)), Seconds(0.0), vec![], 0);
        while now.0 < 10.0 {
            steps.extend(watch.observe(now, Seconds(0.0), counter(now.0)));
            polls += 1;
            now += watch.rest(now) + Seconds(lateness(polls));
        }
        (steps, polls)
    }

    fn at_200_watts(period: f64) -> impl Fn(f64) -> u64 {
        move |now| (((now + 5.0317) / period).floor() * period * 200e3) as u64
    }

    #[track_caller]
    fn assert_200_watts(steps: &[(Seconds, Joules)], tolerance: f64) {
        assert!(steps.len() > 25, "{} steps", steps.len());
        for pair in steps.windows(2) {
            let error = (pair[1].1 - pair[0].1).0 / 200.0 - (pair[1].0 - pair[0].0).0;
            assert!(error.abs() <= tolerance, "{error} s at {:?}", pair[1]);
        }
    }

    #[test]
    fn steps_are_timed_to_a_millisecond_with_few_polls() {
        for (period, most_polls) in [(0.1, 600), (0.02, 2000), (0.000_01, 600)] {
            let (steps, polls) = watch(at_200_watts(period), |_| 0.0);
            assert_200_watts(&steps, 0.0011);
            assert!(polls < most_polls, "{polls} polls at a period of {period}");
        }
    }

    #[test]
    fn a_late_poll_does_not_mistime_a_step() {
        let (steps, _) =
            watch(at_200_watts(0.1), |poll| if poll > 200 && poll % 23 == 0 { 0.04 } else { 0.0 });
        assert_200_watts(&steps, 0.002);
    }

    #[test]
    fn a_restart_a_jump_and_a_zero_are_bridged() {
        let steady = at_200_watts(0.1);
        let counter = |now: f64| match now {
            2.0..2.05 => 0,
            4.0..7.0 => steady(now) - steady(3.95),
            7.0.. => steady(now) + (1 << 60),
            _ => steady(now),
        };
        let (steps, _) = watch(counter, |_| 0.0);
        let (first, last) = (steps[0], steps[steps.len() - 1]);
        assert!((((last.1 - first.1) / (last.0 - first.0)).0 - 200.0).abs() < 2.0);
        assert!(steps.is_sorted_by(|a, b| a.1 <= b.1));
    }
}
