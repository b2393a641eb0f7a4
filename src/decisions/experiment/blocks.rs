//! When to compare: the visits of the open block, and when the last control block was.

use std::collections::VecDeque;

use rand::RngExt;

use super::space::Point;
use crate::decisions::seeds::Random;

/// The gap after a control block is drawn from this range of the planned one, so that no rhythm of the job meets it.
const GAP_FACTORS: std::ops::Range<f64> = 0.6..1.4;

/// Consecutive windows in one configuration.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub point: Point,
    pub block: u64,
    pub windows: usize,
    /// Of each window, as a share of the usual.
    pub length: f64,
}

pub struct Blocks {
    pub random: Random,
    /// The number of the open block.
    pub number: u64,
    /// Its visits that have yet to begin.
    pub queue: VecDeque<Visit>,
    /// The last visit that counted, and the step at which it ended.
    last_visit: Option<(Point, f64)>,
    /// The step at which the last control block ended, and the factor on the gap after it.
    last_control: Option<(f64, f64)>,
}

impl Blocks {
    /// A resumed run has had `number` blocks already.
    pub fn new(random: Random, number: u64) -> Blocks {
        Blocks { random, number, queue: VecDeque::new(), last_visit: None, last_control: None }
    }

    /// Opens a block with a visit to each point, in random order.
    pub fn begin(&mut self, mut points: Vec<Point>, windows: usize) {
        self.number += 1;
        let first = self.random.random_range(0..points.len());
        points.rotate_left(first);
        points.into_iter().for_each(|point| self.add(point, windows));
    }

    /// Adds a visit to the open block, or to the one that has just ended.
    pub fn add(&mut self, point: Point, windows: usize) {
        self.queue.push_back(Visit { point, block: self.number, windows, length: 1.0 });
    }

    pub fn abandon(&mut self) {
        self.queue.clear();
        self.last_visit = None;
    }

    pub fn end_visit(&mut self, point: Point, step: f64) {
        self.last_visit = Some((point, step));
    }

    pub fn end_control(&mut self, step: f64) {
        self.last_control = Some((step, self.random.random_range(GAP_FACTORS)));
    }

    /// The point of a visit that has ended at this very step.
    pub fn just_visited(&self, step: f64) -> Option<Point> {
        self.last_visit.filter(|last| last.1 == step).map(|last| last.0)
    }

    /// The step at which the last visit ended, if it was to `point`.
    pub fn last_timed(&self, point: Point) -> Option<f64> {
        self.last_visit.filter(|last| last.0 == point).map(|last| last.1)
    }

    /// The steps since the last control block, if there has been one.
    pub fn since_control(&self, step: f64) -> Option<f64> {
        self.last_control.map(|last| step - last.0)
    }

    /// The steps until the next one is due, where they are planned `gap` apart. The first is due at once.
    pub fn until_control(&self, step: f64, gap: f64) -> f64 {
        let (end, factor) = self.last_control.unwrap_or_default();
        end + gap * factor - step
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decisions::seeds::{Purpose, stream};

    const PAIR: [Point; 2] = [Point::OWN, Point { limit: 1, ..Point::OWN }];

    #[test]
    fn a_block_visits_both_points_equally_long_in_either_order() {
        let mut blocks = Blocks::new(stream(1, Purpose::Windows, 0), 0);
        let mut own_first = 0;
        for number in 1..=200 {
            blocks.begin(PAIR.into(), 12);
            let [a, b] = [(); 2].map(|()| blocks.queue.pop_front().unwrap());
            assert!(a.point != b.point && (a.block, a.windows) == (number, b.windows));
            own_first += usize::from(a.point == Point::OWN);
        }
        assert!((75..=125).contains(&own_first), "{own_first}");
    }

    #[test]
    fn the_first_control_block_is_due_at_once_and_the_next_after_about_the_gap() {
        let mut blocks = Blocks::new(stream(1, Purpose::Windows, 0), 0);
        assert!(blocks.until_control(5.0, 100.0) < 0.0 && blocks.since_control(5.0).is_none());
        blocks.end_control(50.0);
        assert!((60.0..140.0).contains(&blocks.until_control(50.0, 100.0)));
        assert_eq!(blocks.since_control(80.0), Some(30.0));
    }

    #[test]
    fn only_a_visit_that_has_just_ended_can_be_followed() {
        let mut blocks = Blocks::new(stream(1, Purpose::Windows, 0), 0);
        blocks.end_visit(PAIR[1], 20.0);
        assert_eq!([20.0, 21.0].map(|step| blocks.just_visited(step)), [Some(PAIR[1]), None]);
        blocks.abandon();
        assert_eq!(blocks.just_visited(20.0), None);
    }
}
