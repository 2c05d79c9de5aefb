"""Turns the samples of a source's parts into shards. Unchanged images take their rows from earlier shards."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from imagecodecs import deflate_crc32 as crc32  # zlib's own is ten times slower
from torch import Tensor

from lbptorch._utils.devices import Device
from lbptorch._utils.files import raw_bytes
from lbptorch.data.describe import Outcome, describe_each
from lbptorch.data.images import Pending, Transform, pending_item
from lbptorch.data.items import Item
from lbptorch.data.readers.base import Content, Sample
from lbptorch.data.readers.folders import folder_in_archive
from lbptorch.descriptors.base import Descriptor
from lbptorch.learn.reading import Reading
from lbptorch.store.manifest import SHARD_GLOB
from lbptorch.store.shards import Record, most_rows, read_records, read_shard, record_of, write_shard

Outdated = Mapping[str | None, Sequence[Path]]  # shards, under each archive that they have rows from


@dataclass
class Done:
    """What became of one part of a source."""

    shards: list[dict[str, Any]] = field(default_factory=list)  # the "file" and number of "rows" of each
    failures: list[dict[str, str]] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # that its rows have
    classes: list[str] = field(default_factory=list)  # as the source orders them
    folders: list[str] = field(default_factory=list)  # in an archive, of the images without labels
    computed: int = 0


class _Known(NamedTuple):
    """Where an earlier run left an image's features, and what the image was then."""

    shard: Path
    row: int
    record: Record


_Entry = tuple[Sample, _Known | None] | None  # None ends a part


@dataclass(frozen=True)
class Writer:
    folder: Path
    features: Descriptor
    reading: Reading
    transform: Transform | None
    outdated: Outdated

    def write(
        self, parts: Iterable[Iterable[Sample]], device: Device, progress: bool, total: int | None, is_remote: bool
    ) -> Iterator[Done]:
        """Each part is done as soon as its last shard is written, whatever happens to the next."""
        old_features = lru_cache(maxsize=4)(lambda shard: read_shard(shard).features)
        done, labels, folders, records, rows = Done(), set[Any](), set[str](), list[Record](), list[Tensor]()
        room = None  # for a shard's rows: touching new memory each time would cost as much as writing them
        how = self.features, device, progress, total, is_remote
        for entry, outcome in describe_each(self._entries(parts), _size_of, self._load, *how):
            if entry is not None:
                item, known = entry[0].item, entry[1]
                if item.label is None and item.shard is not None:
                    folders.add(folder_in_archive(item))
                if outcome.cause is not None:
                    done.failures.append({"path": item.name, "cause": outcome.cause})
                    continue
                stamp, checksum = outcome.note
                records.append(record_of(item, stamp, checksum, outcome.content))
                if outcome.row is not None:
                    rows.append(outcome.row)
                elif known is not None:
                    rows.append(old_features(known.shard)[known.row])
                labels.add(item.label)
                done.computed += outcome.row is not None
            if records and (entry is None or len(records) == most_rows()):
                room = rows[0].new_empty(most_rows(), *rows[0].shape) if room is None else room
                stacked = torch.stack(rows, out=room[: len(rows)])
                file = write_shard(self.folder, records, stacked, scaling_of(self.reading))
                done.shards.append({"file": file, "rows": len(records)})
                records, rows = [], []
            if entry is None:
                done.labels, done.folders = sorted(labels - {None}), sorted(folders)
                yield done
                done, labels, folders = Done(), set(), set()

    def _entries(self, parts: Iterable[Iterable[Sample]]) -> Iterator[_Entry]:
        known_in = lru_cache(maxsize=1)(self._known_in)
        for samples in parts:
            for sample in samples:
                yield sample, known_in(sample.item.shard).get(sample.item.name)
            yield None

    def _known_in(self, source: str | None) -> dict[str, _Known]:
        shards, scaling = self.outdated.get(source, ()), scaling_of(self.reading)
        return {one.record.path: one for shard in shards for one in _usable_rows(shard, scaling)}

    def _load(self, entry: _Entry) -> Outcome:
        """Load an image unless its row is known already. The outcome's note is its stamp and its checksum."""
        if entry is None:
            return Outcome()
        sample, old = entry[0], entry[1] and entry[1].record
        stamp = None if self.transform else sample.stamp
        if old and old.content and stamp and stamp == old.stamp:
            return Outcome((stamp, old.checksum), content=old.content)
        checksum, image = self._checked(sample.item, sample.load())
        if not old or checksum != old.checksum:
            return Outcome((stamp, checksum), image)
        if old.content:
            return Outcome((stamp, checksum), content=old.content)
        return Outcome((stamp, checksum), image, needs_row=not image.reads_as_in_version_1)

    def _checked(self, item: Item, content: Content) -> tuple[int, Pending]:
        """The checksum of a file is that of its bytes, and that of anything else of its values."""
        image = pending_item(item, content, self.reading, self.transform)
        if isinstance(content, bytes) and not self.transform:
            return crc32(content), image
        pixels = image.decode()
        own = pixels[:1] if getattr(content, "mode", None) == "L" else pixels
        checksum = crc32(raw_bytes(own), crc32(f"{own.shape}{own.dtype}".encode()))
        return checksum, Pending(lambda: pixels, pixels.numel(), reads_as_in_version_1=True)


def scaling_of(reading: Reading) -> list[Any]:
    return [reading.bands and list(reading.bands), reading.value_range and list(reading.value_range), reading.depth]


def outdated_shards(folder: Path, current: set[str]) -> Outdated:
    """The shards in the folder that are not ``current``, with the newest last."""
    found: dict[str | None, list[Path]] = {}
    others = [shard for shard in folder.glob(SHARD_GLOB) if shard.name not in current]
    for shard in sorted(others, key=lambda shard: shard.stat().st_mtime_ns):
        for source in {record.source for record in read_records(shard)}:
            found.setdefault(source, []).append(shard)
    return found


def _size_of(entry: _Entry) -> int:
    return 0 if entry is None else entry[0].size


def _usable_rows(path: Path, scaling: Any) -> list[_Known]:
    try:
        header, records, features = read_shard(path)
    except ValueError:
        return []
    if header["version"] > 1:
        is_usable = [header["scaling"] == scaling] * len(records)
    else:  # it has no checksum, but damage hardly leaves histograms that add up
        totals = features.sum(-1)
        is_usable = ((totals - 1).abs() < 1e-2 if totals.is_floating_point() else totals > 0).all(1).tolist()
    return [
        _Known(path, row, record) for row, (record, fits) in enumerate(zip(records, is_usable, strict=False)) if fits
    ]
