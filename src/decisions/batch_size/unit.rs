//! What a policy counts as one epoch, where a job reports its metric by steps.

use crate::types::record::RunRecord;

/// The samples between two reports at the starting size. A job that reports every so many steps takes
/// more of them for each report at a larger size, so its reports cannot be compared as they are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unit {
    /// Those samples, and the batch size at which they were counted.
    standard: Option<(usize, usize)>,
    is_by_steps: bool,
    /// Whether two sizes have shown the same steps between reports.
    has_fixed_steps: bool,
}

impl Unit {
    pub fn of(runs: &[RunRecord], start: usize) -> Unit {
        let known = || runs.iter().filter(|run| run.epochs > 0 && run.samples.is_some());
        let standard = known().rfind(|run| run.batch_size == start).or(known().next_back());
        let unit = Unit {
            standard: standard.and_then(|run| Some((run.samples?.max(1), run.batch_size))),
            is_by_steps: standard.is_some_and(RunRecord::is_by_steps),
            has_fixed_steps: false,
        };
        Unit { has_fixed_steps: known().any(|run| unit.has_same_steps(run)), ..unit }
    }

    /// The epochs that one of the run's reports stands for.
    pub fn per_report(self, run: &RunRecord) -> f64 {
        let is_counted = self.is_by_steps || self.has_fixed_steps || self.has_same_steps(run);
        let both = run.samples.zip(self.standard).filter(|_| is_counted);
        both.map_or(1.0, |(own, (standard, _))| own.max(1) as f64 / standard as f64)
    }

    /// The same for a run that is yet to come.
    pub fn expected_at(self, size: usize) -> f64 {
        let standard = self.standard.filter(|_| self.has_fixed_steps);
        standard.map_or(1.0, |(_, standard)| size as f64 / standard as f64)
    }

    /// The run's metrics, each with the epochs that came before it.
    pub fn curve(self, run: &RunRecord) -> Vec<(f64, f64)> {
        let length = self.per_report(run);
        run.curve.iter().map(|&(report, metric)| (report as f64 * length, metric)).collect()
    }

    fn has_same_steps(self, run: &RunRecord) -> bool {
        run.samples.zip(self.standard).is_some_and(|(own, (samples, size))| {
            run.batch_size != size && own / run.batch_size == samples / size
        })
    }
}
