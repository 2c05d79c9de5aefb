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
    """A dataset of (image, class number), or (image, class number, group number) if it has groups."""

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
        return self.reader or Files(str(self.root), is_remote=any("://" in item.path for item in self.items))

    @property
    def resizing(self) -> list[Step]:
        """All that is done to the images once they are read."""
        return [*self.source.resizing, *steps_of(self.transform)]

    def samples(self) -> Iterator[Sample]:
        return self.source.read(self.items)

    def reading_order(self) -> list[int]:
        """The rows in the order in which their source gives them in one pass."""
        return sorted(range(len(self)), key=self._place)

    def images(self) -> Iterator[tuple[int, Tensor]]:
        """Each row with its (C, H, W) image, in :meth:`reading_order`."""
        order = self.reading_order()
        return zip(order, map(self._decoded, self.subset(order).samples()), strict=True)

    def image(self, item: Item) -> Tensor:
        return self._decoded(next(self.source.read([item])))

    def file(self, item: Item) -> str:
        return joined_location(str(self.root), item.path)

    @cached_property
    def labels(self) -> Tensor:
        """Class numbers. Every item must have a label."""
        for item in self.items:
            if item.label is None:
                raise ValueError(f"{self.file(item)} has no label: put it in its class's folder, or list a label")
        return torch.tensor([self._class_numbers[item.label] for item in self.items], dtype=torch.int64)

    @cached_property
    def groups(self) -> Tensor | None:
        """The number of each item's group, if any are given."""
        return None if all(item.group is None for item in self.items) else torch.tensor(joined(self._group_keys))

    @cached_property
    def units(self) -> Tensor | None:
        """As ``groups``, with the copies of an image in one group. None if every image stands alone."""
        numbers = joined(self._group_keys, self._contents)
        return torch.tensor(numbers) if len(set(numbers)) < len(numbers) else None

    @property
    def given_split(self) -> str | None:
        """The part that the data itself sets aside for scoring: ``"test"``, ``"val"`` or None."""
        labelled = {item.split for item in self.items if item.label is not None}
        return next((split for split in ("test", "val") if split in labelled), None)

    def rows(self, split: str) -> list[int]:
        check_choice("split", split, ("train", "val", "test"))
        return [row for row, item in enumerate(self.items) if item.split == split]

    def labelled_rows(self) -> list[int]:
        """All but those of a part that is plainly meant to have no labels, such as a contest's test images."""
        unscored = {UNLABELLED} | {"test", "val"} - {item.split for item in self.items if item.label is not None}
        rows = [row for row, item in enumerate(self.items) if item.split not in unscored]
        if len(rows) < len(self):
            remark(f"{len(self) - len(rows)} images are set aside without labels, so they are not used")
        return rows

    def scored_rows(self, split: str = "test") -> list[int]:
        """The rows of this part, less the copies of training images, which a model need only remember."""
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
        return replace(self, items=[self.items[row] for row in rows])

    def part(self, split: str) -> Self:
        """The ``"train"``, ``"val"`` or ``"test"`` images. Data without a split has none before :meth:`with_split`."""
        return self.subset(self.rows(split))

    def without(self, exclude: Patterns) -> Self:
        if not exclude:
            return self
        return self.subset(kept_rows([item.path for item in self.items], exclude)).without_empty_classes()

    def without_empty_classes(self) -> Self:
        labels = {item.label for item in self.items}
        return replace(self, classes=[name for name in self.classes if name in labels])

    def with_contents(self, contents: Sequence[str]) -> Self:
        return replace(self, items=[item._replace(content=one) for item, one in zip(self.items, contents, strict=True)])

    def with_files_compared(self) -> Self:
        """So that the parts and splits of this collection need not each look for the copies again."""
        own = (
            item.name if content is None else str(content)
            for item, content in zip(self.items, self._contents, strict=True)
        )
        return self.with_contents(list(own))

    def with_copies_grouped(self) -> Self:
        if self.units is None:
            return self
        numbers = map(str, self.units.tolist())
        return replace(self, items=[item._replace(group=one) for item, one in zip(self.items, numbers, strict=True)])

    def with_split(self, test_fraction: float | None = None, seed: int = 0) -> Self:
        """Keep a split that the data came with; else hold out this share of each class, by default half.

        A group, and the copies of an image, stay on one side.
        """
        self.check_fraction(test_fraction)
        found = self.subset(self.labelled_rows())
        if (given := found.given_split) is not None:
            return found._moved(found.rows(given), "test")
        fraction = 0.5 if test_fraction is None else test_fraction
        return found._moved(range(len(found)), "train").with_held_out("test", fraction, seed)

    def with_held_out(self, split: str, fraction: float, seed: int = 0) -> Self:
        """Move this share of each class's training items to ``split``, leaving each class at least one."""
        _check_share(split, fraction)
        by_class = self._shuffled(seed) if fraction else []
        held = (units[: min(int(fraction * len(units) + 0.5), len(units) - 1)] for units in by_class)
        return self._moved((row for units in held for unit in units for row in unit), split)

    def with_fold(self, fold: int, folds: int, seed: int = 0) -> Self:
        """Test on one of ``folds`` stratified parts and train on the others, whatever split there was."""
        if not 0 <= fold < folds or folds < 2:
            raise ValueError(f"folds must be at least 2 and fold from 0 to folds - 1, got {fold} of {folds}")
        found = self.subset(self.labelled_rows())
        everything = found._moved(range(len(found)), "train")
        units = [unit for of_class in everything._shuffled(seed) for unit in of_class]
        if folds > len(units):
            raise ValueError(f"{folds} folds need as many images, or groups of images, and there are {len(units)}")
        return everything._moved((row for unit in units[fold::folds] for row in unit), "test")

    def check_fraction(self, test_fraction: float | None) -> None:
        if test_fraction is not None and self.given_split is not None:
            raise ValueError(
                f"{self.root} has {self.given_split} images of its own, so the test fraction would be ignored; "
                "leave it out, or use folds to split all images anew"
            )
        _check_share("test", test_fraction or 0)

    def check_honest(self) -> Self:
        """Refuse a split that would leak, or that cannot be learnt."""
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
