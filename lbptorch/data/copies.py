"""Finds the files that are copies of each other, and the images that must stay together."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress

import xxhash
from torch import Tensor

from lbptorch._utils.files import digest
from lbptorch.data.locations import SourceError
from lbptorch.data.readers.base import Sample

_GLANCE = 4096


def file_digests(files: Sequence[str]) -> dict[str, str]:
    """A digest of each file that has a copy among the others. Only files of equal size are read."""
    alike: Iterable[tuple[Hashable, list[str]]] = [(None, list(dict.fromkeys(files)))]
    for key in (os.path.getsize, _middle, _digest):
        alike = [found for _, members in alike for found in _equal_under(key, members)]
    return {file: str(value) for value, members in alike for file in members}


def content_digest(sample: Sample) -> str | None:
    """A digest of a sample that is not a local file, or None if it cannot be loaded."""
    try:
        content = sample.load()
    except SourceError:
        raise
    except (OSError, ValueError):  # reading the image will report the cause
        return None
    if isinstance(content, Tensor):
        return digest(content)
    return xxhash.xxh3_64_hexdigest(content if isinstance(content, bytes) else content.tobytes())


def joined(*keys: Sequence[Hashable | None]) -> list[int]:
    """A number for each row, from 0 in order. Rows that share a key of any kind, or are linked so, get the same."""
    leaders = list(range(len(keys[0])))

    def leader(row: int) -> int:
        while leaders[row] != row:
            leaders[row] = leaders[leaders[row]]
            row = leaders[row]
        return row

    for kind in keys:
        first: dict[Hashable, int] = {}
        for row, key in enumerate(kind):
            if key is not None and (earlier := first.setdefault(key, row)) != row:
                leaders[leader(row)] = leader(earlier)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(leader(row), len(numbers)) for row in range(len(leaders))]


def _equal_under(key: Callable[[str], Hashable], files: list[str]) -> list[tuple[Hashable, list[str]]]:
    found = defaultdict(list)
    for file in files:
        with suppress(OSError, ValueError):  # reading the image will report the cause
            found[key(file)].append(file)
    return [(value, members) for value, members in found.items() if value and len(members) > 1]


def _middle(path: str) -> bytes:
    with open(path, "rb") as file:  # noqa: PTH123 (pathlib is several times slower)
        file.seek(file.seek(0, os.SEEK_END) // 2)
        return xxhash.xxh3_64_digest(file.read(_GLANCE))


def _digest(path: str) -> str:
    hashed = xxhash.xxh3_64()
    with open(path, "rb") as file:  # noqa: PTH123
        while piece := file.read(2**20):
            hashed.update(piece)
    return hashed.hexdigest()
