//! What suits a network and a dataset, where the user says nothing.

use leanburn::LrScaling;

/// The figures are those for SGD.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub epochs: usize,
    /// For a large dataset. A small one starts lower, for enough steps in an epoch.
    pub batch_size: usize,
    /// The peak, at that batch size.
    pub learning_rate: f64,
    /// How that follows the batch size.
    pub lr_scaling: LrScaling,
    pub momentum: f64,
    pub weight_decay: f64,
    pub label_smoothing: f64,
    pub schedule: Schedule,
}

impl Recipe {
    /// For a ResNet or a ShuffleNet on CIFAR.
    pub const CIFAR: Recipe = Recipe {
        epochs: 60,
        batch_size: 128,
        learning_rate: 0.1,
        lr_scaling: LrScaling::Linear,
        momentum: 0.9,
        weight_decay: 5e-4,
        label_smoothing: 0.0,
        schedule: Schedule::Cosine,
    };
    /// For a ResNet on ImageNet.
    pub const IMAGENET: Recipe =
        Recipe { epochs: 90, batch_size: 256, weight_decay: 1e-4, ..Recipe::CIFAR };
    /// For a `QuickNet` on CIFAR.
    pub const QUICK: Recipe = Recipe {
        epochs: 10,
        batch_size: 128,
        learning_rate: 0.25,
        lr_scaling: LrScaling::SquareRoot,
        momentum: 0.85,
        weight_decay: 1.3e-3,
        label_smoothing: 0.2,
        schedule: Schedule::Triangle,
    };
}

/// The course of the learning rate.
#[derive(Clone, Copy, Debug)]
pub enum Schedule {
    /// It rises over the first twentieth of the training, and falls along a cosine.
    Cosine,
    /// It rises from a fifth over the first quarter, and falls in a line to a twentieth.
    Triangle,
}

impl Schedule {
    /// The factor on the peak rate at `progress`, which runs from 0 to 1.
    pub fn factor(self, progress: f64) -> f64 {
        match self {
            Schedule::Cosine => {
                (20.0 * progress).min(1.0)
                    * f64::midpoint(1.0, (std::f64::consts::PI * progress).cos())
            }
            Schedule::Triangle => (0.2 + 3.2 * progress).min(0.05 + 0.95 * (1.0 - progress) / 0.75),
        }
    }
}
