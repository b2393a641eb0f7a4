//! How much one model may cost before the tuner gives up on the target.

use std::fmt;
use std::str::FromStr;

use super::error::Error;
use super::text::{count, duration, energy};
use super::units::{Joules, Seconds, Usage};

/// The most to spend on one model, for [`Job::budget`](crate::Job::budget).
///
/// It parses from a number and a unit: `runs`, `s`, `min`, `h`, `J`, `kJ`, `MJ`, `Wh` or `kWh`.
///
/// ```
/// use leanburn::{Budget, Seconds};
///
/// assert_eq!("2h".parse::<Budget>()?, Budget::Time(Seconds(7200.0)));
/// # Ok::<(), leanburn::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Budget {
    /// Trainings. Probes do not count, nor do runs that end within their first epoch.
    Runs(usize),
    /// The time of all runs and probes.
    Time(Seconds),
    /// Their energy. It has no effect where there is no energy source.
    Energy(Joules),
}

impl Budget {
    pub(crate) fn less(self, runs: usize, spent: Usage) -> Budget {
        match self {
            Budget::Runs(most) => Budget::Runs(most.saturating_sub(runs)),
            Budget::Time(most) => Budget::Time(most - spent.time),
            Budget::Energy(most) => Budget::Energy(most - spent.energy.unwrap_or_default()),
        }
    }

    pub(crate) fn is_left(self) -> bool {
        match self {
            Budget::Runs(runs) => runs > 0,
            Budget::Time(Seconds(amount)) | Budget::Energy(Joules(amount)) => amount > 0.0,
        }
    }
}

impl FromStr for Budget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Budget, Error> {
        let number = text.trim().trim_end_matches(char::is_alphabetic);
        let (unit, number) = (text.trim()[number.len()..].to_lowercase(), number.trim());
        let amount =
            |factor: f64| Some(number.parse::<f64>().ok()? * factor).filter(|x| x.is_finite());
        let time = |factor| amount(factor).map(Seconds).map(Budget::Time);
        let energy = |factor| amount(factor).map(Joules).map(Budget::Energy);
        let budget = match unit.as_str() {
            "run" | "runs" => number.parse().ok().map(Budget::Runs),
            "s" => time(1.0),
            "min" => time(60.0),
            "h" => time(3600.0),
            "j" => energy(1.0),
            "kj" => energy(1e3),
            "mj" => energy(1e6),
            "wh" => energy(3600.0),
            "kwh" => energy(Joules::KWH.0),
            _ => None,
        };
        budget.filter(|budget| budget.is_left()).ok_or_else(|| {
            Error::input(format!(
                "{text:?} is not a budget. Give an amount above 0 with its unit, as in 3runs, \
                 90min, 12h, 500kJ or 2kWh."
            ))
        })
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match *self {
            Budget::Runs(runs) => count(runs, "run"),
            Budget::Time(time) => duration(time),
            Budget::Energy(joules) => energy(joules),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_needs_an_amount_and_a_unit() {
        assert_eq!(" 1.5 kWh".parse::<Budget>().unwrap(), Budget::Energy(Joules(5.4e6)));
        assert_eq!("3runs".parse::<Budget>().unwrap(), Budget::Runs(3));
        for text in ["3", "h", "0runs", "-1h", "1.5runs", "1e999s", "2 é", ""] {
            assert!(text.parse::<Budget>().is_err(), "{text}");
        }
    }
}
