//! Shows a loop in this process the values of its settings.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::types::setting::{Levels, MOST_SETTINGS};

/// What a loop in this process reads in each step, with no lock.
#[derive(Debug, Default)]
pub struct Switches {
    levels: [AtomicUsize; MOST_SETTINGS],
    reads: [AtomicUsize; MOST_SETTINGS],
}

impl Switches {
    /// The index of the setting's value for this step. Reading it confirms that the loop applies it.
    #[inline]
    pub fn read(&self, setting: usize) -> usize {
        self.add_reads(setting, 1);
        self.levels[setting].load(Relaxed)
    }

    #[inline]
    pub fn add_reads(&self, setting: usize, count: usize) {
        self.reads[setting].fetch_add(count, Relaxed);
    }

    pub fn levels(&self) -> Levels {
        self.levels.each_ref().map(|level| level.load(Relaxed) as u8)
    }

    /// How often the setting has been read since the last call.
    pub fn take_reads(&self, setting: usize) -> usize {
        self.reads[setting].swap(0, Relaxed)
    }

    pub fn set(&self, levels: Levels) {
        self.levels
            .iter()
            .zip(levels)
            .for_each(|(switch, level)| switch.store(level.into(), Relaxed));
    }
}
