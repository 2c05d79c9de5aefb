"""Reads a feature store: ``manifest.json``, and safetensors shards that each hold one tensor, ``features``."""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from lbptorch._utils.files import digest
from lbptorch._utils.paths import PathLike, is_url, local_path
from lbptorch.data.collection import Collection
from lbptorch.data.items import Item
from lbptorch.data.labels import spellings
from lbptorch.data.readers.base import Reader, Sample
from lbptorch.data.readers.benchmarks import BARK_CROP
from lbptorch.data.readers.folders import placed_item
from lbptorch.data.readers.shards import Shards
from lbptorch.descriptors.base import Descriptor
from lbptorch.functional.distance import Neighbours, checked_exclusions, nearest
from lbptorch.kernels.top_k import Hits, tiled_top_k
from lbptorch.learn.reading import Reading
from lbptorch.learn.resizing import Step
from lbptorch.learn.storage import from_settings
from lbptorch.store.manifest import COLUMNS, is_store, read_manifest
from lbptorch.store.shards import Shard, read_shard

_MAPPED_SHARDS = 2**14  # a process may have 65,530 mappings
_CROP = re.compile(r"(.*)#(-?\d+),(-?\d+)", re.DOTALL)


class FeatureStore(Dataset[tuple[Tensor, int]]):
    """The histograms that :func:`extract` wrote to a folder. They stay on disk until they are asked for.

    The store has one row for each image, kept in files of about 1,000 rows that are called shards. It is a torch
    Dataset of (features, class number). The features are (histograms, bins) float32, and the class number is -1 without
    a label.

    Args:
        path: The store's folder. Its extraction must have finished.

    Attributes:
        manifest: The content of ``manifest.json``, which lists the store's settings and shards.

    Example:
        >>> import torch
        >>> import lbptorch
        >>> from torch.utils.data import DataLoader
        >>> _ = lbptorch.extract("photos", "store", lbptorch.LBPHistogram("gray"))
        >>> store = lbptorch.FeatureStore("store")
        >>> len(store), store.classes
        (27, ['brick', 'grass', 'gravel'])
        >>> features, labels = next(iter(DataLoader(store, batch_size=8, shuffle=True)))
        >>> features.shape
        torch.Size([8, 1, 256])
    """

    def __init__(self, path: PathLike) -> None:
        self.path = local_path(path)
        self.manifest = read_manifest(self.path)
        if not self.manifest["complete"]:
            raise ValueError(f"the extraction into {self.path} did not finish; run it again to complete it")

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        number, row = self._place(index)
        features, labels = self._mapped(number)
        return features[row].to(torch.float32, copy=True), labels[row]

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker opens it anew, and is sent nothing that has been read."""
        return type(self), (self.path,)

    @cached_property
    def classes(self) -> list[str]:
        """The name of each class number."""
        return [name for name in self.manifest["classes"] if name not in self._spellings]

    @cached_property
    def descriptor(self) -> Descriptor:
        """The descriptor that made the rows. Use it to describe queries."""
        return from_settings(self.manifest["descriptor"])

    @cached_property
    def collection(self) -> Collection:
        """The path, label, split and group of every row, in memory. It can decode the images too, if ``has_images``."""
        return self._collection_of([item for listed in self.manifest["shards"] for item in self._items(listed)])

    def collection_at(self, rows: Sequence[int]) -> Collection:
        """As ``collection``, for only these ``rows``."""
        return self._collection_of(self.items_at(rows))

    def _collection_of(self, items: list[Item]) -> Collection:
        root = self.manifest["root"]
        found = Collection(root if is_url(root) else Path(root), items, self.classes, "store", reading=self.reading)
        if not root:
            return replace(found, reader=_Gone())
        if items and items[0].shard is not None:
            return replace(found, reader=Shards(root, [], (), self.manifest["opening"].get("columns")))
        return found

    @property
    def has_images(self) -> bool:
        """Whether the images can be read again: they came from a URL or from a path that still exists."""
        root = self.manifest["root"]
        return bool(root) and (is_url(root) or Path(root).exists())

    def items_at(self, rows: Sequence[int]) -> list[Item]:
        """Look up the images of some rows, without building ``collection``, which takes seconds for a million.

        Args:
            rows: The row numbers.

        Returns:
            A record for each, with its ``path``, ``label``, ``split`` and ``group``.
        """
        places = [self._place(row) for row in rows]
        own = {number: self._items(self.manifest["shards"][number]) for number in {number for number, _ in places}}
        return [own[number][row] for number, row in places]

    @property
    def reading(self) -> Reading:
        """Which bands of the files were used and how their values were scaled. Queries are read in the same way."""
        return from_settings(self.manifest["reading"])

    @property
    def resizing(self) -> tuple[Step, ...]:
        """The steps, such as a resize, that the images went through before they were described."""
        return tuple(self.manifest["resizing"])

    @cached_property
    def contents(self) -> list[str]:
        """For each row, a digest that is equal for the copies of an image. It reads the whole store."""
        return [
            record.content or f"{record.checksum} {digest(row)}"
            for shard in map(self._shard, self.manifest["shards"])
            for record, row in zip(shard.records, shard.features, strict=True)
        ]

    @property
    def failures(self) -> list[dict[str, str]]:
        """The ``path`` and the ``cause`` of each image that could not be used, and so has no row."""
        return self.manifest["failures"]

    def check_whole(self) -> None:
        """Raise a ``ValueError`` if there are ``failures``, since a score would leave those images out."""
        if self.failures:
            first = self.failures[0]
            raise ValueError(
                f"{len(self.failures)} image(s) of {self.path} could not be read, which would change the score; "
                f"mend or remove them and extract again. The first is {first['path']}: {first['cause']}"
            )

    def shards(self) -> Iterator[Tensor]:
        """Yield the (rows, histograms, bins) features of each shard in turn, mapped from disk."""
        return (self._shard(listed).features for listed in self.manifest["shards"])

    def labelled_shards(self) -> Iterator[tuple[list[Item], Tensor]]:
        """As :meth:`shards`, but yield (items, features), with a record of each row as :meth:`items_at` gives it."""
        for listed in self.manifest["shards"]:
            shard = self._shard(listed)
            yield self._items(listed, shard), shard.features

    def features(self, rows: Tensor | Sequence[int] | None = None) -> Tensor:
        """Read rows into memory. Only the shards that hold them are opened.

        Args:
            rows: The row numbers, in any order; by default all.

        Returns:
            Their features as (rows, histograms, bins) floats.
        """
        wanted = torch.arange(len(self)) if rows is None else torch.as_tensor(rows)
        if wanted.dtype == torch.bool:  # which would pass for the rows 0 and 1
            raise TypeError("features takes the numbers of rows, and not a mask; pass mask.nonzero().flatten()")
        wanted = wanted.long()
        if len(wanted) and not 0 <= wanted.min() <= wanted.max() < len(self):
            raise IndexError(f"the store has the rows 0 to {len(self) - 1}")
        result, first = torch.empty(len(wanted), *self._row_shape), 0
        for listed in self.manifest["shards"]:
            if len(places := ((wanted >= first) & (wanted < first + listed["rows"])).nonzero()[:, 0]):
                result[places] = self._shard(listed).features[wanted[places] - first].to(result.dtype)
            first += listed["rows"]
        return result

    def nearest(
        self, x: Tensor, k: int, *, metric: str = "intersection", exclude: Tensor | Sequence[int] | None = None
    ) -> Neighbours:
        """Find the rows that are nearest to each query, exactly, with one shard in memory at a time.

        Args:
            x: The queries as (Q, histograms, bins). The search runs on their device.
            k: The number of hits for each query.
            metric: A metric of :func:`pairwise_distance`.
            exclude: For each query, one row that must not be a hit, such as its own.

        Returns:
            A named tuple of ``distances`` and ``indices``, each (Q, k) with the nearest first.
        """

        def search(queries: Tensor, wanted: int) -> Iterator[Hits]:
            first = 0
            for shard in self.shards():
                hits = nearest(queries, shard.to(x.device), min(wanted, len(shard)), metric=metric, check_gallery=False)
                yield hits.distances, hits.indices + first
                first += len(shard)

        return Neighbours(*tiled_top_k(x, k, checked_exclusions(exclude, k, x, len(self)), search, max(len(x), 1)))

    @cached_property
    def _row_shape(self) -> tuple[int, int]:
        return len(self.descriptor.names), self.descriptor.bins

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(listed["rows"] for listed in self.manifest["shards"])]

    @cached_property
    def _spellings(self) -> dict[str | None, str | None]:
        return spellings(self.manifest["classes"])

    @cached_property
    def _mapped(self) -> Callable[[int], tuple[Tensor, list[int]]]:
        """The features and class numbers of a shard, which is checked once."""

        def mapped(number: int) -> tuple[Tensor, list[int]]:
            shard = self._shard(listed := self.manifest["shards"][number])
            numbers = {name: number for number, name in enumerate(self.classes)}
            labels = [-1 if one.label is None else numbers[one.label] for one in self._items(listed, shard)]
            return shard.features, labels

        return lru_cache(_MAPPED_SHARDS)(mapped)

    def _place(self, index: int) -> tuple[int, int]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"the store has the rows 0 to {len(self) - 1}")
        number = bisect_right(self._starts, row := int(index) % len(self)) - 1
        return number, row - self._starts[number]

    def _items(self, listed: dict[str, Any], shard: Shard | None = None) -> list[Item]:
        if "paths" in listed:
            items = [
                _listed_item(bool(self.manifest["root"]), *row) for row in zip(*map(listed.get, COLUMNS), strict=True)
            ]
        else:
            records = (shard or self._shard(listed)).records
            items = [Item(*one[:4], shard=one.source, position=one.position) for one in records]
        if places := self.manifest["folders"]:
            return [placed_item(item, places) for item in items]
        better = self._spellings
        return [one._replace(label=better.get(one.label, one.label)) for one in items] if better else items

    def _shard(self, listed: dict[str, Any]) -> Shard:
        shard = read_shard(self.path / listed["file"])
        if shard.features.shape != (listed["rows"], *self._row_shape):
            raise ValueError(f"the shard {self.path / listed['file']} does not hold what the manifest says")
        return shard


def as_store(source: object) -> FeatureStore | None:
    """The store that a source is or names, or None if it is a source of images."""
    if isinstance(source, (str, os.PathLike)) and is_store(source):
        return FeatureStore(source)
    return source if isinstance(source, FeatureStore) else None


def open_store(store: PathLike | FeatureStore) -> FeatureStore:
    return store if isinstance(store, FeatureStore) else FeatureStore(store)


class _Gone(Reader):
    def read(self, items: Sequence[Item], scattered: bool = False) -> Iterator[Sample]:
        raise ValueError("these images came from a Dataset or an iterable, so the store cannot read them again")


def _listed_item(is_a_file: bool, name: str, *others: Any) -> Item:
    if is_a_file and name[-1:].isdigit() and (crop := _CROP.fullmatch(name)):
        return Item(crop[1], *others)._replace(crop=(int(crop[2]), int(crop[3]), BARK_CROP))
    return Item(name, *others)
