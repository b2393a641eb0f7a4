//! What the tuner has chosen, and what that saves.

use std::fmt;

use crate::data::job::Job;
use crate::data::record::{EnergySource, Outcome, RunRecord};
use crate::data::units::{Usage, Watts};
use crate::decide::cost::CostModel;
use crate::edge::handlers::console::count;

/// The best configuration found for a job, against not tuning. It displays as a table.
///
/// Not tuning means the starting batch size at the limit found. Figures per model are estimates:
/// the mean epochs that a size has taken, times the usage of one epoch at the limit.
#[derive(Clone, Debug)]
pub struct Summary {
    tuned: Configuration,
    untuned: Configuration,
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

    /// The estimated usage of one model without tuning. `None` until the starting size has given a
    /// model.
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
        let tuned = |batch_size| Configuration {
            batch_size,
            limit: runs
                .iter()
                .rfind(|run| run.batch_size == batch_size && gave_a_model(run))
                .and_then(|run| run.power_limit),
            per_model: per_model(runs, batch_size, |run| run.epoch_usage),
        };
        let costed = job
            .candidates(None)
            .into_iter()
            .map(tuned)
            .filter_map(|one| Some((cost_model.of(one.per_model?)?, one)));
        let best = costed
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map_or_else(|| tuned(latest.batch_size), |(_, one)| one);
        let start = job.starting_size();
        // A run killed before its first epoch ended has no figures, and would blank the total.
        let measured = || runs.iter().filter(|run| run.usage.time.0 > 0.0);
        Some(Summary {
            tuned: best,
            untuned: Configuration {
                batch_size: start,
                limit: latest.found_limit,
                per_model: per_model(runs, start, |run| run.untuned_epoch_usage),
            },
            spent: Usage::total(measured().map(|run| run.usage)),
            models: runs.iter().filter(|run| gave_a_model(run)).count(),
            runs: runs.iter().filter(|run| !run.is_probe).count(),
            source: latest.energy_source,
        })
    }
}

fn gave_a_model(run: &RunRecord) -> bool {
    !run.is_probe && matches!(run.outcome, Some(Outcome::Reached | Outcome::Completed))
}

/// The epochs that a size has taken for each model, misses included, times the latest `epoch`.
fn per_model(
    runs: &[RunRecord],
    batch_size: usize,
    epoch: impl Fn(&RunRecord) -> Option<Usage>,
) -> Option<Usage> {
    let at_size = || runs.iter().filter(|run| run.batch_size == batch_size && !run.is_probe);
    let missed = |run: &RunRecord| {
        matches!(
            run.outcome,
            Some(Outcome::StoppedEarly | Outcome::OutOfEpochs | Outcome::Diverged)
        )
    };
    let epochs: usize =
        at_size().filter(|run| gave_a_model(run) || missed(run)).map(|run| run.epochs).sum();
    let models = at_size().filter(|run| gave_a_model(run)).count();
    let epoch = at_size().rev().filter(|run| run.is_sound).find_map(epoch)?;
    (models > 0).then(|| epoch.scaled(epochs as f64 / models as f64))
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
        let untuned_total = self.untuned.per_model.map(|usage| usage.scaled(self.models as f64));
        let models = count(self.models, "model");
        row(&format!("{models}, not tuned*"), "", "", amounts(untuned_total))?;
        row(
            &format!("{models}, in {}", count(self.runs, "run")),
            "",
            "",
            amounts(Some(self.spent)),
        )?;
        row("  net change", "", "", changes(untuned_total, Some(self.spent)))?;
        write!(f, "* Estimated from the runs and windows so far. ")?;
        match self.source {
            EnergySource::Simulated => write!(f, "SIMULATED GPU: no figure here was measured."),
            EnergySource::None => {
                write!(f, "There is no energy source, so the cost is time alone.")
            }
            source => write!(f, "Energy source: {source}."),
        }
    }
}

fn amounts(usage: Option<Usage>) -> [String; 2] {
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
