"""Saves what ``Trainer.predict`` finds."""

from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from lbptorch._utils.paths import writable_file
from lbptorch.data.tables import write_csv
from lbptorch.tasks.classifier import Classifier
from lbptorch.tasks.distributed import Deal, gather_in_order


class PredictionWriter(Callback):
    """Writes a :class:`Classifier`'s predictions as one CSV file, in the data's order, from any number of processes."""

    def __init__(self, path: str | Path = "predictions.csv") -> None:
        self.path = Path(path)

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not isinstance(pl_module, Classifier):
            raise TypeError(f"PredictionWriter writes a Classifier's predictions, not a {type(pl_module).__name__}'s")
        writable_file(self.path)
        self._deal = Deal(trainer, trainer.predict_dataloaders)
        self._batches: list[list[Tensor]] = []

    def on_predict_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *args: Any) -> None:
        places, count = self._deal.next(len(outputs))
        self._batches.append([places, outputs[:count].cpu()])

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        numbers = gather_in_order(self._batches)[0].tolist()
        if not trainer.is_global_zero:
            return
        items = getattr(trainer.predict_dataloaders.dataset, "items", None)  # type: ignore[union-attr]
        names = range(len(numbers)) if items is None else (item.name for item in items)
        labels = (pl_module.classes[number] if pl_module.classes else number for number in numbers)
        write_csv(self.path, ("path", "label"), zip(names, labels, strict=False))
