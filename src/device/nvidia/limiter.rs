//! Changes the limit of real GPUs, and puts back the one that was found.

use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use nvml_wrapper::error::NvmlError;
use procfs_core::FromRead;
use procfs_core::process::Status;

use super::card::{Card, Milliwatts, ROUNDING};
use super::fault::{self, Fault, Kind};
use super::limit_record::{self, Claim, Record, StateDir};
use super::signals::{self, Deferred};
use crate::device::{NotSet, Warn};
use crate::os::mutex::lock;
use crate::types::units::Watts;
use crate::types::warning::{Warning, WarningKind};

/// How long a driver that fails has to come back, for the limit to be put back. At a signal the
/// process waits five seconds in all.
const PATIENCE_AT_END: Duration = Duration::from_secs(10);
const PATIENCE_AT_SIGNAL: Duration = Duration::from_secs(4);
/// The enforced limit can trail the one requested, so reading back is tried a few times.
const READ_BACKS: usize = 10;
const READ_BACK_PAUSE: Duration = Duration::from_millis(20);

pub const PERMISSION_REMEDY: &str = "Run as root, in a container with the capability SYS_ADMIN, or have an administrator start `leanburn helper` as docs/clusters.md shows";
const STOP_TRYING: &str = "Use `--power-control off` to stop trying";

/// Every limiter in the process, for putting limits back at a signal or at `exit`.
static LIMITERS: Mutex<Vec<Weak<Mutex<Vec<Held>>>>> = Mutex::new(Vec::new());

/// After a signal the program may be tidying up to end, in a way that leaves no second chance to
/// put the limit back. Schedulers allow it about half this long.
const GRACE: Duration = Duration::from_secs(60);
static SIGNALLED: Mutex<Option<Instant>> = Mutex::new(None);

/// Whether the driver is likely to let this process set a limit. Root in a container seldom may.
pub fn has_permission() -> bool {
    const CAP_SYS_ADMIN: u64 = 1 << 21;
    let has_capability = Status::from_file("/proc/self/status")
        .ok()
        .is_none_or(|status| status.capeff & CAP_SYS_ADMIN != 0);
    // Only the host's namespace maps every user to itself.
    let users = std::fs::read_to_string("/proc/self/uid_map").ok();
    let is_hosts_root = users.is_none_or(|map| map.split_whitespace().eq(["0", "0", "4294967295"]));
    limit_record::user_id() == 0 && has_capability && is_hosts_root
}

/// Changes the limit of a run's cards. Dropping it puts back the limits found.
pub trait Limiter: Send {
    fn lowest(&self) -> Watts;
    fn is_as_found(&self) -> bool;
    fn set(&mut self, limit: Watts) -> Result<(), NotSet>;
    fn restore(&mut self) -> Result<(), NotSet>;
}

pub struct NvmlLimiter {
    cards: Arc<Mutex<Vec<Held>>>,
    lowest: Milliwatts,
    /// The lowest of the limits found and of the caps from outside. Asked for this, each card takes its own.
    found: Milliwatts,
    /// Tells of a limit that could not be put back, which may come to light only in `drop`.
    warn: Warn,
    /// Putting the limit back has failed and been told of, so the driver is not waited for again.
    has_failed_to_restore: bool,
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
pub enum ClaimError {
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
        outside_cap: Option<Milliwatts>,
        warn: Warn,
    ) -> Result<NvmlLimiter, ClaimError> {
        let _deferred = Deferred::new();
        let bad_state = |error: io::Error| ClaimError::Fault(not_tuned(&state_fault(&error)));
        let state = StateDir::create().map_err(bad_state)?;
        let (mut held, mut lowest) = (Vec::new(), Milliwatts(0));
        // In one order, so that of two jobs that start together one gets them all.
        let mut cards = cards.to_vec();
        cards.sort_by(|a, b| a.uuid.cmp(&b.uuid));
        for card in cards {
            let claim = state.claim(&card.uuid).map_err(bad_state)?.ok_or(ClaimError::OtherJob)?;
            let refused = |fault| ClaimError::Fault(not_tuned(&fault));
            let recovery = fault::retry(fault::PATIENCE_AT_START, || recover(&card, &claim));
            if let Recovery::Restored { from, to } = recovery.map_err(refused)? {
                let (from, to) = (Watts::from(from), Watts::from(to));
                let message =
                    format!("a job that was killed left {card} at {from}. It is back at {to}.");
                warn(Warning::new(WarningKind::LimitRecovered, message));
            }
            let read = || card.limit().and_then(|found| Ok((found, card.limit_range()?)));
            let (found, range) = fault::retry(fault::PATIENCE_AT_START, || {
                read().map_err(|error| explain(&card, error))
            })
            .map_err(refused)?;
            // A limit outside the range could not be put back.
            if !(range.0..=range.1).contains(&found) {
                return Err(refused(explain(&card, NvmlError::NotSupported)));
            }
            lowest = lowest.max(range.0);
            held.push(Held { card, claim, found, ours: [found; 2], is_overridden: false });
        }
        let found = held.iter().map(|one| one.found).chain(outside_cap).min().unwrap_or(lowest);
        signals::at_any_end(restore_all).map_err(|error| {
            let cause = format!("signals cannot be watched: {error}");
            let remedy = "Raise the limits on threads and open files";
            ClaimError::Fault(not_tuned(&Fault::new(Kind::Lasting, cause, remedy)))
        })?;
        let cards = Arc::new(Mutex::new(held));
        let mut limiters = lock(&LIMITERS);
        limiters.retain(|limiter| limiter.strong_count() > 0);
        limiters.push(Arc::downgrade(&cards));
        Ok(NvmlLimiter {
            cards,
            lowest: lowest.min(found),
            found,
            warn,
            has_failed_to_restore: false,
        })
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

    fn set(&mut self, limit: Watts) -> Result<(), NotSet> {
        let limit = Milliwatts::from(limit).max(self.lowest);
        let _deferred = Deferred::new();
        let mut cards = lock(&self.cards);
        if lock(&SIGNALLED).is_some_and(|at| at.elapsed() < GRACE) {
            return Ok(());
        }
        let set = |one: &mut Held| one.set(if limit >= self.found { one.found } else { limit });
        cards.iter_mut().try_for_each(set).map_err(|fault| match fault.kind {
            Kind::Transient => NotSet::ForNow(fault.as_outage()),
            _ if cards.iter().any(|one| one.is_overridden) => NotSet::Overridden(Warning {
                kind: WarningKind::LimitOverridden,
                ..not_tuned(&fault)
            }),
            _ => NotSet::ForGood(not_tuned(&fault)),
        })
    }

    fn restore(&mut self) -> Result<(), NotSet> {
        let patience = if self.has_failed_to_restore { Duration::ZERO } else { PATIENCE_AT_END };
        let outcome = fault::retry(patience, || restore(&self.cards));
        self.has_failed_to_restore = outcome.is_err();
        outcome.map_err(|fault| NotSet::ForNow(not_restored(&fault)))
    }
}

impl Drop for NvmlLimiter {
    fn drop(&mut self) {
        // What fails keeps its record, for `leanburn restore`.
        let was_told = self.has_failed_to_restore;
        if let Err(NotSet::ForNow(warning)) = self.restore()
            && !was_told
        {
            (self.warn)(warning);
        }
    }
}

fn not_restored(fault: &Fault) -> Warning {
    Warning::new(WarningKind::LimitNotRestored, format!("{fault}. Then run `leanburn restore`."))
}

/// Tries every card. Of several faults it returns one that may pass, so that it is tried again.
fn restore(cards: &Mutex<Vec<Held>>) -> Result<(), Fault> {
    let _deferred = Deferred::new();
    let failed = |one: &mut Held| {
        let attempt = format!("the limit of {} could not be put back", Watts::from(one.found));
        one.restore().err().map(|fault| fault.of(attempt))
    };
    let faults: Vec<Fault> = lock(cards).iter_mut().filter_map(failed).collect();
    faults.into_iter().max_by_key(|fault| fault.kind == Kind::Transient).map_or(Ok(()), Err)
}

impl Held {
    fn is_as_found(&self) -> bool {
        self.ours == [self.found; 2]
    }

    fn set(&mut self, limit: Milliwatts) -> Result<(), Fault> {
        let shown = self.card.limit().map_err(|error| explain(&self.card, error))?;
        if !self.ours.contains(&shown) {
            self.yield_to(shown);
        }
        if self.is_overridden {
            let cause = format!(
                "someone else set {} to {}, and that stands",
                self.card,
                Watts::from(shown)
            );
            return Err(Fault::new(Kind::Lasting, cause, "Start the job again to tune below it"));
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

    fn note(&mut self, ours: [Milliwatts; 2]) -> Result<(), Fault> {
        self.claim.write(&Record::new(self.found, ours)).map_err(|error| state_fault(&error))?;
        self.ours = ours;
        Ok(())
    }

    fn restore(&mut self) -> Result<(), Fault> {
        if !self.is_as_found() {
            match self.card.limit().map_err(|error| explain(&self.card, error)) {
                // Someone may have set a limit since, so it is not put back unseen.
                Err(fault) if fault.kind == Kind::Transient => return Err(fault),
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
pub fn recover(card: &Card, claim: &Claim) -> Result<Recovery, Fault> {
    let unreadable = |error: io::Error| {
        let remedy = "Check the limit with `nvidia-smi`, and delete the record";
        Fault::new(Kind::Lasting, error.to_string(), remedy)
    };
    let Some(record) = claim.record().map_err(unreadable)? else {
        return Ok(Recovery::NothingToDo);
    };
    let current = card.limit().map_err(|error| explain(card, error))?;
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
    // What fails keeps its record, for `leanburn restore`.
    let _ = fault::retry(PATIENCE_AT_SIGNAL, || {
        let limiters = lock(&LIMITERS).clone();
        let outcomes = limiters.iter().filter_map(Weak::upgrade).map(|cards| restore(&cards));
        outcomes.collect::<Vec<_>>().into_iter().collect::<Result<(), Fault>>()
    });
}

fn set_and_read_back(card: &Card, limit: Milliwatts) -> Result<(), Fault> {
    card.set_limit(limit).map_err(|error| explain(card, error))?;
    for _ in 0..READ_BACKS {
        let shown = card.limit().map_err(|error| explain(card, error))?;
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
    let cause = format!("{card} accepts a limit and ignores it, as laptops may");
    Err(Fault::new(Kind::Unsupported, cause, STOP_TRYING))
}

fn explain(card: &Card, error: NvmlError) -> Fault {
    let fault = Fault::from(error);
    let (cause, remedy) = match fault.kind {
        Kind::NoPermission => {
            (format!("there is no permission to set the limit of {card}"), PERMISSION_REMEDY)
        }
        Kind::Unsupported => (format!("{card} does not support setting a limit"), STOP_TRYING),
        _ => return fault.of(format_args!("{card} stopped answering")),
    };
    Fault::new(fault.kind, cause, remedy)
}

pub fn state_fault(error: &io::Error) -> Fault {
    let folder = StateDir::path();
    Fault::new(
        Kind::Lasting,
        format!("{} cannot hold the record of the original limit: {error}", folder.display()),
        format!("Set {} to a folder that only you can write to", limit_record::VARIABLE),
    )
}

pub fn not_tuned(fault: &Fault) -> Warning {
    Warning::new(
        if fault.kind == Kind::NoPermission {
            WarningKind::NoPermission
        } else {
            WarningKind::Limit
        },
        format!("the power limit is not tuned: {fault}. Measuring goes on."),
    )
}
