//! Who may lower which GPU's limit, and for how long.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex};

use procfs_core::FromRead;
use procfs_core::process::Status;

use super::log;
use crate::device::NotSet;
use crate::device::helper::protocol::Answer;
use crate::device::nvidia::card::{self, Card, Milliwatts};
use crate::device::nvidia::fault::Fault;
use crate::device::nvidia::limiter::{ClaimError, Limiter, NvmlLimiter};
use crate::os::mutex::lock;
use crate::types::units::Watts;

/// Accounts below this are the system's, such as that of the display server.
const FIRST_HUMAN_USER: u32 = 1000;

pub struct Gpus {
    /// The user who has a lease on each, by its UUID.
    pub tenants: Mutex<BTreeMap<String, u32>>,
    lowest: Milliwatts,
}

/// One connection's.
pub struct Leases {
    gpus: Arc<Gpus>,
    user: u32,
    held: BTreeMap<String, Lease>,
}

struct Lease {
    gpus: Arc<Gpus>,
    card: Card,
    user: u32,
    limiter: NvmlLimiter,
}

impl Gpus {
    /// Puts back what a helper that was killed has left. The driver may come later, so having no GPU is no error.
    pub fn open(lowest: Option<Watts>) -> Gpus {
        for card in &cards()
            .inspect_err(|fault| log(format_args!("there is no GPU yet: {fault}")))
            .unwrap_or_default()
        {
            if let Err(Answer::Refused { cause }) = claim(card) {
                log(format_args!("{card}: {cause}"));
            }
        }
        Gpus { tenants: Mutex::default(), lowest: lowest.unwrap_or_default().into() }
    }
}

/// The cards that answer now. NVML is open only for as long as one of them is held.
pub fn cards() -> Result<Vec<Card>, Fault> {
    Ok(card::all_for_now()?.into_iter().flatten().collect())
}

impl Leases {
    pub fn new(gpus: Arc<Gpus>, user: u32) -> Leases {
        Leases { gpus, user, held: BTreeMap::new() }
    }

    pub fn range(&self, uuid: &str) -> Answer {
        match self.card(uuid).map(|card| card.limit_range()) {
            Err(refusal) => refusal,
            Ok(_)
                if lock(&self.gpus.tenants).contains_key(uuid) && !self.held.contains_key(uuid) =>
            {
                Answer::Taken
            }
            Ok(Ok(range)) => Answer::Range { lowest_mw: range.0.max(self.gpus.lowest) },
            Ok(Err(_)) => refused("the card offers no limit"),
        }
    }

    pub fn set(&mut self, uuid: &str, limit: Option<Milliwatts>) -> Answer {
        self.try_set(uuid, limit).map_or_else(|refusal| refusal, |()| Answer::Done)
    }

    /// Ends each lease that would no longer be given.
    pub fn check(&mut self) {
        self.held.retain(|_, Lease { card, user, .. }| {
            let ending = |cause: &&str| log(format_args!("user {user} loses {card}: {cause}"));
            may_lower(card, *user).inspect_err(ending).is_ok()
        });
    }

    fn card(&self, uuid: &str) -> Result<Card, Answer> {
        if let Some(lease) = self.held.get(uuid) {
            return Ok(lease.card.clone());
        }
        let cards = cards().map_err(|fault| refused(&fault.to_string()))?;
        let card = cards.into_iter().find(|card| card.uuid == uuid && !card.is_split_by_mig());
        card.ok_or_else(|| refused("it has no whole GPU with that UUID"))
    }

    fn try_set(&mut self, uuid: &str, limit: Option<Milliwatts>) -> Result<(), Answer> {
        let (card, user) = (&self.card(uuid)?, self.user);
        if let Some(limit) = limit {
            may_lower(card, user).map_err(|cause| refused(&format!("{cause} on {card}")))?;
            if limit < self.gpus.lowest {
                return Err(refused(&format!(
                    "its lowest limit is {}",
                    Watts::from(self.gpus.lowest)
                )));
            }
        }
        let lease = match self.held.entry(card.uuid.clone()) {
            Entry::Occupied(lease) => lease.into_mut(),
            Entry::Vacant(_) if limit.is_none() => return Ok(()),
            Entry::Vacant(place) => {
                let limiter = claim(card)?;
                lock(&self.gpus.tenants).insert(card.uuid.clone(), user);
                place.insert(Lease {
                    gpus: Arc::clone(&self.gpus),
                    card: card.clone(),
                    user,
                    limiter,
                })
            }
        };
        lease.set(limit).map_err(|fault| match fault {
            NotSet::ForNow(warning) => {
                Answer::Away { cause: warning.message.trim_end_matches('.').to_owned() }
            }
            NotSet::ForGood(warning) | NotSet::Overridden(warning) => refused(&warning.message),
        })
    }
}

impl Lease {
    /// The limiter keeps it between the card's lowest limit and the one found.
    fn set(&mut self, limit: Option<Milliwatts>) -> Result<(), NotSet> {
        let before = self.card.limit().ok();
        let outcome = match limit {
            Some(limit) => self.limiter.set(limit.into()),
            None => self.limiter.restore(),
        };
        if let Some(now) = self.card.limit().ok().filter(|&now| Some(now) != before) {
            log(format_args!("user {}: {} is at {}", self.user, self.card, Watts::from(now)));
        }
        outcome
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Err(NotSet::ForNow(warning)) = self.set(None) {
            log(warning.message);
        }
        lock(&self.gpus.tenants).remove(&self.card.uuid);
    }
}

/// The limit found is recorded on disk, under a lock that jobs which run as root respect too.
fn claim(card: &Card) -> Result<NvmlLimiter, Answer> {
    let warn = Arc::new(|warning: crate::types::warning::Warning| log(warning.message));
    NvmlLimiter::claim(std::slice::from_ref(card), card.outside_cap(), warn).map_err(|error| {
        match error {
            ClaimError::OtherJob => Answer::Taken,
            ClaimError::Fault(warning) => refused(&warning.message),
        }
    })
}

/// A process whose owner is unknown counts as another user's.
fn may_lower(card: &Card, user: u32) -> Result<(), &'static str> {
    let owner =
        |id: u32| Status::from_file(format!("/proc/{id}/status")).ok().map(|status| status.ruid);
    let computing: Vec<_> = card.processes().into_iter().map(|id| (id, owner(id))).collect();
    let drawing: Vec<_> = card.drawing_processes().into_iter().filter_map(owner).collect();
    // One that has just ended has no owner, and is no longer listed.
    let is_foreign = |&(id, owner): &(u32, Option<u32>)| {
        owner.map_or_else(|| card.processes().contains(&id), |owner| owner != user)
    };
    if computing.iter().any(is_foreign)
        || drawing.iter().any(|&owner| owner != user && owner >= FIRST_HUMAN_USER)
    {
        Err("another user has a process")
    } else if computing.iter().any(|process| process.1 == Some(user)) || drawing.contains(&user) {
        Ok(())
    } else {
        Err("the caller has no process")
    }
}

fn refused(cause: &str) -> Answer {
    Answer::Refused { cause: cause.trim_end_matches('.').to_owned() }
}
