//! Keeps on disk what could not be saved in the history, one file for each run, until it can be.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::migration::{self, LATEST};
use super::sql::{self, Cell, Row};
use crate::os::whole_file;
use crate::types::error::Result;
use crate::types::record::Update;
use crate::types::tables::Table;

type Object = BTreeMap<String, Cell>;

/// The rows are as the history would have them.
#[derive(Serialize, Deserialize)]
struct Unsent {
    format: i64,
    history: String,
    run: Object,
    follows: Option<String>,
    epochs: Vec<Object>,
    windows: Vec<Object>,
    #[serde(default)]
    logs: Vec<Object>,
    profile: Object,
}

pub fn keep(job_folder: &Path, history_id: &str, update: &Update) -> io::Result<()> {
    let run = &update.run;
    let unsent = Unsent {
        format: LATEST,
        history: history_id.to_owned(),
        run: object(run),
        follows: update.follows.clone(),
        epochs: update.epochs.iter().map(object).collect(),
        windows: update.windows.iter().map(object).collect(),
        logs: update.logs.iter().map(object).collect(),
        profile: object(&update.profile),
    };
    whole_file::write(&path_of(job_folder, &run.id), &serde_json::to_vec(&unsent)?)
}

pub fn discard(job_folder: &Path, run_id: &str) {
    // One that stays is delivered again, which changes nothing.
    let _ = fs::remove_file(path_of(job_folder, run_id));
}

/// The ids of the runs that have a file here.
pub fn waiting(job_folder: &Path) -> Vec<String> {
    let id_of = |entry: fs::DirEntry| {
        Some(entry.file_name().to_str()?.strip_prefix("unsent-")?.strip_suffix(".json")?.to_owned())
    };
    fs::read_dir(job_folder).into_iter().flatten().flatten().filter_map(id_of).collect()
}

/// Reads the records that wait for a history. `None` if the file has gone meanwhile, or is for another history.
pub fn read(
    job_folder: &Path,
    run_id: &str,
    is_ours: impl Fn(&str) -> bool,
) -> Result<Option<Update>> {
    let path = path_of(job_folder, run_id);
    let origin = format!("file {}", path.display());
    let unsent: Unsent = match fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        unsent => unsent.map_err(|error| sql::damaged(&origin, &error.to_string()))?,
    };
    if unsent.format > LATEST {
        return Err(migration::too_new(&origin, unsent.format));
    }
    let update = Update {
        run: record(&origin, unsent.run)?,
        follows: unsent.follows,
        epochs: records(&origin, unsent.epochs)?,
        windows: records(&origin, unsent.windows)?,
        logs: records(&origin, unsent.logs)?,
        profile: record(&origin, unsent.profile)?,
        is_final: true,
    };
    Ok(is_ours(&unsent.history).then_some(update))
}

fn object(record: &impl Table) -> Object {
    sql::fields_of(record).into_iter().map(|(column, cell)| (column.to_owned(), cell)).collect()
}

fn record<R: Table>(origin: &str, object: Object) -> Result<R> {
    let (columns, cells): (Vec<String>, Vec<Cell>) = object.into_iter().unzip();
    Row { origin, columns: &columns, cells: &cells }.record()
}

fn records<R: Table>(origin: &str, objects: Vec<Object>) -> Result<Vec<R>> {
    objects.into_iter().map(|object| record(origin, object)).collect()
}

fn path_of(job_folder: &Path, run_id: &str) -> PathBuf {
    job_folder.join(format!("unsent-{}.json", run_id.replace('/', "")))
}
