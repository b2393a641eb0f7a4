//! Every constant of the batch-size policies. Those of the default policy were chosen on generated
//! tasks, never on a recorded trace. "Log" is the natural logarithm, and "sd" a standard deviation.

use crate::types::units::Seconds;

// Rules for every policy.

/// A size that has never reached the target may miss it this often in a recurrence: once is luck.
pub const FAILURES_PER_SIZE: usize = 2;
/// A recurrence ends in an error after this many misses, which bounds the cost of a wrong target.
pub const FAILURES_IN_ALL: usize = 12;
/// After this many early stops in a recurrence the past is no guide, and runs go to their end.
pub const MOST_STOPS: usize = 6;
/// It ends sooner, after this many that levelled off. One alone may be a size that does not converge.
pub const PLATEAUS: usize = 3;
/// A run has levelled off if its shortfall is this many times its gain and its noise in its last third.
pub const PLATEAU_MARGIN: f64 = 3.0;
/// An epoch with this many times more samples than the last run's, or fewer, is of another task.
pub const OTHER_TASK_SHARE: f64 = 3.0;
/// A run at the best size whose epoch costs this many times the usual one is not held against earlier ones.
pub const OTHER_TASK_COST: f64 = 2.0;
/// What stands for the maximum of epochs in a job by steps that has no bound.
pub const UNBOUNDED_EPOCHS: usize = 100_000;
/// What a probe takes, until one has been measured.
pub const USUAL_PROBE: Seconds = Seconds(2.0);

// The recurrences for which a size is left out after a setback. Each further one doubles them.

/// It has never fitted in memory. The GPU may still have been crowded, or the model may shrink.
pub const REST_IF_TOO_LARGE: u64 = 32;
/// It has never given a model, and it failed where another size did not, or outlasted the usual run.
pub const REST_IF_AT_FAULT: u64 = 16;
/// There is reason to doubt that the size was the cause.
pub const REST_IF_IN_DOUBT: u64 = 4;
/// A run that is ended from outside after this many times the last model's time has outlasted it.
pub const OVERRUN: f64 = 1.1;

// A fixed schedule. Losses of quality are against the starting size.

/// The reference is the mean of up to this many of the starting size's latest models.
pub const REFERENCE_COUNT: usize = 4;
/// It is checked after this many models at other sizes: while it rests on one model, and later.
pub const CHECK_AFTER: (usize, usize) = (10, 20);
/// It is checked at once if a model differs from the earlier ones of its size by this many sd of a run.
pub const MOVE_SDS: f64 = 2.8;
/// The sd of the final metric from run to run, over the tolerance, until runs show it. It counts as one run.
pub const PRIOR_SPREAD: f64 = 0.3;
/// A size is judged by this many of its latest models, among this many of the job's.
pub const MODELS_PER_SIZE: usize = 6;
pub const MODELS_REMEMBERED: usize = 60;
/// A size that needs this many more log epochs than the starting size is taken to lose the whole tolerance.
pub const LOG_EPOCHS_OF_TOLERANCE: f64 = 0.7;
/// It may need more, if the starting size has come within this share of the tolerance that much sooner.
pub const SETTLED_SHARE: f64 = 0.5;
/// A model that loses more than this share of the tolerance may be kept only because the reference was unlucky.
pub const EDGE: f64 = 0.8;
/// What such a model counts as, in runs, when any trial but the job's first is weighed.
pub const PRICE_OF_THE_EDGE: f64 = 6.0;
/// The probability of ending past that edge that a size in use may have.
pub const RISK: f64 = 0.06;
/// A size whose mean loss is this share of the tolerance will keep to that risk.
pub const SAFE_LOSS: f64 = 0.35;
/// A size has to save this share of a model's cost, to be worth any loss.
pub const LEAST_SAVING: f64 = 0.03;
/// A trial with this share of the earlier models' samples has ended, since sizes round their steps differently.
pub const WHOLE_SCHEDULE: f64 = 0.995;
/// A trial that is behind makes up this share of what the starting size still has to gain.
pub const CATCH_UP: f64 = 0.4;
/// The relative sd of what it makes up.
pub const CATCH_UP_SD: f64 = 0.6;

// Zeus's policy, as published.

pub const PRUNING_ROUNDS: usize = 2;
/// An arm remembers this many runs, so that it follows drift.
pub const ARM_MEMORY: usize = 10;

// The prior of an epoch's log cost: log(1 + half / size + size / crowded) plus a random walk over the log size.

/// `half` over the starting size, with its prior probability. Per-step overhead is half the cost there.
pub const HALF_OVERHEAD: [(f64, f64); 6] =
    [(0.02, 0.15), (0.08, 0.27), (0.3, 0.25), (1.0, 0.15), (4.0, 0.1), (16.0, 0.08)];
/// The probability that a sample's cost rises again, and the values of `half` and `crowded` for that, each as likely.
pub const CROWDED_CHANCE: f64 = 0.3;
pub const COST_SHAPES: [(f64, f64); 4] = [(0.05, 1.0), (0.3, 2.0), (0.3, 12.0), (4.0, 6.0)];
/// The sd of the level, which is all but unknown until one size is measured.
pub const COST_LEVEL_SD: f64 = 3.0;
/// The relative sd of the overhead term, for values of `half` between those above.
pub const COST_SHAPE_SD: f64 = 0.2;
/// The sd of the walk over one unit of log size, since kernels suit some shapes better.
pub const COST_WALK_SD: f64 = 0.05;
/// The sd of a log cost that is measured by epochs, and by a probe of a second.
pub const EPOCH_NOISE_SD: f64 = 0.015;
pub const PROBE_NOISE_SD: f64 = 0.04;
/// The same by a larger size's windows with micro-batches.
pub const WINDOW_COST_SD: f64 = 0.12;
/// An epoch's log cost less a probe's, until both are known of a size. Probes run at the limit found.
pub const USUAL_PROBE_BIAS: f64 = -0.05;
/// When one size's log cost moves by d, each other's moves by d with an sd of this times |d|.
pub const DRIFT_SD_PER_MOVE: f64 = 0.3;

// The prior of the log epochs: log(1 + (size / large)^STEEPNESS + (small / size)^2), plus a random
// walk over the log size and a term of each size's own.

/// `large` over the starting size, with its prior probability. It is the critical batch size.
pub const LARGE_KNEES: [(f64, f64); 9] = [
    (0.25, 0.04),
    (0.7, 0.09),
    (2.0, 0.14),
    (5.0, 0.15),
    (12.0, 0.14),
    (30.0, 0.12),
    (80.0, 0.1),
    (240.0, 0.08),
    (1e6, 0.14),
];
/// A run at the critical size takes about this many steps more than the fewest, with this sd of the log.
pub const CRITICAL_STEPS: f64 = 2000.0;
pub const CRITICAL_STEPS_SD: f64 = 1.2;
/// A floor under the likelihood of that, since some tasks need far fewer steps.
pub const CRITICAL_STEPS_FLOOR: f64 = 0.01;
/// The same for `small`, below which noisy gradients slow a run down.
pub const SMALL_KNEES: [(f64, f64); 4] = [(0.0, 0.55), (0.12, 0.22), (0.4, 0.16), (1.3, 0.07)];
/// The sd of the walk, that of a size's own term, and the prior probability: smooth, or with jumps.
pub const ROUGHNESS: [(f64, f64, f64); 2] = [(0.07, 0.09, 0.75), (0.25, 0.17, 0.25)];
/// Past the critical size epochs grow about in proportion to the size, or a little faster.
pub const STEEPNESS: f64 = 1.2;
/// The relative sd of a rise, for shapes between those above.
pub const STEEPNESS_SD: f64 = 0.25;
/// The prior level is the maximum of epochs over this, since people allow more than they need.
pub const EPOCHS_ALLOWED_PER_NEEDED: f64 = 6.0;
pub const EPOCHS_LEVEL_SD: f64 = 1.2;
/// The sd of log epochs from run to run until runs show it, and its weight in degrees of freedom.
pub const USUAL_RUN_SD: f64 = 0.1;
pub const USUAL_RUN_SD_WEIGHT: f64 = 2.0;
/// A run may stall by chance: the probability of that, and the log epochs that it adds.
pub const STALL_CHANCE: f64 = 0.08;
pub const STALL_LOG_EPOCHS: f64 = 0.45;
/// What a stall adds to a run that has reached the target all the same.
pub const LONE_STALL_LOG_EPOCHS: f64 = 1.0;
/// The probability that a size never converges, whatever the curve says.
pub const CLIFF_CHANCE: f64 = 0.1;
/// The probability that a long censored run was a stall, and no sign of a cliff.
pub const CENSORED_BY_LUCK: f64 = 0.15;
/// The evidence of a cliff decays by 1/e over this many runs, so that the size is tried again.
pub const CLIFF_MEMORY: f64 = 200.0;
/// The variance that a run's log epochs gain with each later run, since the data may be changing.
pub const AGEING_VARIANCE: f64 = 5e-5;
/// A size is judged by this many of its latest runs, and a job by this many. They bound the time.
pub const RUNS_PER_SIZE: usize = 16;
pub const RUNS_REMEMBERED: usize = 400;
/// Components of a mixture, and pairs of them, with less weight than this are dropped for speed.
pub const NEGLIGIBLE_WEIGHT: f64 = 0.002;
pub const NEGLIGIBLE_PAIR_WEIGHT: f64 = 2e-4;

// Detecting a change of the job.

/// This many runs in a row at one size must be outliers on the same side. Two may be stalls.
pub const OUTLIERS_IN_A_ROW: usize = 3;
/// They are compared with up to this many runs before them.
pub const REFERENCE_RUNS: usize = 12;
/// An outlier's log epochs are off by at least this much, and by at least this many sd.
pub const LEAST_CHANGE: f64 = 0.25;
pub const OUTLIER_SDS: f64 = 2.5;

// Choosing.

/// The runs in which a trial may pay off: this share of those so far, within these bounds. A job
/// that has recurred often is likely to go on.
pub const HORIZON_PER_RUN: f64 = 0.5;
pub const HORIZON_RANGE: (f64, f64) = (18.0, 100.0);
/// A size whose trial has failed is left alone for this many models, doubled each time.
pub const REST_AFTER_A_FAILURE: u64 = 20;
/// A trial has to promise this share of a run, since it is profiled and its forecast may be wrong.
pub const LEAST_NET_GAIN: f64 = 0.05;
/// The share of its expected gain that counts for a size which has been tried before.
pub const TRUST_IN_A_RETRY: f64 = 0.5;
/// Nothing can stop the first run early, so it leaves the starting size only to save this share.
pub const LEAST_FIRST_SAVING: f64 = 0.1;
/// The share of the sd of a size's cost that a probe saves, by steering a trial.
pub const PROBE_SAVES: f64 = 0.5;
/// The distance in log size to keep from a size that missed: nearly a doubling.
pub const STRIDE_AFTER_A_MISS: f64 = 0.65;
/// A losing trial is stopped, so it wastes at most about this share of a run, and its last epoch.
pub const WASTE_OF_A_STOP: f64 = 0.8;
/// The same on a fixed schedule, where the first epochs show what the rest will cost.
pub const WASTE_OF_A_DEAR_SIZE: f64 = 0.2;
/// The share of losing trials that are stopped.
pub const STOPPED_SHARE: f64 = 0.3;

// Stopping early.

/// A run's learning curve is compared with those of this many that reached the target.
pub const CURVES_COMPARED: usize = 3;
/// A curve's wiggle is taken from this many reports on each side. Metrics within this many sd of it are alike.
pub const WIGGLE_SPAN: usize = 6;
pub const WIGGLE_SDS: f64 = 1.0;
/// A run's first epochs may be its dearest. Later ones are taken to cost the first share of them, and all of it once
/// the run has spent the second share of a run at the best size.
pub const DEAR_START: (f64, f64) = (0.4, 0.2);
/// The sd of the forecast of log epochs at the end of a run, and what is added at its start.
pub const FORECAST_SD_AT_END: f64 = 0.12;
pub const FORECAST_SD_AT_START: f64 = 0.2;
/// A heavy tail on the prediction of a run's log epochs: its weight and its sd.
pub const TAIL_WEIGHT: f64 = 0.06;
pub const TAIL_SD: f64 = 0.8;
/// The weight that is added for a run which never reaches the target, whatever the earlier runs say.
pub const NEVER_CHANCE: f64 = 0.05;
/// A wide floor under the forecast's likelihood, since a learning curve can mislead: its height and its sd.
pub const LIKELIHOOD_FLOOR: f64 = 0.03;
pub const MISLEADING_SD: f64 = 1.0;
/// Finishing a run is worth this many fresh ones, for what it teaches.
pub const WORTH_OF_FINISHING: f64 = 1.15;
/// One lucky run proves little, so a trial in progress counts on this share of the horizon.
pub const TRUST_IN_ONE_RUN: f64 = 0.25;
/// The prediction is held in bins of epochs that grow by this factor, which bounds their number.
pub const BIN_GROWTH: f64 = 1.06;
