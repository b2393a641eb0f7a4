//! Drives the state machine with random edges, faults and kills.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::decisions::action::Edge;
use crate::decisions::training::StepsMode;
use crate::decisions::windows::Counts;
use crate::types::options::PowerControl;
use crate::types::reading::{Hardware, Mark};
use crate::types::record::Numbers;
use crate::types::record::{Disturbance, EnergySource, WindowRecord};
use crate::types::units::{Joules, Watts};

const FOUND: Watts = Watts(250.0);
const LOWEST: Watts = Watts(100.0);
const BATCH_SIZE: usize = 8;

#[derive(Clone, Copy, Debug)]
enum Fault {
    MeterAway,
    DriverAway,
    NoControl,
    Unreliable,
    Disturbed(Disturbance),
    /// A signal puts the limit back.
    Signal,
    /// The process dies, and another resumes the run.
    Kill,
    Over,
}

#[derive(Clone, Debug)]
struct Pass {
    steps: usize,
    tells_length: bool,
    /// Each comes before the step of its number.
    faults: Vec<(usize, Fault)>,
}

/// A card, a history and a driver, with no clock.
struct World {
    setup: Setup,
    machine: Recurrence,
    step_time: Seconds,
    time: Seconds,
    energy: Joules,
    limit: Watts,
    fault: Fault,
    has_control: bool,
    edge: Option<Edge>,
    saved: Option<RunRecord>,
    profile: Profile,
    windows: Vec<WindowRecord>,
}

impl World {
    fn reading(&self) -> Reading {
        let is_meter_away = matches!(self.fault, Fault::MeterAway);
        let energy = (!is_meter_away).then(|| vec![EnergyTotal::new(self.energy, 0)]);
        let device = DeviceState {
            limit: (!matches!(self.fault, Fault::DriverAway)).then_some(self.limit),
            lowest_limit: self.has_control.then_some(LOWEST),
            source: EnergySource::Simulated,
            is_meter_away,
            meter_lag: Seconds(0.1),
            shared_time: Seconds(0.0),
            is_reliable: !matches!(self.fault, Fault::Unreliable),
        };
        let disturbance = if let Fault::Disturbed(kind) = self.fault { Some(kind) } else { None };
        Reading {
            mark: Mark { time: self.time, meter_time: self.time, energy },
            device,
            disturbance,
        }
    }

    fn carry_out(&mut self) {
        while let Some(action) = self.machine.poll() {
            match action {
                Action::SetLimit(limit) => {
                    let limit = limit.unwrap();
                    assert!((LOWEST..=FOUND).contains(&limit), "promise 2: {limit}");
                    assert!(
                        limit == FOUND
                            || (self.has_control && self.setup.mode != PowerControl::Off)
                    );
                    if !matches!(self.fault, Fault::DriverAway) {
                        self.limit = limit;
                    }
                    self.machine.applied(self.reading().device);
                }
                Action::Restore => self.limit = FOUND,
                Action::GiveUpControl => (self.limit, self.has_control) = (FOUND, false),
                Action::NextEdge(edge) => self.edge = edge,
                Action::Save(update) => {
                    self.windows.extend(update.windows);
                    self.profile = Profile { windows: self.windows.clone(), ..update.profile };
                    self.saved = Some(update.run);
                }
                Action::Warn(_) | Action::Announce(_) | Action::GiveBack => {}
            }
        }
    }

    fn tell<T>(&mut self, tell: impl FnOnce(&mut Training, Reading, &mut Actions) -> T) -> T {
        let now = self.reading();
        let answer = self.machine.training(|run, actions| tell(run, now, actions)).unwrap();
        self.carry_out();
        answer
    }

    fn start_process(&mut self) {
        (self.machine, self.limit) = (Recurrence::new(self.setup.clone(), false), FOUND);
        let numbers = Numbers { run: 1, recurrence: 1 };
        let chosen =
            || self.machine.planner().choose(&[], numbers, &self.reading().device).unwrap().0;
        let run = self.saved.clone().unwrap_or_else(chosen);
        self.machine.begin_run(run, StopRule::default(), self.profile.clone(), self.reading());
        self.carry_out();
    }

    /// Returns whether the process lived through it.
    fn take_steps(&mut self, pass: &mut Pass) -> bool {
        let length = pass.tells_length.then_some(pass.steps);
        let mode = self.tell(|run, now, actions| run.begin_steps(length, None, now, actions));
        assert_eq!(mode, StepsMode::Measure, "promise 1");
        let at = |step| Position { step, samples: step * BATCH_SIZE, work: 0 };
        for step in 0..=pass.steps {
            for (_, fault) in
                pass.faults.extract_if(.., |fault| fault.0 == step).collect::<Vec<_>>()
            {
                match fault {
                    Fault::Kill => return false,
                    Fault::Signal => self.limit = FOUND,
                    Fault::NoControl => (self.limit, self.has_control) = (FOUND, false),
                    fault => self.fault = fault,
                }
                self.tell(|run, now, _| run.tick(0, &now.mark));
            }
            for tries in 0.. {
                let Some(edge) = self.edge.filter(|edge| edge.step <= step) else { break };
                assert!(edge.step == step && tries < 20, "promise 1: the loop is held up");
                self.machine.edge(at(step), self.reading());
                self.carry_out();
                let end = self.edge.filter(|edge| edge.ends_profile).map(|edge| edge.step);
                assert!(end.zip(length).is_none_or(|(end, length)| end < length), "promise 5");
            }
            let time = self.step_time * (FOUND / self.limit).powf(0.3);
            (self.time, self.energy) = (self.time + time, self.energy + self.limit * time);
        }
        self.tell(|run, now, actions| run.end_steps(at(pass.steps), true, None, now, actions));
        true
    }
}

fn passes() -> impl Strategy<Value = Vec<Pass>> {
    let fault = prop::sample::select(vec![
        Fault::MeterAway,
        Fault::DriverAway,
        Fault::NoControl,
        Fault::Unreliable,
        Fault::Disturbed(Disturbance::Shared),
        Fault::Disturbed(Disturbance::Throttled),
        Fault::Signal,
        Fault::Kill,
        Fault::Over,
        Fault::Over,
        Fault::Over,
    ]);
    let faults = prop::collection::vec((0..300_usize, fault), 0..5);
    let pass = (0..300_usize, prop::bool::weighted(0.8), faults);
    let pass = pass.prop_map(|(steps, tells_length, faults)| Pass { steps, tells_length, faults });
    prop::collection::vec(pass, 1..8)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn training_comes_first_the_limit_returns_and_windows_fit(
        mut passes in passes(),
        counts in prop::option::of((0..10_usize, 1..60_usize)),
        step_time in 0.005..2.0_f64,
        bound in prop::option::of(1.0..1.3_f64),
        mode in prop::sample::select(vec![PowerControl::Tune, PowerControl::Observe, PowerControl::Off]),
        exit in prop::sample::select(vec![Exit::Returned, Exit::Failed, Exit::OutOfMemory]),
    ) {
        let job = Job { max_slowdown: bound, ..Job::new("job").start_at(BATCH_SIZE).max_epochs(passes.len()).eta(1.0) };
        let hardware = Hardware { found_limit: Some(FOUND), top_power: Some(FOUND), ..Hardware::unmetered("card x1") };
        let window = counts.map(|(warmup, profile)| Counts { warmup, profile });
        let setup = Setup { probes_count_steps: false, job, hardware, mode, window };
        let mut world = World {
            machine: Recurrence::new(setup.clone(), false),
            setup,
            step_time: Seconds(step_time),
            time: Seconds(0.0),
            energy: Joules(0.0),
            limit: FOUND,
            fault: Fault::Over,
            has_control: mode != PowerControl::Off,
            edge: None,
            saved: None,
            profile: Profile::default(),
            windows: Vec::new(),
        };
        world.start_process();
        let mut finished = 0;
        while let Some(number) = world.tell(|run, _, actions| run.begin_epoch(actions)) {
            prop_assert_eq!(number, finished + 1, "a kill lost an epoch");
            if world.take_steps(&mut passes[number - 1]) {
                world.tell(|run, now, actions| run.end_epoch(None, now, actions));
                finished += 1;
            } else {
                world.start_process();
            }
        }
        world.machine.end_run(exit, world.reading());
        world.carry_out();
        prop_assert_eq!(world.limit, FOUND, "promise 2");
        let run = world.saved.unwrap();
        prop_assert_eq!((run.epochs, run.outcome), (passes.len(), Some(Outcome::Completed)), "promise 1");
        for window in world.windows {
            let (end, pass) = (window.first_step + window.warmup_steps + window.profile_steps, &passes[window.epoch - 1]);
            prop_assert!(end + usize::from(pass.tells_length) <= pass.steps, "promise 5: {window:?}");
        }
    }
}
