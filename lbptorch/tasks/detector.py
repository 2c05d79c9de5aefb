"""Defect detection under Lightning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from lbptorch._utils.paths import PathLike, local_path
from lbptorch.data.collection import Collection
from lbptorch.data.surfaces import Surface, is_good_name, open_surface
from lbptorch.descriptors.base import Descriptor
from lbptorch.engine.inputs import Images
from lbptorch.learn.defect_scores import auroc, pixel_step, share
from lbptorch.learn.detector import DRIFT, WINDOWS, DefectDetector, Inspection
from lbptorch.learn.reading import Reading
from lbptorch.learn.resizing import Step, steps_of
from lbptorch.tasks.base import Task
from lbptorch.tasks.batches import unpacked
from lbptorch.tasks.datamodules import ImageDataModule, collate
from lbptorch.tasks.distributed import gather_objects

_BATCHES_OF_A_STREAM = 2**16


class Detector(Task):
    """A LightningModule that fits a :class:`DefectDetector` in one pass over good images, and then stops the Trainer.

    A batch is images, (images, labels), or a dict, whose ``"mask"`` may mark the defects of a test image. Label 0 is
    good, unless the DataModule has a class named ``"good"``, ``"ok"`` or ``"normal"``. Other training images are passed
    over. ``Trainer.predict`` gives an :class:`Inspection` for each batch.

    It logs ``image_auroc``, ``pixel_auroc``, ``false_alarms`` and ``recall`` with the prefixes ``val_`` and ``test_``,
    as far as the images can give them.

    Args:
        features: Any descriptor; by default :class:`SurfaceTexture`.
        false_alarms: The share of good images that may be called defective, above 0 and below 1.
        cell_size: The side of the cells in which codes are counted, in pixels.
        windows: The (rows, columns) of cells that are judged together, each 1 or even. The map is the mean over these
            shapes.
        drift: How far an image as a whole may be from the good ones, in units of how far their windows vary. With None,
            only what stands out within an image counts.

    Attributes:
        model: The :class:`DefectDetector`. It works without Lightning, and :func:`save` takes it.

    See Also:
        :class:`DefectDataModule` gives its data, and :func:`train_detector` does the same without Lightning.

    Example:
        >>> import lbptorch
        >>> from lightning import Trainer
        >>> task = lbptorch.Detector(false_alarms=0.1)
        >>> trainer = Trainer(devices=1, max_epochs=1, enable_progress_bar=False, enable_model_summary=False)
        >>> trainer.fit(task, lbptorch.DefectDataModule("cloth"))
        >>> task.model(lbptorch.read_image("cloth/test/hole/26.png")).defective.item()
        True
    """

    def __init__(
        self,
        features: Descriptor | None = None,
        false_alarms: float = 0.05,
        *,
        cell_size: int = 8,
        windows: Sequence[Sequence[int]] = WINDOWS,
        drift: float | None = DRIFT,
    ) -> None:
        super().__init__(closed_form=True)
        self.model = DefectDetector(features, false_alarms, cell_size=cell_size, windows=windows, drift=drift)
        self._good: list[tuple[int, Any]] = []  # places, with cells and a group
        self._answers: dict[int, list[tuple[int, Any]]] = {}  # of each loader
        self._steps: dict[int, int] = {}  # of each loader: every how many pixels are scored
        self._masks: Any = None  # of the batch at hand
        self.note_hyperparameters()

    @classmethod
    def load_model(cls, path: PathLike) -> DefectDetector:
        """Take the detector out of a checkpoint.

        Args:
            path: The path of a local ``.ckpt`` file.

        Returns:
            The ``model``, on the CPU and in eval mode.
        """
        return cls.load_from_checkpoint(local_path(path), "cpu").model.eval()

    def parts(self) -> dict[str, Any]:
        names = "features", "false_alarms", "cell_size", "windows", "drift"
        return {name: getattr(self.model, name) for name in names}

    @property
    def _preparer(self) -> DefectDetector:
        return self.model

    @property
    def is_fitted(self) -> bool:
        return self.model.is_fitted

    def forward(self, images: Images) -> Inspection:
        """Inspect images as a loader gives them, which is after any transforms.

        Args:
            images: A batch (N, C, H, W), or a list of (C, H, W) of any sizes.

        Returns:
            An :class:`Inspection`, with the score, the map and the verdict of each image.
        """
        return self.model.inspect(self.at_depth(images))

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        self._good = []

    def collect(self, batch: Any) -> None:
        images, labels, groups = unpacked(batch)
        images, places = self.at_depth(images), self._training_places.next(len(images))[0]
        for row, place in enumerate(places.tolist()):
            if labels is None or self._is_good(int(labels[row])):
                group = place if groups is None else int(groups[row])
                self._good.append((place, (self.model.cells_to_keep(images[row]), group)))

    def fit_collected(self) -> None:
        good, self._good = gather_objects(self._good), []
        self.model.fit_cells([cells for cells, _ in good], [group for _, group in good])

    def start_scoring(self) -> None:
        self._answers, self._steps = {}, {}

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._masks = batch.get("mask") if isinstance(batch, Mapping) else None
        super().test_step(batch, batch_idx, dataloader_idx)

    def score_batch(self, images: Images, labels: Tensor, places: Tensor, loader: int) -> None:
        found, answers = self(images), self._answers.setdefault(loader, [])
        if loader not in self._steps:  # the first process has the first image, and all must sample alike
            step = pixel_step(found.maps[0].numel() * self._image_count(loader, len(labels)))
            self._steps[loader] = self.trainer.strategy.broadcast(step)
        step = self._steps[loader]
        for row, place in enumerate(places.tolist()):
            answer = [found.scores[row], found.defective[row], torch.tensor(not self._is_good(int(labels[row])))]
            if self._masks is not None:
                heat = found.maps[row]
                answer += heat[::step, ::step], self._masks[row].reshape(heat.shape)[::step, ::step] > 0
            answers.append((place, [one.flatten().cpu() for one in answer]))

    def scores(self, loader: int) -> dict[str, Tensor]:
        scores, flagged, truth, *pixels = map(torch.cat, zip(*gather_objects(self._answers.pop(loader)), strict=True))
        found = {"image_auroc": auroc(scores, truth), "pixel_auroc": auroc(*pixels) if pixels else None}
        found |= {"false_alarms": share(flagged[~truth]), "recall": share(flagged[truth])}
        return {name: torch.tensor(value) for name, value in found.items() if value is not None}

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Inspection:
        return self(unpacked(batch).images)

    def _follow(self, reading: Reading) -> None:
        self.model.follow(reading)
        self._follows_data = False

    def _image_count(self, loader: int, batch_size: int) -> int:
        """Of all processes, without repeats. It is a guess for a loader whose dataset has no length."""
        if (count := self._scoring_places[loader].total) is not None:
            return count
        return int(batch_size * min(self._batch_counts[loader], _BATCHES_OF_A_STREAM) * self.trainer.world_size)

    def _is_good(self, label: int) -> bool:
        named = [number for number, name in enumerate(self.classes or ()) if is_good_name(name)]
        if not named and len(self.classes or ()) > 1:
            raise ValueError(f"which of the classes {self.classes} is good? Name it 'good'")
        return label < 0 or label in (named or [0])


class DefectDataModule(ImageDataModule):
    """A DataModule of good and defective images, for a :class:`Detector`.

    Its classes are ``"good"`` and ``"defect"``, and only good images are trained on. A batch is (images, labels). Where
    MVTec's layout has masks, a test batch is a dict of ``"image"``, ``"label"`` and ``"mask"``, with a list of (H, W)
    bool masks.

    Args:
        root: Whatever :func:`train_detector` takes, such as a folder ``good`` beside folders of defects.
        batch_size: The number of images in a batch.
        num_workers: The number of worker processes of each DataLoader.
        test_fraction: The share of the good images that is held out, if the data has no split. By default it is half if
            there are defects to test on, and otherwise none.
        val_fraction: The share of the good training images that is held out for validation.
        folds: Must be None, since a detector learns from good images alone.
        fold: Unused.
        seed: The seed of these splits.
        shuffle: Whether the training images are shuffled. By default they are under a Trainer, unless its task is
            fitted in closed form.
        train_transforms: One module or several, such as those of ``torchvision.transforms.v2``, for each training
            image.
        test_transforms: The same for the images that are validated, tested or predicted.
        exclude: Patterns such as ``"*_mask.png"``, for files and folders to leave out.
        columns: The names of a list's columns, as for :func:`open_dataset`.
        bands: The bands to read from each file, as for :class:`Reading`.
        value_range: The values of black and white in 16-bit, signed or float files.
        depth: The bits that every image is brought to: 8, 16, or None to keep 8-bit and 16-bit files as they are.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> batch = next(iter(lbptorch.DefectDataModule("cloth").test_dataloader()))
        >>> batch["image"].shape, batch["label"].bincount().tolist(), batch["mask"][0].shape
        (torch.Size([10, 3, 48, 64]), [6, 4], torch.Size([48, 64]))
    """

    @cached_property
    def collection(self) -> Collection:
        if self.folds is not None:
            raise ValueError("a detector learns from good images alone, so it is not scored in folds")
        return self._found.with_files_compared().with_held_out("val", self.val_fraction, self.seed)

    def test_dataloader(self) -> DataLoader[Any]:
        plain = super().test_dataloader()
        if not self._surface.masks:
            return plain
        steps = [*self.source_resizing, *steps_of(self.test_transforms)]
        masked = _WithMasks(plain.dataset, self._surface, steps)  # type: ignore[arg-type]
        return self._batches(masked, _collate_with_masks)

    @cached_property
    def _surface(self) -> Surface:
        return open_surface(self.root, self.test_fraction, self.seed, **self._opening)

    @cached_property
    def _found(self) -> Collection:
        return self._surface.images


@dataclass
class _WithMasks(Dataset[tuple[Tensor, int, Tensor]]):
    images: Collection
    surface: Surface
    resizing: Sequence[Step]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int, Tensor]:
        image, *numbers = self.images[index]
        return image, numbers[0], self.surface.mask(self.images.items[index], image.shape[1:], self.resizing)


def _collate_with_masks(samples: list[tuple[Tensor, int, Tensor]]) -> dict[str, Any]:
    images, labels = collate([sample[:2] for sample in samples])
    return {"image": images, "label": labels, "mask": [sample[2] for sample in samples]}
