use burn::data::dataloader::batcher::Batcher;
use burn::data::dataloader::{DataLoader, DataLoaderBuilder};
use burn::data::dataset::InMemDataset;
use burn::nn::{DropoutConfig, Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams};
use burn::prelude::*;
use leanburn::Gpu;

use super::common::{assert_says, table};
use super::*;

struct AsTheyAre;

impl Batcher<u16, Vec<u16>> for AsTheyAre {
    fn batch(&self, items: Vec<u16>, _: &Device) -> Vec<u16> {
        items
    }
}

fn loader(items: u16, batch_size: usize, workers: usize) -> Arc<dyn DataLoader<Vec<u16>>> {
    let builder =
        DataLoaderBuilder::new(AsTheyAre).batch_size(batch_size).shuffle(3).num_workers(workers);
    builder.set_device(Device::flex()).build(InMemDataset::new((0..items).collect()))
}

/// Returns a training step, with dropout so that every step draws random numbers.
fn trainer(device: &Device) -> impl FnMut(Vec<u16>) -> f32 {
    device.seed(11);
    let mut model: Linear = LinearConfig::new(1, 4).init(device);
    let (mut optimizer, dropout, device) =
        (AdamConfig::new().init(), DropoutConfig::new(0.3).init(), device.clone());
    move |items| {
        let values: Vec<f32> = items.iter().map(|&item| f32::from(item) / 1000.0).collect();
        let inputs = Tensor::<2>::from_data(TensorData::new(values, [items.len(), 1]), &device);
        let loss = (dropout.forward(model.forward(inputs)) - 1.0).square().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(0.01, model.clone(), gradients);
        loss.into_scalar()
    }
}

/// The only test that uses burn's global generator, so nothing else can draw from it meanwhile.
#[test]
fn losses_are_the_same_with_and_without_the_tuner() {
    let device = Device::flex().autodiff();
    let (mut step, plain_loader) = (trainer(&device), loader(1000, 16, 0));
    let plain: Vec<f32> =
        (0..3).flat_map(|_| plain_loader.iter()).map(|batch| step(batch.unwrap())).collect();
    assert!(plain.len() == 189 && plain[188] < plain[0]);

    for gpu in [Gpu::None, SimulatedGpu::v100().into()] {
        let results = results();
        let tuned =
            simulated(&results, power_job(3).start_at(16)).gpu(gpu).on(&device).train(|run| {
                let (mut step, loader, mut losses) =
                    (trainer(&device), loader(1000, run.batch_size(), 0), Vec::new());
                while let Some(epoch) = run.next_epoch()? {
                    for batch in epoch.batches(&loader) {
                        losses.push(step(batch?));
                    }
                }
                Ok(losses)
            });
        assert_eq!(tuned.unwrap(), plain);
        assert!(!table(&results, "windows").is_empty());
    }
}

#[test]
fn with_workers_every_item_arrives_and_windows_count_real_samples() {
    let results = results();
    let mut tuner = simulated(&results, power_job(6).start_at(16)).window_steps(1, 8);
    let heard = Heard::from(&tuner);
    let epochs = tuner.train(|run| {
        let (loader, mut epochs) = (loader(1001, run.batch_size(), 3), Vec::new());
        while let Some(epoch) = run.next_epoch()? {
            epochs.push(epoch.batches(&*loader).collect::<Result<Vec<_>, _>>()?);
        }
        Ok(epochs)
    });
    let epochs = epochs.unwrap();
    for batches in &epochs {
        let mut items = batches.concat();
        items.sort_unstable();
        assert_eq!(items, (0..1001).collect::<Vec<_>>());
    }
    for window in table(&results, "windows") {
        let profiled = &epochs[window.whole("epoch") - 1][window.whole("first_step") + 1..][..8];
        assert_eq!(window.whole("samples"), profiled.concat().len());
    }
    assert_eq!(heard.warnings(), [""; 0]);
}

#[test]
fn a_size_above_the_loaders_length_is_refused_before_any_step() {
    let results = results();
    let trained = simulated(&results, sized_job()).train(|run| {
        let loader = loader(300, run.batch_size(), 0);
        while let Some(epoch) = run.next_epoch()? {
            assert_eq!(epoch.batches(&loader).count(), 0);
            epoch.report(0.0)?;
        }
        Ok(())
    });
    assert_says(trained.unwrap_err(), &["512 is above the dataset's 300"]);
}

#[test]
fn a_loader_of_another_batch_size_is_pointed_out() {
    let results = results();
    let mut tuner = simulated(&results, power_job(1));
    let heard = Heard::from(&tuner);
    let steps =
        tuner.train(|run| Ok(run.next_epoch()?.unwrap().batches(&loader(1280, 64, 0)).count()));
    assert_eq!(steps.unwrap(), 20);
    assert_says(heard.warnings().concat(), &["20 batches where 10", "run.batch_size"]);
}
