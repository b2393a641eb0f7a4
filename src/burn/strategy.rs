//! The Learner's loop on one device, with each step's samples in view, so that it can choose their parts.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ::burn::data::dataloader::Progress;
use ::burn::data::dataloader::batcher::Batcher;
use ::burn::data::dataset::{Dataset, DatasetError};
use ::burn::module::{ModuleVisitor, Param};
use ::burn::optim::{GradientsAccumulator, GradientsParams};
use ::burn::tensor::{Device, Tensor};
use ::burn::train::{
    EarlyStoppingStrategy, EventProcessorTraining, InferenceStep, Learner, LearnerEvent,
    LearnerModel, SupervisedLearningStrategy, SupervisedTrainingEventProcessor, TrainLoader,
    TrainStep, TrainingComponents, TrainingError, TrainingItem, ValidLoader,
};
use rand::seq::SliceRandom;

use super::host_memory::peak_bytes;
use super::{TunedTraining, outputs, parts, sameness};
use crate::decisions::seeds::{self, Purpose};
use crate::tuner::batches::{BatchSource, Batches};
use crate::types::setting::MICRO_BATCH_SIZE;
use crate::{BoxError, Pipeline, Runner, Stages};

/// The whole steps that are prepared ahead.
const DEPTH: usize = 2;

pub struct Strategy<Item, Batch> {
    pub setup: TunedTraining<Item, Batch>,
    pub dataset: Arc<dyn Dataset<Item>>,
}

impl<Item, M> SupervisedLearningStrategy<M> for Strategy<Item, <M as TrainStep>::Input>
where
    Item: Clone + Send + 'static,
    M: LearnerModel,
{
    fn fit(
        &self,
        mut components: TrainingComponents<M>,
        mut learner: Learner<M>,
        _: TrainLoader<M>,
        validation: ValidLoader<M>,
        first_epoch: usize,
    ) -> (M, SupervisedTrainingEventProcessor<M>) {
        let trained = self.train_epochs(&mut components, &mut learner, &validation, first_epoch);
        components.interrupter.fail_on_error(trained);
        let is_unfinished =
            components.interrupter.should_stop() || first_epoch > components.num_epochs;
        self.setup
            .run
            .handle()
            .with(|driver| driver.tell(|run, _| run.is_unfinished = is_unfinished));
        (learner.model(), components.event_processor)
    }
}

impl<Item: Clone + Send + 'static, Batch: Send + 'static> Strategy<Item, Batch> {
    fn train_epochs<M: LearnerModel + TrainStep<Input = Batch>>(
        &self,
        components: &mut TrainingComponents<M>,
        learner: &mut Learner<M>,
        validation: &ValidLoader<M>,
        first_epoch: usize,
    ) -> Result<(), TrainingError> {
        let (handle, mut goal) = (self.setup.run.handle(), self.setup.goal.clone());
        let device = learner.model().devices().into_iter().next().unwrap_or_default();
        let device = if device.is_autodiff() { device } else { device.autodiff() };
        learner.fork(&device);
        let validation = validation.to_device(&device.clone().inner());
        let pipeline = self.begin(components, &learner.model(), device).map_err(failure)?;

        for epoch in first_epoch..=components.num_epochs {
            let begun = handle.with(|driver| {
                let begun = driver.next_epoch();
                driver.tell(|run, actions| run.note_epoch_number(epoch, actions));
                begun
            });
            if begun.transpose().map_err(failure)?.flatten().is_none() {
                break;
            }
            self.train_epoch(components, learner, &pipeline, epoch)?;
            if !components.interrupter.should_stop() {
                validate(components, &learner.model().valid(), &validation, epoch)?;
            }
            if components.interrupter.should_stop() {
                break;
            }
            let store = &components.event_store;
            if let Some(checkpointer) = &mut components.checkpointer {
                self.setup.run.checkpoint(|| checkpointer.checkpoint(learner, epoch, store));
            }
            let is_over = goal.as_mut().is_some_and(|goal| goal.should_stop(epoch, store));
            let theirs = components.early_stopping.as_mut();
            if is_over || theirs.is_some_and(|theirs| theirs.should_stop(epoch, store)) {
                break;
            }
        }
        Ok(())
    }

    /// Checks the set-up, and declares the settings.
    fn begin<M: LearnerModel>(
        &self,
        components: &TrainingComponents<M>,
        model: &M,
        device: Device,
    ) -> crate::Result<Pipeline<Loader<Item, Batch>>> {
        let (setup, run) = (&self.setup, &self.setup.run);
        let accumulation = components.grad_accumulation.unwrap_or(1);
        let (own, start) =
            (setup.batch_size.saturating_mul(accumulation), run.job().starting_size());
        let fault = if own != start {
            Some(format!(
                "the Learner takes a step with {accumulation} x {} samples, and the job starts at {start}. Give \
                 `Job::start_at({own})`.",
                setup.batch_size
            ))
        } else {
            (run.job().has_goal() && setup.goal.is_none()).then(|| {
                "the job has a goal, and the Learner no metric for it. Call `TunedTraining::metric`.".into()
            })
        };
        let epochs = components.num_epochs;
        let checked = run.handle().with(|driver| {
            fault.into_iter().for_each(|fault| driver.refuse_set_up(fault));
            driver.tell(|run, _| run.add_bounds(Some(epochs), None));
            driver.check_refusal()
        });
        checked.transpose()?;

        let part = run.batch_size().div_ceil(accumulation);
        if accumulation > 1 || run.job().micro_batch_size.is_some() {
            run.grow_micro_batches_from(part, DEPTH + 1);
            let obstacle = sameness::obstacle(&sameness::without_dropout(model));
            obstacle.into_iter().for_each(|cause| run.keep(MICRO_BATCH_SIZE, cause));
        }
        let (dataset, batcher) = (Arc::clone(&self.dataset), Arc::clone(&setup.batcher));
        let loader = Loader { dataset, batcher, device, size: part.into() };
        Ok(Pipeline::new(loader, Runner::threads(setup.workers)?).depth(DEPTH).tuned(run))
    }

    fn train_epoch<M: LearnerModel + TrainStep<Input = Batch>>(
        &self,
        components: &mut TrainingComponents<M>,
        learner: &mut Learner<M>,
        pipeline: &Pipeline<Loader<Item, Batch>>,
        epoch: usize,
    ) -> Result<(), TrainingError> {
        let (run, total_items) = (&self.setup.run, self.dataset.len());
        let mut order = Vec::from_iter(0..total_items);
        if let Some(seed) = self.setup.seed {
            order.shuffle(&mut seeds::stream(seed, Purpose::Shuffle, epoch as u64));
        }
        let (events, handle) = (&mut components.event_processor, run.handle());
        events.process_train(LearnerEvent::StartSplit { epoch_number: epoch, total_items })?;
        let opened = pipeline.batches(order, run.batch_size()).open(run.batch_size());
        let (mut done, mut iteration) = (0, 0);
        for step in Batches::new(&handle, opened) {
            let accumulation = components.grad_accumulation.unwrap_or(1);
            let taken = self.gradients(
                &learner.model(),
                pipeline.stages(),
                step.map_err(failure)?,
                accumulation,
            );
            let (gradients, outputs) = taken.map_err(failure)?;
            learner.lr_step();
            learner.optimizer_step(gradients);
            for (output, samples) in outputs {
                (done, iteration) = (done + samples, iteration + 1);
                let progress = Progress::new(done, total_items, Some("items".into()));
                let item = TrainingItem::new(
                    output,
                    progress,
                    Some(iteration),
                    Some(learner.lr_current()),
                );
                events.process_train(LearnerEvent::ProcessedItem(item))?;
            }
            if components.interrupter.should_stop() {
                break;
            }
        }
        Ok(events.process_train(LearnerEvent::EndSplit(epoch))?)
    }

    /// The Learner sums its batches' gradients, so a larger part counts for as many batches as it holds.
    fn gradients<M: LearnerModel + TrainStep<Input = Batch>>(
        &self,
        model: &M,
        loader: &Loader<Item, Batch>,
        mut step: Step<Item, Batch>,
        accumulation: usize,
    ) -> Result<(GradientsParams, Outputs<M>), BoxError> {
        let run = &self.setup.run;
        let (samples, own) = (step.items.len(), run.batch_size().div_ceil(accumulation));
        let mut take = |size: usize, is_comparison: bool| {
            let model =
                if is_comparison { sameness::without_dropout(model) } else { model.clone() };
            let prepared = step.parts.take_if(|(prepared, _)| *prepared == size);
            let batches = prepared.map_or_else(|| loader.split(&step.items, size), |parts| parts.1);
            let (mut sum, mut outputs) = (GradientsAccumulator::new(), Vec::new());
            let sizes = step.items.chunks(size).map(<[Item]>::len).enumerate();
            for (batch, (index, part)) in batches.into_iter().zip(sizes) {
                let mut output =
                    parts::measured(run, part, peak_bytes, || TrainStep::step(&model, batch));
                // In an epoch's short step, a batch counts as a whole one however few its samples are.
                let factor = match samples == run.batch_size() {
                    true => (part * accumulation) as f64 / samples as f64,
                    false => part as f64 / own.min(samples - index * size / own * own) as f64,
                };
                if factor != 1.0 {
                    model.visit(&mut Scale(&mut output.grads, factor));
                }
                sum.accumulate(&model, output.grads);
                outputs.extend(self.own_outputs(output.item, part, own));
            }
            if !is_comparison {
                loader.size.store(size, Relaxed);
            }
            Ok((sum.grads(), outputs))
        };
        if samples < run.batch_size() {
            return parts::within_memory(run, |[size, _]| take(size.min(own), false));
        }
        parts::step(run, model, &vec![1; samples], take)
    }

    /// The outputs of the batches of `own` samples in a part. The first step shows whether they can be had.
    fn own_outputs<Output: 'static>(
        &self,
        output: Output,
        part: usize,
        own: usize,
    ) -> Vec<(Output, usize)> {
        let batches = (0..part).step_by(own).map(|start| start..part.min(start + own));
        let cut =
            batches.map(|rows| Some((outputs::cut(&output, rows.clone(), part)?, rows.len())));
        Option::from_iter(cut).unwrap_or_else(|| {
            self.setup.run.keep(MICRO_BATCH_SIZE, outputs::UNKNOWN_OUTPUT);
            vec![(output, part)]
        })
    }
}

/// Each part's output, and its samples.
type Outputs<M> = Vec<(<M as TrainStep>::Output, usize)>;

fn validate<M: LearnerModel>(
    components: &mut TrainingComponents<M>,
    model: &M,
    loader: &ValidLoader<M>,
    epoch: usize,
) -> Result<(), TrainingError> {
    let (events, total_items) = (&mut components.event_processor, loader.num_items());
    events.process_valid(LearnerEvent::StartSplit { epoch_number: epoch, total_items })?;
    let (mut batches, mut iteration) = (loader.iter(), 0);
    while let Some(batch) = batches.next().filter(|_| !components.interrupter.should_stop()) {
        iteration += 1;
        let output = InferenceStep::step(model, batch?);
        let item = TrainingItem::new(output, batches.progress(), Some(iteration), None);
        events.process_valid(LearnerEvent::ProcessedItem(item))?;
    }
    events.process_valid(LearnerEvent::EndSplit(epoch))?;
    events.process_train(LearnerEvent::EndEpoch(epoch))?;
    Ok(events.flush()?)
}

/// The Learner has no kind of error for a strategy's own.
fn failure(error: impl Into<BoxError>) -> TrainingError {
    DatasetError::new(std::io::Error::other(error)).into()
}

struct Loader<Item, Batch> {
    dataset: Arc<dyn Dataset<Item>>,
    batcher: Arc<dyn Batcher<Item, Batch>>,
    device: Device,
    /// That of the latest step's parts, which the coming steps are likely to have too.
    size: AtomicUsize,
}

struct Step<Item, Batch> {
    items: Vec<Item>,
    /// Their size, and the batches that were made ahead.
    parts: Option<(usize, Vec<Batch>)>,
}

impl<Item: Clone, Batch> Loader<Item, Batch> {
    fn split(&self, items: &[Item], size: usize) -> Vec<Batch> {
        items.chunks(size).map(|part| self.batcher.batch(part.to_vec(), &self.device)).collect()
    }
}

impl<Item: Clone + Send + 'static, Batch: Send + 'static> Stages for Loader<Item, Batch> {
    type Key = usize;
    type Raw = Item;
    type Sample = Item;
    type Collated = Step<Item, Batch>;
    type Batch = Step<Item, Batch>;

    fn read(&self, index: usize) -> Result<Item, BoxError> {
        Ok(self.dataset.get(index)?)
    }

    fn decode(&self, item: Item) -> Result<Option<Item>, BoxError> {
        Ok(Some(item))
    }

    fn collate(&self, items: Vec<Item>) -> Result<Self::Collated, BoxError> {
        let size = self.size.load(Relaxed);
        Ok(Step { parts: Some((size, self.split(&items, size))), items })
    }

    fn upload(&self, step: Self::Collated) -> Result<Self::Batch, BoxError> {
        Ok(step)
    }
}

struct Scale<'a>(&'a mut GradientsParams, f64);

impl ModuleVisitor for Scale<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        if let Some(gradient) = self.0.remove::<D>(param.id) {
            self.0.register(param.id, gradient * self.1);
        }
    }
}
