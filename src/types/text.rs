//! Small pieces of the text that people read.

use super::units::{Joules, Seconds, Usage, Watts};

/// A spreadsheet runs a cell that starts with one of these as a formula.
pub const FORMULA_STARTS: [char; 7] = ['=', '+', '-', '@', '\t', '\r', '\n'];

/// "1 epoch", "2 epochs".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Text that cannot move the cursor, recolour the terminal or turn the line around.
pub fn printable(text: &str) -> String {
    let is_command =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_command(c) { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// A number to this many significant digits, with all of its whole part and no trailing zeros.
pub fn figure(number: f64, digits: i32) -> String {
    if !number.is_finite() {
        return "-".to_owned();
    }
    let decimals = (f64::from(digits - 1) - number.abs().log10().floor()).clamp(0.0, 12.0);
    let text = format!("{number:.0$}", decimals as usize);
    match if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { &text }
    {
        "-0" => "0".to_owned(),
        text => text.to_owned(),
    }
}

/// A multiple of the joule or of the second.
#[derive(Clone, Copy)]
pub struct Unit(f64, &'static str);

impl Unit {
    pub fn of_energy(joules: f64) -> Unit {
        Unit::largest_for(
            joules,
            &[Unit(1.0, "J"), Unit(1e3, "kJ"), Unit(1e6, "MJ"), Unit(1e9, "GJ")],
        )
    }

    pub fn of_time(seconds: f64) -> Unit {
        Unit::largest_for(seconds / 3.0, &[Unit(1.0, "s"), Unit(60.0, "min"), Unit(3600.0, "h")])
    }

    pub fn of(self, amount: f64) -> f64 {
        amount / self.0
    }

    /// "energy (kJ)".
    pub fn label(self, quantity: &str) -> String {
        format!("{quantity} ({})", self.1)
    }

    fn largest_for(amount: f64, units: &[Unit]) -> Unit {
        *units.iter().rfind(|unit| amount.abs() >= unit.0).unwrap_or(&units[0])
    }

    fn spell(self, amount: f64) -> String {
        format!("{} {}", figure(self.of(amount), 3), self.1)
    }
}

pub fn energy(joules: Joules) -> String {
    Unit::of_energy(joules.0).spell(joules.0)
}

pub fn duration(time: Seconds) -> String {
    Unit::of_time(time.0).spell(time.0)
}

/// The energy and the time, with a dash for what is unknown.
pub fn amounts(usage: Option<Usage>) -> [String; 2] {
    [usage.and_then(|usage| usage.energy).map(energy), usage.map(|usage| duration(usage.time))]
        .map(or_dash)
}

pub fn limit_or_dash(limit: Option<Watts>) -> String {
    or_dash(limit.map(|limit| format!("{limit:.0}")))
}

pub fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits_in_a_unit_that_suits_them() {
        let figures = [0.0, -0.0, 0.000_123_4, 1.5, 99.96, 12_345.6, f64::NAN]
            .map(|number| figure(number, 3));
        assert_eq!(figures, ["0", "0", "0.000123", "1.5", "100", "12346", "-"]);
        assert_eq!([energy(Joules(999.0)), energy(Joules(2.5e6))], ["999 J", "2.5 MJ"]);
        assert_eq!(
            [90.0, 600.0, 36e3].map(|time| duration(Seconds(time))),
            ["90 s", "10 min", "10 h"]
        );
    }
}
