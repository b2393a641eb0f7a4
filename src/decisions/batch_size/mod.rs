//! Which batch size the next run takes. A policy is a function of the job, its history and a seed,
//! so it holds no state to lose.

mod bayes;
mod candidates;
mod choose;
mod constants;
pub mod hindsight;
mod lagging;
mod pace;
mod plan;
mod plateau;
mod precedent;
mod progress;
mod schedule;
mod setbacks;
mod trial;
mod unit;
mod zeus;

pub use candidates::Context;
pub use choose::{best_size, next_trial, plan};
pub use plan::{Plan, StopRule};
pub use progress::Progress;
pub use schedule::reference_metric;
