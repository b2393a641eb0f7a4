//! Runs another program as the training closure, so that any script gets the same tuner.

pub mod child;
pub mod conversation;
mod inbox;
mod leftovers;
#[doc(hidden)]
pub mod protocol;

use std::ffi::{OsStr, OsString};
use std::io;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use child::{ENDING_SIGNALS, Ended};
use conversation::Conversation;
use inbox::{Inbox, News};
use protocol::{SOCKET_VARIABLE, TOKEN_VARIABLE};

use crate::types::error::{BoxError, Error, Result};
use crate::types::record::Outcome;
use crate::types::warning::{Warning, WarningKind};

use crate::tuner::run::Run;

pub const BATCH_SIZE: &str = "{batch_size}";
pub const LEARNING_RATE: &str = "{learning_rate}";
const SEED: &str = "{seed}";
/// After the command's end, its last lines get this long to arrive.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub struct Script {
    /// The program and its arguments, with their placeholders. Never empty.
    pub command: Vec<OsString>,
    pub learning_rate: f64,
    /// If not, the job counts each step as one sample.
    pub has_batch_size: bool,
}

pub struct Launcher {
    script: Script,
    inbox: Inbox,
    /// The first signal that asked for an end.
    cancelled_by: Option<i32>,
    last_token: Option<String>,
}

impl Launcher {
    pub fn open(script: Script) -> Result<Launcher> {
        // Its script would wait for ever for a rank 0.
        if let Some(rank @ 1..) =
            std::env::var("RANK").ok().and_then(|rank| rank.parse::<u32>().ok())
        {
            return Err(Error::input(format!(
                "RANK is {rank}, as if the launcher were one of several ranks. Start it once, as \
                 in `leanburn run -- torchrun ...`, or unset RANK."
            )));
        }
        let inbox = Inbox::open().map_err(|error| {
            Error::storage(format!(
                "cannot make a socket for the script: {error}. Set TMPDIR to a folder that you \
                 can write to."
            ))
        })?;
        Ok(Launcher { script, inbox, cancelled_by: None, last_token: None })
    }

    /// An error if a signal has asked for an end since the last run.
    pub fn check_cancelled(&mut self) -> Result<(), Ended> {
        while let Ok(news) = self.inbox.news.try_recv() {
            if let News::Signal(signal) = news
                && ENDING_SIGNALS.contains(&signal.number)
            {
                self.cancelled_by.get_or_insert(signal.number);
            }
        }
        self.cancelled_by.map_or(Ok(()), |signal| {
            let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
            Err(Ended { code: 128 + signal as u8, message: format!("cancelled by {name}.") })
        })
    }

    /// Runs the command to its end, and returns the run's outcome if it has one by then.
    pub fn launch(&mut self, run: &Run) -> Result<Option<Outcome>, BoxError> {
        let handle = run.handle();
        let mut talk = Conversation::new(run, self.script.has_batch_size);
        if let Some(left @ 1..) =
            self.last_token.replace(talk.token.clone()).map(|token| leftovers::end(&token))
        {
            let message = format!(
                "the last run left processes behind, which could hold GPU memory, so they were ended ({left} in \
         all). Have the script wait for what it starts."
            );
            run.events().warn(Warning::new(WarningKind::Leftovers, message));
        }
        let mut code = 0;
        if self.check_cancelled().is_ok() {
            let program = &self.script.command[0];
            let mut child = self
                .command(run, &talk.token)
                .spawn()
                .map_err(|error| Ended::unstarted(program, &error))?;
            let status = self.attend(&mut child, &mut talk, run);
            handle.with(|driver| driver.monitor.restore_limit());
            talk.end();
            code = child::exit_code(status?);
        }
        // A scheduler signals every process of a task, and may have reached the script first.
        if child::PASSED_ON.contains(&(i32::from(code) - 128)) {
            self.cancelled_by.get_or_insert(i32::from(code) - 128);
        }
        if let Err(cancelled) = self.check_cancelled() {
            handle.with(|driver| {
                driver.tell(|run, _| run.cancel());
                driver.cut_short(Outcome::Abandoned);
            });
            return Err(cancelled.into());
        }
        if talk.has_probed {
            return Ok(None);
        }
        let (message, code) = match (talk.fault.take(), talk.out_of_memory) {
            (Some(fault), _) => (format!("the script was refused: {fault}."), code.max(1)),
            (_, Some(in_steps)) => {
                handle.with(|driver| driver.tell(|run, _| run.is_mid_steps = in_steps));
                (
                    "the script ran out of device memory. Use smaller batches.".to_owned(),
                    code.max(1),
                )
            }
            _ if code != 0 => (child::cause_of(code), code),
            // A pipe or a wrapper can hide the script's exit code.
            _ if talk.has_failed => ("the script failed. Its own output says why.".to_owned(), 1),
            _ if talk.is_mid_steps() => (
                "the command ended in the middle of the script's steps. If it starts the script \
                 in the background, have it wait."
                    .to_owned(),
                1,
            ),
            _ if talk.is_probe => {
                ("the script ended before its steps could be probed.".to_owned(), 1)
            }
            _ => {
                if !talk.has_begun() {
                    let message = "the script never connected, so it was measured and not tuned. \
                                   Call `leanburn.connect()` in it, as docs/launcher.md shows.";
                    run.events().warn(Warning::new(WarningKind::NeverConnected, message));
                }
                return Ok(run.outcome());
            }
        };
        Err(Ended { code, message }.into())
    }

    fn attend(
        &mut self,
        child: &mut Child,
        talk: &mut Conversation,
        run: &Run,
    ) -> io::Result<ExitStatus> {
        let mut ended: Option<Instant> = None;
        loop {
            let news = match ended {
                None => self.inbox.news.recv().ok(),
                Some(at) if talk.has_peers() => LAST_WORDS
                    .checked_sub(at.elapsed())
                    .and_then(|left| self.inbox.news.recv_timeout(left).ok()),
                Some(_) => None,
            };
            match news {
                None => return child.wait(),
                Some(News::Joined(peer, stream)) => talk.join(peer, stream),
                Some(News::Line(peer, request)) => {
                    talk.hear(peer, request);
                    if talk.has_probed {
                        leftovers::kill(&talk.token);
                        return child.kill().and_then(|()| child.wait());
                    }
                }
                Some(News::Left(peer)) => talk.leave(peer),
                Some(News::Signal(signal)) => {
                    ended = ended.or(signal.pass_to(child)?.map(|_| Instant::now()));
                    if ENDING_SIGNALS.contains(&signal.number) {
                        self.cancelled_by.get_or_insert(signal.number);
                        // At once, since SIGKILL may follow.
                        run.handle().with(|driver| driver.tell(|run, _| run.cancel()));
                    }
                }
            }
        }
    }

    fn command(&self, run: &Run, token: &str) -> Command {
        let values = [
            (BATCH_SIZE, run.batch_size().to_string()),
            (LEARNING_RATE, run.learning_rate(self.script.learning_rate).to_string()),
            (SEED, run.seed().to_string()),
        ];
        // An argument that is not UTF-8 is a file's name, and is passed on as it is.
        let fill = |argument: &OsStr| match argument.to_str() {
            Some(text) => values
                .iter()
                .fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
                .into(),
            None => argument.to_owned(),
        };
        let mut python_path = self.inbox.folder().as_os_str().to_owned();
        if let Some(earlier) = std::env::var_os("PYTHONPATH").filter(|path| !path.is_empty()) {
            python_path.extend([OsStr::new(":"), &earlier]);
        }
        let mut command = Command::new(&self.script.command[0]);
        command.args(self.script.command[1..].iter().map(|argument| fill(argument)));
        command
            .env("PYTHONPATH", python_path)
            .env(SOCKET_VARIABLE, self.inbox.socket())
            .env(TOKEN_VARIABLE, token);
        command
    }
}
