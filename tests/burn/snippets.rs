//! The manual's Rust blocks that are in no example, around a model that only counts its steps.

use std::cell::Cell;

use burn::prelude::*;
use leanburn::{BoxError, Event, Gpu, Job, Tuner};

use super::common::scratch;
use super::examples::fashion_mnist::{self, Batch};

struct ResNet(u16);

impl ResNet {
    fn new(_: &Device) -> ResNet {
        ResNet(0)
    }
}

#[test]
#[rustfmt::skip]
fn the_loop_trains_to_its_target() -> Result<(), BoxError> {
    let (results_folder, device) = (&scratch(), Device::flex());
    let images = fashion_mnist::test_images()?;
    let loader = |batch_size| fashion_mnist::loader(&images, batch_size, 0, &device);
    let step = |model: ResNet, _: Batch| ResNet(model.0 + 1);
    let accuracy = |model: &ResNet| f64::from(model.0) / 20.0;

    use leanburn::{Job, Target, Tuner};

    let job = Job::new("cifar10")
        .target(Target::at_least(0.90))
        .batch_sizes([64, 128, 256, 512])
        .start_at(128)
        .max_epochs(60);

    let model = Tuner::open(results_folder, job)?.on(&device).train(|run| {
        let loader = loader(run.batch_size());
        let mut model = ResNet::new(&device);
        while let Some(epoch) = run.next_epoch()? {
            for batch in epoch.batches(&loader) {
                model = step(model, batch?);
            }
            epoch.report(accuracy(&model))?;
        }
        Ok(model)
    })?;
    assert_eq!(model.0, 24);
    Ok(())
}

#[test]
fn the_loop_by_steps_ends_at_its_bound_after_a_handler_is_removed() -> Result<(), BoxError> {
    let (results, steps) = (scratch(), Cell::new(0));
    let job = Job::new("job").start_at(8).max_steps(1000);
    let mut tuner = Tuner::open(&results, job)?.gpu(Gpu::None);

    let events = tuner.events();
    let id = events.add_handler(|event| println!("{} {:?}", event.name(), event.get("metric")));
    events.log(Event::new("checkpoint").with("path", "best.bin").with("loss", 0.31));
    events.remove_handler(id);

    let reports = tuner.train(|run| {
        let (stream, train_step, evaluate) = (1.., |batch| steps.set(batch), || 0.5);
        for (step, batch) in (1..).zip(run.batches(stream)) {
            train_step(batch);
            if step % 500 == 0 {
                run.report(run.set_aside(evaluate))?;
            }
        }
        Ok(run.epochs_done())
    })?;
    assert_eq!((steps.get(), reports), (1000, 2));
    Ok(())
}

#[test]
#[rustfmt::skip]
fn checkpointing_is_a_setting_where_the_device_has_it() -> Result<(), BoxError> {
    use burn::optim::{GradientsParams, SgdConfig};
    use leanburn::burn::Checkpointing;

    let (results, device) = (scratch(), Device::flex().autodiff().gradient_checkpointing());
    let mut tuner = Tuner::open(&results, Job::new("job").start_at(2))?.gpu(Gpu::None);
    tuner.train(|run| {
        let (mut model, mut optimizer) = (burn::nn::LinearConfig::new(3, 1).init(&device), SgdConfig::new().init());
        let batches = vec![Tensor::<2>::ones([2, 3], &device); 20];
        let checkpointing = Checkpointing::new(run, &device);
        for batch in run.batches(batches) {
            let (gradients, _loss) = checkpointing.step(&model, |model, strategy| {
                let loss = model.forward(batch.clone().with_gradient_checkpointing_strategy(strategy)).square().mean();
                Ok((GradientsParams::from_grads(loss.backward(), model), loss))
            })?;
            model = optimizer.step(0.01, model, gradients);
        }
        Ok(())
    })?;
    assert!(tuner.summary().ok_or("no model")?.setting("checkpointing").is_some());
    Ok(())
}
