//! Finds a metric in the lines that a command prints.

use std::collections::BTreeSet;

use regex_lite::Regex;

/// Only this many bytes of a line are searched.
const LONGEST_LINE: usize = 1 << 16;
const MOST_NAMES: usize = 20;
/// What may stand between a name and its number, as in `"loss": "3.9"` and `loss = tensor(3.9)`.
const BETWEEN: &str = r#"["']?(?:\s*[:=]\s*|\s+(?:is\s+)?)(?:[\w.]+\()?["']?"#;
/// A word before a name that says whether its value is of the training data or of an evaluation.
const SPLIT: &str = r"(?:(?:(train|training)|(val|valid|validation|eval|test|dev))[ /])?";
/// It takes in a comma between digits, so that `1,234` fails to parse and is not read as 1.
const NUMBER: &str = r"([-+]?(?:\d+(?:,\d+)*\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|[-+]?inf\b)";

pub struct Printed {
    wanted: Regex,
    any: Regex,
    colours: Regex,
    /// The values that have not been taken yet.
    pub values: Vec<f64>,
    latest: Option<f64>,
    /// Whether the name has come as an evaluation's. Its other values are then left out.
    is_evaluated: bool,
    /// The names that have come with numbers, while the wanted one has not.
    names: BTreeSet<String>,
}

impl Printed {
    /// `None` if the name is too long to search for.
    pub fn new(name: &str) -> Option<Printed> {
        let name = regex_lite::escape(name.trim_end_matches([' ', ':', '=']));
        Some(Printed {
            wanted: Regex::new(&format!(r"(?i)(?:^|[^\w]){SPLIT}{name}{BETWEEN}{NUMBER}")).ok()?,
            any: Regex::new(&format!(r"(?i)((?:[a-z]+ )?[a-z][\w@/.-]*){BETWEEN}{NUMBER}")).ok()?,
            colours: Regex::new(r"\x1b\[[0-9;?]*[A-Za-z]").ok()?,
            values: Vec::new(),
            latest: None,
            is_evaluated: false,
            names: BTreeSet::new(),
        })
    }

    /// Takes a stream's next bytes. `open` is its unfinished line.
    pub fn read(&mut self, open: &mut Vec<u8>, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            open.extend(piece.iter().take(LONGEST_LINE.saturating_sub(open.len())));
            if piece.ends_with(b"\n") || piece.ends_with(b"\r") {
                self.read_line(&std::mem::take(open), piece.ends_with(b"\r"));
            }
        }
    }

    pub fn read_line(&mut self, line: &[u8], is_redrawn: bool) {
        if !line.iter().any(|byte| byte.is_ascii_digit() || b"nN".contains(byte)) {
            return;
        }
        let line = String::from_utf8_lossy(line);
        let line = self.colours.replace_all(&line, "");
        let mut value = None;
        for found in self.wanted.captures_iter(&line).filter(|found| found.get(1).is_none()) {
            self.is_evaluated |= found.get(2).is_some();
            if found.get(2).is_some() == self.is_evaluated {
                value = found[3].parse().ok();
            }
        }
        // A progress bar shows its latest metric again and again.
        if let Some(value) = value.filter(|&value| !is_redrawn || self.latest != Some(value)) {
            self.values.push(value);
            self.latest = Some(value);
        } else if self.latest.is_none() {
            self.names.extend(self.any.captures_iter(&line).map(|found| found[1].to_owned()));
            // A metric's name is short, and a message's words are many.
            while self.names.len() > MOST_NAMES {
                let is_metric = |name: &String| crate::types::metric::falls_by_name(name).is_some();
                let least =
                    self.names.iter().max_by_key(|name| (!is_metric(name), name.len())).cloned();
                self.names.retain(|name| Some(name) != least.as_ref());
            }
        }
    }

    /// `None` once the wanted name has come.
    pub fn other_names(&self) -> Option<Vec<String>> {
        self.latest.is_none().then(|| self.names.iter().cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, text: &str) -> Printed {
        let (mut printed, mut open) = (Printed::new(name).unwrap(), Vec::new());
        text.as_bytes().chunks(3).for_each(|bytes| printed.read(&mut open, bytes));
        printed
    }

    #[test]
    fn a_metric_is_found_in_the_usual_ways_to_print_one() {
        for (name, text, values) in [
            ("val loss", "step 250: train loss 4.1, val loss 3.94\r\n", &[3.94][..]),
            ("Acc@1", " * Acc@1=71.2 Acc@10=99.0\n * Acc@1 72.5%\n", &[71.2, 72.5]),
            ("acc", "{\"val_acc\": 1, \"acc\": 9.5e-1}\n{'acc': '0.96'}\n", &[0.95, 0.96]),
            ("Val Loss:", "\x1b[1mval loss\x1b[0m = tensor(-.5).\n", &[-0.5]),
            ("f1 (macro)", "f1 (macro) is 0.7.\n", &[0.7]),
            (
                "loss",
                "val loss 1 | train loss 2\niter 5: loss 3\ntrain/loss 4 val/loss 5\n",
                &[1.0, 5.0],
            ),
            ("ppl", "ppl 1,234.5\nppl 3,94\nppl 7, step 2\nppl=0.5,1\n", &[7.0, 0.5]),
            ("train loss", "val loss 1 | train loss 2\n", &[2.0]),
            ("loss", "1/9 loss=2\r2/9 loss=2\r3/9 loss=1\r", &[2.0, 1.0]),
            ("loss", "loss 2\nloss 2\nloss information\nloss: inf\n", &[2.0, 2.0, f64::INFINITY]),
        ] {
            assert_eq!(read(name, text).values, values, "{text}");
        }
    }

    #[test]
    fn the_names_that_came_are_listed_if_the_wanted_one_did_not() {
        let noise = String::from_iter(('a'..='z').map(|letter| format!("{letter}{letter} 1\n")));
        let printed = read("accuracy", &format!("{noise}epoch 1: train loss 2.5, val_acc=0.3\n"));
        let names = printed.other_names().unwrap();
        assert!(
            names.contains(&"train loss".into()) && names.contains(&"val_acc".into()),
            "{names:?}"
        );
        assert_eq!(read("val_acc", "val_acc=0.3\n").other_names(), None);
    }
}
