//! Drives the state machine through a job's models, on learning curves that are given.

use crate::decisions::action::{Action, Actions};
use crate::decisions::recurrence::{Conclusion, Recurrence};
use crate::decisions::savings::summary::Summary;
use crate::decisions::training::{Exit, Setup, Training};
use crate::types::error::Result;
use crate::types::job::Job;
use crate::types::options::PowerControl;
use crate::types::reading::{DeviceState, Hardware, Mark, Position, Reading};
use crate::types::record::{EnergySource, Numbers, Profile, RunRecord};
use crate::types::units::Seconds;

/// The steps up to one report of the metric.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub steps: usize,
    pub time: Seconds,
    pub metric: f64,
}

/// A job's history on a machine with no energy meter.
pub struct Player {
    job: Job,
    start_up: Seconds,
    runs: Vec<RunRecord>,
    now: Seconds,
    next_edge: Option<usize>,
}

/// The runs that one model took. The last one gave it.
pub struct Model {
    pub sizes: Vec<usize>,
    pub time: Seconds,
    pub metric: f64,
}

impl Player {
    pub fn new(job: Job, start_up: Seconds) -> Player {
        Player { job, start_up, runs: Vec::new(), now: Seconds(0.0), next_edge: None }
    }

    /// Trains one model. `draw` gives a whole run at a batch size.
    pub fn train(&mut self, mut draw: impl FnMut(usize) -> Vec<Stretch>) -> Result<Model> {
        let (job, hardware) = (self.job.clone(), Hardware::unmetered(Hardware::UNMETERED));
        let setup = Setup {
            job,
            hardware,
            mode: PowerControl::Off,
            window: None,
            probes_count_steps: false,
        };
        let (mut machine, began, mut sizes) = (Recurrence::new(setup, false), self.now, Vec::new());
        let recurrence = self.runs.last().map_or(1, |run| run.recurrence + 1);
        loop {
            let next = Numbers { run: self.runs.len() as u64 + 1, recurrence };
            let (run, stop) = machine.planner().choose(&self.runs, next, &self.read().device)?;
            let size = *sizes.push_mut(run.batch_size);
            machine.begin_run(run, stop, Profile::default(), self.read());
            self.now += self.start_up;
            for stretch in draw(size) {
                if self.tell(&mut machine, |run, _, actions| run.begin_epoch(actions)).is_none() {
                    break;
                }
                self.take(&mut machine, size, stretch);
            }
            let conclusion = machine.end_run(Exit::Returned, self.read());
            self.runs.extend(machine.record().cloned());
            if !matches!(conclusion, Conclusion::Continue { .. }) {
                let metric = machine.record().and_then(|run| run.final_metric).unwrap_or(f64::NAN);
                return Ok(Model { sizes, time: self.now - began, metric });
            }
        }
    }

    pub fn summary(&self) -> Option<Summary> {
        Summary::of(&self.runs)
    }

    /// The recurrences whose models the summary names as perhaps below the tolerance.
    pub fn doubted(&self) -> Vec<u64> {
        let runs = self.summary().map(|summary| summary.in_doubt).unwrap_or_default();
        runs.iter().filter_map(|&run| Some(self.runs.get(run as usize - 1)?.recurrence)).collect()
    }

    fn take(&mut self, machine: &mut Recurrence, size: usize, stretch: Stretch) {
        let Stretch { steps, time, metric } = stretch;
        let (began, mut end) = (self.now, steps);
        let at = |step| Position { step, samples: step * size, work: 0 };
        self.tell(machine, |run, now, actions| {
            Some(run.begin_steps(Some(steps), None, now, actions))
        });
        while let Some(step) = self.next_edge.take().filter(|&step| step < steps) {
            self.now = began + time * (step as f64 / steps as f64);
            machine.edge(at(step), self.read());
            if self.tell(machine, |run, _, _| Some(run.is_given_up())) == Some(true) {
                end = step;
                break;
            }
        }
        self.now = began + time * (end as f64 / steps as f64);
        self.tell(machine, |run, now, actions| {
            run.end_steps(at(end), end == steps, None, now.clone(), actions);
            run.end_epoch(Some(metric), now, actions);
            Some(())
        });
    }

    fn read(&self) -> Reading {
        let device = DeviceState {
            limit: None,
            lowest_limit: None,
            source: EnergySource::None,
            is_meter_away: false,
            meter_lag: Seconds(0.0),
            shared_time: Seconds(0.0),
            is_reliable: true,
        };
        let mark = Mark { time: self.now, meter_time: self.now, energy: None };
        Reading { mark, device, disturbance: None }
    }

    fn tell<T>(
        &mut self,
        machine: &mut Recurrence,
        tell: impl FnOnce(&mut Training, Reading, &mut Actions) -> Option<T>,
    ) -> Option<T> {
        let now = self.read();
        let answer = machine.training(|run, actions| tell(run, now, actions));
        while let Some(action) = machine.poll() {
            match action {
                Action::SetLimit(_) => machine.applied(self.read().device),
                Action::NextEdge(edge) => self.next_edge = edge.map(|edge| edge.step),
                _ => {}
            }
        }
        answer.flatten()
    }
}
