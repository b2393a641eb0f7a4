//! The constants of the experiment's model and design. They were chosen on the benchmarks `power_search` and `settings_search`.
//! Times and draws are in natural logs of their ratio to those in the user's own configuration.

use super::space::Point;
use crate::types::units::Seconds;

/// A figure for a change of the limit alone, and one for a change of values. Values have far larger effects.
pub struct ByKind {
    pub limit: f64,
    pub values: f64,
}

impl ByKind {
    pub fn between(&self, a: Point, b: Point) -> f64 {
        if a.levels == b.levels { self.limit } else { self.values }
    }
}

// The prior of the log draw. The card holds its mean draw a little under the limit.

pub const HEADROOM: f64 = 0.97;
/// The share of the log gap between draw and limit that the draw falls by, with its sd.
pub const DRAW_SLOPE: (f64, f64) = (0.95, 0.2);
/// A limit above the mean draw may still clip bursts: the sd of that, per log of the limit.
pub const BURST_SD: f64 = 0.12;

// The prior of the log time, at a fall z of the log draw: slope * z + curvature * z^2. It is flat
// while the voltage falls with the clock, and steep once it cannot.

pub const TIME_SLOPE: (f64, f64) = (0.2, 0.2);
pub const TIME_CURVATURE: f64 = 0.45;
/// The sd of the random second derivative, and that of kinks per z.
pub const BEND_SD: f64 = 0.8;
pub const KINK_SD: f64 = 0.12;

/// The correlation between a limit's effects at two sets of values.
pub const LIMITS_ALIKE: f64 = 0.8;

// The prior of the log time at the values of a declared setting.

/// Along its order, the sd of a steady slope and that of Brownian motion: caches, kernels and cliffs.
pub const ORDER_SLOPE_SD: f64 = 0.08;
pub const ORDER_KINK_SD: f64 = 0.13;
/// The relative sd of what the loop expects, and the sd between two values that have no order.
pub const GUESS_SD: f64 = 0.9;
pub const APART_SD: f64 = 0.22;
/// Two settings' joint effect has this times the product of their variances.
pub const INTERACTION: f64 = 1.0;
/// The log draw has this share of the log time's sd.
pub const DRAW_SPREAD: f64 = 0.5;
/// With this chance, a new configuration is off its prior by this further sd, as at a cliff.
pub const SURPRISE: (f64, f64) = (0.2, 0.3);
/// A value that is dear to start was listed for a reason, and is expected to have this log time.
pub const DEAR_LOG_TIME: f64 = -0.15;
/// Once started, it is expected to take this share of its price again for each new set of other values.
pub const RESTART_SHARE: f64 = 0.2;
/// The mean room in memory beyond what is known to fit, and the sd of a loop's figure, both in doublings.
pub const USUAL_ROOM: f64 = 4.0;
pub const LOAD_SD: f64 = 0.5;

// The power of a step's work that its time follows.

/// Its prior, and its sd from one set of values to another.
pub const EXPONENT: (f64, f64) = (0.8, 0.35);
pub const EXPONENT_SPREAD: f64 = 0.15;
/// The log times of two steps of the same work differ by an sd of at least this.
pub const LEAST_SCATTER: f64 = 0.03;

// Pauses: evaluations, checkpoints and suspensions.

/// An idle card draws about this share of its limit, and one at full load this one.
pub const IDLE_SHARE: f64 = 0.15;
pub const FULL_LOAD_SHARE: f64 = 0.85;
/// A span whose draw is under its windows' by less than this share has no idle time.
pub const LEAST_IDLE_DEFICIT: f64 = 0.04;
/// The relative sd of the idle time that is inferred, and of the limit's effect on an evaluation.
pub const PAUSE_MODEL_SD: f64 = 0.2;
/// Up to this share of the steps' time may be pauses or slow steps, with no telling which.
pub const UNSEEN_PAUSES: f64 = 0.05;
/// The sd of a start's price, as a share of how far it is from what was expected. It may have been a pause.
pub const PRICE_SD: f64 = 0.6;

// Noise.

/// A job may still be speeding up in this many of its first steps, which adds this sd to a visit there.
pub const EARLY: (usize, f64) = (8, 0.06);

/// Steps at other values than the user's are timed after each further share of the run.
pub const SURVEY_SHARE: f64 = 0.08;

// The design.

/// A maximum of epochs or steps is believed up to this many times the steps so far.
pub const BELIEVED: ByKind = ByKind { limit: 4.0, values: 12.0 };
/// The lengths that a visit may have, in windows.
pub const VISIT_WINDOWS: [usize; 10] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32];
/// A block takes at most this share of the steps so far, so that there are enough of them.
pub const LONGEST_BLOCK_SHARE: f64 = 0.2;
/// Control blocks are frequent enough to give the saving this sd.
pub const WANTED_SD: f64 = 0.021;
/// The user's own configuration gets at most this share of the steps for that, since early visits are short and noisy.
pub const MOST_CONTROL_SHARE: f64 = 0.25;
/// They are at most this share of the steps so far apart, and at most this long.
pub const LONGEST_GAP_SHARE: f64 = 0.4;
pub const LONGEST_GAP: Seconds = Seconds(900.0);
/// Where visits are long, that time gives way, so that they fade to this share of the steps.
pub const LEAST_CONTROL_SHARE: f64 = 0.005;
/// They are closer if a change of the job could waste over this share of the cost so far, unseen.
pub const UNSEEN_LOSS: f64 = 0.025;
/// Where a gain from the declared settings is plain, they give up at most this share of the untuned cost.
pub const CONTROL_COST: f64 = 0.01;
/// A control block is due once this much of the log time that is gained has had none, beyond the noise.
pub const MOST_UNCONFIRMED: f64 = 0.15;
/// A gain is plain by as much as it passes this many sd.
pub const PLAIN_SDS: f64 = 2.5;
/// A setting stays at the user's value unless another gains this share of the cost, and this many sd.
pub const LEAST_GAIN: ByKind = ByKind { limit: 0.001, values: 0.005 };
pub const CAUTION_SDS: f64 = 0.25;
/// A new limit is at most this far, in logs, below the lowest one tried or the draw.
/// A new value is at most this many places from one that has been tried.
pub const LONGEST_STRIDE: ByKind = ByKind { limit: 0.3, values: 2.01 };
/// A visit follows the last one with no other beside it, if what is in doubt has this many times the noise's sd.
pub const CHAIN_SDS: f64 = 2.0;
/// Other values are compared again, in case the job has changed, only if they cost less than this.
pub const RIVALS_COST: f64 = 1.1;
/// Exploring is valued by what this many more blocks would teach.
pub const LOOKAHEAD_BLOCKS: f64 = 6.0;
/// It ends when that is worth less than this share of the cost.
pub const LEAST_IMPROVEMENT: ByKind = ByKind { limit: 0.0005, values: 0.002 };
/// What waiting for the device at its edges is taken to add to a window's cost.
pub const WAITING_COST: f64 = 0.005;
/// Configurations worse than the user's own may cost this share of the run.
pub const LOSS_BUDGET: ByKind = ByKind { limit: 0.004, values: 0.017 };
/// A trial is taken to risk a cost this many sd above its mean.
pub const RISK_SDS: ByKind = ByKind { limit: 1.0, values: 0.7 };
/// It is also taken to risk this share of its start's price, since it may well gain. A job that
/// has recurred risks less, since its next runs would gain too.
pub const PRICE_AT_RISK: f64 = 0.6;
/// A trial's value is weighed by this power of the share of that budget which it would leave.
pub const STAKE_POWER: ByKind = ByKind { limit: 0.0, values: 2.0 };
/// The share of the gains that may be lost again.
pub const GAINS_AT_RISK: ByKind = ByKind { limit: 0.1, values: 0.6 };

// Changes of the job.

/// What other runs have found is forgotten if a run's first control block is this many sd from it.
pub const REFUTING_SDS: f64 = 3.0;
/// The sd of changes that do not matter, such as the card's warming up.
pub const HARMLESS_SD: f64 = 0.025;
/// The sd of such a change in the effect of the declared settings, as a share of that effect.
pub const DRIFT_SHARE: f64 = 0.05;
/// A control block is due if the log pace has moved by this much, beyond this many of its usual jumps.
pub const LEAST_SHIFT: f64 = 0.1;
pub const SHIFT_JUMPS: f64 = 2.5;
