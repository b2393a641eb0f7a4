//! Appends each run, epoch and window to the job's CSV files as it ends.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::data::error::{Error, Result};
use crate::data::event::{Event, Value, Warning, names};

/// Columns are the event's fields of the same name. They are only ever appended.
pub struct Table {
    file: &'static str,
    pub event: &'static str,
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
                  energy_source,power_limit_w,steps_time_s,steps_energy_j,device_energy_j",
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
}

impl CsvFiles {
    /// Makes sure that rows can be appended to each file. One that is missing, or is not as it
    /// was written, is filled again from `stored`, and what was there is kept beside it.
    pub fn prepare(
        folder: &Path,
        stored: impl Fn(&Table) -> Result<Vec<Event>>,
    ) -> Result<CsvFiles> {
        for table in &TABLES {
            let path = folder.join(table.file);
            let unwritable = |error: io::Error| {
                Error::storage(format!(
                    "cannot write {}: {error}. Make it writable, or choose another results folder.",
                    path.display()
                ))
            };
            let mut file = open_locked(&path).map_err(unwritable)?;
            if !table.is_intact(&mut file).map_err(unwritable)? {
                let events = stored(table)?;
                table.rewrite(&path, &mut file, &events).map_err(unwritable)?;
            }
        }
        Ok(CsvFiles { folder: folder.to_owned() })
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
                 permissions, then delete the file: the next run rebuilds it from the history.",
                path.display()
            );
            Warning::new("csv", message)
        })
    }
}

impl Table {
    /// Whether the file has our header and ends with a whole row.
    fn is_intact(&self, file: &mut File) -> io::Result<bool> {
        let header = format!("{}\n", self.columns);
        let mut start = Vec::new();
        Read::by_ref(file).take(header.len() as u64).read_to_end(&mut start)?;
        if start != header.as_bytes() {
            return Ok(false);
        }
        let mut last = [0];
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last)?;
        Ok(last == *b"\n")
    }

    fn rewrite(&self, path: &Path, file: &mut File, events: &[Event]) -> io::Result<()> {
        if file.metadata()?.len() > 0 {
            let names = (1..).map(|number| path.with_extension(format!("kept-{number}.csv")));
            if let Some(spare) = names.into_iter().find(|name| !name.exists()) {
                fs::copy(path, spare)?;
            }
        }
        file.set_len(0)?;
        file.write_all(&self.render(true, events)?)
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
    let file = OpenOptions::new().read(true).append(true).create(true).open(path)?;
    file.lock()?;
    Ok(file)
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
