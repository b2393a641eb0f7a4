//! The lines that a script sends to the launcher. `docs/protocol.md` describes them.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};

use serde::Deserialize;

use crate::decisions::activities::Activity;
use crate::device::node_reports::NodeUsage;
use crate::tuner::settings::micro_batch_size::{BATCH_NORM, OTHER_LOSS};
use crate::tuner::settings::{FAILED, own, unread};
use crate::types::framework::{Precision, Trainer};
use crate::types::setting::{Declaration, MICRO_BATCH_SIZE};
use crate::types::text::printable;

pub const VERSION: u64 = 1;
/// With the line feed.
pub const LONGEST_LINE: usize = 4096;
pub const SOCKET_VARIABLE: &str = "LEANBURN_SOCKET";
pub const TOKEN_VARIABLE: &str = "LEANBURN_TOKEN";
/// For the Python package: what it needs to train on if the launcher cannot be reached.
pub const RUN_VARIABLE: &str = "LEANBURN_RUN";

#[derive(Debug, PartialEq, Deserialize)]
pub struct Line {
    /// It is repeated in the answer, so that several threads can share a connection.
    pub id: Option<u64>,
    #[serde(flatten)]
    pub request: Request,
}

/// Unknown fields are passed over, so that a later script can send more.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Request {
    Hello {
        protocol: u64,
        token: String,
        #[serde(default)]
        rank: u16,
        #[serde(default = "one")]
        ranks: u16,
        /// The script knows nothing of leanburn, which has attached itself to one of its trainings.
        #[serde(default)]
        attached: bool,
        /// For such a training: its trainer takes whichever batch size the run has.
        #[serde(default)]
        resizes: bool,
    },
    /// What the script knows of its training.
    Describe(Description),
    /// Says what the pause up to now has held, since it began or since the last such request.
    Activity {
        was: Activity,
        /// The script is about to save.
        #[serde(default)]
        saves: bool,
    },
    Epoch {
        #[serde(default)]
        by_steps: bool,
        /// The loop is a trainer's, which has its own length.
        #[serde(default)]
        unbounded: bool,
        /// In a loop by steps, how many it will take.
        length: Option<u32>,
        /// The script's own bounds. Each holds if the job has none.
        max_epochs: Option<NonZeroU32>,
        max_steps: Option<NonZeroU64>,
    },
    Steps {
        /// Null if the length is unknown.
        #[serde(deserialize_with = "Option::deserialize")]
        steps: Option<u32>,
        #[serde(default)]
        gpus: u16,
        /// The script may declare settings in the first step, once it has seen what that computes.
        #[serde(default)]
        may_declare: bool,
    },
    Edge {
        step: u32,
        /// The total so far in the run.
        #[serde(default)]
        work: u64,
        /// How often the loop has read each of these settings since the last edge.
        #[serde(default)]
        reads: BTreeMap<String, u32>,
    },
    BeginAside {
        step: u32,
    },
    EndAside {
        /// It was tuning's own doing, such as a check, and so counts as spent.
        #[serde(default)]
        overhead: bool,
    },
    Setting(NewSetting),
    /// Declares the micro-batch size, for a script that takes none below its own.
    MicroBatchSize {
        own: NonZeroU32,
        /// The samples of a step in one process.
        batch: NonZeroU32,
    },
    /// The values in force do not fit in memory, or one setting has to stay at the user's value.
    RuleOut {
        obstacle: Obstacle,
        #[serde(default = "micro_batch_size")]
        setting: String,
        /// In the user's terms, with the remedy.
        cause: Option<String>,
        /// The index of the only value that is ruled out.
        value: Option<u8>,
        /// Those done before the step that met it.
        #[serde(default)]
        step: u32,
    },
    StepsEnd {
        step: u32,
        #[serde(default)]
        work: u64,
        /// The padding tokens that the run has computed beside its work.
        padding: Option<u64>,
        exhausted: bool,
        #[serde(default)]
        first_fetch_s: f64,
        #[serde(default)]
        mean_fetch_s: Option<f64>,
    },
    Report {
        /// Null stands for NaN and infinity, which JSON lacks. It may not be left out.
        #[serde(deserialize_with = "Option::deserialize")]
        metric: Option<f64>,
        /// Whether that null is infinity.
        #[serde(default)]
        infinite: bool,
    },
    /// For the Python package: a trainer has trained all that it will, and has given any metric.
    Conclude,
    /// For the Python package: a script that was told to `leave` is ready to be ended.
    Leave,
    Usage,
    /// Asks only whether the launcher still answers.
    Ping,
    /// The script has stopped waiting for the launcher, and trains on by itself.
    Detach,
    /// For the Python package: the script is done with the command that it started, and has not died.
    Bye,
    /// For the Python package, before a request that takes a reading.
    Nodes(NodeUsage),
    /// The same, after it: asks which limit the other nodes are to set.
    NodesLimit {
        /// One of them could not set the last one.
        #[serde(default)]
        not_set: bool,
    },
    Log {
        name: String,
        /// Null if it is not finite.
        value: Option<f64>,
        #[serde(default)]
        step: u32,
    },
    /// Ends the run, and asks for another in the same process.
    NextRun(NextRun),
    Failure {
        #[serde(default)]
        out_of_memory: bool,
        #[serde(default)]
        in_steps: bool,
        /// The error has left the loop, and the script may yet catch it and train on.
        #[serde(default)]
        may_recover: bool,
        /// The user has stopped it, as with Ctrl-C.
        #[serde(default)]
        interrupted: bool,
    },
}

impl Request {
    /// Whether a script can act on its reply's `leave`. These others may come from any thread, or before it trains.
    pub fn may_end_a_trial(&self) -> bool {
        use Request::{Describe, Detach, Failure, Log, Nodes, NodesLimit, Ping, Usage};
        !matches!(
            self,
            Describe(_)
                | Detach
                | Failure { .. }
                | Log { .. }
                | Nodes(_)
                | NodesLimit { .. }
                | Ping
                | Usage
        )
    }
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Description {
    /// Over all ranks and accumulated parts.
    pub batch_size: Option<NonZeroU32>,
    /// The one that the script has given its trainer, if leanburn has set another.
    pub own_batch_size: Option<NonZeroU32>,
    /// Of one batch on one device.
    pub local_batch_size: Option<NonZeroU32>,
    /// Why the trainer can take no other size, with the remedy.
    pub fixed_by: Option<String>,
    /// The trainer goes on from a checkpoint.
    #[serde(default)]
    pub resumed: bool,
    /// The steps that its checkpoint holds.
    pub checkpoint_step: Option<u32>,
    /// Those that this process has taken before it tells of any.
    pub steps_taken: Option<u32>,
    /// What is trained, by classes and sizes.
    pub task: Option<String>,
    pub trainer: Option<Trainer>,
    pub precision: Option<Precision>,
    pub metric: Option<String>,
    /// The trainer's own word on that metric.
    pub lower_is_better: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct NextRun {
    /// If not, there is another run only if this model needs one.
    #[serde(default)]
    pub new_model: bool,
    /// The script has read its batch size and its seed already.
    #[serde(default)]
    pub same_settings: bool,
    /// The sizes that a trainer has chosen by itself for the new model.
    pub batch_size: Option<NonZeroU32>,
    pub micro_batch_size: Option<NonZeroU32>,
}

/// Each list after `values` has an item for each of them, or is empty.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NewSetting {
    name: String,
    values: Vec<String>,
    start_s: Vec<f64>,
    places: Vec<Option<f64>>,
    time_ratios: Vec<f64>,
    memory: Vec<Option<f64>>,
    settling_steps: Option<u8>,
}

impl NewSetting {
    pub fn declaration(self) -> crate::Result<Declaration> {
        let mut declaration = own::declaration(&self.name, self.values)?;
        for (level, value) in declaration.values.iter_mut().enumerate() {
            value.start_s = self.start_s.get(level).map_or(0.0, |seconds| seconds.max(0.0));
            value.place = self
                .places
                .get(level)
                .map_or(value.place, |place| place.map(|x| x.clamp(-64.0, 64.0)));
            value.log_time =
                self.time_ratios.get(level).map_or(0.0, |ratio| ratio.clamp(0.01, 100.0).ln());
            value.memory = self.memory.get(level).copied().flatten();
        }
        let settling_steps = self.settling_steps.map_or(declaration.settling_steps, usize::from);
        Ok(Declaration { settling_steps, ..declaration })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    OutOfMemory,
    BatchNorm,
    Loss,
    Error,
    Unread,
    Unsupported,
}

impl Obstacle {
    /// Why the setting is kept, for a script that does not say. `None` if only some values are ruled out.
    pub fn cause(self, setting: &str) -> Option<String> {
        Some(match self {
            Obstacle::OutOfMemory => return None,
            Obstacle::BatchNorm => BATCH_NORM.into(),
            Obstacle::Loss => OTHER_LOSS.into(),
            Obstacle::Error => FAILED.into(),
            Obstacle::Unread => unread(setting),
            Obstacle::Unsupported => {
                "the script's way of taking a step does not allow another value.".into()
            }
        })
    }
}

fn micro_batch_size() -> String {
    MICRO_BATCH_SIZE.into()
}

fn one() -> u16 {
    1
}

/// The error gives the cause and the remedy.
pub fn parse(line: &[u8]) -> Result<Line, String> {
    if line.len() > LONGEST_LINE {
        return Err(format!(
            "a line is over {LONGEST_LINE} bytes long. Send one short JSON object on each line"
        ));
    }
    let malformed = |cause: &str| {
        let cause: String = printable(cause).chars().take(200).collect();
        format!(
            "a line is malformed: {cause}. Send one JSON object on each line, as docs/protocol.md \
             shows"
        )
    };
    // serde would take an array for an object too.
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err(malformed("it is not a JSON object"));
    }
    // serde would take a number for the type, as a place in the list of requests.
    #[derive(Deserialize)]
    struct Typed {
        #[serde(rename = "type")]
        _name: String,
    }
    serde_json::from_slice(line)
        .and_then(|_: Typed| serde_json::from_slice(line))
        .map_err(|error| malformed(&error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_read_or_refused_with_its_cause() {
        assert_eq!(
            parse(b"{\"type\": \"epoch\", \"later\": 1, \"id\": 7}\r\n"),
            Ok(Line {
                id: Some(7),
                request: Request::Epoch {
                    by_steps: false,
                    unbounded: false,
                    length: None,
                    max_epochs: None,
                    max_steps: None
                }
            })
        );
        assert_eq!(
            parse(br#"{"type":"report","metric":null}"#),
            Ok(Line { id: None, request: Request::Report { metric: None, infinite: false } })
        );
        for (line, cause) in [
            (&br#"{"type":"report"}"#[..], "missing field `metric`"),
            (br#"{"type":"report","metric":NaN}"#, "malformed"),
            (br#"{"type":"edge","step":-1}"#, "expected u32"),
            (br#"{"type":"\u001b[2J"}"#, "unknown variant `\u{fffd}[2J`"),
            (br#"{"type":22}"#, "expected a string"),
            (br#"["epoch"]"#, "not a JSON object"),
            (b"\xff\n", "not a JSON object"),
            (&[b' '; LONGEST_LINE + 1], "over 4096 bytes"),
        ] {
            assert!(parse(line).unwrap_err().contains(cause), "{:?}", parse(line));
        }
    }
}
