//! A run as it stands at the end of an epoch.

pub struct Progress<'a> {
    pub epochs: usize,
    /// The metric after each epoch that reported one, as (epoch, metric).
    pub curve: &'a [(usize, f64)],
    /// The cost of the epochs so far and that of one more epoch, where they are known.
    pub costs: Option<(f64, f64)>,
}
