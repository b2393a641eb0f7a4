//! The training's side of its records: what it knows of the job, and a thread that does all the writing.
//!
//! Every wait for that thread is bounded, and the training goes on from memory if one runs out.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use super::ledger::{Known, LAST_TRIES, Ledger, PATIENCE_WHILE_TRAINING, Resumption, slurm_task};
use crate::decisions::batch_size::StopRule;
use crate::decisions::experiment::thin_out;
use crate::decisions::planner::Planner;
use crate::events::Events;
use crate::history::{self, History, PATIENCE, StoredJob};
use crate::os::patience;
use crate::types::error::{Error, Result};
use crate::types::event::Event;
use crate::types::job::Job;
use crate::types::reading::DeviceState;
use crate::types::record::{Profile, Records, RunRecord, Update};
use crate::types::refusal::Difference;
use crate::types::tasks;
use crate::types::warning::{Warning, WarningKind};

/// How long a run waits for a locked history before it starts, if it can do without.
const PATIENCE_AT_START: Duration = Duration::from_secs(5);
/// How long a task of a Slurm array waits for a server, so that one restart does not fail all that are left.
const PATIENCE_OF_A_TASK: Duration = Duration::from_secs(600);
/// How long the thread may wait for a disk or a server, beyond the time that it may wait for a lock.
const WORKING_TIME: Duration = Duration::from_secs(5);

pub struct Journal {
    tasks: Sender<Task>,
    /// Without it, no question is answered.
    thread: Option<JoinHandle<()>>,
    /// The questions that the thread has not answered yet. While there is one, it is not waited for.
    unanswered: Arc<AtomicUsize>,
    job: String,
    history_name: String,
    events: Events,
    /// With this process's runs kept up to date.
    known: Known,
    /// The last one used, for when the history is away.
    profile: Option<(RunRecord, Profile)>,
    /// A run that could not be resumed must stay as it is, for a start with its own settings.
    keeps_resumable_runs: bool,
}

enum Task {
    Save(Box<Update>),
    Announce(Event),
    /// Called once all earlier news is saved.
    Call(Box<dyn FnOnce(&mut Ledger) + Send>),
}

impl Journal {
    /// Opens the job's history, and starts the thread that writes to it. It fails only for a wrong argument,
    /// and for a job with a goal whose history cannot be read.
    pub fn open(dir: &Path, job: &Job, events: Events) -> Result<Journal> {
        let open = if job.has_goal() { History::at } else { History::or_unusable };
        let history = open(dir, &job.store)?;
        let history_name = history.name().to_owned();
        let ledger = Ledger::new(history, dir, &job.name, events.clone());
        let (tasks, queue) = mpsc::channel();
        let thread = std::thread::Builder::new()
            .name("leanburn-journal".into())
            .spawn(move || work(ledger, &queue));
        let journal = Journal {
            tasks,
            thread: thread.ok(),
            unanswered: Arc::default(),
            job: job.name.clone(),
            history_name,
            events,
            known: Known::default(),
            profile: None,
            keeps_resumable_runs: false,
        };
        if !job.has_goal() {
            journal.ask(PATIENCE_AT_START, |ledger| ledger.open(PATIENCE_AT_START, Duration::ZERO));
            return Ok(journal);
        }
        let is_task = std::env::var_os("SLURM_ARRAY_TASK_ID").is_some();
        let outage = if is_task { PATIENCE_OF_A_TASK } else { Duration::ZERO };
        let opened =
            journal.ask(outage + 3 * PATIENCE, move |ledger| ledger.open(PATIENCE, outage));
        opened.unwrap_or_else(|| Err(journal.silence())).map(|()| journal)
    }

    pub fn runs(&self) -> &[RunRecord] {
        &self.known.runs
    }

    /// The number that the next run is likely to get.
    pub fn next_run(&mut self) -> u64 {
        if self.known.next.run == 0 {
            let next = self.ask(PATIENCE_AT_START, |ledger| ledger.next_numbers(PATIENCE_AT_START));
            self.known.next = next.unwrap_or_default();
        }
        self.known.next.run = self.known.next.run.max(1);
        self.known.next.recurrence = self.known.next.recurrence.max(1);
        self.known.next.run
    }

    /// Chooses the next run, and enters it in the history if that can be done.
    pub fn begin(
        &mut self,
        planner: Planner,
        device: DeviceState,
    ) -> Result<(RunRecord, StopRule)> {
        let id = slurm_task().map_or(String::new(), |task| task + "-") + &history::new_id();
        let (series, job, has_prober) =
            (planner.series(), planner.setup.job.clone(), planner.has_prober);
        let stored = StoredJob { series: series.clone(), job, has_prober };
        let own_id = id.clone();
        let choose = move |known: &Known| {
            let (run, stop) = planner.choose(&known.runs, known.next, &device)?;
            let started_at = format!("{:.0}", jiff::Timestamp::now());
            Ok((RunRecord { id: own_id.clone(), started_at, ..run }, stop))
        };
        let (mut known, in_history) = (self.known.clone(), choose.clone());
        let abandons = !self.keeps_resumable_runs;
        let answer = self.ask(PATIENCE_AT_START, move |ledger| {
            let chosen =
                ledger.begin(PATIENCE_AT_START, (&stored, &id), &mut known, abandons, in_history);
            (known, chosen)
        });
        let chosen = match answer {
            Some((known, chosen)) => {
                self.known = known;
                chosen
            }
            None => {
                self.warn_of_silence();
                self.known.runs.retain(|run| run.series == series);
                None
            }
        };
        let (run, stop) = chosen.unwrap_or_else(|| choose(&self.known))?;
        let next = &mut self.known.next;
        (next.run, next.recurrence) = (run.number + 1, next.recurrence.max(run.recurrence + 1));
        self.known.runs.push(run.clone());
        Ok((run, stop))
    }

    /// Takes over the job's latest interrupted run. The error is that run's number and how it differs
    /// from this one.
    pub fn resume(&mut self, planner: Planner) -> Result<Option<RunRecord>, (u64, Difference)> {
        let task = slurm_task().filter(|_| std::env::var_os("SLURM_RESTART_COUNT").is_some());
        let resume =
            move |ledger: &mut Ledger| ledger.resume(PATIENCE_AT_START, &planner, task.as_deref());
        match self.ask(2 * PATIENCE_AT_START, resume) {
            Some(Resumption::Resumed(known)) => {
                self.known = known;
                Ok(self.known.runs.last().cloned())
            }
            Some(Resumption::Refused { run, began_with }) => {
                self.keeps_resumable_runs = true;
                Err((run, began_with))
            }
            Some(Resumption::Nothing) | None => Ok(None),
        }
    }

    /// Leaves the run that was resumed as it was found, for another try.
    pub fn give_back(&self) {
        let Some(run) = self.known.runs.last().cloned() else { return };
        self.ask(PATIENCE_WHILE_TRAINING, move |ledger| ledger.give_back(&run));
    }

    /// What earlier runs have measured that this one can use.
    pub fn profile(&mut self, run: &RunRecord) -> Profile {
        let like = run.clone();
        let stored = self.ask(PATIENCE_WHILE_TRAINING, move |ledger| {
            (ledger.profile(&like), ledger.is_failing())
        });
        let key = |run: &RunRecord| {
            (run.series.clone(), run.task.clone(), run.batch_size, run.found_limit)
        };
        let own = self.profile.take().filter(|(last, _)| key(last) == key(run)).map(|last| last.1);
        let profile = match stored {
            Some((stored, false)) => stored.or(own),
            stored => own.or(stored.and_then(|stored| stored.0)),
        };
        let profile = self.profile.insert((run.clone(), profile.unwrap_or_default())).1.clone();
        profile.with_choices_of(&tasks::of_task(&self.known.runs, run.task.as_deref()), run)
    }

    /// Waits only for what a kill must not lose: an epoch, a run's end, or its being cancelled.
    pub fn save(&mut self, update: Update) {
        let run = &update.run;
        if let Some(known) = self.known.runs.last_mut() {
            known.clone_from(run);
        }
        if let Some((like, profile)) = &mut self.profile {
            like.task.clone_from(&run.task);
            profile.generation = update.profile.generation;
            profile.windows.extend_from_slice(&update.windows);
            profile.windows.retain(|window| window.generation == update.profile.generation);
            thin_out(&mut profile.windows);
        }
        let is_urgent = !update.epochs.is_empty()
            || run.outcome.is_some()
            || run.warnings.contains(WarningKind::Cancelled);
        let _ = self.tasks.send(Task::Save(Box::new(update)));
        if is_urgent && self.ask(PATIENCE_WHILE_TRAINING, |_| ()).is_none() {
            self.warn_of_silence();
        }
    }

    /// Sends the event once the news before it is saved.
    pub fn announce(&self, event: Event) {
        let _ = self.tasks.send(Task::Announce(event));
    }

    /// Waits for all news so far. Returns whether the history has taken it.
    pub fn settle(&self) -> bool {
        self.ask(PATIENCE_WHILE_TRAINING, |ledger| !ledger.is_failing()) == Some(true)
    }

    /// The job's latest run that a trainer has described, if the history answers.
    #[cfg(feature = "cli")]
    pub fn latest_described(&self) -> Option<RunRecord> {
        let job = self.job.clone();
        let read = move |ledger: &mut Ledger| {
            ledger.read(PATIENCE_AT_START, |history| history.latest_described(&job))
        };
        self.ask(PATIENCE_AT_START, read)?.ok()?
    }

    /// The current run has moved to the series of `job`, whose other runs are read.
    #[cfg(feature = "cli")]
    pub fn move_run(&mut self, run: &RunRecord, job: Job, has_prober: bool) {
        let stored = StoredJob { series: run.series.clone(), job, has_prober };
        let read = move |ledger: &mut Ledger| ledger.enter_series(&stored);
        self.known.runs = self.ask(PATIENCE_WHILE_TRAINING, read).unwrap_or_default();
        self.known.runs.retain(|other| other.id != run.id);
        self.known.runs.push(run.clone());
    }

    pub fn records(&self) -> Result<Records> {
        let job = self.job.clone();
        let read = move |ledger: &mut Ledger| {
            ledger.read(PATIENCE_AT_START, |history| history.records(&job))
        };
        self.ask(PATIENCE, read).unwrap_or_else(|| Err(self.silence()))
    }

    /// Has the thread answer `question`, in which it may wait for a lock for `patience`. If the answer
    /// does not come in time, the question is still carried out.
    fn ask<T: Send + 'static>(
        &self,
        patience: Duration,
        question: impl FnOnce(&mut Ledger) -> T + Send + 'static,
    ) -> Option<T> {
        let ((sender, answer), unanswered) = (mpsc::channel(), Arc::clone(&self.unanswered));
        let is_hung = unanswered.fetch_add(1, SeqCst) > 0;
        let call = move |ledger: &mut Ledger| {
            let answer = question(ledger);
            unanswered.fetch_sub(1, SeqCst);
            let _ = sender.send(answer);
        };
        self.tasks.send(Task::Call(Box::new(call))).ok().filter(|()| !is_hung)?;
        patience::receive_from(self.thread.as_ref()?, &answer, patience + WORKING_TIME)
    }

    fn silence(&self) -> Error {
        Error::storage(format!(
            "the history {} or the results folder does not answer. Check their file system or server.",
            self.history_name
        ))
    }

    fn warn_of_silence(&self) {
        let message = format!("{} Training goes on, and is recorded once they do.", self.silence());
        self.events.warn(Warning::new(WarningKind::History, message));
    }
}

/// The journal's thread. Tasks that have queued up share one transaction.
fn work(mut ledger: Ledger, queue: &Receiver<Task>) {
    for first in queue {
        for task in [first].into_iter().chain(queue.try_iter()) {
            match task {
                Task::Save(update) => ledger.note(*update),
                Task::Announce(event) => ledger.announce(event),
                Task::Call(call) => {
                    ledger.save();
                    call(&mut ledger);
                }
            }
        }
        ledger.save();
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.ask(LAST_TRIES, Ledger::close);
        self.events.flush();
    }
}

impl fmt::Debug for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Journal").finish_non_exhaustive()
    }
}
