"""Writes the shards of a feature store.

A shard is named after its rows' records, and shards are cut where the paths say. So the store depends on the
images alone: not on interruptions, earlier versions of the folder, or how many processes wrote it.
"""

import hashlib
import json
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from lbptorch._utils.devices import Device
from lbptorch._utils.files import pack, read_header
from lbptorch._utils.paths import write_atomically
from lbptorch.data.collection import Item
from lbptorch.data.describe import Outcome, describe_each
from lbptorch.data.sources import Record, Source
from lbptorch.descriptors.base import Descriptor
from lbptorch.store.features import read_shard
from lbptorch.store.manifest import STORE_VERSION

SHARD_ROWS = 1024


class Written(NamedTuple):
    file: str | None  # None if no image of the shard could be used
    failures: list[dict[str, str]]
    computed: int


class _Known(NamedTuple):
    """Where an earlier run left an image's features, and what the image was then."""

    shard: Path
    row: int
    record: Record


def cut(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Runs of about ``SHARD_ROWS``. A new image moves only the cuts near it, since they depend on the paths."""
    start = 0
    for stop, item in enumerate(items, 1):
        is_marked = zlib.crc32(item.name.encode(errors="surrogatepass")) % max(SHARD_ROWS // 4, 1) == 0
        size = (stop - start) / SHARD_ROWS
        if (is_marked and size >= 0.75) or size >= 1.5 or stop == len(items):
            yield items[start:stop]
            start = stop


def shard_name(records: Sequence[Record], scaling: Any) -> str:
    """``scaling`` is whatever else decides the rows' values and may change between runs."""
    identity = [scaling, *(record[:5] if record.stamp else record[:6] for record in records)]
    return f"shard-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:20]}.safetensors"


def read_records(shard: Path) -> list[Record]:
    """From the header alone; none if it cannot be read."""
    try:
        return [Record(*row) for row in read_header(shard, "shard", STORE_VERSION)["rows"]]
    except (OSError, ValueError, LookupError, TypeError):
        return []


def is_whole(shard: Path) -> bool:
    try:
        return bool(read_shard(shard).records)
    except ValueError:
        return False


def write_shards(
    source: Source,
    runs: list[Sequence[Item]],
    folder: Path,
    outdated: list[Path],
    scaling: Any,
    features: Descriptor,
    device: Device,
    progress: bool,
) -> Iterator[Written]:
    """Write a shard for each run of items. Unchanged images take their rows from the ``outdated`` shards."""
    known = {one.record.path: one for shard in outdated for one in _usable_rows(shard, scaling)}
    old_features = lru_cache(maxsize=4)(lambda shard: read_shard(shard).features)

    def load(item: Item) -> Outcome:
        old = known[item.name].record if item.name in known else None
        if old and old.content and old.stamp and (record := source.record(item)).stamp == old.stamp:
            return Outcome(record._replace(checksum=old.checksum), content=old.content)
        record, image = source.load(item)
        if old is None or record.checksum != old.checksum:
            return Outcome(record, image)
        if old.content:
            return Outcome(record, content=old.content)
        return Outcome(record, image, needs_row=not image.reads_as_in_version_1)

    outcomes = describe_each([item for run in runs for item in run], source.file, load, features, device, progress)
    for run in runs:
        records, rows, failures, computed = [], [], [], 0
        for item, outcome in zip(run, outcomes, strict=False):
            if outcome.cause is not None:
                failures.append({"path": item.name, "cause": outcome.cause})
                continue
            records.append(outcome.note._replace(content=outcome.content))
            if outcome.row is None:
                rows.append(old_features(known[item.name].shard)[known[item.name].row])
            else:
                rows.append(outcome.row)
                computed += 1
        name = shard_name(records, scaling) if records else None
        if name is not None and not is_whole(folder / name):
            header = {"format": "shard", "version": STORE_VERSION, "scaling": scaling, "rows": records}
            write_atomically(folder / name, pack({"features": torch.stack(rows)}, header))
        yield Written(name, failures, computed)
    next(outcomes, None)  # lets it close its progress bar and its threads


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
