//! The sizes of a layer that slides a square window over images.

/// Its tensors are in burn's order of dimensions.
#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    /// Of the input, and of the output.
    pub channels: [usize; 2],
    pub height: usize,
    pub width: usize,
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
}

impl Geometry {
    /// The output's height and width.
    pub fn output(&self) -> [usize; 2] {
        [self.height, self.width]
            .map(|side| (side + 2 * self.padding - self.kernel) / self.stride + 1)
    }

    /// The places in one channel of the output.
    pub fn pixels(&self) -> usize {
        self.output().iter().product()
    }
}
