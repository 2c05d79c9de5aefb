"""Reads a feature store: ``manifest.json``, and safetensors shards that each hold one tensor, ``features``."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

from lbptorch.data.collection import Collection, Item
from lbptorch.functional.distance import Neighbours, checked_exclusions, nearest
from lbptorch.kernels.dispatch import kernels
from lbptorch.nn.descriptor import Descriptor
from lbptorch.nn.files import PathLike, checked_version
from lbptorch.nn.storage import from_settings

STORE_VERSION = 1
MANIFEST = "manifest.json"
SHARD_GLOB, INDEX_GLOB = "shard-*.safetensors", "index-*.safetensors"


class FeatureStore:
    """The result of :func:`extract`. Features stay on disk until they are asked for."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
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
        columns = ("paths", "labels", "splits", "groups")
        items = [Item(*row) for shard in self.manifest["shards"] for row in zip(*map(shard.get, columns), strict=True)]
        return Collection(Path(self.manifest["root"]), items, self.manifest["classes"], "store")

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
        return (read_features(self.path / shard["file"]) for shard in self.manifest["shards"])

    def features(self, rows: Tensor | Sequence[int] | None = None) -> Tensor:
        """These rows, or all, in memory."""
        wanted = torch.arange(len(self)) if rows is None else torch.as_tensor(rows, dtype=torch.int64)
        if len(wanted) and not 0 <= wanted.min() <= wanted.max() < len(self):
            raise IndexError(f"the store has the rows 0 to {len(self) - 1}")
        result, first = torch.empty(len(wanted), len(self.descriptor.names), self.descriptor.bins), 0
        for shard in self.shards():
            places = ((wanted >= first) & (wanted < first + len(shard))).nonzero()[:, 0]
            result[places] = shard[wanted[places] - first].to(result.dtype)
            first += len(shard)
        return result

    def nearest(
        self, x: Tensor, k: int, *, metric: str = "intersection", exclude: Tensor | Sequence[int] | None = None
    ) -> Neighbours:
        """As :func:`nearest` against all rows, on x's device, with one shard in memory at a time."""
        left_out, least = checked_exclusions(exclude, k, x, len(self)), kernels("select", "auto", x.device).least
        best: Any = None
        first = 0
        for shard in self.shards():
            distances, indices = nearest(
                x, shard.to(x.device), min(k + 1, len(shard)), metric=metric, check_gallery=False
            )
            indices += first
            first += len(shard)
            if left_out is not None:
                distances.masked_fill_(indices == left_out[:, None], torch.inf)
            if best is not None:  # earlier rows come first, so equal distances rank by lower index
                distances, indices = torch.cat([best.distances, distances], 1), torch.cat([best.indices, indices], 1)
            distances, places = least(distances, min(k, distances.shape[1]))
            best = Neighbours(distances, indices.gather(1, places))
        return best


def is_store(path: PathLike) -> bool:
    """Whether a folder has a store's manifest, and not merely a file of that name."""
    try:
        with (Path(path) / MANIFEST).open("rb") as file:
            return b'"feature store"' in file.read(100)
    except OSError:
        return False


def read_manifest(folder: Path) -> dict[str, Any]:
    if not is_store(folder):
        raise FileNotFoundError(f"{folder} is not a feature store; make one with `lbptorch extract`")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except json.JSONDecodeError as error:
        raise ValueError(f"{folder / MANIFEST} is damaged: {error}") from error
    return checked_version(manifest, folder, "feature store", STORE_VERSION)


def read_features(shard: Path) -> Tensor:
    try:
        with safetensors.safe_open(shard, "pt") as file:
            return file.get_tensor("features")
    except (OSError, safetensors.SafetensorError) as error:
        raise ValueError(f"the shard {shard} is missing or damaged; run the extraction again to mend it") from error
