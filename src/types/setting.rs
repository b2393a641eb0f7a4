//! What may change within a run without changing the model, and what a run has found of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::units::{Seconds, Watts};

pub const POWER_LIMIT: &str = "power_limit";
pub const MICRO_BATCH_SIZE: &str = "micro_batch_size";
pub const CHECKPOINTING: &str = "checkpointing";
pub const PADDING: &str = "padding";
pub const LAYOUT: &str = "layout";
pub const ATTENTION: &str = "attention";
pub const COMPILE: &str = "compile";
/// A run has at most this many settings besides the limit, each with at most this many values.
pub const MOST_SETTINGS: usize = 8;
pub const MOST_VALUES: usize = 32;

/// For each declared setting, the index of a value. 0 is the user's own.
pub type Levels = [u8; MOST_SETTINGS];

/// A setting, as a loop declares it.
#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    /// What it is stored and shown as.
    pub name: String,
    /// The user's own comes first.
    pub values: Vec<Candidate>,
    /// The steps after each change that may be slower than the rest.
    pub settling_steps: usize,
}

/// One value of a setting, with what is expected of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Candidate {
    /// What it is stored and shown as.
    pub label: String,
    /// Its place in the setting's order, if it has one. A distance of 1 is like a doubling of a size.
    pub place: Option<f64>,
    /// The expected log of a step's time at it, over that at the user's value.
    pub log_time: f64,
    /// The seconds that its first use is expected to add, as for compiling.
    pub start_s: f64,
    /// Roughly how many times it doubles a step's memory, against the user's value. Its order has to be right.
    pub memory: Option<f64>,
}

impl Candidate {
    pub(crate) fn start_time(&self) -> Seconds {
        Seconds(self.start_s)
    }
}

/// The labels of settings' values, by the settings' names.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")]
pub struct Values(Arc<BTreeMap<String, String>>);

impl Values {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, label)| (name.as_str(), label.as_str()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives the setting `label`, or with `None` takes it out.
    pub fn with(mut self, name: &str, label: Option<impl ToString>) -> Values {
        let labels = Arc::make_mut(&mut self.0);
        match label {
            Some(label) => labels.insert(name.to_owned(), label.to_string()),
            None => labels.remove(name),
        };
        self
    }

    /// These values, with those of `other` added.
    pub fn and(self, other: &Values) -> Values {
        other.iter().fold(self, |all, (name, label)| all.with(name, Some(label)))
    }

    /// The micro-batch size, which has a column of its own, and the policies read it.
    pub fn micro_batch_size(&self) -> Option<usize> {
        self.get(MICRO_BATCH_SIZE)?.parse().ok()
    }
}

impl From<BTreeMap<String, String>> for Values {
    fn from(labels: BTreeMap<String, String>) -> Values {
        Values(Arc::new(labels))
    }
}

impl From<Values> for BTreeMap<String, String> {
    fn from(values: Values) -> Self {
        Arc::unwrap_or_clone(values.0)
    }
}

/// A value for each setting.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Configuration {
    /// The power limit of each device. `None` where there is none, or it is unknown.
    pub limit: Option<Watts>,
    pub values: Values,
}

/// Why a loop cannot take steps in the configuration that is in force.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// Memory has run out, or would. It rules out every configuration that takes more, too.
    Memory,
    /// The setting with this index has to stay at the user's value, for this cause.
    Setting(usize, String),
    /// The setting with this index cannot take the value at this level, in this run or the next ones.
    Value(usize, usize),
}

/// What a run has found of its settings. Later runs and the report read it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choices {
    pub settings: Vec<Choice>,
    /// The configurations that did not fit in memory.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub too_large: Vec<Values>,
    /// The share of the run that is taken to be other work than steps, if there was a limit to choose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_work: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub name: String,
    pub own: String,
    pub chosen: String,
    pub why: Why,
    /// The values that have been tried, in the setting's order.
    pub values: Vec<Tried>,
    /// The time of a step with the chosen value and no other change, over an untuned step's, if it is surely less.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_alone: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tried {
    pub value: String,
    /// The cost of a step with it and the other settings' chosen values, over that of an untuned step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// The seconds that its first use added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_s: Option<f64>,
    /// Whether a training has failed in its first steps at this value.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_failed: bool,
}

/// Why a setting has its chosen value. All but the first are reasons for keeping the user's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Why {
    Cheapest,
    /// No other value that was tried is cheaper by more than the noise.
    NoGain,
    /// No other value was worth trying in the steps that the run had.
    TooShort,
    TooDearToStart,
    OutOfMemory,
    /// A training has failed at each other value.
    Failed,
    /// A cheaper value would pass the bound on the slowdown.
    TooSlow,
    /// The user has asked for it to stay, or it has no other value.
    Asked,
    NoControl,
    /// The loop has ruled it out, for this cause.
    RuledOut(String),
}
