//! Helpers for all test programs.
#![allow(dead_code)]

use std::collections::HashMap;
use std::path::Path;

/// The tests set limits only on simulated GPUs and stand-ins, and need to be free to.
#[used]
#[unsafe(link_section = ".init_array")]
static CLEAR_ENVIRONMENT: extern "C" fn() = {
    extern "C" fn clear() {
        if std::env::var_os("STAND_IN_DIR").is_none() {
            // SAFETY: this runs before `main`, when there is one thread.
            unsafe { std::env::remove_var("LEANBURN_POWER_CONTROL") };
        }
    }
    clear
};

#[derive(Clone, Debug, PartialEq)]
pub struct Row(pub HashMap<String, String>);

impl Row {
    pub fn text(&self, column: &str) -> &str {
        &self.0[column]
    }

    pub fn number(&self, column: &str) -> f64 {
        self.text(column).parse().unwrap_or_else(|_| panic!("{column} is no number in {self:?}"))
    }

    pub fn whole(&self, column: &str) -> usize {
        self.text(column).parse().unwrap()
    }
}

pub fn parse_csv(text: &str) -> Vec<Row> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(|row| Row(row.unwrap())).collect()
}

/// The rows of `runs`, `epochs` or `windows` for the job named "job".
pub fn table(results: impl AsRef<Path>, name: &str) -> Vec<Row> {
    parse_csv(&std::fs::read_to_string(results.as_ref().join(format!("job/{name}.csv"))).unwrap())
}

pub fn column(rows: &[Row], name: &str) -> Vec<String> {
    rows.iter().map(|row| row.text(name).to_owned()).collect()
}

#[track_caller]
pub fn assert_close(actual: f64, expected: f64, tolerance: f64) {
    assert!(
        (actual / expected - 1.0).abs() <= tolerance,
        "{actual} is not within {tolerance} of {expected}"
    );
}

#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}
