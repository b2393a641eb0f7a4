//! leanburn's own policy: Bayesian optimisation of cost = epochs * cost of an epoch, with a
//! posterior over all sizes for each factor. `docs/method.md` explains it.

pub mod axis;
mod change;
pub mod choose;
pub mod epoch_cost;
mod epochs;
mod forecast;
mod mixture;
pub mod model;
pub mod stopping;
