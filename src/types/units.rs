//! Physical quantities, so that watts are never added to milliwatts or to joules.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub};

macro_rules! quantity {
    ($(#[$doc:meta])* $name:ident, $symbol:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
        pub struct $name(pub f64);

        #[allow(dead_code)]
        impl $name {
            pub(crate) fn max(self, other: Self) -> Self {
                Self(self.0.max(other.0))
            }

            pub(crate) fn min(self, other: Self) -> Self {
                Self(self.0.min(other.0))
            }
        }

        impl Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0 + other.0)
            }
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                self.0 += other.0;
            }
        }

        impl Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0 - other.0)
            }
        }

        impl Mul<f64> for $name {
            type Output = Self;
            fn mul(self, factor: f64) -> Self {
                Self(self.0 * factor)
            }
        }

        impl Div for $name {
            type Output = f64;
            fn div(self, other: Self) -> f64 {
                self.0 / other.0
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(values: I) -> Self {
                values.fold(Self(0.0), Add::add)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, f)?;
                f.write_str(concat!(" ", $symbol))
            }
        }
    };
}

quantity!(
    /// Power, in watts.
    Watts, "W"
);
quantity!(
    /// Energy, in joules.
    Joules, "J"
);
quantity!(
    /// Time, in seconds.
    Seconds, "s"
);

impl Joules {
    pub(crate) const KWH: Joules = Joules(3.6e6);
}

impl Mul<Seconds> for Watts {
    type Output = Joules;
    fn mul(self, time: Seconds) -> Joules {
        Joules(self.0 * time.0)
    }
}

impl Div<Seconds> for Joules {
    type Output = Watts;
    fn div(self, time: Seconds) -> Watts {
        Watts(self.0 / time.0)
    }
}

/// The time and energy that some work took.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    pub(crate) time: Seconds,
    pub(crate) energy: Option<Joules>,
}

impl Usage {
    pub(crate) const ZERO: Usage = Usage { time: Seconds(0.0), energy: Some(Joules(0.0)) };

    /// The time, which over several devices is the slowest one's.
    pub fn time(&self) -> Seconds {
        self.time
    }

    /// The energy summed over the devices, or `None` if any part of it is unknown.
    pub fn energy(&self) -> Option<Joules> {
        self.energy
    }

    pub(crate) fn at(power: Watts, time: Seconds) -> Usage {
        Usage { time, energy: Some(power * time) }
    }

    pub(crate) fn power(&self) -> Option<Watts> {
        self.energy.filter(|_| self.time.0 > 0.0).map(|energy| energy / self.time)
    }

    pub(crate) fn scaled(self, factor: f64) -> Usage {
        Usage { time: self.time * factor, energy: self.energy.map(|energy| energy * factor) }
    }

    pub(crate) fn plus(self, other: Usage) -> Usage {
        let energy = self.energy.zip(other.energy).map(|(a, b)| a + b);
        Usage { time: self.time + other.time, energy }
    }

    /// What is left after `part`, never below zero.
    pub(crate) fn less(self, part: Usage) -> Usage {
        let energy = self.energy.zip(part.energy).map(|(a, b)| Joules((a - b).0.max(0.0)));
        Usage { time: Seconds((self.time - part.time).0.max(0.0)), energy }
    }

    pub(crate) fn mean(parts: &[Usage]) -> Option<Usage> {
        (!parts.is_empty())
            .then(|| Usage::total(parts.iter().copied()).scaled(1.0 / parts.len() as f64))
    }

    pub(crate) fn total(parts: impl IntoIterator<Item = Usage>) -> Usage {
        parts.into_iter().fold(Usage::ZERO, Usage::plus)
    }
}
