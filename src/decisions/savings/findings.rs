//! What a job's records show: the choice, the alternatives, and the saving so far.

use std::collections::{BTreeMap, BTreeSet};

use super::baseline::Baseline;
use super::interval::{Change, Z_95};
use super::limit_curve::LimitCurve;
use super::per_model::{self, RunVariance};
use super::summary::{Recipe, Summary};
use crate::decisions::batch_size::{self, Context};
use crate::decisions::cost::CostModel;
use crate::decisions::experiment::objective::Objective;
use crate::types::job::Job;
use crate::types::record::{CURVES_KEPT, Records, RunRecord, Series};
use crate::types::tasks::by_task;
use crate::types::units::{Usage, Watts};

/// The relative error of an epoch that was measured, as a prediction of the next.
const EPOCH_HALF_WIDTH: f64 = 0.02;
/// A run of fewer steps is likely to be a check of the script, and no training.
const FEWEST_STEPS: usize = 200;
const OTHER_ETAS: [f64; 5] = [0.0, 0.25, 0.5, 0.75, 1.0];

/// What the records of one series show. Figures from other hardware or another target are never mixed with them.
pub struct Findings<'a> {
    pub records: &'a Records,
    /// Those that have ended, oldest first. Never empty.
    pub runs: Vec<RunRecord>,
    pub summary: Summary,
    pub cost_model: CostModel,
    pub curves: BTreeMap<usize, LimitCurve>,
}

/// Whether tuning has paid for itself: in energy, or with no energy figures in time.
pub enum Payback {
    Paid,
    /// The interval of the net change holds zero.
    NotShown,
    AfterModels(f64),
    /// The choice is not known to save anything on each model.
    Never,
    /// Nothing has been changed, and next to nothing spent.
    Even,
}

impl<'a> Findings<'a> {
    /// One for each series and task that has a finished run, the one that ran last first.
    pub fn of(records: &'a Records) -> Vec<Findings<'a>> {
        let mut by_series: BTreeMap<&Series, Vec<RunRecord>> = BTreeMap::new();
        for run in records.runs.iter().filter(|run| run.outcome.is_some()) {
            by_series.entry(&run.series).or_default().push(run.clone());
        }
        let mut all: Vec<Findings> = by_series
            .values()
            .flat_map(|runs| by_task(runs))
            .filter_map(|runs| Findings::of_series(records, runs))
            .collect();
        all.sort_by_key(|findings| std::cmp::Reverse(findings.latest().number));
        all
    }

    fn of_series(records: &'a Records, mut runs: Vec<RunRecord>) -> Option<Findings<'a>> {
        for run in runs.iter_mut().rev().take(CURVES_KEPT) {
            (run.curve, run.step_times) = (records.epochs_of(run).iter())
                .filter_map(|epoch| Some(((epoch.epoch, epoch.metric?), epoch.steps_usage.time)))
                .unzip();
        }
        let sizes: BTreeSet<usize> = runs.iter().map(|run| run.batch_size).collect();
        let curves = sizes
            .into_iter()
            .filter_map(|size| Some((size, LimitCurve::of(records, &runs, size)?)))
            .collect();
        let cost_model = CostModel::of_run(runs.last()?);
        Some(Findings { records, summary: Summary::of(&runs)?, cost_model, curves, runs })
    }

    pub fn latest(&self) -> &RunRecord {
        &self.runs[self.runs.len() - 1]
    }

    /// While only the starting size has trained: the size that is most worth a trial, and the least that its steps are
    /// likely to cost, as a share of that size's. A job with no goal is taken to have a tolerance.
    pub fn first_trial(&self) -> Option<(usize, f64)> {
        let latest = self.latest();
        let has_size = latest.batch_size > 1 || latest.trainer.is_some();
        let is_alone =
            self.runs.iter().all(|run| run.is_probe || run.batch_size == latest.start_size);
        if !(has_size
            && is_alone
            && latest.gave_a_model()
            && latest.steps.is_some_and(|steps| steps >= FEWEST_STEPS))
        {
            return None;
        }
        let (goal, mut runs) = (latest.series.goal, self.runs.clone());
        runs.iter_mut().filter(|_| goal.is_none()).for_each(|run| run.final_metric = Some(0.0));
        let job = Job {
            target: goal.target(),
            tolerance: goal.target().is_none().then(|| latest.tolerance.unwrap_or(1.0)),
            max_steps: latest.max_steps,
            max_epochs: latest.max_epochs.max(1),
            batch_sizes: Some(latest.candidates.clone()).filter(|sizes| sizes.len() > 1),
            ..Job::new("").start_at(latest.start_size)
        };
        let (cost_model, recurrence) = (self.cost_model, latest.recurrence + 1);
        batch_size::next_trial(&Context {
            job: &job,
            cost_model,
            runs: &runs,
            recurrence,
            may_probe: false,
        })
    }

    /// What the saving is counted in.
    pub fn amount(&self, usage: Usage) -> Option<f64> {
        if self.has_energy() { usage.energy.map(|energy| energy.0) } else { Some(usage.time.0) }
    }

    pub fn has_energy(&self) -> bool {
        self.summary.spent.energy.is_some_and(|energy| energy.0 > 0.0)
    }

    /// One model at each size whose latest was not rejected, and at each limit known there.
    pub fn recipes(&self) -> Vec<Recipe> {
        let overhead = per_model::overhead(&self.runs);
        let like = self.runs.iter().rfind(|run| run.gave_a_model()).unwrap_or(self.latest());
        let at_size = |(&batch_size, curve): (&usize, &'_ LimitCurve)| {
            let epochs = per_model::epochs(&self.runs, batch_size)? / curve.run.share_of(like);
            let limits: Vec<_> = match &curve.limits[..] {
                [] => vec![curve.run.power_limit],
                limits => limits.iter().copied().map(Some).collect(),
            };
            let at_limit = |limit| {
                let this = Recipe {
                    batch_size,
                    limit,
                    values: curve.run.settings.clone(),
                    per_model: None,
                };
                // The summary's own two allow for luck and drift too, and every output has to agree.
                let summarised = [&self.summary.tuned, &self.summary.untuned]
                    .into_iter()
                    .find(|one| one.is(&this));
                let by_curve = || Some(curve.epoch_at(limit)?.scaled(epochs).plus(overhead));
                let per_model = summarised.and_then(|one| one.per_model).or_else(by_curve)?;
                Some(Recipe { per_model: Some(per_model), ..this })
            };
            Some(limits.into_iter().filter_map(at_limit).collect::<Vec<_>>())
        };
        let is_usable = |(size, _): &(&usize, &LimitCurve)| {
            let latest =
                self.runs.iter().rfind(|run| run.batch_size == **size && run.gave_a_model());
            **size == self.summary.tuned.batch_size || !latest.is_some_and(RunRecord::is_rejected)
        };
        let mut all: Vec<_> =
            self.curves.iter().filter(is_usable).filter_map(at_size).flatten().collect();
        let untuned = &self.summary.untuned;
        let is_missing = !untuned.values.is_empty()
            && untuned.per_model.is_some()
            && !all.iter().any(|one| one.is(untuned));
        all.extend(is_missing.then(|| untuned.clone()));
        all
    }

    /// The half widths of the 95% intervals of a recipe's log time and log energy.
    pub fn half_widths(&self, one: &Recipe, variance: &RunVariance) -> [f64; 2] {
        let of_setting = self.curves.get(&one.batch_size).map_or([0.0; 2], |curve| {
            if one.values == curve.run.settings {
                curve.deviations(one.limit)
            } else {
                Baseline::of(&self.runs).epoch_sd(one.batch_size, &curve.run)
            }
        });
        let of_epochs = variance.half_width(variance.of_mean(one.batch_size));
        of_setting.map(|sd| (Z_95 * sd).hypot(of_epochs).hypot(EPOCH_HALF_WIDTH))
    }

    /// The saving against not tuning after each run, by its number.
    pub fn net_savings(&self) -> Vec<(u64, f64)> {
        if self.summary.earned.is_empty() {
            return Vec::new();
        }
        let mut saved = 0.0;
        let after = |run: &RunRecord| {
            let credit = self
                .summary
                .earned
                .get(&run.number)
                .and_then(|&usage| self.amount(usage))
                .unwrap_or(0.0);
            saved += credit - self.amount(run.spent()).unwrap_or(0.0);
            (run.number, saved)
        };
        self.runs.iter().map(after).collect()
    }

    pub fn payback(&self) -> Option<Payback> {
        let Summary { tuned, untuned, untuned_total, spent, .. } = &self.summary;
        let amount = |usage: Option<Usage>| self.amount(usage?);
        let (baseline, spent) = (amount(*untuned_total)?, amount(Some(*spent))?);
        let gain = amount(untuned.per_model)
            .zip(amount(tuned.per_model))
            .map(|(before, now)| before - now)
            .filter(|_| {
                self.summary.per_model_change.is_some_and(|change| change.saving().high() < 0.0)
            });
        let is_as_found = |run: &RunRecord| {
            run.batch_size == run.start_size
                && run.power_limit == run.found_limit
                && run.untuned.is_none_or(|untuned| untuned.time == run.usage.time)
        };
        let is_untouched = self.runs.iter().all(|run| is_as_found(run) && !run.is_probe)
            && self.curves.values().all(|curve| curve.limits.len() <= 1);
        Some(match gain {
            _ if is_untouched => Payback::Even,
            _ if self.summary.net?.saving().holds_zero() => Payback::NotShown,
            _ if baseline > spent => Payback::Paid,
            Some(gain) if gain > 0.0 => {
                Payback::AfterModels(((spent - baseline) / gain).ceil().max(1.0))
            }
            _ => Payback::Never,
        })
    }

    /// What the same measurements would choose under other weights, with the job's own among them.
    pub fn what_if(&self) -> Vec<(f64, Recipe)> {
        if !self.has_energy() || self.summary.models == 0 || self.curves.is_empty() {
            return Vec::new();
        }
        let own = self.cost_model.eta;
        let others = OTHER_ETAS.into_iter().filter(|&eta| eta != own);
        let mut choices: Vec<_> =
            others.filter_map(|eta| Some((eta, self.choice_at(eta)?))).collect();
        choices.push((own, self.unapplied().unwrap_or(self.summary.tuned.clone())));
        choices.sort_by(|a, b| a.0.total_cmp(&b.0));
        choices
    }

    /// The limit that the windows favour, if the training stayed at the limit found all the same.
    pub fn unapplied(&self) -> Option<Recipe> {
        let tuned = &self.summary.tuned;
        let curve = self
            .curves
            .get(&tuned.batch_size)
            .filter(|curve| tuned.limit == curve.run.found_limit)?;
        let limit = curve.best_limit(Objective::of(self.latest()));
        if limit == tuned.limit {
            return None;
        }
        self.recipes().into_iter().find(|one| one.is(&Recipe { limit, ..tuned.clone() }))
    }

    /// The limit that was not applied and what it would change, if it is shown to save.
    pub fn unapplied_change(&self) -> Option<(Watts, Change)> {
        let (better, now) = (self.unapplied()?, self.summary.tuned.per_model?);
        let deviations = self.curves.get(&better.batch_size)?.deviations(better.limit);
        let change = Change::new(better.per_model?, now, now, deviations.map(|sd| Z_95 * sd))?;
        better.limit.zip(Some(change).filter(|change| !change.saving().holds_zero()))
    }

    fn choice_at(&self, eta: f64) -> Option<Recipe> {
        let mut runs = self.runs.clone();
        for (&size, curve) in &self.curves {
            let limit = curve.best_limit(curve.objective(eta));
            let Some((now, then)) = curve.run.epoch_usage.zip(curve.epoch_at(limit)) else {
                continue;
            };
            for run in runs.iter_mut().filter(|run| run.batch_size == size && !run.is_probe) {
                run.power_limit = limit;
                run.epoch_usage = run.epoch_usage.map(|epoch| epoch.plus(then).less(now));
            }
        }
        runs.last_mut()?.eta = eta;
        Some(Summary::of(&runs)?.tuned)
    }
}
