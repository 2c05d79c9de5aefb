"""The files that hold a feature store's rows.

A shard is named after its rows' records, and shards are cut where the source says. So the store depends on the
images alone: not on interruptions, earlier versions of the source, or how many processes wrote it.
"""

import hashlib
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from lbptorch._utils.files import blaming, read_header, read_whole, write_packed
from lbptorch._utils.paths import replacing
from lbptorch.data.items import Item
from lbptorch.store.manifest import STORE_VERSION

SHARD_ROWS = 1024


class Record(NamedTuple):
    """What a shard remembers about a row, to tell whether its image has changed and to find it again."""

    path: str
    label: str | None
    split: str | None
    group: str | None
    stamp: str | None  # size and times of the file: if it is the same, the file need not be read
    checksum: int | None = None  # of the content: if it is the same, the image need not be described
    content: str | None = None  # a digest of the pixels, which shows the copies
    source: str | None = None  # the archive or Parquet file that holds the image
    position: int | None = None  # in that file


class Shard(NamedTuple):
    header: dict[str, Any]
    records: list[Record]
    features: Tensor  # mapped from disk


def record_of(item: Item, stamp: str | None, checksum: int | None = None, content: str | None = None) -> Record:
    position = None if item.shard is None else item.position
    return Record(item.name, item.label, item.split, item.group, stamp, checksum, content, item.shard, position)


def most_rows() -> int:
    return -(-3 * SHARD_ROWS // 2)


def cut(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """Runs of about ``SHARD_ROWS``. A new image moves only the cuts near it, since they depend on the paths."""
    start, least, most = 0, 0.75 * SHARD_ROWS, most_rows()
    for stop, item in enumerate(items, 1):
        is_marked = zlib.crc32(item.name.encode(errors="surrogatepass")) % max(SHARD_ROWS // 4, 1) == 0
        if (is_marked and stop - start >= least) or stop - start >= most or stop == len(items):
            yield items[start:stop]
            start = stop


def short_hash(identity: Any) -> str:
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:20]


def shard_name(records: Sequence[Record], scaling: Any) -> str:
    """``scaling`` is whatever else decides the rows' values and may change between runs."""
    identity = [scaling, *(record[:5] if record.stamp else record for record in records)]
    return f"shard-{short_hash(identity)}.safetensors"


def write_shard(folder: Path, records: Sequence[Record], features: Tensor, scaling: Any) -> str:
    name = shard_name(records, scaling)
    if not is_whole(folder / name):
        header = {"format": "shard", "version": STORE_VERSION, "scaling": scaling, "rows": records}
        with replacing(folder / name) as file:
            write_packed(file, "features", features, header)
    return name


def read_shard(path: Path) -> Shard:
    try:
        header, tensors = read_whole(path, "shard", STORE_VERSION)
        with blaming(path):
            return Shard(header, [Record(*row) for row in header["rows"]], tensors["features"])
    except (OSError, ValueError) as error:
        raise ValueError(
            f"the shard {path} is missing or damaged; delete it, and run the extraction again to mend the store"
        ) from error


def read_records(shard: Path) -> list[Record]:
    """From the header alone, and so without its checksum; none if it cannot be read."""
    try:
        return [Record(*row) for row in read_header(shard, "shard", STORE_VERSION)["rows"]]
    except (OSError, ValueError, LookupError, TypeError):
        return []


def is_whole(shard: Path) -> bool:
    try:
        return bool(read_shard(shard).records)
    except ValueError:
        return False
