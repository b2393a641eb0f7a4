//! Appends each run, epoch and window to the job's CSV files as it ends.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::history::{self, History, PATIENCE, PathLock, Tally};
use crate::os::whole_file::unwritable;
use crate::results::tables::{self, FILES, LOGS, ResultFile};
use crate::types::error::{Error, Result};
use crate::types::event::{Event, names};

/// The most rows that wait while another process has the files.
const MOST_WAITING: usize = 65_536;

/// Processes on several nodes may share the files, so each writes whole rows under one lock.
pub struct CsvFiles {
    folder: PathBuf,
    waiting: VecDeque<Event>,
}

impl CsvFiles {
    pub fn new(folder: &Path) -> CsvFiles {
        CsvFiles { folder: folder.to_owned(), waiting: VecDeque::new() }
    }

    /// Makes sure that rows can be appended to each of the job's files. One that is missing, saved
    /// in another form, or short of rows after a kill is filled again from the history.
    pub fn prepare(&self, history: &History, job: &str, patience: Duration) -> Result<()> {
        let _lock = self.lock(patience).map_err(|error| unwritable(&self.folder, &error))?;
        let is_alone = || !history::is_any_run_alive(&self.folder);
        let is_stale = |table: &ResultFile, tally: Option<Tally>| {
            Ok(tally.is_none() || (is_alone() && tally != Some(history.tally(job, table.name)?)))
        };
        self.mend(history, job, is_stale)
    }

    /// Writes all of the files again from the history.
    pub fn rebuild(&self, history: &History, job: &str) -> Result<()> {
        let _lock = self.lock(PATIENCE).map_err(|error| unwritable(&self.folder, &error))?;
        self.mend(history, job, |_, _| match history::is_any_run_alive(&self.folder) {
            false => Ok(true),
            true => Err(Error::storage(format!(
                "a training is writing the files in {}. Wait for it, or give another folder with \
                 --output.",
                self.folder.display()
            ))),
        })
    }

    /// The highest number of a run that has ended an epoch or itself, or 0.
    pub fn last_run(&self) -> u64 {
        let of_table = |table| {
            let rows = csv::Reader::from_path(self.path_of(table)).ok()?.into_records();
            rows.map_while(|row| row.ok()).filter_map(|row| row.get(0)?.parse().ok()).max()
        };
        FILES[..2].iter().filter_map(of_table).max().unwrap_or(0)
    }

    /// Queues the event for [`CsvFiles::write`], if it changes a file.
    pub fn add(&mut self, event: &Event) {
        let has_row = FILES.iter().chain([&LOGS]).any(|table| table.event == event.name());
        if (has_row || resumed(event).is_some()) && self.waiting.len() < MOST_WAITING {
            self.waiting.push_back(event.clone());
        }
    }

    /// Writes what is queued. If another process has the files for longer than `patience`, it stays queued.
    pub fn write(&mut self, patience: Duration) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let lock = self.lock(patience);
        let is_busy = lock.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let mut events = if is_busy { VecDeque::new() } else { std::mem::take(&mut self.waiting) };
        let _lock = lock.map_err(|error| unwritable(&self.folder, &error))?;
        let mut outcome = Ok(());
        // A resumed run takes rows out, so the events are written in stretches that begin with one.
        for stretch in events.make_contiguous().chunk_by(|_, next| resumed(next).is_none()) {
            for table in FILES.iter().chain([&LOGS]) {
                let path = self.path_of(table);
                let written = resumed(&stretch[0])
                    .filter(|_| table.name != LOGS.name)
                    .map_or(Ok(()), |(run, epochs)| reopen(&path, table, run, epochs))
                    .and_then(|()| append(&path, table, stretch));
                outcome = outcome.and(written.map_err(|error| unwritable(&path, &error)));
            }
        }
        outcome
    }

    fn lock(&self, patience: Duration) -> io::Result<PathLock> {
        PathLock::take(&self.folder.join(".csv-lock"), patience, &|| Ok(()))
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
            let mut file = open(&path).map_err(unwritable)?;
            let tally = tally(table, &file).map_err(unwritable)?;
            if !is_stale(table, tally)? {
                continue;
            }
            let records = match &records {
                Some(records) => records,
                None => records.insert(history.records(job)?),
            };
            // A run that has begun meanwhile will append rows that these records may hold already.
            if is_stale(table, tally)? {
                table
                    .csv(records)
                    .and_then(|new| rewrite(&path, &mut file, &new))
                    .map_err(unwritable)?;
            }
        }
        Ok(())
    }

    fn path_of(&self, table: &ResultFile) -> PathBuf {
        table.path(&self.folder, "csv")
    }
}

/// The number and the whole epochs of the run, if the event is the start of a resumed one.
fn resumed(event: &Event) -> Option<(u64, u64)> {
    let whole = |field| event.get(field)?.to_string().parse().ok();
    (event.name() == names::RUN_STARTED).then(|| whole("run").zip(whole("epochs")))?
}

fn append(path: &Path, table: &ResultFile, events: &[Event]) -> io::Result<()> {
    let mut events = events.iter().filter(|event| event.name() == table.event).cloned().peekable();
    if events.peek().is_none() {
        return Ok(());
    }
    let mut file = open(path)?;
    let length = file.metadata()?.len();
    // A file in another form is rebuilt at the next start, with these rows.
    if length > 0 && table.name != LOGS.name && !has_header(table, &mut BufReader::new(&file))? {
        return Ok(());
    }
    let rows = tables::csv(&(table.columns)(), length == 0, events)?;
    // A full disk may take part of a row, which would spoil the next one too.
    file.write_all(&rows).inspect_err(|_| drop(file.set_len(length)))
}

fn has_header(table: &ResultFile, reader: &mut impl BufRead) -> io::Result<bool> {
    let mut header = Vec::new();
    reader.read_until(b'\n', &mut header)?;
    Ok(header.strip_suffix(b"\n") == Some((table.columns)().join(",").as_bytes()))
}

/// A run that failed and is resumed loses its row, and those of the epoch that it trains again.
fn reopen(path: &Path, table: &ResultFile, run: u64, epochs: u64) -> io::Result<()> {
    let (mut file, old, mut new) = (open(path)?, fs::read(path)?, Vec::new());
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

/// The tally of the file's rows, if it has our header and ends with a whole row.
fn tally(table: &ResultFile, file: &File) -> io::Result<Option<Tally>> {
    let (mut reader, mut last) = (BufReader::new(file), [0]);
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    if !has_header(table, &mut reader)? || last != *b"\n" {
        return Ok(None);
    }
    let mut rows =
        csv::ReaderBuilder::new().has_headers(false).from_reader(reader).into_byte_records();
    Ok(rows.try_fold((0, 0), |(count, sum): Tally, row| {
        let run = std::str::from_utf8(row.ok()?.get(0)?).ok()?.parse().ok()?;
        Some((count + 1, sum.checked_add(run)?))
    }))
}

/// Replaces a file's contents. If the file holds anything that the history does not, it is kept under another name. A
/// row that only lacks the columns of a later release holds nothing more, and `kind` follows from the others.
fn rewrite(path: &Path, file: &mut File, new: &[u8]) -> io::Result<()> {
    let old = fs::read(path)?;
    let header = old.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let columns = header.split(|&byte| byte == b',').count();
    let kind = header.split(|&byte| byte == b',').position(|name| name == b"kind");
    let rows = |bytes, columns| {
        let reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(bytes);
        let rows = reader.into_byte_records().flatten();
        rows.map(move |row| {
            let cells = row.iter().take(columns).enumerate().filter(|cell| Some(cell.0) != kind);
            Vec::from_iter(cells.map(|cell| cell.1.to_vec()))
        })
    };
    let new_rows: HashSet<_> = rows(new, columns).collect();
    if !rows(&old[..], usize::MAX).all(|row| new_rows.contains(&row)) {
        let mut names = (1..).map(|number| path.with_extension(format!("kept-{number}.csv")));
        names.find(|name| !name.exists()).map_or(Ok(()), |spare| fs::write(spare, &old))?;
    }
    file.set_len(0)?;
    file.write_all(new)
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).append(true).create(true).open(path)
}
