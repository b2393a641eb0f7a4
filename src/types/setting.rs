//! What may change within a run without changing the model.

use super::units::Watts;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Setting {
    /// The power limit of each device. `None` where there is none, or it is unknown.
    pub limit: Option<Watts>,
}

impl Setting {
    pub fn at(limit: impl Into<Option<Watts>>) -> Setting {
        Setting { limit: limit.into() }
    }
}
