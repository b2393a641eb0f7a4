//! Jobs on the simulated GPU, and a listener to their events.

pub use std::path::Path;
pub use std::sync::{Arc, Mutex};

pub use super::common::scratch as results;
pub use leanburn::{Event, Job, SimulatedGpu, Target, Tuner};

pub fn power_job(epochs: usize) -> Job {
    Job::new("job").start_at(128).max_epochs(epochs)
}

pub fn sized_job() -> Job {
    Job::new("job").target(Target::at_least(1.0)).batch_sizes([32, 64, 128, 256, 512]).start_at(128)
}

pub fn simulated(results: impl AsRef<Path>, job: Job) -> Tuner {
    Tuner::open(results, job).unwrap().gpu(SimulatedGpu::v100()).quiet()
}

/// Runs through every epoch, and returns the steps taken.
pub fn train_steps(tuner: &mut Tuner, steps: usize) -> usize {
    let trained = tuner.train(|run| {
        let mut taken = 0;
        while let Some(epoch) = run.next_epoch()? {
            taken += epoch.batches(0..steps).count();
        }
        Ok(taken)
    });
    trained.unwrap()
}

/// Trains a model that needs `epochs(batch_size)` epochs, and returns its batch size.
pub fn train_to_target(
    tuner: &mut Tuner,
    epochs: impl Fn(usize) -> usize,
) -> leanburn::Result<usize> {
    tuner.train(|run| {
        let size = run.batch_size();
        while let Some(epoch) = run.next_epoch()? {
            epoch.batches(0..51_200 / size).for_each(drop);
            let progress = epoch.number() as f64 / epochs(size) as f64;
            epoch.report(progress)?;
        }
        Ok(size)
    })
}

#[derive(Clone, Default)]
pub struct Heard(Arc<Mutex<Vec<Event>>>);

impl Heard {
    pub fn from(tuner: &Tuner) -> Heard {
        let heard = Heard::default();
        let log = heard.clone();
        tuner.events().add_handler(move |event| log.0.lock().unwrap().push(event.clone()));
        heard
    }

    pub fn named(&self, name: &str) -> Vec<Event> {
        self.0.lock().unwrap().iter().filter(|event| event.name() == name).cloned().collect()
    }

    pub fn warnings(&self) -> Vec<String> {
        self.named("leanburn.warning")
            .iter()
            .map(|event| event.get("message").unwrap().to_string())
            .collect()
    }
}
