//! The smallest whole program: it trains once, and leanburn chooses the micro-batch size, and on a
//! GPU the power limit. Copy it into a new crate as `src/main.rs`.
//!
//! ```sh
//! cargo run --release --example minimal
//! ```

use burn::nn::LinearConfig;
use burn::optim::AdamConfig;
use burn::prelude::*;
use burn::tensor::Distribution;
use leanburn::burn::accumulate;
use leanburn::{BoxError, Job, Tuner};

const WIDTH: usize = 256;

fn main() -> Result<(), BoxError> {
    let device = Device::default().autodiff();
    let random_batch = |size| Tensor::<2>::random([size, WIDTH], Distribution::Default, &device);

    let job = Job::new("minimal").start_at(32).micro_batch_size(1).max_steps(6000);
    let mut tuner = Tuner::open("leanburn-results", job)?.on(&device);
    let _model = tuner.train(|run| {
        let mut model = LinearConfig::new(WIDTH, WIDTH).init(&device);
        let mut optimizer = AdamConfig::new().init();
        for batch in run.batches(std::iter::repeat_with(|| random_batch(run.batch_size()))) {
            let weights = vec![1; run.batch_size()];
            let (gradients, _loss) = accumulate(run, &model, &weights, |samples| {
                let inputs = batch.clone().narrow(0, samples.start, samples.len());
                (model.forward(inputs.clone()) - inputs).square().mean()
            })?;
            model = optimizer.step(1e-3, model, gradients);
        }
        Ok(model)
    })?;

    println!("{}", tuner.summary().ok_or("no model was trained")?);
    println!("Report: {}", tuner.write_report()?.display());
    Ok(())
}
