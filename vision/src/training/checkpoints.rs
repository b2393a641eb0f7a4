//! What a run keeps on disk as it goes: its last two epochs, to resume from, and its best one.

use std::fs;
use std::path::{Path, PathBuf};

use burn::module::Module;
use leanburn::BoxError;

use super::loss_scale::LossScale;
use super::trainee::Trainee;
use crate::networks::network::{ModelCard, Network};
use crate::weights::model_file::{self, ModelFile, Score, unwritable};

const BEST: &str = "best.bpk";
const FLAGS: &str = "flags.txt";
const LOSS_SCALE: &str = "loss-scale.txt";
const MODEL: &str = "model.bpk";
const OPTIMIZER: &str = "optimizer.bpk";

pub struct Checkpoints<'a> {
    folder: PathBuf,
    card: &'a ModelCard,
    /// Those that shape the training, which a resumed run must repeat.
    flags: String,
    /// The same as release 0.1.1 wrote them, with the rate at the recipe's batch size.
    former_flags: String,
    best: Option<Score>,
}

impl<'a> Checkpoints<'a> {
    pub fn new(folder: PathBuf, card: &'a ModelCard, [flags, former_flags]: [String; 2]) -> Self {
        Checkpoints { folder, card, flags, former_flags, best: None }
    }

    /// Call it before the epoch is reported. The checkpoint before it stays too, so that whichever
    /// epoch the history has last, there is one for it.
    pub fn save(&mut self, trainee: &Trainee<Network>, score: Score) -> Result<(), BoxError> {
        let folder = self.folder.join(score.epoch.to_string());
        fs::create_dir_all(&folder).map_err(|error| unwritable(&folder, error))?;
        if score.epoch == 1 {
            let path = self.folder.join(FLAGS);
            fs::write(&path, &self.flags).map_err(|error| unwritable(&path, error))?;
        }
        model_file::save(&folder.join(MODEL), &trainee.model, self.card, score)?;
        let path = folder.join(OPTIMIZER);
        trainee.optimizer.save(&path).map_err(|error| unwritable(&path, error))?;
        if let Some(scale) = &trainee.loss_scale {
            let (path, scale) =
                (folder.join(LOSS_SCALE), scale.0.clone().try_into_scalar::<f32>()?);
            fs::write(&path, scale.to_string()).map_err(|error| unwritable(&path, error))?;
        }
        if self.best.is_none_or(|best| score.top_1 >= best.top_1) {
            model_file::save(&self.folder.join(BEST), &trainee.model, self.card, score)?;
            self.best = Some(score);
        }
        if let Some(old) = score.epoch.checked_sub(2) {
            let _ = fs::remove_dir_all(self.folder.join(old.to_string()));
        }
        Ok(())
    }

    /// The trainee as it was after `epochs`.
    pub fn restore(
        &mut self,
        mut trainee: Trainee<Network>,
        epochs: usize,
    ) -> Result<Trainee<Network>, BoxError> {
        let folder = self.folder.join(epochs.to_string());
        let fault = |cause: String| {
            format!(
                "cannot resume from {}: {cause} Or start again without --resume.",
                folder.display()
            )
        };
        if let Some(flags) = fs::read_to_string(self.folder.join(FLAGS))
            .ok()
            .filter(|flags| ![&self.flags, &self.former_flags].contains(&flags))
        {
            return Err(fault(format!("the run began with other settings. Give {flags}.")).into());
        }
        let model = ModelFile::read(&folder.join(MODEL)).and_then(|file| file.load(trainee.model));
        trainee.model = model.map_err(|error| fault(error.to_string()))?;
        let optimizer = trainee.optimizer.load(folder.join(OPTIMIZER));
        trainee.optimizer =
            optimizer.map_err(|error| fault(format!("{error}. Put {OPTIMIZER} back.")))?;
        let scale =
            fs::read_to_string(folder.join(LOSS_SCALE)).ok().and_then(|text| text.parse().ok());
        let device = trainee.model.devices().into_iter().next();
        trainee.loss_scale = scale.zip(device).map(|(scale, device)| LossScale::at(scale, &device));
        self.best = ModelFile::read(&self.folder.join(BEST)).ok().and_then(|file| file.score);
        Ok(trainee)
    }

    /// Moves the best epoch's model to `path`, and returns its score.
    pub fn keep_best(&self, path: &Path) -> Result<Option<Score>, BoxError> {
        let best = self.folder.join(BEST);
        fs::rename(&best, path).map_err(|error| {
            format!(
                "cannot move {} to {}: {error}. Move it yourself.",
                best.display(),
                path.display()
            )
        })?;
        Ok(self.best)
    }

    pub fn discard(self) {
        let _ = fs::remove_dir_all(self.folder);
    }
}
