//! The user's command, as it is launched for a run.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::batch_size::{self, SizeSource};
use super::conversation::Conversation;
use super::folder::START_UP;
use super::inbox::Inbox;
use super::placeholders::{self, BATCH_SIZE, LEARNING_RATE, LOCAL_BATCH_SIZE, SEED};
use super::protocol::{RUN_VARIABLE, SOCKET_VARIABLE, TOKEN_VARIABLE};
use crate::tuner::run::Run;
use crate::types::job::Job;
use crate::types::record::RunRecord;

pub struct Script {
    /// The program and its arguments, with their placeholders. Empty if the script is running
    /// already, and has started this process.
    pub command: Vec<OsString>,
    pub learning_rate: f64,
    /// If not, the job counts each step as one sample.
    pub has_batch_size: bool,
    /// Whether a Python training that knows nothing of leanburn is tuned.
    pub attaches: bool,
    /// The metric that the user has named.
    pub metric: Option<String>,
}

impl Script {
    pub(super) fn size_source(&self) -> SizeSource {
        match self.has_batch_size {
            false => SizeSource::None,
            true if self.uses(LOCAL_BATCH_SIZE) => SizeSource::LocalArguments,
            true if self.uses(BATCH_SIZE) => SizeSource::Arguments,
            true => SizeSource::Protocol,
        }
    }

    pub(super) fn has_placeholders(&self) -> bool {
        [BATCH_SIZE, LOCAL_BATCH_SIZE, LEARNING_RATE, SEED].iter().any(|name| self.uses(name))
    }

    /// `job` with what its trainer told in an earlier run, so that this one can be planned before it starts.
    pub fn recall(&self, mut job: Job, earlier: Option<&RunRecord>) -> Job {
        let Some(run) = earlier.filter(|_| job.varies_size() && !self.command.is_empty()) else {
            return job;
        };
        let is_unnamed = self.metric.is_none() && job.has_goal() && !run.series.goal.is_none();
        if let Some(name) = run.metric.as_deref().filter(|_| is_unnamed) {
            let falls = job.stated_direction.unwrap_or(run.series.goal.lower_is_better());
            job = job.with_metric(name, falls);
        }
        let Some(parts) = run.local_batch_size.map(|size| (run.batch_size / size.max(1)).max(1))
        else {
            return job;
        };
        let start = job.starting_size();
        match self.size_source() {
            SizeSource::None if self.may_resize(&job) => job.starting_at(run.start_size),
            SizeSource::LocalArguments if start.is_multiple_of(parts) => Job { parts, ..job },
            source if source.is_in_arguments() && run.start_size == start * parts => {
                job.in_parts(parts)
            }
            _ => job,
        }
    }

    /// Whether the launcher may set the size and the rate of a trainer that the command gives neither.
    pub(super) fn may_resize(&self, job: &Job) -> bool {
        let takes_any =
            [BATCH_SIZE, LOCAL_BATCH_SIZE, LEARNING_RATE].iter().any(|name| self.uses(name));
        self.attaches && job.varies_size() && !takes_any
    }

    fn uses(&self, placeholder: &str) -> bool {
        placeholders::has(&self.command, placeholder)
    }

    /// The command with its placeholders filled in, and with the Python package in `folder` on its path.
    pub(super) fn filled(
        &self,
        job: &Job,
        size: usize,
        seed: u64,
        folder: Option<&Path>,
    ) -> Command {
        let (part, rate) = (size / job.parts.max(1), job.lr_scaling.factor(job.growth_at(size)));
        let whole = if self.uses(LOCAL_BATCH_SIZE) { size } else { part };
        let values = [
            (BATCH_SIZE, whole.to_string()),
            (LOCAL_BATCH_SIZE, part.to_string()),
            (LEARNING_RATE, (self.learning_rate * rate).to_string()),
            (SEED, seed.to_string()),
        ];
        let mut command = Command::new(&self.command[0]);
        command
            .args(self.command[1..].iter().map(|argument| placeholders::fill(argument, &values)));
        if let Some(folder) = folder {
            let mut python_path = folder.as_os_str().to_owned();
            let start_up = self.attaches.then(|| folder.join(START_UP).into_os_string());
            let earlier = std::env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
            for path in start_up.into_iter().chain(earlier) {
                python_path.extend([OsStr::new(":"), &path]);
            }
            command.env("PYTHONPATH", python_path);
        }
        command
    }

    pub(super) fn command(&self, run: &Run, inbox: &Inbox, conversation: &Conversation) -> Command {
        let (job, size) = batch_size::current(run);
        let mut command = self.filled(&job, size, run.seed(), inbox.folder());
        let program = std::env::current_exe().unwrap_or_default();
        let run = json!({
            "settings": conversation.settings(),
            "program": program.to_string_lossy(),
            "resize": self.may_resize(&job).then_some([job.starting_size(), size]),
            "launcher": std::process::id(),
        });
        command
            .env(SOCKET_VARIABLE, inbox.address())
            .env(TOKEN_VARIABLE, conversation.token())
            .env(RUN_VARIABLE, run.to_string());
        command
    }
}
