//! What the tuner has chosen, and what that saves.

use std::collections::{BTreeMap, BTreeSet};

use crate::types::job::Job;
use crate::types::record::{EnergySource, Outcome, RunRecord};
use crate::types::tasks::of_latest_task;

use crate::decisions::batch_size::hindsight::{self, Judged};
use crate::decisions::batch_size::{self, Context};
use crate::decisions::cost::CostModel;
use crate::decisions::savings::baseline::{self, Baseline};
use crate::decisions::savings::interval::{Change, Interval, Z_95};
use crate::decisions::savings::per_model::{self, RunVariance};
use crate::types::setting::{Choice, MICRO_BATCH_SIZE, Values};
use crate::types::units::{Usage, Watts};

/// The relative error of a measured epoch that two sizes must differ by, at the least.
const LEAST_DIFFERENCE: f64 = 0.02;
/// A size's final metric is the mean of this many of its latest models, since the data may change.
const METRICS_AVERAGED: usize = 4;

/// The best configuration found for a job, against not tuning. It displays as a table.
///
/// Not tuning means the starting batch size and your own settings, at the original limit. Figures
/// per model are estimates: the start-up, and the mean epochs that a size has taken times one epoch at the limit.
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
    pub(crate) tuned: Recipe,
    pub(crate) untuned: Recipe,
    /// What the latest run at the best size has found of each setting.
    pub(crate) choices: Vec<Choice>,
    /// The latest run that has ended.
    pub(crate) latest: Box<RunRecord>,
    pub(crate) untuned_total: Option<Usage>,
    /// Its parts, by run.
    pub(crate) earned: BTreeMap<u64, Usage>,
    /// The runs that the totals of energy leave out, for want of a figure.
    pub(crate) unmetered: usize,
    pub(crate) sizes_compared: usize,
    /// Of all that was spent, and of one model from now on.
    pub(crate) net: Option<Change>,
    pub(crate) per_model_change: Option<Change>,
    /// The sizes whose cost cannot be told from the chosen one's yet.
    pub(crate) ties: Vec<usize>,
    /// The mean final metric of each size's latest models, and their number.
    pub(crate) final_metrics: BTreeMap<usize, (f64, usize)>,
    pub(crate) metric: Option<String>,
    /// The runs whose models ended below the tolerance.
    pub(crate) below_tolerance: Vec<u64>,
    /// Those that are below it by a later check of the starting size.
    pub(crate) in_doubt: Vec<u64>,
    pub(crate) spent: Usage,
    pub(crate) models: usize,
    pub(crate) runs: usize,
    pub(crate) source: EnergySource,
}

/// A way to train one model, and what that takes.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub batch_size: usize,
    pub limit: Option<Watts>,
    pub values: Values,
    pub per_model: Option<Usage>,
}

impl Recipe {
    pub fn is(&self, other: &Recipe) -> bool {
        (self.batch_size, self.limit, &self.values)
            == (other.batch_size, other.limit, &other.values)
    }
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

    /// The micro-batch size at that batch size, if the job has one.
    pub fn micro_batch_size(&self) -> Option<usize> {
        self.tuned.values.micro_batch_size()
    }

    /// The value that is chosen for [a setting of your own](crate::Run::setting), as text.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.tuned.values.get(name)
    }

    /// The estimated usage of one model at that size and limit.
    pub fn per_model(&self) -> Option<Usage> {
        self.tuned.per_model
    }

    /// The estimated usage of one model without tuning. `None` until the starting size has given one.
    pub fn untuned_per_model(&self) -> Option<Usage> {
        self.untuned.per_model
    }

    /// All that the job has used on this hardware and target: profiling and stopped runs too. Its
    /// energy leaves out any run whose meter failed.
    pub fn spent(&self) -> Usage {
        self.spent
    }

    /// The energy spent so far against not tuning, with all profiling, probes and stopped runs. `None`
    /// if there are no energy figures, or until the starting size has given a model.
    pub fn net_energy_change(&self) -> Option<Interval> {
        self.net?.energy
    }

    /// The time spent so far against not tuning, with all profiling, probes and stopped runs.
    pub fn net_time_change(&self) -> Option<Interval> {
        Some(self.net?.time)
    }

    /// The number of models that this has given.
    pub fn models(&self) -> usize {
        self.models
    }

    /// Where the energy figures came from.
    pub fn energy_source(&self) -> EnergySource {
        self.source
    }

    /// Sums up from a series' runs alone, so that the history and the CSV files give the same.
    pub(crate) fn of(runs: &[RunRecord]) -> Option<Summary> {
        let runs = &*of_latest_task(runs);
        let ended = || runs.iter().filter(|run| run.outcome.is_some());
        let models = || runs.iter().filter(|run| run.gave_a_model());
        let latest = ended().next_back()?;
        let (policy_best, overhead) = (best_by_policy(runs, latest), per_model::overhead(runs));
        // An interrupted run may have seen only part of the data.
        let like = models().next_back().unwrap_or(latest);
        let one_model = |size: usize, epochs: Option<f64>, epoch: Option<Usage>| match epoch {
            Some(epoch) => Some(epoch.scaled(epochs?).plus(overhead)),
            // A script that never connects has no epochs, and nothing of it is tuned.
            None => {
                let whole = models().filter(|run| run.batch_size == size && run.epochs == 0);
                Usage::mean(&whole.map(|run| run.spent()).collect::<Vec<_>>())
            }
        };
        let tuned_at = |size| {
            one_model(size, per_model::epochs(runs, size), per_model::epoch(runs, size, like))
        };

        // With no target, only the runs of one sweep are known to have done the same work.
        let last = models().next_back();
        let is_alike = |run: &&RunRecord| {
            !latest.series.goal.is_none()
                || run.outcome == Some(Outcome::Reached)
                || Some(run.recurrence) == last.map(|run| run.recurrence)
        };
        let compared = || ended().filter(is_alike);
        let cost = |size| {
            tuned_at(size).and_then(|usage| CostModel::of_run(latest).of(usage)).unwrap_or(f64::MAX)
        };
        let proven: BTreeSet<usize> =
            compared().filter(|run| run.gave_a_model()).map(|run| run.batch_size).collect();
        let cheapest = || proven.iter().copied().min_by(|&a, &b| cost(a).total_cmp(&cost(b)));
        let has_goal = !latest.series.goal.is_none();
        let best = policy_best.filter(|_| has_goal).or_else(cheapest).unwrap_or(latest.batch_size);

        let start = latest.start_size;
        let (baseline, at_best) =
            (Baseline::of(runs), models().rfind(|run| run.batch_size == best));
        let now = at_best.unwrap_or(latest);
        let epoch = baseline.epoch(start, now).map(|epoch| epoch.scaled(like.share_of(now)));
        let unshrunk = one_model(start, per_model::epochs(runs, start), epoch);
        let variance = RunVariance::of(runs);
        let between = |a, b| if a == b { 0.0 } else { variance.of_mean(a) + variance.of_mean(b) };
        let best_untuned =
            || one_model(best, per_model::epochs(runs, best), baseline.epoch(best, now));
        let log_ratio =
            unshrunk.zip(best_untuned()).map_or(0.0, |(start, best)| (start.time / best.time).ln());
        let untuned = unshrunk
            .map(|usage| usage.scaled((-variance.luck_in(log_ratio, between(start, best))).exp()));
        let of_runs = if start == best { 0.0 } else { baseline.sd_between_runs(start, now) };
        let half_widths = baseline
            .epoch_sd(start, now)
            .map(|sd| (Z_95 * sd.hypot(of_runs)).hypot(variance.half_width(between(start, best))));
        let per_model_change = || Change::new(tuned_at(best)?, untuned?, unshrunk?, half_widths);
        let is_tied = |&size: &usize| {
            let half_width = variance.half_width(between(size, best)).hypot(LEAST_DIFFERENCE);
            size != best && latest.allows(size) && (cost(size) / cost(best)).ln().abs() < half_width
        };

        let all = baseline.untuned(runs, &variance);
        // A run killed before its first epoch ended has no figures.
        let measured = || ended().filter(|run| run.usage.time.0 > 0.0);
        let has_energy = measured().any(|run| run.usage.energy.is_some());
        let total = |parts: Vec<Usage>| Usage {
            time: parts.iter().map(|part| part.time).sum(),
            energy: has_energy.then(|| parts.iter().filter_map(|part| part.energy).sum()),
        };
        let spent = total(measured().map(RunRecord::spent).collect());
        let untuned_total =
            (!all.by_run.is_empty()).then(|| total(all.by_run.values().copied().collect()));
        let unshrunk_total = total(all.unshrunk);
        let half_widths = [0, 1]
            .map(|part| all.half_widths[part] / baseline::parts(unshrunk_total)[part].max(1e-12));
        let judged = hindsight::judge(models(), |run| run.tolerance);
        let numbers = |is: fn(&Judged) -> bool| {
            judged.iter().filter(|model| is(model)).map(|model| model.run.number).collect()
        };
        let own_micro_batch_size =
            now.start_settings.micro_batch_size().map(|size| size.min(start));
        Some(Summary {
            tuned: Recipe {
                batch_size: best,
                limit: at_best.and_then(|run| run.power_limit),
                values: at_best.map(|run| run.settings.clone()).unwrap_or_default(),
                per_model: tuned_at(best),
            },
            untuned: Recipe {
                batch_size: start,
                limit: latest.found_limit,
                values: now.start_settings.clone().with(MICRO_BATCH_SIZE, own_micro_batch_size),
                per_model: untuned,
            },
            choices: now.choices.settings.clone(),
            latest: Box::new(latest.clone()),
            untuned_total,
            earned: all.by_run,
            net: untuned_total
                .and_then(|untuned| Change::new(spent, untuned, unshrunk_total, half_widths)),
            per_model_change: per_model_change(),
            ties: proven.iter().copied().filter(is_tied).collect(),
            final_metrics: final_metrics(compared()),
            metric: latest.metric.clone(),
            below_tolerance: numbers(|model| model.is_below),
            in_doubt: numbers(|model| model.is_in_doubt),
            spent,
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

fn final_metrics<'a>(
    runs: impl DoubleEndedIterator<Item = &'a RunRecord>,
) -> BTreeMap<usize, (f64, usize)> {
    let mut by_size = BTreeMap::new();
    for run in runs.rev().filter(|run| run.gave_a_model()) {
        if let Some(metric) = run.final_metric.or(run.curve.last().map(|point| point.1)) {
            let (mean, count) = by_size.entry(run.batch_size).or_insert((0.0, 0));
            if *count < METRICS_AVERAGED {
                *count += 1;
                *mean += (metric - *mean) / *count as f64;
            }
        }
    }
    by_size
}

fn best_by_policy(runs: &[RunRecord], latest: &RunRecord) -> Option<usize> {
    let sizes: BTreeSet<usize> =
        runs.iter().flat_map(|run| [run.batch_size, run.start_size]).collect();
    let job = Job {
        target: latest.series.goal.target(),
        tolerance: latest.tolerance,
        metric: latest.metric.clone(),
        max_steps: latest.max_steps,
        max_epochs: latest.max_epochs.max(1),
        lower_is_better: latest.series.goal.is_schedule() && latest.series.goal.lower_is_better(),
        batch_sizes: Some(sizes.into_iter().collect()),
        ..Job::new("").start_at(latest.start_size)
    };
    let cost_model = CostModel::of_run(latest);
    let context = Context { job: &job, cost_model, runs, recurrence: 0, may_probe: false };
    batch_size::best_size(&context, |size| latest.allows(size))
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::types::record::Series;
    use crate::types::units::Seconds;

    #[test]
    fn runs_in_which_nothing_was_changed_show_a_change_of_exactly_zero() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        for count in (1..8).cycle().take(200) {
            let runs = Vec::from_iter((1..=count).map(|number| {
                let time = Seconds(rng.random_range(1.0..100.0));
                let epoch =
                    Usage { time, energy: Some(Watts(rng.random_range(50.0..300.0)) * time) };
                RunRecord {
                    number,
                    recurrence: number,
                    outcome: Some(Outcome::Completed),
                    epochs: 3,
                    usage: epoch.scaled(3.0),
                    untuned: Some(epoch.scaled(3.0)),
                    untuned_sd: Some(epoch.scaled(0.0)),
                    epoch_usage: Some(epoch),
                    untuned_epoch_usage: Some(epoch),
                    ..RunRecord::new(Series::default(), 32)
                }
            }));
            let summary = Summary::of(&runs).unwrap();
            for change in [summary.net, summary.per_model_change].map(Option::unwrap) {
                for one in [change.time, change.energy.unwrap()] {
                    assert_eq!([one.low(), one.estimate(), one.high()], [0.0; 3], "{count} runs");
                }
            }
        }
    }
}
