"""Saves what ``Trainer.predict`` finds."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor

from lbptorch._utils.paths import writable_file
from lbptorch.data.collection import Collection
from lbptorch.data.surfaces import CLASSES
from lbptorch.data.tables import write_csv
from lbptorch.learn.detector import Inspection
from lbptorch.tasks.batches import each_loader
from lbptorch.tasks.classifier import Classifier
from lbptorch.tasks.detector import Detector
from lbptorch.tasks.distributed import SamplePlaces, gather_in_order

Answers = list[tuple[Any, Tensor]]  # each loader, with what was predicted for its images
Table = tuple[Sequence[str], Iterable[Sequence[object]]]  # the header and the rows


class PredictionWriter(Callback):
    """A Lightning callback that writes what ``Trainer.predict`` finds to one CSV file.

    The rows are in the data's order, however many processes there are. For a :class:`Classifier` the columns are
    ``path`` and ``label``, and one for each class if it ``predicts`` scores or probabilities. For a :class:`Detector`
    they are ``path``, ``label`` and ``score``. Images of a dataset that has no paths are numbered.

    Args:
        path: The file to write. One that exists is replaced.

    Example:
        >>> from pathlib import Path
        >>> import lbptorch
        >>> from lightning import Trainer
        >>> task = lbptorch.Classifier(lbptorch.LBPHistogram("gray"), lbptorch.KNN())
        >>> data, writer = lbptorch.FolderDataModule("photos"), lbptorch.PredictionWriter("found.csv")
        >>> quiet = {"enable_progress_bar": False, "enable_model_summary": False}
        >>> trainer = Trainer(devices=1, max_epochs=1, callbacks=writer, **quiet)
        >>> trainer.fit(task, data)
        >>> _ = trainer.predict(task, data)
        >>> Path("found.csv").read_text().splitlines()[:2]
        ['path,label', 'brick/0.png,brick']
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
        # Every process must join each gather, also one that got no batch of that loader.
        gathered = [gather_in_order(self._batches.get(number, [])) for number in range(len(self._loaders))]
        if not trainer.is_global_zero:
            return
        answers = [(loader, found[0]) for loader, found in zip(self._loaders, gathered, strict=True) if found]
        table = _verdicts if isinstance(pl_module, Detector) else _classes
        write_csv(self.path, *table(pl_module, answers))


def _verdicts(task: Detector, answers: Answers) -> Table:
    threshold = float(task.model.threshold)
    return ("path", "label", "score"), (
        (name, CLASSES[float(one) > threshold], float(one)) for name, one in _named(answers)
    )


def _classes(task: Classifier, answers: Answers) -> Table:
    def named(label: int) -> str | int:
        return task.classes[label] if task.classes and label < len(task.classes) else label

    if task.predicts == "classes":
        return ("path", "label"), ((name, named(int(label))) for name, label in _named(answers))
    columns = [f"{task.predicts}/{named(label)}" for label in range(answers[0][1].shape[1] if answers else 0)]
    return ("path", "label", *columns), (
        (name, named(int(row.argmax())), *row.tolist()) for name, row in _named(answers)
    )


def _named(answers: Answers) -> Iterator[tuple[str | int, Tensor]]:
    """Each answer with its image's path, or with its number if the dataset has no paths."""
    for loader, found in answers:
        dataset = getattr(loader, "dataset", None)
        names = [item.name for item in dataset.items] if isinstance(dataset, Collection) else range(len(found))
        yield from zip(names, found, strict=False)
