//! What a configuration does to the steps.

use crate::types::units::{Joules, Seconds, Usage};

/// What a configuration does to time and draw, as log ratios to the steps that are not tuned.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effect {
    pub log_time: f64,
    pub log_draw: f64,
}

impl Effect {
    pub fn energy(self) -> f64 {
        (self.log_time + self.log_draw).exp()
    }

    /// `usage` without the effect, moved to that with it.
    pub fn on(self, usage: Usage) -> Usage {
        Usage {
            time: usage.time * self.log_time.exp(),
            energy: usage.energy.map(|energy| energy * self.energy()),
        }
    }

    pub fn plus(self, other: Effect) -> Effect {
        Effect {
            log_time: self.log_time + other.log_time,
            log_draw: self.log_draw + other.log_draw,
        }
    }

    pub fn less(self, other: Effect) -> Effect {
        Effect {
            log_time: self.log_time - other.log_time,
            log_draw: self.log_draw - other.log_draw,
        }
    }
}

/// What tuning took off a run's usage, which is negative where it added to it. Time is in seconds and
/// energy in joules, in that order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Saving {
    pub amount: [f64; 2],
    pub variance: [f64; 2],
}

impl Saving {
    /// For one that this run has not measured: no gain is claimed, and the interval holds it.
    pub fn in_doubt(self) -> Saving {
        let variance = [0, 1].map(|part| self.variance[part] + self.amount[part].powi(2));
        Saving { amount: self.amount.map(|amount| amount.min(0.0)), variance }
    }

    pub fn usage(self) -> Usage {
        Usage { time: Seconds(self.amount[0]), energy: Some(Joules(self.amount[1])) }
    }
}
