//! The choices that a user makes by name, in code or with a flag.

use std::fmt;
use std::str::FromStr;

use super::error::Error;

/// Gives an enum the names that flags, CSV files and the history use for it.
macro_rules! named {
    ($type:ident, $what:literal, { $($variant:ident => $name:literal),+ $(,)? }) => {
        impl $type {
            #[allow(dead_code)]
            pub(crate) const NAMES: &[&str] = &[$($name),+];

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $($type::$variant => $name),+
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($name => Ok($type::$variant),)+
                    _ => Err(Error::input(format!(
                        "{text:?} is not {}. Use one of: {}.", $what, [$($name),+].join(", ")
                    ))),
                }
            }
        }
    };
}
pub(crate) use named;

/// What the tuner may do to the power limit.
///
/// The environment variable `LEANBURN_POWER_CONTROL=off` overrides this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PowerControl {
    /// Search for the best limit and train at it.
    #[default]
    Tune,
    /// Search for the best limit, but train at the original limit.
    Observe,
    /// Measure only, and set nothing at all.
    Off,
}
named!(PowerControl, "a power control mode", { Tune => "tune", Observe => "observe", Off => "off" });

/// How the batch size of each run is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// One model over all sizes, which tries a size only where that is expected to pay.
    #[default]
    Leanburn,
    /// Zeus's: two rounds of pruning, then Thompson sampling with one arm per size.
    Zeus,
    /// Always the starting size.
    Fixed,
    /// Every candidate in turn, each to its end and with every power limit profiled, to show the
    /// whole trade-off. One call to `train` runs them all, and returns the cheapest run's model.
    Sweep,
}
named!(Policy, "a policy", { Leanburn => "leanburn", Zeus => "zeus", Fixed => "fixed", Sweep => "sweep" });

/// How [`Run::learning_rate`](crate::Run::learning_rate) follows the batch size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LrScaling {
    /// With the square root of the batch size, which suits Adam and its kin.
    #[default]
    SquareRoot,
    /// In proportion to the batch size, which suits SGD.
    Linear,
    /// Not at all.
    None,
}
named!(LrScaling, "a learning-rate scaling", { SquareRoot => "sqrt", Linear => "linear", None => "none" });

impl LrScaling {
    /// The factor on the rate for batches that are `size_ratio` times as large.
    pub fn factor(self, size_ratio: f64) -> f64 {
        match self {
            LrScaling::SquareRoot => size_ratio.sqrt(),
            LrScaling::Linear => size_ratio,
            LrScaling::None => 1.0,
        }
    }
}
