//! Whether epochs still match the stored power profile.

use crate::types::units::Usage;

const TOLERANCE: f64 = 0.15;
/// One odd epoch may be a busy disk. Two in a row are a change.
const EPOCHS_IN_A_ROW: usize = 2;

#[derive(Default)]
pub struct Staleness {
    mismatches: usize,
}

impl Staleness {
    /// Takes one sample's usage in an epoch, and says whether it is time to profile again.
    pub fn observe(&mut self, expected: Usage, seen: Usage) -> bool {
        self.mismatches = if matches(expected, seen) { 0 } else { self.mismatches + 1 };
        self.mismatches >= EPOCHS_IN_A_ROW
    }

    /// Whether the last epoch matched.
    pub fn is_calm(&self) -> bool {
        self.mismatches == 0
    }
}

fn matches(expected: Usage, seen: Usage) -> bool {
    let close = |ratio: f64| ratio.ln().abs() <= TOLERANCE.ln_1p();
    close(seen.time / expected.time)
        && seen.power().zip(expected.power()).is_none_or(|(seen, expected)| close(seen / expected))
}
