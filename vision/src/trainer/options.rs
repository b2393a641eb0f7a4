//! The flags that the CIFAR and ImageNet examples share, and the uses of a model that they ask for.

use std::path::PathBuf;
use std::sync::Arc;

use leanburn::cli::Flags;
use leanburn::{BoxError, Runner};

use crate::data::images::ImageSource;
use crate::networks::network::ModelCard;
use crate::program::{bad_input, say};
use crate::training::inference::Trained;
use crate::training::settings::Settings;
use crate::weights::model_file::ModelFile;

#[derive(clap::Args)]
pub struct Options {
    /// Score this model on the validation images, and train nothing
    #[arg(long, value_name = "MODEL", conflicts_with_all = ["weights", "resume", "sweep"])]
    evaluate: Option<PathBuf>,

    /// Name the class of each image, with the model of --weights or --evaluate, and train nothing
    #[arg(long, value_name = "IMAGE", num_args = 1.., conflicts_with_all = ["resume", "sweep"])]
    predict: Vec<PathBuf>,

    /// Start from this model: one that a trainer saved, or a ResNet of torchvision or timm as .safetensors or .pth
    #[arg(long, value_name = "MODEL")]
    pub weights: Option<PathBuf>,

    /// Carry on with the run that was interrupted or failed, from its last whole epoch
    #[arg(long)]
    pub resume: bool,

    /// Train at every batch size and profile every limit, to see the whole trade-off
    #[arg(long, conflicts_with = "leanburn_policy")]
    pub sweep: bool,

    /// Threads that prepare batches, or 0 for none. The default is one for each core
    #[arg(long, value_name = "N")]
    workers: Option<usize>,

    #[command(flatten)]
    pub flags: Flags,

    #[command(flatten)]
    pub settings: Settings,
}

impl Options {
    pub fn runner(&self) -> leanburn::Result<Runner> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        Runner::threads(self.workers.unwrap_or_else(cores))
    }

    pub fn predicts(&self) -> bool {
        !self.predict.is_empty()
    }

    /// The model to use, if the user asks for that and not for a training.
    pub fn saved_model(&self) -> Result<Option<ModelFile>, BoxError> {
        let path = self.evaluate.as_ref().or(self.weights.as_ref().filter(|_| self.predicts()));
        if path.is_none() && self.predicts() {
            return Err(bad_input(
                "--predict needs a model. Add --weights leanburn-results/JOB/model-RUN.bpk.",
            ));
        }
        path.map(|path| ModelFile::read(path)).transpose().map_err(bad_input)
    }

    /// `assumed` describes a model whose file does not.
    pub fn use_model(
        &self,
        file: &ModelFile,
        assumed: ModelCard,
        validation: Option<Arc<dyn ImageSource>>,
    ) -> Result<(), BoxError> {
        let devices = crate::program::training_devices(self.flags.gpu())?;
        let model = Trained::load(file, assumed, &devices[0]).map_err(bad_input)?;
        if let Some((path, images)) = self.evaluate.as_ref().zip(validation) {
            let accuracy = model.evaluate(images, self.runner()?).map_err(bad_input)?;
            say(format_args!("{}: {accuracy}", path.display()));
        }
        model.predict(&self.predict).map_err(bad_input)
    }
}
