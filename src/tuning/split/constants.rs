//! Every constant of the experiment. They were chosen on `cargo bench --bench split_search`.

// The prior of the log time, at x doublings from the user's size.

/// Each part has an overhead, which gives this mean and sd times 2^(-x/2) - 1.
pub const OVERHEAD: (f64, f64) = (0.4, 0.7);
/// The sd of a steady slope, and that of Brownian motion for each doubling: caches and kernels.
pub const SLOPE_SD: f64 = 0.1;
pub const KINK_SD: f64 = 0.09;
/// The log draw is Brownian motion with this sd for each doubling.
pub const DRAW_SD: f64 = 0.15;

/// A new shape may compile or autotune, so no window holds this many of its first steps.
pub const FIRST_STEPS: usize = 2;
/// No more new shapes than this are tried.
pub const MOST_SHAPES: usize = 5;
/// A new size is at most this many times the largest that has run, or this fraction of the smallest.
pub const LONGEST_STRIDE: f64 = 4.0;
/// Another size takes the lead if it gains this share of the cost, and this many sd.
pub const LEAST_GAIN: f64 = 0.01;
pub const CAUTION_SDS: f64 = 0.5;
/// Exploring ends when a block's expected improvement is under this share of the cost.
pub const LEAST_IMPROVEMENT: f64 = 0.004;
/// Exploring takes up to this many blocks at first, and this many more each time the run doubles.
pub const EXPLORING_BLOCKS: (f64, f64) = (6.0, 3.0);
/// Until it has gained something, exploring may lose this share of the run, and then this share of the gains.
pub const LOSS_BUDGET: (f64, f64) = (0.005, 0.1);

/// The lengths that a visit may have, in windows. A block takes at most this share of the steps so far.
pub const VISIT_WINDOWS: [usize; 5] = [1, 2, 4, 8, 16];
pub const LONGEST_BLOCK_SHARE: f64 = 0.05;
/// Control blocks give up at most this share of the gain. They are as frequent as that allows, until
/// the log saving has this sd.
pub const CONTROL_SHARE: f64 = 0.03;
pub const WANTED_SD: f64 = 0.02;
/// They are at most this share of the steps so far apart.
pub const LONGEST_GAP_SHARE: f64 = 0.5;
/// The steps at the best size are timed after each further share of the run.
pub const SURVEY_SHARE: f64 = 0.1;
/// The sd of the change in a size's effect between control blocks, at the least.
pub const DRIFT_SD: f64 = 0.015;
