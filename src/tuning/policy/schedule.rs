//! The policy for a fixed schedule: the cheapest size whose final metric is within the tolerance.
//!
//! It learns the starting size's final metric first, and then moves one size at a time. A size is
//! trusted while P(loss > tolerance) is small, under a normal predictive distribution of its loss.

use super::bayes::axis::Axis;
use super::bayes::epoch_cost::EpochCost;
use super::candidates::{Candidates, Context};
use super::constants::{
    CAUTIOUS_MODELS, CHECK_EVERY, LEAST_SAVING, LOSS_GROWTH, MODELS_PER_SIZE, PRIOR_SPREAD,
    REFERENCE_COUNT, RETRY_AFTER, RISK, RUNS_REMEMBERED,
};
use super::hindsight::{self, Judged};
use super::lagging::Lagging;
use super::plan::{Plan, StopRule};
use crate::tuning::gaussian::normal_below;
use crate::types::job::Job;
use crate::types::reason::Reason;
use crate::types::record::{Outcome, RunRecord, of_latest_task};
use crate::types::warning::WarningKind;

pub struct Schedule<'a> {
    candidates: &'a Candidates<'a>,
    tolerance: f64,
    /// Those with the job's schedule and starting size.
    runs: Vec<&'a RunRecord>,
    /// Those of them with a final metric.
    models: Vec<Judged<'a>>,
    /// The sd of the final metric from run to run.
    spread: f64,
    reference: Vec<&'a RunRecord>,
    axis: Axis,
    epoch_cost: EpochCost,
}

/// The starting size's final metric today.
pub fn reference_metric(job: &Job, runs: &[RunRecord]) -> Option<f64> {
    let models = models(&alike(job, of_latest_task(runs)));
    let tolerance = job.tolerance?;
    mean(
        reference(&models, tolerance, spread(&models, tolerance))
            .iter()
            .filter_map(|run| run.final_metric),
    )
}

impl<'a> Schedule<'a> {
    /// The policy's view of a job, if that has a tolerance.
    pub fn of(context: &Context<'a>, candidates: &'a Candidates<'a>) -> Option<Schedule<'a>> {
        let (tolerance, runs) = (context.job.tolerance?, alike(context.job, context.runs));
        let models = models(&runs);
        let spread = spread(&models, tolerance);
        let trials = &candidates.trials[candidates.trials.len().saturating_sub(RUNS_REMEMBERED)..];
        let axis = Axis::of(candidates, trials);
        let (reference, epoch_cost) =
            (reference(&models, tolerance, spread), EpochCost::fit(&axis, trials));
        let models = hindsight::judge(models.into_iter(), |_| Some(tolerance));
        Some(Schedule { candidates, tolerance, runs, models, spread, reference, axis, epoch_cost })
    }

    /// The next run, or `None` if the starting size has diverged, and no other size is trusted.
    pub fn plan(&self) -> Option<Plan> {
        let Candidates { open, sizes, job, recurrence, .. } = self.candidates;
        let (start, best) = (job.starting_size(), self.best_of(open));
        if !open.contains(&start) {
            let nearest = (!sizes.contains(&start))
                .then(|| Plan::unstopped(Candidates::nearest(open, start), Reason::Start));
            return best.map(|size| Plan::unstopped(size, Reason::WithinTolerance)).or(nearest);
        }
        let is_upside_down = self
            .reference
            .first()
            .is_some_and(|run| run.warnings.contains(WarningKind::WrongDirection));
        if is_upside_down {
            return Some(Plan::unstopped(start, Reason::WrongDirection));
        }
        if self.reference.len() < REFERENCE_COUNT.0 {
            return Some(Plan::unstopped(start, Reason::LearningReference));
        }
        let since_check =
            self.models.iter().rev().take_while(|model| model.run.batch_size != start).count();
        let has_just_missed = self.models.last().is_some_and(|model| model.is_below);
        if has_just_missed || since_check >= CHECK_EVERY.max(self.models.len() / 5).min(RETRY_AFTER)
        {
            return Some(Plan::unstopped(start, Reason::CheckingReference));
        }
        let best = best.unwrap_or(start);
        let has_tried = self.runs.iter().any(|run| run.recurrence == *recurrence);
        Some(match self.next_step(best).filter(|_| !has_tried) {
            Some(size) => Plan {
                stop: self.stop_rule(size, best),
                ..Plan::unstopped(size, Reason::NextStep { from: best })
            },
            None if best == start && !self.is_cautious() && !self.is_safe(0.0, 1.0) => {
                Plan::unstopped(best, Reason::NoisyMetric)
            }
            None => Plan::unstopped(best, Reason::WithinTolerance),
        })
    }

    /// The cheapest trusted one. The starting size keeps its place unless another saves enough.
    pub fn best_of(&self, sizes: &[usize]) -> Option<usize> {
        let start = self.candidates.job.starting_size();
        let cost =
            |size: usize| self.cost(size) * if size == start { 1.0 - LEAST_SAVING } else { 1.0 };
        let is_trusted = |&size: &usize| {
            size == start
                || (!self.is_ruled_out(size)
                    && self.loss(size).is_some_and(|(loss, count)| self.is_safe(loss, count)))
        };
        sizes.iter().copied().filter(is_trusted).min_by(|&a, &b| cost(a).total_cmp(&cost(b)))
    }

    /// The neighbour of `best` that is worth a trial, if the evidence so far allows one.
    fn next_step(&self, best: usize) -> Option<usize> {
        let open = &self.candidates.open;
        let margin = self
            .loss(best)
            .filter(|_| best != self.candidates.job.starting_size())
            .map_or(0.0, |(loss, count)| loss + self.spread / count.sqrt());
        if self.is_cautious() || LOSS_GROWTH * margin > self.tolerance || !self.is_safe(0.0, 1.0) {
            return None;
        }
        let place = open.iter().position(|&size| size == best)?;
        let is_promising = |&size: &usize| {
            let is_running =
                self.runs.iter().any(|run| run.batch_size == size && run.outcome.is_none());
            // One model that ended near the edge may have been unlucky.
            let is_unsettled = self
                .loss(size)
                .is_none_or(|(loss, count)| count < 2.0 && loss < self.tolerance / 2.0);
            !is_running
                && is_unsettled
                && !self.is_ruled_out(size)
                && self.cost(size) < (1.0 - LEAST_SAVING) * self.cost(best)
        };
        let neighbours = [place.wrapping_sub(1), place + 1]
            .into_iter()
            .filter_map(|place| open.get(place).copied());
        neighbours.filter(is_promising).min_by(|&a, &b| self.cost(a).total_cmp(&self.cost(b)))
    }

    fn stop_rule(&self, size: usize, best: usize) -> StopRule {
        let curves = self.reference.iter().map(|run| run.curve.clone());
        let references: Vec<_> = curves.filter(|curve| !curve.is_empty()).collect();
        let lagging =
            self.reference.first().filter(|_| !references.is_empty()).map(|latest| Lagging {
                references,
                sign: latest.series.quality(1.0),
                tolerance: self.tolerance,
                step_ratio: (latest.batch_size as f64 / size as f64).min(1.0),
                epochs: latest.epochs,
                fresh_run: self.epoch_cost.is_measured.contains(&true).then(|| self.cost(best)),
            });
        StopRule { lagging, ..StopRule::default() }
    }

    /// The cost of one model.
    fn cost(&self, size: usize) -> f64 {
        let epoch = self
            .axis
            .index_of(size)
            .map_or(f64::MAX, |index| self.epoch_cost.curve.mean(index).exp());
        // A script that stops by itself may take more epochs at one size than at another.
        let epochs = |size| mean(self.latest_at(size).map(|model| model.run.epochs as f64));
        let last = || epochs(self.models.last()?.run.batch_size);
        self.candidates.overhead() + epoch * epochs(size).or_else(last).unwrap_or(1.0)
    }

    /// The mean loss of the size's latest models, and their number.
    fn loss(&self, size: usize) -> Option<(f64, f64)> {
        let losses = self.latest_at(size).filter_map(|model| model.loss);
        Some((mean(losses.clone())?, losses.count() as f64))
    }

    fn latest_at(&self, size: usize) -> impl Iterator<Item = &Judged<'a>> + Clone {
        let recent = self.models.iter().rev().take(2 * RETRY_AFTER);
        recent.filter(move |model| model.run.batch_size == size).take(MODELS_PER_SIZE)
    }

    fn is_safe(&self, loss: f64, count: f64) -> bool {
        let sd =
            self.spread * (1.0 + 1.0 / count + 1.0 / self.reference.len().max(1) as f64).sqrt();
        normal_below((loss - self.tolerance) / sd)
            <= if self.is_cautious() { RISK.1 } else { RISK.0 }
    }

    fn is_cautious(&self) -> bool {
        self.models
            .iter()
            .rev()
            .take(CAUTIOUS_MODELS)
            .any(|model| model.is_below || model.is_in_doubt)
    }

    /// Whether a size is ruled out: for good if a model of it ended below the tolerance, and for a while if a trial was
    /// given up.
    fn is_ruled_out(&self, size: usize) -> bool {
        let at_size =
            || self.runs.iter().rev().enumerate().filter(|(_, run)| run.batch_size == size);
        let was_given_up = |(_, run): &(usize, &&RunRecord)| {
            matches!(run.outcome, Some(Outcome::StoppedEarly | Outcome::Diverged))
        };
        let stops = at_size().take_while(was_given_up).count();
        self.models.iter().any(|model| model.is_below && model.run.batch_size == size)
            || at_size()
                .next()
                .is_some_and(|(age, _)| stops > 0 && age < RETRY_AFTER << (stops - 1).min(16))
    }
}

fn alike<'a>(job: &Job, runs: &'a [RunRecord]) -> Vec<&'a RunRecord> {
    let is_alike = |run: &&RunRecord| {
        !run.is_probe
            && (run.max_epochs, run.max_steps) == (job.max_epochs, job.max_steps)
            && run.start_size == job.starting_size()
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
    let mut latest: Vec<_> = models.iter().rev().take(RETRY_AFTER).collect();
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
    at_start().take_while(is_near).take(REFERENCE_COUNT.1).collect()
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    (count > 0.0).then(|| sum / count)
}
