//! What a script tells of the way that it trains.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use super::error::Error;
use super::options::named;

/// The numbers that a model's layers compute in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    F32,
    /// f32, with matrix products on tensor cores.
    Tf32,
    /// Some or all of them have 16 bits.
    Half,
}
named!(Precision, "a precision", { F32 => "f32", Tf32 => "tf32", Half => "half" });

/// The library whose trainer owns the loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trainer {
    Transformers,
    /// TRL's `SFTTrainer`, which has arguments for packing too.
    TrlSft,
    Lightning,
}
named!(Trainer, "a trainer", { Transformers => "transformers", TrlSft => "trl_sft", Lightning => "lightning" });
