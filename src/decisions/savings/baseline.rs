//! What a series' models would have taken without tuning.

use std::collections::{BTreeMap, BTreeSet};

use super::interval::{Z_95, t_95};
use super::per_model::{self, RunVariance};
use crate::types::record::{EnergySource, Outcome, RunRecord};
use crate::types::units::{Joules, Usage};
use crate::types::warning::WarningKind;

/// The windows at the limit found are short, so the card is cooler in them than in an untuned run,
/// and its sensors are not quite linear. That errs alike in every run: by an sd of this share of the
/// change in time, and of this share of the change in draw.
const SYSTEMATIC_SHARES: [f64; 2] = [0.03, 0.05];
/// The relative sd of an untuned epoch in a run that has none stored, as in format 1.
const UNKNOWN_SD: f64 = 0.06;
/// The sd of the log ratio of two runs' epochs until runs show it, and its weight in degrees of freedom. A neighbour
/// on the machine can slow a whole run by half, and leave no sign.
const BETWEEN_RUNS: (f64, f64) = (0.1, 2.0);
/// Two runs at one size that differ by a larger factor show a change of the job.
const MOST_SLOWDOWN: f64 = 2.5;
/// The simulated GPU has no neighbours.
const BETWEEN_SIMULATED_RUNS: (f64, f64) = (0.02, 30.0);
/// An epoch at a size is the mean of this many of the nearest runs there.
const RUNS_AVERAGED: usize = 4;
/// The spread of a size's runs is taken from this many.
const RUNS_COMPARED: usize = 12;

/// What a series' models would have taken without tuning.
#[derive(Default)]
pub struct Untuned {
    /// By the number of each model's run, and of each run that the user lost. Empty if no model's is known.
    pub by_run: BTreeMap<u64, Usage>,
    /// The same, with no allowance for the luck of the runs at the starting size.
    pub unshrunk: Vec<Usage>,
    /// Of the 95% intervals of the total's time and energy, in seconds and joules.
    pub half_widths: [f64; 2],
}

/// Seconds and joules, with 0 for an unknown energy.
pub fn parts(usage: Usage) -> [f64; 2] {
    [usage.time.0, usage.energy.unwrap_or_default().0]
}

/// The sd of the time and energy of `untuned` that no number of windows removes.
pub fn systematic_sd(tuned: Usage, untuned: Usage) -> [f64; 2] {
    let at_tuned_draw = tuned.power().map_or(Joules(0.0), |draw| draw * untuned.time);
    let changes = [
        (untuned.time - tuned.time).0,
        untuned.energy.map_or(0.0, |energy| (energy - at_tuned_draw).0),
    ];
    [0, 1].map(|part| SYSTEMATIC_SHARES[part] * changes[part].abs())
}

pub struct Baseline<'a> {
    /// By size and then by whether they are probes, the runs that know an epoch at the limit found.
    measured_runs: BTreeMap<(usize, bool), Vec<&'a RunRecord>>,
}

impl<'a> Baseline<'a> {
    /// `runs` are in order.
    pub fn of(runs: &'a [RunRecord]) -> Baseline<'a> {
        let mut measured_runs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for run in runs.iter().filter(|run| {
            run.is_representative() && run.outcome.is_some() && run.untuned_epoch_usage.is_some()
        }) {
            measured_runs.entry((run.batch_size, run.is_probe)).or_default().push(run);
        }
        Baseline { measured_runs }
    }

    /// One epoch at `size` and the limit found, as the job stood at `run`. The job's code or data may
    /// have changed since that size was measured, and `run`'s own size shows by how much.
    pub fn epoch(&self, size: usize, run: &RunRecord) -> Option<Usage> {
        Usage::mean(&self.epochs(size, run))
    }

    /// The sd of a normal distribution that holds that epoch's log as widely as the spread between runs does.
    pub fn sd_between_runs(&self, size: usize, run: &RunRecord) -> f64 {
        let is_simulated = run.energy_source == EnergySource::Simulated;
        let (prior, weight) = if is_simulated { BETWEEN_SIMULATED_RUNS } else { BETWEEN_RUNS };
        let pace =
            |one: &RunRecord| Some((one.untuned_epoch_usage?.time.0 / one.share_of(run)).ln());
        let own = self
            .around(run.batch_size, false, run, RUNS_COMPARED)
            .iter()
            .filter_map(|one| pace(one));
        let own = Vec::from_iter(own);
        let steps = own.array_windows().map(|[a, b]| (a - b).abs());
        let steps = Vec::from_iter(steps.filter(|&step| step < MOST_SLOWDOWN.ln()));
        let logs = Vec::from_iter(self.epochs(size, run).iter().map(|epoch| epoch.time.0.ln()));
        let count = logs.len().max(1) as f64;
        let mean = logs.iter().sum::<f64>() / count;
        let squares: f64 = logs.iter().map(|log| (log - mean).powi(2)).sum();
        // Steady runs at another size do not show that those at this one were steady.
        let of_own = steps.iter().map(|step| step * step).sum::<f64>() / steps.len().max(1) as f64;
        let freedom = weight + count - 1.0;
        let variance = (weight * prior.powi(2).max(of_own) + squares) / freedom;
        t_95(freedom) / Z_95 * (variance / count).sqrt()
    }

    /// That epoch by each of the nearest runs at `size`, or else by a probe.
    fn epochs(&self, size: usize, run: &RunRecord) -> Vec<Usage> {
        let trained = self.around(size, false, run, RUNS_AVERAGED);
        let measured = if trained.is_empty() { self.around(size, true, run, 1) } else { trained };
        measured.iter().filter_map(|measured| self.epoch_by(measured, run)).collect()
    }

    fn epoch_by(&self, measured: &RunRecord, run: &RunRecord) -> Option<Usage> {
        let epoch = measured.untuned_epoch_usage?;
        let moved = || {
            let peer = self.nearest(run.batch_size, false, measured)?;
            let (then, now) = (
                peer.untuned_epoch_usage?,
                run.untuned_epoch_usage.filter(|_| run.is_representative())?,
            );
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

    /// The relative sd of the time and energy of an untuned epoch at `size`, against a tuned one.
    pub fn epoch_sd(&self, size: usize, run: &RunRecord) -> [f64; 2] {
        let relative = |measured: &RunRecord| {
            let (tuned, untuned) = measured.epoch_usage.zip(measured.untuned_epoch_usage)?;
            let random =
                measured.untuned_epoch_sd.map(parts).or((tuned == untuned).then_some([0.0; 2]))?;
            let systematic = systematic_sd(tuned, untuned);
            Some(
                [0, 1].map(|part| {
                    random[part].hypot(systematic[part]) / parts(untuned)[part].max(1e-12)
                }),
            )
        };
        self.nearest(size, false, run).and_then(relative).unwrap_or([UNKNOWN_SD; 2])
    }

    /// A model from the starting size is held against its own run at the limit found. One from another
    /// size is held against the runs at the starting size. With none of those, it saved nothing.
    /// What the user would have lost without tuning too counts on both sides.
    pub fn untuned(&self, runs: &[RunRecord], variance: &RunVariance) -> Untuned {
        let mut at_start: BTreeMap<u64, Vec<&RunRecord>> = BTreeMap::new();
        for run in runs.iter().filter(|run| {
            run.batch_size == run.start_size && (run.gave_a_model() || run.has_missed())
        }) {
            at_start.entry(run.recurrence).or_default().push(run);
        }
        let (mut by_run, mut inferred, mut known_epochs) =
            (BTreeMap::new(), Vec::new(), BTreeMap::new());
        let (mut variances, mut shared_sds, mut is_any_known) = ([0.0; 2], [0.0; 2], false);
        let mut of_own_runs = [0.0; 2];
        let mut as_untuned = |run: &RunRecord| {
            let (untuned, own_sd, shared_sd) = self.at_limit_found(run);
            for part in 0..2 {
                variances[part] += own_sd[part].powi(2);
                of_own_runs[part] += shared_sd[part];
            }
            untuned
        };
        // No saving of energy is claimed where either side's is unknown.
        let mut enter = |run: &RunRecord, untuned: Usage| {
            let energy = run.usage.energy.and(untuned.energy.or(run.spent().energy));
            by_run.insert(run.number, Usage { energy, ..untuned });
        };
        for run in users_own_losses(runs) {
            enter(
                run,
                if run.batch_size == run.start_size { as_untuned(run) } else { run.spent() },
            );
        }
        for (recurrence, run) in models(runs) {
            let own =
                at_start.get(&recurrence).filter(|own| own.iter().any(|run| run.gave_a_model()));
            let epochs = *known_epochs
                .entry((run.start_size, run.batch_size, run.max_epochs))
                .or_insert_with(|| {
                    // A schedule that the script has cut short would have been as short untuned.
                    let most = per_model::mean_epochs(runs, run.batch_size, run.start_size, run)
                        .filter(|_| run.series.goal.is_schedule());
                    let at_start = per_model::epochs_like(runs, run.start_size, run)?;
                    Some((at_start.min(most.unwrap_or(at_start)), run))
                });
            let epochs = epochs.map(|(epochs, like)| epochs * per_model::report_share(like, run));
            let mut untuned = run.spent();
            if let Some(own) = own {
                untuned = Usage::total(own.iter().map(|run| as_untuned(run)));
                is_any_known = true;
            } else if run.warnings.contains(WarningKind::Shared) {
                // The neighbour's part of it is unknown, so it is taken to have saved nothing.
            } else if let Some((epoch, epochs)) = self.epoch(run.start_size, run).zip(epochs) {
                let training = epoch.scaled(epochs);
                untuned = training.plus(run.fixed_usage());
                let sd = self.epoch_sd(run.start_size, run);
                let of_runs = self.sd_between_runs(run.start_size, run);
                (0..2).for_each(|part| {
                    shared_sds[part] += sd[part].hypot(of_runs) * parts(training)[part]
                });
                inferred.push((run, training, untuned));
                is_any_known = true;
            }
            enter(run, untuned);
        }
        if !is_any_known {
            return Untuned::default();
        }
        let unshrunk = by_run.values().copied().collect();

        let of_start =
            inferred.iter().map(|(run, ..)| variance.of_mean(run.start_size)).fold(0.0, f64::max);
        // A fixed schedule has no luck in its epochs.
        let multiple = of_start + f64::from(of_start > 0.0) / inferred.len().max(1) as f64;
        let own_time: f64 =
            inferred.iter().map(|(run, ..)| self.at_limit_found(run).0.time.0).sum();
        let start_time: f64 = inferred.iter().map(|one| one.2.time.0).sum();
        let luck = variance.luck_in((start_time / own_time).ln(), multiple);
        for (run, ..) in &inferred {
            by_run.entry(run.number).and_modify(|untuned| *untuned = untuned.scaled((-luck).exp()));
        }
        let half_widths = [0, 1].map(|part| {
            let of_epochs = inferred.iter().map(|one| parts(one.1)[part]).sum::<f64>()
                * variance.half_width(multiple);
            of_epochs
                .hypot(Z_95 * variances[part].sqrt().hypot(shared_sds[part] + of_own_runs[part]))
        });
        Untuned { by_run, unshrunk, half_widths }
    }

    /// The run as it would have been at the limit found, with its own sd and the one that runs share.
    fn at_limit_found(&self, run: &RunRecord) -> (Usage, [f64; 2], [f64; 2]) {
        if let Some((untuned, sd)) = run.untuned.zip(run.untuned_sd) {
            return (untuned.plus(run.wrap_up()), parts(sd), systematic_sd(run.usage, untuned));
        }
        match self
            .epoch(run.batch_size, run)
            .filter(|_| run.power_limit != run.found_limit && run.epochs > 0)
        {
            Some(epoch) => {
                let training = epoch.scaled(run.epochs as f64);
                let untuned = training.plus(run.fixed_usage());
                (untuned, [0.0; 2], parts(training.scaled(UNKNOWN_SD)))
            }
            None => (run.spent(), [0.0; 2], [0.0; 2]),
        }
    }

    /// Up to `count` runs at a size, as many before `to` as after it where there are enough.
    fn around(
        &self,
        size: usize,
        is_probe: bool,
        to: &RunRecord,
        count: usize,
    ) -> &[&'a RunRecord] {
        let runs = self.measured_runs.get(&(size, is_probe)).map_or(&[][..], Vec::as_slice);
        let end = (runs.partition_point(|run| run.number < to.number) + count / 2)
            .max(count)
            .min(runs.len());
        &runs[end.saturating_sub(count)..end]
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
    let kept = runs.iter().filter(|run| run.gave_a_model() && !run.is_short_of_tolerance());
    kept.map(|run| (run.recurrence, run)).collect()
}

/// The runs that gave no model by no choice of the tuner's: crashes and misses at the starting size,
/// and interrupts at any size that had not yet taken longer than the last model.
fn users_own_losses(runs: &[RunRecord]) -> Vec<&RunRecord> {
    let (models, mut missed, mut usual_time) = (models(runs), BTreeSet::new(), None);
    let is_own_loss = |run: &&RunRecord| {
        let is_at_start = run.batch_size == run.start_size;
        match run.outcome {
            Some(Outcome::Reached | Outcome::Completed) => {
                usual_time = Some(run.usage.time);
                false
            }
            _ if run.warnings.contains(WarningKind::SettingFailed) => false,
            Some(Outcome::Failed | Outcome::Abandoned | Outcome::OutOfMemory) => {
                let is_interrupt = run.warnings.contains(WarningKind::Cancelled);
                is_at_start
                    || (is_interrupt && usual_time.is_some_and(|usual| run.usage.time <= usual))
            }
            // Where a model followed, its own estimate holds the misses.
            Some(Outcome::OutOfEpochs | Outcome::Diverged) => {
                is_at_start
                    && !models.contains_key(&run.recurrence)
                    && missed.insert(run.recurrence)
            }
            Some(Outcome::StoppedEarly) | None => false,
        }
    };
    runs.iter().filter(|run| !run.is_probe && run.usage.time.0 > 0.0).filter(is_own_loss).collect()
}
