//! The user's command, and the placeholders in it.

use std::ffi::{OsStr, OsString};
use std::process::Command;

use serde_json::json;

use super::conversation::Conversation;
use super::folder::START_UP;
use super::inbox::Inbox;
use super::protocol::{RUN_VARIABLE, SOCKET_VARIABLE, TOKEN_VARIABLE};
use super::settings::SizeSource;
use crate::tuner::run::Run;

pub const BATCH_SIZE: &str = "{batch_size}";
pub const LEARNING_RATE: &str = "{learning_rate}";
const SEED: &str = "{seed}";

pub struct Script {
    /// The program and its arguments, with their placeholders. Empty if the script is running
    /// already, and has started this process.
    pub command: Vec<OsString>,
    pub learning_rate: f64,
    /// If not, the job counts each step as one sample.
    pub has_batch_size: bool,
    /// Whether a Python training that knows nothing of leanburn is tuned.
    pub attaches: bool,
}

impl Script {
    pub(super) fn size_source(&self) -> SizeSource {
        let takes_it = self.command.iter().any(|word| word.to_string_lossy().contains(BATCH_SIZE));
        match (self.has_batch_size, takes_it) {
            (false, _) => SizeSource::None,
            (true, false) => SizeSource::Protocol,
            (true, true) => SizeSource::Arguments,
        }
    }

    pub(super) fn has_placeholders(&self) -> bool {
        let has_one =
            |text: &str| [BATCH_SIZE, LEARNING_RATE, SEED].iter().any(|name| text.contains(name));
        self.command.iter().filter_map(|argument| argument.to_str()).any(has_one)
    }

    pub(super) fn command(&self, run: &Run, inbox: &Inbox, conversation: &Conversation) -> Command {
        let values = [
            (BATCH_SIZE, run.batch_size().to_string()),
            (LEARNING_RATE, run.learning_rate(self.learning_rate).to_string()),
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
        let mut command = Command::new(&self.command[0]);
        command.args(self.command[1..].iter().map(|argument| fill(argument)));
        if let Some(folder) = inbox.folder() {
            let mut python_path = folder.as_os_str().to_owned();
            let start_up = self.attaches.then(|| folder.join(START_UP).into_os_string());
            let earlier = std::env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
            for path in start_up.into_iter().chain(earlier) {
                python_path.extend([OsStr::new(":"), &path]);
            }
            command.env("PYTHONPATH", python_path);
        }
        let program = std::env::current_exe().unwrap_or_default();
        let run = json!({
            "settings": conversation.settings(),
            "program": program.to_string_lossy(),
            "launcher": std::process::id(),
        });
        command
            .env(SOCKET_VARIABLE, inbox.address())
            .env(TOKEN_VARIABLE, conversation.token())
            .env(RUN_VARIABLE, run.to_string());
        command
    }
}
