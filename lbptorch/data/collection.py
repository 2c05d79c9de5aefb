"""A list of images with their labels, and its splits."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from lbptorch._utils.checks import check_choice
from lbptorch._utils.remarks import remark
from lbptorch.data.copies import content_digest, file_digests, joined
from lbptorch.data.excluding import Patterns, kept_rows
from lbptorch.data.images import ImageError, Transform, pending_item
from lbptorch.data.items import Item
from lbptorch.data.labels import name_key, spellings
from lbptorch.data.locations import joined_location
from lbptorch.data.readers.base import Reader, Sample
from lbptorch.data.readers.files import Files
from lbptorch.learn.reading import Reading
from lbptorch.learn.resizing import Step, steps_of

Example = tuple[Tensor, *tuple[int, ...]]  # an image, its class number, and perhaps its group number

UNLABELLED = "predict"  # the split of a folder such as "pred", which is neither learnt from nor scored
SPLIT_KINDS = {"test": "given", "val": "validation", None: "random"}  # what results call each ``given_split``


@dataclass(frozen=True, repr=False)
class Collection(Dataset[Example]):
    """A list of images with their labels, groups and split, as a torch Dataset. :func:`open_dataset` makes one.

    Indexing it decodes an image, and gives (image, class number), or (image, class number, group number) if there are
    groups. The image is (C, H, W), and the class number is -1 without a label. A group is a set of images that are not
    independent, such as the crops of one photo; no split parts a group, or the copies of an image.

    A collection never changes: the methods that narrow or split it return a new one.

    Args:
        root: The folder or URL to which the items' paths are relative.
        items: A record for each image, with its ``path``, ``label``, ``split`` and ``group``.
        classes: The name of each class number.
        layout: The name of the layout in which the images were found, such as ``"folders"``.
        transform: A function that is applied to each decoded image.
        reading: Which bands of a file are used, and how its values are scaled.
        columns: For a CSV list, the headers that were ``"used"`` for each purpose, and those that were ``"unused"``.
        reader: What fetches the images, unless they are files below ``root``.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> data = lbptorch.open_dataset("photos").with_split(test_fraction=1 / 3)
        >>> len(data.part("train")), len(data.part("test"))
        (18, 9)
        >>> image, label = data[0]
        >>> image.shape, data.classes[label], data.items[0].path
        (torch.Size([3, 48, 64]), 'brick', 'brick/0.png')
    """

    root: Path | str
    items: Sequence[Item]
    classes: Sequence[str]
    layout: str = "list"
    transform: Transform | None = None
    reading: Reading = field(default_factory=Reading, compare=False)
    columns: Mapping[str, Any] | None = None
    reader: Reader | None = field(default=None, compare=False)

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        return f"Collection({len(self)} images, {len(self.classes)} classes, {self.layout} layout, {self.root})"

    def __getitem__(self, index: int) -> Example:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Example]:
        """A DataLoader's batch, for which each shard is opened once."""
        order = sorted(set(indices), key=self._place)
        samples = self.source.read([self.items[index] for index in order], scattered=True)
        read = dict(zip(order, samples, strict=True))
        return [(self._decoded(read[index]), *self._numbers(index)) for index in indices]

    @cached_property
    def source(self) -> Reader:
        """What fetches the images: ``reader``, or else a reader of the files below ``root``."""
        return self.reader or Files(str(self.root), is_remote=any("://" in item.path for item in self.items))

    @property
    def resizing(self) -> list[Step]:
        """The steps that the images go through once they are decoded, in the form in which a model keeps them."""
        return [*self.source.resizing, *steps_of(self.transform)]

    def samples(self) -> Iterator[Sample]:
        """Yield each item with its content, which is not decoded yet."""
        return self.source.read(self.items)

    def reading_order(self) -> list[int]:
        """The row numbers in the order in which one pass over the source meets them."""
        return sorted(range(len(self)), key=self._place)

    def images(self) -> Iterator[tuple[int, Tensor]]:
        """Yield each row number with its decoded (C, H, W) image, in :meth:`reading_order`."""
        order = self.reading_order()
        return zip(order, map(self._decoded, self.subset(order).samples()), strict=True)

    def image(self, item: Item) -> Tensor:
        """Decode the (C, H, W) image of one of the ``items``."""
        return self._decoded(next(self.source.read([item])))

    def file(self, item: Item) -> str:
        """The full path or URL of one of the ``items``."""
        return joined_location(str(self.root), item.path)

    @cached_property
    def labels(self) -> Tensor:
        """The class number of each image, as (N,) int64. An image without a label is an error."""
        for item in self.items:
            if item.label is None:
                raise ValueError(f"{self.file(item)} has no label: put it in its class's folder, or list a label")
        return torch.tensor([self._class_numbers[item.label] for item in self.items], dtype=torch.int64)

    @cached_property
    def groups(self) -> Tensor | None:
        """The group number of each image as (N,), or None if the data names no groups."""
        return None if all(item.group is None for item in self.items) else torch.tensor(joined(self._group_keys))

    @cached_property
    def units(self) -> Tensor | None:
        """As ``groups``, but the copies of an image also share a number. It is None if every image stands alone."""
        numbers = joined(self._group_keys, self._contents)
        return torch.tensor(numbers) if len(set(numbers)) < len(numbers) else None

    @property
    def given_split(self) -> str | None:
        """The labelled part that is set aside for scoring: ``"test"``, or else ``"val"``, or else None."""
        labelled = {item.split for item in self.items if item.label is not None}
        return next((split for split in ("test", "val") if split in labelled), None)

    def rows(self, split: str) -> list[int]:
        """The row numbers of one ``split``: ``"train"``, ``"val"`` or ``"test"``."""
        check_choice("split", split, ("train", "val", "test"))
        return [row for row, item in enumerate(self.items) if item.split == split]

    def labelled_rows(self) -> list[int]:
        """All row numbers, except those of a part that is meant to have no labels, as in a contest."""
        unscored = {UNLABELLED} | {"test", "val"} - {item.split for item in self.items if item.label is not None}
        rows = [row for row, item in enumerate(self.items) if item.split not in unscored]
        if len(rows) < len(self):
            remark(f"{len(self) - len(rows)} images are set aside without labels, so they are not used")
        return rows

    def scored_rows(self, split: str = "test") -> list[int]:
        """The row numbers of a ``split``, without the copies of training images, which a model need only remember."""
        held, learnt = self.rows(split), {self._contents[row] for row in self.rows("train")} - {None}
        rows = [row for row in held if self._contents[row] not in learnt]
        if held and not rows:
            raise ValueError(f"all {len(held)} {split} images are copies of training images, so none can be scored")
        if len(rows) < len(held):
            remark(
                f"not scored: {len(held) - len(rows)} of the {len(held)} {split} images, as copies of training images"
            )
        return rows

    def subset(self, rows: Iterable[int]) -> Self:
        """Take some of the images.

        Args:
            rows: Their row numbers, in the order in which they are wanted.

        Returns:
            A collection of those, with the same classes and class numbers.
        """
        return replace(self, items=[self.items[row] for row in rows])

    def part(self, split: str) -> Self:
        """Take the images of one side of the split.

        Args:
            split: ``"train"``, ``"val"`` or ``"test"``.

        Returns:
            A collection of those. For data without a split of its own it is empty, unless :meth:`with_split` made one.
        """
        return self.subset(self.rows(split))

    def without(self, exclude: Patterns) -> Self:
        """Leave out the images that match the patterns in ``exclude``, and the classes that this empties."""
        if not exclude:
            return self
        return self.subset(kept_rows([item.path for item in self.items], exclude)).without_empty_classes()

    def without_empty_classes(self) -> Self:
        """Drop the classes that have no image, which renumbers the others."""
        labels = {item.label for item in self.items}
        return replace(self, classes=[name for name in self.classes if name in labels])

    def with_contents(self, contents: Sequence[str]) -> Self:
        """Note a digest of each image, by which its copies are known from then on."""
        return replace(self, items=[item._replace(content=one) for item, one in zip(self.items, contents, strict=True)])

    def with_files_compared(self) -> Self:
        """Look for copies once and note them, so that the parts and splits of this collection need not look again."""
        own = (
            item.name if content is None else str(content)
            for item, content in zip(self.items, self._contents, strict=True)
        )
        return self.with_contents(list(own))

    def with_copies_grouped(self) -> Self:
        """Make the copies of an image one group, so that a sample's group number shows them."""
        if self.units is None:
            return self
        numbers = map(str, self.units.tolist())
        return replace(self, items=[item._replace(group=one) for item, one in zip(self.items, numbers, strict=True)])

    def with_split(self, test_fraction: float | None = None, seed: int = 0) -> Self:
        """Split the images into training and test images, unless the data came with a split.

        A given split is kept, and its validation images become the test images if it has none of those. A group, and
        the copies of an image, stay on one side.

        Args:
            test_fraction: The share of each class that is held out, from 0 to below 1; half by default. Data that has a
                split of its own refuses it.
            seed: The seed of the random choice.

        Returns:
            A collection in which :meth:`part` finds both sides.
        """
        self.check_fraction(test_fraction)
        found = self.subset(self.labelled_rows())
        if (given := found.given_split) is not None:
            return found._moved(found.rows(given), "test")
        fraction = 0.5 if test_fraction is None else test_fraction
        return found._moved(range(len(found)), "train").with_held_out("test", fraction, seed)

    def with_held_out(self, split: str, fraction: float, seed: int = 0) -> Self:
        """Hold out some of the training images, leaving each class at least one.

        Args:
            split: Where they go: ``"val"`` or ``"test"``.
            fraction: The share of each class's training images, from 0 to below 1. A group counts as one.
            seed: The seed of the random choice.

        Returns:
            A collection with the new split.
        """
        _check_share(split, fraction)
        by_class = self._shuffled(seed) if fraction else []
        held = (units[: min(int(fraction * len(units) + 0.5), len(units) - 1)] for units in by_class)
        return self._moved((row for units in held for unit in units for row in unit), split)

    def with_fold(self, fold: int, folds: int, seed: int = 0) -> Self:
        """Split all images for one round of cross-validation, whatever split they had.

        Args:
            fold: The part that becomes the test images, counted from 0. The others become the training images.
            folds: The number of parts, at least 2. Each class is spread evenly over them.
            seed: The seed of the random choice. Use the same one for all folds.

        Returns:
            A collection with the new split.
        """
        if not 0 <= fold < folds or folds < 2:
            raise ValueError(f"folds must be at least 2 and fold from 0 to folds - 1, got {fold} of {folds}")
        found = self.subset(self.labelled_rows())
        everything = found._moved(range(len(found)), "train")
        units = [unit for of_class in everything._shuffled(seed) for unit in of_class]
        if folds > len(units):
            raise ValueError(f"{folds} folds need as many images, or groups of images, and there are {len(units)}")
        return everything._moved((row for unit in units[fold::folds] for row in unit), "test")

    def check_fraction(self, test_fraction: float | None) -> None:
        """Refuse a ``test_fraction`` that is out of range, or that would be ignored since the data has a split."""
        if test_fraction is not None and self.given_split is not None:
            raise ValueError(
                f"{self.root} has {self.given_split} images of its own, so the test fraction would be ignored; "
                "leave it out, or use folds to split all images anew"
            )
        _check_share("test", test_fraction or 0)

    def check_honest(self) -> Self:
        """Refuse a split that parts a group, or that leaves a class without training images. Returns the collection."""
        split_of: dict[object, str | None] = {}
        for item, key in zip(self.items, self._group_keys, strict=True):
            if split_of.setdefault(key, item.split) != item.split:
                raise ValueError(f"{item.group or item.path!r} is on both sides of the split, which would leak")
        learnt = {item.label for item in self.items if item.split == "train"}
        if unseen := {item.label for item in self.items if item.label is not None and item.label not in learnt}:
            raise ValueError(f"no training image has the class {min(unseen)!r}")
        return self

    def _place(self, row: int) -> tuple[str, int]:
        return self.items[row].shard or "", self.items[row].position or 0

    def _decoded(self, sample: Sample) -> Tensor:
        try:
            return pending_item(sample.item, sample.load(), self.reading, self.transform).decode()
        except ValueError as error:
            raise ImageError(self.file(sample.item), getattr(error, "cause", str(error))) from error

    def _numbers(self, row: int) -> tuple[int, ...]:
        label = self.items[row].label
        number = -1 if label is None else self._class_numbers[label]
        return (number,) if self.groups is None else (number, int(self.groups[row]))

    @cached_property
    def _class_numbers(self) -> dict[str | None, int]:
        return {name: number for number, name in enumerate(self.classes)}

    @cached_property
    def _group_keys(self) -> list[object]:
        keys = {group: (name_key(group),) for group in {item.group for item in self.items} if group is not None}
        return [item.path if item.group is None else keys[item.group] for item in self.items]

    @cached_property
    def _contents(self) -> list[object]:
        """What the pixels showed, if they have been read; otherwise the files are compared."""
        if any(item.content is not None for item in self.items):
            return [item.content for item in self.items]
        if (files := self.source.files(self.items)) is None:
            order = self.reading_order()
            found = dict(zip(order, map(content_digest, self.subset(order).samples()), strict=True))
            return [found[row] for row in range(len(self))]
        digests = file_digests(files)
        return [(digests[f], item.crop) if f in digests else None for f, item in zip(files, self.items, strict=True)]

    def _shuffled(self, seed: int) -> list[list[list[int]]]:
        """Per class, the training rows of each unit in a seeded order. A unit counts under its first class."""
        units: dict[object, list[int]] = defaultdict(list)
        numbers = range(len(self)) if self.units is None else self.units.tolist()
        for row in self.rows("train"):
            units[numbers[row]].append(row)
        by_class: list[list[list[int]]] = [[] for _ in self.classes]
        labels = self.labels.tolist()
        for rows in units.values():
            by_class[labels[rows[0]]].append(rows)
        generator = np.random.default_rng(seed)
        return [[of_class[i] for i in generator.permutation(len(of_class))] for of_class in by_class if of_class]

    def _moved(self, rows: Iterable[int], split: str) -> Self:
        items = list(self.items)
        for row in rows:
            items[row] = items[row]._replace(split=split)
        return replace(self, items=items)


def collect(root: Path | str, items: Sequence[Item], layout: str, order: Sequence[str] = ()) -> Collection:
    """A collection whose classes are its labels, each in one spelling: those in ``order``, then the others sorted."""
    if better := spellings(item.label for item in items):
        items = [item._replace(label=better.get(item.label, item.label)) for item in items]
    labels = {item.label for item in items if item.label is not None}
    return Collection(root, items, [name for name in order if name in labels] + sorted(labels - set(order)), layout)


def _check_share(split: str, fraction: float) -> None:
    if not 0 <= fraction < 1:
        raise ValueError(f"the {split} fraction must be at least 0 and below 1, got {fraction}")
