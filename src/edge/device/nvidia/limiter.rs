//! Changes the limit of real GPUs, and puts back the one that was found.

use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use nvml_wrapper::error::NvmlError;

use super::card::{Card, Milliwatts};
use super::limit_record::{self, Claim, Record, StateDir};
use super::signals::{self, Deferred};
use crate::data::event::Warning;
use crate::data::units::Watts;
use crate::edge::device::Limiter;
use crate::edge::lock;

/// A card may round a limit to whole watts.
const ROUNDING: u32 = 1000;
/// The enforced limit can trail the one requested, so reading back is tried a few times.
const READ_BACKS: usize = 10;
const READ_BACK_PAUSE: Duration = Duration::from_millis(20);

pub const PERMISSION_REMEDY: &str = "Run as root, and in a container add the capability SYS_ADMIN";

/// Every limiter in the process, for putting limits back at a signal or at `exit`.
static LIMITERS: Mutex<Vec<Weak<Mutex<Vec<Held>>>>> = Mutex::new(Vec::new());

/// After a signal the program may be tidying up to end, in a way that leaves no second chance to
/// put the limit back. Schedulers allow it about half this long.
const GRACE: Duration = Duration::from_secs(60);
static SIGNALLED: Mutex<Option<Instant>> = Mutex::new(None);

pub struct NvmlLimiter {
    cards: Arc<Mutex<Vec<Held>>>,
    lowest: Milliwatts,
    /// The lowest of the limits found. Asked for this, each card takes its own.
    found: Milliwatts,
    /// Tells of a limit that could not be put back, which may come to light only in `drop`.
    warn: Box<dyn Fn(Warning) + Send>,
}

struct Held {
    card: Card,
    claim: Claim,
    found: Milliwatts,
    /// The limit that our last change left. The two differ while it is not known whether it took.
    ours: [Milliwatts; 2],
    is_overridden: bool,
}

/// Why a job may not control the limit.
pub enum Refusal {
    OtherJob,
    Fault(Warning),
}

/// What became of a record that a killed process left.
pub enum Recovery {
    NothingToDo,
    Restored { from: Milliwatts, to: Milliwatts },
    SetBySomeoneElse(Milliwatts),
}

impl NvmlLimiter {
    /// Takes control of all of the cards or of none, first undoing what a killed job left.
    pub fn claim(
        cards: &[Card],
        warn: impl Fn(Warning) + Send + 'static,
    ) -> Result<NvmlLimiter, Refusal> {
        let _deferred = Deferred::new();
        let bad_state = |error: io::Error| Refusal::Fault(not_tuned(&state_fault(&error)));
        let state = StateDir::create().map_err(bad_state)?;
        let (mut held, mut lowest) = (Vec::new(), Milliwatts(0));
        // In one order, so that of two jobs that start together one gets them all.
        let mut cards = cards.to_vec();
        cards.sort_by(|a, b| a.uuid.cmp(&b.uuid));
        for card in cards {
            let claim = state.claim(&card.uuid).map_err(bad_state)?.ok_or(Refusal::OtherJob)?;
            if let Recovery::Restored { from, to } =
                recover(&card, &claim).map_err(|cause| Refusal::Fault(not_tuned(&cause)))?
            {
                let (from, to) = (Watts::from(from), Watts::from(to));
                let message =
                    format!("a job that was killed left {card} at {from}. It is back at {to}.");
                warn(Warning::new("limit_recovered", message));
            }
            let refused = |error| Refusal::Fault(not_tuned(&explain(&card, &error)));
            let (found, range) =
                (card.limit().map_err(refused)?, card.limit_range().map_err(refused)?);
            // A limit outside the range could not be put back.
            if !(range.0..=range.1).contains(&found) {
                return Err(refused(NvmlError::NotSupported));
            }
            lowest = lowest.max(range.0);
            held.push(Held { card, claim, found, ours: [found; 2], is_overridden: false });
        }
        let found = held.iter().map(|one| one.found).min().unwrap_or(lowest);
        signals::at_any_end(restore_all).map_err(|error| {
            Refusal::Fault(not_tuned(&format!("signals cannot be watched: {error}")))
        })?;
        let cards = Arc::new(Mutex::new(held));
        let mut limiters = lock(&LIMITERS);
        limiters.retain(|limiter| limiter.strong_count() > 0);
        limiters.push(Arc::downgrade(&cards));
        Ok(NvmlLimiter { cards, lowest: lowest.min(found), found, warn: Box::new(warn) })
    }
}

impl Limiter for NvmlLimiter {
    fn lowest(&self) -> Watts {
        self.lowest.into()
    }

    fn is_as_found(&self) -> bool {
        let _deferred = Deferred::new();
        lock(&self.cards).iter().all(Held::is_as_found)
    }

    fn is_overridden(&self) -> bool {
        let _deferred = Deferred::new();
        lock(&self.cards).iter().any(|one| one.is_overridden)
    }

    fn set(&mut self, limit: Watts) -> Result<(), Warning> {
        let limit = Milliwatts::from(limit).max(self.lowest);
        let _deferred = Deferred::new();
        let mut cards = lock(&self.cards);
        if lock(&SIGNALLED).is_some_and(|at| at.elapsed() < GRACE) {
            return Ok(());
        }
        let set = |one: &mut Held| one.set(if limit >= self.found { one.found } else { limit });
        cards.iter_mut().try_for_each(set).map_err(|cause| not_tuned(&cause))
    }
}

impl Drop for NvmlLimiter {
    fn drop(&mut self) {
        let _deferred = Deferred::new();
        for one in lock(&self.cards).iter_mut() {
            if let Err(cause) = one.restore() {
                let found = Watts::from(one.found);
                let message = format!(
                    "the limit of {found} could not be put back: {cause}. Then run `leanburn \
                     restore`."
                );
                (self.warn)(Warning::new("limit_not_restored", message));
            }
        }
    }
}

impl Held {
    fn is_as_found(&self) -> bool {
        self.ours == [self.found; 2]
    }

    fn set(&mut self, limit: Milliwatts) -> Result<(), String> {
        let shown = self.card.limit().map_err(|error| explain(&self.card, &error))?;
        if !self.ours.contains(&shown) {
            self.yield_to(shown);
        }
        if self.is_overridden {
            return Err(format!(
                "someone else set {} to {}, and that stands. Start the job again to tune below it",
                self.card,
                Watts::from(shown)
            ));
        }
        if limit == shown {
            return Ok(());
        }
        self.note([shown, limit])?;
        let outcome = set_and_read_back(&self.card, limit);
        // Only the limit now in force is ours. Whoever sets the earlier one again is someone else.
        let noted = self.card.limit().map_or(Ok(()), |shown| {
            self.ours = [shown; 2];
            self.note(self.ours)
        });
        outcome.and(noted)
    }

    fn note(&mut self, ours: [Milliwatts; 2]) -> Result<(), String> {
        self.claim.write(&Record::new(self.found, ours)).map_err(|error| state_fault(&error))?;
        self.ours = ours;
        Ok(())
    }

    fn restore(&mut self) -> Result<(), String> {
        if !self.is_as_found() {
            match self.card.limit() {
                Ok(shown) if shown == self.found => {}
                Ok(shown) if !self.ours.contains(&shown) => self.yield_to(shown),
                _ => set_and_read_back(&self.card, self.found)?,
            }
            self.ours = [self.found; 2];
        }
        self.claim.clear();
        Ok(())
    }

    fn yield_to(&mut self, limit: Milliwatts) {
        (self.found, self.ours, self.is_overridden) = (limit, [limit; 2], true);
        self.claim.clear();
    }
}

/// Puts back the limit in a record whose job is gone, unless someone has set another since.
pub fn recover(card: &Card, claim: &Claim) -> Result<Recovery, String> {
    let unreadable =
        |error| format!("{error}. Check the limit with `nvidia-smi`, and delete the record");
    let Some(record) = claim.record().map_err(unreadable)? else {
        return Ok(Recovery::NothingToDo);
    };
    let current = card.limit().map_err(|error| explain(card, &error))?;
    let recovery = if current == record.found_mw {
        Recovery::NothingToDo
    } else if record.explains(current) {
        set_and_read_back(card, record.found_mw)?;
        Recovery::Restored { from: current, to: record.found_mw }
    } else {
        Recovery::SetBySomeoneElse(current)
    };
    claim.clear();
    Ok(recovery)
}

fn restore_all() {
    *lock(&SIGNALLED) = Some(Instant::now());
    for cards in lock(&LIMITERS).iter().filter_map(Weak::upgrade) {
        // What fails keeps its record, for `leanburn restore`.
        lock(&cards).iter_mut().for_each(|one| drop(one.restore()));
    }
}

fn set_and_read_back(card: &Card, limit: Milliwatts) -> Result<(), String> {
    card.set_limit(limit).map_err(|error| explain(card, &error))?;
    for _ in 0..READ_BACKS {
        let shown = card.limit().map_err(|error| explain(card, &error))?;
        // A lower enforced limit is another authority's doing, and no sign that ours is ignored.
        let is_enforced = card
            .enforced_limit()
            .ok()
            .is_none_or(|enforced| enforced.0 < limit.0.saturating_add(ROUNDING));
        if shown.0.abs_diff(limit.0) < ROUNDING && is_enforced {
            return Ok(());
        }
        std::thread::sleep(READ_BACK_PAUSE);
    }
    Err(format!(
        "{card} accepts a limit and ignores it, as laptops may. Use `--power-control off` to stop \
         trying"
    ))
}

fn explain(card: &Card, error: &NvmlError) -> String {
    match error {
        NvmlError::NoPermission => {
            format!("there is no permission to set the limit of {card}. {PERMISSION_REMEDY}")
        }
        NvmlError::NotSupported | NvmlError::FailedToLoadSymbol(_) => {
            format!(
                "{card} does not support setting a limit. Use `--power-control off` to stop trying"
            )
        }
        error => format!("{card} answers \"{error}\". Check it with `nvidia-smi`"),
    }
}

pub fn state_fault(error: &io::Error) -> String {
    format!(
        "{} cannot hold the record of the limit found: {error}. Set {} to a folder that only you \
         can write to",
        StateDir::path().display(),
        limit_record::VARIABLE
    )
}

fn not_tuned(cause_and_remedy: &str) -> Warning {
    Warning::new(
        if cause_and_remedy.contains(PERMISSION_REMEDY) { "no_permission" } else { "limit" },
        format!("the power limit is not tuned: {cause_and_remedy}. Measuring goes on."),
    )
}
