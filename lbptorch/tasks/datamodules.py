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
    """A LightningDataModule that decodes and splits the images of any source that :func:`open_dataset` takes.

    A batch is (images, labels), or (images, labels, groups) if the data has groups. Images are uint8, unless ``depth``
    or a transform says otherwise, and nothing is resized. Those of one size come as a tensor (N, C, H, W), and mixed
    sizes as a list. For a feature store, a batch has (N, histograms × bins) features in place of images.

    A split that the data comes with is used. Otherwise each class is split at random, and a group or the copies of an
    image stay on one side.

    Args:
        root: Whatever :func:`open_dataset` takes, or a :class:`FeatureStore` or its path.
        batch_size: The number of images in a batch.
        num_workers: The number of worker processes of each DataLoader.
        test_fraction: The share of each class that is held out for testing; half by default. Data that has a split of
            its own refuses it.
        val_fraction: The share of each class's training images that is held out for validation. Test images never
            validate.
        folds: If given, all images are split into this many parts for cross-validation, instead of by
            ``test_fraction``.
        fold: The part that is tested, counted from 0. The others are trained on.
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
        >>> data = lbptorch.ImageDataModule("photos", batch_size=4)
        >>> images, labels = next(iter(data.train_dataloader()))
        >>> images.shape, images.dtype, data.classes
        (torch.Size([4, 3, 48, 64]), torch.uint8, ['brick', 'grass', 'gravel'])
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
        """All images with their split, as a :class:`Collection`. The source is opened on first use."""
        found = self._found.with_files_compared()
        if self.folds is None:
            found = found.with_split(self.test_fraction, self.seed)
        else:
            found = found.with_fold(self.fold, self.folds, self.seed)
        return found.with_held_out("val", self.val_fraction, self.seed).check_honest()

    @property
    def classes(self) -> list[str]:
        """The name of each class number."""
        return list(self.collection.classes)

    @property
    def fingerprint(self) -> list[int]:
        """A checksum of all images' names and one of the test images', by which a checkpoint notices another split."""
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
        """A loader of the training images, with ``train_transforms``."""
        is_closed_form = getattr(self._task, "closed_form", False)
        shuffle = self.trainer is not None and not is_closed_form if self.shuffle is None else self.shuffle
        images = self.collection.part("train")
        return self._loader(images.with_copies_grouped() if is_closed_form else images, self.train_transforms, shuffle)

    def val_dataloader(self) -> DataLoader[Any] | list[DataLoader[Any]]:
        """A loader of the validation images that are no copies of training images, or an empty list without any."""
        return self._scoring_loader("val") if self.collection.rows("val") else []

    def test_dataloader(self) -> DataLoader[Any]:
        """A loader of the test images that are no copies of training images."""
        return self._scoring_loader("test")

    def predict_dataloader(self) -> DataLoader[Any]:
        """A loader of all images, or of only the test images if there are folds or the data has its own."""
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
        return DataLoader(
            dataset,
            batch_size=self.batch_size,
            shuffle=shuffle,  # Lightning replaces it by name
            num_workers=self.num_workers,
            collate_fn=join,
            pin_memory=torch.cuda.is_available(),
        )


class FolderDataModule(ImageDataModule):
    """An :class:`ImageDataModule` for a folder that has a folder for each class.

    The folders of a split may lie above the classes, as in ``train/oak/1.jpg``, or below them, as in
    ``oak/train/1.jpg``. Without any, each class is split at random.

    Args:
        root: The folder of the images.
        batch_size: The number of images in a batch.
        num_workers: The number of worker processes of each DataLoader.
        test_fraction: The share of each class that is held out for testing; half by default. Data that has a split of
            its own refuses it.
        val_fraction: The share of each class's training images that is held out for validation. Test images never
            validate.
        folds: If given, all images are split into this many parts for cross-validation, instead of by
            ``test_fraction``.
        fold: The part that is tested, counted from 0. The others are trained on.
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
        >>> import lbptorch
        >>> data = lbptorch.FolderDataModule("photos", test_fraction=1 / 3)
        >>> len(data.train_dataloader().dataset), len(data.test_dataloader().dataset)
        (18, 9)
    """

    layout = "folders"


class OutexDataModule(ImageDataModule):
    """An :class:`ImageDataModule` for a texture suite in the Outex format, which brings its own split.

    Outex_TC_00013 and VisTex's Contrib_TC_00006 are such suites. Nothing is downloaded.

    Args:
        root: The suite's folder, which holds ``images/`` and a numbered folder for each problem.
        batch_size: The number of images in a batch.
        num_workers: The number of worker processes of each DataLoader.
        problem: Which of these splits is used. Its folder has ``train.txt``, ``test.txt`` and ``classes.txt``.
        **kwargs: The keywords of :class:`ImageDataModule`, such as ``val_fraction`` and ``train_transforms``.

    Example:
        >>> import lbptorch
        >>> data = lbptorch.OutexDataModule("Outex_TC_00013")
        >>> len(data.classes), len(data.collection.part("train"))  # doctest: +SKIP
        (68, 680)
    """

    layout = "outex"

    def __init__(
        self, root: str | Path, batch_size: int = 64, num_workers: int = 0, *, problem: str | int = "000", **kwargs: Any
    ) -> None:
        super().__init__(root, batch_size, num_workers, **kwargs)
        self.problem = self._opening["problem"] = problem


class BarkTexDataModule(ImageDataModule):
    """An :class:`ImageDataModule` for BarkTex, a set of photos of tree bark. Nothing is downloaded.

    It takes a ready-made suite, or builds one from the original photos. Each photo then gives the four 64 × 64 quarters
    of its centre, and photos alternate between training and testing, so that the crops of one stay together.

    Args:
        root: The folder of the suite, or one that has a folder of original photos for each class.
        batch_size: The number of images in a batch.
        num_workers: The number of worker processes of each DataLoader.
        test_fraction: The share of each class that is held out for testing; half by default. Data that has a split of
            its own refuses it.
        val_fraction: The share of each class's training images that is held out for validation. Test images never
            validate.
        folds: If given, all images are split into this many parts for cross-validation, instead of by
            ``test_fraction``.
        fold: The part that is tested, counted from 0. The others are trained on.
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
        >>> import lbptorch
        >>> data = lbptorch.BarkTexDataModule("BarkTex")
        >>> images, labels, photos = next(iter(data.train_dataloader()))  # doctest: +SKIP
    """

    layout = "barktex"


class WangDataModule(ImageDataModule):
    """An :class:`ImageDataModule` for Wang-1K, a set of 1,000 photos in ten classes. Nothing is downloaded.

    Args:
        root: The folder of ``0.jpg`` to ``999.jpg``, of which even numbers train and odd ones test. It may instead have
            a folder for each class.
        batch_size: The number of images in a batch.
        num_workers: The number of worker processes of each DataLoader.
        test_fraction: The share of each class that is held out for testing; half by default. Data that has a split of
            its own refuses it.
        val_fraction: The share of each class's training images that is held out for validation. Test images never
            validate.
        folds: If given, all images are split into this many parts for cross-validation, instead of by
            ``test_fraction``.
        fold: The part that is tested, counted from 0. The others are trained on.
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
        >>> import lbptorch
        >>> data = lbptorch.WangDataModule("wang1k")
        >>> data.classes[:3]  # doctest: +SKIP
        ['people', 'beach', 'building']
    """

    layout = "wang"


class CorelDataModule(ImageDataModule):
    """An :class:`ImageDataModule` for the photo sets Corel-5K and Corel-10K. Nothing is downloaded.

    Args:
        root: The folder of the photos. If they are numbered from 0 or 1 with 100 to a class, even numbers train and odd
            ones test. If they are named ``<class>_<n>.jpg`` or have a folder for each class, they are split at random.
        batch_size: The number of images in a batch.
        num_workers: The number of worker processes of each DataLoader.
        test_fraction: The share of each class that is held out for testing; half by default. Data that has a split of
            its own refuses it.
        val_fraction: The share of each class's training images that is held out for validation. Test images never
            validate.
        folds: If given, all images are split into this many parts for cross-validation, instead of by
            ``test_fraction``.
        fold: The part that is tested, counted from 0. The others are trained on.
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
        >>> import lbptorch
        >>> data = lbptorch.CorelDataModule("corel5k")
        >>> len(data.classes)  # doctest: +SKIP
        50
    """

    layout = "corel"


def collate(samples: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    images, *numbers = zip(*samples, strict=True)
    if len({(image.shape, image.dtype) for image in images}) > 1:
        return list(images), *map(torch.tensor, numbers)
    join = stack if images[0].ndim == 3 else torch.stack  # a store gives flat features
    return join(images), *map(torch.tensor, numbers)
