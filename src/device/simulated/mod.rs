//! A simulated GPU behind the same interfaces as a real one. Its clock moves only by the steps that
//! the training takes.

pub mod model;

pub use model::SimulatedGpu;
use rand::RngExt;
use rand_distr::StandardNormal;

use super::counter::CounterSteps;
use crate::types::reading::{EnergyTotal, Hardware};

use super::{Device, Meter, NotSet, Work};
use crate::decisions::seeds::Random;
use crate::types::record::EnergySource;
use crate::types::units::{Joules, Seconds, Watts};
use crate::types::warning::Warning;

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
    may_set_limit: bool,
}

pub fn open(gpu: &SimulatedGpu, random: Random, may_set_limit: bool) -> Box<dyn Device> {
    let found = gpu.highest_limit;
    let mut card = Card {
        gpu: gpu.clone(),
        random,
        limit: found,
        clock: Seconds(0.0),
        energy: Joules(0.0),
        counter: CounterSteps::default(),
        may_set_limit,
    };
    // The counter has been moving before the training starts, at some unrelated phase.
    let idle_periods = 2.0 + card.random.random::<f64>();
    card.draw(gpu.idle(), COUNTER_PERIOD * idle_periods);

    Box::new(card)
}

impl Card {
    fn run(&mut self, work: Work) {
        let batch = work.samples as f64 / work.steps as f64;
        let parts = work.micro_batch_size.map_or(1.0, |size| (batch / size as f64).ceil().max(1.0));
        let step = model::exact_step(&self.gpu, batch / parts, self.limit).scaled(parts);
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

impl Device for Card {
    fn hardware(&self) -> Hardware {
        let (name, found) =
            (format!("simulated {} x1", self.gpu.name), Some(self.gpu.highest_limit));
        Hardware { name, devices: 1, found_limit: found, top_power: found }
    }

    fn wait(&mut self, done: Work) -> (Seconds, Option<Warning>) {
        if done.steps > 0 {
            self.run(done);
        }
        (self.clock, None)
    }

    fn meter(&self) -> Option<&dyn Meter> {
        Some(self)
    }

    fn lowest_limit(&self) -> Option<Watts> {
        self.may_set_limit.then_some(self.gpu.lowest_limit)
    }

    fn set_limit(&mut self, limit: Watts) -> Result<(), NotSet> {
        self.limit = limit;
        Ok(())
    }

    fn is_as_found(&self) -> bool {
        self.limit == self.gpu.highest_limit
    }
}

impl Meter for Card {
    fn source(&self) -> EnergySource {
        EnergySource::Simulated
    }

    fn now(&self) -> Seconds {
        self.clock
    }

    fn energy_at(&self, at: Seconds) -> Option<Vec<EnergyTotal>> {
        Some(vec![EnergyTotal::new(self.counter.energy_at(at)?, 0)])
    }

    fn lag(&self) -> Seconds {
        COUNTER_PERIOD
    }
}
