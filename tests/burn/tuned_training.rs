//! `TunedTraining` beside burn's own loop, and the ways to set a Learner up wrongly.

use std::path::Path;

use burn::data::dataloader::batcher::Batcher;
use burn::data::dataloader::{DataLoader, DataLoaderBuilder};
use burn::data::dataset::InMemDataset;
use burn::module::Param;
use burn::nn::{Dropout, DropoutConfig};
use burn::optim::SgdConfig;
use burn::train::metric::LossMetric;
use burn::train::{
    ExecutionStrategy, InferenceStep, Learner, RegressionOutput, SupervisedTraining, TrainOutput,
    TrainStep,
};
use leanburn::burn::{TunedStopping, TunedTraining, tuned_loader};
use leanburn::{BoxError, Policy, Run};

use super::common::{assert_close, assert_says, column, table};
use super::examples::silent::Silent;
use super::learner::StopAt;
use super::training::{distance, weights};
use super::*;

/// Each epoch ends in a short step, which has a short batch.
const SAMPLES: usize = 16 * 60 + 5;

#[derive(Module, Debug)]
struct Line {
    weight: Param<Tensor<1>>,
    dropout: Dropout,
    /// With it, a sample's loss depends on its batch.
    centres: bool,
}

impl InferenceStep for Line {
    type Input = Tensor<1>;
    type Output = RegressionOutput;

    fn step(&self, inputs: Tensor<1>) -> RegressionOutput {
        let outputs = self.dropout.forward(inputs.clone() * self.weight.val());
        let outputs = if self.centres { outputs.clone() - outputs.mean() } else { outputs };
        let targets = inputs.square() + 1.0;
        let loss = (outputs.clone() - targets.clone()).square().mean();
        RegressionOutput::new(loss, outputs.unsqueeze_dim(1), targets.unsqueeze_dim(1))
    }
}

impl TrainStep for Line {
    type Input = Tensor<1>;
    type Output = RegressionOutput;

    fn step(&self, inputs: Tensor<1>) -> TrainOutput<RegressionOutput> {
        let output = InferenceStep::step(self, inputs);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

struct Stack;

impl Batcher<f32, Tensor<1>> for Stack {
    fn batch(&self, items: Vec<f32>, device: &Device) -> Tensor<1> {
        Tensor::from_data(items.as_slice(), device)
    }
}

fn data(samples: usize) -> InMemDataset<f32> {
    InMemDataset::new((0..samples).map(|index| (index as f32).sin() + 1.0).collect())
}

fn loader(samples: usize, batch_size: usize) -> Arc<dyn DataLoader<Tensor<1>>> {
    DataLoaderBuilder::new(Stack).batch_size(batch_size).set_device(device()).build(data(samples))
}

fn line(dropout: f64, centres: bool) -> Line {
    let weight = Param::from_tensor(Tensor::from_data([0.1], &device()));
    Line { weight, dropout: DropoutConfig::new(dropout).init(), centres }
}

fn tuned(run: &Run, batch_size: usize) -> SupervisedTraining<Line> {
    let training = TunedTraining::new(run, Stack).batch_size(batch_size).metric(&LossMetric::new());
    training.build(run.folder().join("logs"), data(SAMPLES), loader(9, 9))
}

fn wrapped(run: &Run, batch_size: usize) -> SupervisedTraining<Line> {
    let (logs, training, validation) =
        (run.folder().join("logs"), loader(SAMPLES, batch_size), loader(9, 9));
    SupervisedTraining::new(logs, tuned_loader(run, training), validation)
        .early_stopping(TunedStopping::new(run, &LossMetric::new()))
        .num_epochs(run.max_epochs())
}

/// The rate is so low that the last weight still shows every step's gradient.
fn launch(training: SupervisedTraining<Line>, model: Line) -> Result<Vec<f32>, BoxError> {
    let training = training.metrics((LossMetric::new(),)).with_application_logger(None);
    let result = training.renderer(Box::new(Silent)).launch(Learner::new(
        model,
        SgdConfig::new().init(),
        1e-4,
    ));
    result.error.map_or(Ok(weights(&result.model)), |error| Err(error.into()))
}

fn job() -> Job {
    Job::new("job").start_at(16).max_epochs(4)
}

fn sweep() -> Job {
    job().batch_sizes([16, 32]).policy(Policy::Sweep)
}

fn runs(results: impl AsRef<Path>, name: &str) -> Vec<String> {
    column(&table(results, "runs"), name)
}

/// The training losses that burn has logged for an epoch.
fn losses(logs: &Path, epoch: usize) -> Vec<f64> {
    let lines =
        std::fs::read_to_string(logs.join(format!("train/epoch-{epoch}/Loss.log"))).unwrap();
    lines.lines().map(|line| line.split(',').next().unwrap().parse().unwrap()).collect()
}

#[test]
fn the_weights_and_losses_are_those_of_burns_own_loop_whatever_the_parts() {
    for (centres, has_grown) in [(false, true), (true, false)] {
        let results = results();
        let alone = SupervisedTraining::new(results.path(), loader(SAMPLES, 2), loader(9, 9));
        let alone = launch(alone.grads_accumulation(8).num_epochs(4), line(0.0, centres)).unwrap();
        let train = |run: &mut Run| launch(tuned(run, 2).grads_accumulation(8), line(0.0, centres));
        let ours = simulated(&results, job()).train(train).unwrap();
        assert!(
            distance(&alone, &ours) < 1e-5 && distance(&alone, &[0.1]) > 0.01,
            "{alone:?} {ours:?}"
        );
        assert_eq!(runs(&results, "micro_batch_size") != ["2"], has_grown);
        assert_eq!(runs(&results, "warnings")[0].contains("micro_batch_kept"), !has_grown);
        assert_eq!(runs(&results, "steps"), ["244"]);
        for epoch in 1..=4 {
            let [alone, ours] =
                ["", "job/logs"].map(|logs| losses(&results.path().join(logs), epoch));
            assert_eq!(alone.len(), ours.len());
            assert_close(alone.iter().sum(), ours.iter().sum(), 1e-4);
        }
    }
}

#[test]
fn dropout_is_no_obstacle_and_the_workers_are_a_setting() {
    let results = results();
    let train = |run: &mut Run| launch(tuned(run, 2).grads_accumulation(8), line(0.2, false));
    simulated(&results, job()).train(train).unwrap();
    assert_ne!(runs(&results, "micro_batch_size"), ["2"]);
    assert_eq!(runs(&results, "start_settings"), [r#"{"workers":"0"}"#]);
}

#[test]
fn each_run_trains_at_its_own_batch_size() {
    let results = results();
    let train =
        |run: &mut Run| launch(tuned(run, 8).grads_accumulation(2).num_epochs(1), line(0.0, false));
    simulated(&results, sweep()).train(train).unwrap();
    assert_eq!(runs(&results, "steps"), ["61", "31"]);
}

#[test]
fn the_users_early_stopping_leaves_the_target_in_force() {
    for (target, outcome, epochs) in [(1e3, "reached", "1"), (1e-9, "abandoned", "3")] {
        let results = results();
        let train =
            |run: &mut Run| launch(tuned(run, 16).early_stopping(StopAt(3)), line(0.0, false));
        simulated(&results, job().target(Target::at_most(target))).train(train).unwrap();
        assert_eq!([runs(&results, "outcome"), runs(&results, "epochs")], [[outcome], [epochs]]);
    }
}

#[test]
fn only_a_training_that_reaches_the_end_that_was_asked_for_is_a_model() {
    let interrupted: fn(&Run) -> SupervisedTraining<Line> = |run| {
        let training = tuned(run, 16);
        training.interrupter().stop(None);
        training
    };
    for (job, set_up, expected) in [
        (job(), interrupted, ["unfinished", "1"]),
        (job().max_steps(70), |run| tuned(run, 16), ["model", "2"]),
        (Job::new("job").start_at(16), |run| tuned(run, 16), ["model", "1"]),
    ] {
        let results = results();
        simulated(&results, job).train(|run| launch(set_up(run), line(0.0, false))).unwrap();
        assert_eq!([runs(&results, "kind"), runs(&results, "epochs")].concat(), expected);
    }
}

#[test]
fn a_set_up_that_would_give_wrong_results_is_refused_with_its_remedy() {
    type SetUp = fn(&Run) -> SupervisedTraining<Line>;
    let with_target = || job().target(Target::at_most(1e-9));
    let cases: [(Job, SetUp, &str); 5] = [
        (job(), |run| tuned(run, 16).grads_accumulation(4), "`Job::start_at(64)`"),
        (
            job(),
            |run| tuned(run, 16).with_training_strategy(ExecutionStrategy::single(device()).into()),
            "Leave it out",
        ),
        (
            with_target(),
            |run| {
                TunedTraining::new(run, Stack).batch_size(16).build(
                    run.folder(),
                    data(99),
                    loader(9, 9),
                )
            },
            "`TunedTraining::metric`",
        ),
        (with_target(), |run| wrapped(run, 16).early_stopping(StopAt(3)), "`TunedStopping::or`"),
        (sweep(), |run| wrapped(run, 4).grads_accumulation(4), "`run.batch_size()`"),
    ];
    for (job, set_up, remedy) in cases {
        let results = results();
        // Many programs never look at the Learner's own error.
        let trained =
            simulated(&results, job).train(|run| Ok(launch(set_up(run), line(0.0, false)).ok()));
        assert_says(trained.unwrap_err(), &[remedy]);
        assert_eq!(runs(&results, "outcome").last().unwrap(), "failed");
    }
}

#[test]
fn accumulation_that_follows_the_batch_size_is_not_taken_for_ignoring_it() {
    let results = results();
    let by_size = |run: &mut Run| {
        launch(wrapped(run, run.batch_size() / 2).grads_accumulation(2), line(0.0, false))
    };
    simulated(&results, sweep()).train(by_size).unwrap();
    let by_parts = |run: &mut Run| {
        launch(wrapped(run, 4).grads_accumulation(run.batch_size() / 4), line(0.0, false))
    };
    simulated(&results, sweep().micro_batch_size(4)).train(by_parts).unwrap();
    assert_eq!(runs(&results, "kind"), ["model"; 4]);
}

#[test]
fn a_loop_of_ones_own_whose_loader_keeps_its_size_gives_no_model_at_another() {
    let (results, fixed) = (results(), loader(SAMPLES, 16));
    let mut tuner = simulated(&results, sweep());
    let heard = Heard::from(&tuner);
    let trained = tuner.train(|run| {
        while let Some(epoch) = run.next_epoch()? {
            epoch.batches(&fixed).for_each(drop);
        }
        Ok(())
    });
    let told =
        heard.warnings().concat() + &trained.err().map_or(String::new(), |error| error.to_string());
    assert_says(told, &["has kept the size of other runs"]);
    assert!(
        table(&results, "runs")
            .iter()
            .all(|run| (run.text("kind") == "model") == (run.whole("batch_size") == 16))
    );
}

#[test]
fn the_rest_of_a_training_after_burns_checkpoint_is_not_taken_for_a_whole_model() {
    for set_up in [tuned, wrapped] {
        let results = results();
        let mut tuner = simulated(&results, job());
        let mut train = |start: fn(SupervisedTraining<Line>) -> SupervisedTraining<Line>| {
            tuner
                .train(|run| {
                    launch(start(set_up(run, 16).with_default_checkpointers()), line(0.0, false))
                })
                .unwrap();
            tuner.write_report().unwrap();
            let estimates = table(&results, "estimates");
            estimates.iter().find(|row| row.text("untuned") == "1").unwrap().number("time_s")
        };
        let (whole, after) = (train(|training| training), train(|training| training.checkpoint(3)));
        assert_eq!(runs(&results, "epochs"), ["4", "1"]);
        assert_says(&runs(&results, "warnings")[1], &["resumed_by_script"]);
        assert!(after > 0.8 * whole, "{after} of {whole}");
    }
}

#[derive(Module, Debug)]
struct OwnOutput {
    line: Line,
}

impl InferenceStep for OwnOutput {
    type Input = Tensor<1>;
    type Output = ();

    fn step(&self, _: Tensor<1>) {}
}

impl TrainStep for OwnOutput {
    type Input = Tensor<1>;
    type Output = ();

    fn step(&self, inputs: Tensor<1>) -> TrainOutput<()> {
        TrainOutput::new(self, InferenceStep::step(&self.line, inputs).loss.backward(), ())
    }
}

#[test]
fn an_output_that_cannot_be_cut_keeps_the_micro_batch_size() {
    let results = results();
    let train = |run: &mut Run| {
        let training = TunedTraining::new(run, Stack).batch_size(2);
        let training = training.build(run.folder().join("logs"), data(SAMPLES), loader(9, 9));
        let training = training.grads_accumulation(8).with_application_logger(None);
        let model = OwnOutput { line: line(0.0, false) };
        let learner = Learner::new(model, SgdConfig::new().init(), 1e-4);
        let result = training.renderer(Box::new(Silent)).launch(learner);
        result.error.map_or(Ok(()), |error| Err(BoxError::from(error)))
    };
    simulated(&results, job()).train(train).unwrap();
    assert_eq!(runs(&results, "micro_batch_size"), ["2"]);
    assert!(runs(&results, "choices")[0].contains("none of burn's own"));
}
