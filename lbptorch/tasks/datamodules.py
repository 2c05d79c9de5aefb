"""Lightning DataModules. They decode and split; any preprocessing is a transform that you give them."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import Compose

from lbptorch._utils.paths import is_url
from lbptorch.data.collection import Collection
from lbptorch.data.recognize import open_dataset
from lbptorch.engine.inputs import stack
from lbptorch.learn.resizing import Step
from lbptorch.store.features import as_store
from lbptorch.store.rows import rows_as_collection

Transforms = Sequence[nn.Module] | nn.Module


class ImageDataModule(LightningDataModule):
    """Any source that :func:`open_dataset` takes. A batch is (images, labels), plus groups if there are any.

    Images are uint8, unless ``depth`` says otherwise. Those of one size come as a tensor, and mixed sizes as a list.
    Of a feature store, or its path, a batch has (N, histograms × bins) features in place of images.

    Args:
        test_fraction: of each class, held out with ``seed``; by default half. Data with a split of its own refuses it.
        val_fraction: of the training images, held out for validation. Test images never validate.
        folds: if given, test on part ``fold`` of this many, and train on the others.
        shuffle: the training images. By default they are shuffled for a Trainer, unless it fits in closed form.
        train_transforms: a module or several, such as those of ``torchvision.transforms.v2``, for each training image.
        test_transforms: applied to all other images.
        exclude: and the following, as for :func:`open_dataset`.
    """

    layout = "auto"

    def __init__(
        self,
        root: str | Path | Dataset | Iterable[Any],
        batch_size: int = 64,
        num_workers: int = 0,
        *,
        test_fraction: float | None = None,
        val_fraction: float = 0.0,
        folds: int | None = None,
        fold: int = 0,
        seed: int = 0,
        shuffle: bool | None = None,
        train_transforms: Transforms = (),
        test_transforms: Transforms = (),
        exclude: Sequence[str] | str = (),
        columns: dict[str, str] | None = None,
        bands: Sequence[int] | str | None = None,
        value_range: Sequence[float] | None = None,
        depth: int | None = 8,
    ) -> None:
        super().__init__()
        self.root = Path(root) if isinstance(root, str) and not is_url(root) else root
        self.batch_size, self.num_workers = batch_size, num_workers
        self.test_fraction, self.val_fraction, self.seed = test_fraction, val_fraction, seed
        self.folds, self.fold, self.shuffle = folds, fold, shuffle
        self.train_transforms, self.test_transforms = train_transforms, test_transforms
        if folds is not None and test_fraction is not None:
            raise ValueError("give either test_fraction or folds")
        self._opening: dict[str, Any] = {"exclude": exclude, "columns": columns}
        self._opening |= {"bands": bands, "value_range": value_range, "depth": depth}

    @cached_property
    def collection(self) -> Collection:
        found = self._found.with_files_compared()
        if self.folds is None:
            found = found.with_split(self.test_fraction, self.seed)
        else:
            found = found.with_fold(self.fold, self.folds, self.seed)
        return found.with_held_out("val", self.val_fraction, self.seed).check_honest()

    @property
    def classes(self) -> list[str]:
        return list(self.collection.classes)

    @property
    def fingerprint(self) -> list[int]:
        """Of all images, and of the test images: what a checkpoint needs to notice another split of the same data."""
        parts = self.collection, self.collection.part("test")
        return [zlib.crc32(repr([(item.name, item.label) for item in part.items]).encode()) for part in parts]

    @property
    def source_resizing(self) -> list[Step]:
        """What a Dataset has done to its images itself, before any of the transforms here."""
        return self._found.resizing

    def setup(self, stage: str) -> None:
        if stage == "validate" and not self.collection.rows("val"):
            raise ValueError("there are no validation images; set val_fraction, since test images never validate")

    def train_dataloader(self) -> DataLoader[Any]:
        # Files come sorted by class, and batches of one class ruin training by gradient.
        is_closed_form = getattr(self._task, "closed_form", False)
        shuffle = self.trainer is not None and not is_closed_form if self.shuffle is None else self.shuffle
        images = self.collection.part("train")
        return self._loader(images.with_copies_grouped() if is_closed_form else images, self.train_transforms, shuffle)

    def val_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        return self._scoring_loader("val") if self.collection.rows("val") else []

    def test_dataloader(self) -> DataLoader[Any]:
        return self._scoring_loader("test")

    def predict_dataloader(self) -> DataLoader[Any]:
        """All images; only the test images of a fold, or of data that has a split of its own."""
        found = self._found if self.folds is None else self.collection
        return self._loader(found.part("test") if found.rows("test") else found, self.test_transforms)

    @cached_property
    def _found(self) -> Collection:
        if (store := as_store(self.root)) is None:
            return open_dataset(self.root, self.layout, **self._opening)
        if given := [name for name in ("columns", "bands", "value_range") if self._opening[name]]:
            raise ValueError(f"{given[0]} must be given where the images are extracted, and that is done")
        return rows_as_collection(store).without(self._opening["exclude"])

    @property
    def _task(self) -> Any:
        return None if self.trainer is None else self.trainer.lightning_module

    def _scoring_loader(self, split: str) -> DataLoader[Any]:
        return self._loader(self.collection.subset(self.collection.scored_rows(split)), self.test_transforms)

    def _loader(self, images: Collection, transforms: Transforms, shuffle: bool = False) -> DataLoader[Any]:
        steps: list[Any] = [images.transform] if images.transform else []
        steps += transforms if isinstance(transforms, Iterable) else [transforms]
        reading = self._task.reading_for(images.reading) if hasattr(self._task, "reading_for") else images.reading
        dataset = replace(images, transform=Compose(steps) if steps else None, reading=reading)
        return self._batches(dataset, collate, shuffle)

    def _batches(self, dataset: Dataset[Any], join: Callable[..., Any], shuffle: bool = False) -> DataLoader[Any]:
        pins = torch.cuda.is_available()
        return DataLoader(
            dataset, self.batch_size, shuffle, num_workers=self.num_workers, collate_fn=join, pin_memory=pins
        )


class FolderDataModule(ImageDataModule):
    """A folder per class, with or without ``train``, ``val`` and ``test`` folders above them."""

    layout = "folders"


class OutexDataModule(ImageDataModule):
    """One ``problem`` of a suite in the Outex format, such as Outex_TC_00013 or VisTex's Contrib_TC_00006."""

    layout = "outex"

    def __init__(
        self, root: str | Path, batch_size: int = 64, num_workers: int = 0, *, problem: str | int = "000", **kwargs: Any
    ) -> None:
        super().__init__(root, batch_size, num_workers, **kwargs)
        self.problem = self._opening["problem"] = problem


class BarkTexDataModule(ImageDataModule):
    """A ready-made BarkTex suite, or one built from the original photos with a photo's crops on one side."""

    layout = "barktex"


class WangDataModule(ImageDataModule):
    """Wang-1K."""

    layout = "wang"


class CorelDataModule(ImageDataModule):
    """Corel-5K or Corel-10K."""

    layout = "corel"


def collate(samples: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    images, *numbers = zip(*samples, strict=True)
    if len({(image.shape, image.dtype) for image in images}) > 1:
        return list(images), *map(torch.tensor, numbers)
    join = stack if images[0].ndim == 3 else torch.stack  # a store gives flat features
    return join(images), *map(torch.tensor, numbers)
