//! One sensor's cumulative energy, and the gaps in which it gave nothing that can be believed.

use super::counter::CounterSteps;
use crate::types::reading::EnergyTotal;
use crate::types::units::{Joules, Seconds, Watts};

/// A gap up to this long is filled with the draw beside it. In a longer one the energy is unknown.
const LONGEST_BRIDGE: Seconds = Seconds(5.0);

#[derive(Debug, Default)]
pub struct EnergyLog {
    pub steps: CounterSteps,
    gaps: Vec<(Seconds, Seconds)>,
}

impl EnergyLog {
    pub fn end(&self) -> Option<Seconds> {
        self.steps.last().map(|(at, _)| at)
    }

    pub fn last(&self) -> Option<EnergyTotal> {
        self.steps.last().map(|(_, energy)| EnergyTotal::new(energy, self.gaps.len()))
    }

    /// Notes that `rise` was used from the end of the log up to `at`.
    pub fn add(&mut self, at: Seconds, rise: Joules) {
        self.steps.push(at, self.steps.last().map_or(Joules(0.0), |(_, total)| total + rise));
    }

    /// Notes that nothing was read from the end of the log up to `at`. `draw` is that at its edges.
    pub fn bridge(&mut self, at: Seconds, draw: Option<Watts>) {
        let end = self.end().unwrap_or(at);
        if at > end && (at - end > LONGEST_BRIDGE || draw.is_none()) {
            self.gaps.push((end, at));
        }
        self.add(at, draw.unwrap_or_default() * (at - end));
    }

    pub fn forget_after(&mut self, moment: Seconds) {
        self.steps.forget_after(moment);
        self.gaps.retain(|&(_, end)| end <= moment);
    }

    /// The energy at that moment, or `None` within a gap. Past the end of the log this extrapolates.
    pub fn reading_at(&self, at: Seconds) -> Option<EnergyTotal> {
        let gaps = self.gaps.partition_point(|&(_, end)| end <= at);
        let is_in_gap = self.gaps.get(gaps).is_some_and(|&(start, _)| start < at);
        Some(EnergyTotal::new(self.steps.energy_at(at).filter(|_| !is_in_gap)?, gaps))
    }

    pub fn between(&self, start: Seconds, end: Seconds) -> Option<Joules> {
        self.reading_at(end)?.since(self.reading_at(start)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_gap_is_bridged_and_a_long_one_makes_each_span_across_it_unknown() {
        let mut log = EnergyLog::default();
        log.add(Seconds(0.0), Joules(0.0));
        log.bridge(Seconds(3.0), Some(Watts(100.0)));
        log.bridge(Seconds(60.0), Some(Watts(100.0)));
        log.add(Seconds(61.0), Joules(100.0));
        let between = |start, end| log.between(Seconds(start), Seconds(end)).map(|energy| energy.0);
        assert_eq!((between(0.0, 3.0), between(60.0, 61.0)), (Some(300.0), Some(100.0)));
        assert_eq!((between(0.0, 30.0), between(2.0, 61.0)), (None, None));
    }
}
