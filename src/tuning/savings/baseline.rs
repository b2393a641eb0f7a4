//! What a series' models would have taken without tuning.

use std::collections::BTreeMap;

use crate::types::record::{Outcome, RunRecord};
use crate::types::units::Usage;

pub struct Baseline<'a> {
    /// By size and then by whether they are probes, the runs that know an epoch at the limit found.
    measured_runs: BTreeMap<(usize, bool), Vec<&'a RunRecord>>,
}

impl<'a> Baseline<'a> {
    /// `runs` are in order.
    pub fn of(runs: &'a [RunRecord]) -> Baseline<'a> {
        let mut measured_runs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for run in runs.iter().filter(|run| {
            run.is_reliable && run.outcome.is_some() && run.untuned_epoch_usage.is_some()
        }) {
            measured_runs.entry((run.batch_size, run.is_probe)).or_default().push(run);
        }
        Baseline { measured_runs }
    }

    /// One epoch at `size` and the limit found, as the job stood at `run`. The job's code or data may
    /// have changed since that size was measured, and `run`'s own size shows by how much.
    pub fn epoch(&self, size: usize, run: &RunRecord) -> Option<Usage> {
        let measured = self.nearest(size, false, run).or_else(|| self.nearest(size, true, run))?;
        let epoch = measured.untuned_epoch_usage?;
        let moved = || {
            let peer = self.nearest(run.batch_size, false, measured)?;
            let (then, now) =
                (peer.untuned_epoch_usage?, run.untuned_epoch_usage.filter(|_| run.is_reliable)?);
            let sane = |ratio: f64| {
                Some(ratio * peer.share_of(measured)).filter(|ratio| (1e-6..1e6).contains(ratio))
            };
            let time = sane(now.time / then.time)?;
            let energy = now.energy.zip(then.energy).and_then(|(now, then)| sane(now / then));
            Some(Usage {
                time: epoch.time * time,
                energy: epoch.energy.map(|joules| joules * energy.unwrap_or(time)),
            })
        };
        Some(moved().unwrap_or_else(|| epoch.scaled(run.share_of(measured))))
    }

    /// What each recurrence's model would have taken, by the number of its last run with a model.
    /// Empty if that is known of none. `epochs_at` gives the epochs to the target at a size.
    pub fn earnings(
        &self,
        runs: &[RunRecord],
        epochs_at: impl Fn(usize) -> Option<f64>,
    ) -> BTreeMap<u64, Usage> {
        let (mut known_epochs, mut is_any_known) = (BTreeMap::new(), false);
        let earn = |run: &RunRecord| {
            let epochs = match run.outcome {
                Some(Outcome::Completed) => Some(run.epochs as f64),
                _ => {
                    *known_epochs.entry(run.start_size).or_insert_with_key(|&size| epochs_at(size))
                }
            };
            let known = self.epoch(run.start_size, run).zip(epochs).filter(|_| run.epochs > 0);
            is_any_known |= known.is_some() || run.epochs == 0;
            // No saving is claimed where either side is unknown.
            let untuned = known.map_or(run.usage, |(epoch, epochs)| {
                epoch.scaled(epochs).plus(run.start_up.unwrap_or(Usage::ZERO))
            });
            let energy = run.usage.energy.map(|own| untuned.energy.unwrap_or(own));
            (run.number, Usage { energy, ..untuned })
        };
        let earned = models(runs).into_values().map(earn).collect();
        if is_any_known { earned } else { BTreeMap::new() }
    }

    fn nearest(&self, size: usize, is_probe: bool, to: &RunRecord) -> Option<&'a RunRecord> {
        let runs = self.measured_runs.get(&(size, is_probe))?;
        let place = runs.partition_point(|run| run.number < to.number);
        let around = runs[place.saturating_sub(1)..].iter().take(2);
        around.copied().min_by_key(|run| run.number.abs_diff(to.number))
    }
}

/// The last run with a model, by recurrence. A sweep trains several to give the user one.
pub fn models(runs: &[RunRecord]) -> BTreeMap<u64, &RunRecord> {
    runs.iter().filter(|run| run.gave_a_model()).map(|run| (run.recurrence, run)).collect()
}
