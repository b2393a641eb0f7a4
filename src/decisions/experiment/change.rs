//! Whether the job has changed, by a CUSUM of the control blocks' standardised residuals.

/// Each residual counts up to the first figure, less the second. So one outlier is never enough.
const CLIP: f64 = 5.0;
const DRIFT: f64 = 2.0;
const THRESHOLD: f64 = 4.0;
/// Past this, the next control block should not wait.
const SUSPICION: f64 = 1.0;

#[derive(Default)]
pub struct ChangeDetector {
    sum: f64,
    /// The block in which the sum last left zero.
    since: u64,
}

impl ChangeDetector {
    /// Takes a control block's residual, which counts twice if the pace `has_shifted` before it. After a change, it
    /// returns the first block that still holds.
    pub fn observe(&mut self, block: u64, residual: f64, has_shifted: bool) -> Option<u64> {
        self.since = if self.sum > 0.0 { self.since } else { block };
        let evidence = (residual.min(CLIP) - DRIFT) * if has_shifted { 2.0 } else { 1.0 };
        self.sum = (self.sum + evidence).max(0.0);
        (self.sum > THRESHOLD).then(|| std::mem::take(self).since)
    }

    pub fn is_suspicious(&self) -> bool {
        self.sum > SUSPICION
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_outlier_is_forgotten_and_two_are_a_change_from_the_first() {
        let mut detector = ChangeDetector::default();
        let mut after =
            |block, residual| (detector.observe(block, residual, false), detector.is_suspicious());
        assert_eq!([after(1, 99.0), after(2, 0.0)], [(None, true), (None, false)]);
        assert_eq!(
            [after(3, 0.0), after(4, 9.0), after(5, 9.0)],
            [(None, false), (None, true), (Some(4), false)]
        );
    }

    #[test]
    fn one_is_enough_after_the_pace_has_shifted() {
        assert_eq!(ChangeDetector::default().observe(7, 9.0, true), Some(7));
    }
}
