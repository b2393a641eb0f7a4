//! The settings that shape a training: the optimiser, the loss and the precision.

use burn::optim::decay::WeightDecayConfig;
use burn::optim::momentum::MomentumConfig;
use burn::optim::{AdamConfig, AdamWConfig, ModuleOptimizer, SgdConfig};
use burn::tensor::FloatDType;
use clap::ValueEnum;
use leanburn::LrScaling;

use super::recipe::Recipe;

const ADAM_RATE: f64 = 1e-3;
const ADAM_BETA: f64 = 0.9;
/// PyTorch's. burn's own is a thousand times as large.
const ADAM_EPSILON: f32 = 1e-8;
const ADAMW_DECAY: f64 = 0.05;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Training")]
pub struct Settings {
    /// The peak learning rate at the starting batch size. It is scaled to other sizes
    #[arg(long, visible_alias = "learning-rate", value_name = "X", allow_negative_numbers = true, value_parser = between(f64::MIN_POSITIVE, f64::MAX, "above 0"))]
    pub lr: Option<f64>,

    /// How the weights are updated
    #[arg(
        long,
        visible_alias = "optimiser",
        alias = "opt",
        default_value = "sgd",
        ignore_case = true
    )]
    pub optimizer: Optimizer,

    /// SGD's Nesterov momentum, or Adam's first beta. The default is 0.9, or 0.85 for SGD on a quicknet
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = between(0.0, 0.9999, "from 0 to below 1"))]
    pub momentum: Option<f64>,

    /// The default is 0.05 for adamw, and else suits the network
    #[arg(long, alias = "wd", value_name = "X", allow_negative_numbers = true, value_parser = between(0.0, 1.0, "from 0 to 1"))]
    pub weight_decay: Option<f64>,

    /// The share of each label that is spread over all classes. The default is 0, or 0.2 for a quicknet
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = between(0.0, 0.9999, "from 0 to below 1"))]
    pub label_smoothing: Option<f64>,

    /// The type that convolutions run in. Weights, normalisation and the loss stay in f32
    #[arg(long, default_value = "f32", ignore_case = true)]
    pub precision: Precision,

    #[arg(skip = LrScaling::Linear)]
    pub lr_scaling: LrScaling,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Optimizer {
    Sgd,
    Adam,
    Adamw,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Precision {
    #[value(alias = "fp32")]
    F32,
    Bf16,
    #[value(alias = "fp16")]
    F16,
}

fn between(
    low: f64,
    high: f64,
    range: &'static str,
) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.trim().parse().ok().filter(|number| (low..=high).contains(number));
        number.ok_or_else(|| format!("give a number {range}, with a point for decimals"))
    }
}

impl Settings {
    /// Fills in what the user left out, for batches of `start`.
    pub fn or_defaults(&self, recipe: &Recipe, start: usize) -> Settings {
        let sgd_rate = recipe.learning_rate
            * recipe.lr_scaling.factor(start as f64 / recipe.batch_size as f64);
        let (rate, momentum, lr_scaling) = match self.optimizer {
            Optimizer::Sgd => (sgd_rate, recipe.momentum, recipe.lr_scaling),
            Optimizer::Adam | Optimizer::Adamw => (ADAM_RATE, ADAM_BETA, LrScaling::SquareRoot),
        };
        let decay =
            if self.optimizer == Optimizer::Adamw { ADAMW_DECAY } else { recipe.weight_decay };
        Settings {
            lr: self.lr.or(Some(rate)),
            lr_scaling,
            momentum: self.momentum.or(Some(momentum)),
            weight_decay: self.weight_decay.or(Some(decay)),
            label_smoothing: self.label_smoothing.or(Some(recipe.label_smoothing)),
            ..self.clone()
        }
    }

    pub(crate) fn new_optimizer(&self) -> ModuleOptimizer {
        let momentum = self.momentum.unwrap_or_default();
        let (penalty, beta) = (self.weight_decay.unwrap_or_default() as f32, momentum as f32);
        let decay = (penalty > 0.0).then(|| WeightDecayConfig::new(penalty));
        match self.optimizer {
            Optimizer::Sgd => {
                let nesterov = MomentumConfig::new()
                    .with_momentum(momentum)
                    .with_dampening(0.0)
                    .with_nesterov(true);
                SgdConfig::new()
                    .with_momentum((beta > 0.0).then_some(nesterov))
                    .with_weight_decay(decay)
                    .init()
            }
            Optimizer::Adam => AdamConfig::new()
                .with_beta_1(beta)
                .with_epsilon(ADAM_EPSILON)
                .with_weight_decay(decay)
                .init(),
            Optimizer::Adamw => AdamWConfig::new()
                .with_beta_1(beta)
                .with_epsilon(ADAM_EPSILON)
                .with_weight_decay(penalty)
                .init(),
        }
    }

    /// The optimiser and the precision for the job's name, since these change what a step costs and how many epochs it
    /// takes.
    pub(crate) fn suffix(&self) -> String {
        let optimizer =
            (self.optimizer != Optimizer::Sgd).then(|| format!("-{:?}", self.optimizer));
        let precision =
            (self.precision != Precision::F32).then(|| format!("-{:?}", self.precision));
        optimizer.into_iter().chain(precision).collect::<String>().to_lowercase()
    }

    /// The flags that give these settings beside `--batch-size size`, where the rate is for a batch of `start`.
    pub(crate) fn flags_at(&self, size: usize, start: usize) -> String {
        let factor = self.lr_scaling.factor(size as f64 / start as f64);
        format!(
            "--batch-size {size} {}",
            Settings { lr: self.lr.map(|lr| lr * factor), ..self.clone() }.flags()
        )
    }

    /// The settings as one would type them.
    pub fn flags(&self) -> String {
        let Settings { lr, optimizer, momentum, weight_decay, label_smoothing, precision, .. } =
            self;
        let [lr, momentum, weight_decay, label_smoothing] =
            [lr, momentum, weight_decay, label_smoothing].map(|value| value.unwrap_or_default());
        format!(
            "--lr {lr} --optimizer {optimizer:?} --momentum {momentum} --weight-decay \
             {weight_decay} --label-smoothing {label_smoothing} --precision {precision:?}"
        )
        .to_lowercase()
    }
}

impl Precision {
    pub(crate) fn dtype(self) -> FloatDType {
        match self {
            Precision::F32 => FloatDType::F32,
            Precision::Bf16 => FloatDType::BF16,
            Precision::F16 => FloatDType::F16,
        }
    }
}
