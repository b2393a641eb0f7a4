//! The training loop of the CIFAR and ImageNet examples.

use burn::prelude::*;
use leanburn::cli::Flags;
use leanburn::{BoxError, Job, LrScaling, Pipeline, Policy, Run, Runner, Stages};

use super::images::{Batch, Key, training_keys, validation_keys};
use super::layers::Classifier;
use super::trainee::{Trainee, checkpoints_of, schedule};
use super::{BadInput, say};

/// Validation takes the same memory whatever size is being tried.
const VALIDATION_BATCH: usize = 64;

#[derive(clap::Args)]
pub struct Options {
    /// Carry on with the run that was interrupted, from its last epoch
    #[arg(long)]
    resume: bool,

    /// Train at every batch size and profile every limit, to see the whole trade-off
    #[arg(long, conflicts_with = "leanburn_policy")]
    sweep: bool,

    /// Threads that prepare batches, or 0 for none. The default is one for each core
    #[arg(long, value_name = "N")]
    workers: Option<usize>,

    #[command(flatten)]
    flags: Flags,
}

impl Options {
    pub fn runner(&self) -> leanburn::Result<Runner> {
        Runner::threads(
            self.workers
                .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)),
        )
    }
}

pub struct Recipe {
    pub job: String,
    pub epochs: usize,
    /// For a large dataset. A small one starts lower, for enough steps in an epoch.
    pub batch_size: usize,
    /// At that batch size. It is scaled in proportion.
    pub learning_rate: f64,
    pub weight_decay: f32,
}

/// A split's pipeline, and its number of images.
pub type Split<Data> = (Pipeline<Data>, usize);

pub fn train<Data, Model>(
    options: &Options,
    recipe: &Recipe,
    [training, validation]: &[Split<Data>; 2],
    new_model: impl Fn() -> Model + Clone + Send + Sync + 'static,
    device: &Device,
) -> Result<(), BoxError>
where
    Data: Stages<Key = Key, Batch = Batch>,
    Model: Classifier + 'static,
{
    if let Some(target) = options.flags.target().filter(|target| *target > 1.0) {
        let message =
            format!("the target is {target}, and accuracy runs from 0 to 1. Write 80% as 0.8.");
        return Err(BadInput(message.into()).into());
    }
    let start = recipe.batch_size.min((training.1 / 16).next_power_of_two());
    let base_rate = recipe.learning_rate * start as f64 / recipe.batch_size as f64;
    let job = Job::new(&recipe.job)
        .start_at(start)
        .samples(training.1)
        .max_epochs(recipe.epochs)
        .lr_scaling(LrScaling::Linear);
    let job = if options.sweep { job.policy(Policy::Sweep) } else { job };

    let ((pipeline, images), probe_model, weight_decay) =
        (training.clone(), new_model.clone(), recipe.weight_decay);
    let mut tuner = super::open_tuner(&options.flags, job, device)?.probe_with(move |batch_size| {
        let keys = training_keys(images, 0, 0).take(batch_size);
        let batch = pipeline.batches(keys, batch_size).next().ok_or("no image could be read")??;
        let mut trainee = Trainee::new(probe_model(), weight_decay);
        Ok(move || trainee.step(batch.clone(), 0.0))
    });
    if options.resume {
        tuner = tuner.resume();
    }

    let trained = (0..options.flags.recurrences().unwrap_or(1)).try_for_each(|_| {
        tuner.train(|run| {
            device.seed(run.seed());
            let trainee = Trainee::new(new_model(), recipe.weight_decay);
            train_one(run, trainee, run.learning_rate(base_rate), training, validation)
        })
    });
    if trained.as_ref().err().is_none_or(leanburn::Error::is_target_not_reached) {
        super::sum_up(&tuner);
    }
    Ok(trained?)
}

fn train_one<Data: Stages<Key = Key, Batch = Batch>>(
    run: &mut Run,
    trainee: Trainee<impl Classifier>,
    peak_rate: f64,
    (training, training_images): &Split<Data>,
    (validation, validation_images): &Split<Data>,
) -> Result<(), BoxError> {
    let (batch_size, seed, epochs, checkpoints) =
        (run.batch_size(), run.seed(), run.max_epochs(), checkpoints_of(run));
    let mut trainee = trainee.restored(&checkpoints, run.epochs_done())?;

    while let Some(epoch) = run.next_epoch()? {
        let number = epoch.number();
        let batches = training.batches(training_keys(*training_images, seed, number), batch_size);
        let steps = batches.len() as f64;
        for (step, batch) in epoch.batches(batches).enumerate() {
            let progress = ((number - 1) as f64 + (step as f64 + 0.5) / steps) / epochs as f64;
            trainee.step(batch?, peak_rate * schedule(progress))?;
        }
        let loss = trainee.take_loss()?;
        let accuracy = trainee
            .validate(validation.batches(validation_keys(*validation_images), VALIDATION_BATCH))?;
        trainee.save_checkpoint(&checkpoints, number)?;
        epoch.report(if loss.is_finite() { accuracy.top_1 } else { f64::NAN })?;
        say(format_args!(
            "epoch {number}: loss {loss:.4}, top-1 {:.1}%, top-5 {:.1}%",
            100.0 * accuracy.top_1,
            100.0 * accuracy.top_5
        ));
    }
    trainee.finish(run)
}
