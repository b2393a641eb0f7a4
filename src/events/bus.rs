//! Delivers events to handlers. Each handler has a thread and a queue of its own, so that neither
//! the training nor another handler waits for it.

use std::collections::HashSet;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, SystemTime};

use crate::os::mutex::lock;
use crate::types::error::panic_text;
use crate::types::event::{Event, names};
use crate::types::flag_names::for_user;
use crate::types::warning::{Warning, WarningKind};

/// A user's handler that is this many events behind misses the next ones.
const MOST_QUEUED: usize = 65_536;
/// How long the end of a training waits for the tuner's own handlers, and for the user's.
const PATIENCE_WITH_OURS: Duration = Duration::from_secs(5);
const PATIENCE_WITH_USERS: Duration = Duration::from_secs(2);

/// Logs events and manages their handlers. Clones share one stream, and work from any thread.
///
/// ```
/// # let results = tempfile::tempdir()?;
/// # let job = leanburn::Job::new("demo").start_at(64).store(leanburn::Store::Sqlite);
/// # let tuner = leanburn::Tuner::open(&results, job)?;
/// let (events, (sender, heard)) = (tuner.events(), std::sync::mpsc::channel());
/// events.add_handler(move |event| _ = sender.send(event.name().to_owned()));
/// events.log(leanburn::Event::new("checkpoint").with("loss", 0.31));
/// assert_eq!(heard.recv()?, "checkpoint");
/// # Ok::<(), leanburn::BoxError>(())
/// ```
#[derive(Clone)]
pub struct Events(Arc<Bus>);

/// Names a handler, for [`Events::remove_handler`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HandlerId(u64);

#[derive(Default)]
struct Bus {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    subscribers: Vec<Subscriber>,
    last_id: u64,
    /// Windows being profiled. While there is one, no handler is called.
    holds: usize,
    warned: HashSet<WarningKind>,
    /// The kinds raised since they were last taken, told or not.
    raised: HashSet<WarningKind>,
}

struct Subscriber {
    id: HandlerId,
    /// One of the tuner's own handlers, which hear only the tuner's own events and miss none.
    is_ours: bool,
    /// `None` once removed, while the queue drains.
    sender: Option<Sender<Arc<Event>>>,
    queued: usize,
}

impl Events {
    /// Calls `handler` for every event from now on, in order, on a thread of its own. It is never
    /// started while a window is being profiled. If it panics it is removed, with a warning.
    pub fn add_handler(&self, mut handler: impl FnMut(&Event) + Send + 'static) -> HandlerId {
        self.subscribe(false, move |event| {
            handler(event);
            Ok(())
        })
    }

    /// Removes a handler, which still gets the events logged before now. Returns whether it was
    /// registered.
    pub fn remove_handler(&self, id: HandlerId) -> bool {
        let mut state = lock(&self.0.state);
        let removed =
            state.subscriber(id).and_then(|subscriber| subscriber.sender.take()).is_some();
        state.forget_drained();
        removed
    }

    /// Stamps an event with the time and queues it for the handlers.
    pub fn log(&self, event: Event) {
        self.send(event, false);
    }

    pub(crate) fn new() -> Events {
        Events(Arc::default())
    }

    pub(crate) fn add_own_handler(
        &self,
        handler: impl FnMut(&Event) -> Result<(), Warning> + Send + 'static,
    ) -> HandlerId {
        self.subscribe(true, handler)
    }

    pub(crate) fn emit(&self, event: Event) {
        self.send(event, true);
    }

    /// Emits a warning, unless one of its kind has gone out already.
    pub(crate) fn warn(&self, warning: Warning) {
        use WarningKind::{BelowTolerance, HistoryIncomplete, LimitNotRestored, LimitRecovered};
        let (kind, mut state) = (warning.kind, lock(&self.0.state));
        state.raised.insert(kind);
        // Each of these needs acting on, or tells of another card.
        if state.warned.insert(kind)
            || matches!(
                kind,
                BelowTolerance | HistoryIncomplete | LimitNotRestored | LimitRecovered
            )
        {
            drop(state);
            self.emit(
                Event::new(names::WARNING)
                    .with("kind", kind.name())
                    .with("message", for_user(warning.message)),
            );
        }
    }

    pub(crate) fn take_raised(&self) -> HashSet<WarningKind> {
        std::mem::take(&mut lock(&self.0.state).raised)
    }

    /// Keeps handlers from starting until the result is dropped.
    pub(crate) fn hold(&self) -> Hold {
        lock(&self.0.state).holds += 1;
        Hold(self.clone())
    }

    /// Waits for the queues to empty, but not for ever.
    pub(crate) fn flush(&self) {
        for (only_ours, patience) in [(true, PATIENCE_WITH_OURS), (false, PATIENCE_WITH_USERS)] {
            let busy = |state: &mut State| {
                state.subscribers.iter().any(|one| one.queued > 0 && (one.is_ours || !only_ours))
            };
            drop(self.0.changed.wait_timeout_while(lock(&self.0.state), patience, busy));
        }
    }

    fn subscribe(
        &self,
        is_ours: bool,
        handler: impl FnMut(&Event) -> Result<(), Warning> + Send + 'static,
    ) -> HandlerId {
        let (sender, receiver) = mpsc::channel();
        let mut state = lock(&self.0.state);
        state.last_id += 1;
        let id = HandlerId(state.last_id);
        let bus = Arc::downgrade(&self.0);
        let thread = std::thread::Builder::new().name("leanburn-handler".into());
        match thread.spawn(move || deliver(&bus, id, &receiver, handler)) {
            Ok(_) => {
                state.subscribers.push(Subscriber { id, is_ours, sender: Some(sender), queued: 0 })
            }
            Err(error) => {
                drop(state);
                let message =
                    format!("a handler got no thread ({error}). Raise the limit on threads.");
                self.warn(Warning::new(WarningKind::HandlerThread, message));
            }
        }
        id
    }

    fn send(&self, event: Event, is_ours: bool) {
        let event = Arc::new(event.stamped(SystemTime::now()));
        let mut missed = false;
        for subscriber in &mut lock(&self.0.state).subscribers {
            let Some(sender) =
                subscriber.sender.as_ref().filter(|_| is_ours || !subscriber.is_ours)
            else {
                continue;
            };
            if !subscriber.is_ours && subscriber.queued >= MOST_QUEUED {
                missed = true;
            } else if sender.send(Arc::clone(&event)).is_ok() {
                subscriber.queued += 1;
            }
        }
        if missed {
            let message = format!(
                "a handler is {MOST_QUEUED} events behind and is missing new ones. Make it \
                 faster, or log fewer events."
            );
            self.warn(Warning::new(WarningKind::HandlerBehind, message));
        }
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

impl State {
    fn subscriber(&mut self, id: HandlerId) -> Option<&mut Subscriber> {
        self.subscribers.iter_mut().find(|subscriber| subscriber.id == id)
    }

    fn forget_drained(&mut self) {
        self.subscribers.retain(|subscriber| subscriber.sender.is_some() || subscriber.queued > 0);
    }
}

/// A handler's thread. It holds the bus weakly, so that dropping the last `Events` ends it.
fn deliver(
    bus: &Weak<Bus>,
    id: HandlerId,
    queue: &Receiver<Arc<Event>>,
    mut handler: impl FnMut(&Event) -> Result<(), Warning>,
) {
    for event in queue {
        if let Some(bus) = bus.upgrade() {
            let free = bus.changed.wait_while(lock(&bus.state), |state| state.holds > 0);
            drop(free.unwrap_or_else(PoisonError::into_inner));
        }
        let result = catch_unwind(AssertUnwindSafe(|| handler(&event)));
        let panicked = result.is_err();
        let fault = result.unwrap_or_else(|panic| {
            let message = format!(
                "an event handler panicked on {:?} ({}) and was removed. Mend the handler.",
                event.name(),
                panic_text(&*panic)
            );
            Err(Warning::new(WarningKind::HandlerPanic, message))
        });
        if let Some(events) = bus.upgrade().map(Events) {
            // Warn before counting the event as done, so that a flush waits for the warning too.
            if let Err(warning) = fault {
                events.warn(warning);
            }
            let mut state = lock(&events.0.state);
            if let Some(subscriber) = state.subscriber(id) {
                subscriber.queued -= 1;
            }
            state.subscribers.retain(|subscriber| !(panicked && subscriber.id == id));
            state.forget_drained();
            events.0.changed.notify_all();
        }
        if panicked {
            return;
        }
    }
}

pub struct Hold(Events);

impl Drop for Hold {
    fn drop(&mut self) {
        lock(&self.0.0.state).holds -= 1;
        self.0.0.changed.notify_all();
    }
}
