//! Writes to the history on behalf of a training that must go on when the history cannot.

use std::time::{Duration, Instant};

use crate::events::Events;
use crate::history::{self, History, Lease, PATIENCE, StoredJob};
use crate::tuning::blocks::WINDOWS_KEPT;
use crate::types::error::{Error, Result};
use crate::types::record::{Numbers, Profile, RunRecord, Update};
use crate::types::warning::{Warning, WarningKind};

/// How long a save waits for the history in the middle of a run, where it can be tried again.
pub const PATIENCE_WHILE_TRAINING: Duration = Duration::from_secs(2);
/// When the training is over, a server that is restarting gets this long to come back.
const LAST_TRIES: Duration = Duration::from_secs(5);

pub struct Ledger {
    history: History,
    events: Events,
    job: String,
    /// The series as last read, with this process's runs kept up to date.
    runs: Vec<RunRecord>,
    /// The numbers that come next, as far as this process knows.
    next: Numbers,
    /// The last one used, for when the history is away.
    profile: Option<(RunRecord, Profile)>,
    /// This process's runs that are not over, or not wholly saved. Oldest first.
    open: Vec<Entry>,
}

struct Entry {
    _lease: Option<Lease>,
    unsaved: Option<Update>,
    /// Whether all of that is in the job's folder.
    is_on_disk: bool,
}

impl Ledger {
    pub fn new(history: History, job: &str, events: Events) -> Ledger {
        let (job, next) = (job.to_owned(), Numbers::default());
        Ledger { history, events, job, runs: Vec::new(), next, profile: None, open: Vec::new() }
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn runs(&self) -> &[RunRecord] {
        &self.runs
    }

    pub fn next_run(&self) -> Result<u64> {
        if self.has_trained() {
            Ok(self.next.run)
        } else {
            Ok(self.history.next_numbers(&self.job)?.run)
        }
    }

    /// Chooses a run and stores it in one transaction, so that a process that starts at the same
    /// time sees it.
    pub fn begin<T>(
        &mut self,
        job: &StoredJob,
        choose: impl Fn(&[RunRecord], Numbers) -> Result<(RunRecord, T)>,
    ) -> Result<(RunRecord, T)> {
        let task = slurm_task().map_or(String::new(), |task| task + "-");
        let (id, mut lease) = (task + &history::new_id(), None);
        let choose = |runs: &[RunRecord], numbers| {
            choose(runs, numbers).map(|(run, extra)| (RunRecord { id: id.clone(), ..run }, extra))
        };
        let mut runs = std::mem::take(&mut self.runs);
        let attempt = self.history.lease(&self.job, &id).and_then(|taken| {
            lease = Some(taken);
            self.flush(PATIENCE)?;
            self.history.deliver_unsent(&self.job)?;
            self.history.exclusively(&self.job, PATIENCE, || {
                let dead = self.history.abandon_dead_runs(&self.job)?;
                self.history.refresh(&job.series, &mut runs)?;
                let numbers = self.history.next_numbers(&self.job)?;
                let chosen = choose(&runs, numbers);
                if let Ok((run, _)) = &chosen {
                    self.history.put_run(run)?;
                    self.history.save_job(job)?;
                }
                Ok((dead, numbers, chosen))
            })
        });
        self.runs = runs;
        let (run, extra) = match attempt {
            Ok((dead, numbers, chosen)) => {
                dead.iter().for_each(|run| self.events.emit(run.event()));
                self.next = numbers;
                chosen?
            }
            Err(error) if self.has_trained() => {
                self.warn(&error);
                self.runs.retain(|run| run.series == job.series);
                choose(&self.runs, self.next)?
            }
            Err(error) => return Err(error),
        };
        self.next = Numbers {
            run: run.number + 1,
            recurrence: self.next.recurrence.max(run.recurrence + 1),
        };
        self.runs.push(run.clone());
        self.open.push(Entry { _lease: lease, unsaved: None, is_on_disk: false });
        Ok((run, extra))
    }

    /// Takes over the job's latest run that died or failed, of those that pass `check`. If none of
    /// them does, that is an error, and they stay as they are. A requeued task takes only its own.
    pub fn resume(
        &mut self,
        check: impl Fn(&RunRecord) -> Result<()>,
    ) -> Result<Option<RunRecord>> {
        let found = self.history.exclusively(&self.job, PATIENCE, || {
            let own =
                match slurm_task().filter(|_| std::env::var_os("SLURM_RESTART_COUNT").is_some()) {
                    Some(task) => Some(self.history.run_of_task(&self.job, &task)?),
                    None => None,
                };
            let mut dead = match own {
                Some(own) => Vec::from_iter(own),
                None => [
                    self.history.dead_runs(&self.job)?,
                    Vec::from_iter(self.history.failed_run(&self.job)?),
                ]
                .concat(),
            };
            dead.retain(|run| !run.is_probe);
            let Some(chosen) = dead.iter().rfind(|run| check(run).is_ok()).or(dead.last()) else {
                return Ok(None);
            };
            check(chosen)?;
            self.history.reopen(chosen)?;
            let mut runs = Vec::new();
            self.history.refresh(&chosen.series, &mut runs)?;
            let Some(place) = runs.iter().position(|run| run.id == chosen.id) else {
                return Ok(None);
            };
            let run = runs.remove(place);
            let lease = self.history.lease(&self.job, &run.id)?;
            Ok(Some((runs, self.history.next_numbers(&self.job)?, run, lease)))
        })?;
        let Some((runs, numbers, run, lease)) = found else { return Ok(None) };
        (self.runs, self.next) = (runs, numbers);
        self.runs.push(run.clone());
        self.open.push(Entry { _lease: Some(lease), unsaved: None, is_on_disk: false });
        Ok(Some(run))
    }

    /// Leaves the run that was resumed as it was found, for another try.
    pub fn give_back(&mut self) {
        self.open.pop();
        let Some(run) = self.runs.last() else { return };
        self.history.forget_heartbeat(run).unwrap_or_else(|error| self.warn(&error));
    }

    pub fn profile(&mut self, run: &RunRecord) -> Profile {
        let profile = self.history.profile(run).unwrap_or_else(|error| {
            self.warn(&error);
            let key = |run: &RunRecord| (run.series.clone(), run.batch_size, run.found_limit);
            self.profile
                .take()
                .filter(|(last, _)| key(last) == key(run))
                .unwrap_or_else(|| (run.clone(), Profile::default()))
                .1
        });
        self.profile = Some((run.clone(), profile.clone()));
        profile
    }

    /// Takes news of the latest run, for the next [`Ledger::save`].
    pub fn note(&mut self, mut update: Update) {
        if let Some(run) = self.runs.last_mut() {
            run.clone_from(&update.run);
        }
        if let Some((_, profile)) = &mut self.profile {
            let mut windows = [&profile.windows[..], &update.windows].concat();
            windows.retain(|window| window.generation == update.profile.generation);
            windows.drain(..windows.len().saturating_sub(WINDOWS_KEPT));
            *profile = Profile { windows, ..update.profile };
        }
        let Some(entry) = self.open.last_mut() else { return };
        if let Some(earlier) = entry.unsaved.take() {
            update.epochs.splice(..0, earlier.epochs);
            update.windows.splice(..0, earlier.windows);
        }
        (entry.unsaved, entry.is_on_disk) = (Some(update), false);
    }

    /// What cannot be saved is kept on disk, and tried again with the next news.
    pub fn save(&mut self) {
        let Err(error) = self.flush(PATIENCE_WHILE_TRAINING) else { return };
        self.warn(&error);
        if let Err(error) = self.keep_unsent() {
            let message = format!(
                "records that the history did not take cannot be kept on disk either ({error}), \
                 so a crash would lose them. Free some space in the results folder."
            );
            self.events.warn(Warning::new(WarningKind::Spool, message));
        }
    }

    pub fn flush(&mut self, patience: Duration) -> Result<()> {
        while let Some(entry) = self.open.first_mut() {
            let Some(update) = &entry.unsaved else { break };
            self.history.exclusively(&self.job, patience, || self.history.save(update))?;
            self.history.discard_unsent(&update.run);
            if update.is_final {
                self.open.remove(0);
            } else {
                entry.unsaved = None;
            }
        }
        Ok(())
    }

    fn keep_unsent(&mut self) -> std::io::Result<()> {
        for entry in self.open.iter_mut().filter(|entry| !entry.is_on_disk) {
            entry.unsaved.iter().try_for_each(|update| self.history.keep_unsent(update))?;
            entry.is_on_disk = true;
        }
        Ok(())
    }

    fn has_trained(&self) -> bool {
        self.next.run > 0
    }

    fn warn(&self, error: &Error) {
        let message =
            format!("{error} Training goes on, and saving is tried again every few seconds.");
        self.events.warn(Warning::new(WarningKind::History, message));
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        let began = Instant::now();
        while let Err(error) = self.flush(PATIENCE) {
            if began.elapsed() > LAST_TRIES {
                let message = match self.keep_unsent() {
                    Ok(()) => format!(
                        "{error} The latest records wait in the job's folder. Its next run, or `leanburn export`, delivers them."
                    ),
                    Err(cause) => format!(
                        "{error} The latest records could not be kept in the job's folder either ({cause}), and are lost. Free some space there."
                    ),
                };
                self.events.warn(Warning::new(WarningKind::HistoryIncomplete, message));
                return self.events.flush();
            }
            std::thread::sleep(LAST_TRIES / 20);
        }
    }
}

/// The same after a requeue. It begins the id of each run that the task makes.
fn slurm_task() -> Option<String> {
    let number = |name| std::env::var(name).ok()?.parse::<u64>().ok();
    let job = number("SLURM_ARRAY_JOB_ID").or(number("SLURM_JOB_ID"))?;
    Some(format!("task.{job}.{}", number("SLURM_ARRAY_TASK_ID").unwrap_or(0)))
}
