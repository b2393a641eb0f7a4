//! Appends each run, epoch and window to the job's CSV files as it ends.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use crate::data::error::{Error, Result};
use crate::data::event::{Event, Value, Warning, names};
use crate::edge::history::History;

/// Columns are the event's fields of the same name. They are only ever appended.
struct Table {
    file: &'static str,
    event: &'static str,
    columns: &'static str,
}

const TABLES: [Table; 3] = [
    Table {
        file: "runs.csv",
        event: names::RUN_ENDED,
        columns: "run,batch_size,power_limit_w,epochs,outcome,time_s,energy_j,cost,energy_source,\
                  recurrence,kind,started_at,hardware,target,eta,top_power_w,reason",
    },
    Table {
        file: "epochs.csv",
        event: names::EPOCH_ENDED,
        columns: "run,epoch,steps,time_s,energy_j,metric,\
                  energy_source,power_limit_w,steps_time_s,steps_energy_j,device_energy_j,data_wait_s",
    },
    Table {
        file: "windows.csv",
        event: names::WINDOW_ENDED,
        columns: "run,epoch,first_step,warmup_steps,profile_steps,power_limit_w,time_s,energy_j,\
                  energy_source,batch_size,samples,weight,disturbance",
    },
];

pub struct CsvFiles {
    folder: PathBuf,
    /// Shared by all who may append, so that one who finds it free knows that no row is on its way.
    _writers: File,
}

impl CsvFiles {
    /// Makes sure that rows can be appended to each of the job's files. One that is missing, saved
    /// in another form, or short of rows after a kill is filled again from the history.
    pub fn prepare(folder: &Path, history: &History, job: &str) -> Result<CsvFiles> {
        let unwritable = |path: &Path, error: io::Error| {
            Error::storage(format!(
                "cannot write {}: {error}. Make it writable, or choose another results folder.",
                path.display()
            ))
        };
        let lock_path = folder.join(".csv.lock");
        let writers = open(&lock_path).map_err(|error| unwritable(&lock_path, error))?;
        let is_alone = writers.try_lock().is_ok();
        if !is_alone {
            writers.lock_shared().map_err(|error| unwritable(&lock_path, error))?;
        }
        for table in &TABLES {
            let path = folder.join(table.file);
            let unwritable = |error| unwritable(&path, error);
            let mut file = open_locked(&path).map_err(unwritable)?;
            let rows = table.count_rows(&file).map_err(unwritable)?;
            if rows.is_none() || (is_alone && rows != Some(history.count(job, table.event)?)) {
                table
                    .rewrite(&path, &mut file, &history.events(job, table.event)?)
                    .map_err(unwritable)?;
            }
        }
        writers.lock_shared().map_err(|error| unwritable(&lock_path, error))?;
        Ok(CsvFiles { folder: folder.to_owned(), _writers: writers })
    }

    pub fn append(&self, event: &Event) -> Result<(), Warning> {
        let Some(table) = TABLES.iter().find(|table| table.event == event.name()) else {
            return Ok(());
        };
        let path = self.folder.join(table.file);
        let write = || {
            let mut file = open_locked(&path)?;
            let is_new = file.metadata()?.len() == 0;
            file.write_all(&table.render(is_new, std::slice::from_ref(event))?)
        };
        write().map_err(|error: io::Error| {
            let message = format!(
                "cannot write {}: {error}. Training goes on. Free some space or mend the \
                 permissions, and the next start rebuilds it from the history.",
                path.display()
            );
            Warning::new("csv", message)
        })
    }
}

impl Table {
    /// `None` unless the file has our header and ends with a whole row.
    fn count_rows(&self, file: &File) -> io::Result<Option<usize>> {
        let (mut reader, mut line, mut rows) = (BufReader::new(file), Vec::new(), 0);
        reader.read_until(b'\n', &mut line)?;
        if line.strip_suffix(b"\n") != Some(self.columns.as_bytes()) {
            return Ok(None);
        }
        while line.ends_with(b"\n") {
            line.clear();
            rows += usize::from(reader.read_until(b'\n', &mut line)? > 0);
        }
        Ok(line.is_empty().then_some(rows))
    }

    /// If the file holds anything that the history does not, it is kept under another name.
    fn rewrite(&self, path: &Path, file: &mut File, events: &[Event]) -> io::Result<()> {
        let (old, new) = (fs::read(path)?, self.render(true, events)?);
        let new_lines: HashSet<&[u8]> = new.split(|&byte| byte == b'\n').collect();
        if !old.split(|&byte| byte == b'\n').all(|line| new_lines.contains(line)) {
            let mut names = (1..).map(|number| path.with_extension(format!("kept-{number}.csv")));
            names.find(|name| !name.exists()).map_or(Ok(()), |spare| fs::write(spare, &old))?;
        }
        file.set_len(0)?;
        file.write_all(&new)
    }

    fn render(&self, with_header: bool, events: &[Event]) -> io::Result<Vec<u8>> {
        render(&self.columns.split(',').collect::<Vec<_>>(), with_header, events)
    }
}

/// One row for each event, of its fields that `columns` names.
pub fn render(columns: &[&str], with_header: bool, events: &[Event]) -> io::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    if with_header {
        writer.write_record(columns)?;
    }
    for event in events {
        writer.write_record(columns.iter().map(|column| cell(event.get(column))))?;
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

/// Several processes may share a job, so each takes the file's lock and writes whole rows.
fn open_locked(path: &Path) -> io::Result<File> {
    let file = open(path)?;
    file.lock()?;
    Ok(file)
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).append(true).create(true).open(path)
}

fn cell(value: Option<&Value>) -> String {
    match value {
        None => String::new(),
        Some(Value::Float(number)) if !number.is_finite() => String::new(),
        // A spreadsheet would run these as a formula.
        Some(Value::Text(text)) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => {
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
        assert_eq!(cell(Some(&(-1.5).into())), "-1.5");
        assert_eq!(cell(Some(&f64::NAN.into())), "");
        assert_eq!(cell(None), "");
    }
}
