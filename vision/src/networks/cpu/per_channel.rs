//! Layers that take each channel alone: max pooling and depthwise convolutions, with their gradients.

use std::ops::Range;

use rayon::prelude::*;

use super::geometry::Geometry;

impl Geometry {
    pub fn max_pool(&self, input: &[f32]) -> Vec<f32> {
        self.map_planes(input, self.pixels(), |_, plane, output| {
            output.fill(f32::NEG_INFINITY);
            self.for_each_tap(|_, at, out| {
                // A NaN is passed on.
                let is_larger = plane[at] > output[out] || plane[at].is_nan();
                output[out] = if is_larger { plane[at] } else { output[out] };
            });
        })
    }

    /// A window's gradient goes to the first of its largest inputs.
    pub fn max_pool_gradient(&self, input: &[f32], of_output: &[f32]) -> Vec<f32> {
        self.map_planes(input, self.height * self.width, |index, plane, of_plane| {
            let mut largest = vec![(f32::NEG_INFINITY, 0); self.pixels()];
            self.for_each_tap(|_, at, out| {
                let (value, place) = largest[out];
                let is_larger = plane[at] > value;
                largest[out] =
                    (value.max(plane[at]), std::hint::select_unpredictable(is_larger, at, place));
            });
            let of_output = &of_output[index * self.pixels()..];
            largest.iter().zip(of_output).for_each(|((_, at), gradient)| of_plane[*at] += gradient);
        })
    }

    pub fn depthwise(&self, input: &[f32], weight: &[f32]) -> Vec<f32> {
        self.map_planes(input, self.pixels(), |index, plane, output| {
            let weight = self.filter(weight, index);
            self.for_each_tap(|tap, at, out| output[out] += weight[tap] * plane[at]);
        })
    }

    /// Those of the input and of the weight.
    pub fn depthwise_gradients(&self, [input, weight, of_output]: [&[f32]; 3]) -> [Vec<f32>; 2] {
        let of_input = self.map_planes(input, self.height * self.width, |index, _, of_plane| {
            let (weight, of_output) =
                (self.filter(weight, index), &of_output[index * self.pixels()..]);
            self.for_each_tap(|tap, at, out| of_plane[at] += weight[tap] * of_output[out]);
        });
        let by_image = self.map_planes(input, self.kernel.pow(2), |index, plane, of_filter| {
            let of_output = &of_output[index * self.pixels()..];
            self.for_each_tap(|tap, at, out| of_filter[tap] += plane[at] * of_output[out]);
        });
        let mut of_weight = vec![0.0; weight.len()];
        by_image.chunks(weight.len()).for_each(|part| super::matrices::add(&mut of_weight, part));
        [of_input, of_weight]
    }

    fn filter<'a>(&self, weight: &'a [f32], plane: usize) -> &'a [f32] {
        &weight[plane % self.channels[0] * self.kernel.pow(2)..]
    }

    /// Has `fill` write `length` numbers, which start as zeros, for each channel of each image.
    fn map_planes(
        &self,
        input: &[f32],
        length: usize,
        fill: impl Fn(usize, &[f32], &mut [f32]) + Sync,
    ) -> Vec<f32> {
        let planes = input.par_chunks(self.height * self.width);
        let mut results = vec![0.0; planes.len() * length];
        let pairs = planes.zip(results.par_chunks_mut(length)).enumerate();
        pairs.for_each(|(index, (plane, result))| fill(index, plane, result));
        results
    }

    /// Visits each place of the window, with each place of the input that it meets and the output that this is for.
    fn for_each_tap(&self, mut visit: impl FnMut(usize, usize, usize)) {
        let [height, width] = self.output();
        for row in 0..self.kernel {
            for column in 0..self.kernel {
                let across = self.inside(column, self.width, width);
                for y in self.inside(row, self.height, height) {
                    let start = (y * self.stride + row - self.padding) * self.width + column;
                    for x in across.clone() {
                        visit(
                            row * self.kernel + column,
                            start + x * self.stride - self.padding,
                            y * width + x,
                        );
                    }
                }
            }
        }
    }

    /// The outputs along one side for which this place of the window is not on the padding.
    fn inside(&self, place: usize, inputs: usize, outputs: usize) -> Range<usize> {
        let first_at = |padded: usize| padded.saturating_sub(place).div_ceil(self.stride);
        first_at(self.padding)..first_at(self.padding + inputs).min(outputs)
    }
}
