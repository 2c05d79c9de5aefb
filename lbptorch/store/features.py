"""Reads a feature store: ``manifest.json``, and safetensors shards that each hold one tensor, ``features``."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lbptorch._utils.files import blaming, digest, read_whole
from lbptorch._utils.paths import PathLike, local_path
from lbptorch.data.collection import Collection, Item, collect
from lbptorch.data.sources import Record
from lbptorch.descriptors.base import Descriptor
from lbptorch.functional.distance import Neighbours, checked_exclusions, nearest
from lbptorch.kernels.top_k import Hits, tiled_top_k
from lbptorch.learn.reading import Reading
from lbptorch.learn.resizing import Step
from lbptorch.learn.storage import from_settings
from lbptorch.store.manifest import COLUMNS, STORE_VERSION, read_manifest

SHARD_GLOB, INDEX_GLOB = "shard-*.safetensors", "index-*.safetensors"


class Shard(NamedTuple):
    header: dict[str, Any]
    records: list[Record]
    features: Tensor  # mapped from disk


class FeatureStore:
    """The result of :func:`extract`. Features stay on disk until they are asked for."""

    def __init__(self, path: PathLike) -> None:
        self.path = local_path(path)
        self.manifest = read_manifest(self.path)
        if not self.manifest["complete"]:
            raise ValueError(f"the extraction into {self.path} did not finish; run it again to complete it")

    def __len__(self) -> int:
        return sum(len(shard["paths"]) for shard in self.manifest["shards"])

    @cached_property
    def descriptor(self) -> Descriptor:
        return from_settings(self.manifest["descriptor"])

    @cached_property
    def collection(self) -> Collection:
        """The path, label, split and group of each row."""
        listed = self.manifest["shards"]
        items = [Item(*row) for shard in listed for row in zip(*map(shard.get, COLUMNS), strict=True)]
        found = collect(Path(self.manifest["root"]), items, "store", self.manifest["classes"])
        return replace(found, reading=self.reading)

    @property
    def reading(self) -> Reading:
        """How the images were read, and so how queries are."""
        return from_settings(self.manifest["reading"])

    @property
    def resizing(self) -> tuple[Step, ...]:
        return tuple(self.manifest["resizing"])

    @cached_property
    def contents(self) -> list[str]:
        """For each row, a digest that is equal for copies of one image. Version 1 has only a short one, of the file."""
        return [
            record.content or f"{record.checksum} {digest(row)}"
            for shard in map(self._shard, self.manifest["shards"])
            for record, row in zip(shard.records, shard.features, strict=True)
        ]

    @property
    def failures(self) -> list[dict[str, str]]:
        """The ``path`` and ``cause`` of each image that has no row."""
        return self.manifest["failures"]

    def check_whole(self) -> None:
        """Refuse to be scored while images are missing."""
        if self.failures:
            first = self.failures[0]
            raise ValueError(
                f"{len(self.failures)} image(s) of {self.path} could not be read, which would change the score; "
                f"mend or remove them and extract again. The first is {first['path']}: {first['cause']}"
            )

    def shards(self) -> Iterator[Tensor]:
        """The (rows, histograms, bins) features of each shard in turn, mapped from disk."""
        return (self._shard(listed).features for listed in self.manifest["shards"])

    def features(self, rows: Tensor | Sequence[int] | None = None) -> Tensor:
        """These rows, or all, in memory."""
        wanted = torch.arange(len(self)) if rows is None else torch.as_tensor(rows, dtype=torch.int64)
        if len(wanted) and not 0 <= wanted.min() <= wanted.max() < len(self):
            raise IndexError(f"the store has the rows 0 to {len(self) - 1}")
        result, first = torch.empty(len(wanted), *self._row_shape), 0
        for listed in self.manifest["shards"]:
            if len(places := ((wanted >= first) & (wanted < first + len(listed["paths"]))).nonzero()[:, 0]):
                result[places] = self._shard(listed).features[wanted[places] - first].to(result.dtype)
            first += len(listed["paths"])
        return result

    def nearest(
        self, x: Tensor, k: int, *, metric: str = "intersection", exclude: Tensor | Sequence[int] | None = None
    ) -> Neighbours:
        """As :func:`nearest` against all rows, on x's device, with one shard in memory at a time."""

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

    def _shard(self, listed: dict[str, Any]) -> Shard:
        shard = read_shard(self.path / listed["file"])
        if shard.features.shape != (len(listed["paths"]), *self._row_shape):
            raise ValueError(f"the shard {self.path / listed['file']} does not hold what the manifest says")
        return shard


def read_shard(path: Path) -> Shard:
    try:
        header, tensors = read_whole(path, "shard", STORE_VERSION)
        with blaming(path):
            return Shard(header, [Record(*row) for row in header["rows"]], tensors["features"])
    except (OSError, ValueError) as error:
        raise ValueError(f"the shard {path} is missing or damaged; run the extraction again to mend it") from error
