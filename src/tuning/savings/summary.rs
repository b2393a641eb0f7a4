//! What the tuner has chosen, and what that saves.

use std::collections::{BTreeMap, BTreeSet};

use crate::types::job::Job;
use crate::types::record::{EnergySource, Outcome, RunRecord};

use crate::tuning::cost::CostModel;
use crate::tuning::policy::{self, Appraisal, Context};
use crate::tuning::savings::baseline::{self, Baseline};
use crate::tuning::savings::per_model;
use crate::types::units::{Usage, Watts};

/// The best configuration found for a job, against not tuning. It displays as a table.
///
/// Not tuning means the starting batch size at the limit found. Figures per model are estimates:
/// the start-up, and the mean epochs that a size has taken times one epoch at the limit.
///
/// ```
/// use leanburn::{Job, SimulatedGpu, Tuner, Watts};
///
/// # let results = tempfile::tempdir()?;
/// let job = Job::new("demo").start_at(128).max_epochs(2).eta(1.0);
/// # let job = job.store(leanburn::Store::Sqlite);
/// let mut tuner = Tuner::open(&results, job)?.gpu(SimulatedGpu::v100());
/// tuner.train(|run| {
///     while let Some(epoch) = run.next_epoch()? {
///         for _step in epoch.batches(0..500) {}
///     }
///     Ok(())
/// })?;
/// let summary = tuner.summary().ok_or("no model")?;
/// assert!(summary.power_limit().is_some_and(|limit| limit < Watts(250.0)));
/// println!("{summary}");
/// # Ok::<(), leanburn::BoxError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Summary {
    pub(crate) tuned: Configuration,
    pub(crate) untuned: Configuration,
    pub(crate) untuned_total: Option<Usage>,
    /// Its parts, by run.
    pub(crate) earned: BTreeMap<u64, Usage>,
    /// The runs that the totals of energy leave out, for want of a figure.
    pub(crate) unmetered: usize,
    pub(crate) sizes_compared: usize,
    /// The starting size has given no model, so its epochs are inferred from other sizes.
    pub(crate) is_start_untried: bool,
    pub(crate) spent: Usage,
    pub(crate) models: usize,
    pub(crate) runs: usize,
    pub(crate) source: EnergySource,
}

#[derive(Clone, Copy, Debug)]
pub struct Configuration {
    pub batch_size: usize,
    pub limit: Option<Watts>,
    pub per_model: Option<Usage>,
}

impl Summary {
    /// The batch size with the lowest cost so far.
    pub fn batch_size(&self) -> usize {
        self.tuned.batch_size
    }

    /// The limit for each device at that size, where there is one.
    pub fn power_limit(&self) -> Option<Watts> {
        self.tuned.limit
    }

    /// The estimated usage of one model at that size and limit.
    pub fn per_model(&self) -> Option<Usage> {
        self.tuned.per_model
    }

    /// The estimated usage of one model without tuning. `None` until the starting size has been
    /// probed or run.
    pub fn untuned_per_model(&self) -> Option<Usage> {
        self.untuned.per_model
    }

    /// All that the job has used on this hardware and target: profiling and stopped runs too. Its
    /// energy leaves out any run whose meter failed.
    pub fn spent(&self) -> Usage {
        self.spent
    }

    /// The number of models that this has given.
    pub fn models(&self) -> usize {
        self.models
    }

    /// Where the energy figures came from.
    pub fn energy_source(&self) -> EnergySource {
        self.source
    }

    /// From a series' runs alone, so that the history and the CSV files give the same.
    pub(crate) fn of(runs: &[RunRecord]) -> Option<Summary> {
        let ended = || runs.iter().filter(|run| run.outcome.is_some());
        let models = || runs.iter().filter(|run| run.gave_a_model());
        let latest = ended().next_back()?;
        let (appraisal, start_up) = (appraise(runs, latest), per_model::start_up(runs));
        let one_model = |size: usize, epochs: Option<f64>, epoch: Option<Usage>| match epoch {
            Some(epoch) => Some(epoch.scaled(epochs?).plus(start_up)),
            // A script that never connects has no epochs, and nothing of it is tuned.
            None => {
                let whole = models().filter(|run| run.batch_size == size && run.epochs == 0);
                Usage::mean(&whole.map(|run| run.usage).collect::<Vec<_>>())
            }
        };
        let tuned_at = |size| {
            one_model(size, per_model::epochs(runs, size), per_model::epoch(runs, size, latest))
        };

        // With no target, only the runs of one sweep are known to have done the same work.
        let last = models().next_back();
        let is_alike = |run: &&RunRecord| {
            !latest.series.target.is_empty()
                || run.outcome == Some(Outcome::Reached)
                || Some(run.recurrence) == last.map(|run| run.recurrence)
        };
        let compared = || ended().filter(is_alike);
        let cheapest = || {
            let cost = |size| {
                tuned_at(size)
                    .and_then(|usage| CostModel::of_run(latest).of(usage))
                    .unwrap_or(f64::MAX)
            };
            let sizes: BTreeSet<usize> =
                compared().filter(|run| run.gave_a_model()).map(|run| run.batch_size).collect();
            sizes.into_iter().min_by(|&a, &b| cost(a).total_cmp(&cost(b)))
        };
        let has_target = latest.series.parsed_target().is_some();
        let best =
            appraisal.best.filter(|_| has_target).or_else(cheapest).unwrap_or(latest.batch_size);

        let epochs_at = |size| match last.filter(|run| run.outcome == Some(Outcome::Completed)) {
            Some(run) => Some(run.epochs as f64),
            None => per_model::epochs(runs, size).or(appraisal.epochs.get(&size).copied()),
        };
        let start = latest.start_size;
        let (baseline, at_best) =
            (Baseline::of(runs), models().rfind(|run| run.batch_size == best));
        let now = at_best.unwrap_or(latest);
        let epoch = baseline.epoch(start, now).map(|epoch| epoch.scaled(latest.share_of(now)));
        let untuned = one_model(start, epochs_at(start), epoch);
        let earned = baseline.earnings(runs, epochs_at);
        // A run killed before its first epoch ended has no figures.
        let measured = || ended().filter(|run| run.usage.time.0 > 0.0);
        let has_energy = measured().any(|run| run.usage.energy.is_some());
        let total = |parts: Vec<Usage>| Usage {
            time: parts.iter().map(|part| part.time).sum(),
            energy: has_energy.then(|| parts.iter().filter_map(|part| part.energy).sum()),
        };
        Some(Summary {
            tuned: Configuration {
                batch_size: best,
                limit: at_best.and_then(|run| run.power_limit),
                per_model: tuned_at(best),
            },
            untuned: Configuration {
                batch_size: start,
                limit: latest.found_limit,
                per_model: untuned,
            },
            untuned_total: (!earned.is_empty()).then(|| total(earned.values().copied().collect())),
            earned,
            is_start_untried: has_target
                && untuned.is_some()
                && per_model::epochs(runs, start).is_none(),
            spent: total(measured().map(|run| run.usage).collect()),
            unmetered: measured().filter(|run| has_energy && run.usage.energy.is_none()).count(),
            sizes_compared: compared()
                .map(|run| run.batch_size)
                .filter(|&size| latest.allows(size))
                .collect::<BTreeSet<_>>()
                .len(),
            models: baseline::models(runs).len(),
            runs: ended().filter(|run| !run.is_probe).count(),
            source: latest.energy_source,
        })
    }
}

fn appraise(runs: &[RunRecord], latest: &RunRecord) -> Appraisal {
    let sizes: BTreeSet<usize> =
        runs.iter().flat_map(|run| [run.batch_size, run.start_size]).collect();
    let job = Job {
        target: latest.series.parsed_target(),
        batch_sizes: Some(sizes.into_iter().collect()),
        ..Job::new("").start_at(latest.start_size).max_epochs(latest.max_epochs.max(1))
    };
    let cost_model = CostModel::of_run(latest);
    let context = Context { job: &job, cost_model, runs, recurrence: 0, may_probe: false };
    policy::appraise(&context, |size| latest.allows(size))
}
