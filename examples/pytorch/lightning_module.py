"""Trains the CNN of train.py with Lightning. The line marked `# tuner` is all it takes.

python3 examples/pytorch/lightning_module.py --devices 2
"""

import argparse

import lightning
import torch
from leanburn.lightning import LeanburnCallback
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from train import LEARNING_RATE, read, small_cnn


class Classifier(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.network = small_cnn()

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val_loss", self.training_step(batch), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), LEARNING_RATE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--untuned", action="store_true", help="leave the callback out, to compare")
    args = parser.parse_args()

    lightning.seed_everything(0)
    callbacks = [] if args.untuned else [LeanburnCallback("fashion")]  # tuner
    trainer = lightning.Trainer(max_epochs=2, devices=args.devices, callbacks=callbacks, enable_progress_bar=False)
    trainer.fit(Classifier(), DataLoader(read("train"), 32, shuffle=True), DataLoader(read("t10k"), 500))
    if trainer.is_global_zero:
        print(f"validation loss {trainer.callback_metrics['val_loss']:.8f}")


if __name__ == "__main__":
    main()
