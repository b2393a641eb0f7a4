//! Independent random streams from one seed.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

/// A generator whose output is the same in every release of `rand`.
pub type Random = Xoshiro256PlusPlus;

#[doc(hidden)]
#[derive(Clone, Copy)]
pub enum Purpose {
    Policy = 1,
    Model = 2,
    Simulation = 3,
    Replay = 4,
    Windows = 5,
    #[cfg(feature = "burn")]
    Checks = 6,
    #[cfg(feature = "train")]
    Shuffle = 7,
}

/// The `index`th stream that `seed` gives for `purpose`.
pub fn stream(seed: u64, purpose: Purpose, index: u64) -> Random {
    let mix = |value: u64| Random::seed_from_u64(value).next_u64();
    Random::seed_from_u64(mix(mix(seed) ^ purpose as u64) ^ index)
}
