//! A run as it stands at the end of an epoch.

use crate::types::record::RunRecord;

pub struct Progress<'a> {
    pub run: &'a RunRecord,
    /// The cost of the epochs so far and that of one more epoch, where they are known.
    pub costs: Option<(f64, f64)>,
}

/// The same, in the epochs of a policy's [`Unit`](super::unit::Unit).
pub struct Standing {
    pub epochs: f64,
    /// The metric after each report, as (epochs, metric).
    pub curve: Vec<(f64, f64)>,
    /// What a further epoch is likely to cost, if the run is given the benefit of the doubt.
    pub epoch_cost: f64,
}
