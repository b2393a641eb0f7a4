//! A simulated GPU behind the same interfaces as a real one. Its clock moves only by the steps that
//! the training takes.

pub mod model;

use std::sync::{Arc, Mutex};

pub use model::SimulatedGpu;
use rand::RngExt;
use rand_distr::StandardNormal;

use super::counter::CounterSteps;
use super::energy_log::Reading;
use super::rig::{Hardware, Rig};
use super::{Limiter, Meter, NotSet, Timer, Work};
use crate::data::event::Warning;
use crate::data::record::EnergySource;
use crate::data::units::{Joules, Seconds, Watts};
use crate::decide::seeds::Random;
use crate::edge::lock;

const COUNTER_PERIOD: Seconds = Seconds(0.1);
/// The standard deviation of one step's time, as a multiple of the noise.
const STEP_SPREAD: f64 = 5.0;

struct Card {
    gpu: SimulatedGpu,
    random: Random,
    limit: Watts,
    clock: Seconds,
    energy: Joules,
    counter: CounterSteps,
}

#[derive(Clone)]
struct Handle(Arc<Mutex<Card>>);

pub fn rig(gpu: &SimulatedGpu, random: Random, may_set_limit: bool) -> Rig {
    let found = gpu.highest_limit;
    let mut card = Card {
        gpu: gpu.clone(),
        random,
        limit: found,
        clock: Seconds(0.0),
        energy: Joules(0.0),
        counter: CounterSteps::default(),
    };
    // The counter has been moving before the training starts, at some unrelated phase.
    let idle_periods = 2.0 + card.random.random::<f64>();
    card.draw(gpu.idle(), COUNTER_PERIOD * idle_periods);

    let handle = Handle(Arc::new(Mutex::new(card)));
    let name = format!("simulated {} x1", gpu.name);
    let hardware = Hardware { name, devices: 1, found: Some(found), top_power: Some(found) };
    let limiter = may_set_limit.then(|| Box::new(handle.clone()) as Box<dyn Limiter>);
    Rig::new(hardware, Box::new(handle.clone()), Some(Box::new(handle)), limiter)
}

impl Card {
    fn run(&mut self, work: Work) {
        let step =
            model::exact_step(&self.gpu, work.samples as f64 / work.steps as f64, self.limit);
        // The mean of uneven steps steadies as they add up. The noise of a reading does not.
        let (steps, noise) = (work.steps as f64, self.gpu.noise);
        let time =
            step.time * (steps * self.jitter(noise.hypot(STEP_SPREAD * noise / steps.sqrt())));
        let power = step.power().unwrap_or_default() * self.jitter(noise);
        self.draw(power, time);
    }

    /// A log-normal factor with a mean of 1.
    fn jitter(&mut self, deviation: f64) -> f64 {
        (deviation * (self.random.sample::<f64, _>(StandardNormal) - deviation / 2.0)).exp()
    }

    fn draw(&mut self, power: Watts, time: Seconds) {
        let end = self.clock + time;
        let first = (self.clock / COUNTER_PERIOD).floor() + 1.0;
        let last = (end / COUNTER_PERIOD).floor();
        // The steps left out lie on a straight line between these.
        for tick in
            [first, last - 1.0, last].into_iter().filter(|tick| (first..=last).contains(tick))
        {
            let at = COUNTER_PERIOD * tick;
            self.counter.push(at, self.energy + power * (at - self.clock));
        }
        self.energy += power * time;
        self.clock = end;
    }
}

impl Timer for Handle {
    fn mark(&mut self, done: Work) -> (Seconds, Option<Warning>) {
        let mut card = lock(&self.0);
        if done.steps > 0 {
            card.run(done);
        }
        (card.clock, None)
    }
}

impl Meter for Handle {
    fn source(&self) -> EnergySource {
        EnergySource::Simulated
    }

    fn now(&self) -> Seconds {
        lock(&self.0).clock
    }

    fn energy_at(&self, at: Seconds) -> Option<Vec<Reading>> {
        Some(vec![Reading { energy: lock(&self.0).counter.energy_at(at)?, gaps: 0 }])
    }

    fn lag(&self) -> Seconds {
        COUNTER_PERIOD
    }
}

impl Limiter for Handle {
    fn lowest(&self) -> Watts {
        lock(&self.0).gpu.lowest_limit
    }

    fn is_as_found(&self) -> bool {
        let card = lock(&self.0);
        card.limit == card.gpu.highest_limit
    }

    fn set(&mut self, limit: Watts) -> Result<(), NotSet> {
        lock(&self.0).limit = limit;
        Ok(())
    }
}
