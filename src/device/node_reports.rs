//! What the other nodes of a run tell of their devices.

use serde::{Deserialize, Serialize};

/// What another node says of itself at the start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub devices: usize,
    pub ranks: usize,
    pub found_limit_w: Option<f64>,
    pub top_power_w: Option<f64>,
    /// `None` if it may set none.
    pub lowest_limit_w: Option<f64>,
    /// `None` if it has no meter.
    pub meter_lag_s: Option<f64>,
}

/// What has happened since the last edge. Each field adds up over the nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeUsage {
    pub energy_j: f64,
    /// What the meters have since learnt of the span before.
    pub correction_j: f64,
    /// How long other processes have used the devices.
    pub shared_s: f64,
    /// These count nodes.
    pub unmetered: f64,
    pub throttled: f64,
    pub shared: f64,
    pub not_set: f64,
}
