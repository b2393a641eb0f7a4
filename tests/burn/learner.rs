use burn::optim::AdamConfig;
use burn::train::metric::store::EventStoreClient;
use burn::train::metric::{AccuracyMetric, LossMetric};
use burn::train::{
    EarlyStoppingStrategy, ExecutionStrategy, Learner, LearnerSummary, MultiDeviceOptim,
    SupervisedTraining,
};
use leanburn::burn::{EnergyMetric, TunedStopping, tuned_loader};
use leanburn::{BoxError, Job, Run, SimulatedGpu, Target, Tuner};

use super::common::{assert_close, assert_says, column, table};
use super::examples::fashion_mnist::{self, loader};
use super::examples::silent::Silent;
use super::examples::small_cnn::SmallCnn;
use super::*;

const IMAGES: usize = 1603;

#[derive(Clone)]
pub struct StopAt(pub usize);

impl EarlyStoppingStrategy for StopAt {
    fn should_stop(&mut self, epoch: usize, _: &EventStoreClient) -> bool {
        epoch >= self.0
    }
}

fn fit(run: &Run, devices: usize, stop_at: usize) -> Result<(), BoxError> {
    let images = fashion_mnist::training_images()?;
    let training = loader(&images[..IMAGES], run.batch_size() / devices, 1, &device());
    let strategy = match devices {
        1 => ExecutionStrategy::single(device()),
        _ => ExecutionStrategy::multi(vec![device(); devices], MultiDeviceOptim::OptimMainDevice),
    };
    let result = SupervisedTraining::new(
        run.folder().join("logs"),
        tuned_loader(run, training),
        loader(&images[5800..], 100, 0, &device()),
    )
    .metrics((AccuracyMetric::new(), LossMetric::new()))
    .metric_train_numeric(EnergyMetric::energy(run))
    .metric_train_numeric(EnergyMetric::power(run))
    .early_stopping(TunedStopping::new(run, &AccuracyMetric::new()).or(StopAt(stop_at)))
    .num_epochs(run.max_epochs())
    .with_training_strategy(strategy.into())
    .with_application_logger(None)
    .renderer(Box::new(Silent))
    .launch(Learner::new(SmallCnn::new(&device()), AdamConfig::new().init(), 2e-3));
    result.error.map_or(Ok(()), |error| Err(error.into()))
}

fn tuner(results: &tempfile::TempDir, job: Job) -> Tuner {
    Tuner::open(results, job)
        .unwrap()
        .on(&device())
        .gpu(SimulatedGpu::v100())
        .window_steps(2, 10)
        .quiet()
}

fn job(target: f64) -> Job {
    Job::new("job").target(Target::at_least(target)).batch_sizes([32]).max_epochs(30)
}

#[test]
fn it_stops_at_the_target_with_one_set_of_windows_on_one_device_or_two() {
    for (devices, target) in [(1, 0.7), (2, 0.7), (1, 70.0)] {
        let results = tempfile::tempdir().unwrap();
        tuner(&results, job(target)).train(|run| fit(run, devices, usize::MAX)).unwrap();
        let (runs, epochs, windows) =
            (table(&results, "runs"), table(&results, "epochs"), table(&results, "windows"));
        assert_eq!(column(&runs, "outcome"), ["reached"]);
        assert!((target..=target / 0.7).contains(&epochs.last().unwrap().number("metric")));
        assert!(epochs.iter().all(|epoch| epoch.whole("steps") == 51));
        assert!(windows.len() >= 2 && windows.iter().all(|window| window.whole("samples") == 320));

        let logged = LearnerSummary::new(
            results.path().join("job/logs"),
            &["Energy (simulated)", "Power (simulated)"],
        )
        .unwrap();
        let last = |name: &str| {
            logged
                .metrics
                .train
                .iter()
                .find(|metric| metric.name.starts_with(name))
                .unwrap()
                .entries
                .last()
                .unwrap()
        };
        assert_eq!(last("Energy").step, epochs.len(), "the Learner stopped with the run");
        assert_close(last("Energy").value, runs[0].number("energy_j"), 0.01);
        let epoch = epochs.last().unwrap();
        assert_close(last("Power").value, epoch.number("energy_j") / epoch.number("time_s"), 0.01);
    }
}

#[test]
fn a_costly_run_is_stopped_and_the_learner_runs_again() {
    let results = tempfile::tempdir().unwrap();
    let mut tuner =
        tuner(&results, job(0.3).batch_sizes([32, 64]).start_at(64).policy(leanburn::Policy::Zeus));
    tuner.train(|run| fit(run, 1, usize::MAX)).unwrap();
    // An optimizer that never moves makes size 32 hopeless.
    let trained = tuner.train(|run| {
        let images = fashion_mnist::test_images()?;
        let rate = if run.batch_size() == 32 { 0.0 } else { 2e-3 };
        let training = tuned_loader(run, loader(&images, run.batch_size(), 1, &device()));
        SupervisedTraining::new(
            run.folder().join(run.number().to_string()),
            training,
            loader(&images, 500, 0, &device()),
        )
        .metrics((AccuracyMetric::new(), LossMetric::new()))
        .early_stopping(TunedStopping::new(run, &AccuracyMetric::new()))
        .num_epochs(run.max_epochs())
        .with_application_logger(None)
        .renderer(Box::new(Silent))
        .launch(Learner::new(SmallCnn::new(&device()), AdamConfig::new().init(), rate));
        Ok(run.batch_size())
    });
    assert_eq!(
        (trained.unwrap(), table(&results, "runs")[1].text("outcome")),
        (64, "stopped_early")
    );
}

#[test]
fn the_users_own_strategy_still_stops_it() {
    let results = tempfile::tempdir().unwrap();
    tuner(&results, job(0.999)).train(|run| fit(run, 1, 2)).unwrap();
    let run = &table(&results, "runs")[0];
    assert_eq!((run.text("outcome"), run.whole("epochs")), ("abandoned", 2));
}

#[test]
fn a_size_above_the_dataset_is_refused() {
    let results = tempfile::tempdir().unwrap();
    let error = tuner(&results, job(0.7).batch_sizes([32, 4096]).start_at(32))
        .train(|run| fit(run, 2, 9))
        .unwrap_err();
    assert_says(error, &["4096 is above the dataset's 1603"]);
}

#[test]
fn accumulated_batches_count_as_one_step() {
    let results = tempfile::tempdir().unwrap();
    let trained = tuner(&results, Job::new("job").start_at(32).max_epochs(1)).train(|run| {
        let images = fashion_mnist::training_images()?;
        let training = tuned_loader(run, loader(&images[..IMAGES], 8, 1, &device()));
        let validation = loader(&images[5900..], 100, 0, &device());
        let result = SupervisedTraining::new(run.folder().join("logs"), training, validation)
            .grads_accumulation(4)
            .num_epochs(1)
            .with_application_logger(None)
            .renderer(Box::new(Silent))
            .launch(Learner::new(SmallCnn::new(&device()), AdamConfig::new().init(), 2e-3));
        result.error.map_or(Ok(()), |error| Err(error.into()))
    });
    trained.unwrap();
    let windows = table(&results, "windows");
    assert_eq!(column(&table(&results, "epochs"), "steps"), ["51"]);
    assert_eq!(column(&table(&results, "runs"), "warnings"), [""]);
    assert!(windows.iter().all(|window| window.whole("samples") == 320));
    assert!(windows.last().unwrap().whole("first_step") > 51 / 4);
}
