//! Saves a run's news on a thread of its own, and sends its events once they are saved.
//!
//! In that order, a CSV file never shows what the history lacks after a crash.

use std::fmt;
use std::sync::mpsc::{self, Receiver, SendError, Sender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;

use super::ledger::Ledger;
use crate::events::Events;
use crate::history::History;
use crate::lock::lock;
use crate::types::event::Event;
use crate::types::record::{EpochRecord, Update, WindowRecord};
use crate::types::warning::WarningKind;

pub struct Journal {
    ledger: Arc<Mutex<Ledger>>,
    events: Events,
    /// `None` if there is no thread, and tasks are done at once.
    writer: Option<(Sender<Task>, JoinHandle<()>)>,
}

enum Task {
    Save(Box<Update>),
    Announce(Event),
    /// Dropped when all earlier tasks are done.
    Wake(Sender<()>),
}

impl Journal {
    pub fn new(history: History, job: &str, events: Events) -> Journal {
        let ledger = Arc::new(Mutex::new(Ledger::new(history, job, events.clone())));
        let ((sender, tasks), shared, bus): ((_, Receiver<Task>), _, _) =
            (mpsc::channel(), Arc::clone(&ledger), events.clone());
        // Tasks that have queued up share one transaction.
        let write = move || {
            tasks
                .iter()
                .for_each(|first| work([first].into_iter().chain(tasks.try_iter()), &shared, &bus));
        };
        let thread = std::thread::Builder::new().name("leanburn-journal".into()).spawn(write);
        Journal { ledger, events, writer: thread.ok().map(|thread| (sender, thread)) }
    }

    /// Waits for the tasks so far.
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.wait();
        lock(&self.ledger)
    }

    /// Waits only for what a kill must not lose: an epoch, a run's end, or its being cancelled.
    pub fn save(&self, update: Update) {
        let run = &update.run;
        let is_urgent = !update.epochs.is_empty()
            || run.outcome.is_some()
            || run.warnings.contains(WarningKind::Cancelled);
        self.send(Task::Save(Box::new(update)));
        if is_urgent {
            self.wait();
        }
    }

    pub fn announce(&self, event: Event) {
        self.send(Task::Announce(event));
    }

    fn wait(&self) {
        let (sender, done) = mpsc::channel();
        self.send(Task::Wake(sender));
        let _ = done.recv();
    }

    fn send(&self, task: Task) {
        let sent = match &self.writer {
            Some((sender, _)) => sender.send(task),
            None => Err(SendError(task)),
        };
        sent.unwrap_or_else(|SendError(task)| work([task], &self.ledger, &self.events));
    }
}

fn work(tasks: impl IntoIterator<Item = Task>, ledger: &Mutex<Ledger>, bus: &Events) {
    let (mut events, mut waiting, mut has_news) = (Vec::new(), Vec::new(), false);
    for task in tasks {
        match task {
            Task::Save(update) => {
                events.extend(update.windows.iter().map(WindowRecord::event));
                events.extend(update.epochs.iter().map(EpochRecord::event));
                events.extend(update.is_final.then(|| update.run.event()));
                lock(ledger).note(*update);
                has_news = true;
            }
            Task::Announce(event) => events.push(event),
            Task::Wake(sender) => waiting.push(sender),
        }
    }
    if has_news {
        lock(ledger).save();
    }
    events.into_iter().for_each(|event| bus.emit(event));
}

/// The ledger's last tries to save are then made on this thread.
impl Drop for Journal {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.writer.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

impl fmt::Debug for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Journal").finish_non_exhaustive()
    }
}
