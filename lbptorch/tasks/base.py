"""A LightningModule for things that are fitted in closed form, after one pass over the training images."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from lbptorch._utils.modules import evaluating
from lbptorch.descriptors.base import Descriptor
from lbptorch.descriptors.recipe import for_bands
from lbptorch.engine.inputs import Images
from lbptorch.learn.reading import Reading
from lbptorch.learn.resizing import steps_in, steps_of
from lbptorch.learn.storage import from_settings, to_settings
from lbptorch.tasks import checkpoints
from lbptorch.tasks.batches import each_loader, unpacked
from lbptorch.tasks.changes import ChangedCopies
from lbptorch.tasks.distributed import SamplePlaces, gather_in_order


class Task(LightningModule):
    """Collects features in ``training_step`` and fits in the last one, so no checkpoint holds half a gallery."""

    classes: list[str] | None = None
    dispensable: tuple[str, ...] = ()  # parts that a checkpoint need not rebuild, since only training uses them

    def __init__(self, closed_form: bool) -> None:
        super().__init__()
        self.closed_form, self.automatic_optimization = closed_form, not closed_form
        # DDP refuses a model without parameters, and no checkpoint is written without an optimiser step.
        self.placeholder = nn.Parameter(torch.zeros(())) if closed_form else None
        self._collected: list[list[Tensor]] = []
        self._fingerprint: list[int] | None = None  # of the data that was learnt from
        self._given_classes: list[str] | None = None  # of the data at hand
        self._given_fingerprint: list[int] | None = None
        self._follows_data = False  # whether a new fit has begun, and has yet to see how its images are read

    @property
    def _preparer(self) -> Any:
        """The module that keeps the ``features``, and the ``reading`` and ``resizing`` of the images."""
        return self

    def reading_for(self, asked: Reading) -> Reading:
        """How a DataModule must read images for this task, given how it was ``asked`` to read them."""
        if self._follows_data:
            return asked.continuing(self._preparer.reading)
        return self._preparer.reading.with_choices(asked.bands, None if asked.guessed else asked.value_range)

    def at_depth(self, images: Images) -> Images:
        """Bring uint16 images to the model's 8 bits. A DataModule has done so, but a user's loader may not have."""
        given = [images] if isinstance(images, Tensor) else images
        is_deep = self._preparer.reading.depth == 8 and any(image.dtype == torch.uint16 for image in given)
        return self._preparer.reading.of_tensors(images) if is_deep else images

    def parts(self) -> dict[str, Any]:
        """The arguments of the constructor."""
        raise NotImplementedError

    @property
    def is_fitted(self) -> bool:
        """Whether the closed-form fit is done. A head that is trained by gradient always counts as fitted."""
        raise NotImplementedError

    @property
    def jitters(self) -> bool:
        """Whether the fit takes the features of changed copies."""
        raise NotImplementedError

    def fit_features(
        self, x: Tensor, y: Any = None, groups: Tensor | None = None, changes: Tensor | None = None
    ) -> None:
        """Fit on the features of all training images, with their labels, groups and jittered copies."""
        raise NotImplementedError

    def start_scoring(self) -> None:
        """Forget what an interrupted pass has left."""
        raise NotImplementedError

    def score_batch(self, images: Images, labels: Tensor, places: Tensor, loader: int) -> None:
        """Add to a loader's metrics the images that have ``places`` in its dataset. The last may be repeats."""
        raise NotImplementedError

    def scores(self, loader: int) -> dict[str, Tensor]:
        """Compute a loader's metrics over all processes, and reset them."""
        raise NotImplementedError

    def log_scores(self, stage: str, scores: dict[str, Tensor], suffix: str = "") -> None:
        # The scores have already combined the processes, so averaging them again changes nothing.
        """Log each score as ``<stage>_<name><suffix>``."""
        named = {f"{stage}_{name}{suffix}": value.detach().float().to(self.device) for name, value in scores.items()}
        self.log_dict(named, on_step=False, on_epoch=True, sync_dist=True, batch_size=1)

    def note_hyperparameters(self, **known: Any) -> None:
        """Give the loggers the settings of each part as plain values, with the ``known`` ones in their place."""
        self.save_hyperparameters({name: _described(part) for name, part in self.parts().items()} | known)

    def setup(self, stage: str) -> None:
        data = None if stage == "predict" else self.trainer.datamodule  # type: ignore[attr-defined]
        self._given_classes = getattr(data, "classes", None)
        self._given_fingerprint = getattr(data, "fingerprint", None)
        self._follows_data = stage == "fit"
        if stage != "fit":
            self._check_data()

    def on_train_epoch_start(self) -> None:
        self.classes, self._fingerprint = self._given_classes or self.classes, self._given_fingerprint
        self._training_places, self._collected = SamplePlaces(self.trainer, self.trainer.train_dataloader), []
        self._changes = ChangedCopies(self._training_places.total)
        if self._follows_data:
            self._follow(getattr(_dataset(self.trainer.train_dataloader), "reading", self._preparer.reading))
        self._note_transforms(self.trainer.train_dataloader)

    def on_validation_start(self) -> None:
        self._begin_pass("val", self.trainer.val_dataloaders, self.trainer.num_val_batches)

    def on_test_start(self) -> None:
        self._begin_pass("test", self.trainer.test_dataloaders, self.trainer.num_test_batches)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        self.collect(batch)
        if self.trainer.is_last_batch or batch_idx + 1 == self.trainer.num_training_batches:
            self.fit_collected()
            self._step_optimizer()
            self.trainer.should_stop = True
        return None

    def collect(self, batch: Any) -> None:
        """Keep what the fit needs of one training batch."""
        images, *given = unpacked(batch)
        numbers: list[Any] = [column for column in given if column is not None and given[0] is not None]
        features = self.parts()["features"]
        with torch.no_grad(), evaluating(features), explaining(features, images):
            rows = features(images := self.at_depth(images))
            places, count = self._training_places.next(len(rows))
            if self.jitters:
                self._changes.add(features, images, places)
        self._collected.append([places, *(column[:count].cpu() for column in (rows, *numbers))])

    def fit_collected(self) -> None:
        """Gather what all processes have collected, and fit on it in the dataset's order."""
        columns, self._collected = gather_in_order(self._collected), []
        changes = self._changes.gathered() if self.jitters else None
        self.fit_features(*(column.to(self.device) for column in columns), changes=changes)  # type: ignore[misc]

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if self.is_fitted or self.trainer.state.fn != "fit":  # the sanity check comes before the fit
            self.test_step(batch, batch_idx, dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        batch = unpacked(batch)
        labels = batch.required_labels()
        places = self._scoring_places[dataloader_idx].next(len(labels))[0]
        self.score_batch(batch.images, labels, places, dataloader_idx)
        self._unlogged.add(dataloader_idx)
        # Lightning files a value under its loader only if it is logged in one of that loader's steps.
        if len(self._scoring_places) > 1 and batch_idx + 1 == self._batch_counts[dataloader_idx]:
            self._unlogged.remove(dataloader_idx)
            self.log_scores(self._stage, self.scores(dataloader_idx))

    def on_validation_epoch_end(self) -> None:
        self.on_test_epoch_end()

    def on_test_epoch_end(self) -> None:
        for loader in sorted(self._unlogged):
            self.log_scores(self._stage, self.scores(loader), f"/loader_{loader}" * (len(self._scoring_places) > 1))

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return torch.optim.SGD(self.parameters(), lr=0.0)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = {"classes": self.classes, "data": self._fingerprint, "fitted": self.is_fitted}
        state |= {"reading": to_settings(self._preparer.reading), "resizing": to_settings(self._preparer.resizing)}
        checkpoints.add_header(checkpoint, self, self.parts(), state)
        checkpoint.pop(self.CHECKPOINT_HYPER_PARAMS_KEY, None)  # they are for loggers; LightningCLI would parse them

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = checkpoints.checked_header(checkpoint, self)
        self.classes, self._fingerprint = saved["classes"], saved["data"]
        self._preparer.reading, self._preparer.resizing = from_settings(saved["reading"]), tuple(saved["resizing"])
        self._follows_data = False
        self._check_data()
        if self.closed_form and not saved["fitted"]:  # what was collected is not in it, so start the pass again
            checkpoint.pop("loops", None)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, map_location: Any = None, **kwargs: Any) -> Self:  # type: ignore[override]
        """Rebuild a task from a checkpoint. No pickled code runs.

        The checkpoint holds the settings of every module that :func:`save` takes, so those need not be given again.

        Args:
            checkpoint_path: The path of a local ``.ckpt`` file.
            map_location: The device to load onto, as for ``torch.load``.
            **kwargs: Arguments of the constructor, which replace the saved ones. Pass the modules whose classes are not
                registered, and an ``optimizer`` and a ``scheduler`` if you will train on.

        Returns:
            The task, with its weights and its classes.
        """
        arguments = checkpoints.saved_parts(Path(checkpoint_path), kwargs, cls.dispensable)
        arguments |= {"weights_only": True} | kwargs
        return super().load_from_checkpoint(checkpoint_path, map_location, **arguments)

    def _follow(self, reading: Reading) -> None:
        self._preparer.reading, self._follows_data = reading, False
        reading.point_out_guess()
        if self.closed_form and reading.other_bands:
            self._preparer.features = for_bands(self._preparer.features, reading.other_bands).to(self.device)

    def _note_transforms(self, loader: Any) -> None:
        """A saved model must do to an image what is done to the test images."""
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        steps = steps_of(data.test_transforms) if hasattr(data, "test_transforms") else steps_in(loader)
        self._preparer.resizing = (*getattr(data, "source_resizing", ()), *steps)

    def _begin_pass(self, stage: str, loaders: Any, batch_counts: list[int | float]) -> None:
        self._stage, self._batch_counts, self._unlogged = stage, batch_counts, set[int]()
        self._scoring_places = [SamplePlaces(self.trainer, loader) for loader in each_loader(loaders)]
        self._note_transforms(each_loader(loaders)[0])
        self.start_scoring()

    def _check_data(self) -> None:
        classes, given, learnt = self._given_classes, self._given_fingerprint, self._fingerprint
        if self.classes and classes and self.classes != classes:
            raise ValueError(f"the model's classes are {self.classes}, and the data's are {classes}")
        if learnt and given and learnt[0] == given[0] and learnt[1] != given[1]:
            raise ValueError(
                "the model learnt from another split of these images, which would leak; use the seed, fold and "
                "test fraction that it was fitted with"
            )

    def _step_optimizer(self) -> None:
        """It changes nothing, but makes Lightning write a checkpoint."""
        assert self.placeholder is not None
        if scaler := getattr(self.trainer.precision_plugin, "scaler", None):  # it insists on a scaled gradient
            self.placeholder.grad = scaler.scale(torch.zeros_like(self.placeholder))
        self.optimizers().step()  # type: ignore[union-attr]


def _dataset(loader: Any) -> Any:
    """The innermost, past any ``Subset``."""
    return _dataset(loader.dataset) if hasattr(loader, "dataset") else loader


def _described(part: Any) -> Any:
    try:
        return to_settings(part)
    except TypeError:
        return getattr(part, "__name__", type(part).__name__)


@contextmanager
def explaining(features: nn.Module, images: Images) -> Iterator[None]:
    """torch's own errors do not say that a network was given images as they are decoded."""
    try:
        yield
    except (TypeError, RuntimeError) as error:
        is_list = not isinstance(images, Tensor)
        if not isinstance(features, Descriptor) and (is_list or not images[0].is_floating_point()):
            error.add_note(
                f"The images came as {'a list, of mixed sizes' if is_list else images[0].dtype}. If the network needs "
                "floats of one size, give the DataModule train_transforms and test_transforms, such as "
                "[v2.Resize((64, 64)), v2.ToDtype(torch.float32, scale=True)] from torchvision.transforms."
            )
        raise
