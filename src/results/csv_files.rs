//! Appends each run, epoch and window to the job's CSV files as it ends.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::file_lock::{self, Attempt, Kind};
use crate::history::{History, Tally};
use crate::results::tables::{self, FILES, LOGS, ResultFile};
use crate::suspension::Deferred;
use crate::types::error::{Error, Result};
use crate::types::event::{Event, names};
use crate::types::warning::{Warning, WarningKind};
use crate::whole_file::unwritable;

pub struct CsvFiles {
    folder: PathBuf,
    /// Shared by all who may append, so that one who finds it free knows that no row is on its way.
    writers: File,
}

impl CsvFiles {
    /// Makes sure that rows can be appended to each of the job's files. One that is missing, saved
    /// in another form, or short of rows after a kill is filled again from the history.
    pub fn prepare(folder: &Path, history: &History, job: &str) -> Result<CsvFiles> {
        let _no_suspension = Deferred::new();
        let (files, is_alone) = CsvFiles::lock(folder)?;
        files.mend(history, job, |table, tally| {
            Ok(tally.is_none() || (is_alone && tally != Some(history.tally(job, table.name)?)))
        })?;
        file_lock::wait_for(&files.writers, Kind::Shared);
        Ok(files)
    }

    /// Writes all of the files again from the history.
    pub fn rebuild(folder: &Path, history: &History, job: &str) -> Result<()> {
        match CsvFiles::lock(folder)? {
            (files, true) => files.mend(history, job, |_, _| Ok(true)),
            _ => Err(Error::storage(format!(
                "a training is writing the files in {}. Wait for it, or give another folder with \
                 --output.",
                folder.display()
            ))),
        }
    }

    pub fn handle(&self, event: &Event) -> Result<(), Warning> {
        let _no_suspension = Deferred::new();
        if event.name() == names::LOGGED {
            let path = self.path_of(&LOGS);
            return append(&path, &LOGS, event).map_err(|error| {
        let message = format!("cannot write {}: {error}. Training goes on. Free some space or mend the permissions.", path.display());
        Warning::new(WarningKind::Csv, message)
    });
        }
        let whole = |field| event.get(field)?.to_string().parse().ok();
        let resumed =
            whole("run").zip(whole("epochs")).filter(|_| event.name() == names::RUN_STARTED);
        FILES.iter().try_for_each(|table| {
            let path = self.path_of(table);
            let written = match resumed {
                Some((run, epochs)) => reopen(&path, table, run, epochs),
                None if table.event == event.name() => append(&path, table, event),
                None => Ok(()),
            };
            written.map_err(|error| {
                let message = format!(
                    "cannot write {}: {error}. Training goes on. Free some space or mend the \
                     permissions, and the next start rebuilds it from the history.",
                    path.display()
                );
                Warning::new(WarningKind::Csv, message)
            })
        })
    }

    /// With whether no other process has the files.
    fn lock(folder: &Path) -> Result<(CsvFiles, bool)> {
        let path = folder.join(".csv.lock");
        let writers = open(&path).map_err(|error| unwritable(&path, &error))?;
        let is_alone = file_lock::attempt(&writers, Kind::Exclusive) != Attempt::Busy;
        if !is_alone {
            file_lock::wait_for(&writers, Kind::Shared);
        }
        Ok((CsvFiles { folder: folder.to_owned(), writers }, is_alone))
    }

    fn mend(
        &self,
        history: &History,
        job: &str,
        is_stale: impl Fn(&ResultFile, Option<Tally>) -> Result<bool>,
    ) -> Result<()> {
        let mut records = None;
        for table in &FILES {
            let path = self.path_of(table);
            let unwritable = |error| unwritable(&path, &error);
            let mut file = open_locked(&path).map_err(unwritable)?;
            if is_stale(table, tally(table, &file).map_err(unwritable)?)? {
                let records = match &records {
                    Some(records) => records,
                    None => records.insert(history.records(job)?),
                };
                table
                    .csv(records)
                    .and_then(|new| rewrite(&path, &mut file, &new))
                    .map_err(unwritable)?;
            }
        }
        Ok(())
    }

    fn path_of(&self, table: &ResultFile) -> PathBuf {
        self.folder.join(format!("{}.csv", table.name))
    }
}

fn append(path: &Path, table: &ResultFile, event: &Event) -> io::Result<()> {
    let mut file = open_locked(path)?;
    let length = file.metadata()?.len();
    let row = tables::csv(&(table.columns)(), length == 0, [event.clone()])?;
    // A full disk may take part of a row, which would spoil the next one too.
    file.write_all(&row).inspect_err(|_| drop(file.set_len(length)))
}

/// A run that failed and is resumed loses its row, and those of the epoch that it trains again.
fn reopen(path: &Path, table: &ResultFile, run: u64, epochs: u64) -> io::Result<()> {
    let (mut file, old, mut new) = (open_locked(path)?, fs::read(path)?, Vec::new());
    let mut rows =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(&old[..]);
    let (mut row, mut start) = (csv::ByteRecord::new(), 0);
    while rows.read_byte_record(&mut row)? {
        let number = |column| std::str::from_utf8(row.get(column)?).ok()?.parse::<u64>().ok();
        let end = rows.position().byte() as usize;
        if number(0) != Some(run) || (table.event != names::RUN_ENDED && number(1) <= Some(epochs))
        {
            new.extend(&old[start..end]);
        }
        start = end;
    }
    if new.len() < old.len() { file.set_len(0).and_then(|()| file.write_all(&new)) } else { Ok(()) }
}

/// `None` unless the file has our header and ends with a whole row.
fn tally(table: &ResultFile, file: &File) -> io::Result<Option<Tally>> {
    let (mut reader, mut header, mut last) = (BufReader::new(file), Vec::new(), [0]);
    reader.read_until(b'\n', &mut header)?;
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    if header.strip_suffix(b"\n") != Some((table.columns)().join(",").as_bytes()) || last != *b"\n"
    {
        return Ok(None);
    }
    let mut rows =
        csv::ReaderBuilder::new().has_headers(false).from_reader(reader).into_byte_records();
    Ok(rows.try_fold((0, 0), |(count, sum): Tally, row| {
        let run = std::str::from_utf8(row.ok()?.get(0)?).ok()?.parse().ok()?;
        Some((count + 1, sum.checked_add(run)?))
    }))
}

/// If the file holds anything that the history does not, it is kept under another name. A row that
/// only lacks the columns of a later release holds nothing more.
fn rewrite(path: &Path, file: &mut File, new: &[u8]) -> io::Result<()> {
    let old = fs::read(path)?;
    let header = old.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let columns = header.split(|&byte| byte == b',').count();
    let rows = |bytes, columns| {
        let reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(bytes);
        let rows = reader.into_byte_records().flatten();
        rows.map(move |row| row.iter().take(columns).map(<[u8]>::to_vec).collect::<Vec<_>>())
    };
    let new_rows: HashSet<_> = rows(new, columns).collect();
    if !rows(&old[..], usize::MAX).all(|row| new_rows.contains(&row)) {
        let mut names = (1..).map(|number| path.with_extension(format!("kept-{number}.csv")));
        names.find(|name| !name.exists()).map_or(Ok(()), |spare| fs::write(spare, &old))?;
    }
    file.set_len(0)?;
    file.write_all(new)
}

/// Several processes may share a job, so each takes the file's lock and writes whole rows.
fn open_locked(path: &Path) -> io::Result<File> {
    let file = open(path)?;
    file_lock::wait_for(&file, Kind::Exclusive);
    Ok(file)
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).append(true).create(true).open(path)
}
