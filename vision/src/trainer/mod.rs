//! A whole trainer under the tuner, for any dataset of images.

mod options;
mod pace;

use std::sync::Arc;

use burn::prelude::*;
use leanburn::{BoxError, Job, Outcome, Pipeline, Policy, Run};

pub use self::options::Options;
use self::pace::Pace;
use crate::data::feed::Feed;
use crate::data::images::{ImageSource, training_keys};
use crate::networks::network::{ModelCard, Network};
use crate::program::{bad_input, say};
use crate::training::checkpoints::Checkpoints;
use crate::training::inference::{accuracy, validation_batches};
use crate::training::recipe::{Recipe, Schedule};
use crate::training::settings::Settings;
use crate::training::trainee::Trainee;
use crate::weights::model_file::{ModelFile, Score};

/// A stem is whitened by this many images.
const WHITENING_IMAGES: usize = 512;

/// What every run of the job has in common.
struct Setup {
    card: ModelCard,
    settings: Settings,
    schedule: Schedule,
    /// What to type for them.
    flags: String,
    weights: Option<ModelFile>,
    device: Device,
    training: Pipeline<Feed>,
    validation: Pipeline<Feed>,
}

/// Trains and saves a model, or as many as the flags ask for. `job` is the default name of the job.
pub fn train(
    options: &Options,
    job: &str,
    recipe: &Recipe,
    card: &ModelCard,
    [training, validation]: [Arc<dyn ImageSource>; 2],
) -> Result<(), BoxError> {
    if let Some(target) = options.flags.target().filter(|target| *target > 1.0) {
        let message =
            format!("the target is {target}, and accuracy runs from 0 to 1. Write 80% as 0.8.");
        return Err(bad_input(message));
    }
    let images = training.images();
    // The tuner scales the rate from this size. The user's own rate is for the user's own size.
    let own_size = options.settings.lr.and(options.flags.batch_size());
    let start = own_size.unwrap_or(recipe.batch_size.min((images / 16).next_power_of_two()));
    let (devices, runner) =
        (crate::program::training_devices(options.flags.gpu())?, options.runner()?);
    let pipeline = |source, on: &[Device]| {
        Pipeline::new(Feed::new(source, card.normalisation, on), runner.clone())
    };
    let settings = options.settings.or_defaults(recipe, start);
    let setup = Arc::new(Setup {
        card: card.clone(),
        flags: options
            .flags
            .batch_size()
            .map_or(settings.flags(), |size| settings.flags_at(size, start)),
        settings,
        schedule: recipe.schedule,
        weights: options.weights.as_deref().map(ModelFile::read).transpose().map_err(bad_input)?,
        device: devices[0].clone(),
        training: pipeline(training, &devices),
        validation: pipeline(validation, &[devices[0].clone().inner()]),
    });
    setup.check(&devices).map_err(bad_input)?;

    let job = Job::new(job.to_owned() + &setup.settings.suffix())
        .start_at(start)
        .samples(images)
        .max_epochs(recipe.epochs)
        .lr_scaling(setup.settings.lr_scaling);
    let job = if options.sweep { job.policy(Policy::Sweep) } else { job };
    let probed = Arc::clone(&setup);
    let mut tuner =
        crate::program::open_tuner(&options.flags, job, &devices)?.probe_with(move |batch_size| {
            let keys = training_keys(images, 0, 0).take(batch_size);
            let batch = probed
                .training
                .batches(keys, batch_size)
                .next()
                .ok_or("no image could be read")??;
            let mut trainee =
                Trainee::new(Network::new(&probed.card, &probed.device), &probed.settings);
            Ok(move || trainee.step(None, batch.clone(), 0.0))
        });
    if options.resume {
        tuner = tuner.resume();
    }

    let mut recurrences = 0..options.flags.recurrences().unwrap_or(1);
    let trained = recurrences.try_for_each(|_| tuner.train(|run| setup.train_one(run)));
    if trained.as_ref().err().is_none_or(leanburn::Error::is_target_not_reached) {
        crate::program::sum_up(&tuner);
    }
    Ok(trained?)
}

impl Setup {
    /// Refuses what would otherwise fail once a run had been entered in the history.
    fn check(&self, devices: &[Device]) -> Result<(), BoxError> {
        let dtype = self.settings.precision.dtype();
        if !devices.iter().all(|device| device.supports_dtype(dtype)) {
            return Err(format!(
                "the device cannot compute in {dtype:?}. Give another --precision."
            )
            .into());
        }
        if let Some(weights) = &self.weights {
            for layer in weights.start(&self.card, &self.device)?.1 {
                say(format_args!(
                    "The {layer} in --weights is for other data, so it starts from random weights."
                ));
            }
        }
        Ok(())
    }

    fn new_network(&self, seed: u64) -> Result<Network, BoxError> {
        let network = Network::new(&self.card, &self.device);
        let Network::QuickNet(network) = network else { return Ok(network) };
        let keys =
            training_keys(self.training.stages().source.images(), seed, 0).take(WHITENING_IMAGES);
        let shares = self.training.batches(keys, WHITENING_IMAGES).next().transpose()?;
        let batch = shares.into_iter().flatten().next().ok_or("no image could be read")?;
        Ok(Network::QuickNet(network.whiten(batch.images)?))
    }

    fn train_one(&self, run: &mut Run) -> Result<(), BoxError> {
        let (batch_size, seed) = (run.batch_size(), run.seed());
        let images = self.training.stages().source.images();
        // A bound on the steps ends the run after the epoch that reaches it, and the schedule has to end there too.
        let steps_in_epoch = images.div_ceil(batch_size).max(1);
        let epochs = run
            .max_epochs()
            .min(run.max_steps().map_or(usize::MAX, |steps| steps.div_ceil(steps_in_epoch)));
        let peak_rate = run.learning_rate(self.settings.lr.unwrap_or_default());
        let rate_at =
            |epochs_done: f64| peak_rate * self.schedule.factor(epochs_done / epochs as f64);
        self.device.seed(seed);
        let model = match &self.weights {
            Some(weights) => weights.start(&self.card, &self.device)?.0,
            None => self.new_network(seed)?,
        };
        let mut trainee = Trainee::new(model, &self.settings);
        let folder =
            crate::program::writable_folder(run)?.join(format!("checkpoints-{}", run.number()));
        let mut checkpoints =
            Checkpoints::new(folder, &self.card, [self.flags.clone(), self.settings.flags()]);
        if run.epochs_done() > 0 {
            trainee = checkpoints.restore(trainee, run.epochs_done())?;
            say(format_args!("run {} resumes after epoch {}", run.number(), run.epochs_done()));
        }
        let mut pace = Pace::new(images.saturating_mul(epochs.saturating_sub(run.epochs_done())));

        let pipeline = self.training.tuned(run);
        while let Some(epoch) = run.next_epoch()? {
            let number = epoch.number();
            let keys = training_keys(images, seed, number);
            let batches = pipeline.batches(keys, batch_size);
            let steps = batches.len() as f64;
            for (step, batch) in epoch.batches(batches).enumerate() {
                let rate = rate_at((number - 1) as f64 + (step as f64 + 0.5) / steps);
                trainee.step(Some(epoch.run()), batch?, rate)?;
                if pace.count(batch_size.min(images.saturating_sub(step * batch_size))) {
                    say(format_args!("epoch {number}: step {} of {steps}, {pace}", step + 1));
                }
            }
            let loss = trainee.take_loss()?;
            let accuracy = accuracy(&trainee.model.valid(), validation_batches(&self.validation))?;
            epoch.run().log("loss", loss);
            epoch.run().log("learning_rate", rate_at(number as f64 - 0.5 / steps));
            let score = Score { epoch: number, top_1: accuracy.top_1 };
            epoch.run().checkpoint(|| checkpoints.save(&trainee, score))?;
            epoch.report(if loss.is_finite() { accuracy.top_1 } else { f64::NAN })?;
            say(format_args!("epoch {number}: loss {loss:.4}, {accuracy}, {pace}"));
            pace.restart_period();
        }

        if run.keep_model() || run.outcome() == Some(Outcome::OutOfEpochs) {
            let path = run.folder().join(format!("model-{}.bpk", run.number()));
            if let Some(Score { epoch, top_1 }) = checkpoints.keep_best(&path)? {
                say(format_args!("the best epoch was {epoch}, with top-1 {:.1}%", 100.0 * top_1));
            }
            say(format_args!("saved {}", path.display()));
        }
        checkpoints.discard();
        Ok(())
    }
}
