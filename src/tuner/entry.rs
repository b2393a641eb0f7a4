//! The entry point: opens a job's results and trains until there is a model.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::driver::Driver;
use super::failure;
use super::journal::Journal;
use super::probe::Prober;
use super::run::Run;

use crate::types::error::{BoxError, Error, Result};

use crate::types::job::Job;

use crate::decisions::recurrence::{Conclusion, Recurrence};
use crate::decisions::savings::summary::Summary;
use crate::decisions::training::Setup;
use crate::decisions::windows::Counts;
use crate::device::node_reports::Node;
use crate::device::selection::Gpu;
use crate::device::training_device::TrainingDevice;
use crate::device::{self, Request, Subject};
use crate::events::console::{Console, StepCount};
use crate::events::trace;
use crate::events::{Events, HandlerId};
use crate::os::mutex::lock;
use crate::report::{Rates, Report};
use crate::types::options::PowerControl;
use crate::types::record::RunRecord;
use crate::types::warning::Notice;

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
    /// For a script, the other nodes that it runs on.
    script_nodes: Option<Vec<Node>>,
    /// Whether the closure takes probes too, as a launched script can.
    has_closure_probes: bool,
    summary: Option<Summary>,
    /// Kept between recurrences, so that they go on while the history is away.
    journal: Mutex<Option<Journal>>,
}

impl Tuner {
    /// Opens the results folder `dir`, making it if need be.
    ///
    /// # Errors
    ///
    /// If the job makes no sense, or if it has a target or a tolerance and its history cannot be read.
    /// Any other fault of the folder or the history is a warning when the training starts.
    pub fn open(dir: impl AsRef<Path>, job: Job) -> Result<Tuner> {
        job.check()?;
        let dir = dir.as_ref();
        if dir.as_os_str().is_empty() {
            return Err(Error::input(
                "the results folder has no name. Give one, such as \"results\".",
            ));
        }
        // The program may change its working directory while it trains.
        let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
        let (events, step_count) = (Events::new(), Arc::default());
        let console =
            Console::new(Arc::clone(&step_count), Some(job.max_epochs)).listen_to(&events);
        events.add_handler(trace::forward);
        let (gpu, mode) = (Gpu::default(), PowerControl::default());
        Ok(Tuner {
            journal: Mutex::new(Some(Journal::open(&dir, &job, events.clone())?)),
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
            script_nodes: None,
            has_closure_probes: false,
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

    /// Fixes the steps in a window. By default they follow the step time, for 0.3 s of warm-up and a
    /// random profile of about 0.75 s.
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
    /// # let results = tempfile::tempdir()?;
    /// # let job = leanburn::Job::new("demo").start_at(64).store(leanburn::Store::Sqlite);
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
    /// or that an error or a signal ended, under the same number, batch size and seed, and with its usage so far.
    /// An epoch that was cut short is trained again.
    ///
    /// Load your checkpoint for [`Run::epochs_done`]. If there is no such run, or it began with
    /// another hardware, goal, starting size or maximum of epochs, a new one starts, with a warning.
    /// Any start that does not resume marks such a run as abandoned for good.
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
        self.report().map(|(_, path)| path)
    }

    /// Writes the report, and returns it with its path.
    pub(crate) fn report(&self) -> Result<(Report, PathBuf)> {
        let journal = self.take_journal()?;
        let records = journal.records();
        *lock(&self.journal) = Some(journal);
        let report = Report::of(&records?, Rates::default().or_of_site()?);
        report.write(&self.dir.join(&self.job.name)).map(|path| (report, path))
    }

    /// Trains one model, and returns what `train` returns for it.
    ///
    /// If a run is stopped early, misses the target or ends below the tolerance, `train` is called again with another, so it
    /// must build its model afresh. So it is if it fails at a size that the tuner chose: the next run
    /// has the starting size. The power limit is put back however this ends.
    ///
    /// # Errors
    ///
    /// If `train` fails, if no batch size reaches the target, or if the list of GPUs makes no sense.
    /// A panic in `train` is recorded and passed on.
    pub fn train<T>(&mut self, train: impl FnMut(&mut Run) -> Result<T, BoxError>) -> Result<T> {
        let result = catch_unwind(AssertUnwindSafe(|| self.recur(train)));
        self.events.flush();
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// The training is in another process, whose output a progress bar would tangle with.
    pub(crate) fn for_script(self, has_closure_probes: bool, other_nodes: Vec<Node>) -> Tuner {
        let console = Console::new(Arc::default(), None).listen_to(&self.events);
        Tuner { console, script_nodes: Some(other_nodes), has_closure_probes, ..self.quiet() }
    }

    /// The job that the next calls to `train` are for. Its name and its store must stay.
    pub(crate) fn set_job(&mut self, job: Job) {
        self.job = job;
    }

    /// The job's latest run that a trainer has described.
    #[cfg(feature = "cli")]
    pub(crate) fn latest_described(&self) -> Option<RunRecord> {
        lock(&self.journal).as_ref()?.latest_described()
    }

    /// Whether the history holds all that has been trained.
    pub(crate) fn is_recorded(&self) -> bool {
        lock(&self.journal).as_ref().is_none_or(Journal::settle)
    }

    fn recur<T>(&mut self, mut train: impl FnMut(&mut Run) -> Result<T, BoxError>) -> Result<T> {
        let mut driver = self.open_driver()?;
        let mut resumed = std::mem::take(&mut self.resumes).then(|| driver.resume_run()).flatten();
        let (mut kept, mut closest) = (None, None);
        let model = loop {
            self.devices.iter().for_each(TrainingDevice::free_memory);
            let record = match resumed.take().map_or_else(|| driver.begin_run(), Ok) {
                Ok(record) => record,
                // That is how a sweep ends, and a search under a budget.
                Err(error) => {
                    closest.into_iter().for_each(|notice: Notice| self.events.warn(notice.into()));
                    break kept.ok_or(error);
                }
            };
            if let Some(prober) = self.prober.as_ref().filter(|_| record.is_probe) {
                prober.run(&mut driver, record.batch_size);
                continue;
            }
            let mut run = Run::new(driver, &record, self.dir.join(&self.job.name));
            let watchers = (run.handle().keep_saving(), run.handle().watch_for_suspension());
            let attempt = catch_unwind(AssertUnwindSafe(|| train(&mut run)));
            drop(watchers);
            driver = run.handle().take().ok_or_else(|| Error::input("the run was ended twice."))?;

            match (driver.end_run(failure::exit_of(&attempt)), attempt) {
                (Conclusion::FallBack, attempt) => {
                    self.events.warn(failure::fallback_warning(&record, &attempt))
                }
                (Conclusion::Refused(refusal), _) => break Err(refusal.into()),
                (Conclusion::Continue { keeps_model: true }, Ok(Ok(model))) => {
                    kept = Some(model);
                    let metric = driver
                        .machine
                        .record()
                        .filter(|run| !run.gave_a_model())
                        .and_then(|run| run.final_metric);
                    closest = metric.map(|metric| Notice::BudgetSpent {
                        run: record.number,
                        batch_size: record.batch_size,
                        metric,
                    });
                }
                (Conclusion::Continue { .. }, _) => {}
                (_, Ok(result)) => break result.map_err(Error::training),
                (_, Err(panic)) => resume_unwind(panic),
            }
        };
        let Driver { monitor, journal, .. } = driver;
        drop(monitor);
        if model.is_ok() {
            let has_trained = !journal.runs().last().is_some_and(RunRecord::is_untrained);
            self.summary = Summary::of(journal.runs()).filter(|_| has_trained);
        }
        journal.settle();
        *lock(&self.journal) = Some(journal);
        model
    }

    fn take_journal(&self) -> Result<Journal> {
        let reopen = || Journal::open(&self.dir, &self.job, self.events());
        lock(&self.journal).take().map_or_else(reopen, Ok)
    }

    fn open_driver(&self) -> Result<Driver> {
        if self.window.is_some_and(|counts| counts.profile == 0) {
            return Err(Error::input("a window has 0 steps to profile. Give it 1 or more."));
        }
        let mode = device::allowed_control(self.mode)?;
        let mut journal = self.take_journal()?;
        let (events, next_run) = (self.events(), journal.next_run());
        let request = Request {
            gpu: &self.gpu,
            subject: self
                .script_nodes
                .as_deref()
                .map_or(Subject::Training(&self.devices), Subject::Script),
            warn: Arc::new(move |warning| events.warn(warning)),
            mode,
            seed: (self.job.seed, next_run),
        };
        let monitor = device::open(&request)?;
        let setup = Setup {
            job: self.job.clone(),
            hardware: monitor.hardware.clone(),
            mode,
            window: self.window,
            probes_count_steps: self.has_closure_probes,
        };
        let machine = Recurrence::new(setup, self.prober.is_some() || self.has_closure_probes);
        Ok(Driver::new(monitor, journal, machine, self.events(), Arc::clone(&self.step_count)))
    }
}
