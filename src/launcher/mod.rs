//! Runs another program as the training closure, so that any script gets the same tuner.

#[doc(hidden)]
pub mod batch_size;
pub mod child;
pub mod conversation;
mod ending;
mod folder;
mod inbox;
pub mod input;
mod leftovers;
pub mod nodes;
mod output;
pub mod parent;
pub mod placeholders;
mod printed;
#[doc(hidden)]
pub mod protocol;
mod ranks;
mod reply;
pub mod script;
mod tally;
mod waiting;
mod witness;

use std::io;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use child::{ENDING_SIGNALS, Ended};
use conversation::Conversation;
use ending::{CutOff, Seen, Verdict};
use inbox::{Inbox, Message};
use input::Input;
use output::Output;
use parent::Parent;
use script::Script;
use serde_json::{Value, json};
use waiting::Waiting;

use crate::tuner::driver::Driver;
use crate::tuner::run::Run;
use crate::types::error::{BoxError, Error, Result};
use crate::types::job::Job;
use crate::types::record::{Outcome, RunRecord};
use crate::types::warning::{Warning, WarningKind};

/// A command is launched again at most this often for one run, when its trainer has corrected the job.
const MOST_RESTARTS: usize = 2;
/// After the command's end, its last lines get this long to arrive.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub struct Launcher {
    script: Script,
    inbox: Inbox,
    /// The first signal that asked for an end.
    cancelled_by: Option<i32>,
    last_launch: Option<Launch>,
    /// For a script that is running already, and has started this process.
    parent: Option<Parent>,
    /// Tells that script how to connect, once there is a run for it.
    invite: Option<Box<dyn FnOnce(Value)>>,
    waiting: Option<Waiting>,
    /// The latest launch's, if a metric is read from it.
    output: Option<Output>,
    input: Input,
}

struct Launch {
    token: String,
    /// Whether any of its runs has ended well. What it leaves running may then be delivering a model.
    has_ended_well: bool,
}

/// How a script's run ended, if not by a failure.
pub enum ScriptEnd {
    /// With the run's outcome, if the tuner had ended it.
    Followed(Option<Outcome>),
    /// The script lost the launcher on the way, and trained on by itself.
    Detached,
}

impl Launcher {
    /// The launcher of a command that is launched once for each run.
    pub fn open(script: Script) -> Result<Launcher> {
        Launcher::new(script, None)
    }

    /// The launcher of the script that has started this process. `invite` is given the socket and the token to pass on.
    pub fn for_parent(
        script: Script,
        parent: Parent,
        invite: impl FnOnce(Value) + 'static,
    ) -> Result<Launcher> {
        Ok(Launcher { invite: Some(Box::new(invite)), ..Launcher::new(script, Some(parent))? })
    }

    fn new(script: Script, parent: Option<Parent>) -> Result<Launcher> {
        let inbox = Inbox::open(parent.is_none()).map_err(|error| {
            Error::device(format!(
                "cannot make a socket for the script: {error}. Raise the limits on threads and open files."
            ))
        })?;
        Ok(Launcher {
            script,
            inbox,
            cancelled_by: None,
            last_launch: None,
            parent,
            invite: None,
            waiting: None,
            output: None,
            input: Input::as_found(),
        })
    }

    /// An error if a signal has asked for an end since the last run.
    pub fn check_cancelled(&mut self) -> Result<(), Ended> {
        if self.waiting.is_none() {
            self.note_signals();
        }
        self.cancellation().map_or(Ok(()), Err)
    }

    /// Answers the script until it ends or asks for another run.
    pub fn launch(&mut self, run: &Run) -> Result<ScriptEnd, BoxError> {
        let mut restarts = 0;
        let (mut conversation, child, status) = loop {
            let (mut conversation, mut child) = self.start(run)?;
            let mut status = None;
            if child.is_some() || self.parent.is_some() {
                let served = self.serve(child.as_mut(), &mut conversation, run);
                conversation.keep_open_steps();
                run.handle().with(Driver::restore_limit);
                status = served?.filter(|_| conversation.ending().cut_off.is_none());
            }
            if conversation.ending().cut_off != Some(CutOff::Restart) || restarts == MOST_RESTARTS {
                break (conversation, child, status);
            }
            restarts += 1;
        };
        let code = status.map(child::exit_code);
        if code == Some(0) && !conversation.is_probe() && self.cancelled_by.is_none() {
            self.take_last_metric(&mut conversation, run);
        }
        // A scheduler signals every process of a task, and may have reached the script first.
        let fatal_signal = code.map(|code| i32::from(code) - 128);
        self.cancelled_by =
            self.cancelled_by.or(fatal_signal.filter(|signal| child::CANCELLING.contains(signal)));
        let next_run = conversation.ending().next_run;
        if next_run.map_or(self.parent.is_some(), |next| next.new_model)
            || conversation.ending().is_detached
        {
            run.handle().with(Driver::allow_no_more_runs);
        }
        let end = self.judge(&conversation, run, code).map_err(|end| end.with_signal_of(status));
        let has_ended_well = matches!(
            end,
            Ok(ScriptEnd::Detached
                | ScriptEnd::Followed(None | Some(Outcome::Reached | Outcome::Completed)))
        );
        self.last_launch.iter_mut().for_each(|launch| launch.has_ended_well |= has_ended_well);
        let mut ranks = conversation.into_ranks();
        match next_run {
            Some(next) => {
                let settings = (batch_size::current(run).1, run.seed());
                self.waiting = Some(Waiting { ranks, child, asked: Some(next), settings })
            }
            None => ranks.dismiss_all("the launched command has ended"),
        }
        Ok(end?)
    }

    fn take_last_metric(&self, conversation: &mut Conversation, run: &Run) {
        if !conversation.has_connected() && !self.script.size_source().is_in_arguments() {
            run.handle().with(|driver| driver.fix_batch_size(driver.job().starting_size()));
        }
        if let Some((names, wanted)) = conversation.finish_output().zip(self.script.metric.as_ref())
        {
            let others = match &names[..] {
                [] => "No name came with a number, so have the command print its metric".to_owned(),
                names => format!("Give --metric one of the names that did: {}", names.join(", ")),
            };
            let message =
                format!("`{wanted}` never came with a number in the logs or the output. {others}.");
            run.events().warn(Warning::new(WarningKind::NoMetric, message));
        }
    }

    /// `job` with what its trainer told in an earlier run.
    pub fn recall(&self, job: Job, earlier: Option<&RunRecord>) -> Job {
        self.script.recall(job, earlier)
    }

    /// Gives the run to the script that is waiting for one, or else launches the command.
    fn start<'a>(&mut self, run: &'a Run) -> Result<(Conversation<'a>, Option<Child>), Ended> {
        if let Some(Waiting { ranks, child, .. }) = self.waiting.take() {
            let mut conversation = Conversation::with(ranks, run, self.script.size_source());
            conversation.names_metric = self.script.metric.is_some();
            self.output.iter().for_each(|output| conversation.read(output.clone()));
            conversation.hand_over();
            return Ok((conversation, child));
        }
        let mut conversation = Conversation::new(run, self.script.size_source());
        conversation.names_metric = self.script.metric.is_some();
        if let Some(invite) = self.invite.take() {
            let socket = self.inbox.address().to_string_lossy();
            invite(
                json!({ "socket": socket, "token": conversation.token(), "settings": conversation.settings() }),
            );
            return Ok((conversation, None));
        }
        self.end_leftovers(run, conversation.token());
        self.note_signals();
        self.input.rewind();
        let spawn = || {
            let mut command = self.script.command(run, &self.inbox, &conversation);
            let read = |name: &String| Output::of(&mut command, name, self.inbox.bell());
            self.output = self.script.metric.as_ref().map(read).transpose()?;
            self.output.iter().for_each(|output| conversation.read(output.clone()));
            command.spawn()
        };
        let child = self.cancelled_by.is_none().then(spawn).transpose();
        Ok((
            conversation,
            child.map_err(|error| Ended::unstarted(&self.script.command[0], &error))?,
        ))
    }

    /// Returns the child's status, if there is a child and it has ended.
    fn serve(
        &mut self,
        mut child: Option<&mut Child>,
        conversation: &mut Conversation,
        run: &Run,
    ) -> io::Result<Option<ExitStatus>> {
        let mut ended: Option<Instant> = None;
        let _along = child.as_deref().map(child::suspend_along);
        let script = child.as_ref().map(|child| child.id()).or(self.parent.map(|parent| parent.0));
        let mut is_stopped = false;
        while conversation.ending().next_run.is_none()
            && (child.is_some() || !conversation.ending().has_leader_left)
        {
            let news = match ended {
                None => self.next_message(),
                Some(at) if conversation.has_peers() => {
                    LAST_WORDS.checked_sub(at.elapsed()).and_then(|left| self.inbox.next(left))
                }
                Some(_) => None,
            };
            if (is_stopped || matches!(news, Some(Message::Quiet)))
                && is_stopped != script.is_some_and(child::is_stopped)
            {
                is_stopped = !is_stopped;
                run.handle().with(|driver| driver.set_suspended(is_stopped));
            }
            match news {
                None => return child.map(Child::wait).transpose(),
                Some(Message::Joined(peer, stream)) => conversation.join(peer, stream),
                Some(Message::Line(peer, line)) => conversation.hear(peer, line),
                Some(Message::Left(peer)) => conversation.leave(peer),
                Some(Message::Printed | Message::Quiet) => {
                    conversation.note_progress();
                    conversation.follow_output();
                }
                Some(Message::Signal(signal)) => {
                    if let Some(child) = &mut child {
                        ended = ended.or(signal.pass_to(child)?.map(|_| Instant::now()));
                    }
                    if self.note_signal(signal.number) {
                        // At once, since SIGKILL may follow.
                        run.handle().with(Driver::cancel);
                    }
                }
            }
            if let Some(child) = child.as_mut().filter(|_| conversation.ending().cut_off.is_some())
            {
                // A shell goes first, since it would start its next command.
                let killed = child.kill();
                leftovers::kill(self.last_launch.as_ref().map_or("", |launch| &launch.token));
                return killed.and_then(|()| child.wait()).map(Some);
            }
        }
        Ok(None)
    }

    /// Decides how the run has ended, from what the script has said and from any exit code.
    fn judge(
        &mut self,
        conversation: &Conversation,
        run: &Run,
        code: Option<u8>,
    ) -> Result<ScriptEnd, Ended> {
        let (ending, handle) = (conversation.ending(), run.handle());
        let has_died = self.parent.is_some() && !ending.has_said_bye && ending.next_run.is_none();
        // The lines of a script that goes on are for its next run, and must stay in the inbox.
        if ending.next_run.is_none() {
            self.note_signals();
        }
        let is_finished = self.parent.is_some() && !has_died && run.outcome().is_some();
        if let Some(cancelled) = self.cancellation().filter(|_| !is_finished) {
            handle.with(Driver::abandon);
            // A script that has handled the signal exits as it would have by itself.
            return Err(match code {
                Some(code) => Ended::with_code(code, cancelled.message),
                None => cancelled,
            });
        }
        let (is_mid_steps, is_probe) = (conversation.is_mid_steps(), conversation.is_probe());
        match ending.judge(Seen { code: code.unwrap_or(0), has_died, is_mid_steps, is_probe }) {
            Verdict::Probed => Ok(ScriptEnd::Followed(None)),
            Verdict::Detached => Ok(ScriptEnd::Detached),
            Verdict::Rejected => Ok(ScriptEnd::Followed(run.outcome())),
            Verdict::Finished => {
                if !conversation.has_connected() && self.script.metric.is_none() {
                    let message = "the script never connected, so it was measured and not tuned. \
                                   docs/launcher.md says which scripts are tuned as they are.";
                    run.events().warn(Warning::new(WarningKind::NeverConnected, message));
                }
                let takes_size = self.script.size_source().is_in_arguments();
                handle.with(|driver| driver.check_for_training(takes_size));
                Ok(ScriptEnd::Followed(run.outcome()))
            }
            Verdict::OutOfMemory(end, in_steps) => {
                handle.with(|driver| driver.locate_failure(in_steps));
                Err(end)
            }
            Verdict::Died(end) if conversation.has_connected() => Err(end),
            // Before a script has connected, its batch size cannot have been the cause of its death.
            Verdict::Interrupted(end) | Verdict::Died(end) => {
                handle.with(Driver::abandon);
                Err(end)
            }
            Verdict::Failed(end) => Err(end),
        }
    }

    fn cancellation(&self) -> Option<Ended> {
        self.cancelled_by.map(|signal| {
            let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
            let own = Some(signal).filter(|_| self.parent.is_none());
            Ended {
                code: 128 + signal as u8,
                signal: own,
                message: format!("cancelled by {name}."),
            }
        })
    }

    /// Empties the inbox, while no script is there to be answered.
    fn note_signals(&mut self) {
        while let Some(news) = self.inbox.next(Duration::ZERO) {
            if let Message::Signal(signal) = news {
                self.note_signal(signal.number);
            }
        }
    }

    /// Returns whether the signal asks for an end.
    fn note_signal(&mut self, number: i32) -> bool {
        let is_ending = ENDING_SIGNALS.contains(&number);
        self.cancelled_by = self.cancelled_by.or(is_ending.then_some(number));
        is_ending
    }

    /// Waits for the next message. It is `None` if the script that started this process has died.
    fn next_message(&mut self) -> Option<Message> {
        let news = self.inbox.next(parent::CHECK_PERIOD);
        news.or(self.parent.is_none_or(Parent::is_alive).then_some(Message::Quiet))
    }

    /// Ends the processes that the last run has left. After a run that ended well, only what holds a GPU is in the way
    /// of the next.
    fn end_leftovers(&mut self, run: &Run, next_token: &str) {
        let next = Launch { token: next_token.to_owned(), has_ended_well: false };
        let Some(last) = self.last_launch.replace(next) else { return };
        let on_gpus = run.handle().with(|driver| driver.gpu_processes()).unwrap_or_default();
        let left = leftovers::end(&last.token, |process| {
            !last.has_ended_well
                || on_gpus.contains(&process.cast_unsigned())
                || leftovers::has_gpu_open(process)
        });
        if left > 0 {
            let message = format!(
                "the last run left processes behind, which could hold GPU memory, so they were \
                 ended ({left} in all). Have the script wait for what it starts."
            );
            run.events().warn(Warning::new(WarningKind::Leftovers, message));
        }
    }
}
