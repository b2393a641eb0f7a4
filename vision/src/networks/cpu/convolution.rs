//! A convolution and its gradients on the CPU, as matrix products over patches that stay in the cache.
//!
//! Each image is turned channels-last, so that a row of a patch is one run of memory.

use std::ops::Range;

use rayon::prelude::*;

use super::geometry::Geometry;
use super::matrices::{add, multiply, transpose};

/// The patches of one matrix product hold about this many numbers.
const BLOCK: usize = 48 * 1024;
/// A product has at least this many patches, so that it pays to read the weights.
const FEWEST_PATCHES: usize = 256;

impl Geometry {
    pub fn convolve(&self, input: &[f32], weight: &[f32]) -> Vec<f32> {
        let ([_, outputs], depth, pixels) = (self.channels, self.depth(), self.pixels());
        let mut by_patch = vec![0.0; weight.len()];
        transpose(&self.channels_last(weight), depth, &mut by_patch, outputs, [outputs, depth]);
        let mut output = vec![0.0; input.len() / self.input_size() * outputs * pixels];
        let groups = input.par_chunks(self.group() * self.input_size());
        groups.zip(output.par_chunks_mut(self.group() * outputs * pixels)).for_each_init(
            Scratch::default,
            |Scratch { padded, patches, sums, .. }, (input, output)| {
                self.pad(input, padded);
                sums.resize(output.len(), 0.0);
                for block in self.blocks(output.len() / outputs) {
                    self.gather(padded, block.clone(), patches);
                    let sums = &mut sums[block.start * outputs..block.end * outputs];
                    multiply(
                        sums,
                        false,
                        (patches, false),
                        &by_patch,
                        [block.len(), depth, outputs],
                    );
                }
                for (sums, image) in
                    sums.chunks(outputs * pixels).zip(output.chunks_mut(outputs * pixels))
                {
                    transpose(sums, outputs, image, pixels, [pixels, outputs]);
                }
            },
        );
        output
    }

    /// The gradients of the input, which is empty unless it `is_needed`, and of the weight.
    pub fn convolution_gradients(
        &self,
        [input, weight, of_output]: [&[f32]; 3],
        is_needed: bool,
    ) -> [Vec<f32>; 2] {
        let (weight, images) = (self.channels_last(weight), input.len() / self.input_size());
        let mut of_input = vec![0.0; if is_needed { input.len() } else { 0 }];
        // Each thread sums a fixed share, so that the result repeats bit for bit.
        let share = images.div_ceil(rayon::current_num_threads()).max(1);
        let mut shares = of_input.chunks_mut(share * self.input_size());
        let of_outputs = of_output.chunks(share * self.channels[1] * self.pixels());
        let tasks = input
            .chunks(share * self.input_size())
            .zip(of_outputs)
            .map(|both| (both, shares.next()));
        let sums: Vec<Vec<f32>> = Vec::from_iter(tasks)
            .into_par_iter()
            .map(|((input, of_output), of_input)| {
                self.backward_share([input, &weight, of_output], of_input)
            })
            .collect();
        let mut of_weight = vec![0.0; weight.len()];
        let sum = sums.into_iter().reduce(|mut sum, part| {
            add(&mut sum, &part);
            sum
        });
        let (places, depth) = (self.kernel.pow(2), self.depth());
        for (from, to) in sum.unwrap_or_default().chunks(depth).zip(of_weight.chunks_mut(depth)) {
            transpose(from, self.channels[0], to, places, [places, self.channels[0]]);
        }
        [of_input, of_weight]
    }

    /// Returns the weight's gradient. That and the weight are channels-last.
    fn backward_share(
        &self,
        [input, weight, of_output]: [&[f32]; 3],
        of_input: Option<&mut [f32]>,
    ) -> Vec<f32> {
        let ([_, outputs], depth, pixels) = (self.channels, self.depth(), self.pixels());
        let (mut of_weight, mut scratch) = (vec![0.0; weight.len()], Scratch::default());
        let Scratch { padded, patches, sums, of_padded } = &mut scratch;
        let mut of_inputs =
            of_input.unwrap_or_default().chunks_mut(self.group() * self.input_size());
        let of_outputs = of_output.chunks(self.group() * outputs * pixels);
        for (input, of_output) in input.chunks(self.group() * self.input_size()).zip(of_outputs) {
            let of_input = of_inputs.next();
            self.pad(input, padded);
            of_padded.clear();
            of_padded.resize(padded.len(), 0.0);
            sums.resize(of_output.len(), 0.0);
            for (image, sums) in
                of_output.chunks(outputs * pixels).zip(sums.chunks_mut(outputs * pixels))
            {
                transpose(image, pixels, sums, outputs, [outputs, pixels]);
            }
            for block in self.blocks(of_output.len() / outputs) {
                self.gather(padded, block.clone(), patches);
                let of_sums = &sums[block.start * outputs..block.end * outputs];
                multiply(
                    &mut of_weight,
                    true,
                    (of_sums, true),
                    patches,
                    [outputs, block.len(), depth],
                );
                if of_input.is_some() {
                    multiply(
                        patches,
                        false,
                        (of_sums, false),
                        weight,
                        [block.len(), outputs, depth],
                    );
                    let rows = patches.chunks_exact(self.kernel * self.channels[0]);
                    self.runs(block).zip(rows).for_each(|(run, row)| add(&mut of_padded[run], row));
                }
            }
            let [channels, plane] = [self.channels[0], self.height * self.width];
            let of_input = of_input.unwrap_or_default();
            for (at, padded_at) in self.rows(of_input.len()) {
                transpose(
                    &of_padded[padded_at..],
                    channels,
                    &mut of_input[at..],
                    plane,
                    [self.width, channels],
                );
            }
        }
        of_weight
    }

    /// The numbers in a patch.
    fn depth(&self) -> usize {
        self.kernel.pow(2) * self.channels[0]
    }

    fn input_size(&self) -> usize {
        self.channels[0] * self.height * self.width
    }

    /// The images that are taken together.
    fn group(&self) -> usize {
        FEWEST_PATCHES.div_ceil(self.pixels())
    }

    fn blocks(&self, patches: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let count = (patches / (BLOCK / self.depth()).max(FEWEST_PATCHES)).max(1);
        (0..count).map(move |block| patches * block / count..patches * (block + 1) / count)
    }

    fn channels_last(&self, weight: &[f32]) -> Vec<f32> {
        let (mut turned, places) = (vec![0.0; weight.len()], self.kernel.pow(2));
        for (from, to) in weight.chunks(self.depth()).zip(turned.chunks_mut(self.depth())) {
            transpose(from, places, to, self.channels[0], [self.channels[0], places]);
        }
        turned
    }

    /// The height and width with the padding.
    fn padded(&self) -> [usize; 2] {
        [self.height, self.width].map(|side| side + 2 * self.padding)
    }

    /// Where each row of pixels starts, in an input of this length and in its padded copy.
    fn rows(&self, length: usize) -> impl Iterator<Item = (usize, usize)> {
        let [height, width] = self.padded();
        (0..length / self.input_size() * self.height).map(move |row| {
            let (image, y) = (row / self.height, row % self.height);
            let pixel = (image * height + y + self.padding) * width + self.padding;
            (image * self.input_size() + y * self.width, pixel * self.channels[0])
        })
    }

    /// The border of `padded` is never written, so it stays zero from one call to the next.
    fn pad(&self, input: &[f32], padded: &mut Vec<f32>) {
        let ([height, width], channels) = (self.padded(), self.channels[0]);
        padded.resize(input.len() / self.input_size() * height * width * channels, 0.0);
        for (at, padded_at) in self.rows(input.len()) {
            let plane = self.height * self.width;
            transpose(
                &input[at..],
                plane,
                &mut padded[padded_at..],
                channels,
                [channels, self.width],
            );
        }
    }

    /// Where the rows of these patches are in the padded images.
    fn runs(&self, patches: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let ([height, width], channels) = (self.padded(), self.channels[0]);
        let (pixels, across) = (self.pixels() as u32, self.output()[1] as u32);
        patches.flat_map(move |patch| {
            let (image, pixel) = (patch as u32 / pixels, patch as u32 % pixels);
            let [y, x] = [pixel / across, pixel % across].map(|place| place as usize * self.stride);
            (0..self.kernel).map(move |row| {
                let start = ((image as usize * height + y + row) * width + x) * channels;
                start..start + self.kernel * channels
            })
        })
    }

    fn gather(&self, padded: &[f32], block: Range<usize>, patches: &mut Vec<f32>) {
        patches.clear();
        self.runs(block).for_each(|run| patches.extend_from_slice(&padded[run]));
    }
}

#[derive(Default)]
struct Scratch {
    padded: Vec<f32>,
    of_padded: Vec<f32>,
    patches: Vec<f32>,
    /// The output or its gradient, channels-last.
    sums: Vec<f32>,
}
