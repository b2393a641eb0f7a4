//! The tables of a job's results, as CSV and as JSON.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serializer;

use super::own_files;
use crate::types::event::{Event, Value, names};
use crate::types::record::{EpochRecord, LogRecord, Records, RunRecord, WindowRecord};
use crate::types::tables::Table;
use crate::types::text::FORMULA_STARTS;

/// Every release has begun each file with the same columns, at least this many.
const FIRST_COLUMNS: usize = 7;

/// One of a job's CSV files. Each row has the fields of one event.
pub struct ResultFile {
    pub name: &'static str,
    pub event: &'static str,
    pub columns: fn() -> Vec<&'static str>,
}

pub const FILES: [ResultFile; 3] = [
    ResultFile::of::<RunRecord>(names::RUN_ENDED),
    ResultFile::of::<EpochRecord>(names::EPOCH_ENDED),
    ResultFile::of::<WindowRecord>(names::WINDOW_ENDED),
];

/// The user's own figures. The history has them only from format 3 on, so their file is never rewritten.
pub const LOGS: ResultFile = ResultFile::of::<LogRecord>(names::LOGGED);

impl ResultFile {
    const fn of<R: Table>(event: &'static str) -> ResultFile {
        ResultFile { name: R::NAME, event, columns: R::header }
    }

    /// Where it goes in `folder`, with this `ending`.
    pub fn path(&self, folder: &Path, ending: &str) -> PathBuf {
        own_files::path(folder, &format!("{}.{ending}", self.name), &self.marks())
    }

    pub fn marks(&self) -> Vec<&'static str> {
        (self.columns)().into_iter().take(FIRST_COLUMNS).collect()
    }

    /// The file's rows, as the events that first wrote them.
    pub fn rows<'a>(&self, records: &'a Records) -> Box<dyn Iterator<Item = Event> + 'a> {
        match self.event {
            names::EPOCH_ENDED => Box::new(records.epochs.iter().map(EpochRecord::event)),
            names::WINDOW_ENDED => Box::new(records.windows.iter().map(WindowRecord::event)),
            names::LOGGED => Box::new(records.logs.iter().map(LogRecord::event)),
            _ => Box::new(
                records.runs.iter().filter(|run| run.outcome.is_some()).map(RunRecord::event),
            ),
        }
    }

    pub fn csv(&self, records: &Records) -> io::Result<Vec<u8>> {
        csv(&(self.columns)(), true, self.rows(records))
    }

    /// An array of objects, one on each line.
    pub fn json(&self, records: &Records) -> io::Result<Vec<u8>> {
        let (columns, mut text) = ((self.columns)(), b"[".to_vec());
        for (index, event) in self.rows(records).enumerate() {
            text.extend(if index == 0 { &b"\n"[..] } else { b",\n" });
            let fields = columns.iter().map(|column| (column, json_cell(&event, column)));
            serde_json::Serializer::new(&mut text).collect_map(fields)?;
        }
        text.extend(b"\n]\n");
        Ok(text)
    }
}

/// One row for each event, of its fields that `columns` names.
pub fn csv(
    columns: &[&str],
    with_header: bool,
    events: impl IntoIterator<Item = Event>,
) -> io::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    if with_header {
        writer.write_record(columns)?;
    }
    for event in events {
        writer.write_record(columns.iter().map(|column| cell(event.get(column))))?;
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

fn json_cell(event: &Event, column: &str) -> serde_json::Value {
    let value = event.get(column);
    if column != "device_energy_j" {
        return json_value(value);
    }
    let list = value.and_then(Value::as_str).unwrap_or("");
    list.split(' ').filter_map(|part| part.parse::<f64>().ok()).collect()
}

pub fn json_value(value: Option<&Value>) -> serde_json::Value {
    match value {
        Some(Value::Float(number)) => (*number).into(),
        Some(Value::Integer(number)) => (*number).into(),
        Some(other) => other.to_string().into(),
        None => serde_json::Value::Null,
    }
}

fn cell(value: Option<&Value>) -> String {
    match value {
        None => String::new(),
        Some(Value::Float(number)) if !number.is_finite() => String::new(),
        Some(Value::Text(text)) if text.trim_start_matches(' ').starts_with(FORMULA_STARTS) => {
            format!("'{text}")
        }
        Some(value) => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_and_unknown_stays_empty() {
        assert_eq!(cell(Some(&"=1+1".into())), "'=1+1");
        assert_eq!(cell(Some(&" @x".into())), "' @x");
        assert_eq!(cell(Some(&(-1.5).into())), "-1.5");
        assert_eq!(cell(Some(&f64::NAN.into())), "");
        assert_eq!(cell(None), "");
    }
}
