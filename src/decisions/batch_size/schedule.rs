//! What the models of a fixed schedule show: the metric to keep, and which sizes keep it.

use crate::decisions::gaussian::mean;
use std::collections::BTreeMap;

use super::bayes::axis::Axis;
use super::bayes::loss::{Loss, Reading};
use super::candidates::{Candidates, Context};
use super::constants::{
    CHECK_AFTER, CRITICAL_STEPS, MODELS_PER_SIZE, MODELS_REMEMBERED, MOVE_SDS, PRIOR_SPREAD,
    REFERENCE_COUNT, RISK, SETTLED_SHARE,
};
use super::hindsight::{self, Judged};
use super::lagging::Lagging;
use super::unit::Unit;
use crate::decisions::gaussian::normal_below;
use crate::types::job::Job;
use crate::types::reason::Reason;
use crate::types::record::{Outcome, RunRecord};
use crate::types::tasks::of_latest_task;
use crate::types::warning::WarningKind;

pub struct Schedule<'a> {
    tolerance: f64,
    start: usize,
    unit: Unit,
    /// Those with the job's schedule and starting size.
    runs: Vec<&'a RunRecord>,
    /// Those of them with a final metric.
    models: Vec<Judged<'a>>,
    /// The sd of the final metric from run to run.
    spread: f64,
    reference: Vec<&'a RunRecord>,
}

/// The starting size's final metric today.
pub fn reference_metric(job: &Job, runs: &[RunRecord]) -> Option<f64> {
    let runs = of_latest_task(runs);
    let (models, tolerance) = (models(&alike(job, &runs)), job.tolerance?);
    mean_metric(&reference(&models, tolerance, spread(&models, tolerance)))
}

impl<'a> Schedule<'a> {
    /// `None` if the job has no tolerance.
    pub fn of(context: &Context<'a>, candidates: &Candidates) -> Option<Schedule<'a>> {
        let (tolerance, runs) = (context.job.tolerance?, alike(context.job, context.runs));
        let models = models(&runs);
        let spread = spread(&models, tolerance);
        let (reference, start) =
            (reference(&models, tolerance, spread), context.job.starting_size());
        let models = hindsight::judge(models.into_iter(), |_| Some(tolerance));
        Some(Schedule { tolerance, start, unit: candidates.unit, runs, models, spread, reference })
    }

    /// Why the next run has to take the starting size, if it has to.
    pub fn need_for_start(&self) -> Option<Reason> {
        let Some(latest) = self.reference.first() else { return Some(Reason::LearningReference) };
        let since = self.models.iter().rev().take_while(|model| model.run.batch_size != self.start);
        let patience = if self.reference.len() == 1 { CHECK_AFTER.0 } else { CHECK_AFTER.1 };
        if latest.warnings.contains(WarningKind::WrongDirection) {
            Some(Reason::WrongDirection)
        } else if since.filter(|model| !model.is_below).count() >= patience || self.has_moved() {
            Some(Reason::CheckingReference)
        } else {
            let sd = self.spread * (1.0 + 1.0 / self.reference.len() as f64).sqrt();
            (normal_below(-self.tolerance / sd) > RISK).then_some(Reason::NoisyMetric)
        }
    }

    /// Whether the latest model is unlike the earlier ones of its size, as after a change of the data.
    fn has_moved(&self) -> bool {
        let Some(last) = self.models.last().filter(|last| last.run.batch_size != self.start) else {
            return false;
        };
        let earlier = self.latest_at(last.run.batch_size).skip(1).filter(|model| !model.is_below);
        let gap = mean(earlier.filter_map(|model| model.loss)).zip(last.loss).map(|(a, b)| a - b);
        gap.is_some_and(|gap| last.is_below || gap.abs() > MOVE_SDS * self.spread)
    }

    /// Whether the size's latest model has kept the metric.
    pub fn has_kept(&self, size: usize) -> bool {
        let is_kept = |model: &Judged| !model.is_below && !model.is_in_doubt;
        size == self.start || self.latest_at(size).next().is_some_and(is_kept)
    }

    /// Whether a run at a size of the tuner's has failed: it was given up, or ended below the tolerance.
    pub fn has_failed(&self, run: &RunRecord) -> bool {
        let place = self.models.binary_search_by_key(&run.number, |model| model.run.number);
        place.map_or(!run.gave_a_model(), |place| self.models[place].is_below)
    }

    pub fn loss(&self, axis: &Axis) -> Loss {
        let (spread, newest) =
            (self.spread / self.tolerance, self.runs.last().map(|run| run.number));
        let age = |run: &RunRecord| newest.unwrap_or(0).saturating_sub(run.number) as usize;
        let sd = spread / (self.reference.len().max(1) as f64).sqrt();
        let of_start = Reading { size: self.start, loss: 0.0, sd, age: 0 };
        let of_models = |size: usize| {
            let losses = self.latest_at(size).filter_map(|model| self.loss_of(model));
            let (loss, count) = (mean(losses.clone())? / self.tolerance, losses.count() as f64);
            let age = age(self.latest_at(size).next()?.run);
            Some(Reading { size, loss, sd: spread / count.sqrt(), age })
        };
        let lagging = self.lagging();
        let given_up: BTreeMap<usize, &RunRecord> = (self.runs.iter())
            .filter(|run| matches!(run.outcome, Some(Outcome::StoppedEarly | Outcome::Diverged)))
            .map(|run| (run.batch_size, *run))
            .collect();
        let of_stop = |size: usize| {
            let run = given_up.get(&size)?;
            let (loss, sd) = match run.outcome {
                Some(Outcome::Diverged) => (5.0 * self.tolerance, 2.0 * self.tolerance),
                _ => lagging.as_ref()?.final_loss(&self.unit.curve(run), self.epochs_at(size))?,
            };
            Some(Reading {
                size,
                loss: loss / self.tolerance,
                sd: sd / self.tolerance,
                age: age(run),
            })
        };
        let others = axis.sizes.iter().filter(|&&size| size != self.start);
        let others = others.filter_map(|&size| of_models(size).or_else(|| of_stop(size)));
        let readings = Vec::from_iter([of_start].into_iter().chain(others));
        // A short schedule, as a fine-tune has, may be short only because its data are few.
        let steps = self.reference.first().and_then(|run| run.steps).filter(|&steps| steps > 0);
        let steps = steps.map(|steps| steps.max(CRITICAL_STEPS as usize));
        Loss::fit(axis, &readings, spread, steps, self.settled().unwrap_or(1.0))
    }

    /// The share of the schedule from which the starting size's metric has stayed near its end.
    fn settled(&self) -> Option<f64> {
        let run = self.reference.first()?;
        let least = run.series.quality(run.final_metric?) - SETTLED_SHARE * self.tolerance;
        let near = run.curve.iter().rev().take_while(|point| run.series.quality(point.1) >= least);
        Some(near.last()?.0 as f64 / run.epochs as f64)
    }

    /// The epochs of one model. A script that stops by itself may take more at one size than at another.
    pub fn epochs_at(&self, size: usize) -> f64 {
        let length = |run: &RunRecord| run.epochs.max(1) as f64 * self.unit.per_report(run);
        let own = mean(self.latest_at(size).map(|model| length(model.run)));
        let like_last = || {
            let last = self.models.last()?.run;
            let growth = match (last.max_steps, last.is_by_steps()) {
                (Some(_), _) => size as f64 / last.batch_size as f64,
                (None, true) => 1.0,
                _ => self.unit.expected_at(size) / self.unit.expected_at(last.batch_size),
            };
            Some(length(last) * growth)
        };
        own.or_else(like_last).unwrap_or(1.0)
    }

    pub fn lagging(&self) -> Option<Lagging> {
        let curves = self.reference.iter().map(|run| self.unit.curve(run));
        Some(Lagging {
            references: curves.filter(|curve| !curve.is_empty()).collect(),
            sign: self.reference.first()?.series.quality(1.0),
            tolerance: self.tolerance,
            spread: self.spread,
            epochs: self.epochs_at(self.start),
        })
    }

    /// Against today's reference, unless the model is from before that.
    fn loss_of(&self, model: &Judged) -> Option<f64> {
        let run = model.run;
        if self.reference.last().is_none_or(|oldest| run.number < oldest.number) {
            return model.loss;
        }
        Some(
            run.series.quality(mean_metric(&self.reference)?)
                - run.series.quality(run.final_metric?),
        )
    }

    fn latest_at(&self, size: usize) -> impl Iterator<Item = &Judged<'a>> + Clone {
        let recent = self.models.iter().rev().take(MODELS_REMEMBERED);
        recent.filter(move |model| model.run.batch_size == size).take(MODELS_PER_SIZE)
    }
}

fn alike<'a>(job: &Job, runs: &'a [RunRecord]) -> Vec<&'a RunRecord> {
    let is_alike = |run: &&RunRecord| {
        !run.is_probe
            && (run.max_epochs, run.max_steps) == (job.max_epochs, job.max_steps)
            && run.start_size == job.starting_size()
            && run.metric.as_ref().zip(job.metric.as_ref()).is_none_or(|(own, now)| own == now)
    };
    runs.iter().filter(is_alike).collect()
}

fn models<'a>(runs: &[&'a RunRecord]) -> Vec<&'a RunRecord> {
    runs.iter()
        .copied()
        .filter(|run| run.gave_a_model() && run.final_metric.is_some() && run.is_from_scratch())
        .collect()
}

/// The spread of the final metric, from the differences between successive models of one size, which a drift of the
/// data hardly moves. Each is capped, so that neither does a jump.
fn spread(models: &[&RunRecord], tolerance: f64) -> f64 {
    let mut latest: Vec<_> = models.iter().rev().take(MODELS_REMEMBERED / 2).collect();
    latest.sort_by_key(|run| run.batch_size);
    let pairs = latest.array_windows().filter(|[a, b]| a.batch_size == b.batch_size);
    let halves = pairs.filter_map(|[a, b]| {
        Some((a.final_metric? - b.final_metric?).abs().min(2.0 * tolerance).powi(2) / 2.0)
    });
    mean(halves.chain([(PRIOR_SPREAD * tolerance).powi(2)])).unwrap_or(0.0).sqrt()
}

/// The starting size's latest models, newest first, back to the last jump of the metric.
fn reference<'a>(models: &[&'a RunRecord], tolerance: f64, spread: f64) -> Vec<&'a RunRecord> {
    let at_start = || models.iter().rev().copied().filter(|run| run.batch_size == run.start_size);
    let latest = at_start().next().and_then(|run| run.final_metric);
    let is_near = |run: &&RunRecord| {
        run.final_metric
            .zip(latest)
            .is_some_and(|(own, latest)| (own - latest).abs() <= tolerance / 2.0 + 3.0 * spread)
    };
    at_start().take_while(is_near).take(REFERENCE_COUNT).collect()
}

fn mean_metric(models: &[&RunRecord]) -> Option<f64> {
    mean(models.iter().filter_map(|run| run.final_metric))
}
