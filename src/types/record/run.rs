//! What is kept of a whole run.

use super::{EnergySource, Kind, Outcome};
use crate::types::framework::{Precision, Trainer};
use crate::types::goal::Goal;
use crate::types::reason::Reason;
use crate::types::setting::{Choices, Values};
use crate::types::units::{Seconds, Usage, Watts};
use crate::types::warning::{WarningKind, WarningKinds};

/// The runs that a policy learns from together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    pub job: String,
    pub hardware: String,
    pub goal: Goal,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RunRecord {
    pub series: Series,
    /// From 1, over all series of the job.
    pub number: u64,
    /// Unique over all histories. The history gives it.
    pub id: String,
    pub recurrence: u64,
    /// A few steps that only measured the cost of a batch size.
    pub is_probe: bool,
    pub batch_size: usize,
    /// The size that the job would use untuned.
    pub start_size: usize,
    /// The sizes that it was chosen from. Empty if a file does not say.
    pub candidates: Vec<usize>,
    pub max_epochs: usize,
    /// For the weights and the shuffle.
    pub seed: u64,
    pub reason: Reason,
    /// RFC 3339, in UTC.
    pub started_at: String,
    pub eta: f64,
    pub max_slowdown: Option<f64>,
    pub top_power: Option<Watts>,
    pub found_limit: Option<Watts>,
    pub energy_source: EnergySource,
    /// `None` while it runs.
    pub outcome: Option<Outcome>,
    pub power_limit: Option<Watts>,
    pub epochs: usize,
    pub usage: Usage,
    pub cost: Option<f64>,
    /// What came before the first step, such as building the model.
    pub start_up: Option<Usage>,
    /// What an epoch would take on average, free of start-up and profiling.
    pub epoch_usage: Option<Usage>,
    /// What one epoch would take untuned.
    pub untuned_epoch_usage: Option<Usage>,
    /// The sd of its difference from `epoch_usage`.
    pub untuned_epoch_sd: Option<Usage>,
    /// What `usage` would have been untuned, and the sd of that.
    pub untuned: Option<Usage>,
    pub untuned_sd: Option<Usage>,
    /// What came after the last epoch, such as saving the model.
    pub wrap_up: Option<Usage>,
    pub final_metric: Option<f64>,
    pub best_metric: Option<f64>,
    pub tolerance: Option<f64>,
    /// The starting size's final metric when the run began, which the tolerance is counted from.
    pub reference_metric: Option<f64>,
    /// The part of `usage` that no batch size changes: suspensions, and rare long pauses.
    pub paused: Option<Usage>,
    /// The parts of `usage` that went on the steps themselves, on evaluation and on saving checkpoints.
    pub in_steps: Option<Usage>,
    pub in_evaluation: Option<Usage>,
    pub in_checkpoints: Option<Usage>,
    /// The part in which a language model generated text outside an evaluation, as for rollouts.
    pub in_generation: Option<Usage>,
    /// The part of `in_steps` that the loop waited for its batches, by the host's clock.
    pub data_wait: Option<Seconds>,
    /// The share of the computed tokens that were padding.
    pub padding_share: Option<f64>,
    pub precision: Option<Precision>,
    pub trainer: Option<Trainer>,
    /// What it trains, by classes and sizes. Until its script has told, that is the task of the job's last run.
    pub task: Option<String>,
    /// The name of its metric, where the launcher knows it.
    pub metric: Option<String>,
    /// The size of one batch on one device, as a trainer that was attached to had it.
    pub local_batch_size: Option<usize>,
    /// The devices that it trains on. Formats 1 and 2 lack it.
    pub gpus: Option<usize>,
    /// How many values it has logged.
    pub logged: Option<u64>,
    /// The processes that share a batch.
    pub ranks: Option<usize>,
    pub steps: Option<usize>,
    pub max_steps: Option<usize>,
    /// Whether its loop has no epochs. The steps between two reports of a metric then count as one.
    pub by_steps: Option<bool>,
    /// The values that were chosen for the declared settings, and the user's own.
    pub settings: Values,
    pub start_settings: Values,
    pub choices: Choices,
    pub samples: Option<usize>,
    /// The metric after each epoch that reported one, as (epoch, metric).
    pub curve: Vec<(usize, f64)>,
    /// What the steps of each of those epochs took.
    pub step_times: Vec<Seconds>,
    /// False once the measurements failed, so that no policy learns from them.
    pub is_reliable: bool,
    /// The kinds of those raised during the run.
    pub warnings: WarningKinds,
}

impl Series {
    /// The metric with the sign that makes higher better.
    pub fn quality(&self, metric: f64) -> f64 {
        if self.goal.lower_is_better() { -metric } else { metric }
    }
}

impl RunRecord {
    /// A run that has just begun.
    pub fn new(series: Series, batch_size: usize) -> RunRecord {
        RunRecord {
            series,
            number: 0,
            id: String::new(),
            start_size: batch_size,
            max_epochs: 0,
            candidates: Vec::new(),
            seed: 0,
            start_up: None,
            warnings: WarningKinds::default(),
            recurrence: 0,
            is_probe: false,
            batch_size,
            reason: Reason::Stored(String::new()),
            started_at: String::new(),
            eta: 0.0,
            max_slowdown: None,
            top_power: None,
            found_limit: None,
            energy_source: EnergySource::None,
            outcome: None,
            power_limit: None,
            epochs: 0,
            usage: Usage::ZERO,
            cost: None,
            epoch_usage: None,
            untuned_epoch_usage: None,
            untuned_epoch_sd: None,
            untuned: None,
            untuned_sd: None,
            wrap_up: None,
            final_metric: None,
            best_metric: None,
            tolerance: None,
            reference_metric: None,
            paused: None,
            in_steps: None,
            in_evaluation: None,
            in_checkpoints: None,
            in_generation: None,
            data_wait: None,
            padding_share: None,
            precision: None,
            trainer: None,
            task: None,
            metric: None,
            local_batch_size: None,
            gpus: None,
            logged: None,
            ranks: None,
            steps: None,
            max_steps: None,
            by_steps: None,
            settings: Values::default(),
            start_settings: Values::default(),
            choices: Choices::default(),
            samples: None,
            curve: Vec::new(),
            step_times: Vec::new(),
            is_reliable: true,
        }
    }

    /// Where `gpus` is unknown, it is the sum of the counts in the hardware's name, as in "A40 x2 + V100 x1".
    /// A file may lack the name too, and the ratio of the limits is then right for GPUs of one kind.
    pub fn devices(&self) -> usize {
        let by_limits = || Some((self.top_power? / self.found_limit?).round() as usize);
        self.gpus.or_else(|| self.devices_in_name()).or_else(by_limits).unwrap_or(1).max(1)
    }

    /// The ratio of its data to `other`'s, since a job's data may grow.
    pub fn share_of(&self, other: &RunRecord) -> f64 {
        let steps = |run: &RunRecord| Some(run.samples? as f64 / run.batch_size as f64);
        // The same steps at any size are a fixed number of steps, and no sign of more data.
        let lengths = self
            .samples
            .zip(other.samples)
            .filter(|&(ours, theirs)| ours > 0 && theirs > 0 && steps(self) != steps(other));
        lengths.map_or(1.0, |(ours, theirs)| ours as f64 / theirs as f64)
    }

    /// What it took apart from its epochs: the start-up, the wrap-up and long pauses.
    pub fn fixed_usage(&self) -> Usage {
        Usage::total(self.start_up.into_iter().chain(self.paused)).plus(self.wrap_up())
    }

    /// How far its model fell short of the starting size's. It is negative if it was better.
    pub fn quality_loss(&self) -> Option<f64> {
        let (reference, own) =
            self.reference_metric.zip(self.final_metric).filter(|_| self.gave_a_model())?;
        Some(self.series.quality(reference) - self.series.quality(own))
    }

    /// The starting size is the standard, so its own models never are.
    pub fn is_below(&self, tolerance: f64) -> bool {
        self.batch_size != self.start_size
            && self.quality_loss().is_some_and(|loss| loss > tolerance)
    }

    /// Whether its model as it stands is worse than its tolerance allows, and so is not one to keep.
    pub fn is_short_of_tolerance(&self) -> bool {
        let loss = self
            .reference_metric
            .zip(self.final_metric)
            .map(|(reference, own)| self.series.quality(reference) - self.series.quality(own));
        self.batch_size != self.start_size
            && loss.zip(self.tolerance).is_some_and(|(loss, tolerance)| loss > tolerance)
    }

    /// Whether its figures can stand for those of other runs. A failed meter, a neighbour on the
    /// card or an epoch that was cut short would make them mislead.
    pub fn is_representative(&self) -> bool {
        self.is_reliable
            && !self.warnings.contains(WarningKind::Shared)
            && !self.warnings.contains(WarningKind::BrokenEpoch)
    }

    pub fn is_by_steps(&self) -> bool {
        self.by_steps == Some(true)
    }

    pub fn has_taken_all_steps(&self) -> bool {
        self.steps.zip(self.max_steps).is_some_and(|(steps, most)| steps >= most)
    }

    /// Whether its epochs are those of a whole training, and not of one that its script resumed.
    pub fn is_from_scratch(&self) -> bool {
        !self.warnings.contains(WarningKind::ResumedByScript)
    }

    /// All that it took, with what came after the last epoch.
    pub fn spent(&self) -> Usage {
        self.usage.plus(self.wrap_up())
    }

    /// A wrap-up that the meter missed must not make the run's energy unknown.
    pub fn wrap_up(&self) -> Usage {
        let wrap_up = self.wrap_up.unwrap_or(Usage::ZERO);
        Usage { energy: wrap_up.energy.or(Usage::ZERO.energy), ..wrap_up }
    }

    pub fn allows(&self, batch_size: usize) -> bool {
        self.candidates.is_empty() || self.candidates.contains(&batch_size)
    }

    /// Whether it was ended before it could show what a run of up to `max_epochs` does.
    pub fn was_cut_short(&self, max_epochs: usize) -> bool {
        self.outcome == Some(Outcome::StoppedEarly)
            || (self.outcome == Some(Outcome::OutOfEpochs) && self.max_epochs < max_epochs)
    }

    /// Whether it ran out of epochs or diverged.
    pub fn has_missed(&self) -> bool {
        matches!(self.outcome, Some(Outcome::OutOfEpochs | Outcome::Diverged))
    }

    pub fn gave_a_model(&self) -> bool {
        let has_ended_well = matches!(self.outcome, Some(Outcome::Reached | Outcome::Completed));
        has_ended_well && !self.is_probe && !self.is_untrained()
    }

    /// Whether its model has ended below the tolerance, and so was not kept.
    pub fn is_rejected(&self) -> bool {
        self.gave_a_model() && self.is_short_of_tolerance()
    }

    pub fn kind(&self) -> Kind {
        match self.outcome {
            _ if self.is_probe => Kind::Probe,
            _ if self.is_untrained() => Kind::Untrained,
            _ if self.is_rejected() => Kind::Rejected,
            _ if self.gave_a_model() => Kind::Model,
            Some(Outcome::StoppedEarly) => Kind::Stopped,
            Some(_) => Kind::Unfinished,
            None => Kind::Training,
        }
    }

    /// Whether its command ended well with no training step, as for `--help` or an evaluation alone.
    pub fn is_untrained(&self) -> bool {
        self.warnings.contains(WarningKind::Untrained)
    }

    /// Whether each step counts as one sample, since nothing has told how many it has.
    pub fn is_size_unknown(&self) -> bool {
        self.batch_size == 1 && self.reason.to_string() == Reason::UnknownSize.to_string()
    }

    /// As in "NVIDIA A40 x2", or "1 of NVIDIA A40 x4" if it has left some GPUs unused.
    pub fn hardware(&self) -> String {
        match self.gpus.filter(|&used| Some(used) < self.devices_in_name()) {
            Some(used) => format!("{used} of {}", self.series.hardware),
            None => self.series.hardware.clone(),
        }
    }

    fn devices_in_name(&self) -> Option<usize> {
        let count = |part: &str| part.rsplit_once(" x")?.1.parse::<u16>().ok().map(usize::from);
        self.series.hardware.split(" + ").map(count).sum()
    }
}

/// The length of the dataset, as the latest run that knew it had it.
pub fn samples_seen(runs: &[RunRecord]) -> Option<usize> {
    runs.iter().rev().find_map(|run| run.samples)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_with_unequal_limits_are_counted_right() {
        let series = Series { hardware: "H100 x1 + A40 x1".into(), ..Series::default() };
        let (top_power, found_limit) = (Some(Watts(1000.0)), Some(Watts(300.0)));
        assert_eq!(RunRecord { top_power, found_limit, ..RunRecord::new(series, 1) }.devices(), 2);
    }
}
