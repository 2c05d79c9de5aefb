"""Saves what ``Trainer.predict`` finds."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from lbptorch._utils.paths import writable_file
from lbptorch.data.surfaces import CLASSES
from lbptorch.data.tables import write_csv
from lbptorch.learn.detector import Inspection
from lbptorch.tasks.batches import each_loader
from lbptorch.tasks.classifier import Classifier
from lbptorch.tasks.detector import Detector
from lbptorch.tasks.distributed import SamplePlaces, gather_in_order


class PredictionWriter(Callback):
    """Writes a :class:`Classifier`'s predictions as one CSV file, in the data's order, from any number of processes.

    The columns are ``path`` and ``label``, and one for each class if it ``predicts`` scores or probabilities.
    A :class:`Detector`'s are ``path``, ``label`` and ``score``.
    """

    def __init__(self, path: str | Path = "predictions.csv") -> None:
        self.path = Path(path)

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not isinstance(pl_module, (Classifier, Detector)):
            raise TypeError(f"PredictionWriter writes a Classifier's predictions, not a {type(pl_module).__name__}'s")
        writable_file(self.path)
        self._loaders = each_loader(trainer.predict_dataloaders)
        self._places = [SamplePlaces(trainer, loader) for loader in self._loaders]
        self._batches: dict[int, list[list[Tensor]]] = {}

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        outputs = outputs.scores if isinstance(outputs, Inspection) else outputs
        places, count = self._places[dataloader_idx].next(len(outputs))
        self._batches.setdefault(dataloader_idx, []).append([places, outputs[:count].cpu()])

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        answers = {number: gather_in_order(batches)[0] for number, batches in self._batches.items()}
        if not trainer.is_global_zero:
            return

        if isinstance(pl_module, Detector):
            threshold = float(pl_module.model.threshold)
            verdicts = (
                (name, CLASSES[score > threshold], score)
                for number, found in answers.items()
                for name, score in zip(_names(self._loaders[number], len(found)), found.tolist(), strict=False)
            )
            write_csv(self.path, ("path", "label", "score"), verdicts)
            return

        def named(label: int) -> str | int:
            return pl_module.classes[label] if label < len(pl_module.classes or ()) else label

        def rows(loader: Any, found: Tensor) -> Iterator[tuple[Any, ...]]:
            for name, answer in zip(_names(loader, len(found)), found, strict=False):
                yield (
                    (name, named(int(answer.argmax())), *answer.tolist()) if answer.ndim else (name, named(int(answer)))
                )

        columns = max((found.shape[1] for found in answers.values() if found.ndim == 2), default=0)
        header = "path", "label", *(f"{pl_module.predicts}/{named(label)}" for label in range(columns))
        write_csv(self.path, header, chain(*(rows(self._loaders[number], found) for number, found in answers.items())))


def _names(loader: Any, count: int) -> Iterable[str | int]:
    items = getattr(getattr(loader, "dataset", None), "items", None)
    return range(count) if items is None else (item.name for item in items)
