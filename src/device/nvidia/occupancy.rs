//! Which of the visible GPUs a command trains on, by the processes that the driver has listed on each.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use procfs_core::FromRead;
use procfs_core::process::Status;

use super::card::Card;
use crate::os::mutex::lock;

/// A process's ancestors are searched up to this depth.
const GENERATIONS: usize = 32;

#[derive(Default)]
pub struct Occupancy {
    /// The training is in this many other processes.
    pub children: AtomicUsize,
    /// Those of them that have made themselves known.
    members: Mutex<Vec<u32>>,
    /// By card, the most that has been seen there. It is empty if the GPUs were named, or found by the training itself.
    seen: Mutex<Vec<Seen>>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Seen {
    Nobody,
    /// In a container the driver lists our processes under other ids, so this may be the training too.
    Somebody,
    Training,
}

impl Occupancy {
    /// For cards that are only visible, and of which the training may use any.
    pub fn of_visible(cards: usize) -> Occupancy {
        Occupancy { seen: vec![Seen::Nobody; cards].into(), ..Occupancy::default() }
    }

    pub fn add_member(&self, process: u32) {
        lock(&self.members).push(process);
    }

    /// Looks at who is on the card at `place`.
    pub fn look(&self, place: usize, card: &Card) {
        if lock(&self.seen).get(place).is_none_or(|&seen| seen == Seen::Training) {
            return;
        }
        let processes = [card.processes(), card.drawing_processes()].concat();
        let mut roots = lock(&self.members).clone();
        roots.push(std::process::id());
        let now = match processes.iter().any(|&process| descends(process, &roots)) {
            true => Seen::Training,
            false if processes.is_empty() => Seen::Nobody,
            false => Seen::Somebody,
        };
        lock(&self.seen)
            .get_mut(place)
            .filter(|seen| **seen < now)
            .into_iter()
            .for_each(|seen| *seen = now);
    }

    /// A card with strangers is left out only if each of the training's processes may have been found on another.
    pub fn is_unused(&self, place: usize) -> bool {
        let seen = lock(&self.seen);
        let found = seen.iter().filter(|&&one| one == Seen::Training).count();
        match seen.get(place) {
            Some(Seen::Nobody) => seen.iter().any(|&one| one > Seen::Nobody),
            Some(Seen::Somebody) => found >= self.children.load(Relaxed).max(1),
            Some(Seen::Training) | None => false,
        }
    }
}

/// Whether the process is one of `roots`, or was started by one.
pub fn descends(process: u32, roots: &[u32]) -> bool {
    let parent = |process: &u32| {
        let status = Status::from_file(format!("/proc/{process}/status")).ok()?;
        u32::try_from(status.ppid).ok()
    };
    std::iter::successors(Some(process), parent).take(GENERATIONS).any(|id| roots.contains(&id))
}
