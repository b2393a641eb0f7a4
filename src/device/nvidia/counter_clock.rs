//! When an energy counter ticks, learnt from few reads.
//!
//! The counter moves at a steady period. Once its period and phase are known, a single read between
//! two ticks gives the energy at the earlier one. So a tick is timed, by polling around the moment
//! that it is due, only when the prediction has grown uncertain.

use crate::types::units::Seconds;

/// The spacing of the first polls, which suits the usual period of 100 ms.
const FIRST_SPACING: Seconds = Seconds(0.012);
const FINEST_SPACING: Seconds = Seconds(0.001);
const CONTINUOUS_SPACING: Seconds = Seconds(0.05);
const WIDEST_SPACING: Seconds = Seconds(0.25);
/// Each timing cuts the uncertainty about this many times.
const POLLS_TO_TIME: f64 = 8.0;
/// The uncertainty of a prediction that is good enough.
const TOLERANCE: Seconds = Seconds(0.002);
/// The phase is checked this often, however certain it seems.
const LONGEST_PREDICTION: Seconds = Seconds(6.0);
/// Polling starts this much early, since a thread wakes late.
const LEAD: Seconds = Seconds(0.002);
/// A period under this many polls cannot be told from a multiple of it.
const FEWEST_POLLS_IN_PERIOD: f64 = 3.5;
/// After this many ticks that could not be timed, the counter is read as a continuous one.
const MOST_MISTIMED: usize = 10;

/// A moment or a duration, give or take `error`.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub value: Seconds,
    pub error: Seconds,
}

impl Estimate {
    fn between(low: Seconds, high: Seconds) -> Estimate {
        Estimate { value: (low + high) * 0.5, error: (high - low) * 0.5 }
    }

    fn low(self) -> Seconds {
        self.value - self.error
    }

    fn high(self) -> Seconds {
        self.value + self.error
    }
}

#[derive(Clone, Copy)]
enum Phase {
    /// Polling all the time, until two ticks in a row are timed.
    Finding {
        first: Option<Estimate>,
        spacing: Seconds,
        mistimed: usize,
    },
    Locked(Grid),
    /// The counter moves too often or too unevenly to time, so a read gives the energy of its own
    /// moment, give or take this.
    Continuous(Seconds),
}

#[derive(Clone, Copy)]
struct Grid {
    /// The first and the latest tick that were timed, and the periods between them.
    origin: Estimate,
    latest: Estimate,
    periods: f64,
    /// How far ticks have lately strayed from their predictions.
    jitter: Seconds,
}

impl Grid {
    fn period(&self) -> Seconds {
        (self.latest.value - self.origin.value) * (1.0 / self.periods)
    }

    /// Where `at` lies, in periods after the latest timed tick.
    fn position(&self, at: Seconds) -> f64 {
        (at - self.latest.value) / self.period()
    }

    /// The uncertainty of the period.
    fn drift(&self) -> Seconds {
        (self.origin.error + self.latest.error + self.jitter) * (1.0 / self.periods)
    }

    fn tick(&self, position: f64) -> Estimate {
        Estimate {
            value: self.latest.value + self.period() * position,
            error: self.latest.error + self.drift() * position + self.jitter,
        }
    }
}

pub struct CounterClock {
    phase: Phase,
    /// The moment and the value of the last read.
    last_read: Option<(Seconds, u64)>,
    last_move: Seconds,
    call_time: Seconds,
    /// The latest tick whose value has been asked for.
    last_tick: Seconds,
    /// The tick that the next read is meant to time, and whether its polling has begun.
    timing: Option<(Estimate, bool)>,
}

impl CounterClock {
    pub fn new(now: Seconds) -> CounterClock {
        CounterClock {
            phase: Phase::Finding { first: None, spacing: FIRST_SPACING, mistimed: 0 },
            last_read: None,
            last_move: now,
            call_time: Seconds(0.0),
            last_tick: now,
            timing: None,
        }
    }

    /// Zero for a counter that is read as a continuous one.
    pub fn period(&self) -> Option<Seconds> {
        match self.phase {
            Phase::Finding { .. } => None,
            Phase::Locked(grid) => Some(grid.period()),
            Phase::Continuous(_) => Some(Seconds(0.0)),
        }
    }

    /// Whether ticks are timed about as well as they can be.
    pub fn is_settled(&self) -> bool {
        match self.phase {
            Phase::Finding { .. } => false,
            Phase::Locked(grid) => {
                grid.periods >= 5.0
                    || (grid.periods >= 2.0 && grid.latest.error <= self.tolerance())
            }
            Phase::Continuous(_) => true,
        }
    }

    /// For how long the reads have all shown the same value.
    pub fn stillness(&self) -> Seconds {
        self.last_read.map_or(Seconds(0.0), |(at, _)| at - self.last_move)
    }

    /// The first tick after `moment`, where ticks are timed.
    pub fn tick_after(&self, moment: Seconds) -> Option<Seconds> {
        let Phase::Locked(grid) = self.phase else { return None };
        Some(grid.tick(grid.position(moment).ceil()).value)
    }

    /// Whether it is polling for a tick, so that any other call to the driver should wait.
    pub fn is_timing(&self) -> bool {
        matches!(self.timing, Some((_, true)))
    }

    pub fn call_time(&self) -> Seconds {
        self.call_time
    }

    /// When to read next, for the value that the counter has at `wanted` or a later one.
    pub fn next_read(&mut self, now: Seconds, wanted: Seconds) -> Seconds {
        let Some((last, _)) = self.last_read else { return now };
        let grid = match self.phase {
            Phase::Continuous(_) => return wanted.max(last + CONTINUOUS_SPACING),
            Phase::Finding { spacing, .. } => return last + backed_off(spacing, self.stillness()),
            Phase::Locked(grid) => grid,
        };
        if let Some((due, true)) = self.timing {
            let spacing = (due.error * (2.0 / POLLS_TO_TIME)).max(FINEST_SPACING);
            return last + backed_off(spacing, last - due.low());
        }
        // While the period is still vague, the grid is not left for long.
        let horizon =
            grid.tick(self.tolerance() * 2.0 / grid.drift().max(FINEST_SPACING * 0.01)).value;
        let (wanted, margin) =
            (wanted.min(horizon).max(now), grid.period() * 0.05 + self.call_time * 0.5);
        let unread = grid.position(self.last_tick).round() + 1.0;
        let mut position = grid.position(wanted).floor().max(unread);
        let polling_starts = |tick: Estimate| tick.low() - LEAD - self.call_time * 0.5;
        let is_too_close = wanted > grid.tick(position + 1.0).low() - margin;
        // A tick that has passed cannot be timed, and a read cannot be placed by a vague one.
        let is_too_vague = polling_starts(grid.tick(position)) < now
            && grid.tick(position).error > grid.period() * 0.2;
        if is_too_close || is_too_vague {
            position += 1.0;
        }
        let tick = grid.tick(position);
        let is_uncertain =
            tick.error > self.tolerance() || tick.value - grid.latest.value > LONGEST_PREDICTION;
        let is_timed = is_uncertain && polling_starts(tick) >= now;
        self.timing = is_timed.then_some((tick, false));
        if is_timed { polling_starts(tick) } else { wanted.max(tick.high() + margin) }
    }

    /// Takes a value that was read between `asked` and `answered`. Returns the moment at which the
    /// counter took that value, if the read tells it.
    pub fn observe(&mut self, asked: Seconds, answered: Seconds, value: u64) -> Option<Estimate> {
        let at = (asked + answered) * 0.5;
        // Near the quickest of the recent calls, since a slow one may be the scheduler's doing.
        let (took, is_first) = (answered - asked, self.last_read.is_none());
        self.call_time = if is_first { took } else { took.min(self.call_time * 1.5 + LEAD * 0.1) };
        let (before, earlier) = self.last_read.replace((at, value))?;
        let bracket = (value != earlier).then(|| Estimate::between(before, at));
        let tick = match self.phase {
            Phase::Finding { .. } => self.find(bracket?),
            Phase::Locked(grid) => self.follow(grid, at, bracket),
            Phase::Continuous(error) => bracket.map(|_| Estimate { value: at, error }),
        };
        self.last_move = bracket.map_or(self.last_move, |_| at);
        self.last_tick = tick.map_or(self.last_tick, |tick| tick.value);
        tick
    }

    fn find(&mut self, tick: Estimate) -> Option<Estimate> {
        let Phase::Finding { first, spacing, mistimed } = self.phase else { return None };
        let planned = backed_off(spacing, tick.low() - self.last_move).max(self.call_time);
        let is_late = tick.error > planned + LEAD;
        let is_too_coarse = |first: Estimate| {
            tick.value - first.value < (first.error + tick.error) * FEWEST_POLLS_IN_PERIOD
        };
        self.phase = match first {
            _ if mistimed == MOST_MISTIMED => Phase::Continuous(FIRST_SPACING * POLLS_TO_TIME),
            _ if is_late => Phase::Finding { first: None, spacing, mistimed: mistimed + 1 },
            None => Phase::Finding { first: Some(tick), spacing, mistimed },
            Some(first) if !is_too_coarse(first) => Phase::Locked(Grid {
                origin: first,
                latest: tick,
                periods: 1.0,
                jitter: Seconds(0.0),
            }),
            Some(first) if spacing <= FINEST_SPACING.max(self.call_time) => {
                Phase::Continuous(tick.high() - first.low())
            }
            Some(_) => Phase::Finding { first: None, spacing: spacing * 0.25, mistimed },
        };
        // A late poll may have passed several ticks, and then the value is that of the last.
        (!is_late).then_some(tick)
    }

    fn follow(&mut self, mut grid: Grid, at: Seconds, moved: Option<Estimate>) -> Option<Estimate> {
        let period = grid.period();
        let bracket = moved.filter(|bracket| bracket.error < period * 0.15);
        let position =
            bracket.map_or(grid.position(at).floor(), |b| grid.position(b.value).round());
        let (predicted, next) = (grid.tick(position), grid.tick(position + 1.0));
        let slack = self.call_time * 0.5;
        let is_between = at - slack > predicted.high() && at + slack < next.low();
        let is_new = predicted.value > self.last_tick + period * 0.5;

        let tick = match (bracket, self.timing) {
            (Some(bracket), _) if position >= 1.0 => {
                let (low, high) =
                    (bracket.low().max(predicted.low()), bracket.high().min(predicted.high()));
                let (miss, before) = ((low - high).max(Seconds(0.0)), grid.latest);
                grid.latest = if low <= high { Estimate::between(low, high) } else { bracket };
                grid.jitter =
                    (grid.jitter * 0.85).max((grid.jitter + miss) * f64::from(low > high));
                grid.periods += position;
                // The first tick was timed coarsely, so a later one can give the period better.
                let rebased = Grid { origin: before, periods: position, ..grid };
                if rebased.drift() * 2.0 < grid.drift() {
                    grid = rebased;
                }
                Some(grid.latest)
            }
            (_, Some((due, true))) if moved.is_none() || at < due.low() => return None,
            // The poll before the tick. Any tick since the last one read was not due yet.
            (_, Some((due, false))) if at < due.low() && (is_new || moved.is_none()) => {
                self.timing = Some((due, true));
                return None;
            }
            _ if moved.is_some() && is_new => is_between.then_some(predicted),
            // It moved when no tick was due, or stood still when one was.
            _ if moved.is_some() != is_new && (is_between || moved.is_some()) => {
                grid.jitter = (grid.jitter * 2.0).max(TOLERANCE);
                self.last_tick = self.last_tick.max(predicted.value);
                None
            }
            _ => None,
        };
        let is_lost = grid.jitter > period * 0.25 || predicted.error > period * 0.5;
        self.timing = None;
        self.phase = if is_lost { CounterClock::new(at).phase } else { Phase::Locked(grid) };
        tick.filter(|_| !is_lost || bracket.is_some())
    }

    fn tolerance(&self) -> Seconds {
        TOLERANCE.max(self.call_time)
    }
}

/// Polls grow sparser while the tick that they wait for does not come.
fn backed_off(spacing: Seconds, waited: Seconds) -> Seconds {
    spacing.max(waited * (1.0 / POLLS_TO_TIME)).min(WIDEST_SPACING)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PHASE: f64 = 0.0317;

    /// Follows a counter for a virtual minute, asking for a value every `spacing`. `late` is how long
    /// each read is held up. Returns the error of each tick that was placed, and the reads a second.
    fn follow(
        period: f64,
        spacing: f64,
        call_time: f64,
        late: impl Fn(usize) -> f64,
    ) -> (Vec<f64>, f64) {
        let mut now = Seconds(0.0);
        let (mut clock, mut errors, mut reads, mut placed) =
            (CounterClock::new(now), vec![], 0, now);
        while now.0 < 60.0 {
            let wanted = if clock.is_settled() { placed + Seconds(spacing) } else { now };
            let asked = clock.next_read(now, wanted).max(now) + Seconds(late(reads));
            now = asked + Seconds(call_time);
            let ticks = ((asked.0 + call_time / 2.0 + PHASE) / period).floor();
            if let Some(tick) = clock.observe(asked, now, 1 + ticks as u64) {
                placed = now;
                errors.extend(
                    (now.0 > 10.0 * period.max(0.1))
                        .then(|| (tick.value.0 + PHASE - ticks * period).abs()),
                );
            }
            reads += 1;
        }
        (errors, reads as f64 / 60.0)
    }

    fn worst(errors: &[f64]) -> f64 {
        errors.iter().copied().fold(0.0, f64::max)
    }

    #[test]
    fn every_tick_is_placed_to_two_milliseconds_with_about_one_read() {
        for period in [0.02, 0.1, 0.1037, 0.5] {
            let (errors, rate) = follow(period, 0.0, 1e-4, |_| 1e-4);
            assert!(errors.len() as f64 > 54.0 / period, "{period}: {} ticks", errors.len());
            assert!(worst(&errors) < 0.002, "{period}: {}", worst(&errors));
            assert!(rate < 1.0 / period + 3.0, "{period}: {rate} reads a second");
        }
    }

    #[test]
    fn rare_values_take_rare_reads_and_are_placed_as_well() {
        let (errors, rate) = follow(0.1, 2.0, 1e-4, |_| 1e-4);
        assert!(errors.len() > 25 && worst(&errors) < 0.002 && rate < 2.5, "{errors:?} {rate}");
    }

    #[test]
    fn late_and_slow_reads_do_not_misplace_a_tick() {
        for every in [7, 23, 50] {
            let late =
                |read| if read > 40 && read % every == 0 { 0.04 * (read % 5) as f64 } else { 1e-4 };
            let (errors, _) = follow(0.1, 0.0, 1e-4, late);
            assert!(errors.len() > 450 && worst(&errors) < 0.003, "{every}: {}", worst(&errors));
        }
        let (errors, rate) = follow(0.1, 0.0, 0.02, |_| 1e-4);
        assert!(errors.len() > 500 && worst(&errors) < 0.02 && rate < 13.0, "{errors:?} {rate}");
    }

    #[test]
    fn a_counter_that_moves_all_the_time_is_read_twenty_times_a_second() {
        let (errors, rate) = follow(1e-5, 0.0, 1e-4, |_| 1e-4);
        assert!(errors.len() > 1000 && worst(&errors) < 0.001 && rate < 21.0, "{rate}");
    }
}
