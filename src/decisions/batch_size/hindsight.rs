//! Judges the models of a fixed schedule again, once the starting size has been checked after them.

use crate::types::record::RunRecord;

pub struct Judged<'a> {
    pub run: &'a RunRecord,
    /// How far it fell short of the starting size. If that size's final metric has since jumped by
    /// more than the tolerance, the data has changed, and the loss is against the new level. A smaller
    /// rise is luck, and the loss is then against the mean of both.
    pub loss: Option<f64>,
    /// It was below the tolerance when it ended, and no change of the data explains that.
    pub is_below: bool,
    /// It is below only by the new level, which it may have come before.
    pub is_in_doubt: bool,
}

/// `models` are in order. `tolerance` gives the one to judge each by.
pub fn judge<'a>(
    models: impl DoubleEndedIterator<Item = &'a RunRecord>,
    tolerance: impl Fn(&RunRecord) -> Option<f64>,
) -> Vec<Judged<'a>> {
    let mut check: Option<&RunRecord> = None;
    let judge_one = |run: &'a RunRecord| {
        let is_at_start = run.batch_size == run.start_size;
        let tolerance = tolerance(run).unwrap_or(f64::INFINITY);
        let jump = check
            .filter(|check| {
                (check.max_epochs, check.start_size) == (run.max_epochs, run.start_size)
            })
            .and_then(|check| {
                Some(
                    run.series.quality(check.final_metric?)
                        - run.series.quality(run.reference_metric?),
                )
            });
        let loss = run.quality_loss().map(|loss| {
            loss + jump
                .map_or(0.0, |jump| if jump.abs() > tolerance { jump } else { jump.max(0.0) / 2.0 })
        });
        check = Some(run).filter(|_| is_at_start).or(check);
        let is_short = !is_at_start && loss.is_some_and(|loss| loss > tolerance);
        let was_below = run.is_below(tolerance);
        Judged { run, loss, is_below: is_short && was_below, is_in_doubt: is_short && !was_below }
    };
    let mut all: Vec<Judged> = models.rev().map(judge_one).collect();
    all.reverse();
    all
}
