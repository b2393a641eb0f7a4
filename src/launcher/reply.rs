//! The lines that the launcher sends to a script. `docs/protocol.md` describes them.

use std::collections::BTreeMap;

use serde::Serialize;

/// A reply with what any of them may carry.
#[derive(Serialize)]
pub struct Line<'a> {
    #[serde(flatten)]
    pub reply: &'a Reply,
    /// That of the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    /// For the Python package: the model is not to be kept, so the script is to get ready to be ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub leave: bool,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Reply {
    Done {},
    Run(Box<RunSettings>),
    NoRun {
        run: (),
        refusal: Option<String>,
    },
    Goal {
        goal: Option<Goal>,
    },
    Epoch {
        /// Null once the run is over.
        epoch: Option<usize>,
        outcome: Option<&'static str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        keep_model: Option<bool>,
    },
    Reported {
        keep_model: bool,
    },
    Edge {
        next_edge: Option<usize>,
        /// A probe has none.
        #[serde(flatten)]
        values: Option<InForce>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        given_up: bool,
    },
    Values(InForce),
    Usage {
        time_s: f64,
        energy_j: Option<f64>,
        power_limit_w: Option<f64>,
    },
    Limit {
        limit_w: Option<f64>,
    },
    Error {
        error: String,
    },
}

impl Reply {
    pub const DONE: Reply = Reply::Done {};

    /// For a process that is not told whether to keep the model. `None` ends its run.
    pub const fn epoch(epoch: Option<usize>) -> Reply {
        Reply::Epoch { epoch, outcome: None, keep_model: None }
    }
}

/// The next steps' value of each setting that may still change, by its index and by its text.
#[derive(Clone, Serialize)]
pub struct InForce {
    pub micro_batch_size: Option<usize>,
    pub settings: BTreeMap<String, usize>,
    pub labels: BTreeMap<String, String>,
}

/// What a script is told of its run.
#[derive(Clone, Serialize)]
pub struct RunSettings {
    pub protocol: u64,
    pub run: u64,
    pub batch_size: Option<usize>,
    pub start_batch_size: Option<usize>,
    pub micro_batch_size: Option<usize>,
    pub learning_rate_factor: f64,
    pub steps_factor: f64,
    pub metric: Option<String>,
    pub seed: u64,
    pub max_epochs: usize,
    pub has_default_epochs: bool,
    pub max_steps: Option<usize>,
    pub epochs_done: usize,
    pub steps_done: usize,
    pub goal: Option<Goal>,
    /// Where the script counts its steps.
    pub tally: Option<[String; 2]>,
    /// For the Python package, which times fetches and compares sizes as a loop in Rust does.
    pub brief_step_s: f64,
    pub fetch_stride: usize,
    pub rechecked_share: f64,
}

/// Enough for a script that has lost the launcher to stop at its target, and to drop a worse model.
/// The two figures are of the metric times `sign`, so that higher is better.
#[derive(Clone, Serialize)]
pub struct Goal {
    pub sign: f64,
    pub target: Option<f64>,
    pub least: Option<f64>,
}
