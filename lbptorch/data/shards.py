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
from typing import NamedTuple

import torch
from torch import Tensor

from lbptorch._utils.devices import Device
from lbptorch.data.collection import Item
from lbptorch.data.describe import describe_each
from lbptorch.data.sources import Record, Source
from lbptorch.data.store import STORE_VERSION, read_features
from lbptorch.nn.descriptor import Descriptor
from lbptorch.nn.files import pack, read_header, write_atomically

SHARD_ROWS = 1024


class Written(NamedTuple):
    file: str | None  # None if no image of the shard could be used
    failures: list[dict[str, str]]
    computed: int


class _Known(NamedTuple):
    """Where an earlier run left an image's features, and what the image was then."""

    shard: Path
    row: int
    stamp: str | None
    checksum: int | None


def cut(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Runs of about ``SHARD_ROWS``. A new image moves only the cuts near it, since they depend on the paths."""
    start = 0
    for stop, item in enumerate(items, 1):
        is_marked = zlib.crc32(item.name.encode(errors="surrogatepass")) % max(SHARD_ROWS // 4, 1) == 0
        size = (stop - start) / SHARD_ROWS
        if (is_marked and size >= 0.75) or size >= 1.5 or stop == len(items):
            yield items[start:stop]
            start = stop


def shard_name(records: Sequence[Record]) -> str:
    identity = [record[:-1] if record.stamp else record for record in records]
    return f"shard-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:20]}.safetensors"


def read_records(shard: Path) -> list[Record]:
    """Empty if the shard is missing or damaged, so that it is written again."""
    try:
        return [Record(*row) for row in read_header(shard, "shard", STORE_VERSION)["rows"]]
    except (OSError, ValueError):
        return []


def write_shards(
    source: Source,
    runs: list[Sequence[Item]],
    folder: Path,
    outdated: list[Path],
    features: Descriptor,
    device: Device,
    progress: bool,
) -> Iterator[Written]:
    """Write a shard for each run of items. Unchanged images take their rows from the ``outdated`` shards."""
    known = {
        record.path: _Known(shard, row, record.stamp, record.checksum)
        for shard in outdated
        for row, record in enumerate(read_records(shard))
    }
    old_features = lru_cache(maxsize=4)(read_features)

    def load(item: Item) -> tuple[Record, Tensor | None]:
        old = known.get(item.name)
        if old and old.stamp and (record := source.record(item)).stamp == old.stamp:
            return record._replace(checksum=old.checksum), None
        record, decode = source.load(item)
        return record, None if old and record.checksum == old.checksum else decode()

    outcomes = describe_each([item for run in runs for item in run], load, features, device, progress)
    for run in runs:
        records, rows, failures, computed = [], [], [], 0
        for item, outcome in zip(run, outcomes, strict=False):
            if outcome.cause is not None:
                failures.append({"path": item.name, "cause": outcome.cause})
                continue
            records.append(outcome.note)
            if outcome.row is None:
                rows.append(old_features(known[item.name].shard)[known[item.name].row])
            else:
                rows.append(outcome.row)
                computed += 1
        name = shard_name(records) if records else None
        if name is not None and not read_records(folder / name):
            header = {"format": "shard", "version": STORE_VERSION, "rows": records}
            write_atomically(folder / name, pack({"features": torch.stack(rows)}, header))
        yield Written(name, failures, computed)
    next(outcomes, None)  # lets it close its progress bar and its threads
