"""Archives and Parquet files, one or many."""

import tarfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Protocol

from lbptorch.data.excluding import Patterns, excluder
from lbptorch.data.items import Item
from lbptorch.data.locations import (
    LayoutError,
    SourceError,
    file_name,
    joined_location,
    public,
    reading_from,
    size_and_stamp,
)
from lbptorch.data.readers import parquet, tar
from lbptorch.data.readers import zip as zip_files
from lbptorch.data.readers.base import Part, Sample, Stream
from lbptorch.data.readers.fields import Fields
from lbptorch.data.split_names import split_among_words

_REQUESTS_AT_ONCE = 16


class Format(Protocol):
    """A module that reads one kind of shard."""

    @property
    def SUFFIXES(self) -> tuple[str, ...]: ...

    def scan(self, location: str, fields: Fields, with_images: bool) -> Iterator[Sample]:
        """All samples, in the file's order. A file that is not whole must raise."""

    def read(self, location: str, fields: Fields, positions: Sequence[int], scattered: bool) -> Iterator[Sample]:
        """The samples at these rising positions, which ``scan`` gave."""


FORMATS: tuple[Format, ...] = (tar, zip_files, parquet)
SUFFIXES = tuple(suffix for kind in FORMATS for suffix in kind.SUFFIXES)


class Shards(Stream):
    """``names`` are relative to ``root``, and lead the paths of their images. One that is empty is ``root`` itself."""

    layout, labels_by_folder = "shards", True

    def __init__(
        self,
        root: str,
        names: Sequence[str],
        exclude: Patterns = (),
        columns: Mapping[str, str] | None = None,
        locations: Mapping[str, str] | None = None,
    ) -> None:
        """``locations`` has those of the names that cannot just be joined to the root."""
        super().__init__(exclude)
        self._locations = locations or {}
        is_excluded = excluder(exclude)
        self.root, self.names = root, [name for name in names if not (name and is_excluded(name))]
        self._fields, self._splits = Fields(public(root) or ".", columns), _splits(self.names)

    def parts(self) -> list[Part]:
        return [Part(name) for name in self.names]

    def first_part(self) -> Part:
        return Part(min(self.names, key=lambda name: self._splits.get(name) != "train"))

    def stamps(self, parts: Sequence[Part]) -> list[str | None]:
        found = self._sizes_and_stamps([part.name or "" for part in parts])
        return [
            stamp and f"{stamp} {self._splits.get(part.name)}" for part, (_, stamp) in zip(parts, found, strict=True)
        ]

    def bytes_to_hold(self) -> int:
        return sum(size for size, _ in self._sizes_and_stamps(self.names))

    def read(self, items: Sequence[Item], scattered: bool = False) -> Iterator[Sample]:
        named = {"image": name} if (name := self._fields.named.get("image")) else {}
        fields = Fields(self._fields.source, named | dict.fromkeys(("path", "label", "split", "group"), ""))
        for own in _passes(items):
            location = self._location(own[0].shard or "")
            with reading_from(location):
                samples = _format(location).read(location, fields, [item.position or 0 for item in own], scattered)
                for item in own:
                    sample = next(samples, None)
                    if sample is None or not (self._fields.named.get("path") or _is_named(item, sample.item.path)):
                        raise SourceError(f"{public(location)} has changed, and {item.path} is not where it was")
                    yield sample._replace(item=item)

    def _scan(self, parts: Sequence[Part], with_images: bool) -> Iterator[Iterator[Sample]]:
        return (self._samples(part.name or "", with_images) for part in parts)

    def _samples(self, name: str, with_images: bool) -> Iterator[Sample]:
        location, prefix, given = self._location(name), name and f"{name}/", self._splits.get(name)
        with reading_from(location):
            for item, content, size, _ in _format(location).scan(location, self._fields, with_images):
                path, label, split, group, *_, position = item
                yield Sample(
                    Item(prefix + path, label, split or given, group, None, None, name, position), content, size
                )
        self.classes = [*dict.fromkeys([*self.classes, *self._fields.classes])]

    def _location(self, name: str) -> str:
        return self._locations.get(name) or joined_location(self.root, name)

    def _sizes_and_stamps(self, names: Sequence[str]) -> list[tuple[int, str | None]]:
        def look(name: str) -> tuple[int, str | None]:
            with reading_from(location := self._location(name)):
                return size_and_stamp(location)

        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(look, names))


def format_of(location: str) -> Format | None:
    """By its suffix. A local file with none of theirs is asked of the libraries."""
    if kind := next((kind for kind in FORMATS if file_name(location).endswith(kind.SUFFIXES)), None):
        return kind
    if not Path(location).is_file():
        return None
    return tar if tarfile.is_tarfile(location) else zip_files if zipfile.is_zipfile(location) else None


def _format(location: str) -> Format:
    if (kind := format_of(location)) is None:
        raise LayoutError(f"{public(location)} is no tar, zip or Parquet file")
    return kind


def _splits(names: Sequence[str]) -> dict[str | None, str | None]:
    """As in ``train-00001-of-00004.parquet`` or ``test/0.tar``. But "train.tar" may be a class beside "bus.tar"."""
    splits: dict[str | None, str | None] = {name: split_among_words(name)[0] for name in names}
    found = set(splits.values())
    if None in found and "train" in found and found & {"test", "val"}:
        other = next(name for name in names if splits[name] is None)
        raise LayoutError(f"some shards are named for training and testing, and {other!r} is neither; exclude it")
    return splits if "train" in found and None not in found else {}


def _passes(items: Sequence[Item]) -> Iterator[list[Item]]:
    """The longest runs that lie in one shard, one after the other."""
    for _, of_shard in groupby(items, lambda item: item.shard):
        run: list[Item] = []
        for item in of_shard:
            if run and (item.position or 0) <= (run[-1].position or 0):
                yield run
                run = []
            run.append(item)
        yield run


def _is_named(item: Item, name: str) -> bool:
    """A row of a table may be known by nothing but its number."""
    return name.isdecimal() or item.path.removesuffix(f"#{item.position}").endswith(name)
