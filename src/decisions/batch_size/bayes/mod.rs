//! leanburn's own policy: Bayesian optimisation of cost = epochs * cost of an epoch, with a
//! posterior over all sizes for each factor, and on a fixed schedule for the loss. `docs/method.md` explains it.

pub mod axis;
mod change;
pub mod choose;
pub mod epoch_cost;
mod epochs;
pub mod forecast;
pub mod loss;
mod mixture;
pub mod model;
pub mod stopping;
