//! Every constant of the experiment. They were chosen on `cargo bench --bench power_search`.
//! Times and draws are in natural logs of their ratio to those at the limit found.

use crate::types::units::{Seconds, Watts};

/// The spacing of the limits that are tried. Finer ones would differ by less than the noise.
pub const LIMIT_STEP: Watts = Watts(25.0);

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

// Pauses: evaluations, checkpoints and suspensions.

/// An idle card draws about this share of its limit, and one at full load this one.
pub const IDLE_SHARE: f64 = 0.15;
pub const FULL_LOAD_SHARE: f64 = 0.85;
/// A span whose draw is under its windows' by less than this share has no idle time.
pub const LEAST_IDLE_DEFICIT: f64 = 0.04;
/// The relative sd of the idle time that is inferred, and of the limit's effect on an evaluation.
pub const PAUSE_MODEL_SD: f64 = 0.2;

// Noise.

/// While the noise is high, steps outside blocks are cut into windows too, up to this many in all.
pub const SURVEY_WINDOWS: usize = 256;

// The design.

/// The lengths that a visit may have, in windows.
pub const VISIT_WINDOWS: [usize; 10] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32];
/// A block takes at most this share of the steps so far, so that there are enough of them.
pub const LONGEST_BLOCK_SHARE: f64 = 0.2;
/// Control blocks are frequent enough to give the saving this sd.
pub const WANTED_SD: f64 = 0.021;
/// They are at most this share of the steps so far apart, and at most this long.
pub const LONGEST_GAP_SHARE: f64 = 0.25;
pub const LONGEST_GAP: Seconds = Seconds(900.0);
/// Where visits are long, that time gives way, so that they fade to this share of the steps.
pub const LEAST_CONTROL_SHARE: f64 = 0.005;
/// They are closer if a change of the job could waste over this share of the cost so far, unseen.
pub const UNSEEN_LOSS: f64 = 0.025;
/// The limit found stays unless another gains this share of the cost, and this many sd.
pub const LEAST_GAIN: f64 = 0.003;
pub const CAUTION_SDS: f64 = 0.5;
/// A new limit is at most this far, in logs, below the lowest one tried or the draw.
pub const LONGEST_STRIDE: f64 = 0.3;
/// Exploring is valued by what this many more blocks would teach.
pub const LOOKAHEAD_BLOCKS: f64 = 3.0;
/// It ends when that is worth less than this share of the cost.
pub const LEAST_IMPROVEMENT: f64 = 0.0005;
/// What waiting for the device at its edges is taken to add to a window's cost.
pub const WAITING_COST: f64 = 0.005;
/// Limits worse than the one found may cost this share of the run, and this share of the gains.
pub const LOSS_BUDGET: (f64, f64) = (0.004, 0.1);
/// Exploring takes about this many windows each time that the run grows e-fold.
pub const EXPLORING_WINDOWS: f64 = 500.0;

// The bound on the slowdown.

/// The account keeps this many sd of margin, so the bound holds with a probability of 95%.
pub const BOUND_SDS: f64 = 1.645;
/// A change of the job that is not seen yet may pass the bound by at most this.
pub const UNSEEN_SLOWDOWN: f64 = 0.005;

// Changes of the job, found by a CUSUM of the control blocks' standardised residuals.

/// Each residual counts up to the first figure, less the second. So one outlier is never enough.
pub const CUSUM_CLIP: f64 = 5.0;
pub const CUSUM_DRIFT: f64 = 2.0;
pub const CUSUM_THRESHOLD: f64 = 4.0;
/// The sd of changes that do not matter, such as the card's warming up.
pub const HARMLESS_SD: f64 = 0.025;
