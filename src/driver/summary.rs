//! What the tuner has chosen, and what that saves.

use std::fmt;

use crate::data::job::Job;
use crate::data::record::{EnergySource, Outcome, RunRecord};
use crate::data::text::count;
use crate::data::units::{Usage, Watts};
use crate::decide::cost::CostModel;
use crate::decide::policy::{self, Question};

/// The best configuration found for a job, against not tuning. It displays as a table.
///
/// Not tuning means the starting batch size at the limit found. Figures per model are estimates:
/// the mean epochs that a size has taken, times the usage of one epoch at the limit.
#[derive(Clone, Debug)]
pub struct Summary {
    tuned: Configuration,
    untuned: Configuration,
    untuned_total: Option<Usage>,
    /// The starting size has given no model, so its epochs are inferred from other sizes.
    is_start_untried: bool,
    spent: Usage,
    models: usize,
    runs: usize,
    source: EnergySource,
}

#[derive(Clone, Copy, Debug)]
struct Configuration {
    batch_size: usize,
    limit: Option<Watts>,
    per_model: Option<Usage>,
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

    pub(super) fn of(job: &Job, cost_model: CostModel, runs: &[RunRecord]) -> Option<Summary> {
        let latest = runs.last()?;
        let appraisal =
            policy::appraise(&Question { job, cost_model, runs, recurrence: 0, may_probe: false });
        let (best, start) = (appraisal.best.unwrap_or(latest.batch_size), job.starting_size());
        // A job's data may grow, so figures are scaled by the samples in an epoch.
        let share = |run: &RunRecord| {
            run.samples.zip(latest.samples).map_or(1.0, |(then, now)| then as f64 / now as f64)
        };
        let per_model = |size: usize,
                         epochs: Option<f64>,
                         epoch: fn(&RunRecord) -> Option<Usage>| {
            let known = || {
                runs.iter()
                    .filter(|run| run.batch_size == size && run.is_sound && epoch(run).is_some())
            };
            let run = known().rfind(|run| !run.is_probe).or_else(|| known().next_back())?;
            Some(epoch(run)?.scaled(epochs? / share(run)))
        };
        let start_epochs = epochs_per_model(runs, start);
        let untuned = per_model(start, start_epochs.or(appraisal.epochs_at_start), |run| {
            run.untuned_epoch_usage
        });
        let models = || runs.iter().filter(|run| run.gave_a_model());
        // A run killed before its first epoch ended has no figures, and would blank the total.
        let measured = runs.iter().filter(|run| run.usage.time.0 > 0.0);
        Some(Summary {
            tuned: Configuration {
                batch_size: best,
                limit: models().rfind(|run| run.batch_size == best).and_then(|run| run.power_limit),
                per_model: per_model(best, epochs_per_model(runs, best), |run| run.epoch_usage),
            },
            untuned: Configuration {
                batch_size: start,
                limit: latest.found_limit,
                per_model: untuned,
            },
            untuned_total: untuned.map(|usage| usage.scaled(models().map(share).sum())),
            is_start_untried: untuned.is_some() && start_epochs.is_none(),
            spent: Usage::total(measured.map(|run| run.usage)),
            models: models().count(),
            runs: runs.iter().filter(|run| !run.is_probe).count(),
            source: latest.energy_source,
        })
    }
}

/// With the runs that fell short. `None` if the size has given no model.
fn epochs_per_model(runs: &[RunRecord], batch_size: usize) -> Option<f64> {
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

pub fn amounts(usage: Option<Usage>) -> [String; 2] {
    let energy = usage.and_then(|usage| usage.energy).map(|energy| match energy.0 {
        joules if joules < 1e4 => format!("{energy:.0}"),
        joules if joules < 1e7 => format!("{:.1} kJ", joules / 1e3),
        joules => format!("{:.1} MJ", joules / 1e6),
    });
    [energy, usage.map(|usage| format!("{:.1}", usage.time))].map(or_dash)
}

fn changes(before: Option<Usage>, after: Option<Usage>) -> [String; 2] {
    let pair = before.zip(after);
    let energy = pair.and_then(|(before, after)| Some(after.energy? / before.energy?));
    let percent = |ratio: f64| ratio.is_finite().then(|| format!("{:+.0}%", 100.0 * (ratio - 1.0)));
    [energy, pair.map(|(before, after)| after.time / before.time)]
        .map(|ratio| or_dash(ratio.and_then(percent)))
}

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".to_owned())
}
