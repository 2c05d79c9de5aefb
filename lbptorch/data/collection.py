"""A list of image files with their labels, and its splits."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from lbptorch.data.images import read_image
from lbptorch.patterns.options import check_choice


class Item(NamedTuple):
    path: str  # relative to the collection's root, unless it is absolute
    label: str | None = None
    split: str | None = None  # "train", "val" or "test"
    group: str | None = None  # items of one group are never parted by a split
    crop: tuple[int, int, int] | None = None  # top and left, from the image's centre, and the side

    @property
    def name(self) -> str:
        return self.path if self.crop is None else f"{self.path}#{self.crop[0]},{self.crop[1]}"

    def cropped(self, image: Tensor) -> Tensor:
        if self.crop is None:
            return image
        (top, left, side), (height, width) = self.crop, image.shape[1:]
        top, left = height // 2 + top, width // 2 + left
        if min(top, left) < 0 or top + side > height or left + side > width:
            raise ValueError(f"{self.path}: {height}×{width} is too small for its crops")
        return image[:, top : top + side, left : left + side]


@dataclass(frozen=True, repr=False)
class Collection(Dataset[tuple[Any, ...]]):
    """A dataset of (image, class number), or (image, class number, group number) if it has groups."""

    root: Path
    items: Sequence[Item]
    classes: Sequence[str]
    layout: str = "list"
    transform: Callable[[Tensor], Tensor] | None = None

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        return f"Collection({len(self)} images, {len(self.classes)} classes, {self.layout} layout, {self.root})"

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        item = self.items[index]
        sample = self.image(item), -1 if item.label is None else self._class_numbers[item.label]
        return sample if self.groups is None else (*sample, int(self.groups[index]))

    def image(self, item: Item) -> Tensor:
        image = item.cropped(read_image(self.file(item)))
        return image if self.transform is None else self.transform(image)

    def file(self, item: Item) -> str:
        return os.path.join(self.root, item.path)  # noqa: PTH118 (pathlib interns every name for good)

    @cached_property
    def labels(self) -> Tensor:
        """Class numbers. Every item must have a label."""
        for item in self.items:
            if item.label is None:
                raise ValueError(f"{self.file(item)} has no label: put it in its class's folder, or list a label")
        return torch.tensor([self._class_numbers[item.label] for item in self.items], dtype=torch.int64)

    @cached_property
    def groups(self) -> Tensor | None:
        if all(item.group is None for item in self.items):
            return None
        numbers: dict[object, int] = {}
        return torch.tensor([numbers.setdefault(_unit(item), len(numbers)) for item in self.items])

    def rows(self, split: str) -> list[int]:
        check_choice("split", split, ("train", "val", "test"))
        return [row for row, item in enumerate(self.items) if item.split == split]

    def subset(self, rows: Iterable[int]) -> Self:
        return replace(self, items=[self.items[row] for row in rows])

    def part(self, split: str) -> Self:
        """The ``"train"``, ``"val"`` or ``"test"`` images. Data without a split has none before :meth:`with_split`."""
        return self.subset(self.rows(split))

    def with_split(self, test_fraction: float = 0.5, seed: int = 0) -> Self:
        """Keep a split that the data came with; else hold out this share of each class, by whole groups."""
        if self.rows("test"):
            return self
        if validating := self.rows("val"):
            return self._moved(validating, "test")
        return self._moved(range(len(self)), "train").with_held_out("test", test_fraction, seed)

    def with_held_out(self, split: str, fraction: float, seed: int = 0) -> Self:
        """Move this share of each class's training items to ``split``, leaving each class at least one."""
        if not 0 <= fraction < 1:
            raise ValueError(f"the {split} fraction must be at least 0 and below 1, got {fraction}")
        held = (units[: min(int(fraction * len(units) + 0.5), len(units) - 1)] for units in self._shuffled(seed))
        return self._moved((row for units in held for unit in units for row in unit), split)

    def with_fold(self, fold: int, folds: int, seed: int = 0) -> Self:
        """Test on one of ``folds`` stratified parts and train on the others, whatever split there was."""
        if not 0 <= fold < folds or folds < 2:
            raise ValueError(f"folds must be at least 2 and fold from 0 to folds - 1, got {fold} of {folds}")
        everything = self._moved(range(len(self)), "train")
        units = [unit for of_class in everything._shuffled(seed) for unit in of_class]
        return everything._moved((row for unit in units[fold::folds] for row in unit), "test")

    def check_honest(self) -> Self:
        """Refuse a split that would leak, or that cannot be learnt."""
        split_of: dict[object, str | None] = {}
        for item in self.items:
            if split_of.setdefault(_unit(item), item.split) != item.split:
                raise ValueError(f"{item.group or item.path!r} is on both sides of the split, which would leak")
        learnt = {item.label for item in self.items if item.split == "train"}
        if unseen := {item.label for item in self.items if item.label is not None and item.label not in learnt}:
            raise ValueError(f"no training image has the class {min(unseen)!r}")
        return self

    @cached_property
    def _class_numbers(self) -> dict[str | None, int]:
        return {name: number for number, name in enumerate(self.classes)}

    def _shuffled(self, seed: int) -> list[list[list[int]]]:
        """Per class, the training rows of each group in a seeded order. A group counts under its first class."""
        units: dict[object, list[int]] = defaultdict(list)
        for row in self.rows("train"):
            units[_unit(self.items[row])].append(row)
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


def collect(root: Path, items: Sequence[Item], layout: str) -> Collection:
    """A collection whose classes are its labels, sorted."""
    return Collection(root, items, sorted({item.label for item in items if item.label is not None}), layout)


def _unit(item: Item) -> object:
    return item.path if item.group is None else (item.group,)
