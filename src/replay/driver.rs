//! Drives the state machine on a model of a job, with no history, thread or clock.

use crate::tuning::action::{Action, Actions};
use crate::tuning::recurrence::Recurrence;
use crate::tuning::savings::summary::Summary;
use crate::tuning::training::{Exit, Setup, Training};
use crate::types::error::Result;
use crate::types::job::Job;
use crate::types::options::PowerControl;
use crate::types::reading::{DeviceState, EnergyTotal, Hardware, Mark, Position, Reading};
use crate::types::record::{EnergySource, Numbers, Profile, RunRecord};
use crate::types::setting::Obstacle;
use crate::types::units::{Joules, Seconds, Watts};

/// A card with a job on it.
pub trait Machine {
    /// The lowest limit and the one found. They are the same for a user with no root.
    fn limits(&self) -> (Watts, Watts);

    /// One training step.
    fn step(&mut self, limit: Watts);

    /// The micro-batch size of the steps from now on. Returns whether it fits in memory.
    fn split(&mut self, _micro_batch_size: usize) -> bool {
        true
    }

    /// Whatever follows an epoch's steps.
    fn validate(&mut self, limit: Watts);

    /// The time and energy so far, as its sensors show them.
    fn read(&mut self) -> (Seconds, Joules);
}

struct Driver<'a> {
    machine: &'a mut dyn Machine,
    recurrence: Recurrence,
    limit: Watts,
    next_edge: Option<usize>,
    saved: RunRecord,
    windows: usize,
}

/// Trains one run of `job`, with epochs of `steps`. Returns its summary, and the number of windows.
pub fn drive(
    job: Job,
    steps: usize,
    machine: &mut dyn Machine,
) -> Result<(Option<Summary>, usize)> {
    let limit = machine.limits().1;
    let hardware = Hardware {
        found_limit: Some(limit),
        top_power: Some(limit),
        ..Hardware::unmetered("model x1")
    };
    let recurrence = Recurrence::new(
        Setup { probes_count_steps: false, job, hardware, mode: PowerControl::Tune, window: None },
        false,
    );
    let saved = RunRecord::new(recurrence.series(), 0);
    let mut driver = Driver { machine, recurrence, limit, next_edge: None, saved, windows: 0 };
    let now = driver.read();
    let (run, stop) =
        driver.recurrence.planner().choose(&[], Numbers { run: 1, recurrence: 1 }, &now.device)?;
    let batch_size = run.batch_size;
    driver.recurrence.begin_run(run, stop, Profile::default(), now);
    let at = |step| Position { step, samples: step * batch_size, work: 0 };
    while driver.tell(|run, _, actions| run.begin_epoch(actions)).flatten().is_some() {
        driver.tell(|run, now, actions| run.begin_steps(Some(steps), None, now, actions));
        for step in 0..steps {
            while driver.next_edge == Some(step) {
                let now = driver.read();
                driver.recurrence.edge(at(step), now);
                driver.carry_out();
            }
            while let Some(size) =
                driver.recurrence.training(|run, _| run.micro_batch_size()).flatten()
                && !driver.machine.split(size)
            {
                driver.tell(|run, now, actions| {
                    run.rule_out(Obstacle::OutOfMemory, Some(at(step)), &now, actions)
                });
            }
            driver.machine.step(driver.limit);
        }
        driver.tell(|run, now, actions| run.end_steps(at(steps), true, None, now, actions));
        driver.machine.validate(driver.limit);
        driver.tell(|run, now, actions| run.end_epoch(None, now, actions));
    }
    let now = driver.read();
    driver.recurrence.end_run(Exit::Returned, now);
    driver.carry_out();
    Ok((Summary::of(&[driver.saved]), driver.windows))
}

impl Driver<'_> {
    fn state(&self) -> DeviceState {
        DeviceState {
            limit: Some(self.limit),
            lowest_limit: Some(self.machine.limits().0),
            source: EnergySource::Simulated,
            is_meter_away: false,
            meter_lag: Seconds(0.1),
            shared_time: Seconds(0.0),
            is_reliable: true,
        }
    }

    fn read(&mut self) -> Reading {
        let (time, energy) = self.machine.read();
        let mark =
            Mark { time, meter_time: time, energy: Some(vec![EnergyTotal { energy, gaps: 0 }]) };
        Reading { mark, device: self.state(), disturbance: None }
    }

    fn tell<T>(
        &mut self,
        tell: impl FnOnce(&mut Training, Reading, &mut Actions) -> T,
    ) -> Option<T> {
        let now = self.read();
        let answer = self.recurrence.training(|run, actions| tell(run, now, actions));
        self.carry_out();
        answer
    }

    fn carry_out(&mut self) {
        while let Some(action) = self.recurrence.poll() {
            match action {
                Action::Apply(setting) => {
                    self.limit = setting.limit.unwrap_or(self.limit);
                    self.recurrence.applied(self.state());
                }
                Action::Restore | Action::GiveUpControl => self.limit = self.machine.limits().1,
                Action::ComeBack(edge) => self.next_edge = edge.map(|edge| edge.step),
                Action::Save(update) => {
                    (self.windows, self.saved) = (self.windows + update.windows.len(), update.run)
                }
                Action::Warn(_) | Action::Announce(_) | Action::GiveBack => {}
            }
        }
    }
}
