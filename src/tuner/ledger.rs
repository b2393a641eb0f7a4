//! Keeps a job's history and CSV files on behalf of a training that must go on when they cannot be written.
//!
//! It lives on the journal's thread, so a file system that hangs holds up nothing else.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::decisions::planner::Planner;
use crate::events::Events;
use crate::history::{Access, History, Lease, StoredJob};
use crate::results::csv_files::CsvFiles;
use crate::types::error::{Error, Result};
use crate::types::event::Event;
use crate::types::record::{
    EpochRecord, Numbers, Profile, RunRecord, Series, Update, WindowRecord,
};
use crate::types::refusal::Difference;
use crate::types::warning::{Warning, WarningKind};

/// How long a save waits for the history in the middle of a run, where it can be tried again.
pub const PATIENCE_WHILE_TRAINING: Duration = Duration::from_secs(2);
/// The same for the last save. A server that has been silent is asked again only by a more patient caller.
const PATIENCE_AT_END: Duration = Duration::from_secs(3);
/// When the training is over, a server that is restarting gets this long to come back.
pub const LAST_TRIES: Duration = Duration::from_secs(5);

pub struct Ledger {
    history: History,
    files: CsvFiles,
    events: Events,
    job: String,
    folder: PathBuf,
    /// Whether the history has been checked and brought to the latest format, and the files mended.
    is_prepared: bool,
    /// Whether the last use of the history failed. It is then not waited for.
    is_failing: bool,
    /// Whether the history has ever taken a run. If not, the first warning has said all.
    has_saved: bool,
    /// This process's runs that are not over, or not wholly saved. Oldest first.
    open: Vec<Entry>,
    /// What is sent once the news before it is saved, so that no CSV file shows what a crash would lose.
    unsent_events: Vec<Event>,
}

#[derive(Default)]
struct Entry {
    id: String,
    _lease: Option<Lease>,
    unsaved: Option<Update>,
    /// Whether all of that is in the job's folder.
    is_on_disk: bool,
    is_over: bool,
}

/// A series as far as it is known, and the numbers that come next.
#[derive(Clone, Default)]
pub struct Known {
    pub runs: Vec<RunRecord>,
    pub next: Numbers,
}

/// What came of the wish to resume a run.
pub enum Resumption {
    /// The run is the last of these.
    Resumed(Known),
    /// The job's last run was interrupted, and began with other settings.
    Refused {
        run: u64,
        began_with: Difference,
    },
    Nothing,
}

impl Ledger {
    pub fn new(history: History, dir: &Path, job: &str, events: Events) -> Ledger {
        let folder = dir.join(job);
        Ledger {
            history,
            files: CsvFiles::new(&folder),
            events,
            job: job.to_owned(),
            folder,
            is_prepared: false,
            is_failing: false,
            has_saved: false,
            open: Vec::new(),
            unsent_events: Vec::new(),
        }
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing
    }

    /// Runs `read` on the history, which need not be one that can be written.
    pub fn read<T>(
        &mut self,
        patience: Duration,
        read: impl FnOnce(&History) -> Result<T>,
    ) -> Result<T> {
        self.history.set_patience(if self.is_failing { Duration::ZERO } else { patience });
        if !self.is_prepared {
            self.history.prepare(Access::Check)?;
        }
        read(&self.history)
    }

    /// Prepares the history for writing, and warns of nothing. It fails only if the history cannot
    /// even be read. A server that is away is tried again for `outage`.
    pub fn open(&mut self, patience: Duration, outage: Duration) -> Result<()> {
        let (began, mut is_told) = (Instant::now(), false);
        let mut opened = self.write(patience, |_| Ok(()));
        while opened.as_ref().is_err_and(Error::is_outage) && began.elapsed() < outage {
            if !std::mem::replace(&mut is_told, true) {
                let message = format!("waiting for the history at {}.", self.history.name());
                self.events.warn(Warning::new(WarningKind::HistoryAway, message));
            }
            std::thread::sleep(Duration::from_secs(1));
            opened = self.write(patience, |_| Ok(()));
        }
        match opened {
            Ok(()) => _ = self.files.prepare(&self.history, &self.job, PATIENCE_WHILE_TRAINING),
            Err(_) if self.history.is_absent() => {}
            Err(error) => self.read(patience, |_| Ok(())).map_err(|_| error)?,
        }
        Ok(())
    }

    pub fn next_numbers(&mut self, patience: Duration) -> Numbers {
        let job = self.job.clone();
        let stored = self.read(patience, |history| history.next_numbers(&job));
        let stored = stored.unwrap_or(Numbers { run: 1, recurrence: 1 });
        // Runs that the history did not take have their numbers in the files.
        let in_files = if self.is_failing { self.files.last_run() + 1 } else { 0 };
        let unsaved = in_files.saturating_sub(stored.run);
        Numbers { run: stored.run + unsaved, recurrence: stored.recurrence + unsaved }
    }

    /// Chooses a run and stores it in one transaction, so that a process that starts at the same time
    /// sees it. If it cannot be stored, there is no choice, and `known` is as recent as can be read.
    pub fn begin<T>(
        &mut self,
        patience: Duration,
        (job, id): (&StoredJob, &str),
        known: &mut Known,
        abandons_the_dead: bool,
        choose: impl Fn(&Known) -> Result<(RunRecord, T)>,
    ) -> Option<Result<(RunRecord, T)>> {
        let mut lease = None;
        let attempt = self.write(patience, |ledger| {
            let (history, name) = (&ledger.history, &ledger.job);
            for fault in history.deliver_unsent(name)? {
                ledger.events.warn(Warning::new(WarningKind::Unsent, fault.to_string()));
            }
            lease = history.lease(name, id).ok();
            history.exclusively(name, || {
                let dead =
                    if abandons_the_dead { history.abandon_dead_runs(name)? } else { Vec::new() };
                history.refresh(&job.series, &mut known.runs)?;
                known.next = history.next_numbers(name)?;
                let chosen = choose(known);
                if let Ok((run, _)) = &chosen {
                    history.put_run(run)?;
                    history.save_job(job)?;
                }
                Ok((dead, chosen))
            })
        });
        let chosen = match attempt {
            Ok((dead, chosen)) => {
                self.has_saved = true;
                self.unsent_events.extend(dead.iter().map(RunRecord::event));
                self.send_events();
                Some(chosen)
            }
            Err(error) => {
                self.warn(&error);
                self.read_again(&job.series, known);
                None
            }
        };
        if !matches!(chosen, Some(Err(_))) {
            let _lease = lease.or_else(|| self.history.lease(&self.job, id).ok());
            self.open.push(Entry { id: id.to_owned(), _lease, ..Entry::default() });
        }
        chosen
    }

    /// Takes over the job's latest interrupted run. A Slurm task that was requeued takes only its own.
    pub fn resume(
        &mut self,
        patience: Duration,
        planner: &Planner,
        requeued_task: Option<&str>,
    ) -> Resumption {
        if requeued_task.is_none() {
            self.history.wait_for_signs_of_life(&self.job);
        }
        let attempt = self.write(patience, |ledger| {
            let (history, job) = (&ledger.history, &ledger.job);
            history.deliver_unsent(job)?;
            history.exclusively(job, || {
                let next = history.next_numbers(job)?;
                let found = match requeued_task {
                    Some(task) => history.run_of_task(job, task)?,
                    None => match history
                        .interrupted_run(job, |run| planner.difference(run).is_none())?
                    {
                        None => history
                            .interrupted_run(job, |run| run.recurrence + 1 == next.recurrence)?,
                        alike => alike,
                    },
                };
                let Some(run) = found else { return Ok((Resumption::Nothing, None)) };
                if let Some(began_with) = planner.difference(&run) {
                    return Ok((Resumption::Refused { run: run.number, began_with }, None));
                }
                history.reopen(&run)?;
                let mut runs = Vec::new();
                history.refresh(&run.series, &mut runs)?;
                runs.sort_by_key(|other| other.id == run.id);
                let _lease = history.lease(job, &run.id).ok();
                let entry = Entry { id: run.id, _lease, ..Entry::default() };
                Ok((Resumption::Resumed(Known { runs, next }), Some(entry)))
            })
        });
        let (resumption, entry) = attempt.unwrap_or_else(|error| {
            self.warn(&error);
            (Resumption::Nothing, None)
        });
        self.has_saved |= entry.is_some();
        self.open.extend(entry);
        resumption
    }

    /// Leaves the run that was resumed as it was found, for another try.
    pub fn give_back(&mut self, run: &RunRecord) {
        self.open.retain(|entry| entry.id != run.id);
        self.history.forget_heartbeat(run).unwrap_or_else(|error| self.warn(&error));
    }

    /// Stores a job that has changed since its run began. Returns the runs of its series, as far as they can be read.
    #[cfg(feature = "cli")]
    pub fn enter_series(&mut self, job: &StoredJob) -> Vec<RunRecord> {
        let mut runs = Vec::new();
        // The run's next save warns of a history that fails.
        let _ = self.write(PATIENCE_WHILE_TRAINING, |ledger| {
            ledger.history.refresh(&job.series, &mut runs)?;
            ledger.history.exclusively(&ledger.job, || ledger.history.save_job(job))
        });
        runs
    }

    /// The stored profile for a run like this, if it can be read.
    pub fn profile(&mut self, run: &RunRecord) -> Option<Profile> {
        self.read(PATIENCE_WHILE_TRAINING, |history| history.profile(run)).ok()
    }

    /// Takes news of a run, for the next [`Ledger::save`].
    pub fn note(&mut self, mut update: Update) {
        self.unsent_events.extend(update.windows.iter().map(WindowRecord::event));
        self.unsent_events.extend(update.epochs.iter().map(EpochRecord::event));
        self.unsent_events.extend(update.is_final.then(|| update.run.event()));
        let Some(entry) = self.open.iter_mut().find(|entry| entry.id == update.run.id) else {
            return;
        };
        if let Some(earlier) = entry.unsaved.take() {
            update.epochs.splice(..0, earlier.epochs);
            update.windows.splice(..0, earlier.windows);
            update.logs.splice(..0, earlier.logs);
        }
        (entry.is_over, entry.is_on_disk) = (update.is_final, false);
        entry.unsaved = Some(update);
    }

    pub fn announce(&mut self, event: Event) {
        self.unsent_events.push(event);
    }

    /// Saves the news, and then sends the events. What the history does not take is kept on disk, and
    /// tried again with the next news.
    pub fn save(&mut self) {
        if self.open.iter().any(|entry| entry.unsaved.is_some() && !entry.is_on_disk)
            && let Err(error) = self.write(PATIENCE_WHILE_TRAINING, |_| Ok(()))
        {
            self.warn(&error);
            // The warning has said whether this can work.
            let _ = self.keep_unsent();
        }
        self.send_events();
    }

    /// Makes the last tries to save, and says what became of the records that are left.
    pub fn close(&mut self) {
        let began = Instant::now();
        self.is_failing = false;
        while self.has_saved
            && self.open.iter().any(|entry| entry.unsaved.is_some())
            && let Err(error) = self.write(PATIENCE_AT_END, |_| Ok(()))
        {
            if !error.is_outage() || began.elapsed() > LAST_TRIES {
                let message = match self.keep_unsent() {
                    Ok(()) => format!(
                        "{error} The latest records wait in the job's folder. Its next run, or `leanburn export`, delivers them."
                    ),
                    Err(cause) => format!(
                        "{error} The latest records could not be kept in the job's folder either ({cause}), and are lost. Free some space there."
                    ),
                };
                self.events.warn(Warning::new(WarningKind::HistoryIncomplete, message));
                break;
            }
            std::thread::sleep(LAST_TRIES / 20);
        }
        self.send_events();
        self.open.clear();
    }

    /// Prepares the history if need be, saves what is unsaved, and then runs `work`.
    fn write<T>(
        &mut self,
        patience: Duration,
        work: impl FnOnce(&Ledger) -> Result<T>,
    ) -> Result<T> {
        self.history.set_patience(if self.is_failing { Duration::ZERO } else { patience });
        let outcome = self.prepare().and_then(|()| self.flush()).and_then(|()| work(self));
        self.is_failing = outcome.is_err();
        outcome
    }

    fn prepare(&mut self) -> Result<()> {
        if self.is_prepared && !self.history.is_absent() {
            return Ok(());
        }
        if self.has_saved && self.is_prepared {
            let message = format!(
                "the history {} was deleted during the run, so a new one starts. Keep --dir apart from the script's own folders.",
                self.history.name()
            );
            self.events.warn(Warning::new(WarningKind::History, message));
        }
        let made = std::fs::create_dir_all(&self.folder);
        self.history.prepare(Access::Write).map_err(|error| match made {
            Err(cause) if self.history.is_absent() => Error::storage(format!(
                "cannot make the folder {:?}: {cause}. Choose a results folder that you can write to.",
                self.folder
            )),
            _ => error,
        })?;
        self.is_prepared = true;
        // A file that cannot be read is told of when a run begins.
        self.history.deliver_unsent(&self.job).map(drop)
    }

    fn flush(&mut self) -> Result<()> {
        for entry in &mut self.open {
            let Some(update) = &entry.unsaved else { continue };
            self.history.exclusively(&self.job, || self.history.save(update))?;
            self.history.discard_unsent(&update.run);
            entry.unsaved = None;
        }
        Ok(())
    }

    fn send_events(&mut self) {
        self.unsent_events.iter().for_each(|event| self.files.add(event));
        // A fault that the history has too has been told of.
        let patience = if self.is_failing { Duration::ZERO } else { PATIENCE_WHILE_TRAINING };
        if let Err(error) = self.files.write(patience)
            && !self.is_failing
        {
            let message = format!(
                "{error} Training goes on, and the next start rebuilds the CSV files from the history."
            );
            self.events.warn(Warning::new(WarningKind::Csv, message));
        }
        self.unsent_events.drain(..).for_each(|event| self.events.emit(event));
        // A lease outlasts its run's last row, so that nobody rebuilds the files before that is in.
        self.open.retain(|entry| !entry.is_over || entry.unsaved.is_some());
    }

    /// Reads the runs of a history that cannot be written. This process's own runs are known better than it has them.
    fn read_again(&mut self, series: &Series, known: &mut Known) {
        known.runs.retain(|run| run.series == *series);
        if known.runs.is_empty() {
            let _ = self.read(Duration::ZERO, |history| history.refresh(series, &mut known.runs));
        }
    }

    fn keep_unsent(&mut self) -> std::io::Result<()> {
        for entry in self.open.iter_mut().filter(|entry| !entry.is_on_disk) {
            entry.unsaved.iter().try_for_each(|update| self.history.keep_unsent(update))?;
            entry.is_on_disk = true;
        }
        Ok(())
    }

    fn warn(&self, error: &Error) {
        let fate_of_records = match crate::os::whole_file::can_write_in(&self.folder) {
            true => "and its records wait in the job's folder until the history takes them",
            false => "and is not recorded until that is mended",
        };
        let message = format!("{error} Training goes on, {fate_of_records}.");
        self.events.warn(Warning::new(WarningKind::History, message));
    }
}

/// The name of this Slurm task, which a requeue keeps. It begins the id of each run that the task makes.
pub fn slurm_task() -> Option<String> {
    let number = |name| std::env::var(name).ok()?.parse::<u64>().ok();
    let job = number("SLURM_ARRAY_JOB_ID").or(number("SLURM_JOB_ID"))?;
    Some(format!("task.{job}.{}", number("SLURM_ARRAY_TASK_ID").unwrap_or(0)))
}
