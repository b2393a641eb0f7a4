//! What the tuner has chosen, and what that saves.

use std::collections::BTreeSet;
use std::fmt;

use crate::data::job::Job;
use crate::data::record::{EnergySource, Outcome, RunRecord};
use crate::data::text::{amounts, count, or_dash};
use crate::data::units::{Usage, Watts};
use crate::decide::cost::CostModel;
use crate::decide::policy::{self, Question};

/// The best configuration found for a job, against not tuning. It displays as a table.
///
/// Not tuning means the starting batch size at the limit found. Figures per model are estimates:
/// the mean epochs that a size has taken, times the usage of one epoch at the limit.
///
/// ```
/// use leanburn::{Job, SimulatedGpu, Tuner, Watts};
///
/// # // SAFETY: no other thread has started.
/// # unsafe { std::env::remove_var("LEANBURN_STORE") };
/// # let results = tempfile::tempdir()?;
/// let job = Job::new("demo").start_at(128).max_epochs(2).eta(1.0);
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
    /// The starting size has given no model, so its epochs are inferred from other sizes.
    pub(crate) is_start_untried: bool,
    pub(crate) spent: Usage,
    pub(crate) models: usize,
    pub(crate) runs: usize,
    source: EnergySource,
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

    /// All that the job has used on this hardware and target: profiling and stopped runs too.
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
        let (cost_model, start) = (CostModel::of_run(latest), latest.start_size);
        let sizes: BTreeSet<usize> = runs.iter().map(|run| run.batch_size).chain([start]).collect();
        let job = Job {
            target: latest.series.parsed_target(),
            batch_sizes: Some(sizes.into_iter().collect()),
            ..Job::new("").start_at(start).max_epochs(latest.max_epochs.max(1))
        };
        let appraisal = policy::appraise(&Question {
            job: &job,
            cost_model,
            runs,
            recurrence: 0,
            may_probe: false,
        });

        let per_model = |size: usize,
                         epochs: Option<f64>,
                         epoch: fn(&RunRecord) -> Option<Usage>| {
            let known = || {
                ended().filter(|run| run.batch_size == size && run.is_sound && epoch(run).is_some())
            };
            let Some(run) = known().rfind(|run| !run.is_probe).or_else(|| known().next_back())
            else {
                // A script that never connects has no epochs, and nothing of it is tuned.
                let whole = models().filter(|run| run.batch_size == size && run.epochs == 0);
                return Usage::mean(&whole.map(|run| run.usage).collect::<Vec<_>>());
            };
            Some(epoch(run)?.scaled(epochs? / run.share_of(latest)))
        };
        let tuned_at = |size| per_model(size, epochs_per_model(runs, size), |run| run.epoch_usage);
        // With no target, only the runs of one sweep are known to have done the same work.
        let cheapest_of_late = || {
            let last = models().next_back()?.recurrence;
            let alike = models()
                .filter(|run| run.recurrence == last || run.outcome == Some(Outcome::Reached));
            let cost =
                |size| tuned_at(size).and_then(|usage| cost_model.of(usage)).unwrap_or(f64::MAX);
            let sizes: BTreeSet<usize> = alike.map(|run| run.batch_size).collect();
            sizes.into_iter().min_by(|&a, &b| cost(a).total_cmp(&cost(b)))
        };
        let best = appraisal
            .best
            .filter(|_| job.target.is_some())
            .or_else(cheapest_of_late)
            .unwrap_or(latest.batch_size);
        let start_epochs = epochs_per_model(runs, start);
        let untuned = per_model(start, start_epochs.or(appraisal.epochs_at_start), |run| {
            run.untuned_epoch_usage
        });
        // A run killed before its first epoch ended has no figures, and would blank the total.
        let measured = ended().filter(|run| run.usage.time.0 > 0.0);
        let spent = Usage::total(measured.map(|run| run.usage));
        Some(Summary {
            tuned: Configuration {
                batch_size: best,
                limit: models().rfind(|run| run.batch_size == best).and_then(|run| run.power_limit),
                per_model: tuned_at(best),
            },
            untuned: Configuration {
                batch_size: start,
                limit: latest.found_limit,
                per_model: untuned,
            },
            untuned_total: untuned
                .map(|usage| usage.scaled(models().map(|run| run.share_of(latest)).sum())),
            is_start_untried: untuned.is_some() && start_epochs.is_none(),
            spent: Usage { energy: spent.energy.filter(|_| spent.time.0 > 0.0), ..spent },
            models: models().count(),
            runs: ended().filter(|run| !run.is_probe).count(),
            source: latest.energy_source,
        })
    }
}

/// With the runs that fell short. `None` if the size has given no model.
pub fn epochs_per_model(runs: &[RunRecord], batch_size: usize) -> Option<f64> {
    let at_size = || runs.iter().filter(|run| run.batch_size == batch_size);
    let fell_short = |run: &RunRecord| {
        matches!(
            run.outcome,
            Some(Outcome::StoppedEarly | Outcome::OutOfEpochs | Outcome::Diverged)
        )
    };
    let epochs: usize =
        at_size().filter(|run| run.gave_a_model() || fell_short(run)).map(|run| run.epochs).sum();
    let models = at_size().filter(|run| run.gave_a_model()).count();
    (models > 0).then(|| epochs as f64 / models as f64)
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |label: &str, size: &str, limit: &str, [energy, time]: [String; 2]| {
            writeln!(f, "{label:<25}{size:>10}{limit:>13}{energy:>12}{time:>11}")
        };
        row("", "batch size", "power limit", ["energy".into(), "time".into()])?;
        for (label, one) in
            [("One model, not tuned*", &self.untuned), ("One model, tuned*", &self.tuned)]
        {
            let limit = one.limit.map_or("-".to_owned(), |limit| format!("{limit:.0}"));
            row(label, &one.batch_size.to_string(), &limit, amounts(one.per_model))?;
        }
        row("  change", "", "", changes(self.untuned.per_model, self.tuned.per_model))?;
        let untuned_total = self.untuned_total;
        let models = count(self.models, "model");
        row(&format!("{models}, not tuned*"), "", "", amounts(untuned_total))?;
        row(
            &format!("{models}, in {}", count(self.runs, "run")),
            "",
            "",
            amounts(Some(self.spent)),
        )?;
        row("  net change", "", "", changes(untuned_total, Some(self.spent)))?;
        writeln!(f, "* Estimated from the runs, probes and windows so far.")?;
        if self.is_start_untried {
            writeln!(
                f,
                "  Batch size {} has given no model, so its epochs are inferred.",
                self.untuned.batch_size
            )?;
        }
        match self.source {
            EnergySource::Simulated => write!(f, "SIMULATED GPU: no figure here was measured."),
            EnergySource::None => {
                write!(f, "There is no energy source, so the cost is time alone.")
            }
            source => write!(f, "Energy source: {source}."),
        }
    }
}

fn changes(before: Option<Usage>, after: Option<Usage>) -> [String; 2] {
    let pair = before.zip(after);
    let energy = pair.and_then(|(before, after)| Some(after.energy? / before.energy?));
    let percent = |ratio: f64| ratio.is_finite().then(|| format!("{:+.0}%", 100.0 * (ratio - 1.0)));
    [energy, pair.map(|(before, after)| after.time / before.time)]
        .map(|ratio| or_dash(ratio.and_then(percent)))
}
