//! The entry point: opens a job's results and trains until there is a model.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::active_run::ActiveRun;
use super::journal::Journal;
use super::probe::Prober;
use super::run::Run;
use super::session::Session;
use crate::data::error::{BoxError, Error, Result, panic_text, with_causes};

use crate::data::job::Job;
use crate::data::record::{Outcome, Series};
use crate::data::settings::{Policy, PowerControl};
use crate::decide::policy::StopRule;
use crate::decide::stopping::is_out_of_memory;
use crate::decide::summary::Summary;
use crate::decide::windows::Counts;
use crate::edge::device::selection::Gpu;
use crate::edge::device::training_device::TrainingDevice;
use crate::edge::device::{self, Request, Subject};
use crate::edge::events::{Events, HandlerId};
use crate::edge::handlers::console::{Console, StepCount};
use crate::edge::handlers::csv_files::CsvFiles;
use crate::edge::handlers::trace;
use crate::edge::history::{Access, History, PATIENCE};
use crate::edge::lock;
use crate::edge::report::{Rates, Report};

/// Trains a [`Job`], choosing the power limit within each run and the batch size across runs.
///
/// The [crate's front page](crate) shows the loop.
#[derive(Debug)]
#[must_use]
pub struct Tuner {
    dir: PathBuf,
    job: Job,
    gpu: Gpu,
    devices: Vec<TrainingDevice>,
    mode: PowerControl,
    window: Option<Counts>,
    events: Events,
    console: HandlerId,
    step_count: Arc<StepCount>,
    prober: Option<Prober>,
    resumes: bool,
    is_for_script: bool,
    summary: Option<Summary>,
    /// Kept between recurrences, so that they go on while the history is away.
    journal: Mutex<Option<Journal>>,
}

impl Tuner {
    /// Opens the results folder `dir`, making it if need be.
    ///
    /// # Errors
    ///
    /// If the job makes no sense, the folder cannot be written, or its history is damaged or of a
    /// newer format.
    pub fn open(dir: impl AsRef<Path>, job: Job) -> Result<Tuner> {
        job.check()?;
        let unusable = |path: &Path, error| {
            Error::storage(format!(
                "cannot make the folder {path:?}: {error}. Choose a results folder that you can \
                 write to."
            ))
        };
        // The program may change its working directory while it trains.
        let dir = std::path::absolute(&dir).map_err(|error| unusable(dir.as_ref(), error))?;
        fs::create_dir_all(&dir).map_err(|error| unusable(&dir, error))?;
        let history = History::open(&dir, Access::Write)?;
        let folder = dir.join(&job.name);
        fs::create_dir_all(&folder).map_err(|error| unusable(&folder, error))?;
        history.deliver_unsent(&job.name)?;
        let files = CsvFiles::prepare(&folder, &history, &job.name)?;

        let (events, step_count) = (Events::new(), Arc::default());
        events.add_own_handler(move |event| files.handle(event));
        let console =
            Console::new(Arc::clone(&step_count), Some(job.max_epochs)).listen_to(&events);
        events.add_handler(trace::forward);
        let (gpu, mode) = (Gpu::default(), PowerControl::default());
        Ok(Tuner {
            journal: Mutex::new(Some(Journal::new(history, &job.name, events.clone()))),
            dir,
            job,
            gpu,
            devices: Vec::new(),
            mode,
            window: None,
            events,
            console,
            step_count,
            prober: None,
            resumes: false,
            is_for_script: false,
            summary: None,
        })
    }

    /// Names a device that the training runs on, so that the tuner can wait for it and find its
    /// GPU. Call it once for each device.
    pub fn on(mut self, device: impl Into<TrainingDevice>) -> Tuner {
        self.devices.push(device.into());
        self
    }

    /// What to measure and control. The default is [`Gpu::Auto`].
    pub fn gpu(self, gpu: impl Into<Gpu>) -> Tuner {
        Tuner { gpu: gpu.into(), ..self }
    }

    /// What may be done to the power limit. The default is [`PowerControl::Tune`].
    pub fn power_control(self, mode: PowerControl) -> Tuner {
        Tuner { mode, ..self }
    }

    /// Fixes the steps in a window. By default they are sized from the measured step time, for
    /// 0.3 s of warm-up and 1 s of profile.
    pub fn window_steps(self, warmup_steps: usize, profile_steps: usize) -> Tuner {
        Tuner { window: Some(Counts { warmup: warmup_steps, profile: profile_steps }), ..self }
    }

    /// Lets the policy probe what a batch size costs, in about a second, before it trains there.
    ///
    /// `make_step` builds a throwaway model for a batch size, and returns one training step on a
    /// batch of that size. Probes run between runs, so seed the model inside your training closure.
    /// They start once the length of the dataset is known, from [`Job::samples`] or from a run.
    ///
    /// ```
    /// # // SAFETY: no other thread has started.
    /// # unsafe { std::env::remove_var("LEANBURN_STORE") };
    /// # let results = tempfile::tempdir()?;
    /// # let job = leanburn::Job::new("demo").start_at(64);
    /// let tuner = leanburn::Tuner::open(&results, job)?.probe_with(|batch_size| {
    ///     let mut batch = vec![0.0_f32; batch_size];
    ///     Ok(move || {
    ///         batch.fill(1.0); // Your training step.
    ///         Ok(())
    ///     })
    /// });
    /// # Ok::<(), leanburn::BoxError>(())
    /// ```
    pub fn probe_with<Step>(
        self,
        make_step: impl Fn(usize) -> Result<Step, BoxError> + Send + Sync + 'static,
    ) -> Tuner
    where
        Step: FnMut() -> Result<(), BoxError> + 'static,
    {
        let prober = Prober(Box::new(move |batch_size| Ok(Box::new(make_step(batch_size)?))));
        Tuner { prober: Some(prober), ..self }
    }

    /// Has the next [`train`](Tuner::train) carry on with the job's latest run whose process died,
    /// or that an error ended, under the same number, batch size and seed, and with its usage so far.
    /// An epoch that was cut short is trained again.
    ///
    /// Load your checkpoint for [`Run::epochs_done`]. If there is no such run, a new one starts,
    /// with a warning. If it began with another hardware, target, starting size or maximum of epochs,
    /// `train` refuses. Any start that does not resume marks such a run as abandoned for good.
    pub fn resume(self) -> Tuner {
        Tuner { resumes: true, ..self }
    }

    /// Prints nothing on standard error. Warnings still reach `tracing` and your handlers.
    pub fn quiet(self) -> Tuner {
        self.events.remove_handler(self.console);
        self
    }

    /// The stream of events, for adding handlers and logging your own.
    pub fn events(&self) -> Events {
        self.events.clone()
    }

    /// What has been chosen and saved so far, as of the last call to [`train`](Tuner::train) that
    /// gave a model.
    pub fn summary(&self) -> Option<&Summary> {
        self.summary.as_ref()
    }

    /// Writes the job's `report.html`, as `leanburn report` does, and returns its path.
    ///
    /// # Errors
    ///
    /// If the history cannot be read, or the file cannot be written.
    pub fn write_report(&self) -> Result<PathBuf> {
        let journal = self.take_journal()?;
        let records = journal.history().records(&self.job.name);
        *lock(&self.journal) = Some(journal);
        Report::of(&records?, Rates::default()).write(&self.dir.join(&self.job.name))
    }

    /// Trains one model, and returns what `train` returns for it.
    ///
    /// If a run is stopped early or misses the target, `train` is called again with another, so it
    /// must build its model afresh. The power limit is put back however this ends.
    ///
    /// # Errors
    ///
    /// If `train` fails, if no batch size reaches the target, or if a GPU that was named or the
    /// history cannot be used at the start. A panic in `train` is recorded and passed on.
    pub fn train<T>(&mut self, train: impl FnMut(&mut Run) -> Result<T, BoxError>) -> Result<T> {
        let result = catch_unwind(AssertUnwindSafe(|| self.recur(train)));
        self.events.flush();
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// The training is in another process, whose output a progress bar would tangle with.
    pub(crate) fn for_script(self) -> Tuner {
        let console = Console::new(Arc::default(), None).listen_to(&self.events);
        Tuner { console, is_for_script: true, ..self.quiet() }
    }

    fn recur<T>(&mut self, mut train: impl FnMut(&mut Run) -> Result<T, BoxError>) -> Result<T> {
        let mut session = self.open_session()?;
        let mut resumed =
            if std::mem::take(&mut self.resumes) { session.resume_run()? } else { None };
        // A sweep goes on past its first model, and keeps the cheapest.
        let mut kept: Option<(f64, T)> = None;
        let model = loop {
            let (record, stop) = match resumed.take() {
                Some(record) => (record, StopRule::default()),
                None => match session.begin_run() {
                    Ok((record, plan)) => (record, plan.stop),
                    Err(error) => break kept.map(|(_, model)| model).ok_or(error),
                },
            };
            if let Some(prober) = self.prober.as_ref().filter(|_| record.is_probe) {
                prober.run(&mut session, record);
                continue;
            }
            let mut run =
                Run::new(ActiveRun::new(session, record, stop), self.dir.join(&self.job.name));
            let result = catch_unwind(AssertUnwindSafe(|| train(&mut run)));
            let mut run =
                run.into_active().ok_or_else(|| Error::input("the run was ended twice."))?;
            let model = self.conclude(&mut run, result)?;
            let (cost, has_ended) =
                (run.record.cost.unwrap_or(f64::MAX), run.record.gave_a_model());
            session = run.session;
            match model {
                Some(model) if self.job.policy != Policy::Sweep || !has_ended => break Ok(model),
                Some(model) if kept.as_ref().is_none_or(|kept| cost < kept.0) => {
                    kept = Some((cost, model))
                }
                _ => {}
            }
        };
        if model.is_ok() {
            self.summary = Summary::of(session.journal.runs());
        }
        let Session { rig, mut journal, .. } = session;
        drop(rig);
        // What is still unsaved has been warned of, and waits on disk.
        let _ = journal.flush(PATIENCE);
        *lock(&self.journal) = Some(journal);
        model
    }

    /// Gives the run its outcome. Returns the model, or `None` if another run is needed.
    fn conclude<T>(
        &self,
        run: &mut ActiveRun,
        result: std::thread::Result<Result<T, BoxError>>,
    ) -> Result<Option<T>> {
        let failure = match result {
            Ok(Ok(model)) => {
                // An epoch that the closure left open is not judged: it chose to stop there.
                run.check_refusal().inspect_err(|_| run.cut_short(Outcome::Failed))?;
                run.cut_short(if self.job.target.is_some() {
                    Outcome::Abandoned
                } else {
                    Outcome::Completed
                });
                let is_done = matches!(
                    run.record.outcome,
                    Some(Outcome::Reached | Outcome::Completed | Outcome::Abandoned)
                );
                return Ok(is_done.then_some(model));
            }
            Ok(Err(error)) => Ok(error),
            Err(panic) => Err(panic),
        };
        let text = match &failure {
            Ok(error) => with_causes(&**error),
            Err(panic) => panic_text(&**panic).to_owned(),
        };
        let is_too_large = run.is_mid_steps && is_out_of_memory(&text);
        run.fail(if is_too_large { Outcome::OutOfMemory } else { Outcome::Failed });
        match failure {
            _ if is_too_large && self.job.varies_size() => Ok(None),
            Ok(error) => Err(Error::training(error)),
            Err(panic) => resume_unwind(panic),
        }
    }

    fn take_journal(&self) -> Result<Journal> {
        let reopen = || {
            Ok(Journal::new(
                History::open(&self.dir, Access::Write)?,
                &self.job.name,
                self.events(),
            ))
        };
        lock(&self.journal).take().map_or_else(reopen, Ok)
    }

    fn open_session(&self) -> Result<Session> {
        if self.window.is_some_and(|counts| counts.profile == 0) {
            return Err(Error::input("a window has 0 steps to profile. Give it 1 or more."));
        }
        let mode = device::allowed_control(self.mode)?;
        let journal = self.take_journal()?;
        let request = Request {
            gpu: &self.gpu,
            subject: if self.is_for_script {
                Subject::Script
            } else {
                Subject::Training(&self.devices)
            },
            events: &self.events,
            mode,
            seed: (self.job.seed, journal.next_run()?),
        };
        let rig = device::open(&request)?;
        let series = Series {
            job: self.job.name.clone(),
            hardware: rig.hardware.name.clone(),
            target: self.job.target.map(|target| target.to_string()).unwrap_or_default(),
        };
        Ok(Session {
            rig,
            journal,
            job: self.job.clone(),
            series,
            mode,
            window: self.window,
            events: self.events(),
            step_count: Arc::clone(&self.step_count),
            last_run: None,
            has_prober: self.prober.is_some(),
        })
    }
}
