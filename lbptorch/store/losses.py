"""Refuses a run that would mix other images into a store, or lose most of its rows."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lbptorch._utils.paths import is_url
from lbptorch.data.collection import Collection
from lbptorch.data.readers.base import Stream
from lbptorch.data.readers.shards import Shards
from lbptorch.store.shards import read_records

Listing = Sequence[dict[str, Any]]  # the manifest's entries for some shards


def check_same_images(folder: Path, manifest: dict[str, Any], root: str, is_a_dataset: bool) -> None:
    """Refuse images from another place, unless they may have moved. Then :func:`removed_rows` compares them later."""
    before = manifest["root"]
    if not before or not root:
        may_be_the_same = not before and is_a_dataset  # an ImageFolder is now known by its files
    else:
        was_one_of_them = Path(before).is_file() and Path(before).is_relative_to(root)
        may_be_the_same = is_url(before) or was_one_of_them or not Path(before).exists()
    if before != root and not may_be_the_same:
        origin = before or "a Dataset"
        raise ValueError(f"{folder} holds other images, from {origin}, and they would be lost; use another folder")


def check_listed(folder: Path, earlier: Listing, source: Collection | Stream, prune: bool) -> None:
    """Refuse to lose most rows before any work is done, as far as the names of the files or archives show it."""
    if isinstance(source, Collection):
        lost = _missing(_paths(folder, earlier), (item.name for item in source.items)).sum()
        _check_mostly_kept(folder, earlier, int(lost), prune)
    elif isinstance(source, Shards):
        names = {*source.names, None}  # without a source, the rows are told apart later
        _check_mostly_kept(
            folder, earlier, sum(one["rows"] for one in earlier if one.get("source") not in names), prune
        )


def removed_rows(
    folder: Path, earlier: Listing, listing: Listing, failures: Iterable[str], is_same_place: bool, prune: bool
) -> int:
    """Count the rows whose images are gone, and refuse to lose most. Only the finished work shows both for certain."""
    before, after = ({shard["file"] for shard in shards} for shards in (earlier, listing))
    if not (gone := [shard for shard in earlier if shard["file"] not in after]):
        return 0
    added = [shard for shard in listing if shard["file"] not in before]
    unnamed = _missing(_paths(folder, gone), _paths(folder, added))
    if is_same_place:
        lost = unnamed
    else:  # after a move, and in a Dataset, equal names do not show that these are the same images
        fields = [[_field(folder, shards, name) for shards in (gone, added)] for name in ("checksum", "content")]
        lost = _missing(*fields[0]) & _missing(*fields[1])
    _check_mostly_kept(folder, earlier, int(lost.sum()), prune)
    return int((unnamed & _missing(_paths(folder, gone), failures)).sum()) if unnamed.any() else 0


def _check_mostly_kept(folder: Path, earlier: Listing, lost: int, prune: bool) -> None:
    stored = sum(shard["rows"] for shard in earlier)
    if 2 * lost > stored and not prune:
        raise ValueError(
            f"{lost} of the {stored} images in {folder} are gone or cannot be read, and their rows would be lost; "
            "use another folder, or allow it with prune"
        )


def _missing(before: Iterable[object], after: Iterable[object]) -> NDArray[np.bool_]:
    """Which of ``before`` are not in ``after``. Their hashes are compared, which take a tenth of the memory."""
    hashes = (np.fromiter(map(hash, values), np.int64) for values in (before, after))
    return np.isin(next(hashes), next(hashes), invert=True)


def _paths(folder: Path, shards: Listing) -> Iterator[object]:
    for shard in shards:
        yield from shard["paths"] if "paths" in shard else _field(folder, [shard], "path")


def _field(folder: Path, shards: Listing, name: str) -> Iterator[object]:
    return (getattr(record, name) for shard in shards for record in read_records(folder / shard["file"]))
