//! Changes the limit of real GPUs through the helper, which puts it back when the connection closes.

use super::client::Client;
use super::protocol::{Answer, Request};
use crate::device::NotSet;
use crate::device::nvidia::card::{Card, Milliwatts};
use crate::device::nvidia::fault::{Fault, Kind};
use crate::device::nvidia::limiter::{ClaimError, Limiter, not_tuned};
use crate::types::units::Watts;

pub struct HelperLimiter {
    client: Client,
    /// Each with its limit at the start.
    cards: Vec<(Card, Milliwatts)>,
    lowest: Milliwatts,
    /// The lowest of the limits found and of the caps from outside.
    found: Milliwatts,
    is_lowered: bool,
}

impl HelperLimiter {
    pub fn open(
        client: Result<Client, Fault>,
        cards: &[Card],
        outside_cap: Option<Milliwatts>,
    ) -> Result<HelperLimiter, ClaimError> {
        let refused = |fault| ClaimError::Fault(not_tuned(&fault));
        let (mut client, mut lowest, mut held) =
            (client.map_err(refused)?, Milliwatts(0), Vec::new());
        for card in cards {
            let Answer::Range { lowest_mw } =
                client.ask(&Request::Range { gpu: card.uuid.clone() }).map_err(refused)?
            else {
                return Err(ClaimError::OtherJob);
            };
            lowest = lowest.max(lowest_mw);
            held.push((card.clone(), card.limit().map_err(|error| refused(error.into()))?));
        }
        let found = held.iter().map(|one| one.1).chain(outside_cap).min().unwrap_or(lowest);
        Ok(HelperLimiter {
            client,
            cards: held,
            lowest: lowest.min(found),
            found,
            is_lowered: false,
        })
    }

    /// Every card is tried, so that one refusal keeps no other from being put back.
    fn ask(&mut self, limit_mw: Option<Milliwatts>) -> Result<(), NotSet> {
        if limit_mw.is_none() && (!self.is_lowered || self.client.is_lost()) {
            return Ok(());
        }
        self.is_lowered = true;
        let fault = |(card, _): &(Card, Milliwatts)| match self
            .client
            .ask(&Request::Set { gpu: card.uuid.clone(), limit_mw })
        {
            Ok(Answer::Done) => None,
            Ok(_) => Some(Fault::new(
                Kind::Lasting,
                format!("another job controls {card}"),
                "Give each job a GPU of its own",
            )),
            Err(fault) => Some(fault),
        };
        let faults: Vec<Fault> = self.cards.iter().filter_map(fault).collect();
        match faults.first() {
            None => {
                self.is_lowered = limit_mw.is_some();
                Ok(())
            }
            Some(fault) if fault.kind == Kind::Transient => Err(NotSet::ForNow(fault.as_outage())),
            // The limit stays until the helper is back, at a moment that is unknown.
            Some(fault) if self.client.is_lost() && !self.is_as_found() => {
                Err(NotSet::Overridden(not_tuned(fault)))
            }
            Some(fault) => Err(NotSet::ForGood(not_tuned(fault))),
        }
    }
}

impl Limiter for HelperLimiter {
    fn lowest(&self) -> Watts {
        self.lowest.into()
    }

    /// The helper may end a lease at any moment, so the cards are asked.
    fn is_as_found(&self) -> bool {
        !self.is_lowered
            || self
                .cards
                .iter()
                .all(|(card, found)| card.limit().is_ok_and(|shown| shown == *found))
    }

    fn set(&mut self, limit: Watts) -> Result<(), NotSet> {
        self.ask(Some(Milliwatts::from(limit).max(self.lowest)).filter(|&limit| limit < self.found))
    }

    fn restore(&mut self) -> Result<(), NotSet> {
        self.ask(None)
    }
}
