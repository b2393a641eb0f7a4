//! What becomes of a visit that heat, another process or a silent meter has disturbed.

use crate::decisions::action::{Action, Actions};
use crate::types::units::Seconds;
use crate::types::warning::Notice;

/// A disturbed visit is made again this many times, and then the experiment waits at least this long.
const RETRIES: usize = 2;
const LEAST_WAIT: Seconds = Seconds(60.0);
/// The wait also grows by this share of the steps so far.
const WAIT_SHARE: f64 = 0.25;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Counts,
    Repeat,
    /// The limit goes back too, since it would slow the other process.
    Wait,
}

#[derive(Default)]
pub struct Disturbances {
    in_a_row: usize,
    waits_until: f64,
}

impl Disturbances {
    /// Takes a visit that has ended at `step`, with what has disturbed it.
    pub fn judge(
        &mut self,
        notice: Option<Notice>,
        step: f64,
        step_time: Seconds,
        actions: &mut Actions,
    ) -> Verdict {
        self.in_a_row = if notice.is_some() { self.in_a_row + 1 } else { 0 };
        let Some(notice) = notice else { return Verdict::Counts };
        if self.in_a_row <= RETRIES {
            return Verdict::Repeat;
        }
        actions.push_back(Action::Warn(notice.clone()));
        // A card that is always hot is the card that the job has, and a lower limit may well help.
        if notice == Notice::Throttled {
            return Verdict::Counts;
        }
        self.waits_until = (1.0 + WAIT_SHARE) * step + LEAST_WAIT / step_time;
        Verdict::Wait
    }

    /// The steps that have yet to pass with no window.
    pub fn steps_to_wait(&self, step: f64) -> Option<f64> {
        (step < self.waits_until).then(|| (self.waits_until - step).ceil())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Verdict::{Counts, Repeat, Wait};

    fn after<const N: usize>(notices: [Option<Notice>; N]) -> ([Verdict; N], usize, Option<f64>) {
        let (mut disturbances, mut actions) = (Disturbances::default(), Actions::new());
        let verdicts =
            notices.map(|one| disturbances.judge(one, 100.0, Seconds(0.5), &mut actions));
        (verdicts, actions.len(), disturbances.steps_to_wait(100.0))
    }

    #[test]
    fn a_shared_card_is_waited_for_and_a_hot_one_is_tuned_as_it_is() {
        assert_eq!(
            after([const { Some(Notice::Shared) }; 3]),
            ([Repeat, Repeat, Wait], 1, Some(145.0))
        );
        assert_eq!(
            after([const { Some(Notice::Throttled) }; 3]),
            ([Repeat, Repeat, Counts], 1, None)
        );
    }

    #[test]
    fn a_clean_visit_starts_the_count_again() {
        let shared = || Some(Notice::Shared);
        assert_eq!(
            after([shared(), shared(), None, shared()]),
            ([Repeat, Repeat, Counts, Repeat], 0, None)
        );
    }
}
