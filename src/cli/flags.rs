//! The flags that the examples and `leanburn run` share.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::history;
use crate::results::own_files;
use crate::results::result_files::RUNS_FILE;
use crate::results::tables::FILES;
use crate::types::warning::{Warning, WarningKind};
use crate::{Budget, Error, Gpu, Job, Policy, PowerControl, Result, Target, Tuner};

/// The tuner's flags, to flatten into a `clap` parser. Each overrides the job that you give it.
///
/// No flag of yours may have the name of one of these. Their ids are their names after
/// `leanburn_`, as in `leanburn_max_epochs`.
///
/// ```
/// use clap::Parser;
///
/// #[derive(Parser)]
/// struct Args {
///     #[command(flatten)]
///     tuner: leanburn::cli::Flags,
/// }
///
/// # let dir = tempfile::tempdir()?;
/// # let results = dir.path().to_str().unwrap();
/// let args = Args::parse_from(["train", "--eta", "0.8", "--dir", results]);
/// let job = leanburn::Job::new("mine").start_at(64);
/// # let job = job.store(leanburn::Store::Sqlite);
/// let tuner = args.tuner.open(job)?;
/// # Ok::<(), leanburn::BoxError>(())
/// ```
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "leanburn")]
pub struct Flags {
    /// The name under which results are kept
    #[arg(id = "leanburn_job", long = "job", value_name = "NAME")]
    job: Option<String>,

    /// The folder for results
    #[arg(id = "leanburn_dir", long = "dir", value_name = "PATH", default_value_os_t = default_dir())]
    dir: PathBuf,

    /// What to measure: auto, none, sim[:v100|a40|h100], or CUDA indices or UUIDs
    #[arg(id = "leanburn_gpu", long = "gpu", value_name = "GPU")]
    #[allow(rustdoc::broken_intra_doc_links)]
    gpu: Option<Gpu>,

    /// observe profiles, then returns to the original limit, and off sets nothing
    #[arg(id = "leanburn_power_control", long = "power-control", value_name = "MODE", default_value_t, ignore_case = true, value_parser = one_of::<PowerControl>(PowerControl::NAMES))]
    power_control: PowerControl,

    /// The validation metric at which a model is done
    #[arg(
        id = "leanburn_target",
        long = "target",
        value_name = "X",
        allow_negative_numbers = true
    )]
    target: Option<f64>,

    /// The metric falls as the model improves, as a loss does
    #[arg(id = "leanburn_lower_is_better", long = "lower-is-better")]
    lower_is_better: bool,

    /// The most epochs that a run may take
    #[arg(id = "leanburn_max_epochs", long = "max-epochs", value_name = "N")]
    max_epochs: Option<usize>,

    /// The batch size to start at
    #[arg(id = "leanburn_batch_size", long = "batch-size", value_name = "N")]
    batch_size: Option<usize>,

    /// The batch sizes to choose from
    #[arg(id = "leanburn_batch_sizes", long = "batch-sizes", value_name = "A,B,C", value_parser = parse_sizes)]
    batch_sizes: Option<Sizes>,

    /// The weight of energy against time, from 0 (time alone) to 1 (energy alone)
    #[arg(id = "leanburn_eta", long = "eta", value_name = "X", allow_negative_numbers = true)]
    eta: Option<f64>,

    /// Choose the limit for least energy within this slowdown: 1.1 allows 10%
    #[arg(
        id = "leanburn_max_slowdown",
        long = "max-slowdown",
        value_name = "X",
        allow_negative_numbers = true
    )]
    max_slowdown: Option<f64>,

    /// How the batch size is chosen
    #[arg(id = "leanburn_policy", long = "policy", value_name = "NAME", ignore_case = true, value_parser = one_of::<Policy>(Policy::NAMES))]
    policy: Option<Policy>,

    /// How many models to train
    #[arg(id = "leanburn_recurrences", long = "recurrences", value_name = "N")]
    recurrences: Option<std::num::NonZeroUsize>,

    /// The seed of the policy, the models and the simulated GPU
    #[arg(id = "leanburn_seed", long = "seed", value_name = "N")]
    seed: Option<u64>,

    /// Train the whole schedule, at the cheapest batch size whose final metric is within X of the starting size's
    #[arg(
        id = "leanburn_tolerance",
        long = "tolerance",
        value_name = "X",
        allow_negative_numbers = true
    )]
    tolerance: Option<f64>,

    /// The most steps that a run may take
    #[arg(id = "leanburn_max_steps", long = "max-steps", value_name = "N")]
    max_steps: Option<usize>,

    /// The part of a batch that you compute at once. The tuner then chooses it within the run
    #[arg(id = "leanburn_micro_batch_size", long = "micro-batch-size", value_name = "N")]
    micro_batch_size: Option<usize>,

    /// Leave these settings as they are: micro_batch_size, checkpointing, padding, workers, or your own
    #[arg(id = "leanburn_keep", long = "keep", value_name = "NAME,NAME", value_delimiter = ',')]
    keep: Vec<String>,

    /// Give up on the target after this much, and keep the closest model: 3runs, 12h or 2kWh
    #[arg(id = "leanburn_budget", long = "budget", value_name = "AMOUNT")]
    budget: Option<Budget>,

    /// Repeat the run that has this batch size and seed in runs.csv
    #[arg(id = "leanburn_repeat", long = "repeat", value_name = "SIZE,SEED", value_parser = parse_repeat)]
    repeat: Option<(usize, u64)>,
}

#[derive(Clone, Debug)]
struct Sizes(Vec<usize>);

/// A parser of one of `names`, which the help and the shells' completions then list.
pub(super) fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = Error> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

/// A variable can name the folder, so that trials which change their working folder share one history.
pub(super) fn default_dir() -> PathBuf {
    std::env::var_os("LEANBURN_DIR").filter(|dir| !dir.is_empty()).map_or_else(
        || if has_history(Path::new("results")) { "results" } else { "leanburn-results" }.into(),
        Into::into,
    )
}

/// With its history on a server, a folder has only the CSV files to show that it is ours.
fn has_history(dir: &Path) -> bool {
    let mut jobs = std::fs::read_dir(dir).into_iter().flatten().flatten();
    own_files::is_ours(&dir.join(history::FILE_NAME), &["SQLite format 3", "energy_source"])
        || jobs.any(|job| own_files::is_ours(&job.path().join(RUNS_FILE), &FILES[0].marks()))
}

fn parse_repeat(text: &str) -> Result<(usize, u64)> {
    let pair = text
        .split_once(',')
        .and_then(|(size, seed)| size.trim().parse().ok().zip(seed.trim().parse().ok()));
    pair.ok_or_else(|| {
        Error::input("give the run's batch_size and seed from runs.csv, as in 128,2718281828.")
    })
}

fn parse_sizes(text: &str) -> Result<Sizes> {
    let sizes = text.split([',', ' ']).filter(|size| !size.is_empty()).map(|size| {
        size.parse().map_err(|_| {
            Error::input(format!(
                "{size:?} is not a batch size. List whole numbers, as in 64,128,256."
            ))
        })
    });
    sizes.collect::<Result<_>>().map(Sizes)
}

impl Flags {
    pub(super) fn results_folder(&self) -> &Path {
        &self.dir
    }

    /// Opens a tuner for `job`, as changed by the flags.
    ///
    /// # Errors
    ///
    /// As [`Tuner::open`].
    pub fn open(&self, job: Job) -> Result<Tuner> {
        crate::types::flag_names::take_flags();
        self.open_as_is(self.apply(job)?)
    }

    /// `--gpu`, if it was given.
    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref()
    }

    /// `--batch-size`, if it was given.
    pub fn batch_size(&self) -> Option<usize> {
        self.batch_size
    }

    /// `--target`, if it was given, for checking it against the range of your metric.
    pub fn target(&self) -> Option<f64> {
        self.target
    }

    /// `--recurrences`, if it was given. Call [`Tuner::train`] that many times.
    pub fn recurrences(&self) -> Option<usize> {
        self.recurrences.map(usize::from)
    }

    pub(super) fn open_as_is(&self, job: Job) -> Result<Tuner> {
        let has_unused_sizes =
            !job.varies_size() && self.batch_sizes.as_ref().is_some_and(|sizes| sizes.0.len() > 1);
        let tuner = Tuner::open(&self.dir, job)?;
        if has_unused_sizes {
            let message = "with no target, only the starting size of --batch-sizes is used. Add --target, --tolerance or --policy sweep.";
            tuner.events().warn(Warning::new(WarningKind::UnusedSizes, message));
            tuner.events().flush();
        }
        Ok(tuner.gpu(self.gpu.clone().unwrap_or_default()).power_control(self.power_control))
    }

    pub(super) fn lower_is_better(&self) -> bool {
        self.lower_is_better
    }

    pub(super) fn has_batch_size(&self) -> bool {
        self.batch_size.is_some() || self.batch_sizes.is_some()
    }

    pub(super) fn apply(&self, mut job: Job) -> Result<Job> {
        job.rate_size = Some(job.starting_size()).filter(|&size| size > 0);
        job.name = self.job.clone().unwrap_or(job.name);
        let lower_is_better = self.lower_is_better
            || job.lower_is_better
            || job.target.is_some_and(|target| target.lower_is_better);
        // A goal among the flags takes the place of the program's own.
        let own_target = job.target.filter(|_| self.tolerance.is_none());
        let value = self.target.or(own_target.map(|target| target.value));
        job.target = value.map(|value| Target { value, lower_is_better });
        job.tolerance = self.tolerance.or(job.tolerance.filter(|_| self.target.is_none()));
        job.lower_is_better = lower_is_better && job.tolerance.is_some();
        if self.lower_is_better && job.target.is_none() && job.tolerance.is_none() {
            return Err(Error::input(
                "--lower-is-better needs a target or a tolerance. Add --target or --tolerance.",
            ));
        }
        (job.budget, job.repeat) = (self.budget.or(job.budget), self.repeat.or(job.repeat));
        // The program's own sizes give way where they would clash with the user's.
        match (self.batch_size, &self.batch_sizes) {
            (Some(start), None) => {
                job.start = Some(start);
                if let Some(sizes) =
                    job.batch_sizes.as_mut().filter(|sizes| !sizes.contains(&start))
                {
                    sizes.push(start);
                }
            }
            (start, Some(Sizes(sizes))) => {
                job.start = start.or(job.start.filter(|start| sizes.contains(start)));
                job.batch_sizes = Some(sizes.clone());
            }
            (None, None) => {}
        }
        job.max_epochs = self.max_epochs.unwrap_or(job.max_epochs);
        job.has_default_epochs &= self.max_epochs.is_none();
        job.max_steps = self.max_steps.or(job.max_steps);
        job.micro_batch_size = self.micro_batch_size.or(job.micro_batch_size);
        job.keep.extend(
            self.keep.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()),
        );
        job.eta = self.eta.unwrap_or(job.eta);
        job.max_slowdown = self.max_slowdown.or(job.max_slowdown);
        job.policy = self.policy.unwrap_or(job.policy);
        job.seed = self.seed.unwrap_or(job.seed);
        Ok(job)
    }
}
