//! What the user asks to have tuned, and the checks that it passes before training.

use super::budget::Budget;
use super::error::{Error, Result};
use super::goal::Goal;
use super::options::{LrScaling, Policy};
use super::record::Series;
use super::refusal::Refusal;
use super::store::Store;
use super::target::Target;

const MAX_NAME_BYTES: usize = 200;
const MAX_BATCH_SIZE: usize = 1_000_000_000;
const MAX_CANDIDATES: usize = 64;
/// With no candidates given, sizes go this many doublings to each side of the start.
const DEFAULT_DOUBLINGS: u32 = 3;

/// A named training task, and what to optimise for it.
///
/// A job needs a batch size to [start at](Job::start_at). With no [target](Job::target) or
/// [tolerance](Job::tolerance) it keeps that size. [`Tuner::open`](crate::Tuner::open) checks it.
///
/// ```
/// use leanburn::{Job, Target};
///
/// let job = Job::new("cifar10")
///     .target(Target::at_least(0.90))
///     .batch_sizes([64, 128, 256, 512])
///     .start_at(128)
///     .max_epochs(60);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    pub(crate) name: String,
    pub(crate) target: Option<Target>,
    pub(crate) tolerance: Option<f64>,
    /// For the tolerance. A target has its own direction.
    pub(crate) lower_is_better: bool,
    /// Whether a flag has said that a lower metric is better, or a higher one.
    pub(crate) stated_direction: Option<bool>,
    /// The metric's name, where the launcher knows it. Its direction is then certain.
    pub(crate) metric: Option<String>,
    /// The batch over the size that the command is given: its devices times its accumulated parts.
    pub(crate) parts: usize,
    pub(crate) budget: Option<Budget>,
    /// A batch size and a seed.
    pub(crate) repeat: Option<(usize, u64)>,
    pub(crate) batch_sizes: Option<Vec<usize>>,
    pub(crate) start: Option<usize>,
    /// The size that the program's learning rate is for, where a flag has moved the start.
    pub(crate) rate_size: Option<usize>,
    pub(crate) micro_batch_size: Option<usize>,
    /// The names of the settings that stay as the user has them.
    pub(crate) keep: Vec<String>,
    pub(crate) samples: Option<usize>,
    pub(crate) max_epochs: usize,
    /// Whether that is the default, which the user may not know of.
    pub(crate) has_default_epochs: bool,
    pub(crate) max_steps: Option<usize>,
    /// There is no training again, so no run is stopped early.
    pub(crate) has_one_try: bool,
    /// It was given no batch size, so its runs have whichever their script tells of.
    pub(crate) takes_scripts_size: bool,
    pub(crate) eta: f64,
    pub(crate) max_slowdown: Option<f64>,
    pub(crate) beta: f64,
    pub(crate) policy: Policy,
    pub(crate) lr_scaling: LrScaling,
    pub(crate) seed: u64,
    pub(crate) store: Store,
}

impl Job {
    /// A job whose results go in a folder of this name.
    pub fn new(name: impl Into<String>) -> Job {
        Job {
            name: name.into(),
            target: None,
            tolerance: None,
            lower_is_better: false,
            stated_direction: None,
            metric: None,
            parts: 1,
            budget: None,
            repeat: None,
            batch_sizes: None,
            start: None,
            rate_size: None,
            micro_batch_size: None,
            keep: Vec::new(),
            samples: None,
            max_epochs: 100,
            has_default_epochs: true,
            max_steps: None,
            has_one_try: false,
            takes_scripts_size: false,
            eta: 0.5,
            max_slowdown: None,
            beta: 2.0,
            policy: Policy::default(),
            lr_scaling: LrScaling::default(),
            seed: 0,
            store: Store::default(),
        }
    }

    /// Ends a run when the reported metric meets `target`, and turns on batch-size tuning.
    pub fn target(self, target: Target) -> Job {
        Job { target: Some(target), ..self }
    }

    /// Has every model train its whole schedule, at the cheapest batch size whose final metric is
    /// within `tolerance` of the starting size's. It is in the metric's own unit, and takes the place of a target.
    pub fn tolerance(self, tolerance: f64) -> Job {
        Job { tolerance: Some(tolerance), ..self }
    }

    /// With a [tolerance](Job::tolerance), says that the metric falls as the model improves.
    pub fn lower_is_better(self) -> Job {
        Job { lower_is_better: true, ..self }
    }

    /// Gives up on the [target](Job::target) once this much has gone into one model. `train` then
    /// warns, and returns the model that came closest.
    pub fn budget(self, budget: Budget) -> Job {
        Job { budget: Some(budget), ..self }
    }

    /// Repeats the run that has this `batch_size` and `seed` in its row of `runs.csv`, with no early
    /// stop. Leave the rest of the job as it was, since the learning rate follows the starting size.
    pub fn repeat(self, batch_size: usize, seed: u64) -> Job {
        Job { repeat: Some((batch_size, seed)), ..self }
    }

    /// The global batch sizes to choose from, 64 at most. The default is the starting size, halved
    /// and doubled up to three times.
    pub fn batch_sizes(self, sizes: impl IntoIterator<Item = usize>) -> Job {
        // One past the limit is enough to refuse a list, however long it is.
        Job { batch_sizes: Some(sizes.into_iter().take(MAX_CANDIDATES + 1).collect()), ..self }
    }

    /// The batch size that you would use without tuning. The default is the middle candidate.
    pub fn start_at(self, batch_size: usize) -> Job {
        Job { start: Some(batch_size), ..self }
    }

    /// The samples that you would compute at once, if you split each batch and accumulate the gradients.
    /// The tuner then chooses that size within the run: read
    /// [`Run::micro_batch_size`](crate::Run::micro_batch_size) at each step. It needs no root.
    pub fn micro_batch_size(self, micro_batch_size: usize) -> Job {
        Job { micro_batch_size: Some(micro_batch_size), ..self }
    }

    /// Leaves the settings with these names as you have them: `micro_batch_size`, or
    /// [your own](crate::Run::setting).
    pub fn keep(self, names: impl IntoIterator<Item = impl Into<String>>) -> Job {
        Job { keep: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// The length of the training set, so that a larger batch size is refused at once.
    pub fn samples(self, samples: usize) -> Job {
        Job { samples: Some(samples), ..self }
    }

    /// The most epochs that a run may take. The default is 100, with a warning if a run meets it.
    pub fn max_epochs(self, max_epochs: usize) -> Job {
        Job { max_epochs, has_default_epochs: false, ..self }
    }

    /// The most steps that a run may take. [`Run::batches`](crate::Run::batches) ends there, and a
    /// loop of epochs ends after the epoch in which it gets there.
    pub fn max_steps(self, max_steps: usize) -> Job {
        Job { max_steps: Some(max_steps), ..self }
    }

    /// The weight of energy against time, from 0 (time alone) to 1 (energy alone). The default is
    /// 0.5. The cost is `eta * energy + (1 - eta) * top_power * time`.
    pub fn eta(self, eta: f64) -> Job {
        Job { eta, ..self }
    }

    /// Chooses the power limit for least energy, such that the whole run, exploring included, takes at
    /// most `factor` times as long as at the original limit: 1.1 allows 10%. Batch sizes are still
    /// compared by [`eta`](Job::eta).
    pub fn max_slowdown(self, factor: f64) -> Job {
        Job { max_slowdown: Some(factor), ..self }
    }

    /// Stops a trial before it costs `beta` times a run at the best size, in the middle of an epoch if need be.
    /// The default is 2.
    pub fn beta(self, beta: f64) -> Job {
        Job { beta, ..self }
    }

    /// How the batch size is chosen.
    pub fn policy(self, policy: Policy) -> Job {
        Job { policy, ..self }
    }

    /// How the learning rate follows the batch size.
    pub fn lr_scaling(self, lr_scaling: LrScaling) -> Job {
        Job { lr_scaling, ..self }
    }

    /// Seeds the policy, the simulated GPU and [`Run::seed`](crate::Run::seed). The default is 0.
    pub fn seed(self, seed: u64) -> Job {
        Job { seed, ..self }
    }

    /// Where the history is kept. The default is [`Store::Auto`].
    pub fn store(self, store: Store) -> Job {
        Job { store, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_name(&self.name)?;
        self.check_numbers()?;
        self.check_goal()?;
        self.check_sizes()?;
        self.samples.map_or(Ok(()), |samples| Ok(self.check_against(samples)?))
    }

    /// Refuses a size that the user named and that a dataset of this length cannot fill.
    pub(crate) fn check_against(&self, samples: usize) -> Result<(), Refusal> {
        let listed = self.batch_sizes.iter().flatten().filter(|_| self.varies_size());
        let batch_size = listed.copied().fold(self.starting_size(), usize::max);
        if batch_size > samples {
            Err(Refusal::SizeAboveDataset { batch_size, samples })
        } else {
            Ok(())
        }
    }

    /// Whether it has a target or a tolerance. No other job is ever stopped or refused by the tuner.
    pub(crate) fn has_goal(&self) -> bool {
        self.target.is_some() || self.tolerance.is_some()
    }

    pub(crate) fn varies_size(&self) -> bool {
        self.has_goal() || self.policy == Policy::Sweep
    }

    pub(crate) fn series(&self, hardware: &str) -> Series {
        let schedule =
            self.tolerance.map(|_| Goal::Schedule { lower_is_better: self.lower_is_better });
        let goal = self.target.map(Goal::Target).or(schedule).unwrap_or_default();
        Series { job: self.name.clone(), hardware: hardware.to_owned(), goal }
    }

    pub(crate) fn starting_size(&self) -> usize {
        let middle = || {
            let mut sizes = self.batch_sizes.clone()?;
            sizes.sort_unstable();
            sizes.get(sizes.len().saturating_sub(1) / 2).copied()
        };
        self.start.or_else(middle).unwrap_or(0)
    }

    /// A batch size over the one that the program's learning rate and counts of steps are written for.
    pub(crate) fn growth_at(&self, batch_size: usize) -> f64 {
        batch_size as f64 / self.rate_size.unwrap_or(self.starting_size()) as f64
    }

    /// The sizes that a run may take, smallest first.
    pub(crate) fn candidates(&self, samples_seen: Option<usize>) -> Vec<usize> {
        let start = self.starting_size();
        let mut sizes = match (self.varies_size(), &self.batch_sizes) {
            (false, _) => vec![start],
            (_, Some(sizes)) => sizes.clone(),
            (_, None) => {
                let most = self.samples.or(samples_seen).unwrap_or(usize::MAX).max(start);
                (0..=DEFAULT_DOUBLINGS)
                    .flat_map(|times| [start >> times, start.saturating_mul(1 << times)])
                    .filter(|size| (1..=most).contains(size))
                    .collect()
            }
        };
        sizes.sort_unstable();
        sizes.dedup();
        sizes
    }

    fn check_numbers(&self) -> Result<()> {
        refuse_if(!(0.0..=1.0).contains(&self.eta), || {
            format!("eta is {}. Use a value from 0 (time alone) to 1 (energy alone).", self.eta)
        })?;
        if let Some(factor) = self.max_slowdown {
            refuse_if(!(factor.is_finite() && factor >= 1.0), || {
                format!(
                    "the maximum slowdown is {factor}. Use a factor of 1 or more: 1.1 allows 10%."
                )
            })?;
        }
        refuse_if(self.beta.is_nan() || self.beta <= 1.0, || {
            format!(
                "beta is {}, which would stop even the best run. Use a value above 1.",
                self.beta
            )
        })?;
        refuse_if(self.max_epochs == 0, || "the maximum of epochs is 0. Use 1 or more.".into())?;
        refuse_if(self.micro_batch_size == Some(0), || {
            "the micro-batch size is 0. Use 1 or more.".into()
        })?;
        refuse_if(self.max_steps == Some(0), || {
            "the maximum of steps is 0. Use 1 or more.".into()
        })?;
        refuse_if(self.target.is_some_and(|target| !target.value.is_finite()), || {
            "the target is not a finite number. Use a value that the metric can reach.".into()
        })
    }

    fn check_goal(&self) -> Result<()> {
        refuse_if(self.target.is_some() && self.tolerance.is_some(), || {
            "the job has a target and a tolerance. Give a target to stop at a metric, or a \
             tolerance to train the whole schedule."
                .into()
        })?;
        if let Some(tolerance) = self.tolerance {
            refuse_if(!(tolerance.is_finite() && tolerance > 0.0), || {
                format!(
                    "the tolerance is {tolerance}. Give how far the final metric may fall short, \
                     above 0."
                )
            })?;
            refuse_if(self.policy == Policy::Zeus, || {
                "Zeus's policy needs a target. Leave the policy out, or give a target in place of \
                 the tolerance."
                    .into()
            })?;
        }
        refuse_if(self.lower_is_better && self.tolerance.is_none(), || {
            "`Job::lower_is_better` is for a tolerance. For a target, use `Target::at_most`.".into()
        })?;
        refuse_if(self.budget.is_some() && self.target.is_none(), || {
            "a budget bounds the search for a model that meets a target. Add a target, or leave \
             the budget out."
                .into()
        })?;
        refuse_if(self.budget.is_some_and(|budget| !budget.is_left()), || {
            "the budget allows nothing. Give one above 0.".into()
        })
    }

    fn check_sizes(&self) -> Result<()> {
        let repeated = self.repeat.iter().map(|(size, _)| size);
        for size in self.batch_sizes.iter().flatten().chain(&self.start).chain(repeated) {
            refuse_if(!(1..=MAX_BATCH_SIZE).contains(size), || {
                format!("a batch size is {size}. Use sizes of 1 or more, up to {MAX_BATCH_SIZE}.")
            })?;
        }
        let Some(sizes) = &self.batch_sizes else {
            return refuse_if(self.start.is_none(), || {
                "the job has no batch size. Give the one that you train with: --batch-size.".into()
            });
        };
        refuse_if(sizes.is_empty(), || {
            "the list of batch sizes is empty. List at least one, or leave the list out.".into()
        })?;
        refuse_if(sizes.len() > MAX_CANDIDATES, || {
            format!("there are over {MAX_CANDIDATES} batch sizes. List fewer, further apart.")
        })?;

        for (index, size) in sizes.iter().enumerate() {
            refuse_if(sizes[..index].contains(size), || {
                format!("batch size {size} is listed twice. List each size once.")
            })?;
        }
        let start = self.starting_size();
        refuse_if(!sizes.contains(&start), || {
            format!(
                "the starting batch size {start} is not among {sizes:?}. Add it to the list, or \
                 start at one of those."
            )
        })
    }
}

/// What the launcher learns of a job from its script.
#[cfg(feature = "cli")]
impl Job {
    pub(crate) fn with_metric(self, name: &str, lower_is_better: bool) -> Job {
        Job {
            metric: Some(name.to_owned()),
            target: self.target.map(|target| Target { lower_is_better, ..target }),
            lower_is_better: lower_is_better && self.tolerance.is_some(),
            ..self
        }
    }

    /// The job of a script that has this batch size by itself.
    pub(crate) fn starting_at(mut self, size: usize) -> Job {
        self.batch_sizes = self.batch_sizes.filter(|_| !self.takes_scripts_size);
        self.batch_sizes
            .iter_mut()
            .filter(|all| !all.contains(&size))
            .for_each(|all| all.push(size));
        Job { start: Some(size), rate_size: None, ..self }
    }

    /// The job whose sizes, as the user has given them, are each one of this many parts of the batch.
    pub(crate) fn in_parts(self, parts: usize) -> Job {
        let whole = |size: usize| (size / self.parts).saturating_mul(parts);
        Job {
            start: Some(whole(self.starting_size())),
            batch_sizes: self
                .batch_sizes
                .as_ref()
                .map(|all| all.iter().map(|&size| whole(size)).collect()),
            rate_size: None,
            parts,
            ..self
        }
    }
}

pub fn check_name(name: &str) -> Result<()> {
    let fault = if name.trim().is_empty() {
        "is empty"
    } else if name.contains(['/', '\\']) || name.starts_with('.') {
        "is a path or starts with a dot"
    } else if name.chars().any(char::is_control) {
        "has a control character"
    } else if name.len() > MAX_NAME_BYTES {
        "is over 200 bytes long"
    } else if name.to_ascii_lowercase().starts_with("history.db") {
        "is that of the history file"
    } else {
        return Ok(());
    };
    Err(Error::input(format!(
        "the job name {name:?} {fault}. It names a folder among the results: use a plain name \
         such as \"cifar10\"."
    )))
}

fn refuse_if(wrong: bool, message: impl FnOnce() -> String) -> Result<()> {
    if wrong { Err(Error::input(message())) } else { Ok(()) }
}
