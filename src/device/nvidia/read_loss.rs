//! Whether reading the energy counter makes it lose energy, as it does under some drivers.

use super::card::Card;
use crate::device::host;
use crate::types::units::Seconds;

/// A polled period that counts less than this share of a quiet one has been disturbed.
pub const LEAST_SHARE: f64 = 0.75;
const POLL_SPACING: Seconds = Seconds(0.002);
/// A quicker counter is tested over several of its periods.
const SHORTEST_SPAN: Seconds = Seconds(0.09);

/// Polls until the counter moves, and returns when that was. An earlier tick would not do, since an error
/// in the period adds up. `None` if a delay hid the moment.
pub fn next_tick(card: &Card, period: Seconds) -> Option<Seconds> {
    let (began, first) = (host::now(), card.energy_counter().ok()?);
    let (mut before, blur) = (began, (period * 0.5).max(SHORTEST_SPAN * 0.5));
    while before - began < period + blur {
        let asked = host::now();
        host::sleep_until(asked + POLL_SPACING);
        if card.energy_counter().ok()? != first {
            return Some(asked).filter(|_| host::now() - asked < blur);
        }
        before = asked;
    }
    None
}

/// The energy counted in a period of hard polling, as a share of that in the quiet period after it.
/// `period` is zero if the counter moves all the time.
pub fn polled_share(card: &Card, period: Seconds) -> Option<f64> {
    let period = period.max(POLL_SPACING);
    let span = period * (SHORTEST_SPAN / period).ceil();
    // Away from the ticks, so that each span holds the same number of them.
    let start = next_tick(card, period)? + period * 0.25;
    let read_at = |moment: Seconds| {
        host::sleep_until(moment);
        let value = card.energy_counter().ok()?;
        (host::now() - moment < span * 0.7).then_some(value as f64)
    };
    let first = read_at(start.max(host::now()))?;
    while host::now() < start + span * 0.7 {
        read_at(host::now() + POLL_SPACING)?;
    }
    let (polled, quiet) = (read_at(start + span)?, read_at(start + span * 2.0)?);
    (quiet > polled).then(|| (polled - first) / (quiet - polled))
}
