//! The lines between a client and the helper: one JSON object, then one in answer.

use serde::{Deserialize, Serialize};

use crate::device::nvidia::card::Milliwatts;

pub const VARIABLE: &str = "LEANBURN_HELPER";
pub const DEFAULT_SOCKET: &str = "/run/leanburn-helper/socket";
/// Of a request, with the line feed.
pub const LONGEST_LINE: usize = 256;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    /// Asks between which limits this GPU may be set. It takes no lease.
    Range {
        gpu: String,
    },
    /// Takes or keeps a lease. With no limit, the one found returns.
    Set {
        gpu: String,
        limit_mw: Option<Milliwatts>,
    },
    Energy {},
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Answer {
    Range {
        lowest_mw: Milliwatts,
    },
    Done,
    /// The CPU packages' total at the latest tick.
    Energy {
        tick: u64,
        age_s: f64,
        energy_j: f64,
        top_power_w: Option<f64>,
    },
    /// Another connection or another job has the GPU.
    Taken,
    /// The driver may answer again.
    Away {
        cause: String,
    },
    Refused {
        cause: String,
    },
}

/// The line's request, if it is one. Nothing of the line is repeated, so it cannot reach the log.
pub fn parse(line: &[u8]) -> Option<Request> {
    let is_object = line.len() <= LONGEST_LINE && line.starts_with(b"{");
    is_object.then(|| serde_json::from_slice(line).ok())?
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}
