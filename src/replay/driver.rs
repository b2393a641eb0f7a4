//! Drives the state machine on a model of a job, with no history, thread or clock.

use crate::decisions::action::{Action, Actions};
use crate::decisions::recurrence::Recurrence;
use crate::decisions::savings::summary::Summary;
use crate::decisions::training::{Exit, Setup, Training};
use crate::types::error::Result;
use crate::types::job::Job;
use crate::types::options::PowerControl;
use crate::types::reading::{DeviceState, EnergyTotal, Hardware, Mark, Position, Reading};
use crate::types::record::{EnergySource, Numbers, Profile, RunRecord};
use crate::types::setting::{Declaration, Obstacle};
use crate::types::units::{Joules, Seconds, Watts};

/// A card with a job on it.
pub trait Machine {
    /// The lowest limit and the one found. They are the same for a user with no root.
    fn limits(&self) -> (Watts, Watts);

    /// One training step.
    fn step(&mut self, limit: Watts);

    /// The settings other than the limit.
    fn settings(&self) -> Vec<Declaration> {
        Vec::new()
    }

    /// Takes the index of each setting's value for the next step. Returns whether that fits in memory.
    fn configure(&mut self, _levels: &[u8]) -> bool {
        true
    }

    /// The work of the steps so far, if the job counts it.
    fn work_done(&self) -> u64 {
        0
    }

    /// Whatever follows an epoch's steps.
    fn validate(&mut self, limit: Watts);

    /// Whether the loop also validates after the step that it has just taken, and sets that aside.
    fn validates_now(&self) -> bool {
        false
    }

    /// The time and energy so far, as its sensors show them.
    fn read(&mut self) -> (Seconds, Joules);
}

/// What a history would hold of a job's earlier runs.
#[derive(Default)]
pub struct Past {
    runs: Vec<RunRecord>,
    profile: Profile,
}

impl Past {
    /// How many those runs have taken.
    pub fn windows(&self) -> usize {
        self.profile.windows.len()
    }
}

struct Driver<'a> {
    machine: &'a mut dyn Machine,
    recurrence: Recurrence,
    limit: Watts,
    next_edge: Option<usize>,
    saved: RunRecord,
    profile: &'a mut Profile,
}

/// Trains one more run of `job`, with epochs of `steps`. Returns the summary of that run alone.
pub fn drive(
    job: Job,
    steps: usize,
    machine: &mut dyn Machine,
    past: &mut Past,
) -> Result<Option<Summary>> {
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
    let (earlier, settings, number) =
        (past.profile.clone(), machine.settings(), past.runs.len() as u64 + 1);
    let mut driver =
        Driver { machine, recurrence, limit, next_edge: None, saved, profile: &mut past.profile };
    let now = driver.read();
    let numbers = Numbers { run: number, recurrence: number };
    let (run, stop) = driver.recurrence.planner().choose(&[], numbers, &now.device)?;
    let (batch_size, earlier) = (run.batch_size, earlier.with_choices_of(&past.runs, &run));
    driver.recurrence.begin_run(run, stop, earlier, now);
    settings
        .into_iter()
        .for_each(|setting| _ = driver.recurrence.training(|run, _| run.declare(setting)));
    let at = |step, machine: &dyn Machine| Position {
        step,
        samples: step * batch_size,
        work: machine.work_done(),
    };
    while driver.tell(|run, _, actions| run.begin_epoch(actions)).flatten().is_some() {
        driver.tell(|run, now, actions| run.begin_steps(Some(steps), None, now, actions));
        for step in 0..steps {
            while driver.next_edge == Some(step) {
                let now = driver.read();
                driver.recurrence.edge(at(step, driver.machine), now);
                driver.carry_out();
            }
            while let Some(levels) = driver.recurrence.training(|run, _| run.levels())
                && !driver.machine.configure(&levels)
            {
                let here = at(step, driver.machine);
                driver.tell(|run, now, actions| {
                    run.rule_out(Obstacle::Memory, Some(here), &now, actions)
                });
            }
            driver.machine.step(driver.limit);
            if driver.machine.validates_now() {
                let here = at(step + 1, driver.machine);
                driver.tell(|run, now, actions| run.begin_aside(here, &now, actions));
                driver.machine.validate(driver.limit);
                driver.tell(|run, now, actions| run.end_aside(false, &now, actions));
            }
        }
        let end = at(steps, driver.machine);
        driver.tell(|run, now, actions| run.end_steps(end, true, None, now, actions));
        driver.machine.validate(driver.limit);
        driver.tell(|run, now, actions| run.end_epoch(None, now, actions));
    }
    let now = driver.read();
    driver.recurrence.end_run(Exit::Returned, now);
    driver.carry_out();
    past.runs.push(driver.saved);
    Ok(Summary::of(&past.runs[past.runs.len() - 1..]))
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
        let mark = Mark { time, meter_time: time, energy: Some(vec![EnergyTotal::new(energy, 0)]) };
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
                Action::SetLimit(limit) => {
                    self.limit = limit.unwrap_or(self.limit);
                    self.recurrence.applied(self.state());
                }
                Action::Restore | Action::GiveUpControl => self.limit = self.machine.limits().1,
                Action::NextEdge(edge) => self.next_edge = edge.map(|edge| edge.step),
                Action::Save(update) => {
                    self.profile.windows.extend(update.windows);
                    (self.profile.generation, self.saved) = (update.profile.generation, update.run);
                }
                Action::Warn(_) | Action::Announce(_) | Action::GiveBack => {}
            }
        }
    }
}
