//! Writes to the history on behalf of a training that must go on when the history cannot.

use std::path::Path;

use crate::data::error::{Error, Result};
use crate::data::event::Warning;
use crate::data::record::{Profile, RunRecord, Series};
use crate::data::units::Watts;
use crate::edge::events::Events;
use crate::edge::history::{Access, History, Lease, Numbers, Settings, Update};

pub struct Journal {
    history: History,
    events: Events,
    series: Series,
    /// The series as last read, with this process's runs kept up to date.
    runs: Vec<RunRecord>,
    numbers: Numbers,
    /// This process's runs that are not over, or not wholly saved. Oldest first.
    open: Vec<Entry>,
}

struct Entry {
    /// The run's number in the history, once it has a row there.
    stored: Option<(u64, Lease)>,
    unsaved: Option<Update>,
}

impl Journal {
    pub fn open(dir: &Path, series: Series, events: Events) -> Result<Journal> {
        let history = History::open(dir, Access::Write)?;
        Ok(Journal {
            history,
            events,
            series,
            runs: Vec::new(),
            numbers: Numbers::default(),
            open: Vec::new(),
        })
    }

    pub fn runs(&self) -> &[RunRecord] {
        &self.runs
    }

    /// Chooses a run and stores it in one transaction, so that a process that starts at the same
    /// time sees it.
    pub fn begin<T>(
        &mut self,
        settings: &Settings,
        choose: impl Fn(&[RunRecord], Numbers) -> Result<(RunRecord, T)>,
    ) -> Result<(RunRecord, T)> {
        let has_trained = self.numbers.run > 0;
        let attempt = self.flush(true).and_then(|()| {
            self.history.exclusively(has_trained, || {
                let dead = self.history.abandon_dead_runs(&self.series.job)?;
                let runs = self.history.series(&self.series)?;
                let numbers = self.history.next_numbers(&self.series.job)?;
                let (run, extra) = choose(&runs, numbers)?;
                let lease = self.history.start_run(run.number, &run)?;
                self.history.save_settings(settings)?;
                Ok((dead, runs, numbers, run, extra, lease))
            })
        });
        let (run, extra, stored) = match attempt {
            Ok((dead, runs, numbers, run, extra, lease)) => {
                dead.iter().for_each(|run| self.events.emit(run.event()));
                (self.runs, self.numbers) = (runs, numbers);
                (run, extra, Some((numbers.run, lease)))
            }
            Err(error) if has_trained && error.is_storage() => {
                self.warn(&error);
                self.numbers.run += 1;
                let (run, extra) = choose(&self.runs, self.numbers)?;
                (run, extra, None)
            }
            Err(error) => return Err(error),
        };
        self.runs.push(run.clone());
        self.open.push(Entry { stored, unsaved: None });
        Ok((run, extra))
    }

    /// Takes over the latest run of the series whose process died, if there is one.
    pub fn resume(&mut self) -> Result<Option<RunRecord>> {
        let found = self.history.exclusively(false, || {
            let mut runs = self.history.series(&self.series)?;
            let Some(place) =
                runs.iter().rposition(|run| !run.is_probe && self.history.has_died(run))
            else {
                return Ok(None);
            };
            let run = runs.remove(place);
            let lease = self.history.start_run(run.number, &run)?;
            Ok(Some((runs, self.history.next_numbers(&self.series.job)?, run, lease)))
        })?;
        let Some((runs, numbers, run, lease)) = found else { return Ok(None) };
        (self.runs, self.numbers) = (runs, Numbers { run: numbers.run - 1, ..numbers });
        self.runs.push(run.clone());
        self.open.push(Entry { stored: Some((run.number, lease)), unsaved: None });
        Ok(Some(run))
    }

    pub fn profile(&self, batch_size: usize, found_limit: Option<Watts>) -> Profile {
        let stored = self.history.profile(&self.series, batch_size, found_limit);
        stored.inspect_err(|error| self.warn(error)).unwrap_or_default()
    }

    /// Saves news of the latest run. What cannot be saved is tried again with the next news.
    pub fn save(&mut self, mut update: Update) {
        if let Some(run) = self.runs.last_mut() {
            run.clone_from(&update.run);
        }
        let Some(entry) = self.open.last_mut() else { return };
        if let Some(earlier) = entry.unsaved.take() {
            update.epochs.splice(..0, earlier.epochs);
            update.windows.splice(..0, earlier.windows);
        }
        entry.unsaved = Some(update);
        if let Err(error) = self.flush(true) {
            self.warn(&error);
        }
    }

    fn flush(&mut self, is_training: bool) -> Result<()> {
        while let Some(entry) = self.open.first_mut() {
            let Some(update) = &entry.unsaved else { break };
            let newly_stored = self.history.exclusively(is_training, || {
                if let Some((number, _)) = entry.stored {
                    return self.history.save(number, update).map(|()| None);
                }
                // Another process may have taken the number that it has had so far.
                let number = self.history.next_numbers(&self.series.job)?.run;
                let lease = self.history.start_run(number, &update.run)?;
                self.history.save(number, update).map(|()| Some((number, lease)))
            })?;
            if update.run.outcome.is_some() {
                self.open.remove(0);
            } else {
                entry.unsaved = None;
                entry.stored = entry.stored.take().or(newly_stored);
            }
        }
        Ok(())
    }

    fn warn(&self, error: &Error) {
        let message =
            format!("{error} Training goes on, and saving is tried again after each epoch.");
        self.events.warn(Warning::new("history", message));
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // The training is over, so this last try can afford to wait.
        if let Err(error) = self.flush(false) {
            let message = format!(
                "{error} The latest records could not be saved in it. They are in the CSV files."
            );
            self.events.warn_again(Warning::new("history_incomplete", message));
        }
    }
}
