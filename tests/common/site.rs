//! A folder in which the `leanburn` command runs, as a user's would.

use std::fs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::{Row, table};

pub const TOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scripts/toy.py");

pub struct Site {
    dir: tempfile::TempDir,
    /// Empty for SQLite.
    pub store: String,
}

#[derive(Debug)]
pub struct Ran {
    /// Negative for a signal.
    pub code: i32,
    pub output: String,
    pub errors: String,
}

impl Site {
    pub fn new() -> Site {
        Site::on("")
    }

    pub fn on(store: &str) -> Site {
        Site { dir: super::scratch(), store: store.to_owned() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn table(&self, name: &str) -> Vec<Row> {
        table(self.path("results"), name)
    }

    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(&self.dir)
            .env("TMPDIR", self.dir.path())
            .env("LEANBURN_DIR", "results")
            .env("LEANBURN_STORE", &self.store);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        super::with_default_signals(&mut command);
        command
    }

    /// `words` are split at spaces.
    pub fn leanburn(&self, words: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_leanburn"));
        command.args(words.split_whitespace());
        command
    }

    /// `leanburn run` of the job "job" on the simulated GPU, with no command yet.
    pub fn launcher(&self, flags: &str) -> Command {
        self.leanburn(&format!("run --job job --gpu sim {flags} --"))
    }

    pub fn toy(&self, flags: &str) -> Command {
        let mut command = self.launcher(flags);
        command.args(["python3", "-S", TOY]);
        command
    }

    pub fn python(&self, flags: &str, source: &str) -> Ran {
        self.launcher(flags).args(["python3", "-S", "-c", source]).ran()
    }
}

pub trait Runs {
    fn ran(self) -> Ran;

    #[track_caller]
    fn ok(self) -> Ran
    where
        Self: Sized,
    {
        let ran = self.ran();
        assert_eq!(ran.code, 0, "{ran:#?}");
        ran
    }
}

impl Runs for Ran {
    fn ran(self) -> Ran {
        self
    }
}

impl Runs for Child {
    fn ran(self) -> Ran {
        let ended = self.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: ended.status.code().or(ended.status.signal().map(|signal| -signal)).unwrap(),
            output: text(&ended.stdout),
            errors: text(&ended.stderr),
        }
    }
}

impl Runs for &mut Command {
    fn ran(self) -> Ran {
        self.spawn().unwrap().ran()
    }
}

impl Runs for Command {
    fn ran(mut self) -> Ran {
        (&mut self).ran()
    }
}

/// A negative id names the process group.
pub fn signal(id: i32, signal: i32) {
    // SAFETY: `kill` takes plain numbers, and callers name processes that they started.
    unsafe { libc::kill(id, signal) };
}

/// Those that its main thread has started.
pub fn children_of(id: i32) -> Vec<i32> {
    let listed = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap_or_default();
    listed.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

#[track_caller]
pub fn wait_for(mut has_happened: impl FnMut() -> bool) {
    let began = Instant::now();
    while !has_happened() {
        assert!(began.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}
