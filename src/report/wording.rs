//! Changes and their intervals as words.

use crate::decisions::savings::interval::{Change, Interval};

pub const NOT_SHOWN: &str = "no saving shown yet";

/// "-12%", or "-0.3%" where a whole number would lose the sign.
pub fn percent(share: f64) -> String {
    match ((100.0 * share).round() as i64, (1000.0 * share).round() / 10.0) {
        (0, tenths) if tenths != 0.0 => format!("{tenths:+}%"),
        (whole, _) => format!("{whole:+}%"),
    }
}

/// "-15% to -9%". The ends are rounded outwards, so the words never claim more than the figures.
pub fn range(interval: Interval) -> String {
    let end = |share: f64, outwards: f64| {
        let rounded = |scale: f64| outwards * (outwards * scale * share - 1e-6).ceil() / scale;
        // An interval that does not hold zero must not seem to.
        match (rounded(100.0), interval.holds_zero()) {
            (0.0, false) => format!("{:+.2}%", 100.0 * rounded(1e4)),
            (whole, _) => percent(whole),
        }
    };
    format!("{} to {}", end(interval.low(), -1.0), end(interval.high(), 1.0))
}

/// "40% less energy and 5% more time".
pub fn estimates(energy: Option<f64>, time: f64) -> String {
    let change = |share: f64, what: &str| match percent(share).trim_start_matches(['+', '-']) {
        "0%" => format!("no more {what}"),
        size => format!("{size} {} {what}", if share < 0.0 { "less" } else { "more" }),
    };
    energy.map_or(String::new(), |share| change(share, "energy") + " and ") + &change(time, "time")
}

pub fn change(change: Change) -> String {
    estimates(change.energy.map(|energy| energy.estimate()), change.time.estimate())
}

/// "95% interval: energy -45% to -35%, time +2% to +8%".
pub fn intervals(change: Change) -> String {
    let energy =
        change.energy.map_or(String::new(), |energy| format!("energy {}, ", range(energy)));
    format!("95% interval: {energy}time {}", range(change.time))
}

/// The sentence on a tie, if there is one.
pub fn tie(chosen: usize, ties: &[usize]) -> Option<String> {
    let others = Vec::from_iter(ties.iter().map(usize::to_string)).join(", ");
    (!ties.is_empty()).then(|| format!("batch size {chosen} is in a tie with {others}: the runs so far cannot tell their costs apart."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_change_keeps_its_sign() {
        assert_eq!([-0.124, -0.003, -0.0001, 0.006].map(percent), ["-12%", "-0.3%", "+0%", "+1%"]);
        assert_eq!(estimates(Some(-0.4), 0.003), "40% less energy and 0.3% more time");
    }
}
