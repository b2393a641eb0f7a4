//! The draws that invented tasks are made of.

use leanburn::unstable::Random;
use rand::RngExt;
use rand_distr::StandardNormal;

pub struct Dice(pub Random);

impl Dice {
    pub fn chance(&mut self, chance: f64) -> bool {
        self.0.random_bool(chance)
    }

    /// Uniform in the log.
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low * (high / low).powf(self.0.random())
    }

    /// A factor whose log has this standard deviation.
    pub fn jitter(&mut self, deviation: f64) -> f64 {
        (deviation * self.0.sample::<f64, _>(StandardNormal)).exp()
    }
}
