//! A small transformer that predicts the bytes of a text.

use burn::nn::attention::generate_autoregressive_mask;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const BYTES: usize = 256;
pub const CONTEXT: usize = 32;
const WIDTH: usize = 48;

#[derive(Module, Debug)]
pub struct Model {
    bytes: Embedding,
    places: Embedding,
    encoder: TransformerEncoder,
    head: Linear,
}

impl Model {
    pub fn new(device: &Device) -> Model {
        let encoder = TransformerEncoderConfig::new(WIDTH, 4 * WIDTH, 4, 2).with_dropout(0.0);
        Model {
            bytes: EmbeddingConfig::new(BYTES, WIDTH).init(device),
            places: EmbeddingConfig::new(CONTEXT, WIDTH).init(device),
            encoder: encoder.with_norm_first(true).init(device),
            head: LinearConfig::new(WIDTH, BYTES).init(device),
        }
    }

    /// The loss of predicting each byte of the spans from those before it.
    pub fn loss(&self, spans: Tensor<2, Int>) -> Tensor<1> {
        let (count, device) = (spans.dims()[0], spans.device());
        let places = Tensor::<1, Int>::arange(0..CONTEXT as i64, &device).reshape([1, CONTEXT]);
        let input =
            self.bytes.forward(spans.clone().narrow(1, 0, CONTEXT)) + self.places.forward(places);
        let mask = generate_autoregressive_mask(count, CONTEXT, &device);
        let logits = self
            .head
            .forward(self.encoder.forward(TransformerEncoderInput::new(input).mask_attn(mask)));
        let next = spans.narrow(1, 1, CONTEXT).reshape([count * CONTEXT]);
        CrossEntropyLossConfig::new()
            .init(&device)
            .forward(logits.reshape([count * CONTEXT, BYTES]), next)
    }
}

/// Endless batches of spans from random places.
pub fn stream<'a>(
    text: &'a [u8],
    batch_size: usize,
    seed: u64,
    device: &'a Device,
) -> impl Iterator<Item = Tensor<2, Int>> + 'a {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    std::iter::repeat_with(move || {
        let starts = (0..batch_size).map(|_| random.random_range(0..text.len() - CONTEXT));
        let bytes =
            starts.flat_map(|start| &text[start..=start + CONTEXT]).map(|&byte| i32::from(byte));
        Tensor::from_data(TensorData::new(bytes.collect(), [batch_size, CONTEXT + 1]), device)
    })
}
