//! The flags that name stored results, and finding the jobs that they name.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::output::warn;
use crate::history::{Access, FILE_NAME, History};
use crate::types::job::check_name;
use crate::{Error, Result, Store};

#[derive(clap::Args)]
pub struct Results {
    /// The folder of results
    #[arg(long, value_name = "PATH", default_value_os_t = super::flags::default_dir())]
    pub dir: PathBuf,

    /// This job alone. The default is every job
    #[arg(long, value_name = "NAME")]
    pub job: Option<String>,
}

impl Results {
    /// The history, with all that waited on disk for it.
    pub fn history(&self) -> Result<History> {
        let mut history = History::at(&self.dir, &Store::Auto)?;
        if history.is_absent() {
            let dir = self.dir.display();
            return Err(Error::input(format!(
                "there is no {FILE_NAME} in {dir}. Train a job first, or give the folder that has \
                 it with --dir."
            )));
        }
        history.prepare(Access::Read)?;
        for job in self.folders() {
            history
                .deliver_unsent(&job)
                .unwrap_or_else(|error| vec![error])
                .into_iter()
                .for_each(warn);
        }
        Ok(history)
    }

    pub fn folders(&self) -> impl Iterator<Item = String> {
        let entries = std::fs::read_dir(&self.dir).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.path().is_dir())
            .filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// The jobs of `known` that --job names.
    pub fn chosen(&self, mut known: BTreeSet<String>) -> Result<BTreeSet<String>> {
        // A name becomes a folder, and a shared history may hold any text.
        known.retain(|name| check_name(name).is_ok());
        match &self.job {
            None => Ok(known),
            Some(job) if known.contains(job) => Ok([job.clone()].into()),
            Some(job) if known.is_empty() => {
                Err(Error::input(format!("there is no job {job:?}, and no other. Train it first.")))
            }
            Some(job) => Err(Error::input(format!(
                "there is no job {job:?}. Give --job one of: {}.",
                Vec::from_iter(known).join(", ")
            ))),
        }
    }
}
