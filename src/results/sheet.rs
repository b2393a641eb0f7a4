//! Reads a CSV file as people and spreadsheets save it: in any common encoding, with any common
//! separator or decimal mark, and with titles, blank rows and extra columns.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use csv::StringRecord;

use crate::types::error::{Error, Result};
use crate::types::text::FORMULA_STARTS;

const MOST_MEGABYTES: u64 = 256;
/// The header is looked for in this many rows.
const MOST_TITLE_ROWS: usize = 50;
const LONGEST_LINE_KILOBYTES: usize = 64;
const SEPARATORS: [u8; 4] = *b",;\t|";

/// A CSV file's text. Its rows are parsed on each pass, so that memory stays near the file's size.
pub struct Sheet {
    path: PathBuf,
    header: Vec<String>,
    text: String,
    separator: u8,
    /// The number of records up to and with the header.
    skipped: usize,
    required: usize,
    /// Where the file's numbers show which it is.
    decimal_mark: Option<char>,
}

pub struct Row<'a> {
    sheet: &'a Sheet,
    line: usize,
    cells: StringRecord,
}

impl Sheet {
    /// `numeric` columns are required along with `textual` ones, and decide the decimal mark.
    pub fn read(path: &Path, textual: &[&str], numeric: &[&str]) -> Result<Sheet> {
        let text = decode(path)?;
        let required = [textual, numeric].concat();
        let (separator, header_row, header) = find_header(path, &text, &required)?;
        let (path, skipped, required) = (path.to_owned(), header_row + 1, required.len());
        let mut sheet =
            Sheet { path, header, text, separator, skipped, required, decimal_mark: None };
        let (mut commas, mut points) = (0, 0);
        for row in sheet.rows() {
            row.check_shape()?;
            for mark in numeric.iter().filter_map(|column| decimal_mark_of(row.text(column))) {
                *(if mark == ',' { &mut commas } else { &mut points }) += 1;
            }
        }
        sheet.decimal_mark = match (commas, points) {
            (0, 0) => (separator == b',').then_some('.'),
            _ => Some(if commas > points { ',' } else { '.' }),
        };
        Ok(sheet)
    }

    pub fn has(&self, column: &str) -> bool {
        self.header.iter().any(|name| name == column)
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let is_data = |(_, cells): &(usize, StringRecord)| {
            let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
            let is_note = filled == 0
                || (filled < self.required
                    && cells.get(0).is_some_and(|cell| cell.starts_with(['#', '`'])));
            // Files that were joined end to end repeat their header.
            !is_note && !cells.iter().map(column_name).eq(self.header.iter().map(String::as_str))
        };
        let rows = records(&self.text, self.separator).skip(self.skipped).filter(is_data);
        rows.map(|(line, cells)| Row { sheet: self, line, cells })
    }

    pub fn fault(&self, line: usize, cause_and_remedy: &str) -> Error {
        Error::input(format!("{}, line {line}: {cause_and_remedy}.", self.path.display()))
    }
}

impl Row<'_> {
    fn check_shape(&self) -> Result<()> {
        let Sheet { header, separator, required, .. } = self.sheet;
        let holds_a_row = |cell: &str| {
            cell.lines()
                .skip(1)
                .any(|line| line.matches(char::from(*separator)).count() + 1 >= *required)
        };
        if self.cells.iter().any(holds_a_row) {
            return Err(
                self.fault("a quote opens here and takes in the rows below. Close it or remove it")
            );
        }
        if self.cells.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
            return Err(self.fault(&format!(
                "it has {} cells under {} columns. Quote any cell that holds the separator",
                self.cells.len(),
                header.len()
            )));
        }
        Ok(())
    }

    /// Empty if the column is missing.
    pub fn text(&self, column: &str) -> &str {
        let index = self.sheet.header.iter().position(|name| name == column);
        index.and_then(|index| self.cells.get(index)).unwrap_or("")
    }

    /// Without the apostrophe that keeps a spreadsheet from running it.
    pub fn plain_text(&self, column: &str) -> &str {
        let text = self.text(column);
        text.strip_prefix('\'')
            .filter(|rest| rest.trim_start_matches(' ').starts_with(FORMULA_STARTS))
            .unwrap_or(text)
    }

    pub fn line(&self) -> usize {
        self.line
    }

    /// The cell's number, or `None` for an empty cell and the usual spellings of "not a number". A row that stops short
    /// of the column is an error, since the file may have been cut off.
    pub fn number_or_none(&self, column: &str) -> Result<Option<f64>> {
        if self.sheet.header.iter().position(|name| name == column) >= Some(self.cells.len()) {
            return Err(self.fault(&format!(
                "it ends before the column {column}. Complete the row or remove it"
            )));
        }
        let text = self.text(column);
        if ["", "nan", "na", "n/a", "#n/a", "null", "none", "inf", "-"]
            .iter()
            .any(|spelling| spelling.eq_ignore_ascii_case(text))
        {
            return Ok(None);
        }
        let unreadable = |remedy: &str| self.fault(&format!("{column} is {text:?}, {remedy}"));
        let mark = match self.sheet.decimal_mark.or_else(|| decimal_mark_of(text)) {
            None if text.contains([',', '.']) => {
                return Err(unreadable(
                    "where the mark could be a decimal or a thousands mark. Save numbers with no \
                     thousands marks",
                ));
            }
            mark => mark.unwrap_or('.'),
        };
        parse_number(text, mark).map(Some).ok_or_else(|| {
            unreadable(&format!(
                "which is not a number with {mark:?} as its decimal mark. Correct it or remove the \
                 row"
            ))
        })
    }

    pub fn number(&self, column: &str) -> Result<f64> {
        self.number_or_none(column)?.ok_or_else(|| self.no_value(column))
    }

    pub fn no_value(&self, column: &str) -> Error {
        self.fault(&format!("{column} has no value. Fill it in or remove the row"))
    }

    pub fn fault(&self, cause_and_remedy: &str) -> Error {
        self.sheet.fault(self.line, cause_and_remedy)
    }
}

fn decode(path: &Path) -> Result<String> {
    let most = MOST_MEGABYTES << 20;
    let unreadable =
        |error| Error::input(format!("cannot read {}: {error}. Check the path.", path.display()));
    let too_large = || {
        Error::input(format!(
            "{} is over {MOST_MEGABYTES} MB. Keep only the rows that you need.",
            path.display()
        ))
    };
    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > most {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(file.metadata().map_err(unreadable)?.len() as usize + 1);
    if file.take(most + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > most {
        return Err(too_large());
    }
    if matches!(bytes[..], [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..]) {
        return Err(Error::input(format!(
            "{} is a workbook or an archive. Save it as CSV.",
            path.display()
        )));
    }
    let lines = || bytes.split(|byte| matches!(byte, b'\n' | b'\r'));
    if lines().any(|line| line.len() > LONGEST_LINE_KILOBYTES << 10) {
        return Err(Error::input(format!(
            "{} has a line of over {LONGEST_LINE_KILOBYTES} KB. Check that it is a CSV file, with \
             one row on each line.",
            path.display()
        )));
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&bytes, true);
    // A byte order mark overrides the detector.
    let mut text = match detector.guess(None, Utf8Detection::Allow).decode(&bytes).0 {
        Cow::Owned(text) => text,
        Cow::Borrowed(_) => String::from_utf8(bytes).unwrap_or_default(),
    };
    let mut previous = ' ';
    text.retain(|letter| match letter {
        '\0' | '\u{1a}' | '\u{feff}' => false,
        _ => (std::mem::replace(&mut previous, letter), letter) != ('\r', '\n'),
    });
    let mut bytes = text.into_bytes();
    bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    Ok(String::from_utf8(bytes).unwrap_or_default())
}

fn records(text: &str, separator: u8) -> impl Iterator<Item = (usize, StringRecord)> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    // With valid text and flexible rows, the reader has no errors to give.
    builder.from_reader(text.as_bytes()).into_records().flatten().map(move |cells| {
        let (line, byte) = cells
            .position()
            .map_or((0, 0), |position| (position.line() as usize, position.byte() as usize));
        // A record's position is that of the empty lines before it.
        (line + text.as_bytes().iter().skip(byte).take_while(|&&byte| byte == b'\n').count(), cells)
    })
}

/// The separator, the header's place among the records, and its column names.
fn find_header(path: &Path, text: &str, required: &[&str]) -> Result<(u8, usize, Vec<String>)> {
    let rows = |separator| {
        let named = move |(place, (line, cells)): (usize, (usize, StringRecord))| {
            (separator, place, line, cells.iter().map(column_name).collect::<Vec<_>>())
        };
        records(text, separator).take(MOST_TITLE_ROWS).enumerate().map(named)
    };
    let missing = |names: &[String]| {
        required
            .iter()
            .copied()
            .filter(|column| !names.iter().any(|name| name == column))
            .collect::<Vec<_>>()
    };
    let nearest =
        SEPARATORS.into_iter().flat_map(rows).min_by_key(|(.., names)| missing(names).len());
    let Some((separator, place, line, names)) = nearest else {
        return Err(Error::input(format!(
            "{} is empty. It needs the columns {}.",
            path.display(),
            required.join(", ")
        )));
    };
    let fault = |cause: String| Error::input(format!("{}, line {line}: {cause}.", path.display()));
    if let lacking @ [_, ..] = &missing(&names)[..] {
        return Err(fault(format!(
            "the header lacks {}. It needs the columns {}",
            lacking.join(", "),
            required.join(", ")
        )));
    }
    match required.iter().find(|column| names.iter().filter(|name| name == column).count() > 1) {
        Some(column) => Err(fault(format!("the column {column} is there twice. Remove one"))),
        None => Ok((separator, place, names)),
    }
}

fn column_name(cell: &str) -> String {
    cell.trim_matches(['#', '"', ' ']).to_lowercase().replace([' ', '-', '\u{a0}'], "_")
}

/// The decimal mark that a number must have, if it could not be read the other way.
fn decimal_mark_of(text: &str) -> Option<char> {
    text.find([',', '.'])?;
    match (parse_number(text, '.'), parse_number(text, ',')) {
        (Some(_), None) => Some('.'),
        (None, Some(_)) => Some(','),
        _ => None,
    }
}

/// Thousands marks are taken only where they stand between groups of three digits.
fn parse_number(text: &str, decimal_mark: char) -> Option<f64> {
    // Nearly every cell is plain.
    if text.bytes().all(|byte| byte.is_ascii_digit() || (byte == b'.' && decimal_mark == '.')) {
        return text.parse().ok().filter(|number: &f64| number.is_finite());
    }
    let (text, unit) =
        text.strip_suffix('%').map_or((text, 1.0), |percent| (percent.trim_end(), 100.0));
    let (whole, fraction) = text.split_once(decimal_mark).unwrap_or((text, ""));
    let groups: Vec<&str> = whole.split([',', '.', ' ', '\'', '’', '\u{a0}', '\u{202f}']).collect();
    if let [first, rest @ ..] = &groups[..]
        && !rest.is_empty()
    {
        let first = first.trim_start_matches(['-', '+']);
        let are_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
        let leads = (1..=3).contains(&first.len()) && !first.starts_with('0') && are_digits(first);
        if !leads || !rest.iter().all(|group| group.len() == 3 && are_digits(group)) {
            return None;
        }
    }
    let point = if fraction.is_empty() { "" } else { "." };
    format!("{}{point}{fraction}", groups.concat())
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
        .map(|number| number / unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_by_their_decimal_mark() {
        for (text, mark, number) in [
            ("1.234,5", ',', 1234.5),
            ("1,234.5", '.', 1234.5),
            ("1 024", '.', 1024.0),
            ("1,5e-3", ',', 0.0015),
            ("1e3", '.', 1000.0),
            ("60%", '.', 0.6),
        ] {
            assert_eq!(parse_number(text, mark), Some(number), "{text}");
        }
        for wrong in
            ["1,5", "0,500", "1,23,456", "1.2.3", "12 W", "infinity", "5%%", &"%".repeat(60_000)]
        {
            assert_eq!(parse_number(wrong, '.'), None, "{wrong}");
        }
        assert_eq!(
            ["0,5", "0.125", "1,024", "7"].map(decimal_mark_of),
            [Some(','), Some('.'), None, None]
        );
    }
}
