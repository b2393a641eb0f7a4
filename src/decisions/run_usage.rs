//! What a run and its epochs have used, and what they would have used without tuning.

use super::cost::CostModel;
use super::epoch_usage::{EpochUsage, LatestEpochs};
use super::experiment::effect::Effect;
use super::experiment::space::Point;
use super::profiler::{Profiler, Span, StepsTaken};
use crate::types::reading::{DeviceState, EnergyTotal, Mark, Reading};
use crate::types::record::{EpochRecord, RunRecord};
use crate::types::units::{Joules, Seconds, Usage};

/// A neighbour on the card for over this share of a run makes it no measure of other runs.
const MOST_SHARED: f64 = 0.02;

pub struct RunUsage {
    start: Mark,
    /// The epochs and usage of the process that this run was resumed from.
    earlier: (usize, Usage),
    /// What that would have taken untuned, with the sd of that.
    earlier_untuned: (Usage, Usage),
    last_epoch_end: Mark,
    latest_epochs: LatestEpochs,
    /// The mark at the first step, and how long the card had been shared by then.
    first_step: Option<(Mark, Seconds)>,
    /// In a run by steps, the mean steps between two reports. Otherwise 1, unless the epoch was cut short.
    epoch_units: f64,
}

impl RunUsage {
    pub fn new(run: &RunRecord, now: Mark) -> RunUsage {
        let earlier = if run.usage.time.0 > 0.0 { run.usage } else { Usage::ZERO };
        RunUsage {
            earlier: (run.epochs, earlier),
            earlier_untuned: run.untuned.zip(run.untuned_sd).unwrap_or((earlier, Usage::ZERO)),
            last_epoch_end: now.clone(),
            start: now,
            latest_epochs: LatestEpochs::default(),
            first_step: None,
            epoch_units: 1.0,
        }
    }

    pub fn begin_steps(&mut self, now: &Reading) {
        self.first_step.get_or_insert((now.mark.clone(), now.device.shared_time));
    }

    /// Whether another process has used the card for enough of the run to spoil its figures.
    pub fn was_shared(&self, now: &Reading) -> bool {
        self.first_step.as_ref().is_some_and(|(mark, shared_time)| {
            now.device.shared_time - *shared_time > (now.mark.time - mark.time) * MOST_SHARED
        })
    }

    /// The epochs from before the run was resumed.
    pub fn earlier_epochs(&self) -> usize {
        self.earlier.0
    }

    pub fn has_earlier_usage(&self) -> bool {
        self.earlier.1.time.0 > 0.0
    }

    /// When the run would have begun, had it never been interrupted.
    pub fn run_start(&self) -> Seconds {
        self.start.time - self.earlier.1.time
    }

    /// The usage of the run and of its open epoch, up to `now`.
    pub fn usage_until(&self, now: &Mark) -> (Usage, Usage) {
        (self.earlier.1.plus(now.since(&self.start)), now.since(&self.last_epoch_end))
    }

    /// The marks are only filled in, since the epochs that were saved must add up to the run.
    pub fn revise(&mut self, energy_at: &dyn Fn(Seconds) -> Option<Vec<EnergyTotal>>) {
        for mark in [&mut self.start, &mut self.last_epoch_end] {
            mark.energy = mark.energy.take().or_else(|| energy_at(mark.meter_time));
        }
    }

    /// Adds the epoch to `run`, and returns its row, less the metric and the wait for data.
    /// Only an epoch that `is_whole` says what one more would take.
    pub fn close_epoch(
        &mut self,
        run: &mut RunRecord,
        profiler: &mut Profiler,
        steps: Option<&StepsTaken>,
        is_whole: bool,
        mut now: Reading,
    ) -> EpochRecord {
        now.mark.keep_above(&self.last_epoch_end);
        let usage = now.mark.since(&self.last_epoch_end);
        let step_count = steps.map_or(0, |steps| steps.end.step);
        let all_steps = run.steps.unwrap_or(0) + step_count;
        (run.epochs, run.steps) = (run.epochs + 1, Some(all_steps));
        if run.is_by_steps() && is_whole && all_steps > 0 {
            self.epoch_units = all_steps as f64 / run.epochs as f64;
            run.samples = Some((all_steps / run.epochs).max(1).saturating_mul(run.batch_size));
        }
        profiler.pass(Span::Other, &now);
        self.take_totals(run, profiler, &now);
        if let Some(steps) = steps {
            // The first epoch also holds the building of the model, which is not paid again.
            let rest = if run.epochs == self.earlier.0 + 1 {
                now.mark.since(&steps.end_mark)
            } else {
                usage.less(steps.usage)
            };
            if run.epochs == 1 {
                run.start_up = Some(usage.less(steps.usage).less(rest));
            }
            if is_whole {
                self.note_epoch(run, profiler, steps, rest.plus(steps.aside), &now.device);
            }
        } else if is_whole && all_steps == 0 && !now.device.has_missed(usage) {
            // A command that tells of no steps is known only as a whole.
            let mean = Some(run.usage.scaled(1.0 / run.epochs as f64));
            (run.epoch_usage, run.untuned_epoch_usage) = (mean, mean);
        }
        let device_energy = now.mark.device_energy_since(&self.last_epoch_end).unwrap_or_default();
        self.last_epoch_end = now.mark;
        EpochRecord {
            run: run.number,
            epoch: run.epochs,
            steps: step_count,
            usage,
            steps_usage: steps.map_or(usage.scaled(0.0), |steps| steps.usage),
            metric: None,
            data_wait: None,
            power_limit: steps.and_then(|steps| steps.limit),
            energy_source: now.device.source_of(usage),
            device_energy,
        }
    }

    pub fn take_usage(&self, run: &mut RunRecord, profiler: &Profiler, now: &Mark) {
        run.usage = self.usage_until(now).0;
        run.cost = CostModel::of_run(run).of(run.usage);
        let (saving, (earlier, earlier_sd)) = (profiler.experiment.saving(), self.earlier_untuned);
        let untuned = earlier.plus(now.since(&self.start)).plus(saving.usage());
        let sd = |earlier: f64, part: usize| earlier.hypot(saving.variance[part].sqrt());
        let energy_sd =
            untuned.energy.and(earlier_sd.energy).map(|earlier| Joules(sd(earlier.0, 1)));
        run.untuned = Some(untuned);
        run.untuned_sd = Some(Usage { time: Seconds(sd(earlier_sd.time.0, 0)), energy: energy_sd });
    }

    pub fn take_totals(&self, run: &mut RunRecord, profiler: &Profiler, now: &Reading) {
        self.take_usage(run, profiler, &now.mark);
        let device = &now.device;
        run.energy_source = device.source_of(run.usage);
        run.is_reliable = device.is_reliable && !device.has_missed(run.usage);
        let space = profiler.experiment.space();
        let [own, chosen] = [Point::OWN, profiler.chosen()].map(|point| space.configuration(point));
        (run.power_limit, run.settings) = (device.limit.and(chosen.limit), chosen.values);
        (run.start_settings, run.choices) = (own.values, profiler.experiment.choices());
    }

    fn note_epoch(
        &mut self,
        run: &mut RunRecord,
        profiler: &Profiler,
        steps: &StepsTaken,
        rest: Usage,
        device: &DeviceState,
    ) {
        // Reports may come at any intervals, so a run by steps keeps what one step takes.
        let units = if run.is_by_steps() { steps.end.step as f64 } else { 1.0 };
        let scale = steps.end.samples as f64 / steps.samples as f64 / units;
        let is_metered = steps
            .parts
            .iter()
            .map(|part| part.1)
            .chain([rest])
            .all(|usage| !device.has_missed(usage));
        if steps.samples > 0 && is_metered {
            let parts = steps.parts.iter().map(|&(point, usage)| (point, usage.scaled(scale)));
            if let Some(pause) = self
                .latest_epochs
                .add(EpochUsage { parts: parts.collect(), rest: rest.scaled(1.0 / units) })
            {
                run.paused = Some(run.paused.unwrap_or(Usage::ZERO).plus(pause.scaled(units)));
            }
            self.estimate_epoch(run, profiler);
        }
    }

    /// What the next epoch would take in the chosen configuration.
    pub fn next_epoch(&self, profiler: &Profiler) -> Option<Usage> {
        let effect = |point| profiler.experiment.effect(point).0;
        let next = self.latest_epochs.next(|point| effect(profiler.chosen()).less(effect(point)));
        Some(next?.scaled(self.epoch_units))
    }

    /// The open epoch is ended after this share of its steps.
    pub fn cut_epoch(&mut self, share: f64) {
        self.epoch_units = 1.0 / share;
    }

    /// What the run has taken since its first step, apart from long pauses.
    pub fn since_first_step(&self, run: &RunRecord, now: &Mark) -> Option<Usage> {
        Some(now.since(&self.first_step.as_ref()?.0).less(run.paused.unwrap_or(Usage::ZERO)))
    }

    /// Moves the epochs along the surface, to the chosen configuration and to the user's own.
    pub fn estimate_epoch(&self, run: &mut RunRecord, profiler: &Profiler) {
        let experiment = &profiler.experiment;
        let (chosen, (time_variance, draw_variance)) = experiment.effect(profiler.chosen());
        let epoch_at = |effect: Effect| {
            Some(
                self.latest_epochs
                    .mean(|point| effect.less(experiment.effect(point).0))?
                    .scaled(self.epoch_units),
            )
        };
        let Some(untuned) = epoch_at(Effect::default()) else { return };
        let energy = untuned.energy.map(|energy| energy * (time_variance + draw_variance).sqrt());
        run.untuned_epoch_sd = Some(Usage { time: untuned.time * time_variance.sqrt(), energy });
        (run.epoch_usage, run.untuned_epoch_usage) = (epoch_at(chosen), Some(untuned));
    }
}
